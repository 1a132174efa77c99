//! `towline install`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{Exit, flags, output};
use crate::{
    config::{self, ClusterSpec, ConfigSources, RepoConfig},
    document::API_VERSION,
    install::{self, Installation, MOUNT, Origin, Packed, Rights},
    model::{Scheme, names},
    source::Auth,
};

const LOCAL_IMAGE: &str = concat!("localhost/towline:", env!("CARGO_PKG_VERSION"));

/// Print the manifests that run towline in a cluster
///
/// It contacts no cluster and reads no credential. If the config names credential files, it also prints, on stderr,
/// the command that puts them in a Secret.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline install --repo https://github.com/acme/fleet.git --image REGISTRY/towline:TAG | kubectl apply -f -
  towline install --config towline.yaml --image REGISTRY/towline:TAG --no-cluster-admin >install.yaml")]
pub(super) struct Install {
    /// A file of RepoConfigs and Clusters, or a folder of such files
    #[arg(long, env = "TOWLINE_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// A public repository, in place of a config
    #[arg(long, env = "TOWLINE_REPO", value_name = "URL", hide_env_values = true)]
    repo: Option<String>,
    /// The name of the RepoConfig that --repo implies
    #[arg(long, env = "TOWLINE_NAME", value_name = "NAME", default_value = "default")]
    name: String,
    #[command(flatten)]
    imports: flags::Imports,
    /// The image that you built from towline's Dockerfile; none is published
    #[arg(long, env = "TOWLINE_IMAGE", value_name = "IMAGE", default_value = LOCAL_IMAGE, value_parser = image)]
    image: String,
    /// A namespace for towline alone
    #[arg(long, env = "TOWLINE_NAMESPACE", value_name = "NAME", default_value = install::NAMESPACE, value_parser = namespace)]
    namespace: String,
    /// Grant only what towline needs for itself; you grant the rest
    #[arg(long, env = "TOWLINE_NO_CLUSTER_ADMIN", value_parser = clap::builder::BoolishValueParser::new())]
    no_cluster_admin: bool,
}

fn image(text: &str) -> Result<String, &'static str> {
    let parsed = text.parse::<oci_client::Reference>();
    parsed.map(|_| text.into()).map_err(|_| "write REGISTRY/NAME:TAG or REGISTRY/NAME@DIGEST")
}

fn namespace(text: &str) -> Result<String, String> {
    names::dns_label(text)?;
    if text == "default" || text.starts_with("kube-") {
        return Err("towline needs its own, since it restricts the pods there, and uninstalling deletes it".into());
    }
    Ok(text.into())
}

impl Install {
    pub fn run(self) -> Result<(), Exit> {
        let sources = self.sources()?;
        let loaded = config::load(&sources)?;
        let packed = pack(&sources)?;
        let rights = if self.no_cluster_admin { Rights::OwnNeeds } else { Rights::ClusterAdmin };
        let installation = Installation { namespace: &self.namespace, image: &self.image, rights, config: &packed };
        output::print(&install::stream(&installation.objects()))?;
        for repo in loaded.repos.values() {
            for obstacle in obstacles(repo) {
                tracing::warn!("RepoConfig {}: {obstacle}", repo.name);
            }
        }
        write!(std::io::stderr(), "{}", self.next_steps(&packed)).ok();
        Ok(())
    }

    fn sources(&self) -> Result<ConfigSources, Exit> {
        if self.config.is_none() && self.repo.is_none() {
            return Err(Exit::Usage("say what towline is to follow: --repo URL or --config PATH".into()));
        }
        flags::sources(self.config.clone(), self.repo.as_deref(), &self.name, &self.imports, ClusterSpec::default())
    }

    fn next_steps(&self, packed: &Packed) -> String {
        let mut steps = String::new();
        if self.image == LOCAL_IMAGE {
            steps += &format!(
                "No image is published, and {LOCAL_IMAGE} runs only on nodes that have it. In towline's source, run\n\n\
                 docker build --tag REGISTRY/towline:TAG . && docker push REGISTRY/towline:TAG\n\n\
                 and give that name with --image.\n"
            );
        }
        if !packed.secret.is_empty() {
            let has_gaps = packed.secret.values().any(|origin| *origin == Origin::Unknown);
            let gaps = if has_gaps { ", with each PATH/TO filled in" } else { "" };
            let command = packed.secret_command(&self.namespace);
            steps += &format!(
                "The pods wait for a Secret to mount at {MOUNT}. After applying, run this{gaps}:\n\n{command}"
            );
        }
        steps
    }
}

fn pack(sources: &ConfigSources) -> Result<Packed, Exit> {
    let Some(path) = &sources.config else {
        let metadata = json!({"name": sources.name});
        let mut spec = json!({"repo": sources.repo});
        for (tool, path) in [("flux", &sources.flux), ("argocd", &sources.argocd)] {
            if let Some(path) = path {
                spec[tool] = json!({"path": path});
            }
        }
        let document = json!({"apiVersion": API_VERSION, "kind": "RepoConfig", "metadata": metadata, "spec": spec});
        return Ok(Packed { documents: vec![document], ..Packed::default() });
    };
    Ok(Packed::of(&config::written(path)?, Path::is_file)?)
}

/// What may work on this machine, and will not in the pod unless the user adds to it.
fn obstacles(repo: &RepoConfig) -> impl Iterator<Item = &'static str> {
    let scheme = repo.spec.repo.as_ref().map(|url| url.scheme());
    let lacks_ssh_files =
        scheme == Some(Scheme::Ssh) && !matches!(repo.auth(), Auth::Ssh { known_hosts_file: Some(_), .. });
    let obstacles = [
        (scheme == Some(Scheme::File), "the pod does not see this machine's files; use an https:// or SSH URL"),
        (lacks_ssh_files, "the pod has no SSH agent and knows no host; set auth.sshKeyFile and auth.knownHostsFile"),
        (repo.spec.allow_image_builds, "the image has no buildah, and a restricted pod cannot run it; build elsewhere"),
    ];
    obstacles.into_iter().filter_map(|(applies, obstacle)| applies.then_some(obstacle))
}
