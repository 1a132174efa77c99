//! Walking a ManifestSync's `sourcePath`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Reader, RenderContext, Rendered, helm, inline, kustomize, manifests, overlaid::Overlaid};
use crate::{
    document::{ManifestSync, tidy},
    model::{Diagnostic, Digest, Object, marks::ApplyRule},
    source::{EntryKind, Found, MOST_ENTRIES, MOST_FOLDERS, ReadError, join},
};

struct Walk<'a> {
    context: &'a RenderContext<'a>,
    spec: &'a ManifestSync,
    reader: Reader<'a>,
    has_chart: bool,
    entries: usize,
    excluded: Vec<String>,
    /// Without symlinks. A second way to a file or folder adds nothing.
    visited: HashSet<String>,
    objects: Vec<Arc<Object>>,
    /// What is put off, to be built together under the overlay.
    overlaid: Overlaid,
    diagnostics: Vec<Diagnostic>,
}

pub(crate) fn render(context: &RenderContext, spec: &ManifestSync) -> Rendered {
    if let Some(for_each) = &spec.for_each {
        return super::for_each::documents(context, for_each);
    }
    if let Some(sources) = &spec.sources {
        return super::application::render(context, spec, sources);
    }
    if let Some((helm, chart)) = spec.helm.as_ref().and_then(|helm| Some((helm, helm.published()?))) {
        let objects = helm::remote(context, chart, helm)?;
        let diagnostics = duplicates(&objects, context.document.default_namespace());
        return if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) };
    }
    if let Some(values) = &spec.manifests {
        let objects = inline::objects(context, spec, values)?;
        let diagnostics = duplicates(&objects, context.document.default_namespace());
        return if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) };
    }
    if context.document.has_flux_layout() {
        let objects = kustomize::render_as_flux(context, spec)?;
        let diagnostics = duplicates(&objects, context.document.default_namespace());
        return if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) };
    }
    let reader = context.source();
    let document = context.document;
    let bad_source =
        |why: String| vec![document.diagnostic("sourcePath", format!("spec.sourcePath: {}: {why}", spec.source_path))];
    let found = reader.find(&spec.source_path).map_err(|error| bad_source(error.to_string()))?;
    let found =
        found.ok_or_else(|| bad_source("no such file or folder; paths start at the repository's root".into()))?;
    let is_kustomization = kustomize::NAMES.iter().any(|name| found.path.rsplit('/').next() == Some(name));
    if found.entry.kind == EntryKind::File && (is_kustomization || spec.picks_kustomizations()) {
        return Err(bad_source("it is a file, and kustomize builds folders; name its folder".into()));
    }
    let mut walk = Walk {
        reader,
        excluded: spec.exclude_dirs.iter().map(|path| tidy(path)).collect(),
        context,
        spec,
        has_chart: false,
        entries: 0,
        visited: HashSet::new(),
        objects: Vec::new(),
        overlaid: Overlaid::default(),
        diagnostics: Vec::new(),
    };
    walk.visit(&tidy(&spec.source_path), &found);
    if walk.entries > MOST_ENTRIES {
        return Err(bad_source(ReadError::TooMany.to_string()));
    }
    if !walk.overlaid.is_empty() {
        walk.take(walk.overlaid.render(context, spec));
    }
    if walk.has_chart && document.yields_documents() {
        return Err(bad_source("it holds a chart, which cannot yield documents; give the chart to a child".into()));
    }
    if spec.helm.is_some() && !walk.has_chart && walk.diagnostics.is_empty() {
        return Err(bad_source("`helm` is set, but there is no Chart.yaml here or below; correct one of them".into()));
    }
    walk.diagnostics.extend(duplicates(&walk.objects, spec.default_namespace.as_deref().unwrap_or("default")));
    if walk.diagnostics.is_empty() { Ok(walk.objects) } else { Err(walk.diagnostics) }
}

fn is_manifest(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, end)| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

fn duplicates(objects: &[Arc<Object>], default_namespace: &str) -> Vec<Diagnostic> {
    let mut seen = HashMap::with_capacity(objects.len());
    let twice = |object: &'_ Object, first: &Object| Diagnostic {
        path: object.origin.path.to_string(),
        position: object.origin.position,
        message: format!("{}/{} is also defined at {}; remove one", object.kind.name(), object.name, first.origin),
    };
    let applied = objects.iter().filter(|object| object.rules.apply != ApplyRule::Skip && !object.rules.generates_name);
    let firsts = applied.map(|object| {
        // A hook may have the name of an object, or of a hook that runs at other times.
        let times: Vec<_> = object.rules.hook.iter().flat_map(|hook| hook.phases()).collect();
        let namespace = object.namespace.as_deref().unwrap_or(default_namespace);
        let id = (&object.kind, namespace, &object.name, (!times.is_empty()).then(|| format!("{times:?}")));
        seen.insert(id, object).map(|first| twice(object, first))
    });
    firsts.flatten().collect()
}

