//! The steps of docs/migrating.md against the real Argo CD: the switch, the way back, and removing it.

use std::collections::BTreeMap;

use crate::{
    chart_steps::{complete, job, secret, template},
    harness::{argocd::*, *},
    helm::chart,
    like_argocd::{app, app_spec, write_root},
    objects::*,
};

const APPS: [&str; 6] = ["root", "web", "db", "manual", "once", "team-a"];
const CONTROLLER: &str = "argocd-application-controller";

fn record(app: &str) -> String {
    format!("application.argocd.{app}")
}

/// No Pod runs here, so this StatefulSet stands for the controller in the cluster.
fn scale(argocd: &mut ArgoCd, replicas: u32) {
    argocd.stop();
    let mut controller = workload(CONTROLLER);
    controller["kind"] = "StatefulSet".into();
    controller["metadata"]["labels"] =
        json!({"app.kubernetes.io/name": CONTROLLER, "app.kubernetes.io/part-of": "argocd"});
    controller["spec"]["replicas"] = replicas.into();
    argocd.apply(controller);
}

fn write_value(w: &World, app: &str, value: &str) {
    w.repo.write(&format!("{app}/a.yaml"), config_map(app, value));
}

#[track_caller]
fn wait_value(w: &World, name: &str, value: &str) {
    w.wait(&format!("ConfigMap/{name}"), |it| it["data"]["value"] == value);
}

fn write_apps(w: &World) {
    let migrate = with_annotation(job("migrate"), "argocd.argoproj.io/hook", "PreSync");
    w.repo.write("web/all.yaml", file(&[workload("web"), migrate]));
    w.repo.write("chart/Chart.yaml", chart("db", "1.0.0"));
    template(w, "secret", secret("db", json!({"password": "{{ randAlphaNum 20 }}"})));
    for name in ["manual", "once"] {
        write_value(w, name, "1");
    }
    w.repo.write("teams/a/a.yaml", config_map("team", "1"));

    let [web, mut manual, mut once] = ["web", "manual", "once"].map(|name| app(w, name, json!({"path": name})));
    manual["spec"].as_object_mut().unwrap().remove("syncPolicy");
    once["spec"]["syncPolicy"] = json!({"automated": {}});
    // On a branch, Argo CD itself would make a new password at each commit.
    let db = app(w, "db", json!({"path": "chart", "targetRevision": "v1"}));
    let generator = json!({"git": {"repoURL": w.repo.url, "revision": "HEAD", "directories": [{"path": "teams/*"}]}});
    let each =
        json!({"metadata": {"name": "team-{{path.basename}}"}, "spec": app_spec(w, json!({"path": "{{path}}"}))});
    let teams = argo_object("ApplicationSet", "teams", json!({"generators": [generator], "template": each}));
    w.repo.write("apps/all.yaml", file(&[web, db, manual, once, teams]));
}

/// What no step may change. A hook that ran again would have a new UID.
fn workloads(w: &World) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for kind in ["ConfigMap", "Secret", "Deployment", "Job"] {
        for it in w.list(kind) {
            let metadata = &it["metadata"];
            let mark = &metadata["annotations"]["argocd.argoproj.io/tracking-id"];
            let kept = json!([metadata["uid"], metadata["deletionTimestamp"], mark, it["spec"], it["data"]]);
            found.insert(format!("{kind}/{}", metadata["name"].as_str().unwrap()), kept);
        }
    }
    found
}

/// It leaves `manual` behind git, and `once` edited by hand.
fn sync_with_argo_cd(w: &World, argocd: &mut ArgoCd) {
    write_apps(w);
    let root = write_root(w);
    w.repo.commit();
    w.repo.git(&["tag", "v1"]);
    w.repo.push();
    argocd.apply(root);
    scale(argocd, 1);
    argocd.start();
    argocd.sync("manual");
    complete(w, "migrate");
    set_rolled_out(w, "web", true);
    argocd.wait_synced(APPS.len());

    write_value(w, "manual", "2");
    w.repo.write("once/a.yaml", config_map("once", "2") + "  dropped: later\n").commit();
    argocd.refresh("once");
    wait_value(w, "once", "2");
    argocd.wait("Application/once", |app| app["operation"].is_null());
    w.patch("ConfigMap/once", json!({"data": {"value": "edited"}}));
    for name in ["manual", "once"] {
        wait_for("Argo CD to see the difference", || argocd.refresh(name)["status"]["sync"]["status"] == "OutOfSync");
    }
}

