//! A repository's `index.yaml`, cut down to what a pull needs.

use std::{collections::BTreeMap, io::Read};

use crate::yaml::{Step, stream_scalars};

/// With the limit on an index's size, this bounds the memory that it takes.
const MOST_VERSIONS: usize = 500_000;

#[derive(Debug, Default)]
pub(super) struct Index {
    pub charts: BTreeMap<String, Vec<Entry>>,
}

/// One version of a chart.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Entry {
    pub version: Box<str>,
    /// It may be relative to the repository. Helm too tries only the first that is listed.
    pub url: Box<str>,
    /// `None` if the index has none, or something else in its place. Helm never looks at it, so that is common.
    pub sha256: Option<[u8; 32]>,
}

impl Index {
    /// An error follows the file's name in a sentence.
    pub fn read(input: impl Read) -> Result<Self, String> {
        let mut index = Self::default();
        let mut is_index = false;
        let mut count = 0;
        // The chart and the place in its list of the entry that is being read.
        let mut current = None;
        stream_scalars(input, |route, text| {
            is_index |= matches!(route, [Step::Key(key)] if key == "apiVersion");
            let [Step::Key(top), Step::Key(name), Step::Index(place), Step::Key(field), rest @ ..] = route else {
                return Ok(());
            };
            let is_kept = matches!((field.as_str(), rest), ("version" | "digest", []) | ("urls", [Step::Index(0)]));
            if top != "entries" || !is_kept {
                return Ok(());
            }
            let entries = index.charts.entry(name.clone()).or_default();
            if current.as_ref().is_none_or(|(chart, at)| (chart, at) != (name, place)) {
                count += 1;
                if count > MOST_VERSIONS {
                    return Err(format!("is over the limit of {MOST_VERSIONS} versions an index"));
                }
                current = Some((name.clone(), *place));
                entries.push(Entry::default());
            }
            if let Some(entry) = entries.last_mut() {
                entry.set(field, text);
            }
            Ok(())
        })?;
        if !is_index {
            return Err("is not a chart repository's index; check the URL".into());
        }
        for entries in index.charts.values_mut() {
            entries.shrink_to_fit();
        }
        Ok(index)
    }
}

impl Entry {
    fn set(&mut self, field: &str, text: &str) {
        match field {
            "version" => self.version = text.into(),
            "urls" => self.url = text.into(),
            _ => {
                let bytes = hex::decode(text.strip_prefix("sha256:").unwrap_or(text));
                self.sha256 = bytes.ok().and_then(|bytes| bytes.try_into().ok());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, mutated_yaml, seeded};

    #[test]
    fn yaml_and_json_give_the_same_entries_and_nothing_nested_is_mistaken_for_one() {
        let digest = "ab".repeat(32);
        let long = "é".repeat(20_000);
        let yaml = format!(
            "apiVersion: v1\nentries:\n  db:\n  - appVersion: &v 1.10\n    description: a{long}\n    digest: {digest}\n    \
             urls: [é.tgz, b.tgz]\n    version: *v\n    dependencies: [{{version: 9.0.0}}]\n  -\n  \
             - {{version: 2.0.0, digest: none}}\n  empty: []\n"
        );
        let json = serde_json::json!({"apiVersion": "v1", "entries": {"db": [
            {"version": "1.10", "urls": ["é.tgz"], "digest": format!("sha256:{digest}")}, null, {"version": "2.0.0"}]}});
        for text in [yaml, json.to_string()] {
            let first = Entry { version: "1.10".into(), url: "é.tgz".into(), sha256: Some([0xab; 32]) };
            let expected = vec![first, Entry { version: "2.0.0".into(), ..Entry::default() }];
            assert_eq!(Index::read(text.as_bytes()).unwrap().charts, [("db".into(), expected)].into());
        }
    }

    #[test]
    fn what_is_no_index_is_an_error() {
        for text in ["", "<html>Sign in</html>", "apiVersion: v1\nentries: [", "\0\u{1}"] {
            assert!(Index::read(text.as_bytes()).is_err(), "{text}");
        }
    }

    const INDEX: &str = "apiVersion: v1\nentries:\n  db:\n  - appVersion: &v 1.2.3\n    version: *v\n    \
                         urls: [é.tgz]\n  - {version: 2.0.0, digest: 'sha256:ab', dependencies: [{version: 9.0.0}]}\n";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_every_version_of_a_whole_document_is_found_in_its_stream(value in mutated_yaml(&[INDEX])) {
            let Ok(index) = Index::read(value.to_string().as_bytes()) else { return Ok(()) };
            for (name, entries) in value["entries"].as_object().into_iter().flatten() {
                for version in entries.as_array().into_iter().flatten().filter_map(|entry| entry["version"].as_str()) {
                    prop_assert!(index.charts[name].iter().any(|entry| &*entry.version == version));
                }
            }
        }

        #[test]
        fn fuzz_any_text_is_refused_or_has_no_more_entries_than_fields(text in mutated(&[INDEX])) {
            let Ok(index) = Index::read(text.as_bytes()) else { return Ok(()) };
            let fields: usize =
                ["version", "urls", "digest"].into_iter().map(|field| text.matches(field).count()).sum();
            prop_assert!(index.charts.values().flatten().count() <= fields);
        }
    }
}
