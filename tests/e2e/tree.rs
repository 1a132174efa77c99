//! `towline status RECORD` shows the document's objects down to their Pods, and why they do not run.

use std::net::TcpListener;

use reqwest::Method;

use crate::fleet::{self, edges, fleet_of};
use crate::harness::*;

fn workload(kind: &str, name: &str, namespace: &str, replicas: usize) -> String {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "x:1"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let metadata = json!({"name": name, "namespace": namespace});
    format!("---\n{}\n", json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}))
}

/// Plays the kubelet, once the app has this many Pods.
fn set_pods(w: &World, app: &str, count: usize, status: Value) {
    let list = || w.list(&format!("Pod?labelSelector=app={app}"));
    for pod in wait_for("the Pods", || Some(list()).filter(|pods| pods.len() == count)) {
        w.set_status(&format!("Pod/{}", pod["metadata"]["name"].as_str().unwrap()), status.clone());
    }
}

fn waiting(reason: &str, last: Value) -> Value {
    let state = json!({"waiting": {"reason": reason}});
    json!({"containerStatuses": [{"name": "main", "image": "x:1", "ready": false, "state": state, "lastState": last}]})
}

/// The output from the first tree on, once it has all of `parts`.
#[track_caller]
fn wait_tree(w: &World, args: &[&str], parts: &[&str]) -> String {
    wait_for("the tree", || {
        let text = w.towline(&[&["status"], args].concat()).ok().text();
        let tree = text.split_once("Objects on ").map_or("", |(_, tree)| tree);
        if parts.iter().all(|part| tree.contains(part)) { Ok(tree.to_owned()) } else { Err(text) }
    })
}

#[test]
fn status_shows_each_cause_at_its_pod_with_the_rights_of_the_user() {
    let w = World::on(&Cluster::new().with_these_controllers("deployment,replicaset,statefulset"));
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    w.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}}));
    let mut all = ["pull", "crash", "big"].map(|name| workload("Deployment", name, "$NAME", 1)).concat();
    all += &workload("Deployment", "fine", "$NAME", 2);
    all += &workload("Deployment", "root", "strict", 1);
    all += &workload("StatefulSet", "db", "strict", 1);
    all += "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {a: hunter2}}\n";
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/all.yaml", all).commit();
    let daemon = w.daemon();

    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"});
    set_pods(&w, "big", 1, json!({"conditions": [unschedulable]}));
    set_pods(&w, "pull", 1, waiting("ImagePullBackOff", json!({})));
    set_pods(
        &w,
        "crash",
        1,
        waiting("CrashLoopBackOff", json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}})),
    );
    set_pods(&w, "fine", 2, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
    let causes = [
        "container main: exited with code 137 (OOMKilled)",
        "container main: ImagePullBackOff: Back-off pulling image \"x:1\"",
        "Unschedulable: no cpu",
    ];
    let refusals = [
        "StatefulSet/strict/db: progressing, 0 of 1 pods are created\n      FailedCreate: violates PodSecurity",
        ": progressing\n        FailedCreate: violates PodSecurity",
    ];
    let fine = format!("Deployment/{}/fine: ready, 2 healthy Pods\n  Secret/{0}/login: ready\n", w.name);
    let tree = wait_tree(&w, &["web"], &[&causes[..], &refusals, &[&fine]].concat());
    assert!(tree.starts_with(&format!("home:\n  Deployment/{}/crash: progressing", w.name)), "{tree}");
    assert!(causes.iter().all(|cause| tree.matches(cause).count() == 1) && !tree.contains("Not shown"), "{tree}");
    w.wait(&w.record_id("manifestsync.web"), |record| {
        record["status"]["clusters"][0]["unhealthy"].to_string().contains("/crash")
    });
    drop(daemon);

    // Someone who may read the records, and the workloads of one namespace.
    w.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "viewer"}}));
    let subject = format!("--serviceaccount={}:viewer", w.name);
    for command in [
        "clusterrole records --verb=list --resource=syncrecords".into(),
        format!("clusterrolebinding records --clusterrole=records {subject}"),
        format!("-n {} role view --verb=list --resource=deployments,replicasets,pods", w.name),
        format!("-n {} rolebinding view --role=view {subject}", w.name),
    ] {
        w.cluster.kubectl(&["create"].into_iter().chain(command.split(' ')).collect::<Vec<_>>()).ok();
    }
    let token =
        w.must(Method::POST, &format!("{}/token", w.path("ServiceAccount/viewer")), "json", &json!({"spec": {}}));
    let kubeconfig = w.cluster.kubeconfig(token["status"]["token"].as_str().unwrap());
    let gaps =
        ["Not shown: cannot list deployments, secrets, statefulsets in all namespaces: forbidden; looked only in"];
    let tree = wait_tree(&w, &["web", "--kubeconfig", kubeconfig.to_str().unwrap()], &[&causes[..], &gaps].concat());
    assert!(!tree.contains("login") && !tree.contains("PodSecurity"), "{tree}");
}

