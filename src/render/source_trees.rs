//! The sources that can be had only once a render has begun: one whose login is in the cluster, one that is made of
//! copies, and submodules. Each repository among them is asked for as a remote base is, and so is followed like one.

use std::collections::BTreeSet;

use super::{RenderContext, SourceId, argocd_login, cluster_data::ClusterData, copies, submodules, verify};
use crate::{
    document::{ManifestSync, RepoRef, SecretRef, Spec, paths_overlap},
    model::{ChartRange, Diagnostic, DocumentKind, Kind, ObjectId, RepoUrl, SecretLogin},
    source::{Assembly, Snapshot},
};

const MOST_SUBMODULES: usize = 100;

/// What a render reads in place of the snapshots that it was given.
pub(crate) struct SourceTrees {
    pub own: Snapshot,
    pub source: Option<Snapshot>,
    /// The repositories that went into them.
    pub origins: BTreeSet<SourceId>,
}

impl SourceTrees {
    pub fn given(own: &Snapshot, source: Option<&Snapshot>) -> Self {
        Self { own: own.clone(), source: source.cloned(), origins: BTreeSet::new() }
    }

    /// `submodules` are the paths of those that an earlier try ran into. No other is fetched, so one that cannot be had
    /// harms only what reads it.
    pub fn gather(context: &RenderContext, submodules: &BTreeSet<String>) -> Result<Self, Diagnostic> {
        let mut trees = Self::given(context.given.own, context.given.source);
        let document = context.document;
        let Spec::ManifestSync(spec) = &document.spec else { return Ok(trees) };
        let mut gatherer = Gatherer { context, spec, origins: BTreeSet::new(), submodules: 0 };
        let wanted = Vec::from_iter(submodules.iter().cloned());
        if !spec.source_copies.is_empty() {
            trees.source = Some(gatherer.copies()?);
        } else if let Some(repo) = &spec.source_repo {
            let source = gatherer.source_repo(repo, &wanted).map_err(|why| document.diagnostic("sourceRepo", why))?;
            trees.source = Some(source.noting_submodules());
        } else {
            let own = gatherer.own(&wanted).map_err(|why| document.diagnostic("sourcePath", why))?;
            trees.own = own.noting_submodules();
        }
        if spec.verify.is_some() {
            gatherer.verify().map_err(|why| document.diagnostic("verify", format!("spec.verify: {why}")))?;
        }
        Ok(Self { origins: gatherer.origins, ..trees })
    }

    pub fn submodules_met(&self) -> BTreeSet<String> {
        self.source.as_ref().unwrap_or(&self.own).submodules_met()
    }
}

struct Gatherer<'a> {
    context: &'a RenderContext<'a>,
    spec: &'a ManifestSync,
    origins: BTreeSet<SourceId>,
    submodules: usize,
}

impl Gatherer<'_> {
    fn own(&mut self, wanted: &[String]) -> Result<Snapshot, String> {
        let context = self.context;
        self.with_submodules(context.given.own.clone(), context.env.config.spec.repo.as_ref(), wanted)
    }

    fn source_repo(&mut self, repo: &RepoRef, wanted: &[String]) -> Result<Snapshot, String> {
        let url = locate(self.context, self.spec, repo)?;
        let snapshot = match (self.context.given.source, self.context.given.remotes.recalled_revision()) {
            (Some(source), _) => source.clone(),
            (None, Some(revision)) => self.fetch(&url.at_revision(revision)?)?,
            (None, None) => self.fetch(&url)?,
        };
        self.with_submodules(snapshot, Some(&url), wanted)
    }

    /// A published chart is checked when it is pulled.
    fn verify(&mut self) -> Result<(), String> {
        let context = self.context;
        let spec = self.spec;
        let mut repos = Vec::new();
        match &spec.sources {
            Some(sources) => repos.extend(sources.iter().filter(|it| it.chart.is_none()).map(|it| &it.source_repo)),
            None if spec.helm.as_ref().is_some_and(|helm| helm.published().is_some()) => {}
            None => repos.push(&spec.source_repo),
        }
        for repo in repos {
            let Some(repo) = repo else {
                verify::own_commit(context, spec)?;
                continue;
            };
            // An earlier version was checked when it was new, and may name its source in another way.
            if context.given.remotes.earlier().is_none() {
                let url = locate(context, spec, repo)?;
                let source = context.given.source.cloned().map_or_else(|| self.fetch(&url), Ok)?;
                verify::source(context, spec, &url, &source)?;
            }
        }
        Ok(())
    }

    fn copies(&mut self) -> Result<Snapshot, Diagnostic> {
        let document = self.context.document;
        let mut assembly = Assembly::new();
        for (index, copy) in self.spec.source_copies.iter().enumerate() {
            let wanted = [copies::root(copy)];
            let source = match &copy.source_repo {
                None => self.own(&wanted),
                Some(repo) => locate(self.context, self.spec, repo).and_then(|url| {
                    let snapshot = self.fetch(&url)?;
                    self.with_submodules(snapshot, Some(&url), &wanted)
                }),
            };
            source.and_then(|source| copies::copy(copy, &source, &mut assembly)).map_err(|why| {
                let field = ["spec".into(), "sourceCopies".into(), index.into()];
                document.item.diagnostic(&field, format!("spec.sourceCopies[{index}]: {why}"))
            })?;
        }
        assembly.finish(None).map_err(|error| document.diagnostic("sourceCopies", error.to_string()))
    }

    fn fetch(&mut self, url: &RepoUrl) -> Result<Snapshot, String> {
        self.origins.insert(url.into());
        self.context.given.remotes.repository(url)
    }

    /// Fills in the submodules that overlap one of `wanted`, and all that are nested in those.
    fn with_submodules(
        &mut self,
        base: Snapshot,
        url: Option<&RepoUrl>,
        wanted: &[String],
    ) -> Result<Snapshot, String> {
        if wanted.is_empty() {
            return Ok(base);
        }
        let unreadable = |error| format!("cannot fill in the submodules: {error}");
        let mut assembly = Assembly::upon(&base).map_err(unreadable)?;
        for submodule in submodules::list(&base).map_err(unreadable)? {
            let path = &submodule.path;
            if wanted.iter().any(|wanted| paths_overlap(wanted, path)) {
                let inner = self.submodule(&submodule, url).map_err(|why| format!("the submodule {path}: {why}"))?;
                assembly.copy(&inner, inner.root(), path).map_err(unreadable)?;
            }
        }
        assembly.finish(Some(base.revision())).map_err(unreadable)
    }

    fn submodule(&mut self, submodule: &submodules::Submodule, parent: Option<&RepoUrl>) -> Result<Snapshot, String> {
        self.submodules += 1;
        if self.submodules > MOST_SUBMODULES {
            return Err(format!("it is over the limit of {MOST_SUBMODULES} submodules a document"));
        }
        let url = self.context.env.config.mapped(submodule.url(parent)?)?.hiding(&self.context.document.secrets);
        let login = parent.filter(|parent| url.is_on_host_of(parent)).and_then(RepoUrl::login);
        let url = url.with_login(login.cloned());
        let snapshot = self.fetch(&url)?;
        self.with_submodules(snapshot, Some(&url), &[String::new()])
    }
}

