//! A document's unhealthy objects: which are named and in what words, and whose causes are sought.
//!
//! A cause changes only words. Whether an object is healthy is decided without it.

use std::collections::BTreeMap;

use super::{
    document_state::{DocumentState, RenderState},
    entries::{ApplyState, WantedObject},
    planner::Planner,
    report::{MAX_QUOTED, quoted},
};
use crate::model::{Health, JobResult, Object, ObjectId, RecordName, Workload};

/// How many ids a report lists.
const MOST_LISTED: usize = 20;
/// A document is reported after each of its applies, so meanwhile only its first unhealthy objects are looked at.
const MOST_WHILE_BUSY: usize = 50;

pub(super) struct Unhealthy<'a> {
    pub id: ObjectId,
    has_failed: bool,
    why: Box<str>,
    /// `towline retry` would run it again.
    may_run_again: bool,
    /// `Live::managed`, and the manifest if the document has one. `None` if no cause can be sought.
    source: Option<(u64, Option<&'a Object>)>,
}

impl<'a> Unhealthy<'a> {
    /// `None` if it is Ready.
    pub fn new(id: &ObjectId, health: Health) -> Option<Self> {
        let (has_failed, why) = match health {
            Health::Ready => return None,
            Health::Progressing(why) => (false, why),
            Health::Failed(why) => (true, why),
        };
        Some(Self { id: id.clone(), has_failed, why, may_run_again: false, source: None })
    }

    /// For an object that is in the cluster. A controller may quote the spec, so the manifest's secrets are masked.
    pub fn live(self, managed: u64, manifest: Option<&'a Object>) -> Self {
        let why = manifest.map_or(self.why.clone(), |manifest| manifest.secrets().scrub(&self.why).into());
        Self { why, source: Some((managed, manifest)), ..self }
    }

    fn line(&self, record: &RecordName, cause: Option<&String>) -> String {
        let Self { id, why, .. } = self;
        let mut line = match cause {
            None => format!("{id}: {why}"),
            Some(cause) if self.has_failed || id.kind.is_placeholder() => {
                format!("{id}: {}: {cause}", why.trim_end_matches('.'))
            }
            Some(cause) => format!("{id}: {cause}"),
        };
        if self.may_run_again {
            line += &format!("; to run it again: towline retry {record}");
        }
        line
    }
}

fn failed_first(mut all: Vec<Unhealthy>) -> Vec<Unhealthy> {
    all.sort_by_key(|it| !it.has_failed);
    all
}

/// Advice after several lines gets its own, or it would seem to be about the last.
pub(super) fn with_advice(why: &str, advice: &str) -> String {
    match advice {
        "" => why.into(),
        _ if why.contains('\n') => format!("{why}\n{advice}"),
        _ => format!("{why}; {advice}"),
    }
}

impl DocumentState {
    /// The worst health among these, with a line for each of the first.
    pub(super) fn worst_health(&self, record: &RecordName, all: Vec<Unhealthy>) -> Health {
        let all = failed_first(all);
        let Some(first) = all.first() else { return Health::Ready };
        let text = quoted(all.iter().map(|it| it.line(record, self.causes.get(&it.id))), all.len()).into();
        if first.has_failed { Health::Failed(text) } else { Health::Progressing(text) }
    }
}

