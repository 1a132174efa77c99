//! Undoing edits from watches, leaving alone what is not ours, and what that costs.

use crate::applying::{RECORD, object, put, uid, workload};
use crate::git::{commit, wait_value, world};
use crate::harness::*;

fn synced(w: &World) -> Daemon {
    let daemon = w.daemon();
    w.wait_condition(RECORD, "Synced", "True");
    daemon
}

fn edit(w: &World) {
    w.patch("ConfigMap/a", json!({"data": {"value": "edited"}}));
}

fn wait_event(w: &World, parts: &[&str]) {
    wait_for(&format!("an Event with {parts:?}"), || {
        let events = w.events(&format!("{}.{RECORD}", w.name));
        events.iter().any(|event| parts.iter().all(|part| event["message"].as_str().unwrap().contains(part)))
    });
}

fn service() -> Value {
    object("v1", "Service", "web", json!({"spec": {"ports": [{"name": "http", "port": 80}]}}))
}

#[test]
fn an_edit_a_deletion_and_a_lost_label_are_undone_without_git() {
    let w = world();
    let _daemon = synced(&w);
    let (fetches, before) = (w.repo.requests().len(), w.object("ConfigMap/a"));
    edit(&w);
    wait_value(&w, "1");
    wait_event(&w, &["ConfigMap", "someone-else"]);

    w.patch("ConfigMap/a", json!({"metadata": {"labels": null}}));
    w.wait("ConfigMap/a", |map| map["metadata"]["labels"] == before["metadata"]["labels"]);
    assert_eq!(uid(&w, "ConfigMap/a"), before["metadata"]["uid"]);

    w.patch("ConfigMap/a", json!({"metadata": {"labels": {"towline.dev/owner": "edited"}}}));
    w.wait("ConfigMap/a", |map| map["metadata"]["labels"] == before["metadata"]["labels"]);

    w.delete("ConfigMap/a");
    wait_value(&w, "1");
    assert_eq!(w.repo.requests().len(), fetches);
}

#[test]
fn edits_that_a_forced_apply_misses_or_trips_over_are_undone_in_place() {
    let w = world();
    let mut web = workload("Deployment", json!({}));
    web["spec"]["template"]["spec"]["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
    put(&w, &web);
    put(&w, &service());
    let _daemon = synced(&w);
    let (env, volume) = ("/spec/template/spec/containers/0/env", "/spec/template/spec/volumes/0");
    let replace = |path: &str, value| json!([{"op": "replace", "path": path, "value": value}]);
    let reference = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    for (id, change) in [
        ("Deployment/web", replace(env, json!([{"name": "B", "value": "2"}, {"name": "A", "value": "1"}]))),
        ("Deployment/web", replace(&format!("{env}/0"), reference)),
        ("Deployment/web", replace(volume, json!({"name": "data", "configMap": {"name": "a"}}))),
        ("Service/web", replace("/spec/ports/0/port", json!(81))),
    ] {
        let before = w.object(id);
        assert_ne!(w.patch(id, change)["spec"], before["spec"]);
        w.wait(id, |now| now["spec"] == before["spec"]);
        assert_eq!(uid(&w, id), before["metadata"]["uid"]);
    }
    wait_event(&w, &["Service", "someone-else"]);
}

#[test]
fn mending_a_list_keeps_the_items_that_others_added() {
    let w = world();
    put(&w, &workload("Deployment", json!({})));
    let _daemon = synced(&w);
    let env = "/spec/template/spec/containers/0/env";
    let added = json!([{"op": "add", "path": format!("{env}/-"), "value": {"name": "THEIRS", "value": "3"}}]);
    w.patch("Deployment/web", added);
    let sidecar = json!({"name": "sidecar", "image": "sidecar", "env": [{"name": "C", "value": "1"}]});
    let before =
        w.patch("Deployment/web", json!([{"op": "add", "path": "/spec/template/spec/containers/0", "value": sidecar}]));
    let env = "/spec/template/spec/containers/1/env";
    let reference = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    w.patch("Deployment/web", json!([{"op": "replace", "path": format!("{env}/0"), "value": reference}]));
    let after = w.wait("Deployment/web", |web| web.pointer(env).unwrap()[0]["value"] == "1");
    assert_eq!(after["spec"], before["spec"]);
}

#[test]
fn what_others_add_or_fill_in_is_left_alone() {
    let w = world();
    let hook = json!({
        "name": "hook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"caBundle": "", "service": {"namespace": w.name, "name": "hook"}},
    });
    let kind = "ValidatingWebhookConfiguration";
    put(&w, &object("admissionregistration.k8s.io/v1", kind, &w.name, json!({"webhooks": [hook]})));
    let role = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"a": w.name}}]}, "rules": []});
    put(&w, &object("rbac.authorization.k8s.io/v1", "ClusterRole", &w.name, role));
    let daemon = synced(&w);
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let additions = [
        ("ConfigMap/a".into(), "/data/theirs", json!("kept")),
        (format!("{kind}/{}", w.name), "/webhooks/0/clientConfig/caBundle", json!("Y2VydA==")),
        (format!("ClusterRole/{}", w.name), "/rules", rules),
    ];
    for (id, path, value) in &additions {
        w.patch(id, json!([{"op": "add", "path": path, "value": value}]));
        w.patch(id, json!({"metadata": {"annotations": null}}));
        let repaired = w.wait(id, |object| object["metadata"]["annotations"].is_object());
        assert_eq!(repaired.pointer(path), Some(value));
    }
    daemon.kill();
    w.sync().ok();
    for (id, path, value) in additions.iter() {
        assert_eq!(w.field(id, path), *value);
    }
}

