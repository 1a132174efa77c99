//! Many clusters, each a real API server. `fleet_access` has their credentials and identities.

use std::sync::LazyLock;

use crate::harness::*;
use crate::managed_service::managed_service;
use crate::pruning::{WEB, add_document};

pub const EVERYWHERE: &str = "  clusters: {}\n";

/// Two more clusters for the whole run, which no test may stop.
pub fn edges() -> &'static [Cluster; 2] {
    static EDGES: LazyLock<[Cluster; 2]> = LazyLock::new(two_clusters);
    &EDGES
}

fn two_clusters() -> [Cluster; 2] {
    std::thread::scope(|scope| {
        let threads = [scope.spawn(Cluster::new), scope.spawn(Cluster::new)];
        threads.map(|thread| thread.join().unwrap())
    })
}

/// Points the kubeconfig of the Cluster `name` at `cluster`.
pub fn point(w: &World, name: &str, cluster: &Cluster, token: &str) {
    w.write(&format!("secrets/{name}"), &std::fs::read_to_string(cluster.kubeconfig(token)).unwrap());
}

/// Writes the config with these Clusters, each a name and its labels.
pub fn configure(w: &World, spec: Value, clusters: &[(&str, &str)]) {
    let cluster = |(name, labels): &(&str, &str)| {
        let spec = if *name == "home" { String::new() } else { format!("spec: {{kubeconfig: secrets/{name}}}\n") };
        format!(
            "---\napiVersion: towline.dev/v1alpha1\nkind: Cluster\nmetadata: {{name: {name}, labels: {{{labels}}}}}\n{spec}"
        )
    };
    w.write("config.yaml", &(World::repo_config("$NAME", spec) + &clusters.iter().map(cluster).collect::<String>()));
}

/// A world with the Clusters `a` and `b`, and a view of the test's namespace on each.
pub fn fleet_of(clusters: &[Cluster; 2]) -> (World, Api, Api) {
    let w = World::new();
    point(&w, "a", &clusters[0], &w.user);
    point(&w, "b", &clusters[1], &w.user);
    configure(&w, json!({}), &[("a", "tier: edge, site: milan"), ("b", "tier: edge, site: turin")]);
    let [a, b] = clusters.each_ref().map(|cluster| cluster.within(&w.name));
    (w, a, b)
}

/// Commits the ManifestSync `web`, with the ConfigMap `a`.
pub fn commit(w: &World, clusters: &str, value: &str) -> String {
    w.repo
        .write("sync.yaml", manifest_sync("web", "app") + clusters)
        .write("app/a.yaml", config_map("a", value))
        .commit()
}

#[track_caller]
pub fn value(api: &Api) -> Value {
    api.field("ConfigMap/a", "/data/value")
}

#[track_caller]
pub fn wait_value(api: &Api, value: &str) {
    api.wait("ConfigMap/a", |object| object["data"]["value"] == value);
}

/// Waits until `status.clusters` of `web` gives this reason for a cluster, and returns its message.
#[track_caller]
pub fn wait_reason(w: &World, cluster: &str, reason: &str) -> String {
    let find = |record: &Value| {
        let mut clusters = record["status"]["clusters"].as_array().into_iter().flatten();
        clusters.find(|entry| entry["name"] == cluster && entry["reason"] == reason).cloned()
    };
    let record = w.wait(&w.record_id(WEB), |record| find(record).is_some());
    find(&record).unwrap()["message"].as_str().unwrap_or_default().into()
}

