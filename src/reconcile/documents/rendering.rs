//! Starting the renders that are due.

use std::{collections::BTreeMap, time::Instant};

use super::{
    cluster_render::RenderError,
    recall::{RecallRequest, RecallState},
    state::{DocumentEvent, Documents},
};
use crate::{
    cluster::Api,
    kinds::RenderRequest,
    model::{AppliedVersion, ClusterName, Definer, Destination, HOME, Inventory, RecordName},
    plan::Intent,
    reconcile::{queue::WorkQueue, sources::Sources},
    render::{Content, Remotes, SourceId},
};

/// One document on one cluster.
#[derive(Clone, Copy)]
pub(crate) struct RenderTarget<'a> {
    pub record: &'a RecordName,
    pub cluster: &'a ClusterName,
    /// The cluster's API, and the document's inventory there.
    pub connected: Option<(&'a Api, Option<&'a Inventory>)>,
    /// No render is started.
    pub is_deferred: bool,
}

impl Documents {
    /// Starts the render if it is due and its sources are there. Gives what the document wants meanwhile, or `None` if
    /// it does not go to that cluster.
    pub fn render(
        &mut self,
        target: RenderTarget,
        sources: &mut Sources,
        queue: &mut WorkQueue,
        now: Instant,
    ) -> Option<Intent> {
        let intent = self.render_after_upstream(target, sources, queue, now);
        if &**target.cluster == HOME {
            self.note_intent_of_parent(target.record, intent.as_ref());
        }
        intent
    }

    fn render_after_upstream(
        &mut self,
        target: RenderTarget,
        sources: &mut Sources,
        queue: &mut WorkQueue,
        now: Instant,
    ) -> Option<Intent> {
        let RenderTarget { record, cluster, .. } = target;
        let entry = self.entries.get(record).filter(|entry| entry.goes_to(cluster))?;
        if let Some(intent) = entry.intent_of_absence() {
            return Some(intent);
        }
        let was_finished = entry.renders[cluster].is_finished();
        let intent = if entry.renders[cluster].is_due(now) && self.waits_for_upstream(record) {
            self.entries[record].renders[cluster].intent()
        } else {
            self.start_render(target, sources, queue, now)?
        };
        if !was_finished && self.entries[record].renders[cluster].is_finished() {
            // It failed before it could start, and its children are waiting for that.
            self.note_render_for_children(record);
            queue.add(record);
        }
        Some(self.intent_in_tree(record, intent))
    }

    fn start_render(
        &mut self,
        target: RenderTarget,
        sources: &mut Sources,
        queue: &mut WorkQueue,
        now: Instant,
    ) -> Option<Intent> {
        let RenderTarget { record, cluster, connected, is_deferred } = target;
        let commit = self.commit.as_ref()?;
        let logins = self.login_api(record);
        let due = self.entries.get(record).filter(|entry| entry.renders.get(cluster).is_some_and(|it| it.is_due(now)));
        let (definers, inherited) = due.map(|it| (self.definers(record), self.inherited_by(it))).unwrap_or_default();
        let entry = self.entries.get_mut(record)?;
        let document = entry.in_force()?.clone();
        let render = entry.renders.get_mut(cluster)?;
        let destination = render.destination()?.clone();
        if !render.is_due(now) {
            if let Some(at) = render.again_at().filter(|at| *at > now) {
                queue.add_at(record, at);
            }
            return Some(render.intent());
        }
        if let Some(diagnostics) = render.source_repo_error() {
            render.fail(RenderError::Invalid(diagnostics.clone()));
            return Some(render.intent());
        }
        let skipped = render.sources().find(|id| self.env.assumed.is_offline && id.needs_network());
        if let Some(id) = skipped {
            render.fail(RenderError::Skipped(id.to_string()));
            return Some(render.intent());
        }
        if render.sources().any(|id| sources.is_awaited(&id)) {
            return Some(render.intent());
        }
        let mut source = None;
        if let Some(id) = render.source_repo().map(SourceId::from) {
            if let Some(Content::Refused { why, .. }) = sources.content(&id) {
                render.fail(RenderError::Invalid(vec![document.diagnostic("sourceRepo", why.clone())]));
                return Some(render.intent());
            }
            source = sources.snapshot(&id).cloned();
            if source.is_none() {
                render.fail(RenderError::SourceRepo(sources.error(&id).cloned().unwrap_or_default()));
                return Some(render.intent());
            }
        }
        if is_deferred {
            return Some(render.deferred_intent());
        }
        let api = connected.map(|(api, _)| api.clone());
        let request = RenderRequest {
            env: self.env.clone(),
            api: api.clone(),
            logins,
            inventory: connected.and_then(|(_, inventory)| inventory.cloned()),
            rereads_releases: render.rereads_releases(),
            is_recall: false,
            definers,
            inherited,
            document,
            destination,
            own: commit.snapshot.clone(),
            source,
            remotes: Remotes::new(sources.readable()),
            previous: render.last().or(self.seed.result(record, cluster)).cloned(),
            cache: self.seed.cache(record).unwrap_or(&entry.cache).clone(),
        };
        let generation = render.start();
        self.running += 1;
        let record = record.clone();
        let cluster = cluster.clone();
        let rendering = request.run();
        self.tasks.spawn(async move {
            let outcome = Box::new(rendering.await);
            DocumentEvent::Rendered { record, cluster, api, generation, outcome }
        });
        Some(render.intent())
    }

