//! Templates and steps that the tests of releases share. They build on [`crate::helm::world`].

use std::{fs, process::Command};

use base64::prelude::*;

use crate::{harness::*, objects::*};

const TIME: &str = "2026-01-01T00:00:00Z";

pub fn template(w: &World, name: &str, text: impl ToString) {
    w.repo.write(&format!("chart/templates/{name}.yaml"), text.to_string());
}

/// Commits the document `web` with this as its `helm`.
pub fn commit_helm(w: &World, helm: Value) -> String {
    w.repo.write("sync.yaml", format!("{}  helm: {helm}\n", manifest_sync("web", "chart"))).commit()
}

pub fn commit_values(w: &World, values: Value) -> String {
    commit_helm(w, json!({"values": values}))
}

pub fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

#[track_caller]
pub fn secret_value(w: &World, name: &str, key: &str) -> String {
    let encoded = w.field(&format!("Secret/{name}"), &format!("/data/{key}"));
    String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

/// The value in the ConfigMap that every test's chart has.
#[track_caller]
pub fn shown(w: &World) -> Value {
    w.field("ConfigMap/web-web", "/data/value")
}

#[track_caller]
pub fn diff(w: &World) -> Run {
    Run::of(&mut w.sourced(&["diff"]))
}

/// A sync that has lost its work folder, as a new pod has.
pub fn restart(w: &World) -> Command {
    fs::remove_dir_all(w.work_dir()).unwrap();
    w.sourced(&["sync"])
}

/// Has the RepoConfig act as an account that may touch only these resources, and only in the test's namespace.
pub fn limit_to(w: &World, resources: &[&str]) {
    let (group, metadata) = ("rbac.authorization.k8s.io", json!({"name": "deployer"}));
    let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
    w.apply(json!({"apiVersion": format!("{group}/v1"), "kind": "Role", "metadata": metadata, "rules": [rule]}));
    w.apply(json!({
        "apiVersion": format!("{group}/v1"), "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "Role", "name": "deployer"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": w.name}],
    }));
    w.configure(json!({"serviceAccount": "$NAME/deployer"}));
}

/// The real `helm`, as the administrator, in the repository's work tree and the test's namespace.
pub fn helm_command(w: &World, args: &[&str]) -> Command {
    let mut helm = command(tool("helm"));
    helm.args(args).args(["--namespace", &w.name]).current_dir(w.repo.git(&["rev-parse", "--show-toplevel"]));
    helm.env("HOME", w.file("helm-home")).env("KUBECONFIG", w.cluster.kubeconfig("admin"));
    helm
}

#[track_caller]
pub fn helm(w: &World, args: &[&str]) -> Run {
    Run::of(&mut helm_command(w, args)).ok()
}

/// The stored revisions of the release `web`, as in `["1 superseded", "2 deployed"]`.
pub fn revisions(w: &World) -> Vec<String> {
    let label = |secret: &Value, key: &str| secret["metadata"]["labels"][key].as_str().unwrap().to_owned();
    let secrets = w.list("Secret?labelSelector=owner=helm,name=web");
    secrets.iter().map(|secret| format!("{} {}", label(secret, "version"), label(secret, "status"))).collect()
}

pub fn job(name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    object("batch/v1", "Job", name, json!({"template": {"spec": pod}}))
}

pub fn hook(name: &str, events: &str) -> Value {
    with_annotation(job(name), "helm.sh/hook", events)
}

pub fn add_hook(w: &World, name: &str, events: &str) {
    template(w, name, hook(name, events));
}

pub fn jobs(w: &World) -> Vec<String> {
    w.list("Job").iter().map(|job| job["metadata"]["name"].as_str().unwrap().into()).collect()
}

fn is_running(job: &Value) -> bool {
    job["status"]["startTime"].is_null() && job["metadata"]["deletionTimestamp"].is_null()
}

/// Waits for a Job of this name that has not ended.
#[track_caller]
pub fn wait_running(w: &World, name: &str) -> Value {
    w.wait(&format!("Job/{name}"), is_running)
}

#[track_caller]
pub fn complete(w: &World, name: &str) -> Value {
    wait_running(w, name);
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let status = json!({"startTime": TIME, "completionTime": TIME, "succeeded": 1, "conditions": conditions});
    w.set_status(&format!("Job/{name}"), status)
}

#[track_caller]
pub fn fail(w: &World, name: &str) -> Value {
    wait_running(w, name);
    let conditions = ["FailureTarget", "Failed"].map(|name| json!({"type": name, "status": "True"}));
    w.set_status(&format!("Job/{name}"), json!({"startTime": TIME, "conditions": conditions}))
}

/// Runs a command that must succeed, and completes each Job that appears meanwhile. Only one may run at a time.
/// Gives their names, or their `generateName`s, in order.
#[track_caller]
pub fn hooks_run_by(w: &World, mut command: Command) -> Vec<String> {
    let (process, mut ran) = (Process::spawn(&mut command), Vec::new());
    wait_for("the command to end", || {
        let has_ended = process.code().is_some();
        let running: Vec<_> = w.list("Job").into_iter().filter(is_running).collect();
        assert!(running.len() <= 1, "several Jobs run at once, after {ran:?}: {:?}", jobs(w));
        if let Some(job) = running.first() {
            let name = job["metadata"]["name"].as_str().unwrap();
            assert!(!has_ended, "the command did not wait for the Job {name}:\n{}", process.wait().text());
            complete(w, name);
            ran.push(job["metadata"]["generateName"].as_str().unwrap_or(name).to_owned());
        }
        if has_ended { Ok(()) } else { Err(format!("it has run {ran:?}\n{}", process.logs())) }
    });
    process.wait().ok();
    ran
}

#[track_caller]
pub fn hooks_of_sync(w: &World) -> Vec<String> {
    hooks_run_by(w, w.sourced(&["sync"]))
}

#[track_caller]
pub fn sync_without_hooks(w: &World) {
    assert_eq!(hooks_of_sync(w), [""; 0]);
}
