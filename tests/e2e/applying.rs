//! Changes that a forced apply alone gets wrong, and the annotations that steer it.

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::*;

pub const RECORD: &str = "manifestsync.web";

pub fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = json!(api_version);
    rest["kind"] = json!(kind);
    rest["metadata"]["name"] = json!(name);
    rest
}

/// A Deployment or StatefulSet named `web`, with these further fields of `spec`.
pub fn workload(kind: &str, mut spec: Value) -> Value {
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    let container = json!({"name": "web", "image": "example.com/web:1", "env": env});
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    spec["template"] = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    object("apps/v1", kind, "web", json!({"spec": spec}))
}

pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][format!("towline.dev/{key}")] = json!(value);
    object
}

/// Commits the object, in a file named after its kind.
pub fn put(w: &World, object: &Value) -> String {
    w.repo.write(&format!("app/{}.json", object["kind"].as_str().unwrap()), object.to_string()).commit()
}

pub fn uid(w: &World, id: &str) -> Value {
    w.field(id, "/metadata/uid")
}

fn job(image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "run", "image": image}]});
    object("batch/v1", "Job", "migrate", json!({"spec": {"template": {"spec": pod}}}))
}

fn expiring_job(image: &str) -> Value {
    let mut job = annotated(job(image), "apply", "recreate");
    job["spec"]["ttlSecondsAfterFinished"] = json!(0);
    job
}

fn complete_job(w: &World) {
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let time = "2026-01-01T00:00:00Z";
    w.set_status("Job/migrate", json!({"startTime": time, "completionTime": time, "conditions": conditions}));
}

/// As the TTL controller does it.
fn expire_job(w: &World) {
    w.cluster.kubectl(&["delete", "-n", &w.name, "job/migrate", "--cascade=foreground"]).ok();
}

fn autoscaler() -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 9});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": spec}))
}

fn scale(w: &World, replicas: u32) {
    let path = format!("{}/scale?fieldManager=kube-controller-manager", w.path("Deployment/web"));
    w.must(reqwest::Method::PATCH, &path, "merge-patch+json", &json!({"spec": {"replicas": replicas}}));
}

#[test]
fn a_renamed_string_data_key_leaves_no_old_key() {
    let w = world();
    for key in ["old", "new"] {
        put(&w, &object("v1", "Secret", "s", json!({"stringData": {key: "hunter2"}})));
        w.sync().ok();
        assert_eq!(w.field("Secret/s", "/data"), json!({key: "aHVudGVyMg=="}));
    }
}

#[test]
fn an_error_about_a_secret_quotes_none_of_its_values() {
    let w = world();
    let number = json!({"stringData": {"pin": 86753091, "key": "hunter2"}});
    let misspelt = json!({"stringData": {"key": "hunter2"}, "stringdata": {"pin": "86753091"}});
    let mistyped = json!({"stringData": {"pin": "86753091", "key": "hunter2"}, "immutable": "yes"});
    for secret in [number, misspelt, mistyped] {
        put(&w, &object("v1", "Secret", "s", secret));
        let said = w.sync().exits(1).says(&["app/Secret.json"]).text() + &w.record(RECORD).to_string();
        assert!(!["86753091", "hunter2", "aHVudGVyMg"].iter().any(|value| said.contains(value)), "{said}");
    }
}

#[test]
fn special_characters_survive() {
    let w = world();
    let escaped = r"a\u0085b\u007fc\u2028d\ufeffe\u009ff\uffff\u0000\U0001F600";
    w.repo.write("app/a.yaml", config_map("a", "X").replace('X', escaped)).commit();
    w.sync().ok();
    assert_value(&w, "a\u{85}b\u{7f}c\u{2028}d\u{feff}e\u{9f}f\u{ffff}\0\u{1F600}");
}

#[test]
fn a_defaulted_field_does_not_block_a_change_of_strategy() {
    let w = world();
    for (kind, field, name) in [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")] {
        let id = format!("{kind}/web");
        let sync = |spec| {
            put(&w, &annotated(workload(kind, spec), "apply", "recreate"));
            w.sync().ok();
            w.object(&id)
        };
        let (before, after) = (sync(json!({})), sync(json!({field: {"type": name}})));
        assert_eq!(after["spec"][field], json!({"type": name}));
        assert_eq!(sync(json!({}))["spec"], before["spec"]);
        assert_eq!(uid(&w, &id), before["metadata"]["uid"]);
    }
}

