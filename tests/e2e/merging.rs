//! Manifests that kubectl accepts and a server-side apply alone refuses or gets wrong, one at a time.

use reqwest::Method;

use crate::applying::{RECORD, annotated, object, put, uid, workload};
use crate::git::world;
use crate::harness::*;
use crate::like_kubectl::{gizmo_crd, gizmo_fields};

const POD: &str = "/spec/template/spec";

fn sync(w: &World, manifest: &Value) {
    put(w, manifest);
    w.sync().ok();
}

fn with_pod(pod: Value) -> Value {
    let mut web = workload("Deployment", json!({}));
    web["spec"]["template"]["spec"] = pod;
    web
}

fn with_container(mut container: Value) -> Value {
    container["name"] = json!("app");
    container["image"] = json!("example.com/app:1");
    with_pod(json!({"containers": [container]}))
}

fn container(w: &World) -> Value {
    w.field("Deployment/web", &format!("{POD}/containers/0"))
}

fn gizmo(w: &World, version: &str, spec: Value) -> Value {
    object(&format!("{}.example.com/{version}", w.name), "Gizmo", "g", json!({"spec": spec}))
}

fn gizmo_path(w: &World, version: &str) -> String {
    format!("/apis/{0}.example.com/{version}/namespaces/{0}/gizmos/g", w.name)
}

fn gizmo_spec(w: &World, version: &str) -> Value {
    w.must(Method::GET, &gizmo_path(w, version), "", &Value::Null)["spec"].clone()
}

fn create_as(w: &World, manager: &str, manifest: &Value) {
    let collection = w.path(&format!("{}/", manifest["kind"].as_str().unwrap()));
    w.must(Method::POST, &format!("{}?fieldManager={manager}", collection.trim_end_matches('/')), "json", manifest);
}

#[test]
fn a_filled_placeholder_stays_and_costs_no_write() {
    let w = world();
    let secret = |data| object("v1", "Secret", "s", json!({"data": data}));
    put(&w, &secret(json!({"tls.crt": "", "fixed": "eA=="})));
    let daemon = w.daemon();
    w.wait_condition(RECORD, "Synced", "True");
    w.patch("Secret/s", json!({"data": {"tls.crt": "Y2VydA==", "fixed": "eQ=="}}));
    let repaired = w.wait("Secret/s", |secret| secret["data"]["fixed"] == "eA==");
    assert_eq!(repaired["data"]["tls.crt"], "Y2VydA==");
    daemon.kill();
    w.sync().ok();
    assert_eq!(w.object("Secret/s"), repaired);
}

#[test]
fn a_custom_resources_empty_strings_maps_and_lists_may_be_filled() {
    let w = world();
    put(&w, &gizmo_crd(&w, &[("v1", gizmo_fields())]));
    let empty = json!({"mode": "", "args": [], "map": {}, "inner": {"y": ""}, "free": {"list": [{"a": ""}]}});
    sync(&w, &gizmo(&w, "v1", empty));
    let filled =
        json!({"mode": "a", "args": ["a"], "map": {"a": "a"}, "inner": {"y": "a"}, "free": {"list": [{"a": "a"}]}});
    w.patch(&format!("Gizmo.{}.example.com/g", w.name), json!({"spec": filled}));
    for _ in 0..2 {
        w.sync().ok();
        assert_eq!(gizmo_spec(&w, "v1"), filled);
    }
}

#[test]
fn a_value_that_git_empties_becomes_empty_though_another_manager_shares_it() {
    let w = world();
    let map = |value| object("v1", "ConfigMap", "b", json!({"data": {"key": value}}));
    create_as(&w, "retired", &map("set"));
    for value in ["set", "", ""] {
        sync(&w, &map(value));
        assert_eq!(w.field("ConfigMap/b", "/data/key"), value);
    }
}

#[test]
fn filling_a_roles_empty_rules_is_drift() {
    let w = world();
    sync(&w, &object("rbac.authorization.k8s.io/v1", "Role", "r", json!({"rules": []})));
    w.patch("Role/r", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}));
    w.sync().ok();
    assert!(w.object("Role/r")["rules"].as_array().is_none_or(Vec::is_empty));
}

