//! Putting a build's context together from commits and images. It blocks.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::{
        ffi::OsStringExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use crate::{
    document::FileMapping,
    source::{EntryKind, MOST_ENTRIES, ReadError, Snapshot, TreeEntry},
};

pub(super) enum Files {
    Commit(Snapshot),
    /// An image's root.
    Unpacked(PathBuf),
}

/// Anything but a folder.
enum Leaf<'a> {
    Git(&'a Snapshot, TreeEntry),
    Disk(PathBuf),
}

pub(super) struct Context(PathBuf);

impl Context {
    pub fn at(root: PathBuf) -> Self {
        Self(root)
    }

    /// With no mappings, all files. A later file replaces an earlier one.
    pub fn add(&self, files: &Files, mappings: &[FileMapping]) -> Result<(), String> {
        let mut leaves = files.leaves()?;
        if mappings.is_empty() {
            return leaves.iter().try_for_each(|(path, leaf)| self.put(path, leaf));
        }
        for mapping in mappings {
            let glob = mapping.glob()?;
            let matched: Vec<_> = leaves.iter().filter(|(path, _)| glob.is_match(path)).collect();
            if matched.is_empty() {
                tracing::warn!("the mapping `{}` matches no file; for a folder, write `FOLDER/**`", mapping.src);
            }
            for (path, leaf) in matched {
                self.put(&mapping.place(path)?, leaf.followed(path).as_ref().unwrap_or(leaf))?;
            }
            // As in hydros, an image's file goes only where its first mapping says.
            leaves.retain(|(path, leaf)| matches!(leaf, Leaf::Git(..)) || !glob.is_match(path));
        }
        Ok(())
    }

    pub fn dockerfile(&self, path: &str) -> Result<PathBuf, String> {
        let found = self.0.join(path.trim_start_matches('/')).canonicalize().ok();
        found.filter(|file| file.starts_with(&self.0) && file.is_file()).ok_or_else(|| {
            format!("the context has no file {path}; add it to spec.source, or set spec.builder.buildah.dockerfile")
        })
    }

    fn put(&self, path: &str, leaf: &Leaf) -> Result<(), String> {
        self.clear(path).and_then(|place| leaf.write(&place)).map_err(|error| format!("{path}: {error}"))
    }

    /// Makes room for a file, through no symlink.
    fn clear(&self, path: &str) -> io::Result<PathBuf> {
        let mut place = self.0.clone();
        for step in Path::new(path).components() {
            let Component::Normal(name) = step else { return Err(io::Error::other("it leads outside the context")) };
            match fs::symlink_metadata(&place) {
                Ok(found) if found.is_dir() => {}
                Ok(_) => return Err(io::Error::other("a file or symlink is in place of its folder; change `dest`")),
                Err(_) => fs::create_dir(&place)?,
            }
            place.push(name);
        }
        match fs::remove_file(&place) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(place),
        }
    }
}

impl Files {
    fn leaves(&self) -> Result<Vec<(String, Leaf<'_>)>, String> {
        match self {
            Self::Commit(commit) => walk(commit.root(), |folder| {
                let node = |(name, entry): (String, TreeEntry)| match entry.kind {
                    EntryKind::Folder => (name, Node::Folder(entry)),
                    _ => (name, Node::Leaf(Leaf::Git(commit, entry))),
                };
                Ok(commit.list(folder).map_err(io::Error::other)?.into_iter().map(node).collect())
            }),
            Self::Unpacked(root) => walk(root.clone(), |folder| {
                let node = |entry: io::Result<fs::DirEntry>| {
                    let entry = entry?;
                    let name = entry.file_name().to_string_lossy().into();
                    let path = entry.path();
                    Ok((
                        name,
                        if entry.file_type()?.is_dir() { Node::Folder(path) } else { Node::Leaf(Leaf::Disk(path)) },
                    ))
                };
                fs::read_dir(folder)?.map(node).collect()
            }),
        }
    }
}

enum Node<'a, F> {
    Folder(F),
    Leaf(Leaf<'a>),
}

/// Sorted by path.
fn walk<'a, F>(
    root: F,
    list: impl Fn(F) -> io::Result<Vec<(String, Node<'a, F>)>>,
) -> Result<Vec<(String, Leaf<'a>)>, String> {
    let mut folders = vec![(String::new(), root)];
    let mut leaves = Vec::new();
    let mut seen = 0;
    while let Some((prefix, folder)) = folders.pop() {
        for (name, node) in list(folder).map_err(|error| format!("cannot list /{prefix}: {error}"))? {
            seen += 1;
            match node {
                _ if seen > MOST_ENTRIES => return Err(ReadError::TooMany.to_string()),
                Node::Folder(folder) => folders.push((format!("{prefix}{name}/"), folder)),
                Node::Leaf(leaf) => leaves.push((format!("{prefix}{name}"), leaf)),
            }
        }
    }
    leaves.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(leaves)
}

impl Leaf<'_> {
    /// The file in the commit that a symlink leads to, which a mapping might otherwise leave behind.
    fn followed(&self, path: &str) -> Option<Self> {
        let Self::Git(commit, TreeEntry { kind: EntryKind::Symlink, .. }) = self else { return None };
        let entry = commit.find(path).ok()??.entry;
        (entry.kind == EntryKind::File).then_some(Self::Git(commit, entry))
    }

    fn write(&self, place: &Path) -> io::Result<()> {
        match self {
            // As a clone leaves it.
            Self::Git(_, TreeEntry { kind: EntryKind::Submodule, .. }) => fs::create_dir_all(place),
            Self::Git(commit, entry) => {
                let bytes = commit.read(*entry).map_err(io::Error::other)?;
                if entry.kind == EntryKind::Symlink {
                    return symlink(OsString::from_vec(bytes), place);
                }
                fs::write(place, bytes)?;
                fs::set_permissions(place, fs::Permissions::from_mode(if entry.is_executable { 0o755 } else { 0o644 }))
            }
            Self::Disk(path) => match fs::symlink_metadata(path)?.file_type() {
                kind if kind.is_symlink() => symlink(fs::read_link(path)?, place),
                kind if kind.is_file() => fs::copy(path, place).map(drop),
                // Devices and pipes have no content.
                _ => Ok(()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_or_read_through_a_symlink_that_leaves_the_context() {
        let folder = tempfile::tempdir().unwrap();
        let made = |name| {
            fs::create_dir(folder.path().join(name)).unwrap();
            folder.path().join(name).canonicalize().unwrap()
        };
        let [links, files, outside, root] = ["links", "files", "outside", "context"].map(made);
        fs::write(outside.join("a"), "outside").unwrap();
        fs::write(files.join("a"), "inside").unwrap();
        symlink(&outside, links.join("out")).unwrap();
        symlink(outside.join("a"), links.join("a")).unwrap();
        let context = Context::at(root.clone());
        let files = Files::Unpacked(files);
        context.add(&Files::Unpacked(links), &[]).unwrap();
        assert!(context.dockerfile("a").is_err());

        let to =
            |dest: &str| context.add(&files, &[FileMapping { src: "a".into(), strip: "".into(), dest: dest.into() }]);
        assert!(to("out").unwrap_err().contains("symlink is in place of its folder"));
        assert!(to("../outside").unwrap_err().contains("leads outside"));
        to("").unwrap();
        assert_eq!([root, outside].map(|folder| fs::read_to_string(folder.join("a")).unwrap()), ["inside", "outside"]);
    }
}