    /// Starts to render the versions that an earlier process applied, unless that is under way or has failed.
    pub fn recall(
        &mut self,
        record: &RecordName,
        cluster: &ClusterName,
        api: &Api,
        inventory: &Inventory,
        versions: &[AppliedVersion],
    ) {
        if self.entries.get(record).is_none_or(|entry| entry.recalls.contains_key(cluster)) {
            return;
        }
        let Some(request) = self.recall_request(record, cluster, api, inventory) else { return };
        if let Some(entry) = self.entries.get_mut(record) {
            entry.recalls.insert(cluster.clone(), RecallState::Running);
        }
        let recalling = request.run(record.clone(), versions.to_vec());
        self.tasks.spawn(async move { DocumentEvent::Recalled(recalling.await) });
    }

    /// The cluster could not use what was rendered. Without this, the same would be rendered again at once.
    pub fn note_failed_recall(&mut self, record: &RecordName, cluster: &ClusterName) {
        if let Some(entry) = self.entries.get_mut(record) {
            entry.recalls.insert(cluster.clone(), RecallState::Failed);
        }
    }

    pub(super) fn recall_request(
        &self,
        record: &RecordName,
        cluster: &ClusterName,
        api: &Api,
        inventory: &Inventory,
    ) -> Option<RecallRequest> {
        let entry = self.entries.get(record)?;
        let mut newest_definers = BTreeMap::new();
        for Definer { record, .. } in self.definers(record) {
            let render = self.entries.get(&record).and_then(|entry| entry.last_render(HOME));
            newest_definers.extend(render.map(|render| (record, render.clone())));
        }
        Some(RecallRequest {
            remembered: entry.memory.get(cluster).into_iter().flat_map(|memory| memory.iter()).cloned().collect(),
            newest_definers,
            root: self.root_id(),
            home: self.home.clone(),
            home_labels: self.clusters.get(HOME).cloned().unwrap_or_default(),
            tasks: self.tasks.clone(),
            env: self.env.clone(),
            api: api.clone(),
            logins: self.login_api(record),
            inventory: inventory.clone(),
            id: entry.id().clone(),
            account: entry.in_force().map(|document| document.service_account().map(String::from)),
            child: entry.is_child.then(|| entry.in_force().cloned()),
            destination: Destination { name: cluster.clone(), labels: self.clusters.get(cluster).cloned() },
            own: self.commit.as_ref()?.snapshot.clone(),
            newest: entry.last_render(cluster).cloned(),
        })
    }
}
