//! Counting what was changed, for Events and summaries.

use std::fmt;

use crate::{
    model::{DocumentKind, ObjectId},
    plan::Notice,
};

const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, Default)]
pub(crate) struct ChangeCounts {
    applied: Count,
    deleted: Count,
    orphaned: Count,
}

#[derive(Clone, Debug, Default)]
struct Count {
    total: usize,
    /// Each once, on however many clusters it changed.
    first: Vec<ObjectId>,
    unnamed: usize,
}

impl ChangeCounts {
    pub fn add(&mut self, notice: &Notice) {
        let (count, id) = match notice {
            Notice::Applied(id) => (&mut self.applied, id),
            Notice::Deleted(id) => (&mut self.deleted, id),
            Notice::Orphaned(id) => (&mut self.orphaned, id),
            Notice::Repaired { .. } | Notice::Drifted { .. } | Notice::ApprovalVoid => return,
        };
        // Its controller changes nothing, and its objects are counted themselves.
        if id.kind == DocumentKind::VirtualKubelet.placeholder() {
            return;
        }
        count.total += 1;
        if count.first.contains(id) {
            return;
        }
        if count.first.len() < MOST_NAMED {
            count.first.push(id.clone());
        } else {
            count.unnamed += 1;
        }
    }

    fn counts(&self) -> impl Iterator<Item = (&'static str, &Count)> {
        let all = [("applied", &self.applied), ("deleted", &self.deleted), ("orphaned", &self.orphaned)];
        all.into_iter().filter(|(_, count)| count.total > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.counts().next().is_none()
    }

    /// `applied ConfigMap/web/a; deleted Service/web/b`.
    pub fn in_full(&self) -> String {
        let part = |(verb, count): (&str, &Count)| {
            let names = count.first.iter().map(ObjectId::to_string).collect::<Vec<_>>().join(", ");
            match count.unnamed {
                0 => format!("{verb} {names}"),
                more => format!("{verb} {names} and {more} more"),
            }
        };
        self.counts().map(part).collect::<Vec<_>>().join("; ")
    }
}

/// Only the counts.
impl<'a> std::iter::Sum<&'a Self> for ChangeCounts {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, other| {
            sum.applied.total += other.applied.total;
            sum.deleted.total += other.deleted.total;
            sum.orphaned.total += other.orphaned.total;
            sum
        })
    }
}

/// `3 applied, 1 deleted`.
impl fmt::Display for ChangeCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.counts().map(|(verb, count)| format!("{} {verb}", count.total)).collect();
        f.write_str(&if parts.is_empty() { "unchanged".into() } else { parts.join(", ") })
    }
}
