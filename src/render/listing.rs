//! Finding folders and files by a pattern, as Argo CD does. The render comes to depend on the names in the folders that
//! are searched, and not on what their files hold.

use globset::{GlobBuilder, GlobMatcher};

use super::{Reader, RenderContext, source_trees};
use crate::{
    document::{ManifestSync, RepoRef, is_within, tidy},
    model::compile_glob,
    source::{EntryKind, MOST_ENTRIES, MOST_FOLDERS, ReadError, join},
};

const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];
/// What compiling a pattern costs, in entries.
const PATTERN: usize = 50;

pub(crate) struct Listing<'a> {
    reader: Reader<'a>,
    /// For all searches together.
    entries: usize,
}

impl<'a> Listing<'a> {
    /// Of the document's own commit, unless `repo` is given.
    pub fn open(context: &'a RenderContext, spec: &ManifestSync, repo: Option<&RepoRef>) -> Result<Self, String> {
        let reader = match repo {
            Some(repo) => context.reader_at(&source_trees::locate(context, spec, repo)?)?,
            None => context.own(),
        };
        Ok(Self { reader, entries: 0 })
    }

    pub fn folders(&mut self, pattern: &str) -> Result<Vec<String>, String> {
        folders(pattern, &mut |folder| self.names(folder))
    }

    pub fn files(&mut self, pattern: &str) -> Result<Vec<String>, String> {
        files(pattern, &mut |folder| self.names(folder))
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let found = self.reader.find(path).map_err(|error| error.to_string())?.ok_or("it is missing")?;
        self.reader.read(found.entry).map_err(|error| error.to_string())
    }

    fn names(&mut self, folder: &str) -> Result<Names, String> {
        let names = self.reader.names(folder).map_err(|error| error.to_string())?;
        self.entries += names.len() + if folder.is_empty() { PATTERN } else { 1 };
        if self.entries > MOST_ENTRIES { Err(ReadError::TooMany.to_string()) } else { Ok(names) }
    }
}

type Names = Vec<(String, EntryKind)>;
type List<'a> = &'a mut dyn FnMut(&str) -> Result<Names, String>;

/// `**` is the same as `*`, and braces are ordinary characters.
fn glob(pattern: &str) -> Result<Option<GlobMatcher>, String> {
    if !pattern.contains(WILDCARDS) {
        return Ok(None);
    }
    if pattern.len() > 255 {
        return Err("it is over the limit of 255 characters; shorten it".into());
    }
    let mut plain = pattern.replace('{', "\\{").replace('}', "\\}");
    while plain.contains("**") {
        plain = plain.replace("**", "*");
    }
    let glob = compile_glob(GlobBuilder::new(&plain).backslash_escape(true));
    glob.map(Some).map_err(|why| format!("it is not a glob: {why}"))
}

/// Level by level. A symlink is no folder, and a dot-folder is never found.
fn folders(pattern: &str, list: List) -> Result<Vec<String>, String> {
    let mut paths = vec![String::new()];
    for level in pattern.split('/') {
        if paths.is_empty() {
            break;
        }
        let glob = glob(level)?;
        for folder in std::mem::take(&mut paths) {
            for (name, kind) in list(&folder)? {
                let is_folder = matches!(kind, EntryKind::Folder | EntryKind::Submodule) && !name.starts_with('.');
                if is_folder && glob.as_ref().map_or(name == level, |glob| glob.is_match(&name)) {
                    paths.push(join(&folder, &name));
                }
            }
        }
    }
    Ok(paths)
}

/// As git's pathspecs: `*` also matches `/`, and a folder's name matches all that is in it.
fn files(pattern: &str, list: List) -> Result<Vec<String>, String> {
    let pattern = tidy(pattern);
    let glob = glob(&pattern)?;
    let start = pattern.split(WILDCARDS).next().unwrap_or_default();
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), 0)];
    while let Some((folder, depth)) = pending.pop() {
        if depth > MOST_FOLDERS {
            return Err(format!("folders are nested over the limit of {MOST_FOLDERS}"));
        }
        for (name, kind) in list(&folder)? {
            let path = join(&folder, &name);
            let is_named = is_within(&path, &pattern);
            match kind {
                EntryKind::Folder
                    if is_named || is_within(start, &path) || (glob.is_some() && path.starts_with(start)) =>
                {
                    pending.push((path, depth + 1));
                }
                EntryKind::File | EntryKind::Symlink
                    if is_named || glob.as_ref().is_some_and(|it| it.is_match(&path)) =>
                {
                    found.push(path);
                }
                _ => {}
            }
        }
    }
    found.sort();
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::{super::inputs::names_at, *};
    use crate::source::Snapshot;

    #[test]
    fn patterns_match_as_in_argo_cd_and_list_no_more_than_they_must() {
        let paths = ["a/c.json", "a/b/c.json", "a/b/d/c.json", "a/.h/c.json", "ab/x"];
        let snapshot = Snapshot::of(&[&paths.map(|path| (path, ""))[..], &[("a/link", "-> b")]].concat());
        let run = |search: fn(&str, List) -> Result<Vec<String>, String>, pattern| {
            let mut listed = Vec::new();
            let found = search(pattern, &mut |folder| {
                listed.push(folder.to_owned());
                Ok(names_at(&snapshot, folder).unwrap())
            });
            (found.unwrap().join(" "), listed.join(" "))
        };
        assert_eq!(run(folders, "a/*"), ("a/b".into(), " a".into()));
        assert_eq!(run(folders, "**").0, "a ab");
        assert_eq!(run(folders, "{a,ab}").0, "");
        assert_eq!(run(files, "a/**/c.json").0, "a/.h/c.json a/b/c.json a/b/d/c.json");
        assert_eq!(run(files, "./a/b").0, "a/b/c.json a/b/d/c.json");
        assert_eq!(run(files, "a/c.json"), ("a/c.json".into(), " a".into()));
        assert_eq!(run(files, "a*x").0, "ab/x");
    }
}
