//! Turning the planners' planned actions into differences, by dry runs.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use serde_json::Value;

use super::{changes::PlannedChange, mask};
use crate::{
    cluster::{self, DryRun},
    kinds::{self, DiffContext},
    model::{
        Action, Apply, Cause, ClusterName, Difference, Kind, ObjectId, RecordName, Role,
        json::remove,
        marks::{
            HOOK_ANNOTATION, HOOK_RUN_ANNOTATION, OBJECT_ANNOTATION, OWNER_LABEL, PRUNE_ANNOTATION, RECORD_ANNOTATION,
        },
    },
    plan::PlannedAction,
};

const AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct Preview {
    pub differences: Vec<(RecordName, ClusterName, Difference)>,
    /// Each field whose generated value is kept.
    pub kept: BTreeSet<(RecordName, ClusterName, String)>,
    pub paused: BTreeSet<RecordName>,
    /// Why the differences of a document on a cluster would not be applied at once.
    pub waits: BTreeMap<(RecordName, ClusterName), String>,
    pub errors: Vec<String>,
    /// The objects whose dry runs are among the `errors`.
    pub unchecked: BTreeSet<ObjectId>,
}

impl Preview {
    pub fn sort(&mut self) {
        self.differences.sort_by(|a, b| (&a.0, &a.1, a.2.action, &a.2.id).cmp(&(&b.0, &b.1, b.2.action, &b.2.id)));
    }
}

impl PlannedChange {
    /// The kind that the change defines, if it applies a CRD.
    fn defined_kind(&self) -> Option<&Kind> {
        let PlannedAction::Apply(apply, _) = &self.planned else { return None };
        let Role::Definition(kind) = &apply.object.role else { return None };
        Some(kind)
    }
}

pub(crate) async fn compare(changes: Vec<PlannedChange>, preview: &mut Preview) {
    // CRDs come first, since an object that only a changed CRD allows is no error.
    let (definitions, others): (Vec<_>, Vec<_>) =
        changes.into_iter().partition(|change| change.defined_kind().is_some());
    let mut redefined = BTreeSet::new();
    for batch in [definitions, others] {
        // A closure inside the stream would keep this future from being `Send`. The boxes keep a long list small.
        let dry_runs: Vec<_> =
            batch.iter().map(|change| async { Box::pin(differences(change, &redefined)).await }).collect();
        let results: Vec<_> = futures::stream::iter(dry_runs).buffered(AT_ONCE).collect().await;
        for (change, result) in batch.iter().zip(results) {
            let PlannedChange { record, cluster, .. } = change;
            if matches!(change.planned, PlannedAction::Paused) {
                preview.paused.insert(record.clone());
            }
            if let PlannedAction::Keep(fields) = &change.planned {
                preview.kept.extend(fields.iter().map(|field| (record.clone(), cluster.clone(), field.clone())));
            }
            if let (PlannedAction::Apply(apply, _), Err(_)) = (&change.planned, &result) {
                preview.unchecked.insert(apply.id.clone());
            }
            match result {
                Ok(found) => {
                    if !found.is_empty()
                        && let Some(kind) = change.defined_kind()
                    {
                        redefined.insert((cluster.clone(), kind.clone()));
                    }
                    for difference in found {
                        preview.differences.push((record.clone(), cluster.clone(), difference));
                    }
                }
                Err(error) if &**cluster == crate::model::HOME => preview.errors.push(error),
                Err(error) => preview.errors.push(format!("cluster {cluster}: {error}")),
            }
        }
    }
}

