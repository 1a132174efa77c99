//! What the RepoConfig's own record is to say. Nothing here changes any state.

use super::{conditions, records::Records};
use crate::{
    document::no_documents,
    model::{HOME, summarise},
    reconcile::{clusters::Clusters, pipeline::Pipeline},
    record::{READY, SYNCED, Status, Surveyed, Truth},
};

pub(super) const FETCH_FAILED: &str = "FetchFailed";

pub(super) fn describe(pipeline: &Pipeline, clusters: &Clusters, records: &Records, is_at_rest: bool) -> Status {
    let mut status = records.status(records.own()).clone();
    let commit = pipeline.documents().commit();
    let is_partial = pipeline.documents().choice().is_partial();
    let old_sources = status.sources.replace(pipeline.sources().revisions());
    let has_empty_successor = pipeline.documents().has_empty_successor();
    status.empty_successor |= has_empty_successor;
    // What a survey finds of the documents that are left out is not recorded.
    if is_at_rest && !is_partial {
        status.empty_successor = has_empty_successor && is_any_removal_unreachable(pipeline, records);
        status.surveyed = surveyed(status.surveyed.take().unwrap_or_default(), clusters, records);
    }
    let is_new = commit.is_some_and(|commit| commit.snapshot.revision() != status.revision);
    if let Some(commit) = commit {
        status.revision = commit.snapshot.revision().into();
    }

    let unread: Vec<_> =
        pipeline.documents().read_error().into_iter().chain(pipeline.fetch_errors()).cloned().collect();
    let faults = commit.into_iter().flat_map(|commit| &commit.diagnostics).chain(pipeline.documents().setting_errors());
    let invalid = summarise(&faults.cloned().collect::<Vec<_>>());
    status.errors = unread.iter().cloned().chain(invalid.lines().map(String::from)).collect();
    let problem = match commit {
        _ if !unread.is_empty() => Some((FETCH_FAILED, unread.join("\n"))),
        _ if !invalid.is_empty() => Some(("Invalid", invalid)),
        Some(commit) if commit.has_no_documents => Some(("NoDocuments", no_documents(commit.unselected))),
        _ => None,
    };

    for condition in [SYNCED, READY] {
        if let Some((reason, message)) = &problem {
            status.set(condition, false, reason, message);
        } else if let Some(behind) = documents_behind(pipeline, records, condition) {
            status.set(condition, false, "DocumentsBehind", &format!("not {condition}: {behind}"));
        } else if is_partial {
            if is_new || old_sources != status.sources || !status.is(condition) {
                status.set(condition, Truth::Unknown, "PartlySynced", "only some documents were synced, with --only");
            }
        } else if is_at_rest {
            status.set(condition, true, condition, "");
        } else if is_new || !status.is(condition) {
            status.set(condition, Truth::Unknown, "Progressing", "it is being applied");
        }
    }
    if is_at_rest && !is_partial && status.is(READY) {
        status.ready_revision.clone_from(&status.revision);
    }
    conditions::set_paused(&mut status, false, |cluster| records.pause(records.own(), cluster));
    status
}

/// Whether a removed document has objects on a cluster that cannot be reached, so that no hold names them yet.
fn is_any_removal_unreachable(pipeline: &Pipeline, records: &Records) -> bool {
    let mut clusters = pipeline.documents().removed().flat_map(|(record, _)| &records.status(record).clusters);
    clusters.any(|cluster| cluster.reason == conditions::UNREACHABLE)
}

/// `ManifestSync/web and 2 more`. `None` if the condition is true of every document in git.
fn documents_behind(pipeline: &Pipeline, records: &Records, condition: &str) -> Option<String> {
    let in_git = pipeline.documents().iter().filter(|(_, document)| document.removal_reason().is_none());
    let mut behind = in_git.filter(|(record, _)| !records.status(record).is(condition));
    let (_, first) = behind.next()?;
    Some(match behind.count() {
        0 => first.id().to_string(),
        more => format!("{} and {more} more", first.id()),
    })
}

fn surveyed(mut surveyed: Surveyed, clusters: &Clusters, records: &Records) -> Option<Surveyed> {
    surveyed.inventory.clear();
    for (name, key) in clusters.fully_surveyed() {
        surveyed.clusters.insert(key);
        if &**name == HOME {
            surveyed.inventory = records.home_inventory_digest();
        }
    }
    (surveyed != Surveyed::default()).then_some(surveyed)
}
