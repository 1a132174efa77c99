//! NodePool: who is a member, what is put on it and taken back, and what that costs.

use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;

use crate::harness::*;

const MILAN: &str = "nodepool.milan";
const MEMO: &str = "towline.dev/pool";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const EDGE: &str = "  labels: {site: milan}\n  annotations: {note: edge}\n  taints: [{key: edge, value: 'true', effect: NoSchedule}]\n";

/// Its `nodeLabel` is the test's name, so that tests can share a cluster.
fn pool(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: towline.dev/v1alpha1\nkind: NodePool\nmetadata:\n  name: {name}\nspec:\n  nodeLabel: $NAME\n{spec}"
    )
}

fn id(w: &World, node: &str) -> String {
    format!("Node/{}-{node}", w.name)
}

fn add_node(w: &World, node: &str, pool: &str) {
    let metadata = json!({"name": format!("{}-{node}", w.name), "labels": {&w.name: pool, "own": "1"}});
    w.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
}

fn relabel(w: &World, node: &str, pool: Option<&str>) {
    w.patch(&id(w, node), json!({"metadata": {"labels": {&w.name: pool}}}));
}

fn beat(w: &World, node: &str, ready: &str, second: usize) {
    let time = format!("2030-01-01T00:00:{second:02}Z");
    w.set_status(&id(w, node), json!({"conditions": [{"type": "Ready", "status": ready, "lastHeartbeatTime": time}]}));
}

fn taints(node: &Value) -> Vec<&str> {
    node["spec"]["taints"].as_array().into_iter().flatten().map(|taint| taint["key"].as_str().unwrap()).collect()
}

fn is_marked(node: &Value) -> bool {
    let metadata = &node["metadata"];
    metadata["labels"]["site"] == "milan" && metadata["annotations"]["note"] == "edge" && taints(node).contains(&"edge")
}

fn is_bare(node: &Value) -> bool {
    let (labels, annotations) = (&node["metadata"]["labels"], &node["metadata"]["annotations"]);
    labels["own"] == "1" && labels["site"].is_null() && annotations.is_null() && taints(node) == [NOT_READY]
}

#[track_caller]
fn wait_members(w: &World, record: &str, nodes: &[&str], ready: usize) {
    let names: Vec<_> = nodes.iter().map(|node| format!("{}-{node}", w.name)).collect();
    w.wait(&w.record_id(record), |record| {
        let status = &record["status"];
        status["nodes"] == json!(names)
            && status["readyNodeNum"] == ready
            && status["unreadyNodeNum"] == nodes.len() - ready
    });
}

#[track_caller]
fn wait_warnings(w: &World, node: &str, count: usize) -> String {
    let events = wait_for("Events", || Some(w.events(&format!("{}-{node}", w.name))).filter(|all| all.len() >= count));
    assert_eq!(events.len(), count, "{events:#?}");
    for event in &events {
        assert_eq!(
            [&event["type"], &event["reason"], &event["involvedObject"]["kind"]],
            ["Warning", "NodePoolChanged", "Node"]
        );
    }
    events.iter().map(|event| event["message"].as_str().unwrap()).collect()
}

fn node_writes(w: &World) -> Vec<Request> {
    w.writes().into_iter().filter(|request| request.resource == "nodes").collect()
}

/// Pool `milan` with node `a`, and a pool `rome` without members. Nothing has run yet.
fn world() -> (World, String) {
    let w = World::new();
    add_node(&w, "a", "milan");
    w.repo.write("milan.yaml", pool("milan", EDGE)).write("rome.yaml", pool("rome", "  labels: {site: rome}\n"));
    let revision = w.repo.commit();
    (w, revision)
}

fn running() -> (World, Daemon) {
    let (w, revision) = world();
    let daemon = w.daemon_with(&["--interval", "50ms"]);
    w.wait_ready(&revision);
    (w, daemon)
}

