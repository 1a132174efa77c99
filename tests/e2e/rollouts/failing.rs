//! Rollouts that halt or go back.

use super::*;
use crate::objects::refused;

#[test]
fn a_failure_or_a_timeout_halts_the_rollout_through_a_restart_until_it_is_retried() {
    let (w, a, b) = rings();
    write_rollout(&w, json!({"stages": [canary()]}));
    let daemon = start_at(&w, [&a, &b, &w], "1");
    let revision = write_image(&w, "2").commit();
    make_fail(&a, "2");
    assert_contains(&wait_reason(&w, "b", "Halted"), &["failed on a", "towline retry"]);

    daemon.kill();
    make_ready(&a, "2");
    w.sync().exits(1).says(&["Halted"]).never_says("--timeout");
    assert_eq!([value(&a), value(&b), value(&w)], ["2", "1", "1"]);
    let _daemon = polling_daemon(&w);
    on_record(&w, "retry", WEB, &[]).ok();
    make_ready(&b, "2");
    make_ready(&w, "2");
    w.wait_ready(&revision);

    write_rollout(&w, json!({"stages": [canary()], "timeout": "1s"}));
    write_image(&w, "3").commit();
    assert_contains(&wait_reason(&w, "b", "Halted"), &["not Ready within 1 s"]);
    assert_stay(&w, &[&b, &w], "2");
}

#[test]
fn a_rollback_deletes_what_the_bad_version_added_and_holds_what_it_took_over() {
    let (w, a, b) = rings();
    write_rollout(&w, json!({"stages": [canary()], "onFailure": "rollback"}));
    w.repo.write("other.yaml", manifest_sync("other", "other") + EVERYWHERE);
    w.repo.write("other/o.yaml", config_map("o", "1")).write("other/moved.yaml", config_map("moved", "1"));
    w.repo.write("app/old.yaml", config_map("old", "1"));
    let daemon = start_at(&w, [&a, &b, &w], "1");
    a.apply(settings("adopted", "1"));
    let uids = || [&a, &b, &w].map(|api| api.field("ConfigMap/moved", "/metadata/uid"));
    let before = uids();

    let added = [settings("added", "2"), settings("adopted", "2"), settings("moved", "2"), guarded()];
    write_image(&w, "2").remove("app/old.yaml").remove("other/moved.yaml").write("app/new.yaml", file(&added)).commit();
    a.wait_gone("ConfigMap/old");
    make_fail(&a, "2");
    make_ready(&a, "1");
    a.wait_gone("ConfigMap/added");
    wait_says(&w, WEB, "is back at");
    let record = w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 3);
    assert_contains(&record["status"]["held"].to_string(), &["adopted", "moved", "guarded", "did not create them"]);
    assert_eq!(condition(&record, "Ready")["reason"], "RolledBack");
    a.object("ConfigMap/old");

    kill_and_empty(&w, daemon);
    a.delete("ConfigMap/a");
    let _daemon = polling_daemon(&w);
    wait_value(&a, "1");
    assert_at_rest(&w);
    assert_eq!(condition(&w.record(WEB), "Ready")["reason"], "RolledBack");
    a.object("ConfigMap/adopted");

    // A failure in a later stage takes the earlier ones back too.
    on_record(&w, "retry", WEB, &[]).ok();
    make_ready(&a, "2");
    wait_image(&w, "2");
    make_fail(&b, "2");
    for api in [&a, &b, &w] {
        make_ready(api, "1");
        api.wait_gone("ConfigMap/added");
    }

    let revision = write_image(&w, "3").commit();
    for api in [&a, &b, &w] {
        make_ready(api, "3");
    }
    w.wait_ready(&revision);
    assert_eq!(uids(), before);
    assert!(w.record(WEB)["status"]["held"].is_null());
}

#[test]
fn sync_sees_a_rollback_through_and_an_object_that_moves_between_documents_is_never_deleted() {
    let (w, a, b) = rings();
    write_rollout(&w, json!({"stages": [canary()], "onFailure": "rollback"}));
    w.repo.write("other.yaml", manifest_sync("other", "other") + EVERYWHERE);
    w.repo.write("other/o.yaml", config_map("o", "1")).write("other/in.yaml", config_map("in", "1"));
    write_value(&w, "1").write("app/out.yaml", config_map("out", "1")).commit();
    w.sync().ok();
    let uids = |id| [&a, &b, &w].map(|api| api.field(id, "/metadata/uid"));
    let before = ["ConfigMap/in", "ConfigMap/out"].map(uids);

    // The canary fails before the wave that would take `in`, so after the rollback no document there has it.
    let late = with_annotation(settings("in", "1"), "towline.dev/wave", "1");
    w.repo.remove("other/in.yaml").write("app/in.yaml", file(&[late]));
    write_value(&w, "2").write("app/bad.yaml", file(&[refused("bad")])).commit();
    for _ in 0..2 {
        w.sync().exits(1).says(&["RolledBack", "is back at"]).never_says("--timeout");
        assert_eq!([value(&a), value(&b), value(&w)], ["1"; 3]);
    }

    w.repo.remove("app/out.yaml").write("other/out.yaml", config_map("out", "1"));
    write_value(&w, "3").commit();
    w.sync().exits(1).says(&["is back at"]).never_says("--timeout").never_says("earlier version is not Ready");
    w.repo.remove("app/bad.yaml").commit();
    w.sync().ok();
    assert_eq!(["ConfigMap/in", "ConfigMap/out"].map(uids), before);
    assert_eq!([value(&a), value(&b), value(&w)], ["3"; 3]);
}

