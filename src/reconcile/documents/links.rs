//! How the documents refer to each other, in both directions.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::DocumentEntry;
use crate::model::RecordName;

type Index = BTreeMap<RecordName, BTreeSet<RecordName>>;

#[derive(Default)]
pub(in crate::reconcile) struct Links {
    dependants: Index,
    /// Those that have left git too, until nothing of them remains.
    children: Index,
    /// The documents that must be Ready for one to be.
    awaited: Index,
    awaiting: Index,
    /// The children with a secret value, by each document that has a part in their definition.
    heirs: Index,
}

impl Links {
    pub(super) fn of(entries: &BTreeMap<RecordName, DocumentEntry>) -> Self {
        let mut links = Self::default();
        for (record, entry) in entries {
            for id in entry.depends_on() {
                links.dependants.entry(id.record(record.repo_config())).or_default().insert(record.clone());
            }
            for id in entry.in_force().into_iter().flat_map(|document| &document.awaits) {
                links.add_wait(record, &id.record(record.repo_config()));
            }
            let Some(parent) = entry.parent() else { continue };
            links.children.entry(parent.clone()).or_default().insert(record.clone());
            if entry.in_force().is_some_and(|document| !document.secrets.is_empty()) {
                for definer in entry.lineage.defined_by.iter().chain([parent]) {
                    links.heirs.entry(definer.clone()).or_default().insert(record.clone());
                }
            }
            let awaits_children =
                entries.get(parent).and_then(DocumentEntry::in_force).is_some_and(|it| it.awaits_children);
            if awaits_children && entry.removal_reason().is_none() {
                links.add_wait(parent, record);
            }
        }
        links
    }

    fn add_wait(&mut self, awaiting: &RecordName, awaited: &RecordName) {
        self.awaited.entry(awaiting.clone()).or_default().insert(awaited.clone());
        self.awaiting.entry(awaited.clone()).or_default().insert(awaiting.clone());
    }

    pub(super) fn forget_child(&mut self, parent: &RecordName, child: &RecordName) {
        if let Some(children) = self.children.get_mut(parent) {
            children.remove(child);
        }
    }

    pub fn children(&self, record: &RecordName) -> impl Iterator<Item = &RecordName> {
        self.children.get(record).into_iter().flatten()
    }

    pub(super) fn heirs(&self, record: &RecordName) -> impl Iterator<Item = &RecordName> {
        self.heirs.get(record).into_iter().flatten()
    }

    pub fn awaited(&self, record: &RecordName) -> impl Iterator<Item = &RecordName> {
        self.awaited.get(record).into_iter().flatten()
    }

    pub fn awaiting(&self, record: &RecordName) -> impl Iterator<Item = &RecordName> {
        self.awaiting.get(record).into_iter().flatten()
    }

    /// The document, and all that must be Ready for it to be.
    pub fn with_awaited<'a>(&'a self, record: &'a RecordName) -> BTreeSet<&'a RecordName> {
        closure([record], &self.awaited)
    }

    /// The documents whose gates may change with those that have `changed`.
    pub fn gated_by<'a>(&'a self, changed: impl Iterator<Item = &'a RecordName>) -> BTreeSet<&'a RecordName> {
        let mut gated = closure(changed, &self.children);
        let awaiting = closure(gated.iter().copied(), &self.awaiting);
        let dependants = awaiting.into_iter().filter_map(|record| self.dependants.get(record)).flatten();
        gated.extend(closure(dependants, &self.children));
        gated
    }
}

fn closure<'a>(first: impl IntoIterator<Item = &'a RecordName>, index: &'a Index) -> BTreeSet<&'a RecordName> {
    let mut all = BTreeSet::new();
    let mut pending = Vec::from_iter(first);
    while let Some(record) = pending.pop() {
        if all.insert(record) {
            pending.extend(index.get(record).into_iter().flatten());
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        document::{DocumentStatus, parse_documents},
        model::{DocumentId, DocumentKind},
    };

    #[test]
    fn only_a_child_with_a_secret_value_is_an_heir_of_its_definers() {
        let id = |name: &str| DocumentId::new(DocumentKind::ManifestSync, None, name);
        let text = "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {name: a}\nspec: {sourcePath: a}\n";
        let mut entries = BTreeMap::new();
        for name in ["open", "secret"] {
            let mut document = parse_documents("a.yaml", text.as_bytes()).remove(0).read.unwrap();
            if name == "secret" {
                Arc::get_mut(&mut document).unwrap().secrets.add(b"hunter2");
            }
            let mut entry = DocumentEntry::new(id(name), String::new());
            entry.update(String::new(), DocumentStatus::Valid(document), |_| true);
            entry.lineage.parent = Some(id("parent").record("r"));
            entry.lineage.defined_by.push(id("source").record("r"));
            entries.insert(id(name).record("r"), entry);
        }
        let links = Links::of(&entries);
        for definer in ["parent", "source"] {
            assert_eq!(Vec::from_iter(links.heirs(&id(definer).record("r")).cloned()), [id("secret").record("r")]);
        }
    }
}
