//! Bringing the state in line with what is rendered, and with how the clusters stand.

use std::collections::BTreeSet;

use super::input::{ClusterView, RolloutInput, Standing};
use crate::model::{ClusterProgress, RolloutState, Version};

impl RolloutState {
    /// Starts again at the first stage.
    pub(super) fn begin(&mut self) {
        self.serial = self.serial.wrapping_add(1);
        self.is_done = false;
        self.promoted.clear();
        self.passes_windows = false;
        self.failure = None;
        self.rollback = None;
    }
}

impl ClusterProgress {
    pub(super) fn give(&mut self, version: Version) {
        let before = self.given.replace(version);
        if std::mem::take(&mut self.was_ready) {
            self.fallback = before;
        }
        self.is_pinned = false;
        self.ready_since = None;
        self.unready_since = None;
    }

    pub(super) fn pin(&mut self, version: Version) {
        self.was_ready = false;
        self.give(version);
        self.is_pinned = true;
        self.is_started = false;
    }
}

/// A new render for any cluster is a new version of the document.
pub(super) fn note_renders(state: &mut RolloutState, input: &RolloutInput) {
    let names: BTreeSet<_> = input.clusters.iter().map(|view| &view.name).collect();
    state.clusters.retain(|name, _| names.contains(name));
    let has_changed = |view: &ClusterView| match (state.clusters.get(&view.name), &view.wanted) {
        (Some(known), Some(wanted)) => !known.wanted.is_empty() && known.wanted != wanted.id,
        _ => false,
    };
    if input.clusters.iter().any(has_changed) || may_have_changed_unseen(state, input) {
        state.begin();
        state.retries = 0;
        // A cluster that is away must not start the rollout once more when it comes back.
        for progress in state.clusters.values_mut() {
            progress.wanted.clear();
        }
    }
    for view in input.clusters {
        let progress = state.clusters.entry(view.name.clone()).or_default();
        progress.stage = view.stage;
        if progress.given.is_none() && view.applied.is_some() {
            progress.given.clone_from(&view.applied);
            progress.was_ready = view.is_recorded_ready;
        }
        let Some(given) = &mut progress.given else {
            progress.wanted = view.wanted.as_ref().map_or(progress.wanted.clone(), |wanted| wanted.id.clone());
            continue;
        };
        if progress.is_pinned
            && let Some(id) = &view.pinned_id
        {
            given.id.clone_from(id);
        }
        if let Some(wanted) = &view.wanted {
            // An earlier release stored no id.
            if given.id.is_empty() && !progress.is_pinned && given.is_same_as(wanted) {
                given.id.clone_from(&wanted.id);
            }
            progress.wanted.clone_from(&wanted.id);
        }
    }
}

/// Whether a cluster joins a rollout that is done, while none can show that the render is the one that passed it.
fn may_have_changed_unseen(state: &RolloutState, input: &RolloutInput) -> bool {
    let passed = state.last_done.as_ref().map(|version| &version.id);
    let shows_no_change = |(view, wanted): (&ClusterView, &Version)| {
        passed == Some(&wanted.id) || state.clusters.get(&view.name).is_some_and(|known| known.wanted == wanted.id)
    };
    let mut rendered = input.clusters.iter().filter_map(|view| Some((view, view.wanted.as_ref()?))).peekable();
    state.is_done && rendered.peek().is_some() && !rendered.any(shows_no_change)
}

pub(super) fn note_health(state: &mut RolloutState, input: &RolloutInput) {
    for view in input.clusters {
        let Some(progress) = state.clusters.get_mut(&view.name) else { continue };
        let is_of_given = if progress.is_pinned { view.pinned_id.is_some() } else { progress.is_updated() };
        match view.standing {
            Standing::Ready if is_of_given => {
                progress.was_ready = true;
                progress.ready_since.get_or_insert(input.now);
                progress.unready_since = None;
            }
            Standing::Progressing(_) | Standing::Failed(_) if is_of_given => {
                progress.ready_since = None;
                if progress.is_started {
                    progress.unready_since.get_or_insert(input.now);
                }
            }
            Standing::Working if is_of_given => {}
            _ => {
                progress.ready_since = None;
                progress.unready_since = None;
            }
        }
    }
}
