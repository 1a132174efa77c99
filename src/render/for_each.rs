//! The documents that `forEach` makes, one for each matching folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Reader, RenderContext, Rendered};
use crate::{
    document::{ForEach, Globs, tidy},
    model::{
        Object,
        json::{text, weight},
        names::document_name,
    },
    source::{EntryKind, MOST_ENTRIES, ReadError, join},
};

/// For all the documents together, since each is a copy of the one that makes them.
const MOST_BYTES: usize = 64 << 20;
const TOO_LARGE: &str =
    "their documents are over the limit of 64 MiB together; match fewer folders, or shorten this one";

pub(super) fn documents(context: &RenderContext, for_each: &ForEach) -> Rendered {
    let document = context.document;
    let error = |why: String| vec![document.diagnostic("forEach", format!("spec.forEach.folders: {why}"))];
    let mut patterns = vec!["**".to_owned()];
    patterns.extend(for_each.folders.iter().filter_map(|it| Some(format!("!{}", tidy(it.strip_prefix('!')?)))));
    let allowed = Globs::new(&patterns).map_err(error)?;
    let mut paths = BTreeSet::new();
    for pattern in for_each.included() {
        let found =
            matching(&context.source(), &tidy(pattern), &allowed).map_err(|why| error(format!("{pattern}: {why}")))?;
        // A mistyped pattern would otherwise remove every document that it had made.
        if found.is_empty() {
            return Err(error(format!(
                "{pattern} matches no folder; correct it, or remove it if its last folder has gone"
            )));
        }
        paths.extend(found.into_iter().filter(|path| allowed.matches(path)));
    }

    let mut named = BTreeMap::new();
    let mut objects = Vec::new();
    let mut bytes = 0;
    for path in &paths {
        // A long path that is named many times could fill the memory before the child is weighed.
        if ForEach::variables_size(&document.item.value, path) > MOST_BYTES {
            return Err(error(TOO_LARGE.into()));
        }
        let child = ForEach::child(&document.item.value, path);
        bytes += weight(&child);
        if bytes > MOST_BYTES {
            return Err(error(TOO_LARGE.into()));
        }
        let name = text(&child["metadata"]["name"]);
        let way_out = format!("rename the folder, or add \"!{}\"", globset::escape(path));
        document_name(name).map_err(|why| error(format!("{path} gives a bad name: {why}; {way_out}")))?;
        if let Some(first) = named.insert(name.to_owned(), path) {
            return Err(error(format!("{first} and {path} both give the name {name}; {way_out}")));
        }
        let object = Object::new(&child, document.item.origin()).map_err(|malformed| error(malformed.message))?;
        objects.push(Arc::new(object).with_secrets(&document.secrets));
    }
    Ok(objects)
}

/// The folders that match, found level by level. Only a pattern that names a dot-folder matches one.
fn matching(reader: &Reader, pattern: &str, allowed: &Globs) -> Result<Vec<String>, String> {
    let find_folder = |path: &str| match reader.find(path) {
        Ok(found) => Ok(found.filter(|found| found.entry.kind == EntryKind::Folder)),
        Err(error) => Err(error.to_string()),
    };
    let mut paths = vec![String::new()];
    let mut entries = 0;
    for level in pattern.split('/') {
        let glob = Globs::new(&[level.to_owned()])?;
        let mut below = Vec::new();
        for path in &paths {
            if !level.contains(['*', '?', '[', '{']) {
                below.push(join(path, level));
                continue;
            }
            let Some(folder) = find_folder(path)? else { continue };
            for (name, entry) in reader.list(folder.entry).map_err(|error| error.to_string())? {
                entries += 1;
                if entry.kind != EntryKind::File
                    && glob.matches(&name)
                    && name.starts_with('.') == level.starts_with('.')
                {
                    below.push(join(path, &name));
                }
            }
            if entries > MOST_ENTRIES {
                return Err(ReadError::TooMany.to_string());
            }
        }
        paths = below;
    }
    let mut folders = Vec::new();
    for path in paths {
        // What is excluded is not looked at, since it may be a broken link.
        if !allowed.matches(&path) || find_folder(&path)?.is_some() {
            folders.push(path);
        }
    }
    Ok(folders)
}
