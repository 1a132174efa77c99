//! An AppProject's limits, and an Application's destination.

use serde_json::{Value, json};

use super::{
    clusters::Cluster,
    item::{Item, text_or},
};
use crate::model::{
    Allow, KindGlob,
    json::{items, text},
    wildcard::{self, matches},
};

/// The error starts with its field.
pub(super) fn destination<'a>(application: &Item, clusters: &'a [Cluster]) -> Result<&'a Cluster, String> {
    let given = &application.spec()["destination"];
    let server = text(&given["server"]).trim_end_matches('/');
    let name = text(&given["name"]);
    if server.is_empty() == name.is_empty() {
        return Err("spec.destination: give either `server` or `name`".into());
    }
    let is_meant =
        |it: &&Cluster| if name.is_empty() { it.server.trim_end_matches('/') == server } else { it.name == name };
    let mut found = clusters.iter().filter(is_meant);
    match (found.next(), found.next()) {
        (Some(first), Some(second)) if first.server != second.server => {
            Err(format!("spec.destination.name: two clusters are named {name}; use `server`"))
        }
        (Some(Cluster { name, unidentified: Some(why), .. }), _) => {
            Err(format!("spec.destination: the cluster {name} cannot be used: {why}"))
        }
        (Some(cluster), _) => Ok(cluster),
        (None, _) => {
            let meant = if name.is_empty() { server.rsplit('@').next().unwrap_or_default() } else { name };
            Err(format!(
                "spec.destination: no cluster {meant} is known; add its cluster Secret in Argo CD's namespace, or a \
                 Cluster of that name to towline's config"
            ))
        }
    }
}

pub(super) struct Project<'a> {
    pub name: &'a str,
    /// `None` for a `default` that is defined nowhere, which allows all.
    pub item: Option<&'a Item<'a>>,
}

/// With `!`, a glob matches what the rest of it does not.
fn holds(glob: &str, value: &str) -> bool {
    glob.strip_prefix('!').map_or_else(|| matches(glob, value), |rest| !matches(rest, value))
}

fn kind_globs(list: &Value) -> Vec<KindGlob> {
    let glob = |it: &Value| KindGlob {
        group: text(&it["group"]).into(),
        kind: text(&it["kind"]).into(),
        name: text(&it["name"]).into(),
    };
    items(list).iter().map(glob).filter(|it| !it.kind.is_empty()).collect()
}

