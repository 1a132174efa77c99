//! While a document is paused, nothing of it is changed, deleted or taken over.

use crate::git::{assert_value, commit, wait_value};
use crate::harness::*;
use crate::objects::{file, object, set_rolled_out, wait_says, workload};
use crate::pruning::{WEB, add_document, deleted, synced, uid};

#[track_caller]
fn tell(w: &World, verb: &str, record: &str, flags: &[&str]) -> Run {
    Run::of(w.command(&[verb, &format!("{}.{record}", w.name)]).args(flags))
}

#[test]
fn spec_paused_stops_applies_and_deletes_until_it_is_removed() {
    let w = synced();
    w.repo.write("sync.yaml", manifest_sync("web", "app") + "  paused: true\n").remove("app/b.yaml");
    commit(&w.repo, "2");
    w.sync().ok().says(&["Paused"]);
    w.sync_with(&["--wait"]).exits(1).never_says("--timeout");
    assert_value(&w, "1");
    assert_eq!(w.config_maps(), ["a", "b"]);
    tell(&w, "resume", WEB, &[]).exits(1).says(&["still paused", "spec.paused", "sync.yaml"]);

    w.repo.write("sync.yaml", manifest_sync("web", "app")).commit();
    w.sync().ok();
    assert_value(&w, "2");
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn a_pause_leaves_edits_alone_through_a_restart_and_resume_undoes_them() {
    let w = synced();
    let revision = w.repo.commit();
    let daemon = w.daemon_with(&["--interval", "50ms"]);
    w.wait_ready(&revision);
    tell(&w, "pause", WEB, &[]).ok().says(&["Paused", "towline resume"]);
    w.wait_condition(WEB, "Paused", "True");
    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    w.delete("ConfigMap/b");
    w.repo.wait_polls(10);
    daemon.kill();

    let revision = w.repo.commit();
    let _daemon = w.daemon_with(&["--interval", "50ms"]);
    w.wait_revision(&revision);
    w.repo.wait_polls(5);
    assert_value(&w, "by hand");
    assert_eq!(w.config_maps(), ["a"]);
    tell(&w, "resume", WEB, &[]).ok().says(&["Resumed"]);
    wait_value(&w, "1");
    w.wait("ConfigMap/b", |_| true);
    w.wait_condition(WEB, "Paused", "False");
}

#[test]
fn a_paused_document_that_leaves_git_loses_nothing_until_it_is_resumed() {
    let w = synced();
    let before = uid(&w, "ConfigMap/a");
    tell(&w, "pause", WEB, &[]).ok();
    add_document(&w, "heir", "");
    w.repo.remove("sync.yaml").write("heir/a.yaml", config_map("a", "2")).commit();
    w.sync().exits(1).says(&["which is paused"]);
    assert_value(&w, "1");
    assert_eq!(w.config_maps(), ["a", "b", "heir"]);

    tell(&w, "resume", WEB, &[]).ok();
    w.sync().ok();
    assert_value(&w, "2");
    assert_eq!((uid(&w, "ConfigMap/a"), deleted(&w)), (before, vec!["b".into()]));
}

#[test]
fn spec_paused_leaves_git_with_its_document_and_prune_never_keeps_the_objects() {
    let w = synced();
    add_document(&w, "gone", "");
    add_document(&w, "kept", "");
    w.repo.commit();
    w.sync().ok();
    add_document(&w, "gone", "  paused: true\n");
    add_document(&w, "kept", "  paused: true\n  prune: never\n");
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("gone.yaml").remove("kept.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b", "kept"]);
}

#[test]
fn the_repo_configs_record_pauses_every_document_even_new_ones() {
    let w = synced();
    tell(&w, "pause", "repoconfig", &[]).ok();
    add_document(&w, "new", "");
    commit(&w.repo, "2");
    let _daemon = w.daemon();
    for record in [WEB, "manifestsync.new", "repoconfig"] {
        w.wait_condition(record, "Paused", "True");
    }
    tell(&w, "resume", WEB, &[]).exits(1).says(&["still paused", &format!("towline resume {}.repoconfig", w.name)]);
    assert_value(&w, "1");
    assert_eq!(w.config_maps(), ["a", "b"]);
    tell(&w, "resume", "repoconfig", &[]).ok();
    wait_value(&w, "2");
    w.wait("ConfigMap/new", |_| true);
}