#[test]
fn a_changed_job_is_refused_with_advice_and_then_recreated_exactly_once() {
    let w = world();
    put(&w, &job("one"));
    w.sync().ok();
    let first = uid(&w, "Job/migrate");
    put(&w, &job("two"));
    w.sync().exits(1).says(&["migrate", "towline.dev/apply: recreate"]);
    assert_eq!(uid(&w, "Job/migrate"), first);

    put(&w, &annotated(job("two"), "apply", "recreate"));
    w.sync().ok();
    w.sync().ok();
    assert_eq!(w.field("Job/migrate", "/spec/template/spec/containers/0/image"), "two");
    assert_eq!(w.writes().iter().filter(|request| request.verb == "delete").count(), 1);
}

#[test]
fn recreate_deletes_only_for_a_valid_change_to_an_immutable_field() {
    let w = world();
    let sync = |spec| {
        put(&w, &annotated(workload("StatefulSet", spec), "apply", "recreate"));
        w.sync()
    };
    sync(json!({"serviceName": "one"})).ok();
    let first = uid(&w, "StatefulSet/web");
    sync(json!({"serviceName": "one", "replicas": 2})).ok();
    sync(json!({"serviceName": "one", "replicas": -1})).exits(1).says(&["replicas"]);
    sync(json!({"serviceName": "two", "replicas": -1})).exits(1).says(&["replicas"]);
    assert_eq!(uid(&w, "StatefulSet/web"), first);

    sync(json!({"serviceName": "two"})).ok();
    assert_eq!(w.field("StatefulSet/web", "/spec/serviceName"), "two");
}

#[test]
fn a_service_is_recreated_with_its_own_node_port_but_not_for_anothers() {
    let w = world();
    let service = |name, address, port| {
        let spec = json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]});
        annotated(object("v1", "Service", name, json!({"spec": spec})), "apply", "recreate")
    };
    // The server never hands out these low numbers by itself.
    w.apply(service("other", "10.96.0.40", 30040));
    put(&w, &service("web", "10.96.0.41", 30041));
    w.sync().ok();
    let first = uid(&w, "Service/web");
    for taken in
        [service("web", "10.96.0.41", 30040), service("web", "10.96.0.42", 30040), service("web", "10.96.0.40", 30041)]
    {
        put(&w, &taken);
        let run = w.sync();
        assert_eq!(w.get("Service/web").map(|web| web["metadata"]["uid"].clone()).as_ref(), Some(&first), "{taken}");
        run.exits(1);
    }

    put(&w, &service("web", "10.96.0.42", 30041));
    w.sync().ok();
    assert_eq!(w.field("Service/web", "/spec/clusterIP"), "10.96.0.42");
}

#[test]
fn recreate_does_not_delete_over_a_clash_with_a_field_that_someone_added() {
    let w = world();
    let budget =
        |spec| annotated(object("policy/v1", "PodDisruptionBudget", "web", json!({"spec": spec})), "apply", "recreate");
    put(&w, &budget(json!({"selector": {}})));
    w.sync().ok();
    let before = w.patch("PodDisruptionBudget/web", json!({"spec": {"minAvailable": 1}}));
    put(&w, &budget(json!({"selector": {}, "maxUnavailable": 1})));
    w.sync().exits(1).says(&["minAvailable"]).never_says("recreate");
    assert_eq!(uid(&w, "PodDisruptionBudget/web"), before["metadata"]["uid"]);
}

#[test]
fn an_immutable_config_map_is_recreated() {
    let w = world();
    for value in ["1", "2"] {
        let map = object("v1", "ConfigMap", "b", json!({"immutable": true, "data": {"value": value}}));
        put(&w, &annotated(map, "apply", "recreate"));
        w.sync().ok();
        assert_eq!(w.field("ConfigMap/b", "/data/value"), value);
    }
}

#[test]
fn replicas_that_leave_git_as_an_autoscaler_arrives_keep_their_value() {
    let w = world();
    put(&w, &workload("Deployment", json!({"replicas": 5})));
    w.sync().ok();
    put(&w, &workload("Deployment", json!({})));
    put(&w, &autoscaler());
    w.sync().ok();
    w.sync().ok();
    assert_eq!(w.field("Deployment/web", "/spec/replicas"), 5);
}

