//! While Flux runs, its documents write nothing and say what they would change. Flux's Deployments shadow every
//! RepoConfig of their cluster, so these steps have a cluster of their own.

use crate::{
    chart_steps::{add_hook, helm, jobs, revisions, shown},
    harness::*,
    helm::chart,
    objects::*,
};

const BASE: &str = "kustomization.flux-system.base";
const APPS: &str = "kustomization.flux-system.apps";
const WEB: &str = "helmrelease.flux-system.web";
const FLUX_LABEL: &str = "kustomize.toolkit.fluxcd.io/name";

fn in_flux_system(mut object: Value) -> Value {
    object["metadata"]["namespace"] = "flux-system".into();
    object
}

fn kustomization(name: &str, depends_on: Value) -> Value {
    let spec = json!({
        "interval": "1m", "path": name, "prune": true, "targetNamespace": "$NAME", "dependsOn": depends_on,
        "sourceRef": {"kind": "GitRepository", "name": "flux-system"},
    });
    in_flux_system(object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec))
}

fn write_release(w: &World, value: &str) {
    let spec = json!({
        "interval": "1m", "releaseName": "web", "targetNamespace": "$NAME", "storageNamespace": "$NAME",
        "chart": {"spec": {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}},
        "values": {"value": value},
    });
    w.repo.write(
        "prod/web.yaml",
        file(&[in_flux_system(object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", spec))]),
    );
}

/// `base` has the ConfigMap `a`, and `apps`, which depends on it, has `b`.
fn world() -> World {
    tool("kustomize");
    let w = World::on(&Cluster::new());
    w.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "flux-system"}}));
    w.configure(json!({"flux": {"path": "prod"}}));
    let documents = [kustomization("base", json!([])), kustomization("apps", json!([{"name": "base"}]))];
    w.repo.write("prod/all.yaml", file(&documents));
    w.repo.write("base/a.yaml", config_map("a", "1")).write("apps/b.yaml", config_map("b", "1"));
    w
}

fn scale(w: &World, name: &str, replicas: u32) {
    let mut controller = in_flux_system(workload(name));
    controller["spec"]["replicas"] = replicas.into();
    w.cluster.within("flux-system").apply(controller);
}

/// Puts one of Flux's objects into the cluster, suspended.
fn suspend(w: &World, group: &str, [kind, plural]: [&str; 2], name: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    w.apply(object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), definition));
    let suspended = object(&format!("{group}/v1"), kind, name, json!({"suspend": true}));
    w.cluster.within("flux-system").apply(in_flux_system(suspended));
}

fn apply_as_flux(w: &World, name: &str, value: &str, owner: &str) {
    let mut object = settings(name, value);
    object["metadata"]["labels"] = json!({FLUX_LABEL: owner, "kustomize.toolkit.fluxcd.io/namespace": "flux-system"});
    let path = w.write("applied.json", &object.to_string());
    let flags = ["--server-side", "--force-conflicts", "--field-manager=kustomize-controller"];
    w.cluster.kubectl(&[&["apply", "-n", &w.name, "-f", path.to_str().unwrap()], &flags[..]].concat()).ok();
}

#[track_caller]
fn wait_count(w: &World, record: &str, count: usize) {
    w.wait(&w.record_id(record), |record| {
        let ready = condition(record, "Ready");
        let has_count = ready["message"].to_string().contains(&format!("would change {count} object"));
        ready["status"] == "False" && ready["reason"] == "Shadowing" && has_count
    });
}