#[test]
fn a_pause_for_a_while_ends_by_itself_and_the_newest_pause_counts() {
    for record in [WEB, "repoconfig"] {
        let w = synced();
        tell(&w, "pause", record, &["--for", "1h"]).ok();
        commit(&w.repo, "2");
        let _daemon = w.daemon();
        w.wait_condition(WEB, "Paused", "True");
        assert_value(&w, "1");
        tell(&w, "pause", record, &["--for", "1s"]).ok();
        wait_value(&w, "2");
        w.wait_condition(record, "Paused", "False");
    }
}

#[test]
fn a_pause_with_no_end_replaces_one_with_an_end() {
    let w = synced();
    tell(&w, "pause", WEB, &["--for", "1h"]).ok();
    tell(&w, "pause", WEB, &[]).ok();
    assert_eq!(w.record(WEB)["spec"]["pause"]["until"], Value::Null);
}

#[test]
fn a_pause_can_name_a_cluster_and_a_misspelt_name_pauses_nothing() {
    let w = synced();
    tell(&w, "pause", "manifestsync.wbe", &[]).exits(2).says(&["no record"]);
    tell(&w, "pause", WEB, &["--cluster", "hmoe"]).exits(2).says(&["home"]);
    tell(&w, "pause", WEB, &["--cluster", "home"]).ok();
    commit(&w.repo, "2");
    w.sync().ok().says(&["Paused"]);
    assert_value(&w, "1");
    tell(&w, "resume", WEB, &["--cluster", "hmoe"]).exits(2).says(&["home"]);
    tell(&w, "resume", WEB, &["--cluster", "home"]).ok();
    w.sync().ok();
    assert_value(&w, "2");
}

#[test]
fn a_pause_says_who_and_why_and_diff_shows_what_it_keeps_back() {
    let w = synced();
    let diff = |format| Run::of(&mut w.sourced(&["diff", "-o", format]));
    tell(&w, "pause", "repoconfig", &["--reason", "a full\ndisk"]).ok().never_says("WARN");
    diff("text").ok().says(&["No differences", "is paused"]);
    let spec = workload("set")["spec"].clone();
    let mut set = object("towline.dev/v1alpha1", "ReplicaSet", "set", spec);
    set["metadata"]["namespace"] = "$NAME".into();
    commit(w.repo.write("set.yaml", file(&[set])).remove("app/b.yaml"), "2");
    let why = [&*format!("paused by {} at 20", w.user), "(a full disk)"];
    diff("text")
        .exits(1)
        .says(&["+  value: \"2\"", "delete ConfigMap", "create ReplicaSet", "waits: it is"])
        .says(&why);
    diff("markdown").exits(1).says(&why);
    assert_eq!(diff("json").exits(1).json()["waiting"][0]["record"], format!("{}.{WEB}", w.name));
    w.sync().ok();
    tell(&w, "status", WEB, &[]).ok().says(&why);
    assert_value(&w, "1");

    tell(&w, "pause", "repoconfig", &[]).ok();
    assert_eq!(w.record("repoconfig")["spec"]["pause"]["reason"], Value::Null);
}

#[test]
fn a_deployment_that_breaks_shows_while_its_document_is_paused_or_waits() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/web.yaml", file(&[workload("web")]));
    let first = commit(&w.repo, "1");
    let daemon = w.daemon();
    set_rolled_out(&w, "web", true);
    w.wait_ready(&first);
    tell(&w, "pause", WEB, &[]).ok();
    daemon.term().ok();
    let breaks_and_recovers = |reason: &str| {
        let wait_reason = |reason: &str| w.wait(&w.record_id(WEB), |it| condition(it, "Ready")["reason"] == reason);
        wait_reason(reason);
        set_rolled_out(&w, "web", false);
        wait_says(&w, WEB, "what runs meanwhile is not Ready: Deployment");
        let stuck = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
        w.set_status("Deployment/web", json!({"conditions": stuck}));
        assert_eq!(condition(&wait_reason("Unhealthy"), "Synced")["reason"], reason);
        let table = w.towline(&["status"]).ok().stdout;
        assert!(table.lines().any(|line| line.contains(&w.name) && line.contains("Unhealthy, and")), "{table}");
        set_rolled_out(&w, "web", true);
        assert_eq!(wait_reason(reason)["status"]["clusters"][0]["health"], Value::Null);
    };
    let daemon = w.daemon();
    breaks_and_recovers("Paused");

    // The version that waits does not even have the Deployment.
    let manual = w.repo.write("sync.yaml", manifest_sync("web", "app") + "  manual: true\n").remove("app/web.yaml");
    let manual = manual.commit();
    daemon.hup();
    w.wait_revision(&manual);
    tell(&w, "resume", WEB, &[]).ok();
    breaks_and_recovers("AwaitingPromotion");
}
