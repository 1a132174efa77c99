//! The flags that several commands share.

use std::path::PathBuf;

use clap::Args;

use super::{Exit, logs::Format};
use crate::{
    cluster::{self, Fleet},
    config::{self, ClusterSpec, Config, ConfigSources},
    model::{RepoUrl, names},
    reconcile::NameOrigin,
    record::Store,
    render::Assumed,
};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Global {
    /// The home cluster's kubeconfig [default: KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, global = true, env = "TOWLINE_KUBECONFIG", value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The context to use in it
    #[arg(long, global = true, env = "TOWLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Where to cache repositories [default: ~/.cache/towline]
    #[arg(long, global = true, env = "TOWLINE_WORK_DIR", value_name = "PATH")]
    work_dir: Option<PathBuf>,
    /// How to write logs; RUST_LOG says how many
    #[arg(long, global = true, env = "TOWLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,
}

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub(super) struct Source {
    /// A file of RepoConfigs and Clusters, or a folder of such files
    #[arg(long, env = "TOWLINE_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// A repository, in place of a config; add ?ref=BRANCH to follow another than its HEAD
    #[arg(long, env = "TOWLINE_REPO", value_name = "URL", hide_env_values = true)]
    repo: Option<String>,
    /// The name of the RepoConfig that --repo or --dir implies
    #[arg(long, env = "TOWLINE_NAME", value_name = "NAME", default_value = "default")]
    name: String,
    /// A folder to read in place of the repository, uncommitted edits included
    #[arg(long, env = "TOWLINE_DIR", value_name = "[NAME=]PATH")]
    dir: Vec<String>,
    #[command(flatten)]
    imports: Imports,
}

#[derive(Args)]
pub(super) struct Imports {
    /// Run a Flux repository as it is, from the folder that `flux bootstrap --path` was given
    #[arg(long, env = "TOWLINE_FLUX", value_name = "PATH")]
    flux: Option<String>,
    /// Run an Argo CD repository as it is, from the file or folder with its first Applications
    #[arg(long, env = "TOWLINE_ARGOCD", value_name = "PATH", conflicts_with = "flux")]
    argocd: Option<String>,
}

/// What `render` and `validate` are told in place of a cluster.
#[derive(Args)]
#[command(next_help_heading = "In place of a cluster")]
pub(super) struct NoCluster {
    /// The Kubernetes version that charts see [default: Helm's own]
    #[arg(long, env = "TOWLINE_KUBE_VERSION", value_name = "VERSION")]
    kube_version: Option<String>,
    /// An API that charts see beside Helm's built-in ones, such as monitoring.coreos.com/v1; repeat it, or use commas
    #[arg(long, env = "TOWLINE_API_VERSIONS", value_name = "API", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// Skip the documents that need the network, and list them on stderr
    #[arg(long, env = "TOWLINE_OFFLINE", value_parser = clap::builder::BoolishValueParser::new())]
    offline: bool,
}

impl NoCluster {
    pub fn assumed(&self) -> Assumed {
        Assumed {
            kube_version: self.kube_version.clone(),
            api_versions: self.api_versions.clone(),
            is_offline: self.offline,
        }
    }
}

impl Global {
    pub fn home(&self) -> ClusterSpec {
        ClusterSpec { kubeconfig: self.kubeconfig.clone(), context: self.context.clone(), ..ClusterSpec::default() }
    }

    pub fn work_dir(&self) -> Result<PathBuf, Exit> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let path = self.work_dir.clone().or_else(|| Some(cache()?.join("towline")));
        path.ok_or_else(|| Exit::Usage("there is no home folder for a cache; give --work-dir".into()))
    }

    pub async fn store(&self) -> Result<Store, Exit> {
        cluster::open(&self.home()).await.map(Store::new).map_err(Exit::Usage)
    }
}

impl Source {
    pub fn name_origin(&self) -> NameOrigin {
        match self.config {
            Some(_) => NameOrigin::Settled,
            None if self.name == "default" => NameOrigin::Default,
            None => NameOrigin::Flag,
        }
    }

    pub fn sources(&self, global: &Global) -> Result<ConfigSources, Exit> {
        if self.config.is_none() && self.repo.is_none() && self.dir.is_empty() {
            return Err(Exit::Usage("say what to read: --repo URL, --dir PATH or --config PATH".into()));
        }
        let sources = sources(self.config.clone(), self.repo.as_deref(), &self.name, &self.imports, global.home())?;
        Ok(ConfigSources { dirs: self.dir.clone(), ..sources })
    }
}

/// From `--config`, `--repo`, `--name`, `--flux` and `--argocd`.
pub(super) fn sources(
    config: Option<PathBuf>,
    repo: Option<&str>,
    name: &str,
    imports: &Imports,
    home: ClusterSpec,
) -> Result<ConfigSources, Exit> {
    if config.is_some() && repo.is_some() {
        return Err(Exit::Usage("give either --config or --repo; TOWLINE_CONFIG and TOWLINE_REPO count too".into()));
    }
    let flux = imports.flux.clone();
    let argocd = imports.argocd.clone();
    if config.is_some() && (flux.is_some() || argocd.is_some()) {
        let tool = if flux.is_some() { "flux" } else { "argocd" };
        let message = format!("with --config, set `{tool}: {{path: …}}` in the RepoConfig in place of --{tool}");
        return Err(Exit::Usage(message));
    }
    names::dns_label(name).map_err(|message| Exit::Usage(format!("--name: {message}")))?;
    // Parsed here, since clap would quote a URL that holds a password.
    let repo = repo.map(str::parse::<RepoUrl>).transpose().map_err(|why| Exit::Usage(format!("--repo: {why}")))?;
    Ok(ConfigSources { config, repo, name: name.into(), dirs: Vec::new(), home, flux, argocd })
}

/// The config of a command that needs every credential.
pub(super) async fn load_checked(sources: &ConfigSources) -> Result<Config, Exit> {
    let config = config::load(sources)?;
    config.check_credentials().map_err(Exit::Usage)?;
    Fleet::check(&config.clusters).await.map_err(Exit::Usage)?;
    Ok(config)
}