#[test]
fn a_container_and_a_field_that_a_stale_manager_shares_leave_with_git() {
    let w = world();
    let pod = |side_image| {
        let containers =
            json!([{"name": "app", "image": "a", "workingDir": "/"}, {"name": "side", "image": side_image}]);
        with_pod(json!({"containers": containers}))
    };
    create_as(&w, "retired", &pod("s:0"));
    sync(&w, &pod("s:1"));
    sync(&w, &with_container(json!({})));
    assert_eq!(w.field("Deployment/web", &format!("{POD}/containers")).as_array().unwrap().len(), 1);
    assert_eq!(container(&w)["workingDir"], Value::Null);
}

#[test]
fn a_field_that_cannot_leave_names_the_manager_that_keeps_it() {
    let w = world();
    let map = |data| object("v1", "ConfigMap", "b", json!({"immutable": true, "data": data}));
    create_as(&w, "retired", &map(json!({"a": "1", "b": "2"})));
    sync(&w, &map(json!({"a": "1", "b": "2"})));
    put(&w, &map(json!({"a": "1"})));
    w.sync().exits(1).says(&["kept by retired"]);
}

#[test]
fn a_custom_resource_moves_to_a_version_with_a_new_default() {
    let w = world();
    let old = json!({"size": {"type": "integer"}, "ratio": {"type": "number"}});
    put(&w, &gizmo_crd(&w, &[("v1", old), ("v2", gizmo_fields())]));
    sync(&w, &gizmo(&w, "v1", json!({"size": 1, "ratio": 0.5})));
    sync(&w, &gizmo(&w, "v2", json!({"size": 2})));
    assert_eq!(gizmo_spec(&w, "v2"), json!({"size": 2, "mode": "slow"}));
}

#[test]
fn a_custom_resource_moves_from_a_version_that_is_not_served_or_is_gone() {
    for is_gone in [false, true] {
        let w = world();
        let mut crd = gizmo_crd(&w, &[("v1", gizmo_fields()), ("v2", gizmo_fields())]);
        w.apply(crd.clone());
        w.path(&format!("Gizmo.{}.example.com/g", w.name));
        sync(&w, &gizmo(&w, "v1", json!({"size": 1, "ratio": 0.5})));
        crd["spec"]["versions"][0]["served"] = json!(false);
        if is_gone {
            crd["spec"]["versions"].as_array_mut().unwrap().remove(0);
        }
        w.apply(crd);
        wait_for("v1 to go", || w.call(Method::GET, &gizmo_path(&w, "v1"), "", &Value::Null).unwrap().0 == 404);
        sync(&w, &gizmo(&w, "v2", json!({"size": 2})));
        assert_eq!(gizmo_spec(&w, "v2"), json!({"size": 2, "mode": "slow"}), "gone: {is_gone}");
    }
}

#[test]
fn a_null_field_is_no_field_and_an_emptied_map_stays() {
    let w = world();
    put(&w, &gizmo_crd(&w, &[("v1", gizmo_fields())]));
    sync(&w, &gizmo(&w, "v1", json!({"size": 1.0, "args": null, "inner": {"x": 1}, "free": {"deep": {"a": 1}}})));
    assert_eq!(gizmo_spec(&w, "v1"), json!({"size": 1, "mode": "slow", "inner": {"x": 1}, "free": {"deep": {"a": 1}}}));
    sync(&w, &gizmo(&w, "v1", json!({"size": null, "inner": {"x": null}, "free": {"deep": {}}})));
    assert_eq!(gizmo_spec(&w, "v1"), json!({"mode": "slow", "inner": {}, "free": {"deep": {}}}));
}

#[test]
fn an_emptied_keyed_list_stays_empty() {
    let w = world();
    put(&w, &gizmo_crd(&w, &[("v1", gizmo_fields())]));
    sync(&w, &gizmo(&w, "v1", json!({"parts": [{"name": "a"}], "tags": ["a"]})));
    sync(&w, &gizmo(&w, "v1", json!({"parts": [], "tags": []})));
    assert_eq!(gizmo_spec(&w, "v1"), json!({"mode": "slow", "parts": [], "tags": []}));
}

#[test]
fn a_restart_leaves_a_network_policy_with_an_empty_list_as_it_is() {
    let w = world();
    let spec = json!({"podSelector": {"matchLabels": {}}, "ingress": []});
    sync(&w, &object("networking.k8s.io/v1", "NetworkPolicy", "closed", json!({"spec": spec})));
    let before = w.object("NetworkPolicy/closed");
    w.sync().ok();
    assert_eq!(w.object("NetworkPolicy/closed"), before);
    w.patch("NetworkPolicy/closed", json!({"spec": {"ingress": [{}]}}));
    w.sync().ok();
    assert_eq!(w.field("NetworkPolicy/closed", "/spec"), before["spec"]);
}

