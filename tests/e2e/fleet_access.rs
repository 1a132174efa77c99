//! How other clusters are reached: kubeconfigs that change, exec plugins, and two names for one cluster.

use reqwest::Method;

use crate::fleet::{EVERYWHERE, commit, configure, edges, fleet_of, point, value, wait_reason, wait_value};
use crate::harness::*;

/// Makes `a`'s kubeconfig run this script, by a path relative to itself.
fn use_plugin(w: &World, script: &str) {
    write_script(&w.file("secrets/plugin"), script);
    let mut config: Value = serde_json::from_slice(&std::fs::read(edges()[0].kubeconfig("")).unwrap()).unwrap();
    let exec =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "interactiveMode": "Never"});
    config["users"][0]["user"] = json!({"exec": exec});
    w.write("secrets/a", &config.to_string());
}

/// An administrator's token, which stops working when the ServiceAccount `name` is deleted.
fn revocable_token(w: &World, api: &Api, name: &str) -> String {
    api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": w.name}}));
    api.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
    api.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
        "metadata": {"name": format!("{}-{name}", w.name)},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": w.name}],
    }));
    let path = format!("{}/token", api.path(&format!("ServiceAccount/{name}")));
    api.must(Method::POST, &path, "json", &json!({"spec": {}}))["status"]["token"].as_str().unwrap().into()
}

#[test]
fn a_rotated_token_is_used_without_a_restart() {
    let (w, a, _) = fleet_of(edges());
    point(&w, "a", &edges()[0], "expired-token");
    commit(&w, EVERYWHERE, "1");
    let daemon = w.daemon();
    assert_contains(&wait_reason(&w, "a", "Unreachable"), &["refused the credentials"]);
    point(&w, "a", &edges()[0], &w.user);
    wait_value(&a, "1");

    let next = Cluster::new_user();
    point(&w, "a", &edges()[0], &next);
    wait_for("a write with the new token", || {
        a.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
        wait_value(&a, "1");
        edges()[0].requests(&next).iter().any(Request::is_write)
    });
    daemon.term().ok().never_says("expired-token");
}

#[test]
fn a_kubeconfig_that_points_elsewhere_moves_the_name_and_deletes_nothing() {
    let (w, first, second) = fleet_of(edges());
    configure(&w, json!({}), &[("a", "")]);
    commit(&w, EVERYWHERE, "${towline.cluster.name}");
    let _daemon = w.daemon();
    wait_value(&first, "a");
    point(&w, "a", &edges()[1], &w.user);
    wait_value(&second, "a");
    assert_eq!(value(&first), "a");

    point(&w, "b", &edges()[0], &w.user);
    configure(&w, json!({}), &[("a", ""), ("b", "")]);
    wait_value(&first, "b");
    point(&w, "a", &edges()[0], &w.user);
    point(&w, "b", &edges()[1], &w.user);
    wait_value(&first, "a");
    wait_value(&second, "b");
    assert!(edges().iter().flat_map(|edge| edge.requests(&w.user)).all(|request| request.verb != "delete"));
}

#[test]
fn a_second_name_for_a_cluster_is_an_error_and_writes_nothing() {
    let (w, _, b) = fleet_of(edges());
    let twin = Cluster::new_user();
    point(&w, "a", &w.cluster, &twin);
    commit(&w, EVERYWHERE, "${towline.cluster.name}");
    w.sync().exits(1).says(&["cluster a", "the same cluster as home"]);
    assert_eq!([value(&w), value(&b)], ["home", "b"]);
    assert!(w.cluster.requests(&twin).iter().all(|request| !request.is_write()));
}

#[test]
fn an_exec_plugin_is_asked_again_when_its_token_is_refused() {
    let (w, a, _) = fleet_of(edges());
    let issue = |token: &str| {
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
        w.write("vault/credential", &credential.to_string())
    };
    use_plugin(&w, &format!("cat '{}'", issue(&revocable_token(&w, &a, "old")).display()));
    commit(&w, EVERYWHERE, "1");
    let daemon = w.daemon();
    wait_value(&a, "1");

    issue(&w.user);
    a.delete("ServiceAccount/old");
    // The server remembers a good token for 10 s.
    let mut round = 1;
    wait_for("a write with the new token", || {
        round += 1;
        commit(&w, EVERYWHERE, &round.to_string());
        daemon.hup();
        wait_value(&a, &round.to_string());
        edges()[0].requests(&w.user).iter().any(Request::is_write)
    });
}

#[test]
fn what_a_failing_exec_plugin_printed_is_not_repeated() {
    let (w, _, b) = fleet_of(edges());
    commit(&w, EVERYWHERE, "1");
    for (script, says) in
        [("echo hunter2; exit 3", "exit status: 3"), ("echo '{token: [hunter2'", "no valid ExecCredential")]
    {
        use_plugin(&w, script);
        w.sync().exits(1).says(&["cluster a", says]).never_says("hunter2");
    }
    assert_eq!(value(&b), "1");
}

#[test]
fn a_renamed_cluster_keeps_its_objects_and_is_still_pruned() {
    let (w, a, _) = fleet_of(edges());
    w.repo.write("app/old.yaml", config_map("old", "1"));
    commit(&w, EVERYWHERE, "${towline.cluster.name}");
    let _daemon = w.daemon_with(&["--interval", "50ms"]);
    wait_reason(&w, "a", "Ready");
    let uid = a.field("ConfigMap/a", "/metadata/uid");
    point(&w, "c", &edges()[0], &w.user);
    configure(&w, json!({}), &[("a", ""), ("c", "")]);
    assert_contains(&wait_reason(&w, "c", "Unreachable"), &["the same cluster as a"]);
    assert_eq!(value(&a), "a");

    configure(&w, json!({}), &[("c", "")]);
    wait_value(&a, "c");
    assert_eq!(a.field("ConfigMap/a", "/metadata/uid"), uid);
    w.wait_ready(&w.repo.remove("app/old.yaml").commit());
    a.wait_gone("ConfigMap/old");
}

#[test]
fn an_exec_plugin_that_hangs_delays_no_other_cluster_and_no_exit() {
    let (w, _, b) = fleet_of(edges());
    use_plugin(&w, "exec sleep 100");
    commit(&w, EVERYWHERE, "1");
    let (start, daemon) = (std::time::Instant::now(), w.daemon());
    wait_value(&b, "1");
    daemon.term().ok();
    assert!(start.elapsed().as_secs() < 14, "it waited out the plugin's 15 s");
}

#[test]
fn a_missing_kubeconfig_stops_no_other_cluster() {
    let (w, _, b) = fleet_of(edges());
    std::fs::remove_file(w.file("secrets/a")).unwrap();
    commit(&w, EVERYWHERE, "1");
    w.sync().exits(1).says(&["cluster a", "secrets/a"]);
    wait_value(&b, "1");
}

#[test]
fn a_broken_kubeconfig_is_reported_with_its_line_and_cause_and_no_credential() {
    let w = World::new();
    let broken = w.write("broken", "users:\n- name: a\n  user:\n    token: [hunter2]\n");
    let files = std::env::join_paths([&w.kubeconfig, &broken]).unwrap();
    let run = Run::of(w.sourced(&["sync"]).env("KUBECONFIG", files));
    assert_ne!(run.says(&["broken:4:", "expected a string"]).never_says("hunter2").code, 0);
}
