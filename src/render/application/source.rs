//! One of `sources`, with its repository opened.

use super::{marks, variables};
use crate::{
    document::{AppSource, ManifestSync, tidy},
    model::{Diagnostic, Digest},
    render::{Place, Reader, RenderContext, Rendered, helm, source_trees::locate},
};

pub(in crate::render) struct Source<'a> {
    pub context: &'a RenderContext<'a>,
    pub spec: &'a ManifestSync,
    pub written: &'a AppSource,
    pub(super) index: usize,
    /// For a published chart it is not read.
    pub reader: Reader<'a>,
    /// Without symlinks.
    pub path: String,
    /// Covers all that the document says of it.
    key: Digest,
}

pub(super) fn repository<'a>(
    context: &'a RenderContext<'a>,
    spec: &ManifestSync,
    source: &AppSource,
) -> Result<Reader<'a>, String> {
    match &source.source_repo {
        Some(repo) => context.reader_at(&locate(context, spec, repo)?),
        None => Ok(context.own()),
    }
}

impl<'a> Source<'a> {
    /// `None` for a source that only lends its files to the others.
    pub(super) fn open(
        context: &'a RenderContext<'a>,
        spec: &'a ManifestSync,
        index: usize,
        written: &'a AppSource,
    ) -> Result<Option<Self>, Vec<Diagnostic>> {
        if written.reference.is_some() && written.path.as_deref().is_none_or(str::is_empty) {
            return Ok(None);
        }
        let document = context.document;
        let fields = ["sources", "application"].map(|field| document.item.value["spec"][field].to_string());
        let key = Digest::of([format!("source {index} {fields:?} {} {}", document.id, document.default_namespace())]);
        let mut source = Self { context, spec, written, index, reader: context.own(), path: String::new(), key };
        if written.chart.is_some() {
            return Ok(Some(source));
        }
        source.reader = repository(context, spec, written).map_err(|why| source.error(why))?;
        let path = written.path.as_deref().unwrap_or_default();
        let bad_path = |why: &str| source.error(format!("the path {path}: {why}"));
        let folder = source.reader.folder(&tidy(path)).map_err(|error| bad_path(&error.to_string()))?;
        source.path = folder.ok_or_else(|| bad_path("no such folder; paths start at the repository's root"))?;
        source.add_to_key(&source.name(&source.path));
        Ok(Some(source))
    }

    pub(super) fn add_to_key(&mut self, text: &str) {
        self.key = Digest::of([self.key.as_ref(), text.as_bytes()]);
    }

    /// Renders some of its objects and marks them, unless all that they are made from is unchanged.
    pub(super) fn part(&self, what: &str, render: impl FnOnce() -> Rendered) -> Rendered {
        self.context.part(Digest::of([self.key.as_ref(), what.as_bytes()]), || {
            // A part must not outlast the login that its repository was read with.
            repository(self.context, self.spec, self.written).map_err(|why| self.error(why))?;
            Ok(render()?.into_iter().map(|object| marks::mark(self.context, self.spec, object)).collect())
        })
    }

    pub fn diagnostic(&self, message: String) -> Diagnostic {
        let field = ["spec".into(), "sources".into(), self.index.into()];
        let is_only_one = self.spec.sources.as_ref().is_some_and(|all| all.len() == 1);
        let message = match self.spec.application {
            Some(_) if is_only_one => message,
            _ => format!("spec.sources[{}]: {message}", self.index),
        };
        self.context.document.item.diagnostic(&field, message)
    }

    pub fn error(&self, message: impl Into<String>) -> Vec<Diagnostic> {
        vec![self.diagnostic(message.into())]
    }

    /// What a message calls a path of its repository.
    pub fn name(&self, path: &str) -> String {
        name_in(&self.reader, path)
    }

    /// With its namespace first, if Argo CD's marks have that.
    pub fn instance_name(&self) -> &str {
        self.spec.application.as_ref().map_or(&self.context.document.id.name, |application| &application.name)
    }

    /// Replaces the build variables. Call it within `part`, since the revision becomes an input only if it is used.
    pub fn expand(&self, text: &str) -> Result<String, Vec<Diagnostic>> {
        variables::expand(text, |name| self.variable(name)).map_err(|why| self.error(why))
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        let short = |length: usize| Ok(self.revision()?.chars().take(length).collect());
        let value = match name.strip_prefix("ARGOCD_APP_").unwrap_or_default() {
            "NAME" => self.instance_name(),
            "NAMESPACE" => self.spec.default_namespace.as_deref().unwrap_or_default(),
            "PROJECT_NAME" => self.spec.application.as_ref().map_or("", |application| &application.project),
            "REVISION" => return self.revision(),
            "REVISION_SHORT" => return short(7),
            "REVISION_SHORT_8" => return short(8),
            "SOURCE_REPO_URL" => &self.written.repo_url,
            "SOURCE_PATH" => self.written.path.as_deref().unwrap_or_default(),
            "SOURCE_TARGET_REVISION" => &self.written.target_revision,
            _ => "",
        };
        Ok(value.into())
    }

    fn revision(&self) -> Result<String, String> {
        match &self.written.chart {
            Some(chart) => helm::resolve_version(self.context, &chart.repo, &chart.name, &chart.version),
            None => Ok(self.reader.revision()),
        }
    }

    /// The Kubernetes version and the APIs that charts are told of: these, or else the cluster's.
    pub fn capabilities(
        &self,
        version: &str,
        apis: &[String],
    ) -> Result<(Option<String>, Vec<String>), Vec<Diagnostic>> {
        let assumed = &self.context.env.assumed;
        let mut known = (assumed.kube_version.clone(), assumed.api_versions.clone());
        if (version.is_empty() || apis.is_empty())
            && let Some(cluster) = self.context.capabilities().map_err(|why| self.error(why))?
        {
            known = (Some(cluster.version.clone()), cluster.apis().into_iter().collect());
        }
        let version = if version.is_empty() { known.0 } else { Some(version.into()) };
        // Argo CD drops a vendor's ending, such as `-eks-1`.
        let version = version.map(|it| it.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default().into());
        Ok((version, if apis.is_empty() { known.1 } else { apis.to_vec() }))
    }
}

pub(super) fn name_in(reader: &Reader, path: &str) -> String {
    match &reader.place {
        Place::Remote(url) => format!("{}//{path}", url.location()),
        Place::Own | Place::Source => path.into(),
    }
}
