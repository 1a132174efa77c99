//! Where a document's new version stands, in the few words that every output shows.

use super::{AWAITING_PROMOTION, OUTSIDE_WINDOW, Status};
use crate::model::{RecordName, RolloutState, StageState, StageStatus};

/// It holds no error's text, so anyone may see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RolloutSummary {
    /// Empty if the document has no stages, or was rolled back by command.
    pub stage: String,
    pub state: StageState,
    /// What lets it go on. Empty if no command does.
    pub command: String,
}

/// The first stage that has not passed.
fn current_stage(rollout: &RolloutState) -> Option<&StageStatus> {
    let stages = &rollout.stages;
    let first = stages.iter().position(|it| !matches!(it.state, StageState::Done | StageState::Empty))?;
    // Only a stage behind the current one has no message, so an empty one is in its way.
    let is_behind_empty = stages[first].state == StageState::Waiting && stages[first].message.is_empty();
    let empty = stages[..first].iter().find(|it| it.state == StageState::Empty && !rollout.promoted.contains(&it.name));
    if is_behind_empty && empty.is_some() { empty } else { Some(&stages[first]) }
}

impl Status {
    /// `None` unless a version is going through its stages, waits for a promotion or a window, or has been stopped.
    pub fn rollout_summary(&self, record: &RecordName) -> Option<RolloutSummary> {
        let summary = |stage: Option<&StageStatus>, state, verb: &str| RolloutSummary {
            stage: stage.map(|stage| stage.name.clone()).unwrap_or_default(),
            state,
            command: if verb.is_empty() { String::new() } else { format!("towline {verb} {record}") },
        };
        let can_promote = self.clusters.iter().any(|cluster| !cluster.waiting_version.is_empty());
        let verb = if can_promote { "promote" } else { "" };
        if let Some(rollout) = &self.rollout {
            if rollout.rollback.is_some() {
                return Some(summary(None, StageState::RolledBack, "resume"));
            }
            if let Some(failure) = &rollout.failure {
                let stage = rollout.clusters.get(&failure.cluster).and_then(|it| rollout.stages.get(it.stage));
                let has_gone_back = rollout.clusters.values().any(|progress| progress.is_pinned);
                let state = if has_gone_back { StageState::RolledBack } else { StageState::Halted };
                return Some(summary(stage, state, "retry"));
            }
            if !rollout.is_done
                && let Some(stage) = current_stage(rollout)
            {
                // The clusters' entries may still be from before the promotion.
                let is_moving = matches!(stage.state, StageState::Progressing | StageState::Soaking);
                return Some(summary(Some(stage), stage.state, if is_moving { "" } else { verb }));
            }
        }
        let has = |reason| self.clusters.iter().any(|cluster| cluster.reason == reason);
        if has(AWAITING_PROMOTION) {
            return Some(summary(None, StageState::AwaitingPromotion, verb));
        }
        has(OUTSIDE_WINDOW).then(|| summary(None, StageState::OutsideWindow, verb))
    }
}

impl RolloutSummary {
    /// `the stage prod awaits promotion; run: towline promote prod.manifestsync.web`.
    pub fn sentence(&self) -> String {
        let subject =
            if self.stage.is_empty() { "the new version".into() } else { format!("the stage {}", self.stage) };
        let state = match self.state {
            StageState::Waiting | StageState::Progressing => "is being rolled out",
            StageState::AwaitingPromotion => "awaits promotion",
            StageState::OutsideWindow => "waits for a window",
            StageState::Blocked => "is blocked",
            StageState::Soaking => "is soaking",
            StageState::Done => "is done",
            StageState::Empty => "is empty",
            StageState::Halted => "is halted",
            StageState::RolledBack => "was rolled back",
        };
        let command = if self.command.is_empty() { String::new() } else { format!("; run: {}", self.command) };
        format!("{subject} {state}{command}")
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, StageState::Halted | StageState::RolledBack)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn sentence(rollout: Value, cluster: Value) -> Option<String> {
        let status: Status = serde_json::from_value(json!({"rollout": rollout, "clusters": [cluster]})).unwrap();
        status.rollout_summary(&"r".into()).map(|summary| summary.sentence())
    }

    #[test]
    fn the_summary_names_the_stage_that_is_in_the_way_and_its_command() {
        let stage = |name, state, message| json!({"name": name, "state": state, "message": message});
        let token = json!({"waitingVersion": "1"});
        let stages = [stage("a", "Empty", "-"), stage("b", "Empty", "-"), stage("c", "Waiting", "")];
        let behind_empty = json!({"stages": stages, "promoted": ["a"]});
        assert_eq!(sentence(behind_empty, token.clone()).unwrap(), "the stage b is empty; run: towline promote r");

        let stages = [stage("a", "Empty", "-"), stage("b", "Soaking", "-"), stage("c", "Waiting", "")];
        assert_eq!(sentence(json!({"stages": stages}), token).unwrap(), "the stage b is soaking");
        assert_eq!(sentence(json!({"stages": stages, "isDone": true}), json!({})), None);
        let failed = json!({"stages": stages, "failure": {"cluster": "x"}, "clusters": {"x": {"stage": 1}}});
        assert_eq!(sentence(failed, json!({})).unwrap(), "the stage b is halted; run: towline retry r");

        let closed = json!({"reason": "OutsideWindow", "waitingVersion": "1"});
        assert_eq!(sentence(json!({}), closed).unwrap(), "the new version waits for a window; run: towline promote r");
    }
}
