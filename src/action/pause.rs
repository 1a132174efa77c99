//! Pausing, and ending a pause or a rollback.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{
    plan::{Change, Plan, Refusal, Write, flag},
    rollout_hint,
};
use crate::{
    model::{
        RecordName,
        names::{clipped, counted, short_revision, suggest},
        sanitize::one_line,
    },
    record::{LONGEST_PAUSE_REASON, PAUSED, Record},
};

fn siblings<'a>(record: &'a Record, all: &'a [Record]) -> impl Iterator<Item = &'a Record> {
    all.iter().filter(|other| other.name.repo_config() == record.name.repo_config())
}

/// In an incident, a misspelt name must not look like success.
fn check_cluster(record: &Record, all: &[Record], cluster: Option<&str>) -> Result<(), Refusal> {
    let running = siblings(record, all).flat_map(|record| &record.status.clusters).map(|cluster| &cluster.name);
    let paused = siblings(record, all).flat_map(|record| record.spec.cluster_pauses.keys());
    let mut known: Vec<_> = running.chain(paused).map(|name| &**name).collect();
    known.sort_unstable();
    known.dedup();
    match cluster.filter(|cluster| !known.contains(cluster)) {
        Some(name) => {
            Err(Refusal::BadInput(format!("--cluster: no document runs on `{name}`; {}", suggest(name, &known))))
        }
        None => Ok(()),
    }
}

fn describe(name: &RecordName, cluster: Option<&str>) -> String {
    cluster.map_or(name.to_string(), |cluster| format!("{name} on {cluster}"))
}

/// The pauses that hold, of the one cluster or else of all.
fn pauses(Record { spec, .. }: &Record, cluster: Option<&str>, now: Timestamp) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(pause) = spec.pause.as_ref().filter(|pause| cluster.is_none() && pause.holds_at(now)) {
        lines.push(format!("It is {}.", pause.describe()));
    }
    for (name, pause) in &spec.cluster_pauses {
        if cluster.is_none_or(|cluster| cluster == &**name) && pause.holds_at(now) {
            lines.push(format!("On {name}, it is {}.", pause.describe()));
        }
    }
    lines
}

pub(super) fn plan_pause(
    record @ Record { name, .. }: &Record,
    all: &[Record],
    cluster: Option<&str>,
    length: Option<Duration>,
    reason: Option<&str>,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    check_cluster(record, all, cluster)?;
    // In an incident, a long reason must not keep the pause from being made.
    let reason = reason.map(|it| clipped(one_line(it).trim(), LONGEST_PAUSE_REASON)).filter(|it| !it.is_empty());
    let period = length.and_then(|it| SignedDuration::try_from(it).ok()).map(|it| format!("{it:#}").replace(' ', ""));
    let mut details = vec!["Nothing of it is changed, repaired or deleted meanwhile.".to_owned()];
    if name.document().is_none() {
        let documents = siblings(record, all).filter(|it| it.name.document().is_some()).count();
        details.push(format!("It stands for all of {}: {}.", name.repo_config(), counted(documents, "document")));
    }
    details.extend(pauses(record, cluster, now));
    let target = describe(name, cluster);
    let end = period.as_ref().map_or("until it is resumed".into(), |period| format!("for {period}"));
    let flags = [flag("cluster", cluster), flag("for", period.as_deref()), flag("reason", reason.as_deref())];
    let change = Change::Pause { cluster: cluster.map(String::from), length, reason };
    Ok(Plan {
        summary: format!("Pause {target} {end}."),
        details,
        command: format!("towline pause {name}{}", flags.concat()),
        writes: vec![Write::new(record, change, format!("Paused {target}"))],
    })
}

/// How to end the pause that would still hold after this one.
fn obstacle(record: &Record, all: &[Record], cluster: Option<&str>, now: Timestamp) -> Option<String> {
    let parent = RecordName::of_repo_config(record.name.repo_config());
    let above = all.iter().find(|other| other.name == parent && parent != record.name);
    if cluster.is_some() && record.spec.pause_on(None, now).is_some() {
        Some(format!("run: towline resume {}", record.name))
    } else if above.is_some_and(|above| above.spec.pause_on(cluster, now).is_some()) {
        Some(format!("run: towline resume {parent}"))
    } else if record.status.condition(PAUSED).is_some_and(|paused| paused.reason == "SpecPaused") {
        Some(format!("remove spec.paused from {}", one_line(&record.status.path)))
    } else {
        None
    }
}

pub(super) fn plan_resume(
    record @ Record { name, spec, status, .. }: &Record,
    all: &[Record],
    cluster: Option<&str>,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    check_cluster(record, all, cluster)?;
    let target = describe(name, cluster);
    let command = format!("towline resume {name}{}", flag("cluster", cluster));
    let still = obstacle(record, all, cluster, now).map(|way| format!("{target} is still paused; to end that, {way}"));
    let is_rolled_back = !status.rollback_request(spec).is_empty();
    let mut details = pauses(record, cluster, now);
    if details.is_empty() {
        return match still {
            Some(still) => Err(Refusal::NothingToDo(still)),
            None if is_rolled_back && cluster.is_none() => Ok(end_rollback(record, command)),
            None => Err(Refusal::NothingToDo(format!("{target} is not paused{}", rollout_hint(record)))),
        };
    }
    let mut done = format!("Resumed {target}.");
    if let Some(still) = still {
        details.push(format!("Afterwards, {still}"));
        done = still;
    } else if is_rolled_back {
        // Whoever ends a pause may not know of the rollback, and would bring the bad version back.
        let again = format!("It is still rolled back; to end that, run: towline resume {name}");
        done += &format!("\n{again}");
        details.push(again);
    } else {
        details.push("What git has is applied again, and edits by hand are undone.".into());
    }
    let write = Write::new(record, Change::Resume { cluster: cluster.map(String::from) }, done);
    Ok(Plan { summary: format!("End the pause of {target}."), details, command, writes: vec![write] })
}

fn end_rollback(record @ Record { name, spec, status, .. }: &Record, command: String) -> Plan {
    let mut details = Vec::new();
    if let Some(index) = status.rollback_index(status.rollback_request(spec)) {
        details.push(format!("It leaves the version of {}.", short_revision(status.history[index].revision())));
    }
    details.push("What git has is applied again, also if that is the version that was rolled back.".into());
    let done = format!("Ended the rollback of {name}; it follows git again.");
    let writes = vec![Write::new(record, Change::EndRollback, done)];
    Plan { summary: format!("End the rollback of {name}."), details, command, writes }
}
