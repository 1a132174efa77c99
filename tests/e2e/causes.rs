//! A record's message says why a workload is unhealthy. The controllers are real, and the tests play the kubelet.

use crate::harness::*;

const WEB: &str = "manifestsync.web";
const PULL: &str = "container api: ImagePullBackOff: Back-off pulling image \"broken\"";

fn template(name: &str, image: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "api", "image": image}]}})
}

fn workload(kind: &str, name: &str, image: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, image)});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn write(w: &World, folder: &str, object: &Value) {
    w.repo.write(&format!("{folder}/{}.json", object["metadata"]["name"].as_str().unwrap()), object.to_string());
}

/// The id of the Pod of `app` that has this image.
#[track_caller]
fn pod(w: &World, app: &str, image: &str) -> String {
    let is_it = |pod: &Value| pod["metadata"]["labels"]["app"] == app && pod["spec"]["containers"][0]["image"] == image;
    let found = wait_for(&format!("a Pod of {app}"), || w.list("Pod").into_iter().find(is_it));
    format!("Pod/{}", found["metadata"]["name"].as_str().unwrap())
}

fn container(state: Value, last: Value) -> Value {
    let container = json!({"name": "api", "image": "a", "imageID": "", "state": state, "lastState": last});
    json!({"containerStatuses": [container]})
}

fn failing_pull() -> Value {
    let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image \"broken\""});
    container(json!({"waiting": waiting}), json!({}))
}

fn set_ready(w: &World, pod: &str) {
    w.set_status(pod, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
}

fn message(record: &Value) -> &str {
    condition(record, "Ready")["message"].as_str().unwrap_or_default()
}

#[track_caller]
fn wait_message(w: &World, record: &str, parts: &[&str]) -> Value {
    w.wait(&w.record_id(record), |record| parts.iter().all(|part| message(record).contains(part)))
}

/// The reads of Pods and ReplicaSets, apart from the first sync's one survey of every kind's metadata.
fn looks(w: &World) -> Vec<Request> {
    let is_look = |it: &Request| ["pods", "replicasets"].contains(&&*it.resource) && it.uri.contains("/namespaces/");
    w.requests().into_iter().filter(is_look).collect()
}

#[test]
fn stuck_workloads_are_named_with_their_causes_and_healthy_ones_cost_no_read_of_a_pod() {
    let cluster = Cluster::new().with_these_controllers("deployment,replicaset,statefulset");
    let (w, calm) = (World::on(&cluster), World::on(&cluster));
    for world in [&w, &calm] {
        // It runs already, so its first rollout cannot be slow.
        world.apply(workload("Deployment", "a", "good"));
        set_ready(world, &pod(world, "a", "good"));
        world.wait("Deployment/a", |it| condition(it, "Progressing")["reason"] == "NewReplicaSetAvailable");
        write(world, "app", &workload("Deployment", "a", "good"));
        world.repo.write("sync.yaml", manifest_sync("web", "app")).commit();
    }
    let _calm_daemon = calm.daemon();

    let strict = format!("{}-strict", w.name);
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    w.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": strict, "labels": labels}}));
    for name in ["a", "b", "c", "d", "e", "f"] {
        write(&w, "app", &workload("Deployment", name, "broken"));
    }
    write(&w, "strict", &workload("Deployment", "refused", "a"));
    write(&w, "strict", &workload("StatefulSet", "db", "a"));
    w.repo.write("strict.yaml", manifest_sync("strict", "strict").replace("$NAME", &strict)).commit();
    let _daemon = w.daemon();
    w.set_status(&pod(&w, "a", "broken"), failing_pull());
    let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"}});
    let backing_off = json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 40s"}});
    w.set_status(&pod(&w, "b", "broken"), container(backing_off, killed));
    let full = "0/3 nodes are available: 3 Insufficient cpu.";
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": full});
    w.set_status(&pod(&w, "c", "broken"), json!({"conditions": [unscheduled]}));

    let lines = [
        format!("a: {PULL}"),
        "b: container api: exited with code 137 (OOMKilled), and is in CrashLoopBackOff".into(),
        "c: Unschedulable: 0/3 nodes are available: 3 Insufficient cpu".into(),
        "d: 0 of 1 pods are available".into(),
        "e: 0 of 1 pods are available".into(),
    ];
    let expected = lines.map(|line| format!("Deployment/{}/{line}\n", w.name)).concat() + "and 1 more";
    let record = w.wait(&w.record_id(WEB), |record| message(record) == expected);
    let ids = ["a", "b", "c", "d", "e", "f"].map(|name| format!("Deployment/{}/{name}", w.name));
    assert_eq!(record["status"]["clusters"][0]["unhealthy"], json!(ids));
    assert_eq!(record["status"]["clusters"][0]["isStuck"], true);
    assert_eq!(condition(&record, "Ready")["reason"], "Progressing");
    assert_eq!(w.field("Deployment/a", "/status/availableReplicas"), 1, "the old Pod still runs");
    let refusals = ["refused", "db"].map(|name| format!("{strict}/{name}: FailedCreate: violates PodSecurity"));
    wait_message(&w, "manifestsync.strict", &[&refusals[0], &refusals[1]]);

    for name in ["a", "b", "c", "d", "e", "f"] {
        set_ready(&w, &pod(&w, name, "broken"));
    }
    let record = w.wait_condition(WEB, "Ready", "True");
    assert_eq!(record["status"]["clusters"][0]["unhealthy"], Value::Null);
    calm.wait_condition(WEB, "Ready", "True");
    assert!(!looks(&w).is_empty());
    assert!(looks(&calm).is_empty(), "{:?}", looks(&calm));
}

#[test]
fn a_failed_hook_ends_a_sync_with_its_cause_if_the_account_may_read_pods() {
    let w = World::new();
    let allow = |resources: &[&str]| {
        let rule = json!({"apiGroups": ["", "batch"], "resources": resources, "verbs": ["*"]});
        let rbac = "rbac.authorization.k8s.io/v1";
        w.apply(json!({"apiVersion": rbac, "kind": "Role", "metadata": {"name": "deployer"}, "rules": [rule]}));
        w.apply(json!({
            "apiVersion": rbac, "kind": "RoleBinding", "metadata": {"name": "deployer"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "deployer"},
            "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": w.name}],
        }));
    };
    allow(&["jobs", "configmaps"]);
    let mut template = template("migrate", "a");
    template["spec"]["restartPolicy"] = "Never".into();
    let metadata = json!({"name": "migrate", "annotations": {"argocd.argoproj.io/hook": "PreSync"}});
    write(
        &w,
        "app",
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}),
    );
    w.repo.write("sync.yaml", manifest_sync("web", "app") + "  serviceAccount: $NAME/deployer\n");
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    let sync = Process::spawn(&mut w.sourced(&["sync", "--wait"]));

    let job = w.wait("Job/migrate", |_| true);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "migrate", "uid": job["metadata"]["uid"]});
    let labels = &job["spec"]["template"]["metadata"]["labels"];
    let metadata = json!({"name": "migrate-x7k2p", "labels": labels, "ownerReferences": [owner]});
    w.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}));
    let mut status = container(json!({"terminated": {"exitCode": 3, "message": "hunter2"}}), json!({}));
    status["phase"] = "Failed".into();
    w.set_status("Pod/migrate-x7k2p", status);
    let failed = |name| json!({"type": name, "status": "True", "reason": "BackoffLimitExceeded"});
    let conditions = [failed("FailureTarget"), failed("Failed")];
    w.set_status("Job/migrate", json!({"startTime": "2026-01-01T00:00:00Z", "conditions": conditions}));
    sync.wait().exits(1).says(&["BackoffLimitExceeded; to run it again"]).never_says("forbidden");

    allow(&["jobs", "configmaps", "pods"]);
    let cause = "migrate: BackoffLimitExceeded: container api: exited with code 3; to run it again";
    // The server takes a moment to learn of the new right.
    wait_for("the cause", || w.sync_with(&["--wait"]).exits(1).never_says("hunter2").text().contains(cause));
    assert!(w.events(&format!("{}.{WEB}", w.name)).iter().any(|event| event.to_string().contains(cause)));
}

