//! Choosing a tag, of a git repository or in an OCI registry, by a range of versions.

use super::{VersionRange, is_exact};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TagRange {
    /// As it was written.
    pub range: String,
    /// A regular expression that the tag must match somewhere.
    pub filter: Option<String>,
}

impl TagRange {
    pub fn parse_filter(filter: &str) -> Result<regex::Regex, String> {
        regex::Regex::new(filter).map_err(|_| format!("`{filter}` is not a regular expression, or is too large"))
    }

    /// The highest tag in the range. An error follows "it" in a sentence.
    pub fn choose<'a>(&self, tags: impl IntoIterator<Item = &'a str>) -> Result<&'a str, String> {
        let filter = self.filter.as_deref().map(Self::parse_filter).transpose()?;
        let mut versions = std::collections::BTreeMap::new();
        for tag in tags {
            // An OCI tag cannot hold `+`. One such as `1.2` or `20300401` is an alias or a date, and no version.
            let version = tag.replace('_', "+");
            if is_exact(&version) && filter.as_ref().is_none_or(|filter| filter.is_match(tag)) {
                versions.insert(version, tag);
            }
        }
        let chosen = VersionRange::parse(&self.range)?.choose(versions.keys().map(String::as_str))?;
        Ok(versions[chosen])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_chosen_tag_is_a_whole_version_in_the_range_and_passes_the_filter(
            range in mutated(&["^1", ">=1.0.0-0 <3", "1.2.3"]),
            filter in prop::option::of(mutated(&["^v", "-rc|_"])),
            tags in prop::collection::vec(mutated(&["v1.2.3", "1.2.3_b", "2.0.0-rc.1", "1.2", "latest"]), 0..9),
        ) {
            let wanted = TagRange { range, filter };
            let Ok(tag) = wanted.choose(tags.iter().map(String::as_str)) else { return Ok(()) };
            let version = tag.replace('_', "+");
            prop_assert!(is_exact(&version) && VersionRange::parse(&wanted.range).unwrap().matches(&version));
            prop_assert!(wanted.filter.iter().all(|filter| TagRange::parse_filter(filter).unwrap().is_match(tag)));
        }
    }
}
