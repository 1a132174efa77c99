//! Waves, dependencies, readiness, and how long `sync` waits for them.

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::*;
use crate::pruning::{WEB, add_document, annotated, deleted};

const AFTER_WEB: &str = "  dependsOn: [ManifestSync/web]\n";

fn deployment(image: &str) -> String {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    format!("apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\nspec: {spec}\n")
}

fn wait_image(w: &World, image: &str) -> Value {
    w.wait("Deployment/web", |web| web["spec"]["template"]["spec"]["containers"][0]["image"] == image)
}

pub fn roll_out(w: &World, image: &str) {
    let status = json!({
        "observedGeneration": wait_image(w, image)["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        "conditions": [
            {"type": "Available", "status": "True"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    });
    w.set_status("Deployment/web", status);
}

fn in_wave(name: &str, wave: i32) -> String {
    annotated(&config_map(name, "1"), &format!("towline.dev/wave: '{wave}'"))
}

#[track_caller]
fn wait_message(w: &World, record: &str, part: &str) {
    w.wait(&w.record_id(record), |record| condition(record, "Ready")["message"].to_string().contains(part));
}

#[test]
fn sync_applies_a_wave_once_the_lower_ones_are_healthy() {
    let w = world();
    let argo = annotated(&config_map("argo", "1"), "argocd.argoproj.io/sync-wave: '2'");
    w.repo.write("app/web.yaml", [argo, in_wave("late", 1), deployment("v1"), in_wave("early", -1)].join("---\n"));
    w.repo.commit();
    let sync = Process::spawn(&mut w.sourced(&["sync"]));
    wait_message(&w, WEB, "waits for Deployment");
    assert_eq!(w.config_maps(), ["a", "early"]);
    roll_out(&w, "v1");
    sync.wait().ok();
    let applied = w.writes().into_iter().filter(|request| request.resource == "configmaps");
    assert_eq!(applied.map(|request| request.name).collect::<Vec<_>>(), ["early", "a", "late", "argo"]);
}

#[test]
fn only_wait_waits_for_health_and_the_timeout_says_what_for() {
    let w = world();
    let revision = w.repo.write("app/web.yaml", deployment("v1")).commit();
    w.sync().ok();
    let run = w.sync_with(&["--wait", "--timeout", "2s"]).exits(1).says(&["--timeout"]);
    assert_contains(&run.stdout, &["Deployment"]);
    assert!(w.record("repoconfig")["status"]["readyRevision"].is_null());

    let sync = Process::spawn(&mut w.sourced(&["sync", "--wait"]));
    roll_out(&w, "v1");
    sync.wait().ok();
    assert_eq!(w.record("repoconfig")["status"]["readyRevision"], revision);
}

#[test]
fn a_wave_that_times_out_fails_the_sync_and_one_that_fails_ends_it_at_once() {
    let w = world();
    w.repo.write("app/web.yaml", [deployment("v1"), in_wave("late", 1)].join("---\n")).commit();
    w.sync_with(&["--timeout", "3s"]).exits(1).says(&["waits for Deployment"]);
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    let generation = w.field("Deployment/web", "/metadata/generation");
    w.set_status("Deployment/web", json!({"observedGeneration": generation, "conditions": [stuck]}));
    w.sync().exits(1).says(&["waits for Deployment"]).never_says("--timeout");
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn the_fix_for_a_commit_that_never_gets_ready_applies_at_once() {
    let w = world();
    w.repo.write("app/web.yaml", deployment("broken")).write("app/late.yaml", in_wave("late", 1)).commit();
    let daemon = w.daemon();
    wait_message(&w, WEB, "waits for Deployment");
    let revision = w.repo.write("app/web.yaml", deployment("fixed")).commit();
    daemon.hup();
    roll_out(&w, "fixed");
    w.wait_ready(&revision);
    assert_eq!(w.config_maps(), ["a", "late"]);
}

#[test]
fn a_dependant_waits_for_the_current_version_and_others_do_not() {
    let w = world();
    add_document(&w, "after", AFTER_WEB);
    add_document(&w, "free", "");
    let first = w.repo.write("app/web.yaml", deployment("v1")).commit();
    let daemon = w.daemon();
    wait_message(&w, "manifestsync.after", "waits for ManifestSync/web");
    w.wait_condition("manifestsync.free", "Ready", "True");
    assert_eq!(w.get("ConfigMap/after"), None);
    roll_out(&w, "v1");
    w.wait_ready(&first);

    w.repo.write("app/web.yaml", deployment("v2")).write("after/main.yaml", config_map("after", "2"));
    let second = w.repo.commit();
    daemon.hup();
    wait_message(&w, "manifestsync.after", "waits for ManifestSync/web");
    assert_eq!(w.wait_revision(&second)["status"]["readyRevision"], first);
    assert_eq!(w.field("ConfigMap/after", "/data/value"), "1");
    roll_out(&w, "v2");
    w.wait_ready(&second);
    assert_eq!(w.field("ConfigMap/after", "/data/value"), "2");
}

#[test]
fn a_new_commit_cancels_a_wait() {
    let w = world();
    add_document(&w, "after", AFTER_WEB);
    w.repo.write("after/stale.yaml", config_map("stale", "1")).write("app/web.yaml", deployment("broken")).commit();
    let daemon = w.daemon();
    wait_message(&w, "manifestsync.after", "waits for ManifestSync/web");
    add_document(&w, "after", "");
    w.repo.remove("after/stale.yaml").commit();
    daemon.hup();
    w.wait_condition("manifestsync.after", "Ready", "True");
    assert!(w.config_maps() == ["a", "after"] && w.writes().iter().all(|request| request.name != "stale"));
}

#[test]
fn cycles_and_unknown_names_are_errors_that_stop_no_other_document() {
    let w = world();
    add_document(&w, "hen", "  dependsOn: [ManifestSync/egg]\n");
    add_document(&w, "egg", "  dependsOn: [ManifestSync/hen]\n");
    add_document(&w, "chick", "  dependsOn: [ManifestSync/hen]\n");
    add_document(&w, "lost", "  dependsOn: [ManifestSync/wbe]\n");
    w.repo.commit();
    w.sync().exits(1).says(&["cycle", "hen.yaml:", "lost.yaml:", "ManifestSync/wbe", "waits for ManifestSync/hen"]);
    assert_eq!(w.config_maps(), ["a"]);
    assert_value(&w, "1");
}

#[test]
fn deletes_run_in_reverse_order_of_dependencies_and_waves() {
    let w = world();
    add_document(&w, "base", "");
    add_document(&w, "top", "  dependsOn: [ManifestSync/base]\n");
    w.repo.write("base/more.yaml", [in_wave("base-late", 1), in_wave("base-early", -1)].join("---\n"));
    w.repo.write("top/more.yaml", in_wave("top-late", 1)).commit();
    w.sync().ok();
    w.repo.remove("base.yaml").remove("top.yaml").commit();
    w.sync().ok();
    assert_eq!(deleted(&w), ["top-late", "top", "base-late", "base", "base-early"]);
}

#[test]
fn a_finalizer_holds_back_the_deletes_of_what_its_object_needs_across_a_restart() {
    let w = world();
    add_document(&w, "operator", "");
    add_document(&w, "top", "  dependsOn: [ManifestSync/operator]\n");
    w.repo.commit();
    w.sync().ok();
    w.patch("ConfigMap/top", json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    w.repo.remove("operator.yaml").remove("top.yaml").commit();
    let daemon = w.daemon();
    wait_message(&w, "manifestsync.operator", "deletions wait");
    w.wait("ConfigMap/top", |top| top["metadata"]["deletionTimestamp"].is_string());
    daemon.kill();

    commit(&w.repo, "2");
    let _daemon = w.daemon_with(&["--interval", "50ms"]);
    wait_value(&w, "2");
    w.repo.wait_polls(5);
    assert_eq!(deleted(&w), ["top"]);
    w.patch("ConfigMap/top", json!({"metadata": {"finalizers": null}}));
    w.wait_gone("ConfigMap/operator");
    w.wait_gone(&w.record_id("manifestsync.top"));
}
