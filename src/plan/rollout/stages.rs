//! Going through the stages in order, and starting the clusters whose turn it is.

use super::{
    input::{ClusterView, RolloutInput, RolloutPolicy, Stage, Standing},
    output::{Decision, Turn, Wait},
};
use crate::model::{Digest, RolloutState, StageState, StageStatus, Version, names::counted};

/// One stage, while it is decided on.
struct Run<'a> {
    state: &'a mut RolloutState,
    input: &'a RolloutInput<'a>,
    decision: &'a mut Decision,
    stage: &'a Stage,
    members: &'a [&'a ClusterView],
    /// An earlier stage that has passed, and has a cluster whose health is not known just now. That keeps clusters from
    /// starting and changes nothing else, so that a repair or a restart does not take back the offer of a promotion.
    unconfirmed: Option<&'a Stage>,
}

pub(super) fn advance(state: &mut RolloutState, input: &RolloutInput, decision: &mut Decision) {
    let stages = &input.policy.stages;
    let mut members = vec![Vec::new(); stages.len()];
    for view in input.clusters {
        members[view.stage].push(view);
    }
    for progress in state.clusters.values_mut() {
        // A revert makes the version that a cluster has gone back to the newest. One that is all there waits like any
        // other cluster, which also protects what moves between documents.
        let is_newest = progress.given.as_ref().is_some_and(|given| given.id == progress.wanted);
        progress.is_pinned &= !is_newest && !progress.was_ready;
    }
    let for_joining = versions_for_joining(state, stages.len());
    let last_behind =
        input.clusters.iter().filter(|it| !state.clusters[&it.name].is_updated()).map(|it| it.stage).max();
    // What the first stage that has not passed waits for.
    let mut ahead: Option<Wait> = None;
    let mut unconfirmed = None;
    let mut waits = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        let mut run = Run { state, input, decision, stage, members: &members[index], unconfirmed };
        if let Some(wait) = &ahead {
            run.hold(wait, for_joining[index].as_ref());
            waits.push(Some(Wait::new(StageState::Waiting, String::new())));
            continue;
        }
        let wait = if run.members.is_empty() {
            run.pass_empty(last_behind > Some(index))
        } else {
            run.start(for_joining[index].as_ref()).or_else(|| run.finish())
        };
        if !run.state.is_done && run.members.iter().any(|view| view.standing == Standing::Working) {
            unconfirmed.get_or_insert(stage);
        }
        ahead = if state.is_done { None } else { wait.clone() };
        waits.push(wait);
    }
    if ahead.is_none() && unconfirmed.is_none() && !state.is_done {
        conclude(state);
    }
    state.stages = count(state, input.policy);
    for (status, wait) in state.stages.iter_mut().zip(waits) {
        match wait {
            Some(wait) if status.clusters > 0 || wait.state == StageState::Empty => {
                status.state = wait.state;
                status.message = wait.message;
            }
            None if status.clusters > 0 => status.state = StageState::Done,
            _ => {}
        }
    }
    drop_unnamed(&mut state.stages);
}

fn conclude(state: &mut RolloutState) {
    let Some(newest) = state.clusters.values().find(|it| it.is_updated()) else { return };
    state.last_done = newest.given.clone();
    state.is_done = true;
    for progress in state.clusters.values_mut() {
        progress.is_started = false;
        progress.unready_since = None;
        progress.fallback.take_if(|_| progress.was_ready);
    }
}

/// For each stage, what a cluster that joins gets while that stage waits, once its windows are open.
pub(super) fn versions_for_joining(state: &RolloutState, stages: usize) -> Vec<Option<Version>> {
    let mut versions = vec![None; stages];
    for progress in state.clusters.values().filter(|it| it.was_ready && !it.is_updated()) {
        versions[progress.stage] = progress.given.as_ref();
    }
    versions.into_iter().map(|version| version.or(state.last_done.as_ref()).cloned()).collect()
}

/// Each stage with its counts. Only an empty one has its state.
pub(super) fn count(state: &RolloutState, policy: &RolloutPolicy) -> Vec<StageStatus> {
    let mut all =
        Vec::from_iter(policy.stages.iter().map(|it| StageStatus { name: it.name.clone(), ..Default::default() }));
    for progress in state.clusters.values() {
        let status = &mut all[progress.stage];
        status.clusters += 1;
        status.updated += usize::from(progress.is_updated());
        status.ready += usize::from(progress.is_updated() && progress.ready_since.is_some());
    }
    for status in all.iter_mut().filter(|status| status.clusters == 0) {
        status.state = StageState::Empty;
        status.message = format!("the stage {} is empty: it matches no cluster", status.name);
    }
    all
}

