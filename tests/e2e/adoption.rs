//! Taking over what other tools deployed.

use crate::applying::{object, put, workload};
use crate::git::world;
use crate::harness::*;

fn kubectl_with(w: &World, object: &Value, args: &[&str]) {
    let file = w.write("object.json", &object.to_string());
    w.cluster.kubectl(&[args, &["-n", &w.name, "--validate=false", "-f", file.to_str().unwrap()]].concat()).ok();
}

/// `deploy` writes as the other tool does.
fn adopts_a_deployment(deploy: &[&str]) {
    let w = world();
    let mut web = workload("Deployment", json!({"replicas": 3, "minReadySeconds": 5}));
    kubectl_with(&w, &web, deploy);
    w.cluster.kubectl(&["rollout", "restart", "-n", &w.name, "deployment/web"]).ok();
    let before = w.object("Deployment/web");
    put(&w, &web);
    w.sync().ok();
    let adopted = w.object("Deployment/web");
    assert_eq!([&adopted["spec"], &adopted["metadata"]["uid"]], [&before["spec"], &before["metadata"]["uid"]]);
    // The server counts a Deployment's annotations as a generation, so the marks cost one.
    assert_eq!(adopted["metadata"]["generation"], before["metadata"]["generation"].as_i64().unwrap() + 1);
    assert_contains(&adopted["metadata"]["managedFields"].to_string(), &["kubectl-rollout"]);

    web["spec"].as_object_mut().unwrap().remove("minReadySeconds");
    web["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap().pop();
    put(&w, &web);
    w.sync().ok();
    let spec = w.field("Deployment/web", "/spec");
    assert_eq!(spec["minReadySeconds"], Value::Null);
    assert_eq!(spec["template"]["spec"]["containers"][0]["env"], json!([{"name": "A", "value": "1"}]));
    assert_eq!(spec["template"]["metadata"], before["spec"]["template"]["metadata"]);
}

#[test]
fn a_deployment_from_kubectl_keeps_its_pods_and_later_removals_work() {
    adopts_a_deployment(&["apply"]);
}

#[test]
fn a_deployment_from_helm_keeps_its_pods_and_later_removals_work() {
    adopts_a_deployment(&["create", "--field-manager=helm"]);
}

#[test]
fn a_deployment_from_flux_keeps_its_pods_and_later_removals_work() {
    adopts_a_deployment(&["apply", "--server-side", "--field-manager=kustomize-controller"]);
}

#[test]
fn a_deployment_from_argo_cd_keeps_its_pods_and_later_removals_work() {
    adopts_a_deployment(&["apply", "--field-manager=argocd-controller"]);
}

#[test]
fn a_key_that_leaves_git_after_adoption_goes_and_other_managers_keys_stay() {
    let w = world();
    let map = |data| object("v1", "ConfigMap", "b", json!({"data": data}));
    kubectl_with(&w, &map(json!({"stays": "1", "leaves": "1"})), &["apply"]);
    w.patch("ConfigMap/b", json!({"data": {"theirs": "1"}}));
    for data in [json!({"stays": "1", "leaves": "1"}), json!({"stays": "1"})] {
        put(&w, &map(data));
        w.sync().ok();
    }
    assert_eq!(w.field("ConfigMap/b", "/data"), json!({"stays": "1", "theirs": "1"}));
}

#[test]
fn a_claim_keeps_the_volume_that_someone_else_chose() {
    let w = world();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}));
    let mut bound = claim.clone();
    bound["spec"]["volumeName"] = json!("chosen");
    kubectl_with(&w, &bound, &["apply"]);
    let before = w.object("PersistentVolumeClaim/data");
    put(&w, &claim);
    w.sync().ok();
    w.sync().ok();
    let after = w.object("PersistentVolumeClaim/data");
    assert_eq!([&after["spec"], &after["metadata"]["uid"]], [&before["spec"], &before["metadata"]["uid"]]);
}

#[test]
fn what_kubectl_applied_and_the_adopting_commit_dropped_goes_as_diff_shows() {
    let w = world();
    let mut web = workload("Deployment", json!({}));
    let env = "/spec/template/spec/containers/0/env";
    web.pointer_mut(env).unwrap()[1]["name"] = json!("RETIRED");
    kubectl_with(&w, &web, &["apply"]);
    let theirs = json!({"name": "THEIRS", "value": "3"});
    w.patch("Deployment/web", json!([{"op": "add", "path": format!("{env}/-"), "value": theirs}]));
    web.pointer_mut(env).unwrap().as_array_mut().unwrap().pop();
    put(&w, &web);
    let shown = Run::of(&mut w.sourced(&["diff"])).text();
    assert!(shown.lines().any(|line| line.trim_start().starts_with('-') && line.contains("RETIRED")), "{shown}");
    w.sync().ok();
    assert_eq!(w.field("Deployment/web", env), json!([{"name": "A", "value": "1"}, theirs]));
}

#[test]
fn adopting_repeated_keys_and_nulls_leaves_the_pod_template_as_it_is() {
    let w = world();
    let mut web = workload("Deployment", json!({}));
    web["spec"]["template"]["metadata"]["annotations"] = json!({"unset": null});
    web["spec"]["template"]["spec"]["containers"][0]["env"][1]["name"] = json!("A");
    kubectl_with(&w, &web, &["apply"]);
    let before = w.field("Deployment/web", "/spec");
    put(&w, &web);
    w.sync().ok();
    assert_eq!(w.field("Deployment/web", "/spec"), before);
}
