//! A source that is a plain directory.

use super::{Source, jsonnet};
use crate::{
    document::{DirectoryOptions, Item, items_among, loose_glob},
    model::{Diagnostic, json::text},
    render::{Reader, Rendered, manifests, sops},
    source::{EntryKind, Found, MOST_ENTRIES, MOST_FOLDERS, ReadError, TreeEntry, join},
    yaml::Expansion,
};

const SKIP_MARK: &[u8] = b"+argocd:skip-file-rendering";
const ENDINGS: [&str; 4] = [".yaml", ".yml", ".json", ".jsonnet"];

/// All that is no folder, by its path from `folder`, in the order of the names. No symlink is followed.
pub(super) fn entries(reader: &Reader, folder: TreeEntry, recurses: bool) -> Result<Vec<(String, TreeEntry)>, String> {
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), folder)];
    let mut count = 0;
    while let Some((path, entry)) = pending.pop() {
        if entry.kind != EntryKind::Folder {
            found.push((path, entry));
        } else if path.matches('/').count() >= MOST_FOLDERS {
            return Err(format!("it is nested deeper than the limit of {MOST_FOLDERS} folders"));
        } else if recurses || path.is_empty() {
            let mut listing = reader.list(entry).map_err(|error| error.to_string())?;
            count += listing.len();
            if count > MOST_ENTRIES {
                return Err(ReadError::TooMany.to_string());
            }
            listing.sort_by(|a, b| b.0.cmp(&a.0));
            pending.extend(listing.into_iter().map(|(name, entry)| (join(&path, &name), entry)));
        }
    }
    Ok(found)
}

pub(super) fn render(source: &Source, options: &DirectoryOptions) -> Rendered {
    let shown = if source.path.is_empty() { source.name(".") } else { source.name(&source.path) };
    let bad_path = |why: String| source.error(format!("the path {shown}: {why}"));
    let folder = source.reader.find(&source.path).and_then(|found| found.ok_or(ReadError::NotA("folder")));
    let folder = folder.map_err(|error| bad_path(error.to_string()))?;
    let glob = |pattern: &str| (!pattern.is_empty()).then(|| loose_glob(pattern)).transpose().map_err(bad_path);
    let include = glob(&options.include)?;
    let exclude = glob(&options.exclude)?;
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for (relative, entry) in entries(&source.reader, folder.entry, options.recurse).map_err(bad_path)? {
        let is_taken = (options.disable_extension_filter || ENDINGS.iter().any(|end| relative.ends_with(end)))
            && !exclude.as_ref().is_some_and(|glob| glob.is_match(&relative))
            && include.as_ref().is_none_or(|glob| glob.is_match(&relative));
        // A submodule is filled in once a render has run into it.
        let hides_files = entry.kind == EntryKind::Submodule && options.recurse;
        if is_taken || hides_files {
            match file(source, options, &join(&source.path, &relative), entry) {
                Ok(rendered) => objects.extend(rendered),
                Err(found) => diagnostics.extend(found),
            }
        }
        if source.context.expansion.borrow().is_over_limit() && !diagnostics.is_empty() {
            break;
        }
    }
    if objects.is_empty() && diagnostics.is_empty() {
        let advice = if options.recurse { "" } else { "; its subfolders are read only with `directory.recurse`" };
        source.context.warn(format!("{}: the path {shown} gives no object{advice}", source.context.document.id));
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}

fn file(source: &Source, options: &DirectoryOptions, path: &str, entry: TreeEntry) -> Rendered {
    let name = source.name(path);
    let unreadable = |error: ReadError| vec![Diagnostic::in_file(&name, error.to_string())];
    let found = match entry.kind {
        EntryKind::File => Some(Found { path: path.into(), entry }),
        _ => source.reader.find(path).map_err(unreadable)?,
    };
    let Some(found) = found.filter(|found| found.entry.kind == EntryKind::File) else { return Ok(Vec::new()) };
    source.part(&format!("file {path} {:?}", found.entry.id), || {
        let bytes = source.reader.read(found.entry).map_err(unreadable)?;
        if holds(&bytes, SKIP_MARK) {
            return Ok(Vec::new());
        }
        if path.ends_with(".jsonnet") {
            return jsonnet::render(source, &options.jsonnet, path, &bytes);
        }
        let plain = sops::open(source.context, &name, bytes)?;
        objects(&name, &plain, &mut source.context.expansion.borrow_mut())
    })
}

fn holds(bytes: &[u8], word: &[u8]) -> bool {
    bytes.windows(word.len()).any(|window| window == word)
}

/// YAML that does not look like a manifest, such as a chart's values, is passed over.
fn objects(name: &str, bytes: &[u8], expansion: &mut Expansion) -> Rendered {
    let items = items_among(name, bytes, expansion);
    if expansion.is_over_limit()
        && let Some(Err(diagnostic)) = items.last()
    {
        return Err(vec![diagnostic.clone()]);
    }
    let has_kind = |item: &Item| !text(&item.value["kind"]).is_empty();
    // Argo CD passes over a file whose `kind` is misspelt or lost, and then prunes what it held.
    let is_named = |item: &Item| item.value["apiVersion"].is_string() && item.value["metadata"]["name"].is_string();
    let is_meant = name.ends_with(".json")
        || items.iter().flatten().any(is_named)
        || items.first().is_some_and(|first| first.as_ref().is_ok_and(has_kind))
        || ["apiVersion:", "kind:", "metadata:"].iter().all(|word| holds(bytes, word.as_bytes()));
    if !is_meant {
        return Ok(Vec::new());
    }
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for item in items {
        let object = item.and_then(|item| match manifests::object(&item, false)? {
            None if !has_kind(&item) => {
                let message = "it has no `kind`, and is taken for an object; add one, or use `directory.exclude`";
                Err(item.diagnostic(&[], message))
            }
            object => Ok(object),
        });
        match object {
            Ok(object) => objects.extend(object.map(Into::into)),
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_yaml_that_looks_like_a_manifest_must_be_one() {
        let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
        let count =
            |text: &str| objects("a.yaml", text.as_bytes(), &mut Expansion::default()).map(|all| all.len()).ok();
        assert_eq!(count(&format!("---\n# none\n---\n{map}---\n")), Some(1));
        assert_eq!([count("replicas: 1\n"), count("a: {{ b }\n"), count("- a\n")], [Some(0); 3]);
        assert_eq!([count(&format!("{map}---\na: 1\n")), count(&format!("{map}data: {{\n"))], [None; 2]);
        assert_eq!(count(&map.replace("kind", "Kind")), None);
    }

    #[test]
    fn a_star_crosses_folders_and_two_need_a_folder() {
        let matches = |pattern: &str, path: &str| loose_glob(pattern).unwrap().is_match(path);
        assert!(matches("*.yaml", "a/b.yaml") && matches("{a.yaml,b/*}", "b/c/d.json"));
        assert!(matches("**/b.yaml", "a/b.yaml") && !matches("**/b.yaml", "b.yaml"));
    }
}
