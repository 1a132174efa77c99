//! A VirtualKubelet's objects on a real API server. Liqo does not run: the tests play its node.

use crate::harness::*;

const DEPLOYMENT: &str = "Deployment/virtual-kubelet";

/// It ends inside `spec`. The remote cluster is named after the test, and so are the node and the binding.
fn document(more_spec: &str) -> String {
    format!(
        "apiVersion: towline.dev/v1alpha1\nkind: VirtualKubelet\nmetadata: {{name: vk, namespace: $NAME}}\nspec:\n  \
         image: vk:1\n  homeCluster: {{id: 1a2b, name: rome}}\n  remoteCluster: {{id: 3c4d, name: $NAME}}\n{more_spec}"
    )
}

fn record(w: &World) -> String {
    format!("virtualkubelet.{}.vk", w.name)
}

fn binding(w: &World) -> String {
    format!("ClusterRoleBinding/liqo-virtual-kubelet-{}-20bb33", w.name)
}

fn make_available(w: &World) {
    let generation = w.wait(DEPLOYMENT, |_| true)["metadata"]["generation"].clone();
    let conditions = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]);
    let status = json!({
        "observedGeneration": generation, "conditions": conditions,
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    });
    w.set_status(DEPLOYMENT, status);
}

fn set_node(w: &World, name: &str, ready: &str) {
    w.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
    w.set_status(&format!("Node/{name}"), json!({"conditions": [{"type": "Ready", "status": ready}]}));
}

#[track_caller]
fn wait_unready(w: &World, why: &str) -> Value {
    w.wait(&w.record_id(&record(w)), |record| {
        let ready = condition(record, "Ready");
        ready["status"] == "False" && ready["message"].as_str().is_some_and(|message| message.contains(why))
    })
}

#[test]
fn it_is_ready_while_the_deployment_is_available_and_its_node_is_ready() {
    let w = World::new();
    let node = format!("liqo-{}", w.name);
    w.repo.write("vk.yaml", document("")).commit();
    let daemon = w.daemon();
    make_available(&w);
    assert_eq!(wait_unready(&w, "has not registered")["status"]["nodeName"], node);
    w.wait_condition(&record(&w), "Synced", "True");
    set_node(&w, &node, "True");
    w.wait_condition(&record(&w), "Ready", "True");
    set_node(&w, &node, "Unknown");
    wait_unready(&w, "is not Ready");
    set_node(&w, &node, "True");
    w.wait_condition(&record(&w), "Ready", "True");
    w.set_status(DEPLOYMENT, json!({"availableReplicas": 0, "readyReplicas": 0}));
    wait_unready(&w, "Deployment");
    make_available(&w);
    w.wait_condition(&record(&w), "Ready", "True");

    w.repo.write("vk.yaml", document("").replace("name: $NAME}", "name: $NAME-b}")).commit();
    daemon.hup();
    w.wait(DEPLOYMENT, |deployment| deployment["metadata"]["generation"] == 2);
    make_available(&w);
    assert_eq!(wait_unready(&w, "has not registered")["status"]["nodeName"], format!("{node}-b"));
    w.wait_gone(&binding(&w));
    set_node(&w, &format!("{node}-b"), "True");
    w.wait_condition(&record(&w), "Ready", "True");
    w.delete(&format!("Node/{node}-b"));
    wait_unready(&w, "has not registered");
    assert!(w.writes().iter().all(|request| request.resource != "nodes"));
}

#[test]
fn the_example_is_accepted_and_the_pod_restarts_only_with_cause() {
    let w = World::new();
    let example = include_str!("../../examples/virtual-kubelet.yaml");
    let example = example.replace("liqo-tenant-milan", "$NAME").replace("milan", "$NAME");
    w.repo.write("vk.yaml", &example).commit();
    w.sync().ok();
    let before = w.object(DEPLOYMENT);
    assert_eq!(before["spec"]["template"]["spec"]["containers"][0]["ports"][0]["containerPort"], 5872);

    w.repo
        .remove("vk.yaml")
        .write("moved.yaml", example.replace("{cpu: 250m", "{ephemeral-storage: 0, cpu: 250m"))
        .commit();
    w.sync().ok();
    assert_eq!(w.object(DEPLOYMENT), before);
    w.repo.write("moved.yaml", example + "  nodeExtraAnnotations: {a: 'b,c'}\n").commit();
    w.sync().exits(1).says(&["moved.yaml:", "`,` or `=`"]);
    assert_eq!(w.object(DEPLOYMENT), before);
}

#[test]
fn its_objects_are_mended_and_go_with_the_document_but_the_node_and_namespace_stay() {
    let w = World::new();
    let node = format!("liqo-{}", w.name);
    set_node(&w, &node, "True");
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1"));
    w.repo.write("vk.yaml", document("  metrics: {enabled: true, address: localhost}\n")).commit();
    let daemon = w.daemon();
    daemon.wait_log(&["WARN", "spec.metrics.address", "8080"]);
    w.wait_condition(&record(&w), "Synced", "True");
    let objects = [binding(&w), "ServiceAccount/virtual-kubelet".into(), DEPLOYMENT.into()];
    for id in &objects {
        w.delete(id);
        w.wait(id, |_| true);
    }

    w.repo.remove("vk.yaml").commit();
    daemon.hup();
    w.wait_gone(&w.record_id(&record(&w)));
    assert!(objects.iter().all(|id| w.get(id).is_none()));
    w.object(&format!("Node/{node}"));
    assert_eq!(w.field(&format!("Namespace/{}", w.name), "/status/phase"), "Active");
}

#[test]
fn sync_waits_for_the_node_a_restart_writes_no_status_and_removal_needs_no_document() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1"));
    w.repo.write("vk.yaml", document("")).commit();
    w.sync().ok().says(&["3 objects", "3 applied"]);
    make_available(&w);
    // On a busy machine, the time may be up before it has begun.
    wait_for("sync to name the node", || {
        w.sync_with(&["--wait", "--timeout", "2s"]).exits(1).text().contains("has not registered")
    });
    set_node(&w, &format!("liqo-{}", w.name), "True");
    w.sync_with(&["--wait"]).ok();
    let before = w.record(&record(&w));
    w.sync_with(&["--wait"]).ok();
    assert_eq!(w.record(&record(&w)), before);

    w.repo.remove("vk.yaml").commit();
    w.sync().ok().says(&["3 deleted"]);
    assert_eq!([DEPLOYMENT, &binding(&w), &w.record_id(&record(&w))].map(|id| w.get(id)), [None, None, None]);
}
