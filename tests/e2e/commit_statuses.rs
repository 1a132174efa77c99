//! Commit statuses, against the stand-in.

use crate::git::{commit, wait_value};
use crate::github_app::hosted;
use crate::harness::github::GitHub;
use crate::harness::*;

/// Never Ready, since no kubelet runs.
const DEPLOYMENT: &str = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: slow}\nspec:\n  \
    selector: {matchLabels: {a: b}}\n  template:\n    metadata: {labels: {a: b}}\n    \
    spec: {containers: [{name: c, image: example.com/c}]}\n";

fn states(w: &World, github: &GitHub, commit: &str) -> String {
    let state = github.state();
    let statuses = state.statuses_of("acme/fleet", commit, &format!("towline/{}", w.name));
    statuses.iter().map(|status| &*status.state).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn wait_states(w: &World, github: &GitHub, commit: &str, expected: &str) {
    wait_for(expected, || Some(states(w, github, commit)).filter(|seen| seen != expected).map_or(Ok(()), Err));
}

fn last_description(github: &GitHub) -> String {
    github.state().statuses.last().unwrap().description.clone().unwrap()
}

#[test]
fn sync_leaves_each_commit_with_a_verdict_and_previews_and_partial_syncs_post_nothing() {
    let (w, github) = hosted();
    let good = commit(&w.repo, "1");
    Run::of(&mut w.sourced(&["diff"])).exits(1);
    w.sync_with(&["--only", "web"]).ok();
    assert_eq!(github.state().statuses, []);
    w.sync().ok();
    w.sync().ok();
    assert_eq!(states(&w, &github, &good), "pending success");
    let narrow = json!({"repositories": ["fleet"], "permissions": {"statuses": "write"}});
    assert!(github.state().tokens.iter().any(|token| token.scope == narrow));

    let bad = w.repo.write("app/b.yaml", config_map("Not_A_Name", "1")).commit();
    w.sync().exits(1);
    assert_eq!(states(&w, &github, &bad), "pending failure");
    assert!(last_description(&github).ends_with(": ManifestSync/web"), "{}", last_description(&github));

    let slow = w.repo.write("app/b.yaml", DEPLOYMENT).commit();
    w.sync().ok();
    assert_eq!(states(&w, &github, &slow), "pending success");
    assert_eq!(last_description(&github), "Synced: 1 document");

    let asked = github.state().log.len();
    w.sync_with(&["--dir", w.repo.tree.to_str().unwrap()]).ok();
    assert_eq!(github.state().log.len(), asked);
}

#[test]
fn a_daemon_leaves_no_commit_pending_and_repeats_nothing_at_rest() {
    let (w, github) = hosted();
    let first = w.repo.write("app/b.yaml", DEPLOYMENT).commit();
    let daemon = w.daemon_with(&["--interval", "100ms"]);
    wait_states(&w, &github, &first, "pending");
    let second = commit(&w.repo, "2");
    wait_states(&w, &github, &second, "pending");
    assert_eq!(states(&w, &github, &first), "pending error");
    w.wait_revision(&second);
    daemon.term().ok();

    let third = w.repo.write("app/b.yaml", config_map("b", "1")).commit();
    let daemon = w.daemon_with(&["--interval", "100ms"]);
    wait_states(&w, &github, &third, "pending success");
    assert_eq!(states(&w, &github, &second), "pending error");

    let broken = w.repo.write("sync.yaml", manifest_sync("web", "app") + "  hunter2: 1\n").commit();
    wait_states(&w, &github, &broken, "pending failure");
    assert!(!last_description(&github).contains("hunter2"));
    let asked = github.state().log.len();
    wait_for("more polls", || github.state().log.len() > asked + 5);
    assert!(github.state().log[asked..].iter().all(|(path, _)| !path.starts_with("/api/")));
    daemon.term().ok().never_says("cannot post");
}

#[test]
fn an_app_without_the_permission_costs_one_warning_until_it_is_granted() {
    let (w, github) = hosted();
    github.state().granted = json!({"contents": "read"});
    let daemon = w.daemon();
    daemon.wait_log(&["cannot post commit statuses", "grant the App"]);
    let refused = github.answered(422);
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    wait_for("another refusal", || github.answered(422) > refused);

    github.state().granted["statuses"] = "write".into();
    let third = commit(&w.repo, "3");
    daemon.hup();
    wait_states(&w, &github, &third, "pending success");
    assert_eq!(daemon.term().ok().stderr.matches("WARN").count(), 1);
}

#[test]
fn a_commit_that_waits_in_a_stage_names_the_stage_and_the_command() {
    let (w, github) = hosted();
    let rollout = "  rollout: {stages: [{name: prod, clusters: {}, manual: true}]}\n";
    let waiting = w.repo.write("sync.yaml", manifest_sync("web", "app") + rollout).commit();
    let _daemon = w.daemon();
    wait_states(&w, &github, &waiting, "pending pending");
    let record = format!("{}.manifestsync.web", w.name);
    let expected = format!("ManifestSync/web: the stage prod awaits promotion; run: towline promote {record}");
    assert_eq!(last_description(&github), expected);
    crate::objects::wait_says(&w, "manifestsync.web", "waitingVersion");
    w.towline(&["promote", &record]).ok();
    wait_for("a success", || states(&w, &github, &waiting).ends_with("success"));
}