#[test]
fn replicas_are_yielded_to_anyones_autoscaler_across_restarts() {
    for is_in_git in [true, false] {
        let w = world();
        let mut web = workload("Deployment", json!({"replicas": 2}));
        put(&w, &web);
        if is_in_git {
            put(&w, &autoscaler());
        } else {
            w.apply(autoscaler());
        }
        let daemon = w.daemon();
        w.wait_condition(RECORD, "Synced", "True");
        scale(&w, 7);
        let image = "/spec/template/spec/containers/0/image";
        w.patch("Deployment/web", json!([{"op": "replace", "path": image, "value": "edited"}]));
        let repaired = w.wait("Deployment/web", |web| web.pointer(image).unwrap() != "edited");
        assert_eq!(repaired["spec"]["replicas"], 7);
        daemon.kill();

        web["spec"]["replicas"] = json!(3);
        put(&w, &web);
        w.sync().ok();
        assert_eq!(w.object("Deployment/web")["spec"], repaired["spec"]);
    }
}

#[test]
fn without_an_autoscaler_scaling_is_drift() {
    let w = world();
    put(&w, &workload("Deployment", json!({"replicas": 2})));
    let _daemon = w.daemon();
    w.wait_condition(RECORD, "Synced", "True");
    scale(&w, 7);
    w.wait("Deployment/web", |web| web["spec"]["replicas"] == 2);
}

#[test]
fn an_ignored_field_is_set_at_creation_and_then_left_alone() {
    let w = world();
    let map = |value| object("v1", "ConfigMap", "b", json!({"data": {"free": value, "kept": value}}));
    put(&w, &annotated(map("1"), "ignore", "/data/free"));
    let daemon = w.daemon();
    let wait_kept = |value: &str| w.wait("ConfigMap/b", |map| map["data"]["kept"] == value)["data"]["free"].clone();
    assert_eq!(wait_kept("1"), "1");
    w.patch("ConfigMap/b", json!({"data": {"free": "edited", "kept": "edited"}}));
    assert_eq!(wait_kept("1"), "edited");
    put(&w, &annotated(map("2"), "ignore", "/data/free"));
    daemon.hup();
    assert_eq!(wait_kept("2"), "edited");
    w.delete("ConfigMap/b");
    assert_eq!(wait_kept("2"), "2");
}

#[test]
fn an_object_applied_once_is_created_if_missing_and_never_updated() {
    let w = world();
    let once = |value| annotated(object("v1", "ConfigMap", "b", json!({"data": {"value": value}})), "apply", "once");
    put(&w, &once("1"));
    w.sync().ok();
    let edited = w.patch("ConfigMap/b", json!({"data": {"value": "edited"}}));
    let revision = put(&w, &once("2"));
    let _daemon = w.daemon();
    w.wait_ready(&revision);
    assert_eq!(w.object("ConfigMap/b"), edited);
    w.delete("ConfigMap/b");
    w.wait("ConfigMap/b", |map| map["data"]["value"] == "2");
}

#[test]
fn a_job_that_its_ttl_removed_runs_again_only_when_it_changes() {
    let w = world();
    let revision = put(&w, &expiring_job("one"));
    let daemon = w.daemon();
    w.wait("Job/migrate", |_| true);
    complete_job(&w);
    expire_job(&w);
    w.wait_ready(&revision);
    let revision = commit(&w.repo, "2");
    daemon.hup();
    w.wait_ready(&revision);
    daemon.kill();
    w.sync_with(&["--wait"]).ok();
    assert_eq!(w.get("Job/migrate"), None);

    put(&w, &expiring_job("two"));
    w.sync().ok();
    assert_eq!(w.field("Job/migrate", "/spec/template/spec/containers/0/image"), "two");
}

#[test]
fn a_job_that_expired_unseen_neither_runs_again_nor_counts_as_complete() {
    let w = world();
    put(&w, &expiring_job("one"));
    w.sync().ok();
    complete_job(&w);
    expire_job(&w);
    commit(&w.repo, "2");
    let _daemon = w.daemon();
    wait_value(&w, "2");
    let record = w.wait(&w.record_id(RECORD), |record| record.to_string().contains("before it was seen complete"));
    assert_eq!(condition(&record, "Ready")["status"], "False");
    assert_eq!(w.get("Job/migrate"), None);
}