async fn differences(
    change: &PlannedChange,
    redefined: &BTreeSet<(ClusterName, Kind)>,
) -> Result<Vec<Difference>, String> {
    match (&change.planned, &change.controller) {
        (PlannedAction::Apply(apply, _), Some((render_result, status, is_new))) => {
            let PlannedChange { api, env, record, .. } = change;
            kinds::diff(&DiffContext { api, env, record, apply, render_result, status, is_new: *is_new }).await
        }
        (PlannedAction::Apply(apply, is_defined), None) => {
            let is_redefined = *is_defined && redefined.contains(&(change.cluster.clone(), apply.id.kind.clone()));
            let dry_run = cluster::dry_run(&change.api, apply).await.map_err(|error| error.to_string());
            let difference = dry_run.and_then(|dry_run| describe(apply, dry_run, is_redefined));
            difference.map(Vec::from_iter).map_err(|why| format!("{}: {}: {why}", apply.object.origin, apply.id))
        }
        (PlannedAction::Unserved(id, object), _) => {
            let (_, after) = mask::both(object, Value::Null, object.value());
            let note = Some("not checked, since its CRD is new".into());
            Ok(vec![Difference { after, ..Difference::new(id.clone(), Action::Create, note) }])
        }
        (PlannedAction::Certain(difference), _) => Ok(vec![difference.clone()]),
        (PlannedAction::Paused | PlannedAction::Keep(_), _) => Ok(Vec::new()),
        (PlannedAction::Error(error), _) => Err(error.clone()),
    }
}

/// Takes towline's label and annotations off, and gives the record that they name.
fn unmark(object: &mut Value) -> Option<Value> {
    let label = remove(object, "/metadata/labels", OWNER_LABEL);
    let record = remove(object, "/metadata/annotations", RECORD_ANNOTATION);
    remove(object, "/metadata/annotations", HOOK_ANNOTATION);
    remove(object, "/metadata/annotations", HOOK_RUN_ANNOTATION);
    remove(object, "/metadata/annotations", OBJECT_ANNOTATION);
    remove(object, "/metadata", "uid");
    for map in ["labels", "annotations"] {
        if object["metadata"][map].as_object().is_some_and(|map| map.is_empty()) {
            remove(object, "/metadata", map);
        }
    }
    label.and(record)
}

fn describe(
    apply: &Apply,
    DryRun { mut action, mut before, mut after, api_error }: DryRun,
    is_redefined: bool,
) -> Result<Option<Difference>, String> {
    // A Namespace that is adopted for `managedNamespaceMetadata` gains this, and that is no change to it.
    let is_adopted = action != Action::Create && before["metadata"]["labels"][OWNER_LABEL].is_null();
    if is_adopted && apply.id.kind.as_str() == Kind::NAMESPACE {
        remove(&mut before, "/metadata/annotations", PRUNE_ANNOTATION);
        remove(&mut after, "/metadata/annotations", PRUNE_ANNOTATION);
    }
    let owner = unmark(&mut before);
    unmark(&mut after);
    let mut notes = Vec::new();
    match api_error {
        Some(error) if error.cause == Cause::Refused && is_redefined => {
            notes.push("not checked, since its CRD changes too".into())
        }
        Some(error) if error.cause == Cause::Immutable => {
            return Err(format!(
                "{error}; to delete and create it again, add the annotation towline.dev/apply: recreate"
            ));
        }
        Some(error) => return Err(error.to_string()),
        None => {}
    }
    if action == Action::Recreate
        && apply.id.kind.is_protected()
        && apply.object.rules.prune != crate::model::marks::PruneRule::Allow
    {
        action = Action::Hold;
        notes.push("it must be deleted and created again, which loses data".into());
    }
    if apply.hook.is_some() && matches!(action, Action::Create | Action::Recreate) {
        notes.push("this hook runs".into());
    }
    match owner.as_ref().and_then(Value::as_str) {
        None if action != Action::Create => notes.push("it exists already, and is adopted".into()),
        Some(other) if other != apply.owner.record.as_str() => notes.push(format!("it moves here from {other}")),
        _ => {}
    }
    if before == after && notes.is_empty() {
        return Ok(None);
    }
    let (before, after) = mask::both(&apply.object, before, after);
    Ok(Some(Difference {
        before,
        after,
        ..Difference::new(apply.id.clone(), action, (!notes.is_empty()).then(|| notes.join("; ")))
    }))
}