impl Walk<'_> {
    /// `path` is the way that led here, which may pass through symlinks.
    fn visit(&mut self, path: &str, found: &Found) {
        let is_refused = self.context.expansion.borrow().is_over_limit() && !self.diagnostics.is_empty();
        if is_refused || self.entries > MOST_ENTRIES || !self.visited.insert(found.path.clone()) {
            return;
        }
        if found.entry.kind != EntryKind::Folder {
            return self.file(found);
        }
        let visited = self.folder(path, found);
        self.note(&found.path, visited);
    }

    fn note(&mut self, path: &str, result: Result<(), ReadError>) {
        self.diagnostics.extend(result.err().map(|error| Diagnostic::in_file(path, error.to_string())));
    }

    fn folder(&mut self, path: &str, folder: &Found) -> Result<(), ReadError> {
        if path.matches('/').count() >= MOST_FOLDERS {
            self.diagnostics.push(Diagnostic::in_file(
                path,
                format!("it is nested deeper than the limit of {MOST_FOLDERS} folders"),
            ));
            return Ok(());
        }
        let entries = self.reader.list_visible(folder)?;
        self.entries += entries.len();
        let has = |file: &str| entries.iter().any(|(name, entry)| name == file && entry.kind != EntryKind::Folder);
        if let Some(name) = kustomize::NAMES.into_iter().find(|name| has(name)) {
            match kustomize::is_wanted(self.spec, &self.reader, &folder.path, name) {
                Ok(true) if self.spec.has_overlay() => self.overlaid.bases.push(folder.path.clone()),
                Ok(true) => self.take(kustomize::render(self.context, &self.reader, &folder.path, name)),
                Ok(false) => {}
                Err(diagnostics) => self.diagnostics.extend(diagnostics),
            }
            if !self.spec.picks_kustomizations() {
                return Ok(());
            }
        }
        if has(helm::CHART_FILE) && !self.spec.picks_kustomizations() {
            self.has_chart = true;
            self.take(helm::local(self.context, &self.reader, &folder.path, self.spec.helm.as_ref()));
            return Ok(());
        }
        for (name, entry) in entries {
            let path = join(path, &name);
            let real = join(&folder.path, &name);
            let is_hidden = name.starts_with('.') && (entry.kind != EntryKind::File || name == ".lastsync.yaml");
            if is_hidden || self.excluded.contains(&path) || self.excluded.contains(&real) {
                continue;
            }
            let found = match entry.kind {
                EntryKind::File | EntryKind::Folder => Ok(Some(Found { path: real.clone(), entry })),
                EntryKind::Symlink | EntryKind::Submodule => self.reader.find(&real),
            };
            match found {
                Ok(Some(found)) if found.path.is_empty() || real.starts_with(&format!("{}/", found.path)) => {
                    self.note(&real, Err(ReadError::SymlinkLoop(real.clone())));
                }
                Ok(Some(found)) if found.entry.kind == EntryKind::Folder || self.takes_file(&name) => {
                    self.visit(&path, &found)
                }
                other => self.note(&real, other.map(drop)),
            }
        }
        Ok(())
    }

    fn takes_file(&self, name: &str) -> bool {
        is_manifest(name) && !self.spec.picks_kustomizations()
    }

    fn file(&mut self, file: &Found) {
        if self.spec.has_overlay() {
            return self.overlaid.files.push(file.clone());
        }
        let rendered = self.context.part(Digest::of([format!("file {} {:?}", file.path, file.entry.id)]), || {
            let bytes = self
                .reader
                .read(file.entry)
                .map_err(|error| vec![Diagnostic::in_file(&file.path, error.to_string())])?;
            manifests::objects(
                &file.path,
                &super::sops::open(self.context, &file.path, bytes)?,
                self.context.document.yields_documents(),
                &mut self.context.expansion.borrow_mut(),
            )
        });
        self.take(rendered);
    }

    fn take(&mut self, rendered: Rendered) {
        match rendered {
            Ok(objects) => self.objects.extend(objects),
            Err(diagnostics) => self.diagnostics.extend(diagnostics),
        }
    }
}
