//! The files that a Helm source names: beside the chart, in another source, or on the web.

use std::collections::BTreeMap;

use bytes::Bytes;
use globset::{GlobBuilder, GlobMatcher};

use super::{
    Source,
    directory::entries,
    source::{name_in, repository},
};
use crate::{
    document::{HelmOptions, is_glob},
    model::{Diagnostic, compile_glob},
    render::{Reader, kustomize::resolve, limits::checked_yaml, sops},
    source::{EntryKind, ReadError, join},
};

const MOST_BYTES: usize = 64 << 20;

pub(in crate::render) struct ValueFiles<'a> {
    pub source: &'a Source<'a>,
    /// The files of the chart, if it is a published one.
    pub published: Option<&'a BTreeMap<String, Bytes>>,
}

/// What a message calls it, and its content.
type File = (String, Vec<u8>);

enum Location<'a> {
    Repository(Box<Reader<'a>>, String),
    Chart(&'a BTreeMap<String, Bytes>, String),
    Web(String),
}

impl<'a> ValueFiles<'a> {
    /// From the weakest to the strongest. A file that a glob matches and that is named too has its own place.
    pub fn all(&self, options: &HelmOptions) -> Result<Vec<File>, Vec<Diagnostic>> {
        let mut files: Vec<(File, bool)> = Vec::new();
        let mut size = 0;
        for written in &options.value_files {
            let failed = |why: String| self.source.error(format!("helm.valueFiles: {}: {why}", shown(written)));
            let location = self.locate(written, &failed)?;
            let matches = location.matches().map_err(failed)?;
            let is_named = matches.is_none();
            let mut has_any = false;
            for location in matches.unwrap_or_else(|| vec![location]) {
                let Some((name, bytes)) = self.read(&location).map_err(failed)? else { continue };
                has_any = true;
                size += bytes.len();
                if size > MOST_BYTES {
                    return Err(failed("the values files are over the limit of 64 MiB; name fewer".into()));
                }
                let bytes = sops::open(self.source.context, &name, bytes)?;
                let bytes = checked_yaml(self.source.context, &name, &bytes).map_err(|diagnostic| vec![diagnostic])?;
                files.retain(|((earlier, _), was_named)| *earlier != name || *was_named || !is_named);
                if is_named || !files.iter().any(|((earlier, _), _)| *earlier == name) {
                    files.push(((name, bytes), is_named));
                }
            }
            if !has_any && !options.ignore_missing_value_files {
                return Err(failed("no such file; correct it, or set `ignoreMissingValueFiles`".into()));
            }
        }
        Ok(files.into_iter().map(|(file, _)| file).collect())
    }

    /// For one of `fileParameters`.
    pub fn one(&self, written: &str) -> Result<Vec<u8>, Vec<Diagnostic>> {
        let failed = |why: String| self.source.error(format!("helm.fileParameters: {}: {why}", shown(written)));
        let file = self.read(&self.locate(written, &failed)?).map_err(failed)?;
        let (name, bytes) = file.ok_or_else(|| failed("no such file; paths start at the chart".into()))?;
        sops::open(self.source.context, &name, bytes)
    }

    fn locate(
        &self,
        written: &str,
        failed: &dyn Fn(String) -> Vec<Diagnostic>,
    ) -> Result<Location<'a>, Vec<Diagnostic>> {
        let source = self.source;
        let inside = |folder: &str, path: &str| {
            let resolved = resolve(if path.starts_with('/') { "" } else { folder }, path.trim_start_matches('/'));
            resolved.ok_or_else(|| failed(ReadError::Outside.to_string()))
        };
        if let Some((name, path)) = written.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
            let mut sources = source.spec.sources.iter().flatten();
            if let Some(other) = sources.find(|other| other.reference.as_deref() == Some(name)) {
                let reader = repository(source.context, source.spec, other).map_err(failed)?;
                return Ok(Location::Repository(reader.into(), inside("", &source.expand(path)?)?));
            }
            if !name.contains("ARGOCD_") {
                return Err(failed(format!("no source has `ref: {name}`; add one")));
            }
        }
        let path = source.expand(written)?;
        Ok(match (path.split_once("://"), self.published) {
            (Some(("http" | "https", _)), _) => Location::Web(path),
            (Some((scheme, _)), _) => {
                return Err(failed(format!("{scheme}:// is not supported; use a path, or https://")));
            }
            (None, Some(files)) => Location::Chart(files, inside("", &path)?),
            (None, None) => Location::Repository(source.reader.clone().into(), inside(&source.path, &path)?),
        })
    }

    fn read(&self, location: &Location) -> Result<Option<File>, String> {
        match location {
            Location::Web(url) => Ok(Some((shown(url).into(), self.source.context.download(url)?.to_vec()))),
            Location::Chart(files, path) => Ok(files.get(path).map(|it| (format!("the chart's {path}"), it.to_vec()))),
            Location::Repository(reader, path) => {
                let Some(found) = reader.find(path).map_err(|error| error.to_string())? else { return Ok(None) };
                Ok(Some((name_in(reader, path), reader.read(found.entry).map_err(|error| error.to_string())?)))
            }
        }
    }
}

impl Location<'_> {
    /// `None` if it is no glob. A folder's own files come before those of its subfolders.
    fn matches(&self) -> Result<Option<Vec<Self>>, String> {
        let sorted = |pattern: &str, mut paths: Vec<String>| {
            let glob = glob(pattern)?;
            paths.retain(|path| glob.is_match(path));
            paths.sort_by_cached_key(|path| {
                let mut names: Vec<_> = path.split('/').map(String::from).collect();
                let file = names.pop();
                (names, file)
            });
            Ok::<_, String>(paths.into_iter())
        };
        match self {
            Self::Chart(files, pattern) if is_glob(pattern) => Ok(Some(
                sorted(pattern, files.keys().cloned().collect())?.map(|path| Self::Chart(files, path)).collect(),
            )),
            Self::Repository(reader, pattern) if is_glob(pattern) => {
                let root = pattern.split('/').take_while(|name| !is_glob(name)).collect::<Vec<_>>().join("/");
                let found = reader.find(&root).map_err(|error| error.to_string())?;
                let mut paths = Vec::new();
                if let Some(folder) = found.filter(|found| found.entry.kind == EntryKind::Folder) {
                    paths.extend(entries(reader, folder.entry, true)?.iter().map(|(path, _)| join(&root, path)));
                }
                Ok(Some(sorted(pattern, paths)?.map(|path| Self::Repository(reader.clone(), path)).collect()))
            }
            _ => Ok(None),
        }
    }
}

fn glob(pattern: &str) -> Result<GlobMatcher, String> {
    if pattern.len() > 4096 {
        return Err("it is over the limit of 4096 characters".into());
    }
    compile_glob(GlobBuilder::new(pattern).literal_separator(true)).map_err(|why| format!("it is not a glob: {why}"))
}

/// A URL's login or query may hold a token.
fn shown(written: &str) -> &str {
    match written.split_once("://") {
        Some((_, rest)) => rest.split('?').next().unwrap_or_default().rsplit('@').next().unwrap_or_default(),
        None => written,
    }
}
