//! A commit that is made in memory, on top of a snapshot, and the pack that carries it.

use std::{collections::BTreeMap, io::Write};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use flate2::{Compression, write::ZlibEncoder};
use git2::Oid;

use super::{ContentId, ReadError, Snapshot, tree};

/// A tree's entries exactly as they are stored: name, mode and id.
type Entries = Vec<(Vec<u8>, u32, Oid)>;

/// The name and number of each kind of object.
const COMMIT: (&str, u8) = ("commit", 1);
const TREE: (&str, u8) = ("tree", 2);
const BLOB: (&str, u8) = ("blob", 3);

pub(crate) struct NewCommit {
    pub(super) commit: Oid,
    pub(super) pack: Vec<u8>,
}

/// The objects that are new, each as its type's number and its bytes.
#[derive(Default)]
struct NewObjects(BTreeMap<Oid, (u8, Vec<u8>)>);

fn hash(kind: &str, bytes: &[u8]) -> Oid {
    let whole = [format!("{kind} {}\0", bytes.len()).as_bytes(), bytes].concat();
    Oid::from_bytes(digest(&SHA1_FOR_LEGACY_USE_ONLY, &whole).as_ref()).expect("SHA-1 has 20 bytes")
}

impl ContentId {
    pub fn of_file(bytes: &[u8]) -> Self {
        Self(hash(BLOB.0, bytes))
    }
}

/// Unlike `tree::decode` it leaves nothing out, since all that is beside the new folder must stay as it is.
fn entries(mut bytes: &[u8]) -> Option<Entries> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let (head, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(20)?;
        let (mode, name) = head.split_at(head.iter().position(|&byte| byte == b' ')?);
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        entries.push((name[1..].to_vec(), mode, Oid::from_bytes(id).ok()?));
        bytes = rest;
    }
    Some(entries)
}

impl NewObjects {
    fn add(&mut self, (kind, number): (&str, u8), bytes: Vec<u8>) -> Oid {
        let id = hash(kind, &bytes);
        self.0.insert(id, (number, bytes));
        id
    }

    fn folder(&mut self, files: Vec<(&str, &[u8])>) -> Oid {
        let mut entries = Entries::new();
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for (path, bytes) in files {
            match path.split_once('/') {
                Some((folder, rest)) => folders.entry(folder).or_default().push((rest, bytes)),
                None => entries.push((path.into(), tree::FILE, self.add(BLOB, bytes.into()))),
            }
        }
        entries.extend(folders.into_iter().map(|(name, files)| (name.into(), tree::FOLDER, self.folder(files))));
        self.add(TREE, tree::encode(entries))
    }

    /// The root of `base` with the folder `new` at `path`.
    fn replace_folder(&mut self, base: &Snapshot, path: &str, new: Oid) -> Result<Oid, ReadError> {
        let mut trail = Vec::new();
        let mut here = Some(base.root().id.0);
        for name in path.split('/') {
            let bytes = here.map(|id| base.load(id)).transpose()?.unwrap_or_default();
            let mut others = entries(&bytes).ok_or(ReadError::NotA("well-formed git tree"))?;
            here = match others.iter().position(|(other, ..)| other == name.as_bytes()).map(|at| others.remove(at)) {
                Some((_, tree::FOLDER, id)) => Some(id),
                Some(_) => return Err(ReadError::NotA("folder")),
                None => None,
            };
            trail.push((name, others));
        }
        Ok(trail.into_iter().rev().fold(new, |inner, (name, mut entries)| {
            entries.push((name.into(), tree::FOLDER, inner));
            self.add(TREE, tree::encode(entries))
        }))
    }

    fn pack(self) -> Vec<u8> {
        let mut pack = [*b"PACK", 2u32.to_be_bytes(), (self.0.len() as u32).to_be_bytes()].concat();
        for (number, bytes) in self.0.into_values() {
            let mut byte = number << 4 | (bytes.len() & 15) as u8;
            let mut size = bytes.len() >> 4;
            while size > 0 {
                pack.push(byte | 128);
                byte = (size & 127) as u8;
                size >>= 7;
            }
            pack.push(byte);
            let mut encoder = ZlibEncoder::new(pack, Compression::fast());
            pack = encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect("a Vec takes any write");
        }
        pack.extend_from_slice(digest(&SHA1_FOR_LEGACY_USE_ONLY, &pack).as_ref());
        pack
    }
}

impl NewCommit {
    /// A child of the commit `base` in which the folder `path` holds exactly `files`. `author` is as git stores it.
    pub fn new(
        base: &Snapshot,
        path: &str,
        files: Vec<(&str, &[u8])>,
        author: &str,
        message: &str,
    ) -> Result<Self, ReadError> {
        let mut objects = NewObjects::default();
        let folder = objects.folder(files);
        let root = objects.replace_folder(base, path, folder)?;
        let parent = base.revision();
        let text = format!("tree {root}\nparent {parent}\nauthor {author}\ncommitter {author}\n\n{message}\n");
        Ok(Self { commit: objects.add(COMMIT, text.into()), pack: objects.pack() })
    }

    pub fn id(&self) -> String {
        self.commit.to_string()
    }
}