impl Planner {
    /// The document's unhealthy entries for which `counts` holds.
    pub(super) fn unhealthy_entries<'a>(
        &self,
        document: &'a DocumentState,
        counts: impl Fn(&WantedObject) -> bool,
    ) -> Vec<Unhealthy<'a>> {
        let is_busy = document.render_state == RenderState::Rendering || document.is_working();
        let entries = document.indices(ApplyState::Unhealthy).map(|index| &document.entries[index]);
        let entries = entries.filter(|entry| counts(entry)).take(if is_busy { MOST_WHILE_BUSY } else { usize::MAX });
        entries.filter_map(|entry| self.unhealthy_entry(document, entry)).collect()
    }

    fn unhealthy_entry<'a>(&self, document: &DocumentState, entry: &'a WantedObject) -> Option<Unhealthy<'a>> {
        let WantedObject { id, object, step, .. } = entry;
        let state = &self.objects[id];
        let gone =
            |why: &str| Some(Unhealthy { may_run_again: true, ..Unhealthy::new(id, Health::Failed(why.into()))? });
        let has_failed = step.as_ref().is_some_and(|step| document.hook_result(step) == Some(JobResult::Failed));
        match (self.expired_job_result(document, id, object, state), &state.live) {
            _ if has_failed && !state.is_marked() => gone("it failed, and was deleted"),
            (Some(JobResult::Failed), _) => gone("it failed, and its TTL removed it"),
            (Some(_), _) => gone("its TTL removed it before it was seen complete"),
            (None, Some(live)) if !live.terminating => {
                let health = if step.is_none() { document.health_of(id, live) } else { None };
                let it = Unhealthy::new(id, health.unwrap_or_else(|| live.health.clone()))?;
                Some(Unhealthy {
                    may_run_again: it.has_failed && id.kind.runs_once(),
                    ..it.live(live.managed, Some(object))
                })
            }
            (None, _) => Unhealthy::new(id, Health::Progressing("it is being deleted".into())),
        }
    }

    /// All that keeps the document from being Ready, or a wave from starting. The failed come first.
    fn all_unhealthy<'a>(&'a self, record: &RecordName, document: &'a DocumentState) -> Vec<Unhealthy<'a>> {
        let is_due = document.first_in(&[ApplyState::Due]).is_some();
        if document.is_standing_still() && (is_due || document.render_state != RenderState::Current) {
            let mut all = self.unhealthy_entries(document, |entry| entry.step.is_some());
            all.extend(self.running_unhealthy(record, document));
            return failed_first(all);
        }
        failed_first(match is_due {
            true => self.unhealthy_entries(document, |_| true),
            false => self.counted_unhealthy(record, document).0,
        })
    }

    pub(super) fn unhealthy_ids(&self, record: &RecordName, document: &DocumentState) -> Vec<ObjectId> {
        self.all_unhealthy(record, document).into_iter().take(MOST_LISTED).map(|it| it.id).collect()
    }

    /// The unhealthy workloads that the document's message may name, each with what its own status says.
    pub fn workloads_to_explain(&self, record: &RecordName) -> Vec<(Workload, Box<str>)> {
        let Some(document) = self.documents.get(record) else { return Vec::new() };
        // A wait for hooks names only those.
        let hooks = failed_first(self.unhealthy_entries(document, |entry| entry.step.is_some()));
        let all = self.all_unhealthy(record, document);
        let mut workloads: Vec<(Workload, Box<str>)> = Vec::new();
        for it in all.into_iter().take(MAX_QUOTED).chain(hooks.into_iter().take(MAX_QUOTED)) {
            if !Workload::is_kind(&it.id.kind) || workloads.iter().any(|(known, _)| known.id == it.id) {
                continue;
            }
            if self.objects.get(&it.id).and_then(|state| state.live.as_ref()).is_some_and(|live| live.is_unobserved) {
                continue;
            }
            let Some(((managed, manifest), resource)) = it.source.zip(self.api_resources.preferred(&it.id.kind)) else {
                continue;
            };
            let placeholder = if it.id.kind.is_placeholder() { manifest } else { None };
            let workload = Workload {
                resource: resource.clone(),
                version: placeholder.map_or(managed, |manifest| manifest.public_digest().short()),
                has_failed: it.has_failed,
                placeholder: placeholder.map(Object::value),
                record: record.clone(),
                is_secret: manifest.is_some_and(|manifest| !manifest.secrets().is_empty()),
                service_account: document.controls.service_account.clone(),
                id: it.id,
            };
            workloads.push((workload, it.why));
        }
        workloads
    }

    /// The causes must be of the versions that `workloads_to_explain` last gave, and have no secret value.
    pub fn set_causes(&mut self, record: &RecordName, causes: BTreeMap<ObjectId, String>) {
        if let Some(document) = self.documents.get_mut(record) {
            // The words for a delete hook are chosen with the deletions.
            self.prune_due |= !document.uninstalls.is_empty() && document.causes != causes;
            document.causes = causes;
        }
    }
}
