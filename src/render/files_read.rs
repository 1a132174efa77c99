//! Naming the files that a render read by their ids in git, and leaving out those beside them that it did not read.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::RenderContext;
use crate::{
    model::Digest,
    source::{ContentId, EntryKind, Snapshot, TreeEntry},
};

struct Walk {
    opened: HashSet<ContentId>,
    /// Trees can share subtrees, so each is looked at once.
    folders: HashMap<ContentId, Option<Digest>>,
}

impl RenderContext<'_> {
    pub fn has_charts(&self) -> bool {
        !self.inputs.borrow().charts.is_empty()
    }

    /// It is the same for two commits that differ in no file that the render has read so far.
    pub fn digest_of_files_read(&self) -> Digest {
        let inputs = self.inputs.borrow();
        let mut walk = Walk { opened: inputs.opened.iter().copied().collect(), folders: HashMap::new() };
        // The place is left out, since its URL may hold a secret.
        let mut digests = BTreeSet::new();
        for ((place, path), found) in &inputs.paths {
            if let (Ok(snapshot), Ok(Some(found))) = (self.snapshot(place), found) {
                digests.extend(walk.digest(&snapshot, path, found.entry));
            }
        }
        Digest::of(digests)
    }
}

impl Walk {
    /// `None` if no file was read there.
    fn digest(&mut self, snapshot: &Snapshot, name: &str, entry: TreeEntry) -> Option<Digest> {
        if !self.opened.contains(&entry.id) {
            return None;
        }
        let content = match entry.kind {
            EntryKind::Folder => self.folder(snapshot, entry)?.to_string(),
            _ => entry.id.to_string(),
        };
        Some(Digest::of([name, &content]))
    }

    fn folder(&mut self, snapshot: &Snapshot, folder: TreeEntry) -> Option<Digest> {
        if let Some(known) = self.folders.get(&folder.id) {
            return *known;
        }
        // The folder's own id covers all that is below it.
        let Ok(entries) = snapshot.list(folder) else { return Some(Digest::of([folder.id.to_string()])) };
        let below: Vec<_> = entries.iter().filter_map(|(name, entry)| self.digest(snapshot, name, *entry)).collect();
        let digest = (!below.is_empty()).then(|| Digest::of(below));
        self.folders.insert(folder.id, digest);
        digest
    }
}