impl Project<'_> {
    fn field(&self, name: &str) -> &Value {
        self.item.map_or(&Value::Null, |item| &item.spec()[name])
    }

    /// A glob that cannot be read would match nothing, and so would deny nothing.
    pub fn bad_globs(&self) -> Vec<String> {
        let mut errors = Vec::new();
        for field in ["sourceRepos", "destinations", "clusterResourceBlacklist", "namespaceResourceBlacklist"] {
            for (index, entry) in items(self.field(field)).iter().enumerate() {
                let mut globs = entry.as_object().into_iter().flat_map(|map| map.values()).chain([entry]);
                let checked = globs.try_for_each(|glob| wildcard::check(text(glob)));
                errors.extend(checked.err().map(|why| format!("spec.{field}[{index}]: {why}")));
            }
        }
        errors
    }

    /// `is_scoped` says that a repository Secret gives this repository to the project.
    pub fn has_source(&self, url: &str, is_scoped: bool) -> bool {
        let url = normalized(url);
        let mut is_allowed = self.item.is_none() || is_scoped;
        for glob in items(self.field("sourceRepos")).iter().map(text) {
            match glob.strip_prefix('!') {
                Some(denied) if wildcard::matches_path(&normalized(denied), &url) => return false,
                Some(_) => is_allowed = true,
                None => is_allowed |= wildcard::matches_path(&normalized(glob), &url),
            }
        }
        is_allowed
    }

    /// The `verify` of its Applications. Argo CD keeps each key under its id, which is the end of its fingerprint.
    pub fn verify(&self, namespace: &str) -> Option<Value> {
        let ids = items(self.field("signatureKeys")).iter().map(|key| text(&key["keyID"]));
        let ids: Vec<_> = ids.map(|id| id.get(id.len().saturating_sub(16)..).unwrap_or(id)).collect();
        let keys = json!({"kind": "ConfigMap", "name": "argocd-gpg-keys-cm", "namespace": namespace, "only": ids});
        (!ids.is_empty()).then(|| json!({"keysFrom": keys, "signed": "tagElseCommit"}))
    }

    pub fn has_source_namespace(&self, namespace: &str) -> bool {
        items(self.field("sourceNamespaces")).iter().map(text).any(|glob| {
            match glob.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
                Some(regex) => wildcard::compile(regex).is_some_and(|regex| regex.is_match(namespace)),
                None => matches(glob, namespace),
            }
        })
    }

    /// The namespaces of this cluster that are destinations, in the form of `Allow::namespaces`.
    fn namespaces(&self, cluster: &Cluster) -> Vec<String> {
        let is_scoped = cluster.project == self.name;
        if self.field("permitOnlyProjectScopedClusters") == true && !is_scoped {
            return Vec::new();
        }
        let mut globs = Vec::new();
        if is_scoped || self.item.is_none() {
            globs.push("*".to_owned());
        }
        for entry in items(self.field("destinations")) {
            let [name, server, namespace] = ["name", "server", "namespace"].map(|key| text(&entry[key]));
            let fits = |glob: &str, value: &str| !value.is_empty() && holds(glob, value);
            if fits(name, &cluster.name) || fits(server, &cluster.server) {
                if namespace.starts_with('!') {
                    globs.push("*".into());
                }
                globs.push(namespace.into());
            } else if name.starts_with('!') || (server.starts_with('!') && namespace.starts_with('!')) {
                return Vec::new();
            } else if server.starts_with('!') {
                globs.push(format!("!{namespace}"));
            }
        }
        globs
    }

    pub fn allow(&self, cluster: &Cluster) -> Allow {
        let whitelist = self.field("namespaceResourceWhitelist");
        let mut allow = Allow {
            set_by: Some(format!("the project {}", self.name)),
            namespaces: Some(self.namespaces(cluster)),
            namespaced_kinds: (!whitelist.is_null()).then(|| kind_globs(whitelist)),
            except_namespaced_kinds: kind_globs(self.field("namespaceResourceBlacklist")),
            cluster_kinds: match self.item {
                Some(_) => kind_globs(self.field("clusterResourceWhitelist")),
                None => kind_globs(&json!([{"group": "*", "kind": "*"}])),
            },
            except_cluster_kinds: kind_globs(self.field("clusterResourceBlacklist")),
        };
        if !cluster.namespaces.is_empty() {
            allow.namespaces = Some(cluster.namespaces.iter().filter(|it| allow.has_namespace(it)).cloned().collect());
            allow.set_by = Some(format!("the project {}, with the Secret of the cluster {},", self.name, cluster.name));
            if !cluster.has_cluster_kinds {
                allow.cluster_kinds.clear();
            }
        }
        allow
    }

    /// `NAMESPACE/NAME` of the account that an Application is synced as.
    pub fn service_account(&self, application: &Item, cluster: &Cluster) -> Option<String> {
        let destination = &application.spec()["destination"]["namespace"];
        let fits = |it: &&Value| {
            matches(text(&it["server"]), &cluster.server) && matches(text(&it["namespace"]), text(destination))
        };
        let account =
            text(&items(self.field("destinationServiceAccounts")).iter().find(fits)?["defaultServiceAccount"]);
        let (namespace, name) =
            account.split_once(':').unwrap_or((text_or(destination, &application.namespace), account));
        Some(format!("{namespace}/{name}"))
    }
}

/// One spelling for each repository, and for each glob of repositories.
pub(super) fn normalized(url: &str) -> String {
    let url = url.trim().to_lowercase();
    let url = url.trim_end_matches('/');
    let url = url.strip_suffix(".git").unwrap_or(url);
    if url.contains('@') && !url.contains("://") {
        return url.replacen(':', "/", 1);
    }
    url.strip_prefix("ssh://").or(url.strip_prefix("oci://")).unwrap_or(url).into()
}