#[test]
fn a_bare_pod_and_the_members_of_a_replica_set_give_causes_until_they_recover() {
    let w = World::new();
    let mut spec = template("bare", "a")["spec"].clone();
    spec["nodeName"] = "elsewhere".into();
    write(&w, "app", &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": spec}));
    let mut set = workload("ReplicaSet", "set", "broken");
    set["apiVersion"] = "towline.dev/v1alpha1".into();
    set["metadata"]["namespace"] = "$NAME".into();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("set.yaml", set.to_string()).commit();
    let _daemon = w.daemon_with(&["--interval", "200ms"]);

    let member = pod(&w, "set", "broken");
    w.set_status(&member, failing_pull());
    let uid = w.wait("Pod/bare", |_| true)["metadata"]["uid"].clone();
    let mount = "MountVolume.SetUp failed for volume \"tls\" : secret \"tls\" not found";
    w.apply(json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "mount"}, "type": "Warning", "reason": "FailedMount",
        "message": mount, "involvedObject": {"kind": "Pod", "namespace": w.name, "name": "bare", "uid": uid},
    }));
    let set = format!("replicaset.{}.set", w.name);
    wait_message(&w, &set, &[&format!("0 of 1 members are ready: {PULL}")]);
    wait_message(&w, WEB, &[&format!("bare: FailedMount: {mount}")]);

    for (pod, record) in [("Pod/bare", WEB), (&member, &set)] {
        set_ready(&w, pod);
        w.wait_condition(record, "Ready", "True");
    }
    w.repo.wait_polls(2);
    let before = looks(&w).len();
    w.repo.wait_polls(12);
    assert_eq!(looks(&w).len(), before);
}

#[test]
fn a_record_does_not_quote_the_decrypted_values_of_an_object_that_it_only_checks() {
    let w = World::new();
    let metadata = |name| json!({"name": name, "annotations": {"towline.dev/decrypted": "true"}});
    for name in ["pulling", "pending"] {
        let spec = &template(name, "hunter2")["spec"];
        w.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(name), "spec": spec}));
    }
    let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image \"hunter2\""});
    w.set_status("Pod/pulling", container(json!({"waiting": waiting}), json!({})));
    let unscheduled =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no claim hunter2"});
    w.set_status("Pod/pending", json!({"conditions": [unscheduled]}));
    let checks = ["pulling", "pending"].map(|name| json!({"kind": "Pod", "name": name, "namespace": w.name}));
    w.repo.write("sync.yaml", format!("{}  healthChecks: {}\n", manifest_sync("web", "app"), json!(checks)));
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    let _daemon = w.daemon();
    w.wait(&w.record_id(WEB), |record| {
        assert!(!record.to_string().contains("hunter2"), "{record}");
        ["pulling: container api: ImagePullBackOff", "pending: Unschedulable"]
            .iter()
            .all(|it| message(record).contains(it))
    });
}
