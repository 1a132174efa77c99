//! A ReplicaSet keeps its number of members, and touches nothing else.

mod changing;
mod ending;

use crate::harness::*;

const RUNNER: &str = "replicaset.$NAME.runner";
const VMI: &str = "VirtualMachineInstance";

/// It ends inside `spec`, so fields can be appended.
fn runners(replicas: usize) -> String {
    format!(
        "apiVersion: towline.dev/v1alpha1\nkind: ReplicaSet\nmetadata: {{name: runner, namespace: $NAME}}\nspec:\n  \
         replicas: {replicas}\n  selector: {{matchLabels: {{app: runner}}}}\n  template:\n    \
         metadata: {{labels: {{app: runner}}}}\n    spec: {{containers: [{{name: main, image: one}}]}}\n"
    )
}

fn world(document: &str) -> World {
    let w = World::new();
    w.repo.write("set.yaml", document).commit();
    w
}

fn record(w: &World) -> String {
    RUNNER.replace("$NAME", &w.name)
}

fn push(w: &World, daemon: &Daemon, document: &str) {
    let revision = w.repo.write("set.yaml", document).commit();
    daemon.hup();
    w.wait_revision(&revision);
}

fn ids(w: &World, kind: &str) -> Vec<String> {
    w.list(kind).iter().map(|object| format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap())).collect()
}

#[track_caller]
fn wait_ids(w: &World, kind: &str, count: usize, without: &[String]) -> Vec<String> {
    wait_for(&format!("{count} of {kind}, without {without:?}"), || match ids(w, kind) {
        ids if ids.len() == count && !ids.iter().any(|id| without.contains(id)) => Ok(ids),
        ids => Err(format!("there are {ids:?}")),
    })
}

#[track_caller]
fn wait_status(w: &World, field: &str, value: usize) -> Value {
    w.wait(&w.record_id(&record(w)), |record| record["status"][field] == value)
}

fn set_ready(w: &World, id: &str, ready: &str) {
    w.set_status(id, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}));
}

fn writes(w: &World, verb: &str) -> usize {
    w.writes().iter().filter(|request| request.resource == "pods" && request.verb == verb).count()
}

#[track_caller]
fn wait_event(w: &World, reason: &str) -> Value {
    let name = format!("{}.{}", w.name, record(w));
    wait_for(reason, || w.events(&name).into_iter().find(|event| event["reason"] == reason))
}

fn pod(w: &World, name: &str, mut metadata: Value) -> Value {
    metadata["name"] = name.into();
    let spec = json!({"containers": [{"name": "main", "image": "theirs"}]});
    w.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

#[test]
fn members_are_made_from_the_template_and_counted_until_ready() {
    let w = world(&runners(3));
    let _daemon = w.daemon();
    let pods = wait_ids(&w, "Pod", 3, &[]);
    let (made, status) = (w.object(&pods[0])["metadata"].clone(), wait_status(&w, "replicas", 3));
    assert_eq!((&made["generateName"], &made["labels"]), (&json!("runner-"), &json!({"app": "runner"})));
    let owners = &made["ownerReferences"];
    assert_eq!((&owners[0]["uid"], &owners[0]["controller"]), (&status["metadata"]["uid"], &json!(true)));
    assert_eq!(owners[1]["uid"], w.field(&format!("Namespace/{}", w.name), "/metadata/uid"));
    assert_eq!(condition(&status, "Ready")["status"], "False");

    for id in pods.iter() {
        set_ready(&w, id, "True");
    }
    let status = &w.wait_condition(&record(&w), "Ready", "True")["status"];
    let fields = ["replicas", "readyReplicas", "updatedReplicas", "labelSelector"].map(|field| &status[field]);
    assert_eq!(json!(fields), json!([3, 3, 3, "app=runner"]));
    wait_event(&w, "SuccessfulCreate");
    assert_eq!(writes(&w, "create"), 3);
}

#[test]
fn sync_creates_the_namespace_and_a_second_one_writes_nothing() {
    let named = runners(2).replace("$NAME", "$NAME-new").replace("{labels", "{name: job, generateName: x-, labels");
    let w = world(&named);
    w.sync().ok();
    let pods = w.list(&format!("Pod/{}-new", w.name));
    assert_eq!(pods.iter().map(|pod| &pod["metadata"]["generateName"]).collect::<Vec<_>>(), ["job-", "job-"]);
    w.sync().ok();
    assert_eq!(["create", "patch", "delete"].map(|verb| writes(&w, verb)), [2, 0, 0]);
}

#[test]
fn the_example_yields_three_runners() {
    let w = world(&include_str!("../../examples/runners.yaml").replace("namespace: ci", "namespace: $NAME"));
    w.sync().ok();
    assert_eq!(ids(&w, "Pod").len(), 3);
}

#[test]
fn a_bad_document_or_a_misspelt_template_changes_nothing() {
    let w = world(&runners(2));
    w.sync().ok();
    let pods = ids(&w, "Pod");
    w.repo.write("set.yaml", runners(1).replace("matchLabels: {app: runner", "matchLabels: {app: x")).commit();
    w.sync().exits(1).says(&["set.yaml:6:", "does not match"]);
    w.repo.write("set.yaml", runners(200).replace("image: one", "image: one, comand: [a]")).commit();
    w.sync().exits(1).says(&["unknown field", "comand"]);
    assert_eq!(ids(&w, "Pod"), pods);
    assert!(writes(&w, "create") < 10);
}

#[test]
fn strays_are_adopted_leavers_released_and_others_never_touched() {
    let (w, labels) = (world(&runners(2)), json!({"app": "runner"}));
    let boss = w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "boss"}}));
    let owner = |controller: bool| json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "boss", "uid": boss["metadata"]["uid"], "controller": controller}]);
    pod(&w, "stray", json!({"labels": labels, "ownerReferences": owner(false)}));
    let others = [
        pod(&w, "taken", json!({"labels": labels, "ownerReferences": owner(true)})),
        pod(&w, "synced", json!({"labels": {"app": "runner", "towline.dev/owner": "another"}})),
        pod(&w, "unrelated", json!({})),
    ];
    w.sync().ok();
    assert_eq!(w.field("Pod/stray", "/metadata/ownerReferences/1/kind"), "SyncRecord");
    assert_eq!(writes(&w, "create"), 1);

    w.patch("Pod/stray", json!({"metadata": {"labels": {"app": "debugging"}}}));
    w.sync().ok();
    assert_eq!((w.field("Pod/stray", "/metadata/ownerReferences"), writes(&w, "create")), (owner(false), 2));
    w.repo.write("set.yaml", runners(0)).commit();
    w.sync().ok();
    assert_eq!(ids(&w, "Pod"), ["Pod/stray", "Pod/synced", "Pod/taken", "Pod/unrelated"]);
    for other in others {
        assert_eq!(w.object(&format!("Pod/{}", other["metadata"]["name"].as_str().unwrap())), other);
    }
}

