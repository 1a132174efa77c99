//! Several sources: none goes back, and an object that moves between them is never seen in neither.

use crate::git::{commit, wait_value, world};
use crate::harness::*;
use crate::objects::*;
use crate::pruning::{WEB, deleted, uid};

/// Beside `web`, the document `far` reads the folder `far` of the other repository in one of the ways there are.
fn with_other(is_remote_base: bool) -> (World, Repo) {
    let (w, other) = (world(), Repo::new("other"));
    other.write("far/kustomization.yaml", "resources: [all.yaml]").write("far/all.yaml", file(&[settings("far", "1")]));
    other.commit();
    if is_remote_base {
        w.repo.write("far.yaml", manifest_sync("far", "overlay"));
        w.repo.write("overlay/kustomization.yaml", format!("resources: ['{}//far?ref=main']", other.url));
    } else {
        w.repo.write("far.yaml", manifest_sync("far", "far") + &format!("  sourceRepo: {{url: '{}'}}\n", other.url));
    }
    w.repo.write("app/moving.yaml", config_map("moving", "1")).commit();
    (w, other)
}

fn set_far(other: &Repo, names: &[&str], value: &str) -> String {
    let objects: Vec<_> = names.iter().map(|name| settings(name, value)).collect();
    other.write("far/all.yaml", file(&objects)).commit()
}

fn wait_owner(w: &World, document: &str) {
    w.wait("ConfigMap/moving", |it| {
        it["metadata"]["annotations"]["towline.dev/record"].as_str().unwrap().ends_with(document)
    });
}

fn head(w: &World) -> String {
    w.repo.git(&["rev-parse", "HEAD"])
}

#[test]
fn an_object_keeps_its_uid_when_it_moves_to_another_source_and_back() {
    for is_remote_base in [false, true] {
        let (w, other) = with_other(is_remote_base);
        let daemon = w.daemon();
        w.wait_ready(&head(&w));
        for _ in 0..4 {
            set_far(&other, &["far", "moving"], "1");
            w.repo.remove("app/moving.yaml").commit();
            daemon.hup();
            wait_owner(&w, "far");
            w.repo.write("app/moving.yaml", config_map("moving", "1")).commit();
            set_far(&other, &["far"], "1");
            daemon.hup();
            wait_owner(&w, "web");
        }
        assert_eq!(deleted(&w), [""; 0]);
    }
}

#[test]
fn a_removal_that_one_source_shows_waits_for_a_later_fetch_of_the_other() {
    let (w, other) = with_other(false);
    set_far(&other, &["far", "moving"], "1");
    let (revision, daemon) = (w.repo.remove("app/moving.yaml").commit(), w.daemon());
    w.wait_ready(&revision);
    let before = uid(&w, "ConfigMap/moving");
    w.repo.write("app/moving.yaml", config_map("moving", "1")).commit();
    set_far(&other, &["far", "new"], "1");
    let stall = w.repo.stall();
    daemon.hup();
    w.wait("ConfigMap/new", |_| true);
    drop(stall);
    wait_owner(&w, "web");
    assert_eq!((uid(&w, "ConfigMap/moving"), deleted(&w).len()), (before, 0));
}

#[test]
fn a_deletion_is_held_while_any_source_is_down_and_the_hold_names_it() {
    for is_remote_base in [false, true] {
        let (w, other) = with_other(is_remote_base);
        let daemon = w.daemon();
        w.wait_ready(&head(&w));
        other.set_outage(true);
        w.repo.remove("app/moving.yaml");
        commit(&w.repo, "2");
        daemon.hup();
        wait_value(&w, "2");
        let record = w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 1);
        assert_contains(&record["status"]["held"]["reason"].to_string(), &[&other.url, "cannot be fetched"]);
        assert_eq!(deleted(&w), [""; 0]);
        on_record(&w, "approve", WEB, &[]).ok();
        w.wait_gone("ConfigMap/moving");
    }
}

#[test]
fn sync_names_a_source_that_is_down_and_deletes_once_it_is_back() {
    let (w, other) = with_other(false);
    w.sync().ok();
    other.set_outage(true);
    w.repo.remove("app/moving.yaml").commit();
    w.sync().exits(1).says(&["other.git cannot be fetched", "towline approve"]);
    other.set_outage(false);
    w.sync().ok();
    assert_eq!(deleted(&w), ["moving"]);
}

#[test]
fn an_old_mirror_undoes_nothing_and_a_current_one_keeps_repairing() {
    for is_remote_base in [false, true] {
        let (w, other) = with_other(is_remote_base);
        let start = |work: &str| {
            Daemon::start(w.sourced(&["run", "--interval", "100ms"]).env("TOWLINE_WORK_DIR", w.file(work)))
        };
        let first = start("first");
        w.wait_ready(&head(&w));
        first.term().ok();
        let newest = set_far(&other, &["far", "new"], "2");
        let second = start("second");
        wait_says(&w, "repoconfig", &newest);
        w.wait("ConfigMap/new", |_| true);
        second.term().ok();

        other.set_outage(true);
        let second = start("second");
        wait_says(&w, "repoconfig", "FetchFailed");
        w.delete("ConfigMap/new");
        w.wait("ConfigMap/new", |_| true);
        second.term().ok();

        let _first = start("first");
        w.wait_condition("manifestsync.far", "Synced", "False");
        w.repo.wait_polls(5);
        assert_eq!((w.field("ConfigMap/far", "/data/value"), deleted(&w).len()), (json!("2"), 0));
    }
}

#[test]
fn a_remote_base_that_hangs_delays_no_other_document() {
    let (w, other) = with_other(true);
    for n in 0..5 {
        let overlay = format!("namePrefix: p{n}-\nresources: ['{}//far?ref=main']", other.url);
        w.repo.write(&format!("{n}.yaml"), manifest_sync(&format!("d{n}"), &format!("o{n}")));
        w.repo.write(&format!("o{n}/kustomization.yaml"), overlay);
    }
    let (revision, daemon) = (w.repo.commit(), w.daemon());
    w.wait_ready(&revision);
    let (_stall, polls) = (other.stall(), other.polls());
    daemon.hup();
    wait_for("a fetch of the base", || other.polls() > polls);
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    assert!(!daemon.logs().contains("FetchFailed"), "it waited for the fetch to fail");
}