#[test]
fn what_an_earlier_release_made_of_a_null_stays_until_the_object_changes() {
    let w = world();
    let map = |value| object("v1", "ConfigMap", "b", json!({"data": {"null": null, "key": value}}));
    sync(&w, &map("1"));
    let mut earlier = map("1");
    earlier["metadata"]["labels"] = w.field("ConfigMap/b", "/metadata/labels");
    let record = w.field("ConfigMap/b", "/metadata/annotations/towline.dev~1record");
    let path = format!("{}?fieldManager=towline", w.path("ConfigMap/b"));
    w.must(Method::PATCH, &path, "apply-patch+yaml", &annotated(earlier, "record", record.as_str().unwrap()));
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/b", "/data"), json!({"null": "", "key": "1"}));
    sync(&w, &map("2"));
    assert_eq!(w.field("ConfigMap/b", "/data"), json!({"key": "2"}));
}

#[test]
fn repeated_keys_are_kept_in_order_repaired_and_removed() {
    let w = world();
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "A", "value": "$(A):3"}]);
    let ports = json!([{"containerPort": 80, "name": "a"}, {"containerPort": 80, "name": "b"}]);
    put(&w, &with_container(json!({"env": env, "ports": ports})));
    let daemon = w.daemon();
    w.wait_condition(RECORD, "Synced", "True");
    let created = container(&w);
    assert_eq!((&created["env"], &created["ports"][1]["name"]), (&env, &json!("b")));
    w.patch("Deployment/web", json!([{"op": "remove", "path": format!("{POD}/containers/0/env/2")}]));
    wait_for("the repair", || container(&w) == created);
    daemon.kill();

    sync(&w, &with_container(json!({"env": [{"name": "B", "value": "2"}]})));
    assert_eq!(container(&w)["env"], json!([{"name": "B", "value": "2"}]));
    assert_eq!(container(&w)["ports"], Value::Null);
}

#[test]
fn what_an_interrupted_update_wrote_still_leaves_with_git() {
    let w = world();
    let map = object("v1", "ConfigMap", "b", json!({"data": {"key": "1"}}));
    sync(&w, &map);
    let path = format!("{}?fieldManager=towline-repair", w.path("ConfigMap/b"));
    w.must(Method::PATCH, &path, "merge-patch+json", &json!({"data": {"unclaimed": "1"}}));
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/b", "/data"), map["data"]);
}

#[test]
fn a_repeated_key_does_not_let_a_misspelt_field_through() {
    let w = world();
    let env = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    for is_there in [false, true] {
        put(&w, &with_container(json!({"env": env, "workingdir": "/"})));
        w.sync().exits(1).says(&["workingdir"]);
        assert_eq!(w.get("Deployment/web").is_some(), is_there);
        sync(&w, &with_container(json!({"env": env})));
    }
}

#[test]
fn a_probe_and_a_volume_from_helm_change_their_kind_in_the_adopting_commit() {
    let w = world();
    let web = |probe, volume| {
        with_pod(json!({"containers": [{"name": "app", "image": "a", "livenessProbe": probe}], "volumes": [volume]}))
    };
    create_as(&w, "helm", &web(json!({"httpGet": {"port": 80}}), json!({"name": "v", "emptyDir": {}})));
    sync(&w, &web(json!({"tcpSocket": {"port": 80}}), json!({"name": "v", "hostPath": {"path": "/v"}})));
    assert_eq!(container(&w)["livenessProbe"]["httpGet"], Value::Null);
    assert_eq!(w.field("Deployment/web", &format!("{POD}/volumes/0"))["emptyDir"], Value::Null);
}

#[test]
fn an_object_whose_name_says_denied_is_recreated() {
    let w = world();
    let map = |value| object("v1", "ConfigMap", "denied", json!({"immutable": true, "data": {"key": value}}));
    sync(&w, &annotated(map("1"), "apply", "recreate"));
    let first = uid(&w, "ConfigMap/denied");
    put(&w, &annotated(map("2"), "apply", "recreate"));
    Run::of(&mut w.sourced(&["diff"])).never_says("is invalid").says(&["denied"]);
    w.sync().ok();
    assert_ne!(uid(&w, "ConfigMap/denied"), first);
}
