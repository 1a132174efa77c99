//! `towline rollback`.

use jiff::Timestamp;

use super::{
    Exit,
    flags::Global,
    history::versions,
    output::{one_line, print, ready_reason_and_message},
    screen::Screen,
    status::{list, named},
};
use crate::{
    model::{DocumentKind, RecordName, names::short_revision},
    record::{HistoryEntry, PAUSED, REMOVED, Record, SHADOWING, VersionOutcome},
};

/// As for git.
const SHORTEST_PREFIX: usize = 4;
const MOST_CHILDREN_NAMED: usize = 20;

/// Return a document to an earlier version, without a commit
///
/// It lasts until what git gives for the document changes, or until `towline resume`. A running towline acts on it at
/// once; otherwise the next `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline rollback prod.manifestsync.web
  towline rollback prod.manifestsync.web --to 4f2a9c1")]
pub(super) struct Rollback {
    /// As `towline status` shows it
    record: String,
    /// A commit that `towline history` lists [default: the last Ready version before this one]
    #[arg(long, env = "TOWLINE_TO", value_name = "COMMIT")]
    to: Option<String>,
}

impl Rollback {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let all = list(&store).await?;
        let record = Record::read(named(&all, &self.record)?);
        let (name, now) = (&record.name, Timestamp::now());
        let all: Vec<_> = all.iter().map(Record::read).collect();
        check_document(&record, &all).and_then(|()| check_running(&record, &all, now)).map_err(Exit::Failed)?;
        let target = choose(&record, self.to.as_deref()).map_err(|why| {
            let known = format!("{why}\n{}", versions(&record, Screen::stderr()).trim_end());
            Exit::Failed(if record.status.history.is_empty() { why } else { known })
        })?;
        let asked = store.set_rollback(name, Some(&target.rollback_request(now))).await;
        asked.map_err(|refusal| Exit::Failed(format!("cannot roll {name} back: {refusal}")))?;
        let subject = if target.subject.is_empty() { String::new() } else { format!(" ({})", target.subject) };
        let version = one_line(&(short_revision(target.revision()) + &subject));
        print(&format!(
            "Rolling {name} back to {version}.\nIt lasts until a commit changes it, or: towline resume {name}\n"
        ))
    }
}

/// `Err` if no earlier version of such a document can be applied.
fn check_document(Record { name, status, .. }: &Record, all: &[Record]) -> Result<(), String> {
    let Some(id) = name.document() else {
        return Err(format!("{name} is a RepoConfig's record; name a document's, as `towline status` shows it"));
    };
    if id.kind != DocumentKind::ManifestSync && !id.kind.is_imported() {
        return Err(format!("only a ManifestSync can be rolled back, and {name} is none; revert its commit"));
    }
    if status.inventory.values().any(|inventory| inventory.kinds.contains(&id.kind.placeholder())) {
        return Err(format!(
            "{name} commits to its destRepo and applies nothing; revert its commit, or roll back the document that applies that repository"
        ));
    }
    let children: Vec<_> = all.iter().filter(|it| it.status.lineage.parent.as_ref() == Some(name)).collect();
    if !children.is_empty() {
        let mut why = format!("{name} yields documents; revert its commit, or roll back one of those:");
        for child in children.iter().take(MOST_CHILDREN_NAMED) {
            why += &format!("\n  towline rollback {}", child.name);
        }
        if children.len() > MOST_CHILDREN_NAMED {
            why += &format!("\n  and {} more, which `towline status` lists", children.len() - MOST_CHILDREN_NAMED);
        }
        return Err(why);
    }
    match ready_reason_and_message(status).0 {
        REMOVED => Err(format!("{name} has left git; revert the commit that removed it")),
        SHADOWING => Err(format!("another tool still runs {name}; revert its commit")),
        _ => Ok(()),
    }
}

/// `Err` if it is paused on all its clusters. The specs tell that also while no towline runs.
fn check_running(record @ Record { name, status, .. }: &Record, all: &[Record], now: Timestamp) -> Result<(), String> {
    if status.condition(PAUSED).is_some_and(|paused| paused.reason == "SpecPaused") {
        return Err(format!("{name} is paused; remove spec.paused from {} first", one_line(&status.path)));
    }
    let own = RecordName::of_repo_config(name.repo_config());
    let pausing = || [record].into_iter().chain(all.iter().find(|other| other.name == own));
    let paused_by = |cluster: &str| pausing().find(|it| it.spec.pause_on(Some(cluster), now).is_some());
    let all_paused: Option<Vec<_>> = status.clusters.iter().map(|cluster| paused_by(&cluster.name)).collect();
    match all_paused.unwrap_or_default().first() {
        Some(by) => Err(format!("{name} is paused, so nothing would change; first run: towline resume {}", by.name)),
        None => Ok(()),
    }
}

