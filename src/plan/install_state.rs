//! Whether Helm's hooks that come with no real release, as from a kustomization, are at their install or an upgrade.
//!
//! `Installing` is stored before anything is applied and lasts until the install hooks are done, so a crash skips none.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    document_state::DocumentState,
    entries::{ApplyState, WantedObject},
    install_check::{ReleaseCheck, ReleaseState},
    planner::Planner,
};
use crate::model::{Digest, Failure, InstallState, Inventory, Occasion, Probe, RecordName, Request};

const PROBE_RETRY: Duration = Duration::from_secs(2);

/// `Always` for all but the steps that this file decides on.
fn occasion(entry: &WantedObject) -> Occasion {
    entry.run_step().filter(|step| step.group.is_empty()).map_or(Occasion::Always, |step| step.occasion)
}

impl DocumentState {
    pub(super) fn track_releases(&mut self) {
        let mut old = std::mem::take(&mut self.releases);
        let mut tracked = BTreeMap::new();
        for hook in self.entries.iter().filter(|entry| occasion(entry) != Occasion::Always) {
            tracked.entry(hook.object.rules.release.clone()).or_insert_with_key(|name| {
                let objects = self.wanted.iter().flat_map(|wanted| wanted.objects.iter());
                let mut digests: Vec<_> =
                    objects.filter(|it| it.rules.release == *name).map(|it| it.public_digest()).collect();
                digests.sort();
                let check = old.remove(name).map_or(ReleaseCheck::Due, |old| old.check);
                ReleaseState { version: Digest::of(digests).to_string(), check }
            });
        }
        self.inventory.releases.retain(|name, _| tracked.contains_key(name));
        self.releases = tracked;
    }

    fn entries_of<'a>(&'a self, release: &'a str) -> impl Iterator<Item = &'a WantedObject> {
        self.entries.iter().filter(move |entry| *entry.object.rules.release == *release)
    }

    /// What shows that a release exists. A Namespace or CRD often comes before it, or outlasts it.
    fn members<'a>(&'a self, release: &'a str) -> impl Iterator<Item = &'a WantedObject> {
        self.entries_of(release).filter(|entry| entry.object.rules.hook.is_none() && !entry.id.kind.contains_objects())
    }

    pub(super) fn awaits_releases(&self) -> bool {
        let is_installing =
            |inventory: &Inventory, name| inventory.releases.get(name) == Some(&InstallState::Installing);
        self.releases.iter().any(|(name, tracked)| {
            tracked.check != ReleaseCheck::Done
                || (is_installing(&self.inventory, name) && !is_installing(&self.stored, name))
        })
    }

    /// Why the cluster could not be looked at, and when that is tried again.
    pub(super) fn probe_failure(&self) -> Option<(&str, Instant)> {
        self.releases.values().find_map(|tracked| match &tracked.check {
            ReleaseCheck::Failed(message, at) if !self.controls.paused => Some((message.as_str(), *at)),
            _ => None,
        })
    }

    fn progress(&self, name: &str, version: &str) -> Option<InstallState> {
        let is_over =
            |entry: &WantedObject| occasion(entry) != Occasion::Install || entry.apply_state == ApplyState::Done;
        match self.inventory.releases.get(name)? {
            InstallState::Installing if self.is_applied() && self.entries_of(name).all(is_over) => {
                Some(InstallState::Installed(version.into()))
            }
            InstallState::Installed(installed) if installed != version => Some(InstallState::Upgraded),
            _ => None,
        }
    }
}

impl Planner {
    /// Whether each release has been looked for, or could not be.
    pub(super) fn has_checked_releases(&self) -> bool {
        let active = self.documents.values().filter(|document| !document.controls.paused);
        active
            .flat_map(|document| document.releases.values())
            .all(|tracked| !matches!(tracked.check, ReleaseCheck::Due | ReleaseCheck::InFlight))
    }

