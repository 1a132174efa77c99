//! A ManagedService wants one Service.

use serde_json::{Value, json};

use crate::{document::ManagedService, model::DocumentId};

pub(crate) fn manifest(id: &DocumentId, service: &ManagedService) -> Value {
    let metadata = &service.template.metadata;
    let mut spec = json!(service.template.spec);
    drop_unset(&mut spec);
    let mut metadata = crate::kinds::objects::metadata(&metadata.labels, &metadata.annotations);
    metadata["name"] = json!(id.name);
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

/// To Kubernetes these all mean "fill it in". Declared, they would make towline the owner of what the server chose.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                drop_unset(item);
            }
        }
        Value::Object(fields) => fields.retain(|name, field| {
            // A label's value may be empty.
            if name != "selector" {
                drop_unset(field);
            }
            !(field.is_null() || *field == "" || *field == 0 || *field == json!([]))
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DocumentKind;

    fn service(template: Value) -> Value {
        let id = DocumentId::new(DocumentKind::ManagedService, Some("monitoring"), "exporter");
        manifest(&id, &serde_json::from_value(json!({"template": template})).unwrap())
    }

    #[test]
    fn the_service_has_the_documents_name_and_exactly_what_the_template_declares() {
        let spec = json!({
            "type": "LoadBalancer", "selector": {"app": "a", "empty": ""}, "clusterIP": "10.0.0.1",
            "clusterIPs": ["10.0.0.1"], "externalIPs": ["10.0.0.2"], "loadBalancerIP": "10.0.0.3",
            "allocateLoadBalancerNodePorts": false, "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}},
            "ports": [{"name": "a", "port": 1, "targetPort": "web"}, {"name": "b", "port": 2, "targetPort": 3}],
        });
        assert_eq!(
            service(json!({"metadata": {"labels": {"a": "1"}, "annotations": {"b": "2"}}, "spec": spec})),
            json!({
                "apiVersion": "v1", "kind": "Service", "spec": spec,
                "metadata": {"name": "exporter", "labels": {"a": "1"}, "annotations": {"b": "2"}},
            })
        );
    }

    #[test]
    fn what_is_left_for_the_server_to_fill_in_is_not_declared() {
        let spec = json!({"clusterIP": "", "clusterIPs": [], "ports": [{"port": 1, "nodePort": 0, "targetPort": 0}]});
        assert_eq!(service(json!({"spec": spec}))["spec"], json!({"ports": [{"port": 1}]}));
    }
}
