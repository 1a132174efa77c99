//! The objects that run towline in a cluster: the kustomization in `config/`, fitted to one config. No I/O.

mod credentials;

use serde_json::{Value, json};

use crate::{
    model::json::{items, text},
    yaml,
};
pub(crate) use credentials::{MOUNT, Origin, Packed};

/// The manifests, in the order of `config/kustomization.yaml`, which is one that kubectl can apply.
const FILES: [&str; 6] = [
    include_str!("../../config/namespace.yaml"),
    include_str!("../../config/crd.yaml"),
    include_str!("../../config/rbac.yaml"),
    include_str!("../../config/cluster-admin.yaml"),
    include_str!("../../config/configmap.yaml"),
    include_str!("../../config/deployment.yaml"),
];
/// The namespace that the files in `config/` name.
pub(crate) const NAMESPACE: &str = "towline";
const WEBHOOK_PORT: u16 = 8081;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rights {
    ClusterAdmin,
    /// Only towline's own records, Leases and Events. The user grants the rest.
    OwnNeeds,
}

pub(crate) struct Installation<'a> {
    pub namespace: &'a str,
    pub image: &'a str,
    pub rights: Rights,
    pub config: &'a Packed,
}

impl Installation<'_> {
    pub fn objects(&self) -> Vec<Value> {
        let documents = FILES.iter().flat_map(|file| yaml::read(file.as_bytes()));
        documents
            .map(|document| document.expect("the manifests in the source are valid YAML").value)
            .filter(|object| self.rights == Rights::ClusterAdmin || object["roleRef"]["name"] != "cluster-admin")
            .map(|object| self.configure(self.relocate(object)))
            .collect()
    }

    /// What lies outside the namespace is named after it, so that a second installation takes nothing from the first.
    fn relocate(&self, mut object: Value) -> Value {
        if self.namespace == NAMESPACE {
            return object;
        }
        let qualify = |name: &mut Value| *name = format!("{}:{}", text(name), self.namespace).into();
        if object["kind"] == "Namespace" {
            object["metadata"]["name"] = self.namespace.into();
        } else if object["metadata"]["namespace"] == NAMESPACE {
            object["metadata"]["namespace"] = self.namespace.into();
        } else if object["kind"] != "CustomResourceDefinition" {
            qualify(&mut object["metadata"]["name"]);
            if let Some(role) = object.pointer_mut("/roleRef/name")
                && *role != "cluster-admin"
            {
                qualify(role);
            }
        }
        if let Some(namespace) = object.pointer_mut("/subjects/0/namespace") {
            *namespace = self.namespace.into();
        }
        object
    }

    fn configure(&self, mut object: Value) -> Value {
        match text(&object["kind"]) {
            "ConfigMap" => object["data"]["config.yaml"] = stream(&self.config.documents).into(),
            "Deployment" => self.configure_pod(&mut object["spec"]["template"]["spec"]),
            "Service" if self.takes_webhooks() => {
                let port = json!({"name": "webhook", "port": WEBHOOK_PORT, "targetPort": "webhook"});
                append(&mut object["spec"]["ports"], [port]);
            }
            _ => {}
        }
        object
    }

    fn configure_pod(&self, pod: &mut Value) {
        // The pod then waits for the Secret, and does not crash for want of it.
        pod["volumes"][0]["secret"]["optional"] = self.config.secret.is_empty().into();
        let container = &mut pod["containers"][0];
        container["image"] = self.image.into();
        if self.takes_webhooks() {
            append(&mut container["args"], ["--webhook-listen".into(), format!("0.0.0.0:{WEBHOOK_PORT}").into()]);
            append(&mut container["ports"], [json!({"name": "webhook", "containerPort": WEBHOOK_PORT})]);
        }
    }

    fn takes_webhooks(&self) -> bool {
        self.config.documents.iter().any(|document| document["spec"]["webhookSecretFile"].is_string())
    }
}

fn append(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    *list = items(list).iter().cloned().chain(more).collect();
}

pub(crate) fn stream(documents: &[Value]) -> String {
    documents.iter().map(yaml::write).collect::<Vec<_>>().join("---\n")
}
