//! Putting the planner's state into words.

use std::time::Duration;

use serde_json::json;

use crate::kinds::ControllerStatus;
use crate::{
    document::ReplicaSet,
    kinds::replica_set::planner::{CacheState, Counts, ReplicaPlanner, Verb},
    model::{Health, MemberKind, ObjectId},
};

pub(super) struct StatusBuilder<'a> {
    pub planner: &'a ReplicaPlanner,
    pub spec: Option<&'a ReplicaSet>,
    pub namespace: &'a str,
    pub is_removing: bool,
    pub is_busy: bool,
    pub now: Duration,
}

impl StatusBuilder<'_> {
    /// `None` while a list is awaited.
    pub fn status(&self, serial: u64) -> Option<ControllerStatus> {
        let lost = self.lost();
        if lost.is_none() && MemberKind::ALL.iter().any(|kind| *self.planner.cache_state(*kind) == CacheState::Unlisted)
        {
            return None;
        }
        let kinds = MemberKind::ALL.map(|kind| kind.resource().kind);
        let id = |kind: MemberKind, name: &str| ObjectId::new(kinds[kind as usize].clone(), self.namespace, name);
        let members = self.planner.members().map(|member| id(member.kind, &member.name));
        let counts = self.planner.counts();
        let mut details = vec![("replicas", json!(counts.active)), ("readyReplicas", json!(counts.ready))];
        if let Some(spec) = self.spec {
            details.push(("updatedReplicas", json!(counts.updated)));
            details.push(("labelSelector", json!(spec.selector.to_string())));
        }
        let condition = [(Verb::Create, "FailedCreate"), (Verb::Delete, "FailedDelete")]
            .into_iter()
            .find_map(|(verb, reason)| Some(("ReplicaFailure", reason, self.failure(verb)?)));
        Some(ControllerStatus {
            serial,
            is_busy: self.is_busy && lost.is_none(),
            failure: lost.clone().or_else(|| Verb::ALL.into_iter().find_map(|verb| self.failure(verb))),
            health: self.health(counts),
            members: lost.map_or_else(|| Ok(members.collect()), Err),
            details: details.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            conditions: condition.into_iter().collect(),
        })
    }

    fn lost(&self) -> Option<String> {
        MemberKind::ALL.into_iter().find_map(|kind| match self.planner.cache_state(kind) {
            CacheState::Lost(why) => Some(format!("cannot list {}s: {why}", kind.name())),
            _ => None,
        })
    }

    fn failure(&self, verb: Verb) -> Option<String> {
        if verb == Verb::Create
            && !self.is_removing
            && let Some(kind) = self.planner.unserved()
        {
            let name = kind.name();
            let version = kind.api_version();
            return Some(format!("the cluster does not serve {name} in {version}; install KubeVirt"));
        }
        let verb_name = format!("{verb:?}").to_lowercase();
        self.planner.failure(verb).map(|why| format!("cannot {verb_name} a member: {why}"))
    }

    fn health(&self, Counts { ready, .. }: Counts) -> Health {
        let wanted = self.spec.map_or(0, ReplicaSet::replicas);
        if ready >= wanted {
            return Health::Ready;
        }
        let why = if self.planner.is_crashing(self.now) { "; members keep failing, so new ones wait" } else { "" };
        Health::Progressing(format!("{ready} of {wanted} members are ready{why}").into())
    }
}
