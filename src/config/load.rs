//! Reading the config from files and flags.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    ClusterConfig, ClusterSecretsSpec, ClusterSpec, Config, Location, RepoConfig, RepoConfigSpec,
    spec::{ArgoCdSpec, FluxSpec},
};
use crate::{
    document::{API_VERSION, Dialect, Globs, Item, items, read_strictly},
    model::{CLUSTER_LABEL, Diagnostic, HOME, RepoList, RepoUrl, json::text, names},
};

const KINDS: [&str; 3] = ["RepoConfig", "Cluster", "ClusterSecrets"];

/// The flags that say what the config is.
#[derive(Clone, Debug)]
pub(crate) struct ConfigSources {
    pub config: Option<PathBuf>,
    pub repo: Option<RepoUrl>,
    pub name: String,
    /// `PATH`, or `NAME=PATH`.
    pub dirs: Vec<String>,
    pub home: ClusterSpec,
    /// The `flux.path` and `argocd.path` of the RepoConfig that the flags imply.
    pub flux: Option<String>,
    pub argocd: Option<String>,
}

impl ConfigSources {
    /// Whatever holds the config.
    pub fn files(&self) -> Vec<PathBuf> {
        self.config.iter().flat_map(|path| files(path).unwrap_or_default().into_iter().chain([path.clone()])).collect()
    }
}

#[derive(Default)]
struct Loader {
    repos: BTreeMap<String, RepoConfigSpec>,
    clusters: BTreeMap<String, ClusterConfig>,
    cluster_secrets: BTreeMap<String, ClusterSecretsSpec>,
    /// Where each kind and name was first defined.
    defined: BTreeMap<(String, String), String>,
    items: Vec<Item>,
}

pub(crate) fn load(sources: &ConfigSources) -> Result<Config, Vec<Diagnostic>> {
    let mut loader = Loader::default();
    match &sources.config {
        Some(path) => loader.read_all(path)?,
        None => {
            let mut spec = RepoConfigSpec::of(sources.repo.clone());
            spec.flux = sources.flux.clone().map(|path| FluxSpec { path, strict: false });
            spec.argocd = sources.argocd.clone().map(|path| ArgoCdSpec { path, ..ArgoCdSpec::default() });
            loader.repos.insert(sources.name.clone(), spec);
        }
    }
    let mut folders = folders(sources, &loader).map_err(|message| vec![Diagnostic::in_file("--dir", message)])?;
    let mut config = Config { cluster_secrets: loader.cluster_secrets, ..Config::default() };
    for (name, spec) in loader.repos {
        let location = folders.remove(&name).map(Location::Folder).or(spec.repo.clone().map(Location::Git));
        let repo = resolve(&name, location, spec)
            .map_err(|message| vec![Diagnostic::in_file(format!("RepoConfig {name}"), message)])?;
        config.repos.insert(name, Arc::new(repo));
    }
    loader.clusters.entry(HOME.into()).or_default().spec = sources.home.clone();
    for (name, mut cluster) in loader.clusters {
        cluster.labels.insert(CLUSTER_LABEL.into(), name.clone());
        config.clusters.insert(name.into(), cluster);
    }
    Ok(config)
}

/// The RepoConfigs and Clusters at `path`, checked but as they are written. Whatever else is there is left out.
pub(crate) fn written(path: &Path) -> Result<Vec<Item>, Vec<Diagnostic>> {
    let mut loader = Loader::default();
    loader.read_all(path).map(|()| loader.items)
}

fn resolve(name: &str, location: Option<Location>, spec: RepoConfigSpec) -> Result<RepoConfig, String> {
    let location = location.ok_or("give --config, --repo or --dir")?;
    let globs = Globs::new(&spec.globs)?;
    let read_repos = RepoList::new(&spec.read_repos)?;
    let write_repos = RepoList::new(&spec.write_repos)?;
    Ok(RepoConfig { name: name.into(), location, spec, globs, read_repos, write_repos })
}

fn folders(sources: &ConfigSources, loader: &Loader) -> Result<BTreeMap<String, PathBuf>, String> {
    let names: Vec<_> = loader.repos.keys().map(String::as_str).collect();
    let mut folders = BTreeMap::new();
    for dir in &sources.dirs {
        let named = dir.split_once('=').filter(|(name, _)| names.contains(name) || !Path::new(dir).is_dir());
        let (name, path) = match (named, &names[..]) {
            (Some((name, _)), _) if !names.contains(&name) => {
                return Err(format!("there is no RepoConfig `{name}`; {}", names::suggest(name, &names)));
            }
            (Some(named), _) => named,
            (None, [only]) => (*only, dir.as_str()),
            (None, _) => {
                return Err(format!("with several RepoConfigs, write NAME=PATH; the names are {}", names.join(", ")));
            }
        };
        if !Path::new(path).is_dir() {
            return Err(format!("{path} is not a folder"));
        }
        // Not canonical: a link that is swapped for each release still names one source.
        let path = std::path::absolute(path).map_err(|error| format!("{path}: {error}"))?;
        if folders.insert(name.to_owned(), path.components().collect()).is_some() {
            return Err(format!("it is given twice for the RepoConfig {name}"));
        }
    }
    Ok(folders)
}