fn cluster_names(record: &Value) -> Vec<&str> {
    record["status"]["clusters"].as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[test]
fn a_stopped_and_a_hung_cluster_delay_no_other_and_catch_up() {
    let clusters = two_clusters();
    let ([stopped, hung], (w, a, b)) = (&clusters, fleet_of(&clusters));
    // A request to the hung one takes 15 s to fail, or 40 s once connected.
    let promptly = |value: &str| {
        let start = std::time::Instant::now();
        wait_value(&w, value);
        assert!(start.elapsed().as_secs() < 12, "home waited for another cluster");
    };
    stopped.stop();
    hung.freeze();
    let revision = commit(&w, EVERYWHERE, "1");
    let daemon = w.daemon();
    promptly("1");
    wait_reason(&w, "home", "Ready");
    assert_contains(&wait_reason(&w, "a", "Unreachable"), &["cannot reach the API server"]);
    assert_eq!(daemon.get("/readyz").0, 200);
    hung.thaw();
    wait_value(&b, "1");
    stopped.restart();
    w.wait_ready(&revision);
    assert_eq!(value(&a), "1");

    w.repo.write("app/old.yaml", config_map("old", "1"));
    let revision = w.repo.commit();
    daemon.hup();
    w.wait_ready(&revision);
    stopped.stop();
    hung.freeze();
    w.repo.remove("app/old.yaml");
    let mut revision = String::new();
    for value in ["2", "3"] {
        revision = commit(&w, EVERYWHERE, value);
        daemon.hup();
        promptly(value);
    }
    w.wait_gone("ConfigMap/old");
    w.delete("ConfigMap/a");
    promptly("3");
    wait_reason(&w, "a", "Unreachable");
    w.wait_condition(WEB, "Ready", "False");
    hung.thaw();
    stopped.restart();
    w.wait_ready(&revision);
    for edge in [&a, &b] {
        assert_eq!((value(edge), edge.get("ConfigMap/old")), (json!("3"), None));
    }

    // Nothing is being asked of it, and its watches only fall silent.
    hung.freeze();
    assert_contains(&wait_reason(&w, "b", "Unreachable"), &["10 s"]);
    commit(&w, EVERYWHERE, "4");
    daemon.hup();
    wait_value(&a, "4");
    daemon.term().ok();
    commit(&w, EVERYWHERE, "5");
    w.sync_with(&["--timeout", "3s"]).exits(1).says(&["cluster b"]);
    assert_eq!([value(&w), value(&a)], ["5", "5"]);

    // A document that leaves git meanwhile keeps its record until the last cluster has lost its objects.
    add_document(&w, "other", "");
    w.repo.remove("sync.yaml").commit();
    let _daemon = w.daemon();
    w.wait_gone("ConfigMap/a");
    a.wait_gone("ConfigMap/a");
    w.record(WEB);
    hung.thaw();
    w.wait_gone(&w.record_id(WEB));
    assert_eq!(b.get("ConfigMap/a"), None);
}

#[test]
fn each_cluster_gets_its_own_values_and_a_missing_label_fails_that_one_alone() {
    let (w, a, b) = fleet_of(edges());
    let metadata = json!({"labels": {"cluster": "${towline.cluster.name}"}});
    let service = managed_service("web", json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}));
    w.repo.write("service.yaml", service + EVERYWHERE);
    let text = "${towline.cluster.name} ${towline.cluster.labels.site} $${towline.cluster.name} ${HOME}";
    commit(&w, EVERYWHERE, text);
    w.sync().exits(1).says(&["cluster home", "site", "app/a.yaml"]);
    assert_eq!(value(&a), "a milan ${towline.cluster.name} ${HOME}");
    assert_eq!(value(&b), "b turin ${towline.cluster.name} ${HOME}");
    assert_eq!(w.get("ConfigMap/a"), None);
    assert_eq!([&*w, &a, &b].map(|api| api.field("Service/web", "/metadata/labels/cluster")), ["home", "a", "b"]);
    let record = w.record(&format!("managedservice.{}.web", w.name));
    assert_eq!(cluster_names(&record), ["a", "b", "home"]);
    assert!(record["status"]["clusters"].as_array().unwrap().iter().all(|c| c["ready"] == true && c["objects"] == 1));

    let _daemon = w.daemon();
    wait_reason(&w, "home", "Invalid");
    configure(&w, json!({}), &[("home", "site: rome"), ("a", "site: como"), ("b", "site: turin")]);
    wait_value(&w, "home rome ${towline.cluster.name} ${HOME}");
    wait_value(&a, "a como ${towline.cluster.name} ${HOME}");
    w.wait_condition(WEB, "Ready", "True");
}

#[test]
fn a_label_can_choose_the_source_branch_and_folder() {
    let (w, a, b) = fleet_of(edges());
    let other = Repo::on_branch(&w.name, "milan");
    other.write("a/a.yaml", config_map("a", "for milan")).commit();
    other.git(&["checkout", "-b", "turin"]);
    other.write("b/a.yaml", config_map("a", "for turin")).commit();
    let source = format!("  sourceRepo: {{url: '{}', branch: '${{towline.cluster.labels.site}}'}}\n", other.url);
    w.repo.write("sync.yaml", manifest_sync("web", "${towline.cluster.name}") + &source + EVERYWHERE).commit();
    let daemon = w.daemon();
    wait_value(&a, "for milan");
    wait_value(&b, "for turin");
    assert_contains(&wait_reason(&w, "home", "Invalid"), &["sync.yaml:", "site"]);
    other.write("b/a.yaml", config_map("a", "newer")).commit();
    daemon.hup();
    wait_value(&b, "newer");
    assert_eq!(value(&a), "for milan");
}

