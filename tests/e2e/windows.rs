//! Change windows, and what Argo CD's RollingSync and Flux's remediation become.

use crate::{harness::*, helm::chart, objects::*};

const WEB: &str = "manifestsync.web";

fn always_closed() -> Value {
    json!([{"kind": "deny", "schedule": "* * * * *", "duration": "1h"}])
}

fn document(name: &str, mut spec: Value) -> Value {
    spec["sourcePath"] = name.into();
    spec["defaultNamespace"] = "$NAME".into();
    object("towline.dev/v1alpha1", "ManifestSync", name, spec)
}

fn wait_value(w: &World, name: &str, value: &str) {
    w.wait(&format!("ConfigMap/{name}"), |it| it["data"]["value"] == value);
}

fn value(w: &World, name: &str) -> Value {
    w.field(&format!("ConfigMap/{name}"), "/data/value")
}

fn configure_home(w: &World, windows: Value) {
    let home = object("towline.dev/v1alpha1", "Cluster", "home", json!({"windows": windows}));
    w.write("config.yaml", &(World::repo_config("$NAME", json!({})) + &file(&[home])));
}

#[test]
fn outside_its_windows_a_document_is_repaired_and_changes_or_goes_only_by_promotion() {
    let w = World::new();
    let other = document("other", json!({}));
    w.repo.write("top.yaml", file(&[document("web", json!({})), other.clone()]));
    w.repo.write("web/a.yaml", config_map("a", "1")).write("other/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    w.repo.write("top.yaml", file(&[document("web", json!({"windows": always_closed()})), other.clone()])).commit();
    w.sync().ok();

    w.repo.write("web/a.yaml", config_map("a", "2")).write("other/b.yaml", config_map("b", "2")).commit();
    w.delete("ConfigMap/a");
    w.sync().exits(1).says(&[
        "OutsideWindow",
        "deny window of ManifestSync/web",
        "no time was found",
        "towline promote",
    ]);
    assert_eq!([value(&w, "a"), value(&w, "b")], ["1", "2"]);
    on_record(&w, "promote", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(value(&w, "a"), "2");
    w.repo.write("web/a.yaml", config_map("a", "3")).commit();
    w.sync().exits(1);
    assert_eq!(value(&w, "a"), "2");

    w.repo.write("top.yaml", file(&[other])).commit();
    w.sync().exits(1).says(&["its removal waits", "towline promote"]);
    assert_eq!(w.config_maps(), ["a", "b"]);
    on_record(&w, "promote", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["b"]);
}

#[test]
fn a_clusters_window_keeps_a_controller_at_its_version_until_it_ends() {
    let w = World::new();
    let runners = |replicas: usize| {
        let mut spec = workload("runner")["spec"].clone();
        spec["replicas"] = replicas.into();
        let mut set = object("towline.dev/v1alpha1", "ReplicaSet", "runner", spec);
        set["metadata"]["namespace"] = "$NAME".into();
        file(&[set])
    };
    let record = format!("replicaset.{}.runner", w.name);
    w.repo.write("set.yaml", runners(1)).commit();
    w.sync().ok();
    configure_home(&w, always_closed());
    w.repo.write("set.yaml", runners(3)).commit();
    let daemon = w.daemon();
    wait_says(&w, &record, "deny window of the cluster home");
    let first = w.list("Pod").remove(0)["metadata"].clone();
    w.delete(&format!("Pod/{}", first["name"].as_str().unwrap()));
    wait_for("one new Pod", || matches!(&w.list("Pod")[..], [pod] if pod["metadata"]["uid"] != first["uid"]));

    let now = jiff::Timestamp::now().as_second();
    let (schedule, duration) = (format!("{} * * * *", now / 60 % 60), format!("{}s", now % 60 + 3));
    configure_home(&w, json!([{"kind": "deny", "schedule": schedule, "duration": duration}]));
    daemon.hup();
    wait_for("three Pods", || w.list("Pod").len() == 3);
    assert!(jiff::Timestamp::now().as_second() >= now + 3);
}

#[test]
fn a_child_obeys_its_parents_windows_and_no_promotion_passes_a_strict_one() {
    let w = World::new();
    let top = |windows: Value| file(&[document("top", json!({"yieldsDocuments": true, "windows": windows}))]);
    w.configure(json!({"globs": ["top.yaml"]}));
    w.repo.write("top.yaml", top(json!([]))).write("top/web.yaml", file(&[document("web", json!({}))]));
    w.repo.write("web/a.yaml", config_map("a", "1")).commit();
    w.sync().ok();
    w.repo.write("top.yaml", top(always_closed())).write("web/a.yaml", config_map("a", "2")).commit();
    w.sync().exits(1).says(&["deny window of ManifestSync/top"]);
    on_record(&w, "promote", WEB, &[]).ok();

    let mut strict = always_closed();
    strict[0]["strict"] = true.into();
    w.configure(json!({"globs": ["top.yaml"], "windows": strict}));
    w.sync().exits(1).says(&["deny window of the RepoConfig"]);
    on_record(&w, "promote", WEB, &[]).exits(1);
    assert_eq!(value(&w, "a"), "1");
}

#[test]
fn validate_places_a_bad_window_and_warns_of_an_empty_stage() {
    let w = World::new();
    let validate = || Run::of(&mut w.sourced(&["validate"]));
    let windows = "  windows:\n  - kind: block\n    schedule: 0 0 30 2 *\n    duration: 2d\n    timeZone: Rome\n";
    let first = manifest_sync("web", "web").lines().count() + 2;
    w.repo.write("top.yaml", manifest_sync("web", "web") + windows).write("web/a.yaml", config_map("a", "1")).commit();
    let mut run =
        validate().exits(1).says(&["unknown value `block`", "never comes", "not a duration", "not a time zone"]);
    for line in first..first + 4 {
        run = run.says(&[&format!("top.yaml:{line}:")]);
    }

    let stage = |name: &str| json!({"name": name, "clusters": {"matchLabels": {"ring": name}}});
    let rollout = json!({"stages": [stage("canary"), stage("prod")]});
    w.repo.write("top.yaml", file(&[document("web", json!({"clusters": {}, "rollout": rollout}))])).commit();
    crate::fleet::configure(&w, json!({}), &[("home", "ring: prod")]);
    validate().ok().says(&["the stage canary of ManifestSync/web is empty"]).never_says("the stage prod");
}

fn with_image(name: &str, image: &str) -> String {
    let mut workload = workload(name);
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    file(&[workload])
}

fn wait_image(w: &World, name: &str, image: &str) {
    w.wait(&format!("Deployment/{name}"), |it| it["spec"]["template"]["spec"]["containers"][0]["image"] == image);
}

fn image(w: &World, name: &str) -> Value {
    w.field(&format!("Deployment/{name}"), "/spec/template/spec/containers/0/image")
}

/// An Application for each name, in the step that its first letter says.
fn rolling_set(w: &World, names: &[&str]) -> String {
    let step =
        |env: &str| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}], "maxUpdate": 1});
    let rows = Vec::from_iter(names.iter().map(|name| json!({"name": name, "env": name[..1]})));
    let application = json!({
        "source": {"repoURL": w.repo.url, "path": "{{name}}"},
        "destination": {"name": "in-cluster", "namespace": "$NAME"},
        "syncPolicy": {"automated": {"prune": true}},
    });
    let spec = json!({
        "generators": [{"list": {"elements": rows}}],
        "template": {"metadata": {"name": "{{name}}", "labels": {"env": "{{env}}"}}, "spec": application},
        "strategy": {
            "type": "RollingSync", "deletionOrder": "Reverse",
            "rollingSync": {"steps": [step("d"), step("q"), step("p")]},
        },
    });
    let mut set = object("argoproj.io/v1alpha1", "ApplicationSet", "all", spec);
    set["metadata"]["namespace"] = "$NAME".into();
    file(&[set])
}

