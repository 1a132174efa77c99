//! Clusters that wait for their turn.

use reqwest::Method;

use super::*;
use crate::objects::object;

fn manual_prod() -> Value {
    json!({"stages": [canary(), stage("prod", json!({"manual": true}))]})
}

/// Waits until the canary has this value, and `b` awaits the promotion of that.
#[track_caller]
fn wait_gate(w: &World, a: &Api, value: &str) {
    wait_value(a, value);
    wait_stage(w, 1, "AwaitingPromotion");
    assert_contains(&wait_reason(w, "b", "AwaitingPromotion"), &["towline promote"]);
}

#[test]
fn a_promotion_serves_one_version_and_a_waiting_cluster_stays_whole_through_restarts_and_force_pushes() {
    let (w, a, b) = rings();
    write_rollout(&w, manual_prod());
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "old"}});
    let first = write_value(&w, "1").write("app/old.yaml", file(&[account, settings("old", "1")])).commit();
    let daemon = polling_daemon(&w);
    wait_gate(&w, &a, "1");
    on_record(&w, "promote", WEB, &[]).ok();
    w.wait_ready(&first);
    on_record(&w, "promote", WEB, &[]).exits(1);

    write_value(&w, "2").remove("app/old.yaml").commit();
    wait_gate(&w, &a, "2");
    b.delete("ConfigMap/old");
    b.patch("ConfigMap/a", json!({"data": {"value": "edited"}}));
    b.wait("ConfigMap/old", |_| true);
    wait_value(&b, "1");

    // A revert needs no promotion, since the later stage has that version.
    w.repo.git(&["revert", "--no-edit", "HEAD"]);
    w.wait_ready(&w.repo.push());
    assert_eq!(value(&a), "1");
    write_value(&w, "2").remove("app/old.yaml").commit();
    wait_gate(&w, &a, "2");

    kill_and_empty(&w, daemon);
    on_record(&w, "promote", WEB, &[]).ok();
    w.repo.git(&["reset", "--soft", &first]);
    write_value(&w, "3").force_push();
    for id in ["ConfigMap/a", "ConfigMap/old", "ServiceAccount/old"] {
        b.delete(id);
    }
    let _daemon = polling_daemon(&w);
    wait_gate(&w, &a, "3");
    for id in ["ConfigMap/a", "ConfigMap/old", "ServiceAccount/old"] {
        b.wait(id, |_| true);
    }
    assert_at_rest(&w);
    assert_stay(&w, &[&b, &w], "1");
    assert_eq!(w.config_maps(), ["a", "old"]);

    on_record(&w, "promote", WEB, &[]).ok();
    w.wait_ready(&w.repo.push());
    assert_eq!((value(&b), b.get("ConfigMap/old"), b.get("ServiceAccount/old")), (json!("3"), None, None));
}

#[test]
fn a_cluster_that_joins_gets_its_stages_version_and_a_newer_commit_starts_at_the_first_stage() {
    let (w, a, b) = rings();
    configure(&w, json!({}), &[RINGS[0], RINGS[2]]);
    write_rollout(&w, json!({"stages": [canary(), stage("prod", json!({"maxParallel": 1}))]}));
    let revision = write_image(&w, "1").commit();
    let daemon = polling_daemon(&w);
    make_ready(&a, "1");
    make_ready(&w, "1");
    w.wait_ready(&revision);

    write_image(&w, "2").commit();
    wait_image(&a, "2");
    configure(&w, json!({}), &RINGS);
    daemon.hup();
    make_ready(&b, "1");
    w.wait(&w.record_id(WEB), |record| record["status"]["rollout"]["clusters"]["b"]["wasReady"] == true);
    make_ready(&a, "2");
    wait_image(&b, "2");

    let revision = write_image(&w, "3").commit();
    wait_image(&a, "3");
    make_ready(&b, "2");
    assert_stay(&w, &[&w], "1");
    assert_eq!(value(&b), "2");
    for api in [&a, &b, &w] {
        make_ready(api, "3");
    }
    w.wait_ready(&revision);
}