#[test]
fn a_dependency_counts_on_the_same_cluster_or_else_on_all_of_its_own() {
    let (w, a, b) = fleet_of(edges());
    let edge = "  clusters: {matchLabels: {tier: edge}}\n";
    let balancer = managed_service("lb", json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}));
    w.repo.write("lb.yaml", balancer + edge);
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "db"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    w.repo.write("db.yaml", manifest_sync("db", "db") + edge).write("db/claim.yaml", claim.to_string());
    commit(&w, &format!("{EVERYWHERE}  dependsOn: [ManifestSync/db, ManagedService/$NAME/lb]\n"), "1");
    let _daemon = w.daemon();
    let make_ready = |api: &Api| {
        api.wait("PersistentVolumeClaim/db", |_| true);
        api.set_status("PersistentVolumeClaim/db", json!({"phase": "Bound"}));
        api.wait("Service/lb", |_| true);
        api.set_status("Service/lb", json!({"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}));
    };
    make_ready(&a);
    wait_value(&a, "1");
    wait_reason(&w, "a", "Ready");
    wait_reason(&w, "b", "Waiting");
    wait_for("home to wait for b", || wait_reason(&w, "home", "Waiting").contains("on b"));
    assert_eq!((w.get("ConfigMap/a"), b.get("ConfigMap/a")), (None, None));
    make_ready(&b);
    wait_value(&b, "1");
    wait_value(&w, "1");
}

#[test]
fn a_pause_on_one_cluster_leaves_the_others_running() {
    let (w, a, b) = fleet_of(edges());
    commit(&w, EVERYWHERE, "1");
    w.sync().ok();
    let record = format!("{}.{WEB}", w.name);
    w.towline(&["pause", &record, "--cluster", "a"]).ok();
    commit(&w, EVERYWHERE, "2");
    w.sync().ok();
    assert_eq!([value(&w), value(&a), value(&b)], ["2", "1", "2"]);
    assert_contains(&condition(&w.record(WEB), "Paused")["message"].to_string(), &["paused on a", "a is paused by"]);
    w.towline(&["resume", &record, "--cluster", "a"]).ok();
    w.sync().ok();
    assert_eq!(value(&a), "2");
}

#[test]
fn a_cluster_that_stops_matching_is_held_and_one_that_leaves_the_config_keeps_its_objects() {
    let (w, a, b) = fleet_of(edges());
    let edge = "  clusters: {matchLabels: {tier: edge}}\n";
    let revision = commit(&w, edge, "1");
    let daemon = w.daemon();
    w.wait_ready(&revision);
    assert_eq!((cluster_names(&w.record(WEB)), w.get("ConfigMap/a")), (vec!["a", "b"], None));

    configure(&w, json!({}), &[("a", "tier: egde"), ("b", "tier: edge")]);
    let held = w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 1);
    assert_eq!(held["status"]["held"]["objects"], json!([format!("ConfigMap/{}/a on a", w.name)]));
    daemon.term().ok();
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!(value(&a), "1");
    w.towline(&["approve", &format!("{}.{WEB}", w.name)]).ok();
    let daemon = w.daemon();
    a.wait_gone("ConfigMap/a");

    configure(&w, json!({}), &[("a", "tier: edge")]);
    wait_value(&a, "1");
    let revision = commit(&w, edge, "2");
    daemon.hup();
    w.wait_ready(&revision);
    assert_eq!((cluster_names(&w.record(WEB)), value(&a), value(&b)), (vec!["a"], json!("2"), json!("1")));
    configure(&w, json!({}), &[("a", "tier: edge"), ("b", "tier: edge")]);
    wait_value(&b, "2");
}

#[test]
fn allowed_clusters_keeps_a_repository_off_the_others() {
    let (w, a, b) = fleet_of(edges());
    let clusters = [("a", "team: a"), ("b", "team: b")];
    configure(&w, json!({"allowedClusters": {"matchLabels": {"team": "a"}}}), &clusters);
    commit(&w, EVERYWHERE, "1");
    w.sync().ok();
    assert_eq!((value(&a), b.get("ConfigMap/a"), w.get("ConfigMap/a")), (json!("1"), None, None));
    assert!(edges()[1].requests(&w.user).iter().all(|request| !request.is_write()));

    w.repo.write("home.yaml", managed_service("web", json!({"spec": {"clusterIP": "None"}}))).commit();
    w.sync().exits(1).says(&["allowedClusters"]);
    assert_eq!(w.get("Service/web"), None);

    configure(&w, json!({"allowedClusters": {"matchLabels": {"team": "b"}}}), &clusters);
    w.repo.remove("home.yaml");
    commit(&w, EVERYWHERE, "2");
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!([value(&a), value(&b)], ["1", "2"]);
}

#[test]
fn a_rename_with_a_mistyped_selector_is_held_on_a_cluster_that_was_unreachable_then() {
    let (w, a, _) = fleet_of(edges());
    commit(&w, "  clusters: {matchLabels: {site: milan}}\n", "1");
    w.sync().ok();

    point(&w, "a", &edges()[0], "wrong-token");
    w.repo.write("sync.yaml", manifest_sync("renamed", "app") + "  clusters: {matchLabels: {site: mlian}}\n").commit();
    w.sync().exits(1).says(&["Unreachable"]);
    point(&w, "a", &edges()[0], &w.user);
    w.sync().exits(1).says(&["which may be its new name"]);
    assert_eq!(value(&a), "1");
    assert!(w.record("repoconfig")["status"]["emptySuccessor"].is_null());
}
