//! Helm's and Argo CD's hooks, as waves.

use crate::{harness::*, helm::world};

const RECORD: &str = "manifestsync.web";

fn job(name: &str, annotations: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "annotations": annotations},
        "spec": {"template": {"spec": pod}}})
}

fn add_hook(w: &World, name: &str, hook: &str) {
    w.repo.write(&format!("chart/templates/{name}.yaml"), job(name, json!({"helm.sh/hook": hook})).to_string());
}

fn complete(w: &World, name: &str) -> Value {
    let (id, time) = (format!("Job/{name}"), "2026-01-01T00:00:00Z");
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    w.wait(&id, |job| job["status"]["completionTime"].is_null());
    w.set_status(&id, json!({"startTime": time, "completionTime": time, "conditions": conditions}))
}

fn wait_message(w: &World, part: &str) {
    w.wait(&w.record_id(RECORD), |record| record["status"]["conditions"].to_string().contains(part));
}

fn diff(w: &World) -> Run {
    Run::of(&mut w.sourced(&["diff"]))
}

fn jobs(w: &World) -> Vec<String> {
    w.list("Job").iter().map(|job| job["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[test]
fn hooks_run_by_weight_around_the_release_and_again_only_when_they_change() {
    let w = world();
    let early = |note: &str| {
        job("z", json!({"helm.sh/hook": "pre-install,pre-upgrade", "helm.sh/hook-weight": "-1", "note": note}))
    };
    let mut random = job("a-{{ randAlpha 9 | lower }}", json!({"helm.sh/hook": "post-install,pre-upgrade"}));
    random["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["{{ uuidv4 }}"]);
    w.repo.write("chart/templates/z.yaml", early("1").to_string()).write("chart/templates/a.yaml", random.to_string());
    add_hook(&w, "after", "post-install,post-upgrade");
    add_hook(&w, "dropped", "test,pre-delete");
    let (commit, daemon) = (w.repo.commit(), w.daemon());
    wait_message(&w, "pre-hook wave 0 waits for Job");
    assert_eq!((jobs(&w), w.config_maps()), (vec!["z".into()], vec![]));
    let ran = ["z", "a", "after"].map(|name| complete(&w, name));
    w.wait_ready(&commit);
    daemon.term();
    w.sync().ok();
    assert_eq!(["Job/z", "Job/a", "Job/after"].map(|id| w.object(id)), ran);
    assert_eq!(jobs(&w), ["a", "after", "z"]);
    diff(&w).ok();

    w.repo.write("chart/templates/z.yaml", early("2").to_string()).commit();
    diff(&w).says(&["recreate", "/z"]).never_says("hook-digest");
    let _daemon = w.daemon();
    assert_ne!(complete(&w, "z")["metadata"]["uid"], ran[0]["metadata"]["uid"]);
}

#[test]
fn a_crash_skips_no_install_hook_and_only_a_change_runs_upgrade_hooks() {
    let w = world();
    for (name, hook) in [("init", "pre-install"), ("seed", "post-install"), ("migrate", "pre-upgrade")].iter() {
        add_hook(&w, name, hook);
    }
    w.repo.write("chart/templates/work.yaml", job("work", json!({})).to_string());
    let (commit, daemon) = (w.repo.commit(), w.daemon());
    let init = complete(&w, "init");
    wait_message(&w, "post-hook wave 0 waits for Job");
    daemon.kill();
    complete(&w, "work");
    let daemon = w.daemon();
    complete(&w, "seed");
    w.wait_ready(&commit);
    daemon.term();
    w.delete("Job/seed?propagationPolicy=Background");
    w.sync().ok();
    assert_eq!(jobs(&w), ["init", "work"]);
    diff(&w).ok();

    let changed = job("init", json!({"helm.sh/hook": "pre-install", "note": "changed"}));
    w.repo.write("chart/templates/init.yaml", changed.to_string());
    let (commit, _daemon) = (w.repo.write("chart/values.yaml", "value: two").commit(), w.daemon());
    wait_message(&w, "/migrate");
    assert_eq!(w.field("ConfigMap/web-web", "/data/value"), "default");
    complete(&w, "migrate");
    w.wait_ready(&commit);
    assert_eq!((w.object("Job/init"), w.get("Job/seed")), (init, None));
}

#[test]
fn a_release_that_another_tool_installed_is_upgraded() {
    let w = world();
    w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web-web"}}));
    add_hook(&w, "init", "pre-install");
    add_hook(&w, "migrate", "pre-upgrade");
    let commit = w.repo.commit();
    diff(&w).says(&["/migrate"]).never_says("/init");
    let _daemon = w.daemon();
    complete(&w, "migrate");
    w.wait_ready(&commit);
    assert_eq!(jobs(&w), ["migrate"]);
}

#[test]
fn an_install_hook_keeps_its_secret_and_moves_with_its_document() {
    let w = world();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db, annotations: {helm.sh/hook: pre-install}}, \
                  stringData: {password: '{{ uuidv4 }}'}}";
    add_hook(&w, "migrate", "pre-upgrade");
    w.repo.write("chart/templates/secret.yaml", secret).commit();
    w.sync().ok();
    let password = w.field("Secret/db", "/data/password");
    w.repo.write("sync.yaml", manifest_sync("shop", "chart")).commit();
    w.sync().ok();
    assert_eq!(w.field("Secret/db", "/data/password"), password);
    assert_eq!((w.get(&w.record_id(RECORD)), jobs(&w)), (None, vec![]));
}

#[test]
fn argo_hooks_order_plain_manifests_after_their_namespace() {
    let w = World::new();
    let hook = |name: &str, hook: &str| job(name, json!({"argocd.argoproj.io/hook": hook})).to_string();
    let first = "{apiVersion: v1, kind: ConfigMap, \
                 metadata: {name: a, namespace: $NAME-own, annotations: {argocd.argoproj.io/hook: PreSync}}}";
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1"));
    w.repo
        .write("app/ns.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: $NAME-own}}")
        .write("app/first.yaml", first);
    for (name, word) in [("before", "PreSync"), ("after", "PostSync"), ("failed", "SyncFail")] {
        w.repo.write(&format!("app/{name}.yaml"), hook(name, word));
    }
    let (commit, _daemon) = (w.repo.commit(), w.daemon());
    wait_message(&w, "wave 0 waits for Job");
    assert_eq!((jobs(&w), w.config_maps()), (vec!["before".into()], vec![]));
    complete(&w, "before");
    complete(&w, "after");
    w.wait_ready(&commit);
    assert_eq!(jobs(&w), ["after", "before"]);
}
