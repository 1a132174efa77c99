//! The clusters that an Application may name as its destination.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::{
    CLUSTER_LABEL, ClusterName, Digest, HOME, Labels,
    json::{secret_value, text},
};

pub(crate) const SECRET_TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
const IN_CLUSTER_NAME: &str = "in-cluster";
const IN_CLUSTER_SERVER: &str = "https://kubernetes.default.svc";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cluster {
    /// These two are as Argo CD knows the cluster.
    pub name: String,
    pub server: String,
    /// Whether one of Argo CD's Secrets defines it. The next five fields are from that Secret.
    pub has_secret: bool,
    pub project: String,
    /// If there are any, only these may be written to.
    pub namespaces: Vec<String>,
    /// With `namespaces`, whether objects that have none may be written too.
    pub has_cluster_kinds: bool,
    pub labels: Labels,
    pub annotations: Labels,
    /// Whether the `clusters` generator lists it. A Cluster of the config that has no Secret can only be named.
    pub is_listed: bool,
    /// The `clusters` of a ManifestSync that goes there, or `None` for home.
    pub selector: Option<Value>,
    /// Why it is not known which cluster this is. It could be home, so nothing may be sent there or taken from home.
    pub unidentified: Option<String>,
}

/// The config's clusters, each with its server's URL. That is empty unless the cluster has answered.
pub(crate) type Configured = BTreeMap<ClusterName, String>;

fn is_same_server(a: &str, b: &str) -> bool {
    !a.is_empty() && a.trim_end_matches('/') == b.trim_end_matches('/')
}

fn strings(map: &Value) -> Labels {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

impl Cluster {
    /// `None` unless it is one of Argo CD's cluster Secrets. The result goes to home until `going_to` is called.
    pub fn from_secret(secret: &Value) -> Option<Self> {
        let metadata = &secret["metadata"];
        if secret["kind"] != "Secret" || metadata["labels"][SECRET_TYPE_LABEL] != "cluster" {
            return None;
        }
        let mut annotations = strings(&metadata["annotations"]);
        // It holds the Secret's credentials.
        annotations.remove(crate::model::marks::LAST_APPLIED);
        let namespaces = secret_value(secret, "namespaces");
        Some(Self {
            name: secret_value(secret, "name"),
            server: secret_value(secret, "server").trim().trim_end_matches('/').into(),
            has_secret: true,
            project: secret_value(secret, "project"),
            namespaces: namespaces.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect(),
            has_cluster_kinds: secret_value(secret, "clusterResources").trim() == "true",
            labels: strings(&metadata["labels"]),
            annotations,
            is_listed: true,
            ..Self::default()
        })
    }

    /// The cluster of the config that this is, as far as that can be told without connecting.
    pub fn among(&self, configured: &Configured) -> Option<ClusterName> {
        if self.server == IN_CLUSTER_SERVER {
            return Some(HOME.into());
        }
        let by_server = configured.iter().find(|(_, server)| is_same_server(server, &self.server));
        let by_name = if self.name == HOME { None } else { configured.get_key_value(self.name.as_str()) };
        by_server.or(by_name).map(|(name, _)| name.clone())
    }

    /// What towline calls a cluster that only a Secret defines.
    pub fn own_name(&self) -> ClusterName {
        let named = if self.name.is_empty() { self.server.trim_start_matches("https://") } else { &self.name };
        let plain = named.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        match plain[..plain.len().min(63)].trim_matches('-') {
            "" | HOME => "argocd-cluster".into(),
            name => name.into(),
        }
    }

    /// Stands for its Secret in a record.
    pub fn key(&self) -> Option<String> {
        self.has_secret.then(|| format!("{:016x}", Digest::of([&self.server]).short()))
    }

    pub fn going_to(self, cluster: &str) -> Self {
        Self { selector: (cluster != HOME).then(|| json!({"matchLabels": {CLUSTER_LABEL: cluster}})), ..self }
    }
}

/// Adds home and the config's clusters to those of the Secrets, which are found first.
pub(crate) fn with_configured(mut clusters: Vec<Cluster>, configured: &Configured, lists_home: bool) -> Vec<Cluster> {
    if !clusters.iter().any(|cluster| cluster.server == IN_CLUSTER_SERVER) {
        let name = IN_CLUSTER_NAME.into();
        let server = IN_CLUSTER_SERVER.into();
        clusters.push(Cluster { name, server, is_listed: lists_home, ..Cluster::default() });
    }
    for (name, server) in configured {
        let server = server.trim_end_matches('/').to_owned();
        let name_or_none = if clusters.iter().any(|it| it.name == **name) { "" } else { name };
        let server_or_none = if clusters.iter().any(|it| it.server == server) { String::new() } else { server };
        let cluster = Cluster { name: name_or_none.into(), server: server_or_none, ..Cluster::default() };
        if !cluster.name.is_empty() || !cluster.server.is_empty() {
            clusters.push(cluster.going_to(name));
        }
    }
    clusters
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn cluster(name: &str, server: &str) -> Cluster {
        let metadata = json!({"labels": {SECRET_TYPE_LABEL: "cluster"}});
        let secret = json!({"kind": "Secret", "metadata": metadata, "stringData": {"name": name, "server": server}});
        Cluster::from_secret(&secret).unwrap()
    }

    #[test]
    fn a_secret_is_a_configured_cluster_by_its_server_or_name_but_never_home_by_name() {
        let configured = Configured::from([(HOME.into(), "https://a/".into()), ("edge".into(), String::new())]);
        assert_eq!(cluster("x", "https://a").among(&configured).as_deref(), Some(HOME));
        assert_eq!(cluster("x", IN_CLUSTER_SERVER).among(&configured).as_deref(), Some(HOME));
        assert_eq!(cluster("edge", "https://b").among(&configured).as_deref(), Some("edge"));
        assert_eq!(cluster("home", "https://b").among(&configured), None);
        assert_eq!(cluster("x", "").among(&configured), None);
        assert_eq!(&*cluster("Prod_EU", "https://b").own_name(), "prod-eu");
        assert_eq!(&*cluster("home", "https://b").own_name(), "argocd-cluster");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_any_secret_gives_a_valid_name_that_is_not_homes(
            name in mutated(&["Prod_EU", "home", "", &"aé".repeat(31)]),
            server in mutated(&["https://a.example:6443/"]),
        ) {
            let own = cluster(&name, &server).own_name();
            prop_assert!(crate::model::names::dns_label(&own).is_ok() && &*own != HOME);
        }
    }
}
