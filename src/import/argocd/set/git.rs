//! The rows of the `git` generator.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::parameters::{Filler, Row, size};
use crate::{
    import::template::normalize,
    model::json::{items, text},
    yaml,
};

/// As a generator names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Repository {
    pub url: String,
    pub revision: String,
}

impl Repository {
    pub(super) fn of(git: &Value) -> Self {
        Self { url: text(&git["repoURL"]).into(), revision: text(&git["revision"]).into() }
    }
}

pub(crate) trait Repositories {
    /// Here `*` stays within one name, and no dot-folder matches.
    fn folders(&mut self, repository: &Repository, pattern: &str) -> Result<Vec<String>, String>;
    /// As `git ls-files` matches, so `*` also matches `/`.
    fn files(&mut self, repository: &Repository, pattern: &str) -> Result<Vec<String>, String>;
    fn read(&mut self, repository: &Repository, path: &str) -> Result<Vec<u8>, String>;
}

pub(super) fn rows(git: &Value, filler: &Filler, repositories: &mut dyn Repositories) -> Result<Vec<Row>, String> {
    let repository = Repository::of(git);
    let wants_folders = !items(&git["directories"]).is_empty();
    let mut included = BTreeSet::new();
    let mut excluded = BTreeSet::new();
    for entry in items(&git[if wants_folders { "directories" } else { "files" }]) {
        let pattern = text(&entry["path"]);
        let found = if wants_folders {
            repositories.folders(&repository, pattern)
        } else {
            repositories.files(&repository, pattern)
        };
        let found = found.map_err(|why| format!("{pattern}: {why}"))?;
        filler.spend(1024 + found.iter().map(|path| 64 + path.len()).sum::<usize>())?;
        if entry["exclude"] == true { excluded.extend(found) } else { included.extend(found) }
    }
    let mut rows = Vec::new();
    for path in included.difference(&excluded) {
        let within = |why: String| format!("{path}: {why}");
        let (folder, file, contents) = if wants_folders {
            (path.as_str(), None, vec![Row::new()])
        } else {
            let (folder, file) = path.rsplit_once('/').unwrap_or((".", path));
            let bytes = repositories.read(&repository, path).map_err(within)?;
            (folder, Some(file), contents(&bytes, filler).map_err(within)?)
        };
        for mut row in contents {
            if !filler.is_go {
                row = filler.flatten(&row)?.into_iter().map(|(key, value)| (key, value.into())).collect();
            }
            add_path(&mut row, folder, file, text(&git["pathParamPrefix"]), filler.is_go);
            filler.add_values(&mut row, &git["values"]).map_err(within)?;
            filler.charge(&row)?;
            rows.push(row);
        }
    }
    Ok(rows)
}

fn contents(bytes: &[u8], filler: &Filler) -> Result<Vec<Row>, String> {
    match parse(bytes, filler)? {
        Value::Null => Ok(vec![Row::new()]),
        Value::Object(row) => Ok(vec![row]),
        other => maps(other).ok_or_else(|| "it must hold a map or a list of maps; correct it, or exclude it".into()),
    }
}

/// The first document, as in Argo CD.
pub(super) fn parse(bytes: &[u8], filler: &Filler) -> Result<Value, String> {
    filler.spend(1024 + bytes.len() * 4)?;
    let first = yaml::read(bytes).into_iter().next().transpose();
    let first = first.map_err(|error| format!("line {}: {}", error.position.line, error.message))?;
    let value = first.map_or(Value::Null, |document| document.value);
    filler.spend(size(&value))?;
    Ok(value)
}

pub(super) fn maps(list: Value) -> Option<Vec<Row>> {
    let Value::Array(all) = list else { return None };
    all.into_iter().map(|item| if let Value::Object(row) = item { Some(row) } else { None }).collect()
}

fn add_path(row: &mut Row, folder: &str, file: Option<&str>, prefix: &str, is_go: bool) {
    let basename = folder.rsplit('/').next().unwrap_or(folder);
    let mut names = Row::new();
    for (key, name) in [("basename", basename)].into_iter().chain(file.map(|file| ("filename", file))) {
        names.extend([(key.into(), name.into()), (format!("{key}Normalized"), normalize(name).into())]);
    }
    if is_go {
        names.extend([("path".into(), folder.into()), ("segments".into(), folder.split('/').collect())]);
        match prefix {
            "" => row.insert("path".into(), names.into()),
            _ => row.insert(prefix.into(), json!({"path": names})),
        };
        return;
    }
    let path = if prefix.is_empty() { "path".into() } else { format!("{prefix}.path") };
    row.extend(names.into_iter().map(|(key, value)| (format!("{path}.{key}"), value)));
    row.extend(folder.split('/').enumerate().map(|(index, name)| (format!("{path}[{index}]"), name.into())));
    row.insert(path, folder.into());
}