#[test]
fn a_fight_is_reported_and_slows_down() {
    let w = world();
    let _daemon = synced(&w);
    let round = || {
        edit(&w);
        wait_value(&w, "1");
    };
    for _ in 0..12 {
        round();
    }
    let start = std::time::Instant::now();
    round();
    assert!(start.elapsed().as_millis() > 250, "{:?}", start.elapsed());
    let record = w.wait_condition(RECORD, "Synced", "False");
    assert_contains(&record["status"].to_string(), &["someone-else keeps changing it back", "towline.dev/ignore"]);
}

#[test]
fn rest_costs_no_request_and_a_commit_to_one_object_costs_one_apply() {
    let w = world();
    let limits = json!({"limits": [{"type": "Container", "max": {"cpu": "1000m", "memory": "3072Mi"}}]});
    put(&w, &object("v1", "LimitRange", "limits", json!({"spec": limits})));
    put(&w, &object("v1", "Secret", "s", json!({"stringData": {"key": "value"}})));
    let revision = put(&w, &service());
    let _daemon = w.daemon_with(&["--interval", "50ms"]);
    let requests_once_ready = |revision: &str| {
        w.wait_ready(revision);
        w.repo.wait_polls(10);
        w.requests().into_iter().filter(|r| r.verb != "watch" && r.resource != "leases").collect::<Vec<_>>()
    };
    let at_rest = requests_once_ready(&revision);
    assert_eq!(at_rest.iter().filter(|r| r.is_write() && r.resource == "limitranges").count(), 1);
    let later = requests_once_ready(&revision);
    assert_eq!(later.len(), at_rest.len(), "{:#?}", &later[at_rest.len()..]);

    let cost = requests_once_ready(&commit(&w.repo, "2")).split_off(at_rest.len());
    let on_objects = cost.iter().filter(|r| !["syncrecords", "events"].contains(&&*r.resource));
    assert_eq!(on_objects.map(|r| (&*r.verb, &*r.name)).collect::<Vec<_>>(), [("patch", "a")]);
    assert!(cost.len() <= 7, "{cost:#?}");
}

#[test]
fn watches_recover_from_a_restart_of_the_api_server() {
    let w = World::on(&Cluster::new());
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    commit(&w.repo, "1");
    let daemon = synced(&w);
    // So that the edit is certain to be missed.
    daemon.signal(libc::SIGSTOP);
    w.cluster.restart();
    edit(&w);
    daemon.signal(libc::SIGCONT);
    wait_value(&w, "1");
    w.delete("ConfigMap/a");
    wait_value(&w, "1");
    w.wait_condition(RECORD, "Ready", "True");
}

#[test]
fn watches_recover_when_a_crd_is_deleted_and_created_again() {
    for is_in_git in [true, false] {
        let w = world();
        let group = format!("{}.example.com", w.name);
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        let (kind, name) = ("CustomResourceDefinition", format!("widgets.{group}"));
        let crd = object("apiextensions.k8s.io/v1", kind, &name, json!({"spec": spec}));
        if is_in_git {
            put(&w, &crd);
        } else {
            w.apply(crd.clone());
        }
        put(&w, &object(&format!("{group}/v1"), "Widget", "one", json!({"spec": {"size": 3}})));
        let _daemon = synced(&w);
        let (id, crd_id) = (format!("Widget.{group}/one"), format!("{kind}/{name}"));
        let (first, first_crd) = (uid(&w, &id), uid(&w, &crd_id));

        w.delete(&crd_id);
        if !is_in_git {
            w.wait_gone(&crd_id);
            w.apply(crd);
        }
        w.wait(&crd_id, |crd| crd["metadata"]["uid"] != first_crd);
        w.wait(&id, |widget| widget["metadata"]["uid"] != first);
        w.patch(&id, json!({"spec": {"size": 4}}));
        w.wait(&id, |widget| widget["spec"]["size"] == 3);
        w.wait_condition(RECORD, "Ready", "True");
    }
}
