//! One Application, from the template and a row.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Set,
    generators::KINDS,
    git::parse,
    parameters::{Filler, Row},
};
use crate::model::json::{as_map, items, map_at};

const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

/// The generator's own template, completed by the set's.
pub(super) fn template(spec: &Value, generator: &Value) -> Value {
    let own = KINDS.iter().map(|kind| &generator[kind]["template"]).find(|it| !it.is_null());
    let mut template = own.cloned().unwrap_or_default();
    complete(&mut template, &spec["template"]);
    template
}

fn complete(own: &mut Value, base: &Value) {
    match (own, base) {
        (Value::Object(own), Value::Object(base)) => {
            for (key, value) in base {
                let field = own.entry(key.clone()).or_insert(Value::Null);
                // To Argo CD it is one opaque value.
                if key != "valuesObject" || field.is_null() {
                    complete(field, value);
                }
            }
        }
        (own, _) if own.is_null() || *own == "" || *own == false || *own == 0 || *own == json!([]) => {
            *own = base.clone()
        }
        _ => {}
    }
}

/// An error comes with its field.
pub(super) fn make(set: &Set, template: &Value, filler: &Filler, row: &Row) -> Result<Value, (String, String)> {
    let scope = filler.scope(row);
    let mut application = scope.value(template).map_err(|(field, why)| (format!("spec.template{field}"), why))?;
    let preserves = set.spec["syncPolicy"]["preserveResourcesOnDeletion"] == true;
    if !preserves && items(&application["metadata"]["finalizers"]).is_empty() {
        map_at(as_map(&mut application), "metadata").insert("finalizers".into(), json!([FINALIZER]));
    }
    if let Some(source) = set.spec["templatePatch"].as_str() {
        let patch = scope.text(source).and_then(|text| parse(text.as_bytes(), filler));
        patch.and_then(|it| patch_with(&mut application, it)).map_err(|why| ("spec.templatePatch".into(), why))?;
    }
    let fields = as_map(&mut application);
    fields.extend([("apiVersion".into(), "argoproj.io/v1alpha1".into()), ("kind".into(), "Application".into())]);
    map_at(fields, "metadata").insert("namespace".into(), set.namespace.into());
    drop_empty_strings(map_at(fields, "spec"));
    Ok(application)
}

/// A template can only leave a field out by making it empty.
fn drop_empty_strings(spec: &mut Row) {
    for (key, value) in spec {
        let parts = match (key.as_str(), value) {
            ("sources", Value::Array(sources)) => sources.as_mut_slice(),
            ("source" | "destination", part) => std::slice::from_mut(part),
            _ => continue,
        };
        for part in parts.iter_mut().filter_map(Value::as_object_mut) {
            part.retain(|_, value| *value != "");
        }
    }
}

/// A strategic merge, in which the only list that is merged is `finalizers`. The project cannot be changed.
fn patch_with(application: &mut Value, patch: Value) -> Result<(), String> {
    let mut patch = match patch {
        Value::Null => return Ok(()),
        Value::Object(patch) => patch,
        _ => return Err("it must give a map, such as `spec: {…}`".into()),
    };
    for (key, part) in &patch {
        if ["metadata", "spec"].contains(&key.as_str()) && !part.is_object() && !part.is_null() {
            return Err(format!("its `{key}` must be a map"));
        }
    }
    if let Some(Value::Array(finalizers)) = patch.get_mut("metadata").and_then(|it| it.get_mut("finalizers")) {
        let known = items(&application["metadata"]["finalizers"]);
        let patched: HashSet<&Value> = finalizers.iter().collect();
        let missing = Vec::from_iter(known.iter().filter(|it| !patched.contains(it)).cloned());
        finalizers.extend(missing);
    }
    let project = application["spec"].get("project").cloned();
    merge(as_map(application), patch)?;
    let spec = map_at(as_map(application), "spec");
    spec.remove("project");
    spec.extend(project.map(|project| ("project".into(), project)));
    Ok(())
}

fn merge(target: &mut Row, patch: Row) -> Result<(), String> {
    for (key, value) in patch {
        if ["$patch", "$retainKeys", "$setElementOrder", "$deleteFromPrimitiveList"]
            .iter()
            .any(|it| key.starts_with(it))
        {
            return Err(format!("towline does not obey `{key}`; set a field to null to remove it"));
        }
        match value {
            Value::Null => drop(target.remove(&key)),
            Value::Object(inner) => merge(map_at(target, &key), inner)?,
            other => drop(target.insert(key, other)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pass over one list for each item of the other would take a minute.
    #[test]
    fn two_long_lists_of_finalizers_are_merged() {
        let from = |first: usize| {
            let finalizers = Vec::from_iter((first..first + 50_000).map(|number| number.to_string()));
            json!({"metadata": {"finalizers": finalizers}})
        };
        let mut application = from(0);
        patch_with(&mut application, from(40_000)).unwrap();
        assert_eq!(items(&application["metadata"]["finalizers"]).len(), 90_000);
    }
}
