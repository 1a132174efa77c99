//! From a Secret to a kubeconfig that names no file, and no program that is not allowed.
//!
//! Whoever writes such a Secret must not get at towline's own files or identity. No error quotes the Secret.

use serde_json::{Value, json};

use crate::{
    config::Kubeconfig,
    model::json::{items, secret_value, text},
    yaml,
};

const KEYS: [&str; 3] = ["value", "value.yaml", "kubeconfig"];
/// All that is taken from a kubeconfig's `cluster` and `user`, beside `exec`.
const CLUSTER_FIELDS: &str = "server certificate-authority-data insecure-skip-tls-verify tls-server-name proxy-url";
const USER_FIELDS: &str = "token username password client-certificate-data client-key-data as as-groups";
const REFUSED: [(&str, &str); 5] = [
    ("certificate-authority", "names a file; use `certificate-authority-data`"),
    ("client-certificate", "names a file; use `client-certificate-data`"),
    ("client-key", "names a file; use `client-key-data`"),
    ("tokenFile", "names a file; use `token`"),
    ("auth-provider", "can run a program or read files; use `token` or `exec`"),
];

fn is_given(value: &Value) -> bool {
    !value.is_null() && *value != ""
}

/// `None` if the Secret is no cluster's.
pub(super) fn kubeconfig_of(secret: &Value, allow_exec: &[String]) -> Option<Result<Kubeconfig, String>> {
    if let Some(key) = KEYS.into_iter().find(|key| secret["data"][key].is_string()) {
        let file = parse(&secret_value(secret, key));
        // Cluster API keeps a machine's cloud-init under `value` too. What cannot be parsed may be a cluster's.
        let is_named_so = key == "kubeconfig" || text(&secret["metadata"]["name"]).ends_with("-kubeconfig");
        if !is_named_so && file.as_ref().is_ok_and(|file| file["clusters"].is_null()) {
            return None;
        }
        let read = file.and_then(|file| of_file(&file, allow_exec));
        return Some(read.map_err(|why| format!("the kubeconfig in `{key}`: {why}")));
    }
    let is_argocds = secret["data"]["config"].is_string()
        || secret["metadata"]["labels"]["argocd.argoproj.io/secret-type"] == "cluster";
    (is_argocds && secret["data"]["server"].is_string()).then(|| kubeconfig_of_argocd(secret, allow_exec))
}

/// The address, authority and proxy in a kubeconfig that was made here.
pub(super) fn server_of(kubeconfig: &Kubeconfig) -> Option<Value> {
    serde_json::from_str::<Value>(&kubeconfig.0).ok()?.get("clusters").cloned()
}

fn parse(written: &str) -> Result<Value, String> {
    match yaml::read(written.as_bytes()).into_iter().next() {
        Some(Ok(document)) => Ok(document.value),
        Some(Err(error)) => Err(format!("line {} is not valid YAML; correct it", error.position.line)),
        None => Err("it is empty; fill it in".into()),
    }
}

fn of_file(file: &Value, allow_exec: &[String]) -> Result<Kubeconfig, String> {
    let named = |list: &str, name: &Value, field: &str| {
        items(&file[list]).iter().find(|item| item["name"] == *name).map(|item| &item[field])
    };
    let context = match items(&file["contexts"]) {
        [only] if !is_given(&file["current-context"]) => Some(&only["context"]),
        _ => named("contexts", &file["current-context"], "context"),
    };
    let context = context.ok_or("its `current-context` names none of its contexts; correct that")?;
    let cluster = named("clusters", &context["cluster"], "cluster").ok_or("its context names none of its clusters")?;
    let user = named("users", &context["user"], "user").ok_or("its context names none of its users")?;
    if let Some((field, why)) = REFUSED.iter().find(|(field, _)| is_given(&cluster[field]) || is_given(&user[field])) {
        return Err(format!("`{field}` {why}"));
    }
    assemble(cluster, user, allow_exec)
}