/// Where a repository is fetched from after `repoMappings`, and with which login.
pub(super) fn locate(context: &RenderContext, spec: &ManifestSync, repo: &RepoRef) -> Result<RepoUrl, String> {
    let config = &context.env.config;
    let named = repo.resolve(config.spec.repo.as_ref())?;
    let url = config.mapped(named.clone())?.hiding(&context.document.secrets);
    match &repo.secret_ref {
        // A login is for the host that the document names, and not for one that a mapping puts in its place.
        Some(secret) if url.is_on_host_of(&named) => Ok(url.with_login(login(context, spec, secret)?)),
        _ => Ok(url),
    }
}

/// `None` with no cluster, where the RepoConfig's own credentials have to do.
fn login(context: &RenderContext, spec: &ManifestSync, secret: &SecretRef) -> Result<Option<SecretLogin>, String> {
    let namespace = secret.namespace.as_ref().or(spec.default_namespace.as_ref());
    let namespace = namespace.ok_or("`secretRef` needs a `namespace`, or the document a `defaultNamespace`")?;
    let id = ObjectId::new(Kind::SECRET.into(), namespace, &secret.name);
    match context.cluster_data(&id)? {
        ClusterData::NoCluster => Ok(None),
        ClusterData::Missing => Err(format!("{id} is missing; create it, or remove `secretRef`")),
        ClusterData::Found(data) if DocumentKind::OF_ARGO_CD.contains(&context.document.id.kind) => {
            let data = argocd_login::convert(context, namespace, data)?;
            Ok(data.map(|data| SecretLogin::new(&id.qualified_name(), data)))
        }
        ClusterData::Found(data) => Ok(Some(SecretLogin::new(&id.qualified_name(), data))),
    }
}

/// Where a chart is pulled from after `repoMappings`, and with which of the document's logins.
pub(super) fn locate_chart(context: &RenderContext, repo: &str, name: &str, range: &str) -> Result<ChartRange, String> {
    let (mapped_repo, mapped_name) = context.env.config.mapped_chart(repo, name);
    let chart = ChartRange::new(&mapped_repo, &mapped_name, range).map(|it| it.hiding(&context.document.secrets));
    let mut chart = chart.map_err(|(_, why)| format!("repoMappings gives no chart repository for {repo}: {why}"))?;
    let is_same_host = chart.repo.split('/').take(3).eq(repo.split('/').take(3));
    if !is_same_host {
        return Ok(chart);
    }
    let Some(spec) = context.document.manifest_sync() else { return Ok(chart) };
    let of_helm = spec.helm.iter().filter_map(|helm| Some((helm.published()?[0], helm.secret_ref.as_ref()?)));
    let charts = spec.sources.iter().flatten().filter_map(|source| source.chart.as_ref());
    let mut logins = of_helm.chain(charts.filter_map(|it| Some((it.repo.as_str(), it.secret_ref.as_ref()?))));
    let is_this = |named: &str| ChartRange::new(named, name, range).is_ok_and(|it| it.repo == repo);
    if let Some((_, secret)) = logins.find(|(named, _)| is_this(named)) {
        chart.login = login(context, spec, secret)?;
    }
    Ok(chart)
}
