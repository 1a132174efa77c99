//! Reaching a cluster by its name as the user, who may have no config and few rights.

use std::time::Duration;

use super::{
    Api, ApiError, Connection,
    connect::{open, settings},
    discover, kubeconfig,
};
use crate::{
    config::{ClusterSpec, Config},
    model::{HOME, json::text},
};

/// Someone is waiting.
const DEADLINE: Duration = Duration::from_secs(4);

/// The config's Cluster of that name, else the context of that name in the user's kubeconfig.
pub(crate) fn spec_of(name: &str, home: &ClusterSpec, config: Option<&Config>) -> Result<ClusterSpec, String> {
    if name == HOME {
        return Ok(home.clone());
    }
    let configured = config.and_then(|config| config.clusters.get(name)).map(|cluster| &cluster.spec);
    // A daemon's config names files that may be in its pod only.
    if let Some(spec) = configured.filter(|spec| spec.files().iter().all(|path| path.is_file())) {
        return Ok(spec.clone());
    }
    let mut files = home.files();
    files.retain(|path| path.is_file());
    let file = kubeconfig::read(&files).map_err(|diagnostic| format!("cannot use the kubeconfig {diagnostic}"))?;
    if file.contexts.iter().any(|context| context.name == name) {
        return Ok(ClusterSpec { context: Some(name.into()), ..home.clone() });
    }
    Err(match configured.and_then(|spec| spec.kubeconfig.as_ref()) {
        Some(path) => format!("{} does not exist, and your kubeconfig has no context `{name}`", path.display()),
        None => format!("add a context `{name}` to your kubeconfig, or give a --config that has this Cluster"),
    })
}

/// Connects to the cluster that `spec_of` finds. `home_api` is that of `home`.
///
/// The connection's `uid` is empty if the user may not read it.
pub(crate) async fn reach(
    name: &str,
    home: &ClusterSpec,
    home_api: &Api,
    config: Option<&Config>,
) -> Result<Connection, String> {
    let spec = spec_of(name, home, config)?;
    let connect = async {
        let server = settings(&spec).await?.cluster_url.to_string().into();
        let api = if name == HOME { home_api.clone() } else { open(&spec).await? };
        let home_uid = async { if name == HOME { Ok(String::new()) } else { uid(home_api).await } };
        let answers = tokio::try_join!(uid(&api), home_uid, discover(&api));
        let (uid, home_uid, api_resources) = answers.map_err(|error| error.to_string())?;
        if !uid.is_empty() && uid == home_uid {
            return Err(format!("the kubeconfig for `{name}` leads to the home cluster; correct its server"));
        }
        Ok(Connection { api, uid: uid.into(), server, api_resources: api_resources.into() })
    };
    tokio::time::timeout(DEADLINE, connect).await.unwrap_or_else(|_| Err(ApiError::timed_out(DEADLINE).to_string()))
}

async fn uid(api: &Api) -> Result<String, ApiError> {
    match api.get("/api/v1/namespaces/kube-system").await {
        Ok(system) => Ok(text(&system["metadata"]["uid"]).into()),
        Err(error) if error.code == 403 => Ok(String::new()),
        Err(error) => Err(error),
    }
}
