//! Which files are searched for documents.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

#[derive(Clone, Debug)]
pub(crate) struct Globs {
    included: GlobSet,
    excluded: GlobSet,
}

impl Globs {
    /// `*` stays within a folder, and `!pattern` excludes. With only exclusions, all YAML files are included.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let (excluded, mut included): (Vec<_>, Vec<_>) =
            patterns.iter().map(String::as_str).partition(|p| p.starts_with('!'));
        if included.is_empty() {
            included.push("**/*.[yY]{[aA],}[mM][lL]");
        }
        Ok(Self { included: build(included)?, excluded: build(excluded.iter().map(|pattern| &pattern[1..]))? })
    }

    pub fn matches(&self, path: &str) -> bool {
        self.included.is_match(path) && !self.excluded.is_match(path)
    }
}

fn build<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<GlobSet, String> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
        let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
        set.add(glob.map_err(|error| format!("`{pattern}` is not a glob: {}", error.kind()))?);
    }
    set.build().map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_a_folder_and_a_bang_excludes() {
        let matches = |patterns: &[&str], path| {
            Globs::new(&patterns.iter().map(|&p| p.into()).collect::<Vec<_>>()).unwrap().matches(path)
        };
        assert!(matches(&[], "a.yaml") && matches(&[], "a/b/c.YML") && !matches(&[], "a.json"));
        assert!(matches(&["/a/*.yaml"], "a/b.yaml") && !matches(&["a/*.yaml"], "a/b/c.yaml"));
        assert!(matches(&["!drafts/**"], "a.yaml") && !matches(&["!drafts/**"], "drafts/a.yaml"));
    }
}
