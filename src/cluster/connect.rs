//! From a kubeconfig to a cluster that has answered.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use kube::{
    client::RustlsTlsError,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use secrecy::ExposeSecret;

use super::{Api, ApiError, api_error::describe_exec_error, client, discover, kubeconfig};
use crate::{
    config::ClusterSpec,
    model::{ApiResources, explain, json::text, lock, names::is_loopback},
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
        let file = serde_json::from_str(&inline.0).map_err(|_| "its Secret has a value of the wrong type")?;
        let config = from_kubeconfig(file, None).await;
        config.map_err(|error| format!("cannot use its Secret: {}", kubeconfig::describe(&error)))?
    } else if !files.is_empty() {
        let file = kubeconfig::read(&files).map_err(|diagnostic| format!("cannot use the kubeconfig {diagnostic}"))?;
        from_kubeconfig(file, spec.context.clone()).await.map_err(|error| {
            let paths: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
            format!("cannot use the kubeconfig {}: {}", paths.join(", "), kubeconfig::describe(&error))
        })?
    } else if *spec == ClusterSpec::default() {
        kube::Config::incluster()
            .map_err(|_| "there is no kubeconfig, and this is not a pod; give --kubeconfig, or set KUBECONFIG")?
    } else {
        return Err("there is no kubeconfig to find that context in; give --kubeconfig, or set KUBECONFIG".into());
    };
    if let Some(token) = &mut config.auth_info.token {
        *token = token.expose_secret().trim().into();
        if http::HeaderValue::from_str(token.expose_secret()).is_err() {
            return Err("the kubeconfig's token holds a line break or another control character; remove that".into());
        }
    }
    // kube's retries would sleep for minutes, unseen.
    config.default_retry = false;
    config.connect_timeout = Some(net::CONNECT_TIMEOUT);
    config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(USER_AGENT)));
    Ok(config)
}

/// As in kubectl, a `proxy-url` holds whatever `NO_PROXY` says, and `HTTPS_PROXY` is not for loopback.
async fn from_kubeconfig(file: Kubeconfig, context: Option<String>) -> Result<kube::Config, KubeconfigError> {
    let name = context.as_ref().or(file.current_context.as_ref());
    let chosen = file.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.as_ref());
    let cluster = file.clusters.iter().find(|it| chosen.is_some_and(|chosen| chosen.cluster == it.name));
    let proxy = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone()).filter(|url| !url.is_empty());
    let options = KubeConfigOptions { context, ..Default::default() };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
    if let Some(proxy) = proxy {
        config.proxy_url = Some(proxy.parse().map_err(KubeconfigError::ParseProxyUrl)?);
    } else if config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    Ok(config)
}

/// Builds a client, and sends no request.
pub(crate) async fn open(spec: &ClusterSpec) -> Result<Api, String> {
    build_client(settings(spec).await?).await
}

async fn build_client(config: kube::Config) -> Result<Api, String> {
    let impersonates = config.auth_info.impersonate.is_some() || config.auth_info.impersonate_groups.is_some();
    match tokio::time::timeout(DEADLINE, tokio::task::spawn_blocking(|| client::build(config))).await {
        Ok(Ok(Ok(client))) => Ok(Api::new(client, impersonates)),
        Ok(Ok(Err(error))) => Err(describe_exec_error(&error).unwrap_or_else(|| describe_client_error(&error))),
        Ok(Err(_)) => Err("cannot use the kubeconfig's credentials; try that kubeconfig with kubectl".into()),
        Err(_) => Err(format!("the kubeconfig's exec plugin gave no credentials within {} s", DEADLINE.as_secs())),
    }
}

/// kube's own words would quote a line of a private key, or a proxy's password.
fn describe_client_error(error: &kube::Error) -> String {
    match error {
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            "the kubeconfig's client certificate or key is not valid PEM; check its line breaks".into()
        }
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            "the proxy's URL has a scheme that cannot be used; use http:// or socks5://".into()
        }
        _ => format!("cannot use the kubeconfig's credentials: {}", explain(error)),
    }
}

pub(super) async fn connect(spec: &ClusterSpec) -> Result<Connection, String> {
    let config = settings(spec).await?;
    let server = config.cluster_url.to_string().into();
    let api = build_client(config).await?;
    let answers = async { tokio::try_join!(api.get("/api/v1/namespaces/kube-system"), discover(&api)) };
    let answers = tokio::time::timeout(DEADLINE, answers).await.unwrap_or_else(|_| Err(ApiError::timed_out(DEADLINE)));
    let (system, api_resources) = answers.map_err(|error| error.to_string())?;
    Ok(Connection { uid: text(&system["metadata"]["uid"]).into(), api_resources: shared(api_resources), server, api })
}

/// Most clusters of a fleet serve the same kinds.
fn shared(api_resources: ApiResources) -> Arc<ApiResources> {
    static KNOWN: Mutex<Vec<Weak<ApiResources>>> = Mutex::new(Vec::new());
    let mut known = lock(&KNOWN);
    known.retain(|it| it.strong_count() > 0);
    if let Some(same) = known.iter().filter_map(Weak::upgrade).find(|it| **it == api_resources) {
        return same;
    }
    let new = Arc::new(api_resources);
    known.push(Arc::downgrade(&new));
    new
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    async fn open_with(mut cluster: Value, user: Value) -> Result<(), String> {
        cluster["server"] = "https://127.0.0.1:1".into();
        let file = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        });
        let inline = Some(crate::config::Kubeconfig(file.to_string().into()));
        open(&ClusterSpec { inline, ..ClusterSpec::default() }).await.map(drop)
    }

    #[tokio::test]
    async fn credentials_that_cannot_be_used_are_named_and_not_quoted() {
        crate::cluster::tls::install_provider();
        let one_line = BASE64_STANDARD.encode("-----BEGIN PRIVATE KEY----- hunter2 -----END PRIVATE KEY----- x\n");
        for (cluster, user, why) in [
            (json!({}), json!({"client-certificate-data": one_line, "client-key-data": one_line}), "not valid PEM"),
            (json!({"proxy-url": "ftp://u:hunter2@127.0.0.1:1"}), json!({}), "scheme"),
            (json!({}), json!({"token": "hunter2\nx"}), "line break"),
        ] {
            let said = open_with(cluster, user).await.unwrap_err();
            assert!(said.contains(why) && !said.contains("hunter2") && !said.contains("45, 45"), "{said}");
        }
        assert_eq!(open_with(json!({}), json!({"token": "hunter2\n"})).await, Ok(()));
    }
}
