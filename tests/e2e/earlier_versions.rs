//! A cluster that waits or has gone back is kept at its own version, or is frozen and says so.

use std::fs;

use crate::{
    chart_repositories,
    chart_steps::{self, add_hook, complete, helm, jobs, revisions, secret, secret_value, shown, template},
    harness::*,
    objects::*,
    source_kinds::push_artifact,
};

const WEB: &str = "manifestsync.web";
const ROLLS_BACK: &str = "  rollout: {onFailure: rollback}\n";

#[track_caller]
fn wait_value(w: &World, name: &str, value: &str) {
    w.wait(&format!("ConfigMap/{name}"), |it| it["data"]["value"] == value);
}

#[track_caller]
fn wait_done(w: &World, record: &str) -> Value {
    w.wait(&w.record_id(record), |it| it["status"]["rollout"]["isDone"] == true)["status"]["rollout"].clone()
}

/// As in a new pod. `meanwhile` runs while no daemon does.
fn restart(w: &World, daemon: Daemon, meanwhile: impl FnOnce()) -> Daemon {
    daemon.term().ok();
    fs::remove_dir_all(w.work_dir()).unwrap();
    meanwhile();
    polling_daemon(w)
}

fn collect_garbage(repo: &Repo) {
    for args in [&["reflog", "expire", "--expire=now", "--all"][..], &["gc", "--prune=now"]] {
        Run::of(command("git").arg("-C").arg(&repo.bare).args(args)).ok();
    }
}

#[test]
fn a_rollback_outlasts_other_commits_and_a_force_push_and_is_frozen_only_without_its_commit() {
    let w = World::new();
    let version = |value: &str| file(&[settings("a", value), secret("s", json!({"password": value}))]);
    w.repo.write("sync.yaml", manifest_sync("web", "app") + ROLLS_BACK);
    let first = w.repo.write("app/all.yaml", version("1")).commit();
    let daemon = polling_daemon(&w);
    wait_done(&w, WEB);
    w.repo.write("app/all.yaml", version("2")).write("app/bad.yaml", file(&[refused("bad")])).force_push();
    collect_garbage(&w.repo);
    wait_says(&w, WEB, "is back at");
    let serial = w.record(WEB)["status"]["rollout"]["serial"].clone();

    // Only the work folder has the commit now.
    daemon.term().ok();
    w.repo.write("app/README.md", "Hello").commit();
    w.delete("Secret/s");
    let daemon = polling_daemon(&w);
    w.wait("Secret/s", |_| true);
    assert_eq!(secret_value(&w, "s", "password"), "1");

    let _daemon = restart(&w, daemon, || w.delete("ConfigMap/a"));
    wait_says(&w, WEB, &format!("it is frozen, since its version of {}", &first[..7]));
    assert_eq!((w.get("ConfigMap/a"), secret_value(&w, "s", "password")), (None, "1".into()));
    w.repo.git(&["push", w.repo.bare.to_str().unwrap(), &format!("{first}:refs/heads/rescue")]);
    wait_value(&w, "a", "1");
    assert_eq!(w.record(WEB)["status"]["rollout"]["serial"], serial);

    // A change of nothing but a secret value is a new version.
    w.repo.write("app/all.yaml", file(&[settings("a", "2"), secret("s", json!({"password": "3"}))])).commit();
    w.wait(&w.record_id(WEB), |it| it["status"]["rollout"]["serial"] != serial);
}