#[test]
fn rolling_sync_goes_step_by_step_on_the_new_versions_health_and_removes_in_reverse() {
    let w = World::new();
    let record = |name: &str| format!("application.{}.{name}", w.name);
    w.configure(json!({"argocd": {"path": "root.yaml"}, "prune": "unguarded"}));
    w.repo.write("root.yaml", rolling_set(&w, &["dev", "qa", "p1", "p2", "lab"]));
    for name in ["dev", "qa", "p1", "p2", "lab"] {
        w.repo.write(&format!("{name}/map.yaml"), config_map(name, "1"));
    }
    for name in ["dev", "p1", "p2"] {
        w.repo.write(&format!("{name}/app.yaml"), with_image(name, "one"));
    }
    w.repo.write("qa/old.yaml", config_map("qa-old", "1")).commit();
    let _daemon = polling_daemon(&w);
    for name in ["dev", "p1", "p2"] {
        set_rolled_out(&w, name, true);
    }
    w.wait_condition(&record("p2"), "Ready", "True");
    wait_says(&w, &record("lab"), "towline promote");

    // The step between has nothing to do, and the first is Ready at its old version.
    for name in ["dev", "p1", "p2"] {
        w.repo.write(&format!("{name}/app.yaml"), with_image(name, "two"));
    }
    w.repo.commit();
    for (name, next) in [("dev", "p1"), ("p1", "p2")] {
        wait_image(&w, name, "two");
        wait_says(&w, &record(next), &format!("/{name} to be Ready"));
        assert_eq!([image(&w, next), image(&w, "p2")], ["one", "one"]);
        set_rolled_out(&w, name, true);
    }
    wait_image(&w, "p2", "two");
    set_rolled_out(&w, "p2", true);

    w.repo.write("dev/app.yaml", with_image("dev", "three")).remove("qa/old.yaml").commit();
    wait_image(&w, "dev", "three");
    w.repo.wait_polls(3);
    assert!(w.get("ConfigMap/qa-old").is_some());
    set_rolled_out(&w, "dev", true);
    w.wait_gone("ConfigMap/qa-old");

    on_record(&w, "pause", &record("p1"), &[]).ok();
    w.wait_condition(&record("p1"), "Paused", "True");
    w.repo.write("root.yaml", rolling_set(&w, &["dev", "p2", "lab"])).commit();
    wait_says(&w, &record("qa"), "is removed first");
    assert!(w.get("ConfigMap/qa").is_some());
    on_record(&w, "resume", &record("p1"), &[]).ok();
    w.wait_gone("ConfigMap/qa");
}

