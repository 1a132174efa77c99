//! The deletions that are held on one record and cluster, in words.

use std::sync::Arc;

use super::{
    prune_case::{PruneCase, Wait},
    prune_rules::{Contents, Verdict},
};
use crate::model::{Digest, HoldReason, Kind, ObjectId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub count: usize,
    /// How many of them no approval deletes.
    pub in_use: usize,
    /// At most `LISTED`.
    pub objects: Vec<HeldObject>,
    /// Names exactly this set of objects, for an approval to quote.
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HeldObject {
    pub id: ObjectId,
    pub reason: String,
    pub is_in_use: bool,
}

impl Held {
    pub const LISTED: usize = 100;

    /// Describes cases that are held or waiting. `unreadable_reason` is what cannot be read, if anything.
    pub(super) fn of(cases: &[&PruneCase], unreadable_reason: Option<&str>) -> Option<Arc<Self>> {
        let mut held = cases.to_vec();
        if held.is_empty() {
            return None;
        }
        let mut keys = Vec::new();
        for PruneCase { candidate, uid, members, .. } in &held {
            keys.push(format!("{} {} {uid} {}", candidate.id.kind, candidate.id, candidate.weight));
            keys.extend(members.iter().flat_map(|members| &members.first).map(ObjectId::to_string));
        }
        // What holds data must be among the hundred that an approver sees.
        held.sort_by_key(|case| !case.candidate.holds_data);
        let mut all = Self { count: 0, in_use: 0, objects: Vec::new(), digest: Digest::of(keys).to_string() };
        for case in held {
            let is_in_use = matches!(case.decision.contents, Some(Contents::Staying(_)));
            all.count += case.candidate.weight.max(1);
            all.in_use += usize::from(is_in_use);
            let shown = match &case.members {
                Some(members) if !members.first.is_empty() => &members.first[..],
                _ => std::slice::from_ref(&case.candidate.id),
            };
            for id in shown.iter().take(Self::LISTED - all.objects.len()) {
                all.objects.push(HeldObject { id: id.clone(), reason: why_held(case, unreadable_reason), is_in_use });
            }
        }
        Some(Arc::new(all))
    }
}

pub(super) const LEFT_BY_HELM: &str =
    "the Helm release had them when towline took it over, and the document does not; its values may be incomplete";

pub(super) fn why_held(case: &PruneCase, unreadable_reason: Option<&str>) -> String {
    let Verdict::Hold(reason) = case.decision.verdict else {
        return "they left git, and what replaces them is not applied and healthy yet".into();
    };
    let loss = match case.candidate.id.kind.as_str() {
        Kind::SECRET => "deleting a Secret with a generated value loses data",
        _ => "deleting a Namespace, CRD or volume loses data",
    };
    let why = match reason {
        HoldReason::Protected => return loss.into(),
        HoldReason::InUse => match &case.decision.contents {
            Some(Contents::Staying(id)) => format!(
                "{id} is still wanted and would go with it, which no approval overrides; put this back in git, or \
                 remove that too"
            ),
            Some(Contents::Held(id)) => format!("{id} is held and would go with it, so that must be decided too"),
            None => "other objects would go with it".into(),
        },
        HoldReason::Unreadable => format!(
            "they may have moved to what cannot be read yet ({}), so this lasts until it can",
            unreadable_reason.unwrap_or_default()
        ),
        HoldReason::Blocked => match &case.wait {
            Some(Wait::Stuck(why)) => format!("{why}, so this lasts until that ends, unless you approve"),
            _ => "what may replace them is not applied".into(),
        },
        HoldReason::Deselected => "the document was not deleted, only no longer recognised or selected here".into(),
        HoldReason::SourceChanged => {
            "the RepoConfig's URL, ref, globs, selectors or folder changed, or this name leads to another cluster"
                .into()
        }
        HoldReason::Unrecorded => {
            "the record that knew of them was deleted, or knew their cluster by another name".into()
        }
        HoldReason::Reappeared => {
            "they turned up with towline's marks although git removed nothing, and may be a restored backup".into()
        }
        HoldReason::OtherHome => "a RepoConfig of this name marked them from another home cluster; approve only if \
                                  that towline is gone"
            .into(),
        HoldReason::Emptied => "the document yields nothing, or the repository has no documents left".into(),
        HoldReason::EmptySuccessor => "their document was removed while another, which may be its new name, came to \
                                       yield nothing or to match no cluster"
            .into(),
        HoldReason::LeftByHelm => LEFT_BY_HELM.into(),
        HoldReason::TakenOver => "the rollback would delete them, but the newer version did not create them; it took \
                                  them from another document, or adopted them"
            .into(),
        HoldReason::Exposed => "a rollback adopted them, or took away the mark that kept them".into(),
        HoldReason::MassDeletion => "one change would delete more than 20 objects and more than half of all".into(),
        HoldReason::Confirm => "their Argo CD sync option asks for a confirmation".into(),
        HoldReason::UnknownMark => {
            "they have a Helm, Flux or Argo CD mark with an unknown value, which may be meant to keep them".into()
        }
    };
    if case.candidate.holds_data { format!("{why}; {loss}") } else { why }
}
