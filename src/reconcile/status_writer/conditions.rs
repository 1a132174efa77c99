//! The conditions and fields of a record's status, as pure functions of the planners' reports.

use std::collections::BTreeSet;

use crate::{
    model::{ClusterName, HOME, Health, RecordName, StageState},
    plan::{Held, Note, Phase, Report},
    record::{
        AWAITING_PROMOTION, ClusterStatus, FAILURES, HALTED, HeldGroup, HeldSet, HeldStatus, OUTSIDE_WINDOW, PAUSED,
        Pause, READY, REMOVED, ROLLED_BACK, SHADOWING, SYNCED, Status, UNHEALTHY,
    },
    render::Pinned,
};

const PROGRESSING: &str = "Progressing";
const NO_OBJECTS: &str = "NoObjects";
const NO_CLUSTERS: &str = "NoClusters";
pub(super) const UNREACHABLE: &str = "Unreachable";

/// Whether the document went to no cluster, or yielded no object.
pub(super) fn says_empty(status: &Status) -> bool {
    status.condition(READY).is_some_and(|ready| ready.reason == NO_CLUSTERS)
        || status.clusters.iter().any(|cluster| cluster.reason == NO_OBJECTS)
}

pub(super) fn of_cluster(record: &RecordName, name: &ClusterName, report: &Report) -> ClusterStatus {
    let (reason, message) = match &report.phase {
        Phase::Working => (PROGRESSING, "it is being applied"),
        Phase::Waiting(why) => ("Waiting", &**why),
        Phase::Blocked(why) => ("Blocked", &**why),
        Phase::Invalid(why) => ("Invalid", &**why),
        Phase::Failed(why) => ("ApplyFailed", &**why),
        Phase::Unreachable(why) => (UNREACHABLE, &**why),
        Phase::Paused => (PAUSED, "it is paused, so the cluster may differ from git"),
        Phase::AwaitingPromotion { message, .. } => (AWAITING_PROMOTION, &**message),
        Phase::Staged(wait) => (reason_of(wait.state), &*wait.message),
        Phase::Shadowing(what) => (SHADOWING, &**what),
        Phase::Applied(Health::Ready) => (READY, ""),
        Phase::Applied(Health::Progressing(why)) => (PROGRESSING, &**why),
        Phase::Applied(Health::Failed(why)) => (UNHEALTHY, &**why),
        Phase::Departed | Phase::Gone => (REMOVED, "git no longer wants it here, and some of its objects remain"),
    };
    let synced = matches!(report.phase, Phase::Applied(_));
    let ready = reason == READY;
    let mut reason = reason;
    let mut message = message.to_owned();
    match &report.note {
        Some(Note::NoObjects) if ready => {
            reason = NO_OBJECTS;
            message =
                "it yields no object; check sourcePath or each source's path, and that its files are YAML or JSON"
                    .into();
        }
        Some(Note::Suspended(id, key)) if ready => message = format!("{id} is left alone, since it is marked {key}"),
        Some(Note::NotStored(release, why)) if ready => {
            message = format!("the Helm release {release} is not stored, since {why}");
        }
        Some(Note::Drifted { id, is_deleted, others }) => {
            let what = if *is_deleted { "deleted" } else { "edited" };
            let more = if *others > 0 { format!(", and {others} more changed") } else { String::new() };
            let drift = format!("{id} was {what}{more}; with drift: report, only the next version undoes that");
            if ready {
                reason = "Drifted";
                message = drift;
            } else {
                message += &format!("\n{drift}");
            }
        }
        Some(Note::NotRepaired(why)) => message += &format!("\ndrift is not repaired meanwhile, since {why}"),
        _ => {}
    }
    if report.waiting.is_some() && !ready && reason != AWAITING_PROMOTION {
        message += &format!("\nif the objects that left git are in the way, run: towline approve {record}");
    }
    let (health, health_message) = match &report.running_health {
        Health::Ready => ("", ""),
        Health::Progressing(why) => (PROGRESSING, &**why),
        Health::Failed(why) => (UNHEALTHY, &**why),
    };
    if !health.is_empty() {
        message += &format!("\nwhat runs meanwhile is not Ready: {health_message}");
    }
    ClusterStatus {
        name: name.clone(),
        health: health.into(),
        health_message: health_message.into(),
        unhealthy: if ready { Vec::new() } else { report.unhealthy.iter().map(ToString::to_string).collect() },
        is_stuck: report.is_stuck && !ready,
        synced,
        ready,
        paused: false,
        objects: report.objects,
        reason: reason.into(),
        message,
        waiting_version: match &report.phase {
            Phase::AwaitingPromotion { version, .. } => version.clone(),
            Phase::Staged(wait) => wait.token.clone(),
            _ => String::new(),
        },
    }
}

fn reason_of(state: StageState) -> &'static str {
    match state {
        StageState::Waiting | StageState::Progressing | StageState::Soaking | StageState::Done => "Waiting",
        StageState::AwaitingPromotion => AWAITING_PROMOTION,
        StageState::OutsideWindow => OUTSIDE_WINDOW,
        StageState::Blocked | StageState::Empty => "Blocked",
        StageState::Halted => HALTED,
        StageState::RolledBack => ROLLED_BACK,
    }
}