#[test]
fn finished_and_terminating_members_are_replaced() {
    let w = world(&runners(3));
    let _daemon = w.daemon();
    let pods = wait_ids(&w, "Pod", 3, &[]);
    w.set_status(&pods[0], json!({"phase": "Succeeded"}));
    w.set_status(&pods[1], json!({"phase": "Failed"}));
    w.patch(&pods[2], json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    w.delete(&pods[2]);
    assert!(wait_ids(&w, "Pod", 4, &pods[..2]).contains(&pods[2]));
    wait_event(&w, "SuccessfulDelete");
    assert_eq!(writes(&w, "create"), 6);
}

#[test]
fn members_that_keep_failing_are_replaced_with_backoff() {
    let w = world(&runners(1));
    let _daemon = w.daemon();
    wait_for("the record to tell of the backoff", || {
        let fail = json!({"status": {"phase": "Failed"}});
        for id in ids(&w, "Pod") {
            // It may have failed and been deleted by now.
            w.call(reqwest::Method::PATCH, &format!("{}/status", w.path(&id)), "merge-patch+json", &fail).unwrap();
        }
        w.get(&w.record_id(&record(&w))).is_some_and(|record| record["status"].to_string().contains("keep failing"))
    });
    assert!(writes(&w, "create") <= 5);
}

#[test]
fn scaling_down_takes_pending_then_unready_then_newest() {
    let w = world(&runners(1));
    w.sync().ok();
    let oldest = ids(&w, "Pod");
    w.repo.write("set.yaml", runners(4)).commit();
    let daemon = w.daemon();
    let young: Vec<_> = wait_ids(&w, "Pod", 4, &[]).into_iter().filter(|id| *id != oldest[0]).collect();
    for (id, ready) in [(&young[1], "False"), (&young[2], "True"), (&oldest[0], "True")] {
        set_ready(&w, id, ready);
    }
    wait_status(&w, "readyReplicas", 2);
    for left in [3, 2, 1] {
        push(&w, &daemon, &runners(left));
        wait_ids(&w, "Pod", left, &young[..4 - left]);
    }
}

#[test]
fn a_quota_is_a_replica_failure_until_it_is_raised() {
    let w = world(&runners(5));
    let quota = |pods: &str| {
        w.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"pods": pods}}}));
        w.wait("ResourceQuota/few", |quota| quota["status"]["hard"]["pods"] == pods);
    };
    quota("2");
    let _daemon = w.daemon();
    let failing = w.wait_condition(&record(&w), "ReplicaFailure", "True");
    assert_eq!(condition(&failing, "ReplicaFailure")["reason"], "FailedCreate");
    assert_eq!(condition(&failing, "Synced")["status"], "False");
    assert_contains(wait_event(&w, "FailedCreate")["message"].as_str().unwrap(), &["exceeded quota"]);
    quota("9");
    wait_ids(&w, "Pod", 5, &[]);
    assert_ne!(condition(&w.wait_condition(&record(&w), "Synced", "True"), "ReplicaFailure")["status"], "True");
}