#[test]
fn what_leaves_the_document_leaves_the_nodes_and_an_overwritten_value_comes_back() {
    let (w, _) = world();
    add_node(&w, "b", "milan");
    add_node(&w, "stranger", "turin");
    w.patch(&id(&w, "b"), json!({"metadata": {"labels": {"site": "old"}}}));
    w.sync_with(&["--wait"]).ok();
    wait_members(&w, MILAN, &["a", "b"], 0);
    assert!(is_marked(&w.object(&id(&w, "b"))) && is_bare(&w.object(&id(&w, "stranger"))));
    assert_eq!(taints(&w.object(&id(&w, "a"))), [NOT_READY, "edge"]);

    w.repo.write("milan.yaml", pool("milan", "  labels: {tier: far}\n")).commit();
    w.sync().ok();
    assert_eq!(w.field(&id(&w, "a"), "/metadata/labels"), json!({&w.name: "milan", "own": "1", "tier": "far"}));
    assert_eq!(w.field(&id(&w, "b"), "/metadata/labels/site"), "old");
    assert_eq!(taints(&w.object(&id(&w, "a"))), [NOT_READY]);

    w.repo.remove("milan.yaml").commit();
    w.sync().ok();
    assert!(is_bare(&w.object(&id(&w, "a"))));
    assert_eq!(w.get(&w.record_id(MILAN)), None);
}

