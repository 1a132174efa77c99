//! A snapshot that is put together in memory, from new files and from parts of other snapshots.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use git2::{ObjectType, Oid};

use super::{
    ContentId, EntryKind, MOST_ENTRIES, MOST_FOLDERS, ReadError, Snapshot, TreeEntry,
    snapshot::{Copied, ObjectStore},
    tree,
};
use crate::model::lock;

enum Node {
    /// A folder among these is opened only if something is put into it, so a copy costs what it overlaps.
    Stored(TreeEntry),
    Open(BTreeMap<String, Node>),
}

pub(crate) struct Assembly {
    root: Node,
    store: Store,
    steps: usize,
    copies: Vec<Copied>,
}

#[derive(Default)]
struct Store {
    held: HashMap<Oid, Vec<u8>>,
    lenders: Vec<Snapshot>,
    /// Which lender has each object, and its kind. It is learnt folder by folder, since a mirror that is asked for
    /// what it lacks takes itself to be damaged.
    lent: Mutex<HashMap<Oid, (usize, EntryKind)>>,
}

impl ObjectStore for Store {
    fn load(&self, id: Oid) -> Result<Vec<u8>, ReadError> {
        if let Some(bytes) = self.held.get(&id) {
            return Ok(bytes.clone());
        }
        let (lender, kind) = lock(&self.lent).get(&id).copied().ok_or(ReadError::NotA("part of this source"))?;
        let bytes = self.lenders[lender].load(id)?;
        if kind == EntryKind::Folder {
            let entries = tree::decode(&bytes).into_iter().flatten();
            let stored = entries.filter(|(_, entry)| entry.kind != EntryKind::Submodule);
            lock(&self.lent).extend(stored.map(|(_, entry)| (entry.id.0, (lender, entry.kind))));
        }
        Ok(bytes)
    }
}

impl Store {
    fn hold(&mut self, kind: ObjectType, bytes: Vec<u8>) -> Result<Oid, ReadError> {
        let id = Oid::hash_object(kind, &bytes).map_err(|_| ReadError::NotA("git object"))?;
        self.held.insert(id, bytes);
        Ok(id)
    }

    fn list(&self, folder: TreeEntry) -> Result<Vec<(String, TreeEntry)>, ReadError> {
        tree::decode(&self.load(folder.id.0)?).ok_or(ReadError::NotA("well-formed git tree"))
    }

    /// What is no folder gives way to an empty one.
    fn open<'a>(&self, node: &'a mut Node) -> Result<&'a mut BTreeMap<String, Node>, ReadError> {
        match node {
            Node::Open(entries) => Ok(entries),
            Node::Stored(entry) => {
                let entries = if entry.kind == EntryKind::Folder { self.list(*entry)? } else { Vec::new() };
                *node = Node::Open(entries.into_iter().map(|(name, entry)| (name, Node::Stored(entry))).collect());
                self.open(node)
            }
        }
    }

    fn merge(&self, node: &mut Node, new: TreeEntry, depth: usize, steps: &mut usize) -> Result<(), ReadError> {
        *steps += 1;
        if *steps > MOST_ENTRIES || depth > MOST_FOLDERS {
            return Err(ReadError::TooMany);
        }
        if new.kind != EntryKind::Folder || !node.is_filled_folder() {
            *node = Node::Stored(new);
            return Ok(());
        }
        let entries = self.open(node)?;
        for (name, entry) in self.list(new)? {
            self.merge(entries.entry(name).or_insert_with(Node::empty), entry, depth + 1, steps)?;
        }
        Ok(())
    }

    fn close(&mut self, node: Node) -> Result<(u32, Oid), ReadError> {
        match node {
            Node::Stored(entry) => Ok((tree::mode(entry), entry.id.0)),
            Node::Open(nodes) => {
                let mut entries = Vec::new();
                for (name, node) in nodes {
                    let (mode, id) = self.close(node)?;
                    entries.push((name.into_bytes(), mode, id));
                }
                Ok((tree::FOLDER, self.hold(ObjectType::Tree, tree::encode(entries))?))
            }
        }
    }
}

impl Node {
    fn empty() -> Self {
        Self::Open(BTreeMap::new())
    }

    fn is_filled_folder(&self) -> bool {
        match self {
            Self::Stored(entry) => entry.kind == EntryKind::Folder,
            Self::Open(entries) => !entries.is_empty(),
        }
    }
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

impl Assembly {
    pub fn new() -> Self {
        Self { root: Node::empty(), store: Store::default(), steps: 0, copies: Vec::new() }
    }

    /// It starts with all of `base`, and can still show its commit.
    pub fn upon(base: &Snapshot) -> Result<Self, ReadError> {
        let mut assembly = Self::new();
        assembly.copy(base, base.root(), "")?;
        if let Ok(commit) = base.revision().parse() {
            lock(&assembly.store.lent).insert(commit, (0, EntryKind::File));
        }
        Ok(assembly)
    }

    /// A folder is merged with one that is there. Anything else replaces what is there.
    pub fn copy(&mut self, from: &Snapshot, entry: TreeEntry, to: &str) -> Result<(), ReadError> {
        lock(&self.store.lent).insert(entry.id.0, (self.store.lenders.len(), entry.kind));
        self.store.lenders.push(from.clone());
        self.put(entry, to)
    }

    /// For `Snapshot::original_path`.
    pub fn note_copy(&mut self, source: &Snapshot, from: &str, to: &str) {
        let to = names(to).collect::<Vec<_>>().join("/");
        self.copies.push(Copied { source: source.clone(), from: from.into(), to });
    }

    /// A file, or a symlink with its target.
    pub(super) fn add(&mut self, path: &str, kind: EntryKind, bytes: Vec<u8>) -> Result<(), ReadError> {
        let id = ContentId(self.store.hold(ObjectType::Blob, bytes)?);
        self.put(TreeEntry { kind, id, is_executable: false }, path)
    }

    fn put(&mut self, entry: TreeEntry, path: &str) -> Result<(), ReadError> {
        let depth = names(path).count();
        self.steps += depth;
        if depth > MOST_FOLDERS {
            return Err(ReadError::TooMany);
        }
        if names(path).any(|name| name == ".." || name.contains('\0')) {
            return Err(ReadError::Outside);
        }
        if depth == 0 && entry.kind != EntryKind::Folder {
            return Err(ReadError::NotA("folder"));
        }
        let mut node = &mut self.root;
        for name in names(path) {
            node = self.store.open(node)?.entry(name.into()).or_insert_with(Node::empty);
        }
        self.store.merge(node, entry, depth, &mut self.steps)
    }

    pub fn has_folder(&mut self, path: &str) -> Result<bool, ReadError> {
        let mut node = &mut self.root;
        for name in names(path) {
            if !node.is_filled_folder() {
                return Ok(false);
            }
            let Some(next) = self.store.open(node)?.get_mut(name) else { return Ok(false) };
            node = next;
        }
        Ok(node.is_filled_folder() || names(path).next().is_none())
    }

    /// With no revision given, it is named after its content, as a folder is.
    pub fn finish(mut self, revision: Option<&str>) -> Result<Snapshot, ReadError> {
        let (_, root) = self.store.close(self.root)?;
        let by_content = format!("dir-{}", &root.to_string()[..12]);
        let mut snapshot = Snapshot::new(revision.unwrap_or(&by_content), root, Arc::new(self.store));
        snapshot.copies = self.copies.into();
        Ok(snapshot)
    }
}