#[test]
fn while_paused_nothing_is_created_or_deleted_and_status_stays_current() {
    let w = world(&runners(3));
    let daemon = w.daemon();
    let pods = wait_ids(&w, "Pod", 3, &[]);
    push(&w, &daemon, &(runners(3) + "  paused: true\n"));
    wait_event(&w, "SuccessfulPaused");
    w.delete(&pods[0]);
    w.set_status(&pods[1], json!({"phase": "Failed"}));
    wait_status(&w, "replicas", 1);
    set_ready(&w, &pods[2], "True");
    wait_status(&w, "readyReplicas", 1);
    assert_eq!((writes(&w, "create"), writes(&w, "delete")), (3, 0));
    push(&w, &daemon, &runners(3));
    wait_event(&w, "SuccessfulResumed");
    wait_ids(&w, "Pod", 3, &pods[..2]);
}

#[test]
fn a_new_template_reaches_old_members_only_by_a_rolling_update() {
    let w = world(&runners(3));
    let daemon = w.daemon();
    let old = wait_ids(&w, "Pod", 3, &[]);
    for id in old.iter() {
        set_ready(&w, id, "True");
    }
    wait_status(&w, "readyReplicas", 3);
    let changed = runners(3).replace("image: one", "image: two");
    push(&w, &daemon, &changed);
    wait_status(&w, "updatedReplicas", 0);
    w.wait_condition(&record(&w), "Ready", "True");
    assert_eq!(ids(&w, "Pod"), old);

    push(&w, &daemon, &(changed + "  rollingUpdate: {maxUnavailable: 1}\n"));
    for updated in 1..=3 {
        wait_status(&w, "updatedReplicas", updated);
        assert_eq!(writes(&w, "delete"), updated);
        let fresh = ids(&w, "Pod").into_iter().find(|id| w.field(id, "/status/phase") == "Pending").unwrap();
        assert_eq!(w.field(&fresh, "/spec/containers/0/image"), "two");
        set_ready(&w, &fresh, "True");
    }
    wait_status(&w, "readyReplicas", 3);
}

#[test]
fn a_restart_halfway_does_not_overshoot() {
    let w = world(&runners(150));
    let daemon = w.daemon();
    wait_for("some members", || w.list("Pod").len() >= 20);
    daemon.kill();
    w.sync().ok();
    assert_eq!((w.list("Pod").len(), writes(&w, "delete")), (150, 0));
    assert!(w.events(&format!("{}.{}", w.name, record(&w))).len() < 30);
}

/// On a cluster of its own, since KubeVirt's group cannot hold the test's name.
#[test]
fn virtual_machines_wait_for_their_crd_and_can_take_over_from_pods() {
    let w = World::on(&Cluster::new());
    let machines = |replicas| {
        runners(replicas)
            .replace("template:\n", &format!("template:\n    apiVersion: kubevirt.io/v1\n    kind: {VMI}\n"))
            .replace("containers: [{name: main, image: one}]", "domain: {devices: {}}")
    };
    w.repo.write("set.yaml", runners(1)).commit();
    w.sync().ok();
    w.repo.write("set.yaml", machines(2) + "  rollingUpdate: {}\n").commit();
    let daemon = w.daemon();
    let waiting = w.wait_condition(&record(&w), "ReplicaFailure", "True");
    assert_contains(&waiting["status"].to_string(), &["install KubeVirt"]);
    assert_eq!(ids(&w, "Pod").len(), 1);

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    w.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "virtualmachineinstances.kubevirt.io"},
        "spec": {
            "group": "kubevirt.io", "scope": "Namespaced", "names": {"kind": VMI, "plural": "virtualmachineinstances"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    wait_ids(&w, "Pod", 0, &[]);
    let first = wait_ids(&w, VMI, 2, &[]);
    w.patch(&first[0], json!({"status": {"phase": "Failed"}}));
    for id in wait_ids(&w, VMI, 2, &first[..1]) {
        w.patch(&id, json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}));
    }
    w.wait_condition(&record(&w), "Ready", "True");

    daemon.term();
    w.repo.remove("set.yaml").write("other.yaml", runners(0).replace("runner", "other")).commit();
    w.sync().ok();
    assert_eq!(ids(&w, VMI), [""; 0]);
}
