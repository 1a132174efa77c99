//! Deciding when the RepoConfig's own record is written, and which Events that gives.

use std::time::Instant;

use super::{
    events,
    repo_config_status::{self, FETCH_FAILED},
    writer::{BRIEF, StatusWriter},
};
use crate::{
    reconcile::{clusters::Clusters, pipeline::Pipeline},
    record::{Event, READY, Status},
};

/// With so few, describing the RepoConfig at each step costs little.
const FEW_DOCUMENTS: usize = 100;

impl StatusWriter {
    /// The RepoConfig's record follows the others, so that whoever has waited for it finds them current. Gives the
    /// new status if all is at rest and the documents' records are written.
    pub fn update_repo_config(
        &mut self,
        pipeline: &Pipeline,
        clusters: &Clusters,
        is_stopping: bool,
        now: Instant,
    ) -> Option<&Status> {
        // Describing the RepoConfig walks every document, so while they are busy it is done only now and then.
        let has_lagged = self.lagging_since.is_some_and(|since| since + BRIEF <= now);
        // The same holds for a step in which many stay at rest, as after each retry of a refused object. A commit ends
        // that rest, so the next one is not missed.
        let stays_at_rest = self.was_at_rest && self.records.are_documents_written() && !pipeline.is_catching_up();
        if stays_at_rest && self.progress.len() > FEW_DOCUMENTS && !has_lagged && !is_stopping {
            self.lagging_since.get_or_insert(now);
            return None;
        }
        let is_at_rest = self.records.are_documents_written() && self.is_at_rest(pipeline, clusters);
        self.was_at_rest = is_at_rest && !pipeline.is_catching_up();
        if is_at_rest {
            self.lagging_since = None;
        } else if has_lagged || self.lagging_since.is_none() {
            self.lagging_since = Some(now);
        }
        // The next leader trusts the revisions that one which stops leaves here.
        let is_due = is_at_rest || has_lagged || is_stopping;
        let has_fetched = pipeline.documents().commit().is_some() || pipeline.source_error().is_some();
        if !is_due || !has_fetched {
            return None;
        }
        let own = self.records.own().clone();
        let old = self.records.status(&own);
        let mut new = repo_config_status::describe(pipeline, clusters, &self.records, is_at_rest);
        let mut events = events::of_change(old, &new);
        if old.condition(READY).is_some_and(|ready| ready.reason == FETCH_FAILED) && pipeline.fetch_errors().is_empty()
        {
            events.push(Event::normal("Fetched", "fetching works again".into()));
        }
        if self.choice.is_partial() {
            // They would be about the documents that were left out.
            events.clear();
        } else if !self.is_logged {
            self.is_logged = true;
            events::log_standing_warnings(&own, &new, &events);
        }
        for event in events {
            self.events.add(&own, None, event);
        }
        self.announcer.note_status(&own, Some(&mut new));
        self.records.set(&own, Some(new));
        is_at_rest.then(|| self.records.status(&own))
    }
}
