//! Flux Operator's ResourceSet, with static inputs, as a ManifestSync that holds its objects.

use std::{cell::Cell, collections::BTreeSet};

use serde_json::{Map, Value, json};

use super::{
    draft::Draft,
    is_own_group,
    template::{self, Scope},
    tree::document_id,
};
use crate::{
    import::template::{Data, Engine},
    model::{
        Secrets,
        json::{items, text},
    },
};

pub(super) const GROUP: &str = "fluxcd.controlplane.io";

pub(super) fn translate(draft: &mut Draft) {
    let item = draft.item;
    match manifests(item.spec(), item.object.secrets()) {
        Ok(manifests) => draft.spec["manifests"] = manifests,
        Err((field, why)) => draft.refuse(&field, &why),
    }
    draft.awaits_children = item.spec()["wait"] == true;
    if !draft.awaits_children {
        draft.spec["wait"] = json!(false);
    }
    if item.has_mark("fluxcd.controlplane.io/reconcile", "disabled") {
        draft.spec["paused"] = json!(true);
    }
    for (index, other) in items(&item.spec()["dependsOn"]).iter().enumerate() {
        let kind = text(&other["kind"]);
        let name = text(&other["name"]);
        let is_flux = |group: Option<&str>| group.is_some_and(is_own_group);
        let is_own_kind = is_flux(text(&other["apiVersion"]).split('/').next());
        if let Some(id) = document_id(kind, item.namespace_of(other), name)
            && is_own_kind
        {
            draft.depends_on.push(id);
        } else if is_own_kind || kind == "CustomResourceDefinition" {
            // An object whose kind is missing is tried again, which is all that waiting for the CRD would do.
            draft.remarks.push(format!("it does not wait for {kind}/{name}"));
        } else {
            let why =
                "towline waits only for a Kustomization, a HelmRelease or a ResourceSet; name the one that applies it";
            draft.refuse(&format!("spec.dependsOn[{index}]"), why);
        }
    }
    draft.common_fields("resourceset.fluxcd.controlplane.io");
}

/// An error comes with its field.
fn manifests(spec: &Value, secrets: &Secrets) -> Result<Value, (String, String)> {
    let none = [json!({})];
    let inputs = Some(items(&spec["inputs"])).filter(|inputs| !inputs.is_empty()).unwrap_or(&none);
    if !items(&spec["inputsFrom"]).is_empty() {
        // That is refused already, and the inputs that it would bring are no further mistake.
        return Ok(json!([]));
    }
    let work = Cell::new(0);
    let engine = Engine::for_resource_set(secrets);
    let scope = |input: &Value| Scope {
        inputs: Data::new(input.as_object().unwrap_or(&Map::new()), &[]),
        engine: &engine,
        work: &work,
    };
    let inputs: Vec<_> = inputs.iter().map(scope).collect();
    let mut rendered = Vec::new();
    for (index, resource) in items(&spec["resources"]).iter().enumerate() {
        let field = format!("spec.resources[{index}]");
        for input in &inputs {
            rendered.push((field.clone(), template::value(resource, input).map_err(|why| (field.clone(), why))?));
        }
    }
    let field = "spec.resourcesTemplate";
    for input in &inputs {
        let objects =
            template::documents(text(&spec["resourcesTemplate"]), input).map_err(|why| (field.into(), why))?;
        rendered.extend(objects.into_iter().map(|object| (field.to_owned(), object)));
    }
    let mut seen = BTreeSet::new();
    let mut manifests = Vec::new();
    for (field, mut object) in rendered {
        let metadata = &object["metadata"];
        let is_off = metadata["annotations"]["fluxcd.controlplane.io/reconcile"] == "disabled";
        let identity = json!([object["apiVersion"], object["kind"], metadata["namespace"], metadata["name"]]);
        if !is_off && seen.insert(identity.to_string()) {
            translate_marks(&mut object).map_err(|why| (field, why))?;
            manifests.push(object);
        }
    }
    let manifests = Value::Array(manifests);
    if secrets.in_new_keys(spec, &manifests).iter().any(|key| !text(&spec["resourcesTemplate"]).contains(key)) {
        let why = "a secret becomes the key of a map, where it could not be masked; write that key in `resources`";
        return Err(("spec.inputs".into(), why.into()));
    }
    Ok(manifests)
}

/// Adds kustomize-controller's marks, which towline reads, for those of the operator's that mean the same.
fn translate_marks(object: &mut Value) -> Result<(), String> {
    let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) else {
        return Ok(());
    };
    for (key, value) in annotations.clone() {
        match key.strip_prefix("fluxcd.controlplane.io/") {
            Some(mark @ ("prune" | "force" | "ssa")) => {
                annotations.insert(format!("kustomize.toolkit.fluxcd.io/{mark}"), value);
            }
            Some(mark) if !mark.starts_with("reconcile") => {
                return Err(format!("towline does not obey the annotation {key}; remove it"));
            }
            _ => {}
        }
    }
    Ok(())
}
