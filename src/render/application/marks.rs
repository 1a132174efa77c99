//! What Argo CD adds to rendered objects, and which of them it leaves out.

use std::sync::Arc;

use serde_json::{Value, json};

use super::scope::Scopes;
use crate::{
    document::{Application, ManifestSync, TrackingMethod, loose_glob},
    model::{
        Kind, Object,
        json::{as_map, map_at, remove, text},
        marks::{ApplyRule, PRUNE_ANNOTATION},
    },
    render::RenderContext,
};

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
const LONGEST_LABEL: usize = 63;

/// Makes a Helm hook one of Argo CD's, and adds the tracking mark.
pub(super) fn mark(context: &RenderContext, spec: &ManifestSync, mut object: Arc<Object>) -> Arc<Object> {
    if let Some(hook) = object.rules.hook {
        warn_of_unrun_hook(context, &object);
        Arc::make_mut(&mut object).rules.hook = Some(hook.under_argocd());
    }
    match &spec.application {
        Some(application) if object.kind.as_str() != Kind::CRD => {
            let destination = spec.default_namespace.as_deref().unwrap_or_default();
            tracked(application, &object, object.namespace.as_deref().unwrap_or(destination))
        }
        _ => object,
    }
}

fn warn_of_unrun_hook(context: &RenderContext, object: &Object) {
    let annotations = &object.value()["metadata"]["annotations"];
    let words =
        ["argocd.argoproj.io/hook", "helm.sh/hook"].into_iter().flat_map(|key| text(&annotations[key]).split(','));
    let unrun = ["SyncFail", "PreDelete", "PostDelete", "pre-delete", "post-delete"];
    for word in words.map(str::trim).filter(|word| unrun.contains(word)) {
        let name = format!("{}/{}", object.kind.name(), object.name);
        context.warn(format!("{}: {name} is a {word} hook, which towline does not run here", object.origin));
    }
}

fn tracked(application: &Application, object: &Object, namespace: &str) -> Arc<Object> {
    let mut value = object.value();
    let id = format!(
        "{}:{}/{}:{namespace}/{}",
        application.name,
        object.kind.group(),
        object.kind.name(),
        text(&value["metadata"]["name"])
    );
    if application.tracking_method != TrackingMethod::Label {
        remove(&mut value, "/metadata/annotations", INSTALLATION_ID);
        let annotations = map_at(as_map(&mut value["metadata"]), "annotations");
        annotations.insert(TRACKING_ID.into(), id.into());
        if !application.installation_id.is_empty() {
            annotations.insert(INSTALLATION_ID.into(), application.installation_id.as_str().into());
        }
    }
    if application.tracking_method != TrackingMethod::Annotation {
        let key = application.instance_label_key.as_deref().filter(|key| !key.is_empty()).unwrap_or(INSTANCE_LABEL);
        let mut name = application.name.as_str();
        if application.tracking_method == TrackingMethod::Both {
            name = name[..name.floor_char_boundary(LONGEST_LABEL)].trim_end_matches(['-', '_', '.']);
        }
        map_at(as_map(&mut value["metadata"]), "labels").insert(key.into(), name.into());
    }
    object.with_images_of(&value).into()
}

/// What depends on all the objects, or on the cluster.
pub(super) fn complete(
    context: &RenderContext,
    application: &Application,
    scopes: &Scopes,
    objects: &mut Vec<Arc<Object>>,
) -> Result<(), String> {
    let document = context.document;
    let destination = document.manifest_sync().and_then(|spec| spec.default_namespace.as_deref());
    let mut exclusions = Vec::new();
    for exclusion in &application.exclusions {
        // Compiling a glob is slow, and most are plain names.
        let globs = exclusion.api_groups.iter().filter(|group| group.contains(['*', '?', '[', '{']));
        exclusions.push((exclusion, globs.map(|group| loose_glob(group)).collect::<Result<Vec<_>, _>>()?));
    }
    for object in objects.iter_mut() {
        if object.namespace.is_some() && scopes.is_cluster_wide(&object.kind) {
            *object = tracked(application, object, destination.unwrap_or_default());
        }
        let group = object.kind.group();
        let kind = object.kind.name();
        let is_excluded = exclusions.iter().any(|(exclusion, globs)| {
            let groups = &exclusion.api_groups;
            (groups.is_empty() || groups.iter().any(|it| it == group) || globs.iter().any(|it| it.is_match(group)))
                && (exclusion.kinds.is_empty() || exclusion.kinds.iter().any(|it| it == "*" || it == kind))
        });
        if is_excluded || is_always_excluded(group, kind) {
            context.warn(format!(
                "{}: {kind}/{} is left alone, since Argo CD excludes its kind",
                object.origin, object.name
            ));
            Arc::make_mut(object).rules.apply = ApplyRule::Skip;
        }
    }
    if let (Some(metadata), Some(name)) = (&application.namespace_metadata, destination) {
        let mut value = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        value["metadata"]["name"] = name.into();
        value["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] = "ServerSideApply=true".into();
        value["metadata"]["annotations"][PRUNE_ANNOTATION] = "never".into();
        add_namespace(context, &value, objects)?;
    }
    Ok(())
}

fn is_always_excluded(group: &str, kind: &str) -> bool {
    matches!((group, kind), ("events.k8s.io" | "metrics.k8s.io", _) | ("", "Event") | ("coordination.k8s.io", "Lease"))
}

/// It goes first and is never deleted. A Namespace among the objects outranks it, and it must not hide that there are none.
fn add_namespace(context: &RenderContext, value: &Value, objects: &mut Vec<Arc<Object>>) -> Result<(), String> {
    let namespace = Object::new(value, context.document.item.origin());
    let mut namespace = namespace.map_err(|malformed| format!("managedNamespaceMetadata: {}", malformed.message))?;
    let applied = objects.iter().filter(|object| object.rules.apply != ApplyRule::Skip);
    if let Some(first) = applied.map(|object| object.rules.wave).min()
        && !objects.iter().any(|object| object.kind == namespace.kind && object.name == namespace.name)
    {
        namespace.rules.wave = first;
        objects.insert(0, namespace.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Origin;

    #[test]
    fn the_mark_is_as_the_tracking_method_says() {
        let value = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a", "labels": null}});
        let object = Object::new(&value, Origin { path: "a".into(), position: None }).unwrap();
        let metadata = |application| {
            tracked(&serde_json::from_value(application).unwrap(), &object, "ns").value()["metadata"].take()
        };
        let by_default = metadata(json!({"name": "web", "installationID": "one"}));
        assert_eq!(by_default["annotations"], json!({TRACKING_ID: "web:apps/Deployment:ns/a", INSTALLATION_ID: "one"}));
        let by_label = metadata(json!({"name": "web", "trackingMethod": "label"}));
        assert_eq!(by_label, json!({"name": "a", "labels": {INSTANCE_LABEL: "web"}}));
        let long = format!("{}-b", "a".repeat(62));
        let by_both = metadata(json!({"name": long, "trackingMethod": "annotation+label", "instanceLabelKey": "k"}));
        assert_eq!(by_both["labels"]["k"], long[..62]);
    }
}
