//! What `--only` needs to know of the documents.

use std::collections::BTreeSet;

use super::{entry::DocumentEntry, state::Documents};
use crate::{
    model::{Diagnostic, RecordName},
    reconcile::choice::{Choice, Outline},
    render::SourceId,
};

impl Documents {
    pub fn choose(&mut self, choice: Choice) {
        self.choice = choice;
    }

    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    pub fn is_left_out(&self, record: &RecordName) -> bool {
        !self.choice.has(record)
    }

    pub fn chosen(&self) -> impl Iterator<Item = (&RecordName, &DocumentEntry)> {
        self.entries.iter().filter(|(record, _)| self.choice.has(record))
    }

    /// Whether a chosen document, or one that defines it, reads this source.
    pub fn is_read_by_chosen(&self, id: &SourceId) -> bool {
        let reads = |entry: &DocumentEntry| entry.sources().any(|source| source == *id);
        self.chosen().any(|(_, entry)| reads(entry) || self.ancestors(entry).any(|(_, it)| reads(it)))
    }

    /// Those of the commit's faults that are about the document.
    pub fn faults_of(&self, entry: &DocumentEntry) -> Vec<Diagnostic> {
        let prefix = format!("{} is also defined at ", entry.id());
        let duplicates = self.file_diagnostics.iter().filter(|fault| fault.message.starts_with(&prefix));
        let in_tree = self.tree.faults.get(entry.id()).into_iter().flatten();
        entry.faults().iter().chain(duplicates).chain(in_tree).cloned().collect()
    }

    pub fn faults_of_chosen(&self) -> Vec<Diagnostic> {
        self.chosen().flat_map(|(_, entry)| self.faults_of(entry)).collect()
    }

    pub fn outline(&self) -> Outline {
        let mut outline = Outline::default();
        let of_documents: BTreeSet<_> = self.entries.values().flat_map(DocumentEntry::faults).collect();
        let nameless = self.file_diagnostics.iter().filter(|fault| !of_documents.contains(fault));
        outline.gaps.extend(nameless.map(Diagnostic::to_string));
        for (record, entry) in &self.entries {
            outline.parents.insert(record.clone(), entry.parent().cloned());
            if self.may_be_parent(entry) && !entry.is_unfinished() && !entry.is_sound() {
                outline.gaps.push(format!("{} cannot be rendered; `towline validate` says why", entry.id()));
            }
        }
        outline
    }
}