#[test]
fn a_pool_reacts_to_a_join_a_lost_attribute_readiness_and_a_deletion_without_a_poll() {
    let (w, revision) = world();
    let _daemon = w.daemon();
    w.wait_ready(&revision);
    add_node(&w, "b", "milan");
    w.wait(&id(&w, "b"), is_marked);
    for loss in [
        json!({"metadata": {"labels": {"site": "elsewhere"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"spec": {"taints": [{"key": NOT_READY, "effect": "NoSchedule"}]}}),
    ] {
        w.patch(&id(&w, "b"), loss);
        w.wait(&id(&w, "b"), is_marked);
    }
    beat(&w, "b", "True", 0);
    wait_members(&w, MILAN, &["a", "b"], 1);
    w.delete(&id(&w, "a"));
    wait_members(&w, MILAN, &["b"], 1);
    relabel(&w, "b", None);
    w.wait(&id(&w, "b"), is_bare);
}

#[test]
fn a_second_writer_racing_on_taints_loses_none() {
    let (w, _daemon) = running();
    let (node, done) = (id(&w, "a"), AtomicBool::new(false));
    let race = || {
        let mut added = vec![NOT_READY.to_owned()];
        while !done.load(Ordering::Relaxed) && added.len() < 400 {
            let key = format!("other-{}", added.len());
            let patch = json!([{"op": "add", "path": "/spec/taints/-", "value": {"key": key, "effect": "NoSchedule"}}]);
            w.patch(&node, patch);
            added.push(key);
        }
        added
    };
    let added = std::thread::scope(|scope| {
        let racer = scope.spawn(race);
        for round in 0..3 {
            let key = format!("round-{round}");
            w.repo
                .write("milan.yaml", pool("milan", &format!("  taints: [{{key: {key}, effect: NoSchedule}}]\n")))
                .commit();
            w.wait(&node, |node| taints(node).contains(&&*key));
        }
        done.store(true, Ordering::Relaxed);
        racer.join().unwrap()
    });
    let node = w.object(&node);
    assert_eq!(taints(&node).into_iter().filter(|key| *key != "round-2").collect::<Vec<_>>(), added);
}

#[test]
fn a_node_may_not_hop_even_through_a_restart_but_may_join_another_pool_once_released() {
    let (w, daemon) = running();
    relabel(&w, "a", Some("rome"));
    assert_contains(&wait_warnings(&w, "a", 1), &["stays in pool milan", "rome"]);
    w.wait_condition("nodepool.rome", "NodesWithheld", "True");
    daemon.term();

    let (before, revision) = (node_writes(&w).len(), w.repo.commit());
    let _daemon = w.daemon();
    w.wait_ready(&revision);
    wait_members(&w, MILAN, &["a"], 0);
    wait_members(&w, "nodepool.rome", &[], 0);
    assert!(is_marked(&w.object(&id(&w, "a"))));
    assert_eq!(node_writes(&w).len(), before);

    relabel(&w, "a", None);
    w.wait(&id(&w, "a"), is_bare);
    assert_contains(&wait_warnings(&w, "a", 2), &["has left pool milan"]);
    relabel(&w, "a", Some("rome"));
    w.wait(&id(&w, "a"), |node| node["metadata"]["labels"]["site"] == "rome");
    wait_members(&w, MILAN, &[], 0);
}

#[test]
fn without_sync_attributes_a_pool_reports_and_warns_but_writes_to_no_node() {
    let (w, _) = world();
    let revision = w.repo.write("milan.yaml", pool("milan", EDGE) + "  syncAttributes: false\n").commit();
    let daemon = w.daemon();
    w.wait_ready(&revision);
    add_node(&w, "b", "milan");
    add_node(&w, "c", "milan");
    wait_members(&w, MILAN, &["a", "b", "c"], 0);
    relabel(&w, "a", Some("turin"));
    relabel(&w, "b", None);
    assert_contains(&wait_warnings(&w, "a", 1), &["turin"]);
    assert_contains(&wait_warnings(&w, "b", 1), &["was removed"]);
    wait_members(&w, MILAN, &["c"], 0);
    w.repo.remove("milan.yaml").commit();
    daemon.hup();
    w.wait_gone(&w.record_id(MILAN));
    assert_eq!(node_writes(&w).len(), 0);
}

/// The pool has been deselected by a slip, and its removal is held.
fn held() -> (World, String) {
    let (w, _) = world();
    w.sync().ok();
    w.repo.write("milan.yaml", pool("milan", EDGE).replace("towline.dev/", "towlin.dev/")).commit();
    let record = format!("{}.{MILAN}", w.name);
    w.sync().exits(1).says(&[&format!("towline approve {record}")]);
    assert_eq!(w.record(MILAN)["status"]["held"]["count"], 1);
    assert!(is_marked(&w.object(&id(&w, "a"))));
    (w, record)
}

#[test]
fn a_held_removal_takes_the_attributes_back_once_approved() {
    let (w, record) = held();
    w.towline(&["approve", &record]).ok().says(&[&id(&w, "a")]);
    w.sync().ok();
    assert!(is_bare(&w.object(&id(&w, "a"))));
}

#[test]
fn approve_keep_drops_only_the_annotation() {
    let (w, record) = held();
    w.towline(&["approve", &record, "--keep"]).ok();
    w.sync().ok();
    let node = w.object(&id(&w, "a"));
    assert!(is_marked(&node) && node["metadata"]["annotations"][MEMO].is_null(), "{node:#}");
}

#[test]
fn a_paused_pool_keeps_reporting_and_writes_once_resumed() {
    let (w, _daemon) = running();
    let record = format!("{}.{MILAN}", w.name);
    w.towline(&["pause", &record]).ok();
    w.wait_condition(MILAN, "Paused", "True");
    add_node(&w, "b", "milan");
    relabel(&w, "a", None);
    wait_members(&w, MILAN, &["b"], 0);
    w.repo.wait_polls(5);
    assert!(is_marked(&w.object(&id(&w, "a"))) && is_bare(&w.object(&id(&w, "b"))));
    w.towline(&["resume", &record]).ok();
    w.wait(&id(&w, "a"), is_bare);
    w.wait(&id(&w, "b"), is_marked);
}

#[test]
fn a_restart_writes_nothing_and_a_bad_document_changes_no_node() {
    let (w, _) = world();
    w.sync().ok();
    let before = w.writes().len();
    w.sync().ok();
    assert_eq!(w.writes().len(), before, "{:#?}", &w.writes()[before..]);
    w.repo.write("milan.yaml", pool("milan", "  taints: [{key: edge, effect: Never}]\n")).commit();
    w.sync().exits(1).says(&["milan.yaml:7:", "NoSchedule"]);
    assert_eq!(node_writes(&w).len(), 1);
}

#[test]
fn a_node_that_is_deleted_while_it_is_being_written_stays_deleted() {
    let (w, _daemon) = running();
    for n in 0..30 {
        add_node(&w, &n.to_string(), "milan");
        w.delete(&id(&w, &n.to_string()));
    }
    add_node(&w, "last", "milan");
    wait_members(&w, MILAN, &["a", "last"], 0);
    w.wait(&id(&w, "last"), is_marked);
    w.wait_condition(MILAN, "Ready", "True");
    assert!((0..30).all(|n| w.get(&id(&w, &n.to_string())).is_none()));
}

#[test]
fn a_pool_of_the_same_name_in_another_repo_config_leaves_the_node_alone_and_says_why() {
    let (w, _) = world();
    w.sync().ok();
    let other = World::new();
    other.repo.write("milan.yaml", pool("milan", "  labels: {site: other}\n").replace("$NAME", &w.name)).commit();
    other.sync_with(&["--wait"]).exits(1).says(&[&format!("belongs to {}.{MILAN}", w.name)]);
    assert_eq!(node_writes(&other).len(), 0);
}

#[test]
fn among_1000_nodes_heartbeats_cause_no_request_and_a_readiness_change_one_write() {
    let w = World::on(&Cluster::new());
    let for_all = |act: &(dyn Fn(&str) + Sync)| {
        std::thread::scope(|scope| {
            for first in 0..8 {
                scope.spawn(move || {
                    for n in (first..1000).step_by(8) {
                        act(&n.to_string());
                    }
                });
            }
        });
    };
    for_all(&|node| {
        let metadata = json!({"name": format!("{}-{node}", w.name), "labels": {"apps.openyurt.io/nodepool": "milan"}});
        let node = json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        w.must(Method::POST, "/api/v1/nodes", "json", &node);
    });
    let revision = w.repo.write("milan.yaml", include_str!("../../examples/nodepool.yaml")).commit();
    let _daemon = w.daemon_with(&["--interval", "100ms"]);
    w.wait_ready(&revision);
    w.repo.wait_polls(5);
    assert_eq!(node_writes(&w).len(), 1000);

    let requests = || w.requests().into_iter().filter(|request| request.resource != "leases").collect::<Vec<_>>();
    let before = requests().len();
    for_all(&|node| beat(&w, node, "True", 1));
    // The watch is in order, so once this shows, every heartbeat has been seen.
    beat(&w, "7", "False", 2);
    w.wait(&w.record_id(MILAN), |record| record["status"]["readyNodeNum"] == 999);
    w.repo.wait_polls(5);
    let since: Vec<_> = requests().drain(before..).map(|request| (request.verb, request.name)).collect();
    assert_eq!(since, [("patch".into(), format!("{}.{MILAN}", w.name))]);
}

#[test]
fn a_node_that_refuses_the_write_is_reported_stops_no_other_and_is_tried_again() {
    let (w, _) = world();
    add_node(&w, "full", "milan");
    w.patch(&id(&w, "full"), json!({"metadata": {"annotations": {"big": "x".repeat(256 * 1024 - 10)}}}));
    w.sync().exits(1).says(&[&id(&w, "full"), "Too long"]);
    assert!(is_marked(&w.object(&id(&w, "a"))));
    let _daemon = w.daemon();
    w.patch(&id(&w, "full"), json!({"metadata": {"annotations": {"big": null}}}));
    w.wait(&id(&w, "full"), is_marked);
    w.wait_condition(MILAN, "Ready", "True");
}