#[track_caller]
fn assert_only_records_written(w: &World) {
    let mut writes = w.writes();
    writes.retain(|it| !["syncrecords", "events"].contains(&&*it.resource) && it.name != "syncrecords.towline.dev");
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn documents_are_counted_while_flux_runs_and_applied_while_it_does_not() {
    let w = world();
    scale(&w, "kustomize-controller", 1);
    apply_as_flux(&w, "a", "1", "base");
    w.repo.commit();
    w.sync().exits(1).says(&["Shadowing", "would change 0 objects", "would change 1 object"]).never_says("--timeout");
    let message = condition(&w.record(APPS), "Ready")["message"].to_string();
    assert_contains(&message, &["scale Deployment/flux-system/kustomize-controller"]);
    Run::of(&mut w.sourced(&["diff"])).exits(1).says(&["ConfigMap/", "adopted"]);

    let _daemon = polling_daemon(&w);
    w.repo.write("base/a.yaml", config_map("a", "2")).commit();
    wait_count(&w, BASE, 1);
    apply_as_flux(&w, "a", "2", "base");
    wait_count(&w, BASE, 0);
    let dry_runs = || w.requests().iter().filter(|it| it.name == "a" && it.uri.contains("dryRun=")).count();
    let before = dry_runs();
    let controller = "Deployment/flux-system/kustomize-controller";
    w.set_status(controller, json!({"replicas": 1}));
    scale(&w, "kustomize-controller", 0);
    w.repo.wait_polls(5);
    wait_count(&w, APPS, 1);
    assert_eq!(dry_runs(), before);
    assert_only_records_written(&w);

    w.set_status(controller, json!({"replicas": 0}));
    w.wait_condition(APPS, "Ready", "True");
    assert_eq!(w.config_maps(), ["a", "b"]);
    assert_eq!(w.object("ConfigMap/a")["metadata"]["labels"][FLUX_LABEL], "base");

    scale(&w, "helm-controller", 1);
    wait_count(&w, BASE, 0);
    w.repo.remove("apps/b.yaml").write("apps/c.yaml", config_map("c", "1")).commit();
    wait_count(&w, APPS, 2);
    assert_eq!(w.config_maps(), ["a", "b"]);
}

#[test]
fn the_switch_goes_on_from_the_newest_release_and_leaves_paused_what_is_suspended() {
    let w = world();
    scale(&w, "helm-controller", 1);
    suspend(&w, "kustomize.toolkit.fluxcd.io", ["Kustomization", "kustomizations"], "apps");
    // `helm` stands in for helm-controller, which would add these labels itself.
    let mut show = settings("web-web", "{{ .Values.value }}");
    show["metadata"]["labels"] =
        json!({"helm.toolkit.fluxcd.io/name": "web", "helm.toolkit.fluxcd.io/namespace": "flux-system"});
    w.repo.write("chart/Chart.yaml", chart("web", "1.0.0")).write("chart/templates/show.yaml", show.to_string());
    add_hook(&w, "migrate", "pre-install,pre-upgrade");
    write_release(&w, "two");
    w.repo.commit();
    helm(&w, &["install", "web", "chart", "--no-hooks", "--set", "value=one"]);

    let daemon = w.daemon();
    wait_count(&w, WEB, 2);
    assert_only_records_written(&w);
    helm(&w, &["upgrade", "web", "chart", "--no-hooks", "--set", "value=two"]);
    scale(&w, "helm-controller", 0);
    w.wait_condition(WEB, "Ready", "True");
    assert_eq!((shown(&w), jobs(&w)), ("two".into(), vec![]));
    assert_eq!(revisions(&w), ["1 superseded", "2 deployed"]);

    w.wait_condition(BASE, "Ready", "True");
    w.wait_condition(APPS, "Paused", "True");
    daemon.term();
    assert_eq!(w.config_maps(), ["a", "web-web"]);
    on_record(&w, "resume", APPS, &[]).ok();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b", "web-web"]);
}

#[test]
fn a_second_switch_undoes_nothing_of_fluxs_and_a_suspended_source_pauses_what_reads_it() {
    let w = world();
    w.repo.commit();
    w.sync().ok();
    scale(&w, "kustomize-controller", 1);
    w.repo.write("base/bad.yaml", file(&[refused("bad")])).write("apps/b.yaml", config_map("b", "2")).commit();
    w.sync().exits(1).says(&["Shadowing"]);
    apply_as_flux(&w, "b", "2", "apps");
    scale(&w, "kustomize-controller", 0);
    w.sync().exits(1).says(&["which is failing"]);
    assert_eq!(w.object("ConfigMap/b")["data"], settings("b", "2")["data"]);

    suspend(&w, "source.toolkit.fluxcd.io", ["GitRepository", "gitrepositories"], "flux-system");
    w.repo.remove("base/bad.yaml").write("base/a.yaml", config_map("a", "2")).commit();
    w.sync().ok();
    assert_eq!(condition(&w.record(BASE), "Paused")["status"], "True");
    assert_eq!(w.object("ConfigMap/a")["data"], settings("a", "1")["data"]);
}
