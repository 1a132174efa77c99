//! From one of Argo CD's cluster Secrets to a kubeconfig that names no file and no program.

use serde_json::{Value, json};

use crate::{config::Kubeconfig, import::argocd::clusters::secret_value};

const WAY_OUT: &str = "give the config a Cluster with this name or server";

/// An error quotes nothing of the Secret.
pub(super) fn from_secret(secret: &Value) -> Result<Kubeconfig, String> {
    let config: Value =
        serde_json::from_str(&secret_value(secret, "config")).map_err(|_| "its `config` is not JSON; correct it")?;
    for field in ["execProviderConfig", "awsAuthConfig"] {
        if !config[field].is_null() {
            return Err(format!("its `{field}` would run a program, which only a kubeconfig may; {WAY_OUT}"));
        }
    }
    let tls = &config["tlsClientConfig"];
    let mut cluster = json!({"server": secret_value(secret, "server").trim()});
    let mut user = json!({});
    let given = |value: &Value| !value.is_null() && *value != "";
    for (key, value) in [
        ("certificate-authority-data", &tls["caData"]),
        ("insecure-skip-tls-verify", &tls["insecure"]),
        ("tls-server-name", &tls["serverName"]),
        ("proxy-url", &config["proxyUrl"]),
    ] {
        if given(value) {
            cluster[key] = value.clone();
        }
    }
    for (key, value) in [
        ("token", &config["bearerToken"]),
        ("username", &config["username"]),
        ("password", &config["password"]),
        ("client-certificate-data", &tls["certData"]),
        ("client-key-data", &tls["keyData"]),
    ] {
        if given(value) {
            user[key] = value.clone();
        }
    }
    Ok(Kubeconfig(json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    })))
}