#[test]
fn a_stage_does_nothing_until_the_record_says_that_it_has_started() {
    let (w, a, b) = rings();
    write_rollout(&w, json!({"stages": [canary()], "onFailure": "rollback"}));
    w.repo.write("app/old.yaml", config_map("old", "1"));
    let daemon = start_at(&w, [&a, &b, &w], "1");
    make_unready(&a, "1");
    wait_reason(&w, "a", "Progressing");
    // A version that only deletes has no apply that would wait for the record.
    let revision = w.repo.remove("app/old.yaml").commit();
    a.wait_gone("ConfigMap/old");

    let rule = json!({
        "apiGroups": ["towline.dev"], "apiVersions": ["*"], "operations": ["UPDATE"],
        "resources": ["syncrecords", "syncrecords/status"], "resourceNames": [format!("{}.{WEB}", w.name)],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": w.name, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        w.apply(object("admissionregistration.k8s.io/v1", kind, &w.name, spec));
    }
    let trial = format!("{}?dryRun=All", w.path(&w.record_id(WEB)));
    let is_refused = || w.call(reqwest::Method::PATCH, &trial, "merge-patch+json", &json!({})).unwrap().0 >= 400;
    wait_for("the policy to work", is_refused);
    make_ready(&a, "1");
    daemon.wait_log(&["cannot write the record"]);
    assert!(b.get("ConfigMap/old").is_some() && w.get("ConfigMap/old").is_some());

    daemon.kill();
    w.delete(&format!("ValidatingAdmissionPolicyBinding/{}", w.name));
    w.delete(&format!("ValidatingAdmissionPolicy/{}", w.name));
    let _daemon = polling_daemon(&w);
    b.wait_gone("ConfigMap/old");
    w.wait_ready(&revision);
}

#[test]
fn a_soak_goes_on_through_a_restart() {
    let (w, a, _) = rings();
    write_rollout(&w, json!({"stages": [stage("canary", json!({"soak": "1h"}))]}));
    write_value(&w, "1").commit();
    let daemon = polling_daemon(&w);
    let before = wait_stage(&w, 0, "Soaking");
    daemon.kill();
    a.delete("ConfigMap/a");
    let _daemon = polling_daemon(&w);
    wait_value(&a, "1");
    w.repo.wait_polls(3);
    assert_eq!(w.record(WEB)["status"]["rollout"], before["status"]["rollout"]);
}

#[test]
fn a_version_that_was_committed_while_no_cluster_matched_goes_through_the_stages() {
    let (w, a, b) = rings();
    write_rollout(&w, manual_prod());
    write_value(&w, "1").commit();
    w.sync().exits(1);
    on_record(&w, "promote", WEB, &[]).ok();
    w.sync().ok();

    let mistyped = format!("  clusters: {{matchLabels: {{a: typo}}}}\n  rollout: {}\n", manual_prod());
    write_value(&w, "2").write("sync.yaml", manifest_sync("web", "app") + &mistyped).commit();
    w.sync().exits(1);
    write_rollout(&w, manual_prod());
    w.repo.commit();
    let run = w.sync();
    assert_eq!([value(&a), value(&b), value(&w)], ["2", "1", "1"]);
    run.exits(1).says(&["towline promote"]);
}

#[test]
fn a_rollout_that_comes_with_a_change_or_a_new_name_or_loses_its_record_keeps_production_back() {
    let (w, a, b) = rings();
    w.repo.write("sync.yaml", manifest_sync("web", "app") + EVERYWHERE).write("app/old.yaml", config_map("old", "1"));
    write_value(&w, "1").commit();
    w.sync().ok();
    let assert_waits = || {
        w.sync().exits(1).says(&["towline promote"]).never_says("--timeout");
        assert_eq!([value(&a), value(&b), value(&w)], ["2", "1", "1"]);
        assert!(b.get("ConfigMap/old").is_some() && w.get("ConfigMap/old").is_some());
    };
    write_rollout(&w, manual_prod());
    write_value(&w, "2").remove("app/old.yaml").commit();
    assert_waits();
    let renamed = format!("{}{EVERYWHERE}  rollout: {}\n", manifest_sync("site", "app"), manual_prod());
    w.repo.write("sync.yaml", renamed).commit();
    assert_waits();
    w.delete(&w.record_id("manifestsync.site"));
    assert_waits();
}

#[test]
fn a_record_from_a_backup_does_not_take_a_waiting_cluster_back() {
    let (w, a, b) = rings();
    write_rollout(&w, manual_prod());
    let release = || {
        w.sync().exits(1);
        on_record(&w, "promote", WEB, &[]).ok();
        w.sync().ok();
    };
    write_value(&w, "1").write("app/old.yaml", config_map("old", "1")).commit();
    release();
    let mut backup = w.record(WEB);

    // The API server notes times in whole seconds.
    let written_at = backup["status"]["inventory"]["b"]["lastWrite"].as_i64().unwrap();
    wait_for("the next second", || jiff::Timestamp::now().as_second() > written_at);
    write_value(&w, "2").remove("app/old.yaml").commit();
    release();

    backup["metadata"]["resourceVersion"] = w.record(WEB)["metadata"]["resourceVersion"].clone();
    w.must(Method::PUT, &w.path(&w.record_id(WEB)), "json", &backup);
    let daemon = Daemon::start(w.sourced(&["run", "--interval", "1h"]).env("RUST_LOG", "towline=debug"));
    wait_says(&w, WEB, "since the record was stored");
    // The repairs only let time pass, in which the version that was refused must not be rendered again and again.
    for _ in 0..3 {
        a.delete("ConfigMap/a");
        wait_value(&a, "2");
    }
    // The new version for each of three clusters, and the earlier one for each at most.
    let renders = daemon.logs().matches("rendered a document").count();
    assert!((1..=6).contains(&renders), "{renders} renders");
    daemon.kill();

    // A later process must notice too.
    for _ in 0..2 {
        w.sync().exits(1);
        assert_eq!((value(&b), b.get("ConfigMap/old")), (json!("2"), None));
        assert_contains(&wait_reason(&w, "b", "AwaitingPromotion"), &["since the record was stored"]);
    }
    release();

    // Then the record is true again, and drift is repaired while the next version waits.
    write_value(&w, "3").commit();
    b.patch("ConfigMap/a", json!({"data": {"value": "edited"}}));
    w.sync().exits(1);
    assert_eq!(value(&b), "2");
}

#[test]
fn a_record_from_a_backup_brings_back_nothing_that_its_successor_has_deleted() {
    let (w, _, b) = rings();
    let release = |record: &str| {
        w.sync().exits(1);
        on_record(&w, "promote", record, &[]).ok();
        w.sync().ok();
    };
    let write_site = || {
        w.repo.write("sync.yaml", format!("{}{EVERYWHERE}  rollout: {}\n", manifest_sync("site", "app"), manual_prod()))
    };
    write_rollout(&w, manual_prod());
    write_value(&w, "1").write("app/old.yaml", config_map("old", "1")).commit();
    release(WEB);
    let mut backup = w.record(WEB);

    let written_at = backup["status"]["inventory"]["b"]["lastWrite"].as_i64().unwrap();
    wait_for("the next second", || jiff::Timestamp::now().as_second() > written_at);
    write_site().remove("app/old.yaml").commit();
    release("manifestsync.site");
    assert_eq!(b.get("ConfigMap/old"), None);

    w.delete(&w.record_id("manifestsync.site"));
    backup["metadata"]["resourceVersion"].take();
    w.must(Method::POST, "/apis/towline.dev/v1alpha1/syncrecords", "json", &backup);
    // By the second process, the successor has a true record again.
    for _ in 0..2 {
        w.sync().exits(1);
        assert_eq!(b.get("ConfigMap/old"), None);
    }
}