/// Nobody wrote the last stage, so it is shown only if it has clusters and a name.
pub(super) fn drop_unnamed(stages: &mut Vec<StageStatus>) {
    stages.pop_if(|last| last.clusters == 0 || last.name.is_empty());
}

impl Run<'_> {
    fn subject(&self) -> String {
        if self.stage.name.is_empty() { "the new version".into() } else { format!("the stage {}", self.stage.name) }
    }

    /// It differs for each rollout and version, even if the state was lost in between.
    fn token(&self, gate: &str) -> String {
        let wanted = self.state.clusters.values().map(|it| it.wanted.as_str()).find(|id| !id.is_empty());
        format!("{:016x}", Digest::of([&self.state.serial.to_string(), gate, wanted.unwrap_or_default()]).short())
    }

    /// `None` once the stage has been promoted.
    fn await_promotion(&mut self, state: StageState, why: &str) -> Option<Wait> {
        let token = self.token(&format!("stage {}", self.stage.name));
        if self.input.promoted.contains(&token) {
            self.state.promoted.insert(self.stage.name.clone());
        }
        let message = format!("{} {why}: towline promote {}", self.subject(), self.input.record);
        (!self.state.is_done && !self.state.promoted.contains(&self.stage.name)).then_some(Wait {
            state,
            message,
            token,
        })
    }

    /// A mistyped selector must not send a version to production untried.
    fn pass_empty(&mut self, guards_others: bool) -> Option<Wait> {
        let why = "is empty: it matches no cluster; correct its `clusters`, or pass it with";
        if guards_others { self.await_promotion(StageState::Empty, why) } else { None }
    }

    /// Those that have the new version go on with it, and the others keep theirs.
    fn hold(&mut self, wait: &Wait, for_joining: Option<&Version>) {
        for view in self.members {
            self.hold_one(view, wait, for_joining);
        }
    }

    fn hold_one(&mut self, view: &ClusterView, wait: &Wait, for_joining: Option<&Version>) {
        let Some(progress) = self.state.clusters.get_mut(&view.name) else { return };
        if let (None, Some(version), None) = (&progress.given, for_joining, &view.closed) {
            progress.pin(version.clone());
        }
        let turn = match progress.is_pinned {
            true => Turn::Pinned(wait.clone()),
            false if progress.is_updated() => Turn::Go,
            false => Turn::Wait(wait.clone()),
        };
        self.decision.turns.insert(view.name.clone(), turn);
    }

    fn unavailable(&self) -> Vec<(&ClusterView, &String)> {
        let mut found = Vec::new();
        for view in self.members {
            if let Standing::Unavailable(why) = &view.standing {
                found.push((*view, why));
            }
        }
        found
    }

    fn may_leave_behind(&self, count: usize) -> bool {
        count <= self.input.policy.max_unavailable.of(self.members.len()) && count < self.members.len()
    }

    /// Starts all that may start. Gives what the stage waits for, if a promotion would end that.
    fn start(&mut self, for_joining: Option<&Version>) -> Option<Wait> {
        let is_behind = |view: &&ClusterView| !self.state.clusters[&view.name].is_updated();
        let (mut behind, updated): (Vec<_>, Vec<_>) = self.members.iter().copied().partition(is_behind);
        let has_version = |view: &&ClusterView| {
            view.wanted.is_some()
                || (view.standing == Standing::Working && !self.state.clusters[&view.name].wanted.is_empty())
        };
        if self.stage.is_manual
            && behind.iter().any(has_version)
            && let Some(wait) = self.await_promotion(StageState::AwaitingPromotion, "waits for")
        {
            self.hold(&wait, for_joining);
            return Some(wait);
        }
        let frees_places = self.may_leave_behind(self.unavailable().len());
        let mut changing = 0;
        for view in updated {
            let is_left = frees_places && matches!(view.standing, Standing::Unavailable(_));
            changing += usize::from(!is_left && self.state.clusters[&view.name].ready_since.is_none());
            self.decision.turns.insert(view.name.clone(), Turn::Go);
        }
        let most = self.stage.max_parallel.map_or(usize::MAX, |limit| limit.of(self.members.len()).max(1));
        // A cluster that is broken already has the least to lose.
        behind.sort_by_key(|view| self.state.clusters[&view.name].was_ready);
        let window_token = self.token("windows");
        self.state.passes_windows |= self.input.promoted.contains(&window_token);
        let mut for_window = None;
        for view in behind {
            let closed =
                if view.is_strictly_closed || !self.state.passes_windows { view.closed.as_ref() } else { None };
            let wait = match (&view.standing, &view.wanted, closed) {
                (Standing::Blocked(why) | Standing::Unavailable(why), ..) => {
                    Wait::new(StageState::Blocked, why.clone())
                }
                (_, None, _) => Wait::new(StageState::Waiting, "it has not been rendered".into()),
                (_, _, Some(why)) if view.is_strictly_closed => {
                    let advice = "to let `towline promote` pass it, remove its `strict` or set its `manualSync`";
                    let wait = Wait::new(StageState::OutsideWindow, format!("{why}; {advice}"));
                    for_window.get_or_insert(wait.clone());
                    wait
                }
                (_, _, Some(why)) => {
                    let message = format!("{why}; to let this version through: towline promote {}", self.input.record);
                    let wait = Wait { state: StageState::OutsideWindow, message, token: window_token.clone() };
                    for_window.get_or_insert(wait.clone());
                    wait
                }
                // Its standing is still that of the earlier version, which waits for no promotion or dependency.
                _ if view.pinned_id.is_some() && !self.state.clusters[&view.name].is_pinned => {
                    Wait::new(StageState::Waiting, "it is leaving an earlier version".into())
                }
                _ if changing >= most => {
                    let message = format!("{} changes {} at a time", self.subject(), counted(most, "cluster"));
                    Wait::new(StageState::Waiting, message)
                }
                (_, Some(wanted), None) => match self.unconfirmed {
                    Some(earlier) => {
                        Wait::new(StageState::Progressing, format!("the stage {} is being applied", earlier.name))
                    }
                    None => {
                        changing += 1;
                        self.let_start(view, wanted);
                        continue;
                    }
                },
            };
            self.hold_one(view, &wait, None);
        }
        for_window
    }

    fn let_start(&mut self, view: &ClusterView, wanted: &Version) {
        let Some(progress) = self.state.clusters.get_mut(&view.name) else { return };
        progress.give(wanted.clone());
        progress.is_started = !self.state.is_done;
        self.decision.turns.insert(view.name.clone(), Turn::Go);
    }

    /// What the stage still waits for. `None` once it has passed.
    fn finish(&mut self) -> Option<Wait> {
        let subject = self.subject();
        let unavailable = self.unavailable();
        let mut blocked = None;
        if let Some((view, why)) = unavailable.first()
            && !self.may_leave_behind(unavailable.len())
        {
            let advice = "bring it back, or raise rollout.maxUnavailable";
            blocked = Some(format!("{subject} cannot leave {} behind: {why}; {advice}", view.name));
        }
        let mut unready = Vec::new();
        let mut ready_since = None;
        for view in self.members {
            let progress = &self.state.clusters[&view.name];
            match &view.standing {
                Standing::Unavailable(_) => continue,
                // Of a cluster that waits for its turn, the old version's failure is in nobody's way.
                Standing::Failed(_) if !progress.is_updated() || progress.is_started => {}
                Standing::Blocked(why) | Standing::Failed(why) => {
                    blocked.get_or_insert_with(|| format!("{subject} waits for {}: {why}", view.name));
                }
                _ => {}
            }
            match progress.ready_since {
                Some(since) if progress.is_updated() => ready_since = ready_since.max(Some(since)),
                _ => unready.push(&view.name),
            }
        }
        if let Some(message) = blocked {
            let wait = Wait::new(StageState::Blocked, message);
            // Those that wait for a place get none while this lasts.
            for view in self.members {
                if let Some(Turn::Wait(own) | Turn::Pinned(own)) = self.decision.turns.get_mut(&view.name)
                    && own.state == StageState::Waiting
                {
                    own.clone_from(&wait);
                }
            }
            return Some(wait);
        }
        // One that has not started waits for those that have.
        if let Some(name) = unready.into_iter().min_by_key(|name| !self.state.clusters[*name].is_updated()) {
            return Some(Wait::new(StageState::Progressing, format!("{subject} waits for {name} to be Ready")));
        }
        if !self.state.is_done
            && let Some(since) = ready_since
            && let Some(end) = self.decision.pending(since, self.stage.soak, self.input.now)
        {
            return Some(Wait::new(StageState::Soaking, format!("{subject} soaks until {end:.0}")));
        }
        None
    }
}