#[test]
fn a_flux_upgrade_that_is_not_ready_in_time_goes_back() {
    tool("kustomize");
    tool("helm");
    let w = World::new();
    w.configure(json!({"flux": {"path": "prod"}}));
    let release = |value: &str| {
        let source = json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
        let spec = json!({
            "chart": {"spec": {"chart": "chart", "sourceRef": source}},
            "values": {"value": value},
            "upgrade": {"timeout": "1s", "remediation": {"retries": 2}},
        });
        let mut release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", spec);
        release["metadata"]["namespace"] = "$NAME".into();
        file(&[release])
    };
    let record = format!("helmrelease.{}.web", w.name);
    let unready = format!("{{{{ if eq .Values.value \"bad\" }}}}\n{}{{{{ end }}}}\n", file(&[workload("web")]));
    w.repo.write("chart/Chart.yaml", chart("web", "1.0.0")).write("chart/templates/unready.yaml", unready);
    w.repo.write("chart/templates/map.yaml", file(&[settings("web", "{{ .Values.value }}")]));
    let commit = w.repo.write("prod/release.yaml", release("good")).commit();
    let daemon = w.daemon();
    w.wait_ready(&commit);

    w.repo.write("prod/release.yaml", release("bad"));
    push(&w, &daemon);
    wait_says(&w, &record, "is back at");
    wait_value(&w, "web", "good");
    w.wait_gone("Deployment/web");
    assert_eq!(condition(&w.record(&record), "Ready")["reason"], "RolledBack");
}

#[test]
fn a_manual_version_that_came_while_the_windows_were_open_waits_if_it_is_promoted_after_they_close() {
    let w = World::new();
    w.configure(json!({"windows": [{"kind": "allow", "schedule": "* * * * *", "duration": "1h"}]}));
    w.repo.write("top.yaml", file(&[document("web", json!({"manual": true}))]));
    w.repo.write("web/a.yaml", config_map("a", "1")).commit();
    w.sync().exits(1).says(&["AwaitingPromotion"]);
    w.configure(json!({"windows": always_closed()}));
    on_record(&w, "promote", WEB, &[]).ok();
    w.sync().exits(1).says(&["OutsideWindow"]);
    assert_eq!(w.config_maps(), [""; 0]);
    on_record(&w, "promote", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(value(&w, "a"), "1");
}

#[test]
fn the_promotion_of_a_removal_does_not_serve_a_later_one() {
    let w = World::new();
    let other = document("other", json!({}));
    w.repo.write("other.yaml", file(&[other])).write("other/b.yaml", config_map("b", "1"));
    w.repo.write("top.yaml", file(&[document("web", json!({}))])).write("web/a.yaml", config_map("a", "1")).commit();
    w.sync().ok();
    for _ in 0..2 {
        w.repo.write("top.yaml", file(&[document("web", json!({"windows": always_closed()}))])).commit();
        w.sync().ok();
        w.repo.remove("top.yaml").commit();
        w.sync().exits(1).says(&["its removal waits"]);
        on_record(&w, "promote", WEB, &[]).ok();
    }
    assert_eq!(w.config_maps(), ["a", "b"]);
}