#[test]
fn an_earlier_version_reads_each_moving_source_as_it_was() {
    tool("kustomize");
    let (w, registry, copied, base) = (World::new(), Registry::new(), Repo::new("copied"), Repo::new("base"));
    let publish = |value: &str| {
        copied.write("b.yaml", config_map("b", value)).commit();
        base.write("kustomization.yaml", "resources: [c.yaml]").write("c.yaml", config_map("c", value)).commit();
        push_artifact(&w, &registry, &format!("{value}.0.0"));
        registry.push("web:latest", value)
    };
    let digest = publish("1");
    let image = format!("{}/web:latest", registry.host);
    let pods = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pods"},
        "template": {"spec": {"containers": [{"name": "a", "image": image}]}}});
    let copies = json!([
        {"from": "app/**", "to": "all/"},
        {"sourceRepo": {"url": copied.url}, "from": "b.yaml", "to": "all/"},
        {"sourceRepo": {"url": format!("oci://{}/app?semver=*", registry.host)}, "from": "app/**", "to": "all/"},
    ]);
    let pins = "imageTagsToPin: [{tags: [latest], strategy: mutableTag}]";
    w.repo
        .write("sync.yaml", manifest_sync("web", "all") + &format!("{ROLLS_BACK}  sourceCopies: {copies}\n  {pins}\n"));
    w.repo.write("app/base/kustomization.yaml", format!("resources: ['{}']", base.url));
    w.repo.write("app/pods.yaml", file(&[pods])).commit();
    let daemon = polling_daemon(&w);
    wait_done(&w, WEB);

    let _daemon = restart(&w, daemon, || {
        publish("2");
        w.repo.write("app/bad.yaml", file(&[refused("bad")])).commit();
    });
    wait_says(&w, WEB, "is back at");
    assert_eq!(["a", "b", "c"].map(|it| w.field(&format!("ConfigMap/{it}"), "/data/value")), ["1.0.0", "1", "1"]);
    assert_eq!(w.field("PodTemplate/pods", "/template/spec/containers/0/image"), format!("{image}@{digest}"));
}

#[test]
fn a_chart_goes_back_as_a_new_revision_with_its_password_and_its_rollback_hook_and_then_on() {
    let w = crate::helm::world();
    template(&w, "db", secret("db", json!({"password": "{{ randAlphaNum 20 }}"})));
    template(&w, "revision", settings("revision", "{{ .Release.Revision }}"));
    add_hook(&w, "undo", "pre-rollback");
    w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "values"},
        "data": {"values.yaml": "value: one"}}));
    template(&w, "bad", format!("{{{{ if eq .Values.value \"bad\" }}}}\n{}\n{{{{ end }}}}", refused("bad")));
    let spec = "  helm: {valuesFrom: [{kind: ConfigMap, name: values}]}\n";
    w.repo.write("sync.yaml", manifest_sync("web", "chart") + spec + ROLLS_BACK).commit();
    let _daemon = polling_daemon(&w);
    wait_done(&w, WEB);
    let password = secret_value(&w, "db", "password");
    assert!(jobs(&w).is_empty());

    w.patch("ConfigMap/values", json!({"data": {"values.yaml": "value: bad"}}));
    chart_steps::wait_running(&w, "undo");
    complete(&w, "undo");
    wait_says(&w, WEB, "is back at");
    assert_eq!((shown(&w), w.field("ConfigMap/revision", "/data/value")), (json!("one"), json!("3")));
    assert_eq!(helm(&w, &["history", "web", "-o", "json"]).json()[2]["description"], "Rollback complete");

    w.patch("ConfigMap/values", json!({"data": {"values.yaml": "value: two"}}));
    wait_done(&w, WEB);
    assert_eq!((shown(&w), secret_value(&w, "db", "password")), (json!("two"), password));
    assert_eq!(revisions(&w).last().unwrap(), "4 deployed");
}