/// Sets `Synced` and `Ready` from the clusters. `diagnostics` are the document's own, and outrank theirs.
pub(super) fn conclude(status: &mut Status, diagnostics: Option<&str>, has_departed: bool) {
    let clusters = status.clusters.clone();
    let counting = || clusters.iter().filter(|cluster| has_departed || cluster.reason != REMOVED);
    for name in [SYNCED, READY] {
        // A pause or a wait explains why it is not Synced, and must not hide that what runs has failed.
        let reason = |cluster: &ClusterStatus| {
            let is_hidden = name == READY && cluster.health == UNHEALTHY && !FAILURES.contains(&&*cluster.reason);
            if is_hidden { UNHEALTHY.into() } else { cluster.reason.clone() }
        };
        // After the failures comes what a command would end.
        let rank = |cluster: &&ClusterStatus| {
            let reason = reason(cluster);
            (FAILURES.iter().position(|it| *it == reason).unwrap_or(usize::MAX), cluster.waiting_version.is_empty())
        };
        let holds = |cluster: &ClusterStatus| if name == SYNCED { cluster.synced } else { cluster.ready };
        match (diagnostics, counting().filter(|cluster| !holds(cluster)).min_by_key(rank)) {
            (Some(diagnostics), _) => status.set(name, false, "Invalid", diagnostics),
            (None, Some(worst)) if clusters.len() == 1 && &*worst.name == HOME => {
                status.set(name, false, &reason(worst), &worst.message)
            }
            (None, Some(worst)) => {
                status.set(name, false, &reason(worst), &format!("cluster {}: {}", worst.name, worst.message))
            }
            (None, None) if clusters.is_empty() => {
                status.set(name, true, NO_CLUSTERS, "no cluster matches spec.clusters")
            }
            (None, None) => match counting().find(|cluster| cluster.ready && !cluster.message.is_empty()) {
                Some(noted) if name == READY => status.set(name, true, &noted.reason, &noted.message),
                _ => status.set(name, true, name, ""),
            },
        }
    }
}

/// `by_command` gives the pause of one cluster, or that of all.
pub(super) fn set_paused<'a>(
    status: &mut Status,
    by_document: bool,
    by_command: impl Fn(Option<&str>) -> Option<&'a Pause>,
) {
    let some: Vec<_> = status.clusters.iter().filter(|cluster| cluster.paused).map(|cluster| &*cluster.name).collect();
    let (reason, message) = match by_command(None) {
        _ if by_document => ("SpecPaused", "spec.paused is set".into()),
        Some(pause) => ("Commanded", pause.describe()),
        None if some.is_empty() => return status.set(PAUSED, false, "Running", ""),
        None => {
            let mut message = format!("paused on {}", some.join(", "));
            for (cluster, pause) in some.iter().filter_map(|name| Some((name, by_command(Some(name))?))) {
                message += &format!("\n{cluster} is {}", pause.describe());
            }
            ("ClusterPaused", message)
        }
    };
    status.set(PAUSED, true, reason, &message);
}

/// Only the first are listed, since a record's size must not grow with the number of its objects.
pub(super) fn set_pinned(status: &mut Status, pinned: &BTreeSet<&Pinned>) {
    const FIELD: &str = "pinnedImages";
    const LISTED: usize = 100;
    if pinned.is_empty() {
        status.details.remove(FIELD);
    } else {
        status.details.insert(FIELD.into(), pinned.iter().take(LISTED).map(|pin| serde_json::json!(pin)).collect());
    }
}

pub(super) fn held(record: &RecordName, all: &[(&ClusterName, &Held)]) -> Option<HeldStatus> {
    /// In `reason`, which is also an Event's text. Each group has its own.
    const MOST_REASONS: usize = 5;
    if all.is_empty() {
        return None;
    }
    let mut grouped: Vec<(HeldGroup, Vec<String>)> = Vec::new();
    let listed = all.iter().flat_map(|(cluster, held)| held.objects.iter().map(move |object| (*cluster, object)));
    for (cluster, object) in listed.take(Held::LISTED) {
        let name = if &**cluster == HOME { object.id.to_string() } else { format!("{} on {cluster}", object.id) };
        match grouped.iter_mut().find(|(group, _)| group.reason == object.reason) {
            Some((_, names)) => names.push(name),
            None => grouped
                .push((HeldGroup { reason: object.reason.clone(), listed: 0, in_use: object.is_in_use }, vec![name])),
        }
    }
    let mut status = HeldStatus::default();
    for (group, names) in grouped {
        status.groups.push(HeldGroup { listed: names.len(), ..group });
        status.objects.extend(names);
    }
    let reasons: Vec<_> = status.groups.iter().take(MOST_REASONS).map(|group| &*group.reason).collect();
    status.reason = reasons.join("; ");
    for (cluster, held) in all {
        status.count += held.count;
        status.sets.push(HeldSet { cluster: (*cluster).clone(), digest: held.digest.clone() });
        if held.in_use < held.count {
            status.command = format!("towline approve {record}");
        }
    }
    Some(status)
}

/// A status without what may change many times a second.
pub(super) fn outline(status: &Status) -> Status {
    let mut outline = Status { details: Default::default(), ..status.clone() };
    for condition in &mut outline.conditions {
        condition.message.clear();
    }
    for cluster in &mut outline.clusters {
        cluster.message.clear();
        cluster.health_message.clear();
        cluster.unhealthy.clear();
    }
    outline
}