/// A mounted ConfigMap keeps its real files in dot-folders, and links to them.
fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_visible = |name: &std::ffi::OsStr| !name.as_encoded_bytes().starts_with(b".");
    let is_yaml =
        |extension: &std::ffi::OsStr| ["yaml", "yml", "json"].iter().any(|e| extension.eq_ignore_ascii_case(e));
    files.retain(|file| {
        file.file_name().is_some_and(is_visible) && file.extension().is_some_and(is_yaml) && !file.is_dir()
    });
    files.sort();
    Ok(files)
}

impl Loader {
    fn read_all(&mut self, path: &Path) -> Result<(), Vec<Diagnostic>> {
        let unreadable = |path: &Path, error| {
            vec![Diagnostic::in_file(path.display().to_string(), format!("cannot read it: {error}"))]
        };
        let mut diagnostics = Vec::new();
        for file in files(path).map_err(|error| unreadable(path, error))? {
            let bytes = std::fs::read(&file).map_err(|error| unreadable(&file, error))?;
            let absolute = std::path::absolute(&file).map_err(|error| unreadable(&file, error))?;
            for item in items(&file.display().to_string(), &bytes) {
                let read = item
                    .map_err(|diagnostic| vec![diagnostic])
                    .and_then(|item| self.read(&item, absolute.parent().unwrap_or(&absolute)));
                diagnostics.extend(read.err().into_iter().flatten());
            }
        }
        if diagnostics.is_empty() && self.repos.is_empty() {
            let message = format!("it has no RepoConfig; add one with `apiVersion: {API_VERSION}`, or use --repo URL");
            diagnostics.push(Diagnostic::in_file(path.display().to_string(), message));
        }
        if diagnostics.is_empty() { Ok(()) } else { Err(diagnostics) }
    }

    fn read(&mut self, item: &Item, folder: &Path) -> Result<(), Vec<Diagnostic>> {
        let kind = text(&item.value["kind"]);
        if Dialect::of(&item.value).is_none() && !KINDS.contains(&kind) {
            return Ok(());
        }
        Dialect::check_version(item).map_err(|diagnostic| vec![diagnostic])?;
        let name = match kind {
            "RepoConfig" => self.read_repo(item, folder)?,
            "Cluster" => self.read_cluster(item, folder)?,
            "ClusterSecrets" => {
                let read = read_strictly::<ClusterSecretsSpec>(item, item.value.clone())?;
                self.cluster_secrets.insert(read.metadata.name.clone(), read.spec);
                read.metadata.name
            }
            "" => {
                return Err(vec![
                    item.diagnostic(&["kind".into()], "the field `kind` is required: RepoConfig or Cluster"),
                ]);
            }
            _ => {
                let message = format!("`{kind}` cannot be in the config; {}", names::suggest(kind, &KINDS));
                return Err(vec![item.diagnostic(&["kind".into()], message)]);
            }
        };
        let diagnostic = |message| vec![item.diagnostic(&["metadata".into(), "name".into()], message)];
        names::dns_label(&name).map_err(diagnostic)?;
        self.items.push(item.clone());
        match self.defined.insert((kind.into(), name.clone()), format!("{}:{}", item.path, item.position().line)) {
            Some(first) => {
                Err(diagnostic(format!("the {kind} {name} is also defined at {first}; remove or rename one")))
            }
            None => Ok(()),
        }
    }

    fn read_repo(&mut self, item: &Item, folder: &Path) -> Result<String, Vec<Diagnostic>> {
        let mut read = read_strictly::<RepoConfigSpec>(item, item.value.clone())?;
        for path in read.spec.files() {
            *path = folder.join(&path);
        }
        self.repos.insert(read.metadata.name.clone(), read.spec);
        Ok(read.metadata.name)
    }

    fn read_cluster(&mut self, item: &Item, folder: &Path) -> Result<String, Vec<Diagnostic>> {
        let mut value = item.value.clone();
        crate::model::json::as_map(&mut value).retain(|_, field| !field.is_null());
        let mut read = read_strictly::<ClusterSpec>(item, value)?;
        let windows = std::mem::take(&mut read.spec.windows);
        let problem = match (read.metadata.name == HOME, read.spec.kubeconfig.is_some()) {
            (true, _) if read.spec != ClusterSpec::default() => {
                Some("`home` takes no spec but `windows`; use --kubeconfig and --context")
            }
            (false, false) => Some("spec: the field `kubeconfig` is required"),
            _ => None,
        };
        if let Some(message) = problem {
            return Err(vec![item.diagnostic(&["spec".into()], message)]);
        }
        read.spec.kubeconfig = read.spec.kubeconfig.map(|path| folder.join(path));
        self.clusters.insert(
            read.metadata.name.clone(),
            ClusterConfig { labels: read.metadata.labels, spec: read.spec, windows },
        );
        Ok(read.metadata.name)
    }
}
