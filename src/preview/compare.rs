//! Turning what keepers foresee into differences, by dry runs.

use std::{collections::BTreeSet, sync::Arc};

use futures::StreamExt;
use serde_json::Value;

use super::mask;
use crate::{
    applier::Rendition,
    build::Build,
    cluster::{self, Api, Rehearsal},
    model::{
        Action, Apply, Cause, ClusterName, Difference, Kind, RecordName, Role,
        json::remove,
        marks::{HOOK_ANNOTATION, OBJECT_ANNOTATION, OWNER_LABEL, RECORD_ANNOTATION},
    },
    plan::Foreseen,
    render::Workshop,
    steward::{self, Bulletin},
};

const AT_ONCE: usize = 16;

/// One thing that a document would do on a cluster.
pub(crate) struct Prospect {
    pub record: RecordName,
    pub cluster: ClusterName,
    pub api: Api,
    pub workshop: Arc<Workshop>,
    pub foreseen: Foreseen,
    /// For a stand-in: what its steward was shown and says, and whether that version is new to it.
    pub steward: Option<(Arc<Rendition>, Bulletin, bool)>,
}

#[derive(Default)]
pub(crate) struct Preview {
    pub differences: Vec<(RecordName, ClusterName, Difference)>,
    pub paused: BTreeSet<RecordName>,
    pub errors: Vec<String>,
}

pub(crate) async fn compare(prospects: Vec<Prospect>, preview: &mut Preview) {
    // First, since an object that only a changed CRD allows is no error.
    let defines = |prospect: &Prospect| match &prospect.foreseen {
        Foreseen::Apply(apply, _) => {
            if let Role::Definition(kind) = &apply.object.role {
                Some(kind.clone())
            } else {
                None
            }
        }
        _ => None,
    };
    let (definitions, others): (Vec<_>, Vec<_>) =
        prospects.into_iter().partition(|prospect| defines(prospect).is_some());
    let mut redefined = BTreeSet::new();
    for batch in [definitions, others] {
        let results: Vec<_> = futures::stream::iter(&batch)
            .map(|prospect| differences(prospect, &redefined))
            .buffered(AT_ONCE)
            .collect()
            .await;
        for (prospect, result) in batch.iter().zip(results) {
            let (record, cluster) = (&prospect.record, &prospect.cluster);
            preview.paused.extend(matches!(prospect.foreseen, Foreseen::Paused).then(|| record.clone()));
            let found = result.unwrap_or_else(|error| {
                preview.errors.push(if &**cluster == crate::model::HOME {
                    error
                } else {
                    format!("cluster {cluster}: {error}")
                });
                Vec::new()
            });
            redefined.extend(defines(prospect).filter(|_| !found.is_empty()).map(|kind| (cluster.clone(), kind)));
            preview
                .differences
                .extend(found.into_iter().map(|difference| (record.clone(), cluster.clone(), difference)));
        }
    }
}

async fn differences(
    prospect: &Prospect,
    redefined: &BTreeSet<(ClusterName, Kind)>,
) -> Result<Vec<Difference>, String> {
    match (&prospect.foreseen, &prospect.steward) {
        (Foreseen::Apply(..), Some((rendition, ..))) if rendition.hydrated().is_some() => {
            steward::foresee_hydration(&prospect.workshop, rendition).await
        }
        (Foreseen::Apply(apply, _), Some((rendition, bulletin, is_new))) => {
            if let Some(build) = Build::of(rendition) {
                return steward::foresee_build(&build, &rendition.document).await;
            }
            let mut found = steward::foresee(&prospect.api, &prospect.record, &rendition.document, bulletin).await?;
            let action = if apply.live.is_none() { Action::Create } else { Action::Change };
            if *is_new && rendition.wanted.objects.len() == 1 && (found.is_empty() || action == Action::Create) {
                found.retain(|difference| difference.id != apply.id);
                let note = (action == Action::Change).then(|| "its spec changes, and no member does yet".into());
                let after = if action == Action::Create { apply.object.value() } else { Value::Null };
                found.insert(0, Difference { after, ..Difference::new(apply.id.clone(), action, note) });
            }
            Ok(found)
        }
        (Foreseen::Apply(apply, is_defined), None) => {
            let is_redefined = *is_defined && redefined.contains(&(prospect.cluster.clone(), apply.id.kind.clone()));
            let rehearsal = cluster::rehearse(&prospect.api, apply).await.map_err(|refusal| refusal.to_string());
            let difference = rehearsal.and_then(|rehearsal| describe(apply, rehearsal, is_redefined));
            difference.map(Vec::from_iter).map_err(|why| format!("{}: {}: {why}", apply.object.origin, apply.id))
        }
        (Foreseen::Unserved(id, object), _) => {
            let (_, after) = mask::both(object, Value::Null, object.value());
            let note = Some("not checked, since its CRD is new".into());
            Ok(vec![Difference { after, ..Difference::new(id.clone(), Action::Create, note) }])
        }
        (Foreseen::Certain(difference), _) => Ok(vec![difference.clone()]),
        (Foreseen::Paused, _) => Ok(Vec::new()),
        (Foreseen::Error(error), _) => Err(error.clone()),
    }
}

/// Takes the marks off, and gives the record that they name.
fn unmark(object: &mut Value) -> Option<Value> {
    let (label, record) =
        (remove(object, "/metadata/labels", OWNER_LABEL), remove(object, "/metadata/annotations", RECORD_ANNOTATION));
    remove(object, "/metadata/annotations", HOOK_ANNOTATION);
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
    Rehearsal { mut action, mut before, mut after, refusal }: Rehearsal,
    is_redefined: bool,
) -> Result<Option<Difference>, String> {
    let (owner, _) = (unmark(&mut before), unmark(&mut after));
    let mut notes = Vec::new();
    match refusal {
        Some(refusal) if refusal.cause == Cause::Refused && is_redefined => {
            notes.push("not checked, since its CRD changes too".into())
        }
        Some(refusal) if refusal.cause == Cause::Immutable => {
            return Err(format!(
                "{refusal}; to delete and create it again, add the annotation towline.dev/apply: recreate"
            ));
        }
        Some(refusal) => return Err(refusal.to_string()),
        None => {}
    }
    if action == Action::Recreate
        && apply.id.kind.is_protected()
        && apply.object.rules.prune != crate::model::marks::PruneRule::Allow
    {
        action = Action::Hold;
        notes.push("it must be deleted and created again, which loses data".into());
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
