//! A VirtualKubelet wants what Liqo's own controller would make: an account, its binding and a Deployment.

use std::{collections::BTreeMap, num::NonZeroU16};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::kinds::objects::metadata;
use crate::{
    document::{Quantity, VirtualKubelet},
    model::{DocumentId, Labels},
};

const NAME: &str = "virtual-kubelet";
const RBAC: &str = "rbac.authorization.k8s.io";
const METRICS_PORT: u16 = 8080;

pub(crate) fn manifests(id: &DocumentId, spec: &VirtualKubelet) -> Vec<Value> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME}});
    vec![account, binding(&id.namespace, spec), deployment(id, spec)]
}

fn binding(namespace: &str, spec: &VirtualKubelet) -> Value {
    let hash = hex::encode(&Sha256::digest(&spec.remote_cluster.id)[..3]);
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": format!("liqo-virtual-kubelet-{}-{hash}", spec.remote_cluster.name)},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "liqo-virtual-kubelet-local"},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
    })
}

fn deployment(id: &DocumentId, spec: &VirtualKubelet) -> Value {
    let selector = [
        ("discovery.liqo.io/cluster-id", &*spec.remote_cluster.id),
        ("app.kubernetes.io/name", NAME),
        ("app.kubernetes.io/instance", NAME),
        ("app.kubernetes.io/component", NAME),
        ("app.kubernetes.io/part-of", "liqo"),
        ("app.kubernetes.io/managed-by", "advertisementoperator"),
    ];
    let selector: Labels = selector.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    // Liqo's come last and win, or the pods would miss the selector.
    let labels = spec.extra_labels.clone().into_iter().chain(selector.clone()).collect();
    let of_pods = metadata(&labels, &spec.extra_annotations);
    let mut own = of_pods.clone();
    own["name"] = NAME.into();
    let pod = json!({"serviceAccountName": NAME, "containers": [container(id, spec)]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": own,
        "spec": {"selector": {"matchLabels": selector}, "template": {"metadata": of_pods, "spec": pod}},
    })
}

fn container(id: &DocumentId, spec: &VirtualKubelet) -> Value {
    let mut container = json!({
        "name": NAME,
        "image": spec.image,
        "command": ["/usr/bin/virtual-kubelet"],
        "args": arguments(&id.namespace, spec),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}}],
    });
    for (field, quantities) in [("requests", &spec.resources.requests), ("limits", &spec.resources.limits)] {
        for (name, quantity) in above_zero(quantities) {
            container["resources"][field][name] = quantity.text().into();
        }
    }
    if spec.metrics.enabled {
        let port = metrics_port(id, &spec.metrics.address);
        container["ports"] = json!([{"name": "metrics", "containerPort": port, "protocol": "TCP"}]);
    }
    container
}

fn above_zero(quantities: &BTreeMap<String, Quantity>) -> impl Iterator<Item = (&String, &Quantity)> {
    quantities.iter().filter(|(_, quantity)| quantity.mantissa() != Some(0.0))
}

fn metrics_port(id: &DocumentId, address: &str) -> u16 {
    let port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).map(NonZeroU16::get);
    port.unwrap_or_else(|| {
        tracing::warn!("{id}: spec.metrics.address `{address}` does not end in :PORT, so the port is {METRICS_PORT}");
        METRICS_PORT
    })
}

