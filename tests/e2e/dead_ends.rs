//! Every state in which towline cannot go on has a way out, and what it says of a state is so.

use std::net::TcpListener;

use crate::git::{commit, wait_value, world};
use crate::harness::*;
use crate::objects::*;
use crate::pruning::{WEB, add_document, synced, uid};

#[test]
fn retry_runs_a_failed_hook_again_and_refuses_when_nothing_has_failed() {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    let job = object("batch/v1", "Job", "hook", json!({"template": {"spec": pod}}));
    let w = world();
    w.repo.write("app/hook.yaml", file(&[with_annotation(job, "argocd.argoproj.io/hook", "PreSync")]));
    let (revision, mut daemon) = (w.repo.commit(), w.daemon());
    let time = "2026-01-01T00:00:00Z";
    let conditions = |names: [&str; 2]| names.map(|name| json!({"type": name, "status": "True"}));
    for is_running in [true, false] {
        let failed = w.wait("Job/hook", |job| job["status"]["startTime"].is_null())["metadata"]["uid"].clone();
        w.wait(&w.record_id(WEB), |record| condition(record, "Ready")["reason"] == "Waiting");
        on_record(&w, "retry", WEB, &[]).exits(1).says(&["has failed"]);
        w.set_status("Job/hook", json!({"startTime": time, "conditions": conditions(["FailureTarget", "Failed"])}));
        wait_says(&w, WEB, &format!("towline retry {}.{WEB}", w.name));
        if is_running {
            on_record(&w, "retry", WEB, &[]).ok();
        } else {
            daemon.term().ok();
            on_record(&w, "retry", "repoconfig", &[]).ok();
            daemon = w.daemon();
        }
        w.wait("Job/hook", |job| job["metadata"]["uid"] != failed);
    }
    let done = conditions(["SuccessCriteriaMet", "Complete"]);
    w.set_status("Job/hook", json!({"startTime": time, "completionTime": time, "conditions": done}));
    w.wait_ready(&revision);
    let before = uid(&w, "Job/hook");
    daemon.term().ok();
    w.sync().ok();
    assert_eq!(uid(&w, "Job/hook"), before);
}

#[test]
fn refresh_has_a_daemon_fetch_and_fails_when_none_runs() {
    let w = synced();
    w.towline(&["refresh", &w.name]).exits(1).says(&["no running towline"]);
    w.towline(&["refresh", "nonesuch"]).exits(2).says(&["there is no RepoConfig"]);
    let (revision, _daemon) = (commit(&w.repo, "2"), w.daemon());
    w.wait_ready(&revision);
    for value in ["3", "4"] {
        commit(&w.repo, value);
        w.towline(&["refresh", &w.name]).ok();
        wait_value(&w, value);
    }
}

#[test]
fn a_command_that_would_do_nothing_refuses() {
    let w = synced();
    on_record(&w, "approve", WEB, &[]).exits(1).says(&["nothing is held"]);
    on_record(&w, "resume", WEB, &[]).exits(1).says(&["is not paused"]);
    on_record(&w, "retry", "repoconfig", &[]).exits(1).says(&["towline refresh"]);
}

#[test]
fn a_claim_that_waits_for_its_first_consumer_blocks_no_wave() {
    let spec = json!({"storageClassName": "$NAME", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = with_annotation(object("v1", "PersistentVolumeClaim", "data", spec), "towline.dev/wave", "-1");
    let w = world();
    w.repo.write("app/claim.yaml", file(&[claim])).commit();
    let _daemon = w.daemon();
    wait_says(&w, WEB, "the claim is not bound");
    assert_eq!(w.get("ConfigMap/a"), None);
    w.apply(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": w.name},
        "provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer",
    }));
    wait_value(&w, "1");
}

#[test]
fn a_webhook_that_hangs_on_some_documents_delays_no_other() {
    let (w, silent) = (world(), TcpListener::bind("127.0.0.1:0").unwrap());
    add_document(&w, "leaving", "");
    let (revision, daemon) = (w.repo.commit(), w.daemon());
    w.wait_ready(&revision);
    add_webhook(&w, silent.local_addr().unwrap().port());
    for document in ["w", "x", "z"] {
        add_document(&w, document, "");
        let objects: Vec<_> = (0..30).map(|n| hooked(&format!("hanging-{document}{n}"))).collect();
        w.repo.write(&format!("{document}/main.yaml"), file(&objects));
    }
    push(&w, &daemon);
    w.wait(&w.record_id("manifestsync.z"), |record| record["status"]["inventory"]["home"]["decided"].is_string());
    w.repo.remove("leaving.yaml");
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    w.wait_gone("ConfigMap/leaving");
    let answered = w.cluster.answered_writes(&w.user);
    assert!(
        answered.iter().all(|request| !request.name.starts_with("hanging")),
        "it waited for the webhook to time out"
    );
}

#[test]
fn sync_does_not_wait_for_what_cannot_pass() {
    let immutable = |value| {
        let mut object = settings("fixed", value);
        object["immutable"] = true.into();
        file(&[object])
    };
    let w = world();
    add_document(&w, "clash", "");
    add_document(&w, "later", "  dependsOn: [ManifestSync/web]\n");
    w.repo.write("app/fixed.yaml", immutable("1")).commit();
    w.sync().ok();
    w.repo.write("app/fixed.yaml", immutable("2")).write("clash/a.yaml", config_map("a", "other"));
    w.repo.write("later/main.yaml", config_map("later", "2")).commit();
    w.sync_with(&["--wait"]).exits(1).says(&["immutable", "it belongs to the record", "which is failing"]);
}

#[test]
fn a_document_with_no_object_or_no_cluster_says_so() {
    let w = world();
    w.repo.write("empty.yaml", manifest_sync("empty", "empty")).write("empty/app.jsonnet", "{}");
    add_document(&w, "nowhere", "  clusters: {matchLabels: {env: prodution}}\n");
    w.repo.commit();
    w.sync().ok().says(&["yields no object", "no cluster matches"]);
    let table = w.towline(&["status"]).ok().stdout;
    for (document, note) in [("empty", "yields no object"), ("nowhere", "no cluster matches")] {
        let name = format!("{}.manifestsync.{document}", w.name);
        assert_contains(table.lines().find(|line| line.starts_with(&name)).unwrap(), &[note]);
    }
}

#[test]
fn a_document_is_not_ready_while_its_new_version_hangs() {
    let (w, silent) = (world(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (revision, daemon) = (w.repo.commit(), w.daemon());
    w.wait_ready(&revision);
    add_webhook(&w, silent.local_addr().unwrap().port());
    w.repo.write("app/b.yaml", file(&[hooked("b")]));
    push(&w, &daemon);
    assert_eq!(condition(&w.wait_condition(WEB, "Ready", "False"), "Ready")["reason"], "Progressing");
}
