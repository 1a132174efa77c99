//! `--only`: which documents a command is about.
//!
//! A document that is left out is still read and rendered, and its planner has it as paused. So what it wants is never
//! deleted, what it has is never taken, and its deletions count towards the holds. Its record is never written.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{
    RecordName,
    names::{is_ending, resolve},
};

const MOST_GAPS_SHOWN: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Choice {
    #[default]
    All,
    /// None yet. A preview then ends as soon as it has the `Outline`.
    Pending,
    Only(Arc<BTreeSet<RecordName>>),
}

impl Choice {
    pub fn has(&self, record: &RecordName) -> bool {
        match self {
            Self::All => true,
            Self::Pending => false,
            Self::Only(records) => records.contains(record),
        }
    }

    pub fn is_partial(&self) -> bool {
        *self != Self::All
    }

    /// The documents that were chosen in one RepoConfig.
    pub fn within<'a>(&'a self, repo_config: &'a str) -> impl Iterator<Item = &'a RecordName> {
        let records = if let Self::Only(records) = self { Some(records.iter()) } else { None };
        records.into_iter().flatten().filter(move |record| record.repo_config() == repo_config)
    }
}

/// The documents that there are to choose from.
#[derive(Clone, Default)]
pub(crate) struct Outline {
    /// Every document, with its parent.
    pub parents: BTreeMap<RecordName, Option<RecordName>>,
    /// What cannot be read, and so may hold further documents.
    pub gaps: Vec<String>,
}

impl Outline {
    pub fn add(&mut self, other: Self) {
        self.parents.extend(other.parents);
        self.gaps.extend(other.gaps);
    }

    /// The document that `word` names.
    pub fn find(&self, word: &str) -> Result<RecordName, String> {
        let names: Vec<_> = self.parents.keys().map(RecordName::as_str).collect();
        let found = resolve(word, &names);
        if self.gaps.is_empty() {
            return found.map(RecordName::from);
        }
        // `web` must not come to mean `web-api` because the file of `web` is broken.
        let why = match found {
            Ok(name) if is_ending(word, name) => return Ok(name.into()),
            Ok(name) => format!("`{word}` is only a part of {name}; give that name if you mean it"),
            Err(why) => why,
        };
        let gaps = &self.gaps[..self.gaps.len().min(MOST_GAPS_SHOWN)];
        Err(format!("{why}\nthe document may be in what cannot be read:\n{}", gaps.join("\n")))
    }

    /// Its children, their children, and so on.
    pub fn descendants(&self, record: &RecordName) -> BTreeSet<&RecordName> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (child, parent) in &self.parents {
            children.entry(parent.as_ref()).or_default().push(child);
        }
        let mut found = BTreeSet::new();
        let mut pending = children.remove(&Some(record)).unwrap_or_default();
        while let Some(next) = pending.pop() {
            found.insert(next);
            pending.extend(children.remove(&Some(next)).unwrap_or_default());
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &str) -> RecordName {
        format!("prod.manifestsync.{name}").as_str().into()
    }

    fn outline(documents: &[(&str, Option<&str>)]) -> Outline {
        let parents = documents.iter().map(|(name, parent)| (record(name), parent.map(record))).collect();
        Outline { parents, gaps: Vec::new() }
    }

    #[test]
    fn a_mere_part_of_a_name_is_not_enough_while_a_file_cannot_be_read() {
        let mut outline = outline(&[("web-api", None)]);
        assert_eq!(outline.find("web"), Ok(record("web-api")));
        outline.gaps.push("web.yaml:1:1: it is broken".into());
        assert!(outline.find("web").unwrap_err().contains("web.yaml:1:1"));
        for word in ["web-api", "ManifestSync/web-api", "prod.manifestsync.web-api"] {
            assert_eq!(outline.find(word), Ok(record("web-api")));
        }
    }

    #[test]
    fn descendants_are_found_at_every_level_even_if_records_name_each_other() {
        let tree = outline(&[("a", None), ("b", Some("a")), ("c", Some("b")), ("d", None)]);
        assert_eq!(tree.descendants(&record("a")), [&record("b"), &record("c")].into());
        assert!(tree.descendants(&record("c")).is_empty());
        assert_eq!(outline(&[("a", Some("b")), ("b", Some("a"))]).descendants(&record("a")).len(), 2);
    }
}