#[test]
fn another_cluster_is_reached_by_a_context_or_the_config_and_its_failure_is_a_line() {
    let (w, ..) = fleet_of(edges());
    fleet::commit(&w, "  clusters: {matchLabels: {site: milan}}\n", "1");
    w.sync().ok();
    let web = format!("{}.manifestsync.web", w.name);
    let found = format!("Objects on a:\n  ConfigMap/{}/a: ready\n", w.name);
    w.towline(&["status", &web]).ok().says(&["Not shown: add a context `a` to your kubeconfig, or give a --config"]);
    w.towline(&["status", &web, "--config", "config.yaml"]).ok().says(&[&found]);
    w.towline(&["status", &web, "--config", "none.yaml"]).ok().says(&["Not shown: none.yaml"]);
    w.towline(&["status", &web, "--cluster", "b"]).ok().says(&["does not go to a cluster `b`"]);

    let read = |path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let server_of = |cluster: &Cluster| read(cluster.kubeconfig(&w.user))["clusters"][0]["cluster"].take();
    let with_context = |server: Value| {
        let mut config = read(w.kubeconfig.clone());
        config["clusters"].as_array_mut().unwrap().push(json!({"name": "a", "cluster": server}));
        let context = json!({"name": "a", "context": {"cluster": "a", "user": "test"}});
        config["contexts"].as_array_mut().unwrap().push(context);
        w.write("mine", &config.to_string());
        w.towline(&["status", &web, "--kubeconfig", "mine"]).ok()
    };
    with_context(server_of(&edges()[0])).says(&[&found]);
    with_context(server_of(&edges()[1])).says(&["None was found; check that your kubeconfig leads to a."]);
    with_context(server_of(&w.cluster)).says(&["leads to the home cluster"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = server_of(&w.cluster);
    server["server"] = format!("https://{}", silent.local_addr().unwrap()).into();
    with_context(server).says(&["Ready=True", "Not shown: ", " 4 s"]);
}

#[test]
fn members_nodes_and_held_objects_are_shown() {
    let w = World::new();
    let node = format!("{}-edge", w.name);
    w.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": {&w.name: "milan"}}}));
    let documents = "\
        {apiVersion: towline.dev/v1alpha1, kind: NodePool, metadata: {name: milan}, spec: {nodeLabel: $NAME}}\n---\n\
        {apiVersion: towline.dev/v1alpha1, kind: ReplicaSet, metadata: {name: runner, namespace: $NAME}, spec: {\
          selector: {matchLabels: {app: runner}}, template: {\
            metadata: {labels: {app: runner}}, spec: {containers: [{name: main, image: x}]}}}}\n---\n";
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {\
                 accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    w.repo.write("sync.yaml", documents.to_owned() + &manifest_sync("web", "app"));
    w.repo.write("app/a.yaml", config_map("a", "1")).write("app/claim.yaml", claim).commit();
    let daemon = w.daemon();
    let record = |name: &str| format!("{}.{name}", w.name).replace("$NAME", &w.name);

    set_pods(&w, "runner", 1, waiting("ImagePullBackOff", json!({})));
    wait_tree(&w, &[&record("replicaset.$NAME.runner")], &["/runner-", "container main: ImagePullBackOff"]);
    wait_tree(&w, &[&record("nodepool.milan")], &[&format!("Node/{node}: progressing, it has not reported")]);
    w.wait_condition("manifestsync.web", "Synced", "True");
    w.repo.write("app/claim.yaml", "").commit();
    daemon.hup();
    wait_tree(&w, &[&record("manifestsync.web")], &["/data: held, not deleted, since", "/a: ready"]);
}