fn arguments(namespace: &str, spec: &VirtualKubelet) -> Vec<String> {
    let home = &spec.home_cluster;
    let remote = &spec.remote_cluster;
    let mut arguments = vec![
        format!("--foreign-cluster-id={}", remote.id),
        format!("--foreign-cluster-name={}", remote.name),
        format!("--nodename={}", spec.node_name()),
        "--node-ip=$(POD_IP)".into(),
        format!("--tenant-namespace={namespace}"),
        format!("--home-cluster-id={}", home.id),
        format!("--home-cluster-name={}", home.name),
    ];
    arguments.extend(spec.ipam_endpoint.iter().filter(|at| !at.is_empty()).map(|at| format!("--ipam-server={at}")));
    if let Some(class) = spec.storage_classes.iter().find(|class| class.default).or(spec.storage_classes.first()) {
        arguments.extend(["--enable-storage".into(), format!("--remote-real-storage-class-name={}", class.name)]);
    }
    for (flag, map) in [("annotations", &spec.node_extra_annotations), ("labels", &spec.node_extra_labels)] {
        let pairs: Vec<_> = map.iter().map(|(key, value)| format!("{key}={value}")).collect();
        arguments.extend((!pairs.is_empty()).then(|| format!("--node-extra-{flag}={}", pairs.join(","))));
    }
    arguments.extend(spec.extra_args.iter().cloned());
    arguments.push(format!("--metrics-enabled={}", spec.metrics.enabled));
    arguments.extend(spec.metrics.enabled.then(|| format!("--metrics-address={}", spec.metrics.address)));
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DocumentKind;

    const ALWAYS: [&str; 7] = [
        "--foreign-cluster-id=3c4d",
        "--foreign-cluster-name=milan",
        "--nodename=liqo-milan",
        "--node-ip=$(POD_IP)",
        "--tenant-namespace=tenant",
        "--home-cluster-id=1a2b",
        "--home-cluster-name=rome",
    ];

    fn objects(mut spec: Value) -> Vec<Value> {
        spec["image"] = json!("vk:1");
        spec["homeCluster"] = json!({"id": "1a2b", "name": "rome"});
        spec["remoteCluster"] = json!({"id": "3c4d", "name": "milan"});
        let id = DocumentId::new(DocumentKind::VirtualKubelet, Some("tenant"), "any");
        manifests(&id, &serde_json::from_value(spec).unwrap())
    }

    fn container(spec: Value) -> Value {
        objects(spec)[2]["spec"]["template"]["spec"]["containers"][0].clone()
    }

    #[test]
    fn the_least_document_yields_exactly_liqos_three_objects() {
        let labels = json!({
            "discovery.liqo.io/cluster-id": "3c4d", "app.kubernetes.io/name": "virtual-kubelet",
            "app.kubernetes.io/instance": "virtual-kubelet", "app.kubernetes.io/component": "virtual-kubelet",
            "app.kubernetes.io/part-of": "liqo", "app.kubernetes.io/managed-by": "advertisementoperator",
        });
        let pod = json!({"serviceAccountName": "virtual-kubelet", "containers": [{
            "name": "virtual-kubelet", "image": "vk:1", "command": ["/usr/bin/virtual-kubelet"],
            "args": ([&ALWAYS[..], &["--metrics-enabled=false"]].concat()),
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}}],
        }]});
        let expected = [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "virtual-kubelet"}}),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
                "metadata": {"name": "liqo-virtual-kubelet-milan-20bb33"},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "liqo-virtual-kubelet-local"},
                "subjects": [{"kind": "ServiceAccount", "name": "virtual-kubelet", "namespace": "tenant"}],
            }),
            json!({
                "apiVersion": "apps/v1", "kind": "Deployment",
                "metadata": {"name": "virtual-kubelet", "labels": labels},
                "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
            }),
        ];
        assert_eq!(objects(json!({})), expected);
    }

    #[test]
    fn every_argument_has_its_place() {
        let container = container(json!({
            "ipamEndpoint": "ipam:6000", "storageClasses": [{"name": "slow"}, {"name": "fast", "default": true}],
            "nodeExtraLabels": {"z": "1", "a": "2"}, "nodeExtraAnnotations": {"note": "x y"},
            "extraArgs": ["--v", "4"], "metrics": {"enabled": true, "address": "[::1]:5872"},
        }));
        let rest = [
            "--ipam-server=ipam:6000",
            "--enable-storage",
            "--remote-real-storage-class-name=fast",
            "--node-extra-annotations=note=x y",
            "--node-extra-labels=a=2,z=1",
            "--v",
            "4",
            "--metrics-enabled=true",
            "--metrics-address=[::1]:5872",
        ];
        assert_eq!(container["args"], json!([&ALWAYS[..], &rest].concat()));
        assert_eq!(container["ports"], json!([{"name": "metrics", "containerPort": 5872, "protocol": "TCP"}]));
    }

    #[test]
    fn with_no_default_class_the_first_is_used() {
        let container = container(json!({"storageClasses": [{"name": "z"}, {"name": "a"}]}));
        assert_eq!(container["args"][8], "--remote-real-storage-class-name=z");
    }

    #[test]
    fn the_metrics_port_is_8080_unless_the_address_ends_in_another() {
        assert_eq!(container(json!({"metrics": {"enabled": true}}))["args"][8], "--metrics-address=:8080");
        for address in ["", "host", ":http", ":0", ":65536"] {
            let container = container(json!({"metrics": {"enabled": true, "address": address}}));
            assert_eq!(container["ports"][0]["containerPort"], 8080, "{address}");
        }
        assert_eq!(container(json!({"metrics": {"address": ":1"}})), container(json!({})));
    }

    #[test]
    fn zero_quantities_are_left_out() {
        let resources = json!({"requests": {"cpu": 0.5, "memory": "0Mi"}, "limits": {"cpu": 0, "memory": "0.0e3"}});
        assert_eq!(container(json!({"resources": resources}))["resources"], json!({"requests": {"cpu": "0.5"}}));
    }

    #[test]
    fn extras_go_on_the_deployment_and_its_pods_and_never_change_the_selector() {
        let extras = json!({"extraLabels": {"a": "1", "app.kubernetes.io/name": "x"}, "extraAnnotations": {"b": "2"}});
        let deployment = objects(extras).remove(2);
        let selector = objects(json!({}))[2]["spec"]["selector"].clone();
        let mut labels = selector["matchLabels"].clone();
        labels["a"] = json!("1");
        for metadata in [&deployment["metadata"], &deployment["spec"]["template"]["metadata"]] {
            assert_eq!((&metadata["labels"], &metadata["annotations"]), (&labels, &json!({"b": "2"})));
        }
        assert_eq!(deployment["spec"]["selector"], selector);
    }
}
