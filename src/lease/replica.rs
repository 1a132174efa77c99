//! Sharing the RepoConfigs out among the replicas of one Deployment.
//!
//! Each holder writes on its Lease which replica it is. A standby that sees another replica with at least two more
//! Leases than its own asks for one of them, and the holder hands that over. No replica ever takes a Lease by force.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::{Digest, lock};

/// A request that has had no answer for this long no longer keeps a replica from making another.
const PATIENCE: Duration = Duration::from_secs(15);

/// This process, and who it has seen to hold each of its RepoConfigs.
pub(crate) struct Replica {
    id: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The `mark` of each holder, which is empty if it wrote none. `None` while it is not known.
    holders: BTreeMap<String, Option<String>>,
    asked: Option<(String, Instant)>,
}

impl Replica {
    pub fn new() -> Self {
        Self { id: format!("{:016x}", fastrand::u64(..)), state: Mutex::default() }
    }

    pub fn set_repo_configs<'a>(&self, names: impl Iterator<Item = &'a String>) {
        let mut state = lock(&self.state);
        let mut old = std::mem::take(&mut state.holders);
        state.holders = names.map(|name| (name.clone(), old.remove(name).flatten())).collect();
    }

    /// `GROUP/ID`. Processes are of one group if they have the same RepoConfigs and namespace, so that a daemon on
    /// someone's own machine takes nothing from the pods.
    pub(super) fn mark(&self, namespace: &str) -> String {
        let state = lock(&self.state);
        let group = Digest::of(state.holders.keys().map(String::as_str).chain([namespace])).short();
        format!("{group:016x}/{}", self.id)
    }

    pub(super) fn note_holder(&self, repo_config: &str, mark: Option<&str>) {
        let mut state = lock(&self.state);
        let Some(holder) = state.holders.get_mut(repo_config) else { return };
        if std::mem::replace(holder, mark.map(String::from)).as_deref() != mark {
            state.asked.take_if(|(asked, _)| asked == repo_config);
        }
    }

    /// Whether to ask for this RepoConfig's Lease now. If so, it counts as asked for.
    pub(super) fn may_ask(&self, repo_config: &str, namespace: &str, now: Instant) -> bool {
        let own = self.mark(namespace);
        let mut state = lock(&self.state);
        let is_waiting = state.asked.as_ref().is_some_and(|(asked, at)| asked != repo_config && now < *at + PATIENCE);
        let may_ask = !is_waiting && is_worth_asking(&state.holders, repo_config, &own);
        if may_ask && state.asked.as_ref().is_none_or(|(asked, _)| asked != repo_config) {
            state.asked = Some((repo_config.into(), now));
        }
        may_ask
    }
}

fn is_worth_asking(holders: &BTreeMap<String, Option<String>>, repo_config: &str, own: &str) -> bool {
    // A mark's group is out of date until the first renewal after a change of the config.
    let id = |mark: &str| mark.split_once('/').map(|(_, id)| id.to_owned());
    let count = |mark: &str| holders.values().flatten().filter(|other| id(other) == id(mark)).count();
    let Some(Some(holder)) = holders.get(repo_config) else { return false };
    let is_same_group = holder.split('/').next() == own.split('/').next();
    is_same_group && holders.values().all(Option::is_some) && count(holder) >= count(own) + 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_end_within_one_of_each_other_and_a_stranger_gets_nothing() {
        for (configs, replicas) in [(1, 2), (2, 2), (7, 3), (30, 4)] {
            let mut holders: BTreeMap<_, _> = (0..configs).map(|n| (format!("c{n}"), Some("g/0".to_owned()))).collect();
            let names: Vec<_> = holders.keys().cloned().collect();
            let marks: Vec<_> = (0..replicas).map(|n| format!("g/{n}")).collect();
            let pairs = || names.iter().flat_map(|name| marks.iter().map(move |mark| (name, mark)));
            assert!(names.iter().all(|name| !is_worth_asking(&holders, name, "other/9")));
            while let Some((name, mark)) = pairs().find(|(name, mark)| is_worth_asking(&holders, name, mark)) {
                holders.insert(name.clone(), Some(mark.clone()));
            }
            let counts = || marks.iter().map(|mark| holders.values().flatten().filter(|it| *it == mark).count());
            assert!(counts().max().unwrap() - counts().min().unwrap() <= 1, "{holders:?}");
        }
    }
}