#[test]
fn no_kill_lets_a_bad_version_past_the_canary_or_forgets_that_it_failed() {
    let (w, a, b) = rings();
    write_rollout(&w, json!({"stages": [canary()], "onFailure": "rollback"}));
    write_value(&w, "1").commit();
    w.sync().ok();
    write_value(&w, "2").write("app/bad.yaml", file(&[refused("bad"), settings("added", "2")])).commit();
    let version = |record: &Value| record["metadata"]["resourceVersion"].clone();
    let is_back = |record: &Value| record["status"].to_string().contains("is back at");
    let mut has_failed = false;
    // Each process is killed as soon as it has written the record.
    wait_for("the rollback", || {
        let before = w.record(WEB);
        if is_back(&before) {
            return true;
        }
        let sync = Process::spawn(&mut w.sourced(&["sync"]));
        wait_for("a write", || version(&w.record(WEB)) != version(&before) || sync.code().is_some());
        drop(sync);
        assert_eq!([value(&b), value(&w)], ["1"; 2]);
        let says_failed = !w.record(WEB)["status"]["rollout"]["failure"].is_null();
        assert!(says_failed || !has_failed, "the failure was forgotten");
        has_failed = says_failed;
        false
    });
    assert_eq!((value(&a), a.get("ConfigMap/added")), (json!("1"), None));
}

#[test]
fn a_rollback_gives_each_cluster_what_that_commit_has_for_it() {
    let (w, a, b) = rings();
    w.repo.write("sync.yaml", manifest_sync("web", "'envs/${towline.cluster.name}'") + EVERYWHERE);
    let set = |cluster: &str, value: &str| w.repo.write(&format!("envs/{cluster}/a.yaml"), config_map("a", value));
    set("a", "1");
    set("b", "1");
    let first = set("home", "1").commit();
    let _daemon = polling_daemon(&w);
    w.wait_ready(&first);
    for cluster in ["a", "b"] {
        w.wait_ready(&set(cluster, "2").commit());
    }
    on_record(&w, "rollback", WEB, &[]).ok();
    wait_value(&b, "1");
    assert_eq!([value(&a), value(&w)], ["2", "1"]);
}

#[test]
fn a_cluster_that_missed_the_bad_version_does_not_end_its_rollback_by_coming_back() {
    let (w, a, b) = rings();
    w.repo.write("sync.yaml", manifest_sync("web", "app") + EVERYWHERE);
    write_value(&w, "1").commit();
    w.sync().ok();
    w.write("secrets/b", "no kubeconfig");
    write_value(&w, "2").commit();
    w.sync().exits(1);
    on_record(&w, "rollback", WEB, &[]).ok();
    w.sync().exits(1).says(&["is back at"]);
    point(&w, "b", &edges()[1], &w.user);
    w.sync().exits(1).says(&["is back at"]);
    assert_eq!([value(&a), value(&b), value(&w)], ["1"; 3]);
}

#[test]
fn a_release_that_cannot_be_stored_for_a_while_halts_nothing() {
    tool("helm");
    let (w, a, b) = rings();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let unreachable = json!({
        "name": "hook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"url": format!("https://127.0.0.1:{}/", free_port())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": w.name}},
    });
    let kind = "ValidatingWebhookConfiguration";
    a.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": w.name},
        "webhooks": [unreachable],
    }));
    a.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": w.name}}));
    let trial = format!("/api/v1/namespaces/{}/secrets?dryRun=All", w.name);
    let secret = json!({"metadata": {"name": "trial"}});
    wait_for("the webhook to be called", || a.call(reqwest::Method::POST, &trial, "json", &secret).unwrap().0 == 500);

    write_rollout(&w, json!({"stages": [canary()]}));
    w.repo.write("app/Chart.yaml", crate::helm::chart("web", "1.0.0"));
    let revision = w.repo.write("app/templates/a.yaml", config_map("a", "1")).commit();
    let _daemon = polling_daemon(&w);
    wait_says(&w, WEB, "cannot store the release");
    w.repo.wait_polls(2);
    assert_eq!(w.record(WEB)["status"]["rollout"]["failure"], Value::Null);
    assert_eq!(b.get("ConfigMap/a"), None);

    a.delete(&format!("{kind}/{}", w.name));
    w.wait_ready(&revision);
}