#[track_caller]
fn wait_shadowing(w: &World) {
    for app in APPS {
        w.wait(&w.record_id(&record(app)), |record| {
            let ready = condition(record, "Ready");
            ready["reason"] == "Shadowing" && ready["message"].to_string().contains("would change 0 objects")
        });
    }
}

#[track_caller]
fn wait_switched(w: &World, apps: &[&str]) {
    for app in apps {
        w.wait_condition(&record(app), "Ready", "True");
    }
}

fn remove_argo_cd(w: &World, argocd: &ArgoCd) {
    let kubectl = |words: &str| w.cluster.kubectl(&words.split(' ').collect::<Vec<_>>()).ok();
    for kind in KINDS {
        for it in argocd.list(kind) {
            let id = format!("{kind}/{}", it["metadata"]["name"].as_str().unwrap());
            argocd.patch(&id, json!({"metadata": {"finalizers": null}}));
        }
    }
    // With a finalizer left, this would not end.
    kubectl("delete crd applicationsets.argoproj.io applications.argoproj.io appprojects.argoproj.io");
    kubectl("-n argocd delete statefulsets,deployments,services -l app.kubernetes.io/part-of=argocd");
}

#[test]
fn towline_takes_over_from_argo_cd_hands_back_and_outlives_it() {
    let w = World::on(&Cluster::new());
    // This installs towline's CRD. Later, a new API would have Argo CD render the chart again, with another password.
    w.repo.write("README", "").commit();
    w.sync().ok();
    let mut argocd = ArgoCd::install(&w.cluster, json!({}));
    sync_with_argo_cd(&w, &mut argocd);
    let before = workloads(&w);

    let daemon = w.daemon();
    wait_shadowing(&w);
    let mut writes = w.writes();
    writes.retain(|it| !["syncrecords", "events"].contains(&&*it.resource) && it.name != "syncrecords.towline.dev");
    assert!(writes.is_empty(), "{writes:?}");

    // The switch.
    scale(&mut argocd, 0);
    // Any new annotation gives a Deployment a new generation, though no new Pods.
    w.wait_condition(&record("web"), "Synced", "True");
    set_rolled_out(&w, "web", true);
    wait_switched(&w, &["root", "web", "db", "team-a"]);
    wait_says(&w, &record("manual"), "AwaitingPromotion");
    wait_says(&w, &record("once"), "Drifted");
    assert_eq!(workloads(&w), before);

    // Neither a restart nor a commit elsewhere is a reason to touch them.
    daemon.term();
    std::fs::remove_dir_all(w.work_dir()).unwrap();
    let daemon = w.daemon();
    w.repo.write("teams/a/b.yaml", config_map("new", "1"));
    push(&w, &daemon);
    wait_value(&w, "new", "1");
    let mut now = workloads(&w);
    now.remove("ConfigMap/new");
    assert_eq!(now, before);

    write_value(&w, "once", "3");
    let commit = push(&w, &daemon);
    w.wait("ConfigMap/once", |it| it["data"] == json!({"value": "3"}));
    on_record(&w, "promote", &record("manual"), &[]).ok();
    wait_value(&w, "manual", "2");
    w.wait_ready(&commit);
    let before = workloads(&w);

    // The way back. Argo CD has nothing to do, so it starts no operation.
    let operations =
        |argocd: &ArgoCd| APPS.map(|app| argocd.field(&format!("Application/{app}"), "/status/operationState"));
    let earlier = operations(&argocd);
    scale(&mut argocd, 1);
    wait_shadowing(&w);
    // Else it would begin with the commit that it has cached, and put that back.
    for app in APPS {
        argocd.ask_to_refresh(app);
    }
    argocd.start();
    for app in APPS {
        argocd.refresh(app);
    }
    argocd.wait_synced(APPS.len());
    assert_eq!(argocd.field("Application/team-a", "/status/resources").as_array().unwrap().len(), 2);
    assert_eq!(operations(&argocd), earlier);
    assert_eq!(workloads(&w), before);

    scale(&mut argocd, 0);
    wait_switched(&w, &APPS);
    remove_argo_cd(&w, &argocd);
    daemon.term();
    w.sync().ok();
    assert_eq!(workloads(&w), before);
    w.repo.remove("teams/a/b.yaml").write("teams/b/a.yaml", config_map("last", "1")).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["last", "manual", "once", "team"]);
}
