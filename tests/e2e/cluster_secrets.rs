//! Clusters that Secrets of the home cluster define.

use base64::prelude::*;

use crate::fleet::{commit, edges, value, wait_reason, wait_value};
use crate::harness::*;

const EDGES: &str = "  clusters: {matchLabels: {fleet: edge}}\n";

fn world(allow_exec: &[&str]) -> World {
    let w = World::new();
    let spec = json!({"namespace": "$NAME", "selector": {"matchLabels": {"fleet": "edge"}}, "allowExec": allow_exec});
    let secrets = format!(
        "---\napiVersion: towline.dev/v1alpha1\nkind: ClusterSecrets\nmetadata: {{name: fleet}}\nspec: {spec}\n"
    );
    w.write("config.yaml", &(World::repo_config("$NAME", json!({})) + &secrets));
    w
}

fn kubeconfig(cluster: &Cluster, user: Value) -> String {
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig("")).unwrap()).unwrap();
    let authority = BASE64_STANDARD.encode(cluster.authority());
    config["clusters"][0]["cluster"] = json!({"server": cluster.url(), "certificate-authority-data": authority});
    config["users"][0]["user"] = user;
    config.to_string()
}

fn put_secret(w: &World, name: &str, site: &str, data: Value) {
    let metadata = json!({"name": name, "labels": {"fleet": "edge", "site": site}});
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}));
}

#[test]
fn a_cluster_joins_and_leaves_with_its_secret_and_keeps_its_objects() {
    let (w, [first, second]) = (world(&[]), edges());
    let (a, b) = (first.within(&w.name), second.within(&w.name));
    put_secret(&w, "a-kubeconfig", "milan", json!({"value": kubeconfig(first, json!({"token": w.user}))}));
    put_secret(&w, "a-ca", "milan", json!({"tls.crt": "Not a cluster."}));
    put_secret(&w, "a-machine", "milan", json!({"value": "#cloud-config\nruncmd: [kubeadm]\n"}));
    put_secret(&w, "a-database", "milan", json!({"server": "db", "password": "1"}));
    commit(&w, EDGES, "${towline.cluster.name} in ${towline.cluster.labels.site}");
    w.sync().ok();
    assert_eq!(value(&a), "a in milan");

    let daemon = w.daemon();
    let tls = json!({"caData": BASE64_STANDARD.encode(second.authority())});
    let login = json!({"bearerToken": w.user, "tlsClientConfig": tls}).to_string();
    put_secret(&w, "b", "turin", json!({"server": second.url(), "config": login}));
    wait_value(&b, "b in turin");

    let next = Cluster::new_user();
    put_secret(&w, "a-kubeconfig", "rome", json!({"value": kubeconfig(first, json!({"token": next}))}));
    wait_value(&a, "a in rome");
    wait_for("a write with the new token", || {
        a.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
        wait_value(&a, "a in rome");
        first.requests(&next).iter().any(Request::is_write)
    });

    w.delete("Secret/a-kubeconfig");
    w.wait(&w.record_id("manifestsync.web"), |it| it["status"]["clusters"][0]["name"] == "b");
    let last = commit(&w, EDGES, "2");
    daemon.hup();
    w.wait_ready(&last);
    assert_eq!([value(&a), value(&b)], ["a in rome", "2"]);
}

#[test]
fn renaming_a_cluster_secrets_deletes_nothing() {
    let (w, cluster) = (world(&[]), &edges()[0]);
    let edge = cluster.within(&w.name);
    put_secret(&w, "a", "milan", json!({"value": kubeconfig(cluster, json!({"token": w.user}))}));
    let first = commit(&w, EDGES, "1");
    let daemon = w.daemon();
    w.wait_ready(&first);
    let before = edge.field("ConfigMap/a", "/metadata/uid");

    let config = std::fs::read_to_string(w.file("config.yaml")).unwrap();
    w.write("config.yaml", &config.replace("{name: fleet}", "{name: renamed}"));
    daemon.wait_log(&["loaded the config"]);
    let second = commit(&w, EDGES, "2");
    daemon.hup();
    w.wait_ready(&second);
    wait_value(&edge, "2");
    assert_eq!(edge.field("ConfigMap/a", "/metadata/uid"), before);
    assert!(cluster.requests(&w.user).iter().all(|request| !request.verb.starts_with("delete")));
}

#[test]
fn the_labels_of_a_secret_that_names_another_server_never_reach_the_old_one() {
    let (w, [first, second]) = (world(&[]), edges());
    let login = json!({"token": w.user});
    put_secret(&w, "a", "turin", json!({"value": kubeconfig(first, login.clone())}));
    commit(&w, EDGES, "${towline.cluster.labels.site}");
    let _daemon = w.daemon();
    wait_value(&first.within(&w.name), "turin");

    let refused = kubeconfig(second, json!({"token": "unknown"}));
    put_secret(&w, "a", "milan", json!({"value": refused}));
    wait_reason(&w, "a", "Unreachable");
    put_secret(&w, "a", "milan", json!({"value": kubeconfig(second, login)}));
    wait_value(&second.within(&w.name), "milan");
    assert_eq!(value(&first.within(&w.name)), "turin");
}

#[test]
fn a_secret_may_name_no_file_and_only_an_allowed_program() {
    let folder = scratch();
    let (allowed, other) = (folder.path().join("allowed"), folder.path().join("other"));
    let (w, cluster) = (world(&[allowed.to_str().unwrap()]), &edges()[0]);
    let version = "client.authentication.k8s.io/v1";
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": w.user}});
    for program in [&allowed, &other] {
        write_script(program, &format!("touch \"$0.ran\"; echo '{answer}'"));
    }
    let set_user = |user: Value| put_secret(&w, "a", "milan", json!({"kubeconfig": kubeconfig(cluster, user)}));
    commit(&w, EDGES, "1");
    set_user(json!({"tokenFile": w.write("token", &w.user)}));
    w.sync().exits(1).says(&[&format!("Secret/{}/a", w.name), "`tokenFile` names a file"]);
    set_user(json!({"exec": {"apiVersion": version, "command": other}}));
    let _daemon = w.daemon();
    wait_for("the refusal", || wait_reason(&w, "a", "Unreachable").contains("allowExec"));
    set_user(json!({"exec": {"apiVersion": version, "command": allowed}}));
    wait_value(&cluster.within(&w.name), "1");
    assert!(!folder.path().join("other.ran").exists());
}

#[test]
fn nothing_is_applied_while_the_secrets_cannot_be_listed() {
    let w = world(&[]);
    commit(&w, "  clusters: {}\n", "1");
    let metadata = json!({"name": w.name});
    let reads = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]);
    let api = "rbac.authorization.k8s.io/v1";
    w.apply(json!({"apiVersion": api, "kind": "ClusterRole", "metadata": metadata, "rules": reads}));
    let (role, subjects) = (json!({"kind": "ClusterRole", "name": w.name}), json!([{"kind": "User", "name": w.name}]));
    w.apply(json!({"apiVersion": api, "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects}));
    std::fs::write(&w.kubeconfig, kubeconfig(&w.cluster, json!({"token": w.user, "as": w.name}))).unwrap();
    wait_for("the role to hold", || w.sync().exits(1).text().contains("cannot list the ClusterSecrets fleet"));
    assert_eq!(w.config_maps(), [""; 0]);
}
