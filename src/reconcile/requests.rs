//! Answering `towline refresh` and `towline retry`.

use super::{Mode, reconciler::Reconciler};
use crate::model::RecordName;

impl Reconciler {
    pub fn answer_refresh(&mut self) {
        let asked = &self.records.spec(&self.own_record).refresh;
        let status = self.records.status(&self.own_record);
        if asked.is_empty() || *asked == status.refreshed || !matches!(self.context.mode, Mode::Forever(_)) {
            return;
        }
        tracing::info!("refreshing, as a command asked");
        let mut status = status.clone();
        status.refreshed.clone_from(asked);
        self.records.set(&self.own_record, Some(status));
        self.context.reload.notify_one();
        self.trigger();
    }

    /// Only once the planners know the document.
    pub fn answer_retry(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let asked = &self.records.spec(record).retry;
        let answered = document.retried.as_ref().unwrap_or(&self.records.status(record).retried);
        let is_known = document.listing.is_some() && document.targets().all(|name| self.sites.contains_key(name));
        if asked.is_empty() || asked == answered || self.context.mode == Mode::Preview {
            return;
        }
        // A cluster that is still connecting would miss it.
        if !is_known && (document.listing.is_none() || self.members.values().any(|member| member.is_connecting())) {
            return;
        }
        tracing::info!(%record, "retrying, as a command asked");
        document.retried = Some(asked.clone());
        for render in document.renders.values_mut() {
            render.recall.allow_retry();
            if render.again_at.is_some() {
                render.outdate();
            }
        }
        for site in self.sites.values_mut() {
            site.planner.retry_document(record);
            site.controllers.retry_now();
        }
        self.dirty.insert(record.clone());
    }
}
