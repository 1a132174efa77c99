//! A folder that a kustomization refers to, in its own repository or a remote one.

use super::references::resolve;
use crate::{
    document::{Item, items},
    model::{Diagnostic, Digest},
    render::{Place, Reader},
    source::{EntryKind, ReadError, join},
    yaml::Step,
};

pub(crate) const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The folder for what is not at its place in the repository.
pub(super) const ASIDE: &str = ".staged-by-towline";

/// A folder of some repository, without symlinks.
#[derive(Clone)]
pub(super) struct Folder<'a> {
    pub reader: Reader<'a>,
    pub path: String,
    /// How many kustomizations led here.
    pub depth: usize,
}

/// Why a reference cannot be followed.
pub(super) enum ReferenceError {
    /// The error is in the field that holds the reference.
    Here(String),
    Elsewhere(Diagnostic),
}

impl<T: Into<String>> From<T> for ReferenceError {
    fn from(message: T) -> Self {
        Self::Here(message.into())
    }
}

impl ReferenceError {
    pub fn first(diagnostics: Vec<Diagnostic>) -> Self {
        diagnostics.into_iter().next().map_or("it cannot be read".into(), Self::Elsewhere)
    }

    pub fn into_diagnostic(self, item: &Item, route: &[Step]) -> Diagnostic {
        match self {
            Self::Here(message) => item.diagnostic(route, message),
            Self::Elsewhere(diagnostic) => diagnostic,
        }
    }
}

pub(super) fn unreadable(path: &str) -> impl Fn(ReadError) -> ReferenceError {
    move |error| format!("{path}: {error}").into()
}

impl Folder<'_> {
    /// Where it is in the scratch folder.
    pub fn staged(&self) -> String {
        match &self.reader.place {
            Place::Remote(url) => format!("{ASIDE}/{}/{}", Digest::of([url.to_string()]), self.path),
            Place::Own | Place::Source => self.path.clone(),
        }
    }

    pub fn staged_at(&self, local_path: &str) -> String {
        join(self.staged().trim_end_matches('/'), local_path)
    }

    /// What a message calls a path of this repository.
    pub fn name(&self, path: &str) -> String {
        match &self.reader.place {
            Place::Remote(url) => format!("{}//{path}", url.location()),
            Place::Own | Place::Source => path.into(),
        }
    }

    pub fn resolve(&self, reference: &str) -> Result<String, ReferenceError> {
        let path = resolve(&self.path, reference).ok_or(ReadError::Outside).map_err(unreadable(reference))?;
        if path.contains(ASIDE) || self.path.contains(ASIDE) {
            return Err(format!("towline uses the name {ASIDE} itself; rename that folder").into());
        }
        Ok(path)
    }

    /// Its kustomization, which must exist.
    pub fn kustomization(&self) -> Result<(&'static str, Item), ReferenceError> {
        let mut present = Vec::new();
        for name in NAMES {
            let path = join(&self.path, name);
            let found = self.reader.find(&path).map_err(unreadable(&path))?;
            present.extend(found.filter(|found| found.entry.kind == EntryKind::File).map(|found| (name, found)));
        }
        let shown = self.name(&self.path);
        let (name, found) = match &present[..] {
            [one] => one,
            [] => return Err(format!("{shown} has no kustomization.yaml; add one, or list its files").into()),
            _ => return Err(format!("{shown} has more than one kustomization file; keep one").into()),
        };
        let path = self.name(&join(&self.path, name));
        let bytes = self.reader.read(found.entry).map_err(unreadable(&path))?;
        let item = match items(&path, &bytes).into_iter().next() {
            Some(Ok(item)) if !item.value.is_object() => Err(item.diagnostic(&[], "a kustomization must be a map")),
            Some(item) => item,
            None => Err(Diagnostic::in_file(path, "it is empty; write `resources: []` if that is meant")),
        };
        Ok((name, item.map_err(ReferenceError::Elsewhere)?))
    }
}
