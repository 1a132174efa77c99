//! What this process has seen one document do.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::counts::ChangeCounts;
use crate::{
    model::{ClusterName, DocumentId, FEW_CLUSTERS, Health, Pace},
    plan::{Notice, Phase, Report},
};

/// What waiting for a document can bring. The later a variant, the sooner something will happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::reconcile) enum Activity {
    /// Nothing, without a new commit or a command.
    Settled,
    /// The document may yet become Ready.
    MayRecover,
    /// The document is applied further once a wave or a dependency is healthy.
    Waiting,
    #[default]
    Busy,
}

impl Activity {
    pub(super) fn of(report: &Report) -> Self {
        match report.phase {
            _ if report.busy => Self::Busy,
            Phase::Waiting(_) => Self::Waiting,
            Phase::Staged(ref wait) if wait.ends_by_itself() || report.may_recover => Self::Waiting,
            Phase::Applied(Health::Progressing(_)) | Phase::Unreachable(_) => Self::MayRecover,
            Phase::Failed(_) if report.may_recover => Self::MayRecover,
            _ => Self::Settled,
        }
    }
}

#[derive(Default)]
pub(super) struct DocumentProgress {
    pub activity: Activity,
    pub busy_since: Option<Instant>,
    /// Spaces out its reports while it is busy on many clusters.
    pace: Option<Pace>,
    /// The changes since the document last came to rest.
    pub recent: ChangeCounts,
    pub total: ChangeCounts,
    /// The reports that the record was last brought in line with.
    pub reports: BTreeMap<ClusterName, Box<Report>>,
    /// Whether `recent` had anything in it then.
    pub had_changes: bool,
    /// Whether this process has logged how the document stands.
    pub is_logged: bool,
    /// Whether this process has repaired any of its objects, or its controller has written anything.
    pub has_written: bool,
    /// The last `towline retry` that this process acted on.
    pub retried: Option<String>,
}

/// A report walks over every cluster.
const GAP_FOR_EACH_CLUSTER: Duration = Duration::from_millis(1);

impl DocumentProgress {
    /// Whether the planners' news is to be reported now, or else when. Only a busy document waits, so that a record
    /// never says for longer that all is well.
    pub fn admit_report(&mut self, clusters: usize, now: Instant) -> Result<(), Instant> {
        if self.activity != Activity::Busy {
            return Ok(());
        }
        self.pace.get_or_insert_with(|| Pace::new(FEW_CLUSTERS, GAP_FOR_EACH_CLUSTER, now)).admit(clusters, now)
    }

    /// For a summary. Members, nodes, pull requests and repairs count as one change, if there is no other.
    pub fn changes(&self, id: &DocumentId) -> ChangeCounts {
        let mut total = self.total.clone();
        if self.has_written && total.is_empty() {
            total.add(&Notice::Applied(id.placeholder()));
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_document_that_is_busy_on_many_clusters_waits_to_be_reported() {
        let now = Instant::now();
        let mut progress = DocumentProgress::default();
        assert!((0..100).all(|_| progress.admit_report(FEW_CLUSTERS, now).is_ok()));
        let wait = (0..100).find_map(|_| progress.admit_report(100, now).err());
        assert_eq!(wait, Some(now + GAP_FOR_EACH_CLUSTER * 100));
        progress.activity = Activity::Settled;
        assert_eq!(progress.admit_report(100, now), Ok(()));
    }
}
