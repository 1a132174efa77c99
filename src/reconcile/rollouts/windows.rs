//! The change windows that bear on one document.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::{
    model::{ClusterName, DocumentKind, Window, WindowKind},
    plan::windows::{self, Opening},
    reconcile::{
        clusters::Clusters,
        documents::{DocumentEntry, Documents},
    },
};

/// How the windows stand for one document on one cluster.
#[derive(Default)]
pub(super) struct Windows {
    /// Why no new version may start, and until when.
    pub closed: Option<String>,
    pub is_strict: bool,
    /// When to look at closed ones again.
    pub opens_at: Option<Timestamp>,
}

/// A document, with all that tells which windows it has.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub entry: &'a DocumentEntry,
    /// Its own, which its state keeps once git has lost it.
    pub own: &'a [Window],
    pub documents: &'a Documents,
    pub clusters: &'a Clusters,
}

impl<'a> Subject<'a> {
    /// Each list that must allow, with whose it is.
    fn lists(&self, cluster: &str) -> Vec<(String, &'a [Window])> {
        let document = self.entry.in_force();
        let mut lists = Vec::new();
        // It applies nothing, and each of its children waits by itself.
        if document
            .and_then(|it| it.manifest_sync())
            .is_some_and(|it| it.for_each.is_some() || it.application_set.is_some())
        {
            return lists;
        }
        let mut add = |whose: std::fmt::Arguments, windows: &'a [Window]| {
            if !windows.is_empty() {
                lists.push((whose.to_string(), windows));
            }
        };
        add(format_args!("{}", self.entry.id()), self.own);
        // In Argo CD, the windows of an Application do not cover the Applications that it defines.
        for (_, ancestor) in self.documents.ancestors(self.entry).filter(|(_, it)| !it.id().kind.is_imported()) {
            add(format_args!("{}", ancestor.id()), ancestor.in_force().map_or(&[], |it| &it.windows));
        }
        add(format_args!("the RepoConfig"), &self.documents.env().config.spec.windows);
        // These two count as the home cluster's, but change nothing there.
        if !self.entry.hydrates() && self.entry.id().kind != DocumentKind::Image {
            add(format_args!("the cluster {cluster}"), self.clusters.windows(cluster));
        }
        lists
    }

    pub fn has_any<'b>(&self, mut clusters: impl Iterator<Item = &'b ClusterName>) -> bool {
        clusters.any(|cluster| !self.lists(cluster).is_empty())
    }
}

/// The next opening of each set of lists, with when it was searched for. Many documents have the same lists.
#[derive(Default)]
pub(super) struct Openings(HashMap<Vec<Vec<Window>>, (Timestamp, Opening)>);

impl Openings {
    pub fn review(&mut self, subject: Subject, cluster: &str, now: Timestamp) -> Windows {
        let lists = subject.lists(cluster);
        let closed = lists.iter().filter_map(|(whose, windows)| Some((whose, windows::closed(windows, now)?)));
        let Some((whose, closed)) = closed.min_by_key(|(_, closed)| !closed.is_strict) else {
            return Windows::default();
        };
        let cause = match closed.by.kind {
            WindowKind::Deny => "within a deny window",
            WindowKind::Allow => "outside the allow window",
        };
        let (outlook, opens_at) = match self.next(lists.iter().map(|(_, windows)| windows.to_vec()).collect(), now) {
            Opening::At(at) => (format!("the windows open at {at:.0}"), at),
            Opening::NotBefore(at) => ("no time was found at which the windows open".into(), at),
        };
        Windows {
            closed: Some(format!("it is {cause} of {whose} ({}); {outlook}", closed.by)),
            is_strict: closed.is_strict,
            // A strict window may end while another goes on.
            opens_at: Some(if closed.is_strict { closed.until } else { opens_at }),
        }
    }

    fn next(&mut self, lists: Vec<Vec<Window>>, now: Timestamp) -> Opening {
        let holds =
            |(since, Opening::At(end) | Opening::NotBefore(end)): &(Timestamp, Opening)| (*since..*end).contains(&now);
        if let Some((_, opening)) = self.0.get(&lists).filter(|known| holds(known)) {
            return *opening;
        }
        self.0.retain(|_, known| holds(known));
        let opening = windows::next_opening(&lists, now);
        self.0.insert(lists, (now, opening));
        opening
    }
}
