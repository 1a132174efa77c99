//! The manifests in what Helm rendered.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    document::{Item, items_among},
    model::{
        Diagnostic, Hook, Kind,
        json::text,
        release_secret::{HEADING, StoredRelease},
    },
    render::{Rendered, manifests},
    source::join,
    yaml::{self, Expansion},
};

#[derive(Clone)]
pub(super) struct Manifest {
    /// Its path is that of the template in the repository.
    pub item: Item,
    /// Which of `StoredRelease::manifests` it is from.
    pub piece: usize,
    pub is_edited: bool,
}

impl Manifest {
    pub fn value(&self) -> &Value {
        &self.item.value
    }

    pub fn kind(&self) -> Kind {
        Kind::versioned(text(&self.value()["apiVersion"]), text(&self.value()["kind"])).0
    }

    pub fn name(&self) -> &str {
        text(&self.value()["metadata"]["name"])
    }

    pub fn namespace<'a>(&'a self, default: &'a str) -> &'a str {
        self.value()["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(default)
    }

    /// Tells it from the other objects of a release.
    pub fn key(&self, default_namespace: &str) -> String {
        format!("{}/{}/{}", self.kind(), self.namespace(default_namespace), self.name())
    }

    pub fn hook(&self) -> Option<Hook> {
        Hook::read(&self.value()["metadata"]).ok().flatten()
    }
}

/// `folder` is the chart's. A document that is no object, such as a comment, is passed over.
pub(super) fn parse(pieces: &[(&str, String)], folder: &str) -> Result<Vec<Manifest>, Vec<Diagnostic>> {
    let mut manifests = Vec::new();
    let mut diagnostics = Vec::new();
    let mut expansion = Expansion::default();
    for (piece, (source, body)) in pieces.iter().enumerate() {
        let path = join(folder, source.split_once('/').map_or(source, |(_chart, rest)| rest));
        for item in items_among(&path, body.as_bytes(), &mut expansion) {
            match item {
                Ok(item) if !item.value.is_object() => {}
                Ok(item) => manifests.push(Manifest { item, piece, is_edited: false }),
                Err(diagnostic) => diagnostics.push(unplaced(diagnostic)),
            }
        }
        if expansion.is_over_limit() {
            return Err(diagnostics);
        }
    }
    if diagnostics.is_empty() { Ok(manifests) } else { Err(diagnostics) }
}

/// Each object is placed in its template, but at no line: those of the output are not the template's.
pub(super) fn objects(manifests: &[Manifest]) -> Rendered {
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for manifest in manifests {
        match manifests::object(&manifest.item, false) {
            Ok(Some(mut object)) => {
                object.origin.position = None;
                objects.push(Arc::new(object));
            }
            Ok(None) => {}
            Err(diagnostic) => diagnostics.push(unplaced(diagnostic)),
        }
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}

fn unplaced(Diagnostic { path, position, message }: Diagnostic) -> Diagnostic {
    match position {
        Some(position) => Diagnostic::in_file(path, format!("line {} of what it renders: {message}", position.line)),
        None => Diagnostic::in_file(path, message),
    }
}

/// Puts the edited manifests into the release that they were parsed from, and drops the pieces that `is_dropped` picks
/// by their template.
pub(super) fn write_back(release: &mut StoredRelease, manifests: &[Manifest], is_dropped: impl Fn(&str) -> bool) {
    let mut pieces: Vec<_> = release.manifests().into_iter().map(|(source, body)| (source.to_owned(), body)).collect();
    for group in manifests.chunk_by(|a, b| a.piece == b.piece) {
        if group.iter().any(|manifest| manifest.is_edited) {
            let texts: Vec<_> = group.iter().map(|manifest| yaml::write(manifest.value())).collect();
            pieces[group[0].piece].1 = texts.join("---\n");
        }
    }
    let hooks = release.helm["hooks"].as_array_mut().map_or(&mut [][..], Vec::as_mut_slice);
    let hook_pieces = pieces.split_off(pieces.len() - hooks.len());
    for (hook, (_, body)) in hooks.iter_mut().zip(hook_pieces) {
        hook["manifest"] = body.into();
    }
    let kept = pieces.iter().filter(|(source, _)| !is_dropped(source));
    release.helm["manifest"] =
        kept.map(|(source, body)| format!("{HEADING}{source}\n{body}")).collect::<String>().into();
}
