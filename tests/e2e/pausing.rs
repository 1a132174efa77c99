//! While a document is paused, nothing of it is changed, deleted or taken over.

use crate::git::{assert_value, commit, wait_value};
use crate::harness::*;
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
