//! Manifests and steps that several files of tests share.

use crate::harness::*;

pub const RECORDS_CRD: &str = "CustomResourceDefinition/syncrecords.towline.dev";

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn with_annotation(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

pub fn settings(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

pub fn workload(name: &str) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "one"}]}});
    object("apps/v1", "Deployment", name, json!({"selector": {"matchLabels": labels}, "template": template}))
}

/// The server refuses it, whatever else exists.
pub fn refused(name: &str) -> Value {
    object("v1", "Service", name, json!({"ports": [{"port": 0}]}))
}

pub fn file(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// Says that the Deployment's newest version has one pod, which is ready or not.
pub fn set_rolled_out(w: &World, name: &str, is_ready: bool) {
    let id = format!("Deployment/{name}");
    let ready = u8::from(is_ready);
    let status = json!({
        "observedGeneration": w.wait(&id, |_| true)["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready,
        "conditions": [
            {"type": "Available", "status": "True"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    });
    w.set_status(&id, status);
}

/// Runs a command on one of the test's records, such as `manifestsync.web`.
#[track_caller]
pub fn on_record(w: &World, command: &str, record: &str, flags: &[&str]) -> Run {
    Run::of(w.command(&[command, &format!("{}.{record}", w.name)]).args(flags))
}

#[track_caller]
pub fn wait_says(w: &World, record: &str, part: &str) -> Value {
    w.wait(&w.record_id(record), |record| record["status"].to_string().contains(part))
}

/// Commits the work tree, and waits until the daemon has read that.
#[track_caller]
pub fn push(w: &World, daemon: &Daemon) -> String {
    let commit = w.repo.commit();
    daemon.hup();
    w.wait_revision(&commit);
    commit
}

/// A daemon whose polls can serve as a clock.
pub fn polling_daemon(w: &World) -> Daemon {
    w.daemon_with(&["--interval", "100ms"])
}

/// It is asked about each ConfigMap that is created with the label `hook: $NAME`.
pub fn add_webhook(w: &World, port: u16) -> String {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    let webhook = json!({
        "name": "hook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/")},
        "objectSelector": {"matchLabels": {"hook": w.name}}, "rules": [rule],
    });
    let kind = "ValidatingWebhookConfiguration";
    let metadata = json!({"name": w.name});
    w.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [webhook]}));
    let path = format!("{}?dryRun=All&timeout=1s", w.path("ConfigMap/x").trim_end_matches("/x"));
    let probe = json!({"metadata": {"name": "probe", "labels": {"hook": w.name}}});
    // At its time limit the server may also cut the connection.
    wait_for("the webhook to be called", || {
        !matches!(w.call(reqwest::Method::POST, &path, "json", &probe), Ok((201, _)))
    });
    format!("{kind}/{}", w.name)
}

pub fn hooked(name: &str) -> Value {
    let mut object = settings(name, "1");
    object["metadata"]["labels"] = json!({"hook": "$NAME"});
    object
}
