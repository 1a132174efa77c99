//! From a kubeconfig to a cluster that has answered.

use std::{path::PathBuf, sync::Arc, time::Duration};

use kube::config::KubeConfigOptions;

use super::{Api, ApiError, api_error::describe_exec_error, discover, kubeconfig};
use crate::{
    config::ClusterSpec,
    model::{ApiResources, explain, json::text},
    sys::net,
};

/// How long an exec plugin may run, and how long the server may take over its first answers.
const DEADLINE: Duration = Duration::from_secs(15);
const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct Connection {
    pub api: Api,
    /// The UID of the `kube-system` namespace.
    pub uid: Arc<str>,
    /// The server's URL.
    pub server: Arc<str>,
    /// The kinds that the cluster served when the connection was made.
    pub api_resources: Arc<ApiResources>,
}

impl Connection {
    /// Whether both are clones of one connection. A second connection to the same cluster is another.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.uid, &other.uid)
    }
}

/// As in kubectl, a file in KUBECONFIG that does not exist is passed over, unless none of them does.
fn files(spec: &ClusterSpec) -> Vec<PathBuf> {
    let mut files = spec.files();
    if files.iter().any(|path| path.is_file()) {
        files.retain(|path| path.is_file());
    }
    files
}

pub(super) async fn settings(spec: &ClusterSpec) -> Result<kube::Config, String> {
    let files = files(spec);
    let mut config = if let Some(inline) = &spec.inline {
        // Neither error is quoted as it is, since it could hold a credential.
        let file = serde_json::from_value(inline.0.clone()).map_err(|_| "its Secret has a value of the wrong type")?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        config.map_err(|error| format!("cannot use its Secret: {}", kubeconfig::describe(&error)))?
    } else if !files.is_empty() {
        let file = kubeconfig::read(&files).map_err(|diagnostic| format!("cannot use the kubeconfig {diagnostic}"))?;
        let options = KubeConfigOptions { context: spec.context.clone(), ..Default::default() };
        kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| {
            let paths: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
            format!("cannot use the kubeconfig {}: {}", paths.join(", "), kubeconfig::describe(&error))
        })?
    } else if *spec == ClusterSpec::default() {
        kube::Config::incluster()
            .map_err(|_| "there is no kubeconfig, and this is not a pod; give --kubeconfig, or set KUBECONFIG")?
    } else {
        return Err("there is no kubeconfig to find that context in; give --kubeconfig, or set KUBECONFIG".into());
    };
    // kube's retries would sleep for minutes, unseen.
    config.default_retry = false;
    config.connect_timeout = Some(net::CONNECT_TIMEOUT);
    config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(USER_AGENT)));
    Ok(config)
}

/// Builds a client, and sends no request.
pub(crate) async fn open(spec: &ClusterSpec) -> Result<Api, String> {
    build_client(settings(spec).await?).await
}

async fn build_client(config: kube::Config) -> Result<Api, String> {
    let impersonates = config.auth_info.impersonate.is_some() || config.auth_info.impersonate_groups.is_some();
    // Building the client runs any exec plugin, and waits for it.
    let client = tokio::task::spawn_blocking(|| kube::Client::try_from(config));
    match tokio::time::timeout(DEADLINE, client).await {
        Ok(Ok(Ok(client))) => Ok(Api::new(client, impersonates)),
        Ok(Ok(Err(error))) => Err(describe_exec_error(&error)
            .unwrap_or_else(|| format!("cannot use the kubeconfig's credentials: {}", explain(&error)))),
        _ => Err(format!("the kubeconfig's exec plugin gave no credentials within {} s", DEADLINE.as_secs())),
    }
}

pub(super) async fn connect(spec: &ClusterSpec) -> Result<Connection, String> {
    let config = settings(spec).await?;
    let server = config.cluster_url.to_string().into();
    let api = build_client(config).await?;
    let answers = async { tokio::try_join!(api.get("/api/v1/namespaces/kube-system"), discover(&api)) };
    let answers = tokio::time::timeout(DEADLINE, answers).await.unwrap_or_else(|_| Err(ApiError::timed_out(DEADLINE)));
    let (system, api_resources) = answers.map_err(|error| error.to_string())?;
    Ok(Connection { uid: text(&system["metadata"]["uid"]).into(), api_resources: api_resources.into(), server, api })
}
