//! The kind that keeps one Service on many clusters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Diagnostics, common::with_common_fields};
use crate::model::{Destination, Labels, Selector, names};

with_common_fields! {
    /// Keeps one Service, with the document's name and namespace, on many clusters.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub(crate) struct ManagedService {
        /// `{}` is every cluster. Default: the home cluster alone.
        pub(super) clusters: Option<Selector>,
        pub template: Template,
    }
    paused: "Change and delete nothing.",
    depends_on: "Documents that must be Ready before a new version is applied.",
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Template {
    #[serde(default)]
    pub metadata: TemplateMetadata,
    pub spec: ServiceSpec,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TemplateMetadata {
    pub labels: Labels,
    pub annotations: Labels,
}

/// That of Kubernetes. Its enums are strings here, since they may hold a cluster's variables.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ServiceSpec {
    r#type: Option<String>,
    selector: Option<Labels>,
    ports: Option<Vec<Port>>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<String>,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Option<Vec<String>>,
    #[serde(rename = "externalIPs")]
    external_ips: Option<Vec<String>>,
    external_name: Option<String>,
    external_traffic_policy: Option<String>,
    internal_traffic_policy: Option<String>,
    traffic_distribution: Option<String>,
    health_check_node_port: Option<u32>,
    ip_families: Option<Vec<String>>,
    ip_family_policy: Option<String>,
    allocate_load_balancer_node_ports: Option<bool>,
    load_balancer_class: Option<String>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: Option<String>,
    load_balancer_source_ranges: Option<Vec<String>>,
    publish_not_ready_addresses: Option<bool>,
    session_affinity: Option<String>,
    session_affinity_config: Option<SessionAffinity>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Port {
    name: Option<String>,
    port: u32,
    protocol: Option<String>,
    app_protocol: Option<String>,
    target_port: Option<TargetPort>,
    node_port: Option<u32>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "it must be a port's number or name")]
enum TargetPort {
    Number(u16),
    Name(String),
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SessionAffinity {
    #[serde(rename = "clientIP")]
    client_ip: Option<ClientIp>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ClientIp {
    timeout_seconds: Option<u32>,
}

/// What a variable stands for until a cluster is known. The value is checked again then.
fn is_unreplaced_variable(word: &str) -> bool {
    *word == *Destination::any().name
}

fn check_choice(diagnostics: &mut Diagnostics, field: &str, value: Option<&str>, known: &[&str]) {
    if let Some(word) = value.filter(|word| !word.is_empty() && !is_unreplaced_variable(word) && !known.contains(word))
    {
        diagnostics.note(field, Err(format!("unknown value `{word}`; {}", names::suggest(word, known))));
    }
}

impl Check for ManagedService {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("clusters", self.clusters.as_ref().map_or(Ok(()), Selector::check));
        let TemplateMetadata { labels, annotations } = &self.template.metadata;
        diagnostics.labels("template/metadata/labels", labels);
        diagnostics.annotations("template/metadata/annotations", annotations);
        diagnostics.within("template/spec", |diagnostics| self.template.spec.check(diagnostics));
    }
}

impl Check for ServiceSpec {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let choices: [(_, _, &[_]); 5] = [
            ("type", &self.r#type, &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]),
            ("externalTrafficPolicy", &self.external_traffic_policy, &["Cluster", "Local"]),
            ("internalTrafficPolicy", &self.internal_traffic_policy, &["Cluster", "Local"]),
            ("ipFamilyPolicy", &self.ip_family_policy, &["SingleStack", "PreferDualStack", "RequireDualStack"]),
            ("sessionAffinity", &self.session_affinity, &["None", "ClientIP"]),
        ];
        for (field, value, known) in choices {
            check_choice(diagnostics, field, value.as_deref(), known);
        }
        if let Some(selector) = &self.selector {
            diagnostics.labels("selector", selector);
        }

        let ports = self.ports.as_deref().unwrap_or_default();
        let addresses = self.cluster_ip.iter().chain(self.cluster_ips.iter().flatten());
        let needs_none =
            addresses.chain(&self.r#type).any(|v| v == "None" || v == "ExternalName" || is_unreplaced_variable(v));
        diagnostics.require("ports", needs_none || !ports.is_empty(), "give at least one, or set `clusterIP: None`");
        for (index, port) in ports.iter().enumerate() {
            diagnostics.within(&format!("ports/{index}"), |diagnostics| {
                port.check(diagnostics);
                let name = port.name.as_deref().unwrap_or_default();
                diagnostics.require("", ports.len() == 1 || !name.is_empty(), "each of several ports needs a `name`");
                let is_repeated = !name.is_empty() && ports[..index].iter().any(|other| other.name == port.name);
                diagnostics.require("name", !is_repeated, "an earlier port has this name; rename one");
            });
        }
    }
}

impl Check for Port {
    fn check(&self, diagnostics: &mut Diagnostics) {
        const RANGE: &str = "it must be from 1 to 65535";
        diagnostics.require("port", (1..=65535).contains(&self.port), RANGE);
        diagnostics.require("nodePort", self.node_port.is_none_or(|port| port <= 65535), RANGE);
        let name = self.name.as_deref().filter(|name| !name.is_empty());
        diagnostics.note("name", name.map_or(Ok(()), names::dns_label));
        check_choice(diagnostics, "protocol", self.protocol.as_deref(), &["TCP", "UDP", "SCTP"]);
    }
}

#[cfg(test)]
mod tests {
    use crate::document::parse_documents;

    fn diagnostics(service: &str) -> Vec<String> {
        let head = "apiVersion: towline.dev/v1alpha1\nkind: ManagedService\nmetadata: {name: a}\n";
        let text = format!("{head}spec:\n  template:\n    spec: {service}\n");
        let diagnostics = parse_documents("a.yaml", text.as_bytes()).remove(0).read.err();
        diagnostics.iter().flatten().map(ToString::to_string).collect()
    }

    #[test]
    fn a_bad_service_is_refused_at_its_line() {
        for (service, expected) in [
            ("{port: 80}", "unknown field `port`; did you mean `ports`?"),
            ("{}", "ports: give at least one"),
            ("{ports: [{port: 0}]}", "ports[0].port: it must be from 1 to 65535"),
            ("{ports: [{port: 80, nodePort: 70000}]}", "nodePort: it must be from 1 to 65535"),
            ("{ports: [{port: 80, targetPort: -1}]}", "it must be a port's number or name"),
            ("{ports: [{port: 80, protocol: tcp}]}", "did you mean `TCP`?"),
            ("{ports: [{port: 80, name: a}, {port: 81}]}", "ports[1]: each of several ports needs a `name`"),
            ("{ports: [{port: 80, name: a}, {port: 81, name: a}]}", "an earlier port has this name"),
            ("{ports: [{port: 80}], type: Nodeport}", "did you mean `NodePort`?"),
            ("{ports: [{port: 80}], selector: {a: b c}}", "`b c` must be at most 63"),
        ] {
            let diagnostics = diagnostics(service);
            assert!(
                matches!(&diagnostics[..], [one] if one.starts_with("a.yaml:6:") && one.contains(expected)),
                "{diagnostics:?}"
            );
        }
    }

    #[test]
    fn services_without_ports_and_values_with_variables_pass() {
        for service in [
            "{clusterIP: None}",
            "{type: ExternalName, externalName: example.com}",
            "{type: '${towline.cluster.labels.type}', selector: {a: '${towline.cluster.name}'}, ports: [{port: 1}]}",
        ] {
            assert_eq!(diagnostics(service), [""; 0]);
        }
    }
}