#[test]
fn a_waiting_chart_gets_its_password_back_from_its_release_and_is_frozen_if_that_is_gone_too() {
    let w = crate::helm::world();
    template(&w, "db", secret("db", json!({"password": "{{ randAlphaNum 20 }}"})));
    let web = manifest_sync("web", "chart") + "  dependsOn: [ManifestSync/base]\n";
    w.repo.write("sync.yaml", web).write("base.yaml", manifest_sync("base", "base"));
    w.repo.write("base/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    let password = secret_value(&w, "db", "password");

    template(&w, "added", settings("added", "1"));
    w.repo.write("base/bad.yaml", file(&[refused("bad")])).commit();
    w.delete("Secret/db");
    w.sync().exits(1);
    assert_eq!((secret_value(&w, "db", "password"), w.get("ConfigMap/added")), (password, None));

    w.delete("Secret/db");
    w.delete("Secret/sh.helm.release.v1.web.v1");
    w.sync().exits(1);
    wait_says(&w, WEB, "both gone");
    assert_eq!(w.get("Secret/db"), None);
}

#[test]
fn a_child_goes_back_to_its_old_definition_and_chart_also_after_a_restart() {
    tool("helm");
    let (w, registry) = (World::new(), Registry::new());
    let repo = chart_repositories::push(&w, &registry, "1.0.0");
    let define = |value: &str, patches: Value| {
        let helm = json!({"repo": repo, "chart": "db", "version": "^1", "values": {"value": value},
            "postRenderers": [{"kustomize": {"patches": patches}}]});
        let spec = json!({"helm": helm, "defaultNamespace": "$NAME", "rollout": {"onFailure": "rollback"}});
        w.repo.write("children/web.yaml", file(&[object("towline.dev/v1alpha1", "ManifestSync", "web", spec)])).commit()
    };
    w.repo.write("sync.yaml", manifest_sync("top", "middle") + "  yieldsDocuments: true\n");
    let middle = "  yieldsDocuments: true\n  postBuild: {substituteFrom: [{kind: Secret, name: words}]}\n";
    w.repo.write("middle/sync.yaml", manifest_sync("middle", "children") + middle);
    w.apply(secret("words", json!({"WORD": "hunter2"})));
    w.configure(json!({"globs": ["sync.yaml"]}));
    define("is-${WORD}", json!([]));
    let daemon = polling_daemon(&w);
    wait_done(&w, WEB);

    let daemon = restart(&w, daemon, || {
        chart_repositories::push(&w, &registry, "1.1.0");
        let patch = json!([{"op": "add", "path": "/data/not a key", "value": "x"}]).to_string();
        define("two", json!([{"target": {"kind": "ConfigMap"}, "patch": patch}]));
    });
    wait_says(&w, WEB, "is back at");
    let serial = w.record(WEB)["status"]["rollout"]["serial"].clone();
    let _daemon = restart(&w, daemon, || w.delete("ConfigMap/db-db"));
    wait_value(&w, "db-db", "is-hunter2");
    assert_eq!(w.field("ConfigMap/db-db", "/data/version"), "1.0.0");
    let status = &w.record(WEB)["status"];
    assert_eq!((&status["rollout"]["serial"], &status["releases"][0]["revision"]), (&serial, &json!(3)));
    assert!(!status.to_string().contains("hunter2"));
}

#[test]
fn a_waiting_kustomization_of_flux_is_repaired_at_its_old_definition_and_secret() {
    let w = crate::flux::world();
    let define = |value: &str, depends_on: Value| {
        let more = json!({"postBuild": {"substitute": {"VALUE": value}}, "dependsOn": depends_on});
        let apps = crate::flux::kustomization("apps", "./${FOLDER}", more);
        let slow = crate::flux::kustomization("slow", "./slow", json!({"wait": true}));
        let root = crate::flux::root(json!({"postBuild": {"substitute": {"FOLDER": "apps"}}}));
        w.repo.write("prod/all.yaml", file(&[root, apps, slow])).commit()
    };
    w.repo.write("slow/a.yaml", file(&[workload("slow")]));
    w.repo.write("apps/s.yaml", file(&[secret("s", json!({"password": "is-${VALUE}"}))]));
    define("old", json!([]));
    w.sync().ok();
    fs::remove_dir_all(w.work_dir()).unwrap();
    define("new", json!([{"name": "slow"}]));
    w.delete("Secret/s");
    let _daemon = polling_daemon(&w);
    w.wait("Secret/s", |_| true);
    assert_eq!(secret_value(&w, "s", "password"), "is-old");
}

#[test]
fn an_application_outside_its_window_is_repaired_at_its_old_definition() {
    let w = crate::argocd::world(&["old", "new"]);
    let define = |folder: &str, windows: Value| {
        let mut application = crate::argocd::application(&w, folder, json!({"prune": true, "selfHeal": true}));
        application["metadata"]["name"] = "web".into();
        let anywhere = json!([{"server": "*", "namespace": "*"}]);
        let project = json!({"sourceRepos": ["*"], "destinations": anywhere, "syncWindows": windows});
        w.repo.write("root.yaml", file(&[crate::argocd::own("AppProject", "default", project), application])).commit()
    };
    define("old", json!([]));
    w.sync().ok();
    fs::remove_dir_all(w.work_dir()).unwrap();
    define("new", json!([{"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]}]));
    w.delete("ConfigMap/old");
    let _daemon = polling_daemon(&w);
    wait_value(&w, "old", "1");
    assert_eq!(w.config_maps(), ["old"]);
}
