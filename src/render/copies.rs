//! One of `sourceCopies`, by the rules of Flux's ArtifactGenerator.

use crate::{
    document::{SourceCopy, is_glob, segment_glob, tidy},
    source::{Assembly, EntryKind, MOST_ENTRIES, ReadError, Snapshot, TreeEntry, join},
};

pub(super) fn copy(copy: &SourceCopy, source: &Snapshot, assembly: &mut Assembly) -> Result<(), String> {
    let from = tidy(&copy.from);
    let matches = matches(source, &from)?;
    if matches.is_empty() {
        return Err(format!("nothing matches `{}`; correct it, or remove this copy", copy.from));
    }
    for (path, entry) in matches {
        let failed = |error: ReadError| format!("{path}: {error}");
        let name = path.rsplit('/').next().unwrap_or_default();
        let below = if is_glob(&from) {
            let folder = from.strip_suffix("**").filter(|folder| folder.ends_with('/'));
            folder.and_then(|folder| path.strip_prefix(folder)).unwrap_or(&path)
        } else if entry.kind == EntryKind::Folder
            || copy.to.ends_with('/')
            || assembly.has_folder(&copy.to).map_err(failed)?
        {
            name
        } else {
            ""
        };
        let to = format!("{}/{below}", copy.to);
        assembly.copy(source, entry, &to).map_err(failed)?;
        assembly.note_copy(source, &path, &to);
    }
    Ok(())
}

/// The part of `from` that all its matches lie in.
pub(super) fn root(copy: &SourceCopy) -> String {
    tidy(&copy.from).split('/').take_while(|name| !is_glob(name)).collect::<Vec<_>>().join("/")
}

/// Each part of the pattern matches one name, `**` too. A folder that matches is copied whole.
fn matches(source: &Snapshot, pattern: &str) -> Result<Vec<(String, TreeEntry)>, String> {
    let mut found = vec![(String::new(), source.root())];
    let mut seen = 0;
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let glob = is_glob(part).then(|| segment_glob(part)).transpose()?;
        for (folder, entry) in std::mem::take(&mut found) {
            if entry.kind != EntryKind::Folder {
                continue;
            }
            for (name, _) in source.list(entry).map_err(|error| format!("{folder}: {error}"))? {
                seen += 1;
                if seen > MOST_ENTRIES {
                    return Err(ReadError::TooMany.to_string());
                }
                if glob.as_ref().map_or(name == part, |glob| glob.is_match(&name)) {
                    let path = join(&folder, &name);
                    let target = source.find(&path).map_err(|error| format!("{path}: {error}"))?;
                    found.extend(target.map(|target| (path, target.entry)));
                }
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_land_where_flux_puts_them_and_a_later_one_wins() {
        let source = Snapshot::of(&[("a/b/x", "1"), ("a/b/y", "2"), ("c/b/x", "3")]);
        for (copies, path, text) in [
            (&[("a/**", "o/")][..], "o/b/x", "1"),
            (&[("a/b", "o")], "o/b/x", "1"),
            (&[("*/b/x", "o")], "o/c/b/x", "3"),
            (&[("**", "")], "a/b/y", "2"),
            (&[(".", "o")], "o/a/b/y", "2"),
            (&[("a/b/x", "o")], "o", "1"),
            (&[("a/b/x", "o/")], "o/x", "1"),
            (&[("a/**", "."), ("c/b/x", "b")], "b/x", "3"),
            (&[("a/**", "."), ("c/**", ".")], "b/x", "3"),
            (&[("a/**", "."), ("c/**", ".")], "b/y", "2"),
        ] {
            let mut assembly = Assembly::new();
            for &(from, to) in copies {
                let one = SourceCopy { source_repo: None, from: from.into(), to: to.into() };
                copy(&one, &source, &mut assembly).unwrap();
            }
            let made = assembly.finish(None).unwrap();
            assert_eq!(made.read(made.find(path).unwrap().expect(path).entry).unwrap(), text.as_bytes(), "{copies:?}");
            let original = source.find(&made.original_path(path).unwrap()).unwrap().unwrap();
            assert_eq!(source.read(original.entry).unwrap(), text.as_bytes(), "{copies:?}");
        }
    }
}