    /// Only of the documents whose kinds are listed, as `is_listed` tells.
    pub(super) fn review_releases(&mut self, is_listed: impl Fn(&DocumentState) -> bool, requests: &mut Vec<Request>) {
        if !self.has_releases {
            return;
        }
        let active = self.documents.iter().filter(|(_, document)| !document.controls.paused && is_listed(document));
        let all =
            active.flat_map(|(record, document)| document.releases.keys().map(|name| (record.clone(), name.clone())));
        for (record, name) in all.collect::<Vec<_>>() {
            match self.documents[&record].releases[&name].check {
                ReleaseCheck::Due => requests.extend(self.check_release(&record, &name)),
                ReleaseCheck::Failed(_, at) if at <= self.now => requests.extend(self.check_release(&record, &name)),
                _ => {}
            }
            let document = &self.documents[&record];
            let tracked = &document.releases[&name];
            if tracked.check == ReleaseCheck::Done
                && let Some(release) = document.progress(&name, &tracked.version)
            {
                self.set_release(&record, &name, release);
            }
        }
    }

    fn check_release(&mut self, record: &RecordName, name: &Arc<str>) -> Option<Request> {
        let document = &self.documents[record];
        let recorded = document.inventory.releases.get(name).cloned();
        let seen = document.members(name).map(|entry| &self.objects[&entry.id]).find(|state| state.live.is_some());
        let known = match (seen, recorded) {
            (_, Some(InstallState::Installing)) => Some(InstallState::Installing),
            (Some(_), Some(recorded)) => Some(recorded),
            // A release that moves between documents is not upgraded by that.
            (Some(state), None) => {
                let moved = self.owner_of(state).and_then(|owner| self.documents[owner].stored.releases.get(name));
                Some(moved.cloned().unwrap_or(InstallState::Upgraded))
            }
            (None, recorded) if document.members(name).next().is_none() => recorded,
            (None, _) => None,
        };
        if let Some(release) = known {
            self.set_release(record, name, release);
            return None;
        }
        // Only towline's own objects are watched, and the release may be Helm's.
        let served =
            |entry: &WantedObject| Some((self.api_resources.preferred(&entry.id.kind)?.clone(), entry.id.clone()));
        let objects = document.members(name).filter_map(served).collect();
        self.documents.get_mut(record)?.releases.get_mut(name)?.check = ReleaseCheck::InFlight;
        Some(Request::Probe(Probe { record: record.clone(), release: name.clone(), objects }))
    }

    /// The answer to `Request::Probe`.
    pub fn probed(&mut self, probe: &Probe, exists: Result<bool, Failure>, now: Instant) {
        let Probe { record, release: name, .. } = probe;
        let Some(document) = self.documents.get_mut(record) else { return };
        let Some(tracked) = document.releases.get_mut(name).filter(|tracked| tracked.check == ReleaseCheck::InFlight)
        else {
            return;
        };
        let release = match exists {
            Ok(true) => document.inventory.releases.get(name).cloned().unwrap_or(InstallState::Upgraded),
            Ok(false) => InstallState::Installing,
            Err(Failure { message, .. }) => {
                let message = format!("cannot tell whether the release exists, which its hooks depend on: {message}");
                tracked.check = ReleaseCheck::Failed(message, now + PROBE_RETRY);
                self.touched.insert(record.clone());
                return;
            }
        };
        if release == InstallState::Installing && document.inventory.releases.contains_key(name) {
            // It is installed anew, so what ran the last time no longer counts.
            let ran: Vec<_> = document.entries_of(name).map(|entry| entry.id.to_string()).collect();
            document.inventory.jobs.retain(|job, _| !ran.contains(job));
            if let Some(run) = document.inventory.hooks.get_mut("") {
                run.done.clear();
                run.failed.clear();
            }
        }
        self.set_release(record, name, release);
    }

    fn set_release(&mut self, record: &RecordName, name: &Arc<str>, release: InstallState) {
        let Some(document) = self.documents.get_mut(record) else { return };
        document.inventory.releases.insert(name.clone(), release);
        document.releases.entry(name.clone()).and_modify(|tracked| tracked.check = ReleaseCheck::Done);
        self.refresh_document(record);
    }
}
