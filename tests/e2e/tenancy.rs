//! `serviceAccount`: what a repository's authors can reach.

use crate::harness::*;

/// Its RepoConfig acts as an account that may do anything within the test's namespace, and nothing else.
fn tenant() -> World {
    let w = World::new();
    let subject = json!({"kind": "ServiceAccount", "name": "deployer", "namespace": w.name});
    w.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "deployer"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [subject],
    }));
    w.configure(json!({"serviceAccount": "$NAME/deployer"}));
    w
}

fn document(kind: &str, name: &str, namespace: &str, spec: &Value) -> String {
    let metadata = json!({"name": name, "namespace": namespace});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    )
}

/// A ReplicaSet and a ManagedService.
fn workloads(namespace: &str) -> String {
    let pod = json!({"metadata": {"labels": {"app": "$NAME"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    document("ReplicaSet", "$NAME", namespace, &json!({"selector": {"matchLabels": {"app": "$NAME"}}, "template": pod}))
        + &document("ManagedService", "$NAME", namespace, &json!({"template": {"spec": {"ports": [{"port": 80}]}}}))
}

#[track_caller]
fn assert_impersonated(w: &World) {
    let is_own =
        |it: &Request| ["syncrecords", "events", "leases", "customresourcedefinitions"].contains(&&*it.resource);
    let requests = w.cluster.answered_writes(&w.user);
    assert!(
        requests.iter().any(|it| it.uri.contains("dryRun=")) && requests.iter().any(|it| it.is_write() && !is_own(it))
    );
    for request in requests {
        let user = if is_own(&request) { String::new() } else { format!("system:serviceaccount:{}:deployer", w.name) };
        assert_eq!(request.acting_as, user, "{request:?}");
    }
}

#[test]
fn every_write_and_dry_run_is_made_as_the_service_account() {
    let w = tenant();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("more.yaml", workloads("$NAME"));
    w.repo.write("app/a.yaml", config_map("a", "1")).write("app/b.yaml", config_map("b", "1")).commit();
    Run::of(&mut w.sourced(&["diff"])).exits(1);
    w.sync().ok();
    assert_eq!((w.config_maps().len(), w.list("Pod").len(), w.list("Service").len()), (2, 1, 1));
    w.repo.remove("more.yaml").remove("app/b.yaml").commit();
    w.sync().ok();
    assert_eq!((w.config_maps().len(), w.list("Pod").len(), w.list("Service").len()), (1, 0, 0));
    assert_impersonated(&w);
}

#[test]
fn no_kind_reaches_or_shows_what_the_service_account_may_not_touch() {
    let (w, other) = (tenant(), World::new());
    other.apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"value": "private"}}),
    );
    let labels = json!({"apps.openyurt.io/nodepool": w.name});
    w.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": w.name, "labels": labels}}));
    let ends =
        json!({"image": "a", "homeCluster": {"id": "1", "name": "a"}, "remoteCluster": {"id": "2", "name": "$NAME"}});
    let documents = manifest_sync("web", "app").replace("$NAME", &other.name)
        + &workloads(&other.name)
        + &document("NodePool", "$NAME", "default", &json!({"labels": {"site": "milan"}}))
        + &document("VirtualKubelet", "$NAME", "$NAME", &ends);
    w.repo.write("sync.yaml", documents).write("app/a.yaml", config_map("a", "mine")).commit();
    Run::of(&mut w.sourced(&["diff"])).exits(2).says(&["forbidden"]).never_says("private");
    w.sync().exits(1).never_says("private");
    let (own, theirs) = (&w.name, &other.name);
    let records = [
        "manifestsync.web".into(),
        format!("replicaset.{theirs}.{own}"),
        format!("managedservice.{theirs}.{own}"),
        format!("nodepool.{own}"),
        format!("virtualkubelet.{own}.{own}"),
    ];
    for record in records {
        assert_contains(&condition(&w.record(&record), "Synced").to_string(), &["False", "forbidden", ":deployer"]);
    }
    assert_eq!(other.field("ConfigMap/a", "/data/value"), "private");
    assert_eq!((other.list("Pod").len(), other.list("Service").len()), (0, 0));
    assert_eq!(w.field(&format!("Node/{own}"), "/metadata/labels"), labels);
    assert_impersonated(&w);
}

#[test]
fn a_malformed_account_or_a_kubeconfig_that_impersonates_is_refused() {
    let w = tenant();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1")).commit();
    let mut config: Value = serde_json::from_slice(&std::fs::read(&w.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "someone".into();
    config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    let kubeconfig = w.write("kubeconfig", &config.to_string());
    Run::of(w.sourced(&["sync"]).env("KUBECONFIG", kubeconfig)).exits(1).says(&["remove its `as`"]);
    for account in ["", "deployer", "a/b/c", "a:b/c"] {
        w.configure(json!({"serviceAccount": account}));
        w.sync().exits(2).says(&["config.yaml:6", "serviceAccount"]);
    }
    assert!(w.config_maps().is_empty());
}