pub(crate) fn kubeconfig_of_argocd(secret: &Value, allow_exec: &[String]) -> Result<Kubeconfig, String> {
    let config: Value =
        serde_json::from_str(&secret_value(secret, "config")).map_err(|_| "its `config` is not JSON; correct it")?;
    let is_allowed = allow_exec.iter().any(|program| config["execProviderConfig"]["command"] == *program);
    for (field, is_allowed) in [("execProviderConfig", is_allowed), ("awsAuthConfig", false)] {
        if !config[field].is_null() && !is_allowed {
            return Err(format!(
                "its `{field}` would run a program, which the config does not allow; give the config a Cluster with \
                 this name or server"
            ));
        }
    }
    let tls = &config["tlsClientConfig"];
    let exec = &config["execProviderConfig"];
    let cluster = json!({
        "server": secret_value(secret, "server").trim(), "proxy-url": config["proxyUrl"],
        "certificate-authority-data": tls["caData"], "insecure-skip-tls-verify": tls["insecure"],
        "tls-server-name": tls["serverName"],
    });
    let mut user = json!({
        "token": config["bearerToken"], "username": config["username"], "password": config["password"],
        "client-certificate-data": tls["certData"], "client-key-data": tls["keyData"],
    });
    if !exec.is_null() {
        let variables = exec["env"].as_object().into_iter().flatten();
        let env: Value = variables.map(|(name, value)| json!({"name": name, "value": value})).collect();
        user["exec"] =
            json!({"apiVersion": exec["apiVersion"], "command": exec["command"], "args": exec["args"], "env": env});
    }
    assemble(&cluster, &user, allow_exec)
}

fn assemble(cluster: &Value, user: &Value, allow_exec: &[String]) -> Result<Kubeconfig, String> {
    let keep = |from: &Value, fields: &str| -> Value {
        fields.split(' ').filter(|field| is_given(&from[field])).map(|field| (field, from[field].clone())).collect()
    };
    let mut kept_user = keep(user, USER_FIELDS);
    let exec = &user["exec"];
    if !exec.is_null() {
        if !allow_exec.iter().any(|program| exec["command"] == *program) {
            return Err(
                "its `exec` runs a program that the ClusterSecrets' allowExec does not list; add it there".into()
            );
        }
        if items(&exec["env"]).iter().any(|variable| !VARIABLES.contains(&text(&variable["name"]))) {
            return Err(format!("its `exec` may set only {}; set others on towline itself", VARIABLES.join(", ")));
        }
        kept_user["exec"] = keep(exec, "apiVersion command args env provideClusterInfo");
        kept_user["exec"]["interactiveMode"] = "Never".into();
    }
    let config = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": keep(cluster, CLUSTER_FIELDS)}],
        "users": [{"name": "only", "user": kept_user}],
    });
    Ok(Kubeconfig(config.to_string().into()))
}

/// With `PATH`, `LD_PRELOAD` or the like, an allowed program would stand for any other.
const VARIABLES: [&str; 6] = [
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_STS_REGIONAL_ENDPOINTS",
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated_yaml, seeded};

    fn read(user: Value) -> Result<String, String> {
        let file = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://a"}}],
            "users": [{"name": "a", "user": user}, {"name": "b", "user": {"tokenFile": "/unused"}}],
        });
        of_file(&file, &["aws".into()]).map(|config| config.0.to_string())
    }

    #[test]
    fn a_kubeconfig_reaches_no_file_and_only_an_allowed_program() {
        for (user, why) in [
            (json!({"tokenFile": "/hunter2"}), "names a file"),
            (json!({"client-key": "/hunter2"}), "names a file"),
            (json!({"auth-provider": {"name": "hunter2"}}), "can run a program"),
            (json!({"exec": {"command": "./aws", "args": ["hunter2"]}}), "allowExec"),
            (json!({"exec": {"command": "aws", "env": [{"name": "LD_PRELOAD", "value": "hunter2"}]}}), "may set only"),
        ] {
            let error = read(user).unwrap_err();
            assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        }
        let kept =
            read(json!({"token": "t", "token-file": "/x", "exec": {"command": "aws", "args": ["eks"]}})).unwrap();
        assert!(kept.contains("eks") && !kept.contains("/x") && !kept.contains("/unused"), "{kept}");
        assert!(!parse("a: [hunter2").unwrap_err().contains("hunter2"));
    }

    const CONFIGS: &str = "
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: 'https://a', certificate-authority: ''}}]
users: [{name: a, user: {tokenFile: '', exec: {command: aws, env: [{name: AWS_REGION, value: b}]}}}]
---
execProviderConfig: {command: aws, args: [eks], env: {AWS_REGION: b}}
tlsClientConfig: {insecure: false, caData: YQ==}";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_no_secret_reaches_a_file_or_a_program_that_is_not_allowed(given in mutated_yaml(&[CONFIGS])) {
            let allowed = ["aws".to_owned()];
            let secret = json!({"stringData": {"server": "https://a", "config": given.to_string()}});
            for made in [of_file(&given, &allowed), kubeconfig_of_argocd(&secret, &allowed)].into_iter().flatten() {
                let made: Value = serde_json::from_str(&made.0).unwrap();
                let cluster = &made["clusters"][0]["cluster"];
                let user = &made["users"][0]["user"];
                prop_assert!(user["exec"].is_null() || user["exec"]["command"] == "aws");
                prop_assert!(REFUSED.iter().all(|(field, _)| cluster[*field].is_null() && user[*field].is_null()));
            }
        }
    }
}