fn choose<'a>(record: &'a Record, to: Option<&str>) -> Result<&'a HistoryEntry, String> {
    let Record { name, status, .. } = record;
    let index = record.current_version();
    let Some(running) = status.history.get(index) else {
        return Err(format!("no version of {name} has been applied yet, so there is none to go back to"));
    };
    let target = match to {
        Some(commit) => find(&status.history, commit, running)?,
        None if index > 0 && status.rollback_request(&record.spec).is_empty() => running,
        None => {
            let earlier = &status.history[index + 1..];
            let ready = earlier.iter().find(|it| it.outcome == VersionOutcome::Ready && !it.is_same_as(running));
            let advice = if earlier.is_empty() { "commit a fix" } else { "name one with --to, or commit a fix" };
            ready.ok_or_else(|| format!("{name} has no earlier Ready version; {advice}"))?
        }
    };
    let commit = one_line(&short_revision(target.revision()));
    if target.is_same_as(running) {
        return Err(format!("{name} is at the version of {commit} already; name another with --to"));
    }
    if !target.was_ready && status.rollout.as_ref().is_some_and(|rollout| !rollout.stages.is_empty()) {
        return Err(format!(
            "the version of {commit} never passed the stages of {name}, and a rollback skips them; name another with --to, or revert in git"
        ));
    }
    if target.version.commit.starts_with("dir-") {
        return Err(format!(
            "the version {commit} was read from a folder, so git cannot give it again; undo the edits"
        ));
    }
    Ok(target)
}

fn find<'a>(history: &'a [HistoryEntry], commit: &str, running: &HistoryEntry) -> Result<&'a HistoryEntry, String> {
    let mut found: Vec<_> = history.iter().filter(|it| it.revision() == commit).collect();
    if found.is_empty() && commit.len() >= SHORTEST_PREFIX {
        found.extend(history.iter().filter(|it| it.revision().starts_with(&commit.to_lowercase())));
    }
    let commit = one_line(commit);
    // One commit gives several versions if a chart or an image that it names has moved on.
    let Some(best) = found.iter().min_by_key(|it| (it.is_same_as(running), !it.was_ready)) else {
        return Err(format!("no known version has the commit `{commit}`; give --to one of these"));
    };
    if found.iter().any(|it| it.revision() != best.revision()) {
        return Err(format!("more than one version has a commit that begins with `{commit}`; give --to more of it"));
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const WEB: &str = "prod.manifestsync.web";

    fn record(name: &str, status: Value) -> Record {
        Record::read(&json!({"metadata": {"name": name}, "status": status}))
    }

    fn entry(commit: &str, id: &str, outcome: &str) -> Value {
        json!({"commit": commit, "id": id, "outcome": outcome, "wasReady": outcome == "Ready"})
    }

    fn chosen(status: Value, to: Option<&str>) -> String {
        choose(&record(WEB, status), to).map_or_else(|why| why, |entry| entry.revision().into())
    }

    #[test]
    fn the_default_passes_over_what_failed_and_what_is_there_already() {
        let history = [("d", "1", "Ready"), ("c", "2", "Failed"), ("b", "1", "Ready"), ("a", "0", "Ready")];
        let history = history.map(|(commit, id, outcome)| entry(commit, id, outcome));
        assert_eq!(chosen(json!({"history": history}), None), "a");
        assert!(chosen(json!({"history": history[..3]}), None).contains("no earlier Ready version"));
        assert!(chosen(json!({"history": history}), Some("b")).contains("already"));
        assert_eq!(chosen(json!({"history": history}), Some("c")), "c");
        let staged = json!({"history": history, "rollout": {"stages": [{"name": "canary"}]}});
        assert!(chosen(staged, Some("c")).contains("never passed"));
    }

    #[test]
    fn a_commit_must_name_one_version_that_git_has() {
        let history = [("ffff00", "3"), ("abcd12", "2"), ("abcd34", "1"), ("dir-12", "0")];
        let status = json!({"history": history.map(|(commit, id)| entry(commit, id, "Ready"))});
        assert_eq!(chosen(status.clone(), Some("ABCD3")), "abcd34");
        for (to, refusal) in [("abcd", "more than one"), ("abc", "no known"), ("", "no known"), ("dir-12", "folder")] {
            assert!(chosen(status.clone(), Some(to)).contains(refusal), "{to}");
        }
    }

    #[test]
    fn what_went_back_by_itself_goes_further_only_to_a_named_commit() {
        let history = [entry("c", "2", "RolledBack"), entry("b", "1", "Ready"), entry("a", "0", "Ready")];
        let clusters = json!({"home": {"given": {"id": "1", "commit": "b"}, "isPinned": true}});
        let status = json!({"history": history, "rollout": {"failure": {}, "clusters": clusters}});
        assert!(chosen(status.clone(), None).contains("already"));
        assert_eq!(chosen(status, Some("a")), "a");
    }

    #[test]
    fn only_a_manifest_sync_that_applies_its_own_objects_can_go_back() {
        let child = [record("prod.manifestsync.child", json!({"parent": WEB}))];
        let refusal = |name, status, all: &[Record]| check_document(&record(name, status), all).unwrap_err();
        assert!(refusal(WEB, json!({}), &child).contains("towline rollback prod.manifestsync.child"));
        assert!(refusal("prod.nodepool.milan", json!({}), &[]).contains("only a ManifestSync"));
        let hydrating = json!({"inventory": {"home": {"kinds": [DocumentKind::ManifestSync.placeholder()]}}});
        assert!(refusal(WEB, hydrating, &[]).contains("destRepo"));
        assert_eq!(check_document(&child[0], &child), Ok(()));
    }
}
