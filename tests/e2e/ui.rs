//! `towline ui` over HTTP, `--allow-host`, and short names.

use std::io::{Read, Write};

use reqwest::Method;

use crate::harness::git_http::{Response, Server};
use crate::{harness::*, objects::*};

const WEB: &str = "manifestsync.web";

fn world(objects: &[Value]) -> World {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/all.yaml", file(objects)).commit();
    w.sync().ok();
    w
}

fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}})
}

/// `what` is `manifest`, `events` or `logs`.
fn about(w: &World, what: &str, kind: &str, name: &str) -> String {
    format!("/page/ui/{what}.json?record={0}.{WEB}&cluster=home&kind={kind}&namespace={0}&name={name}", w.name)
}

#[track_caller]
fn assert_answer((status, body): (u16, Value), expected: u16, parts: &[&str]) -> Value {
    assert_eq!(status, expected, "{body}");
    assert_contains(&body.to_string(), parts);
    assert!(!body.to_string().contains("hunter2"), "{body}");
    body
}

/// The request of an action on `web`, with the seal of its preview.
#[track_caller]
fn preview(w: &World, ui: &Ui, mut asked: Value, parts: &[&str]) -> Value {
    asked["record"] = format!("{}.{WEB}", w.name).into();
    let before = w.record(WEB);
    asked["seal"] = assert_answer(ui.post("/page/ui/preview", &asked), 200, parts)["seal"].clone();
    let after = w.record(WEB);
    assert_eq!(
        (&after["spec"], &after["metadata"]["annotations"]),
        (&before["spec"], &before["metadata"]["annotations"])
    );
    asked
}

#[track_caller]
fn act(ui: &Ui, sealed: &Value, part: &str) {
    assert_answer(ui.post("/page/ui/act", sealed), 200, &[part]);
}

/// The status of a request with exactly these header lines.
fn status(address: &str, path: &str, headers: &str) -> u16 {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer[9..12].parse().unwrap()
}

#[test]
fn only_the_page_itself_with_its_token_under_a_loopback_name_is_answered() {
    let w = World::new();
    w.towline(&["ui", "--listen", "0.0.0.0:0"]).exits(2).says(&["is not loopback"]);
    let ui = Ui::start(w.command(&["ui"]).env("RUST_LOG", "trace"));
    let address = ui.origin.trim_start_matches("http://");
    let signed = format!("Host: {address}\r\nAuthorization: Bearer {}\r\n", ui.token);
    for (headers, expected) in [
        (format!("{signed}Origin: {}\r\nSec-Fetch-Site: same-origin\r\n", ui.origin), 200),
        (format!("Host: {address}\r\n"), 401),
        (signed.replace(&ui.token, &ui.token[1..]), 401),
        (signed.replace(address, "rebound.example"), 403),
        (signed.replace("Host:", "X-Host:"), 403),
        (format!("{signed}Origin: http://127.0.0.1:1\r\n"), 403),
        (format!("{signed}Origin: null\r\n"), 403),
        (format!("{signed}Sec-Fetch-Site: same-site\r\n"), 403),
    ] {
        assert_eq!(status(address, "/page/overview.json", &headers), expected, "{headers}");
    }
    let link = format!("Host: {address}\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document\r\n");
    assert_eq!(
        (status(address, &format!("/?token={}", ui.token), &link), status(address, "/page/main.js", &link)),
        (200, 403)
    );

    for path in ["/api/v1/records", "/page/ui/manifest.json", "/page/ui/act"] {
        let refused = ui.request(Method::GET, path).send().unwrap();
        assert_eq!(refused.status(), 401);
        assert!(refused.headers().contains_key("content-security-policy"));
    }
    let form = ui.request(Method::POST, "/page/ui/act").bearer_auth(&ui.token).header("content-type", "text/plain");
    assert_answer(Ui::answer(form.body("{}")), 415, &["error"]);
    assert_answer(
        ui.post("/page/ui/preview", &json!({"action": "pause", "record": "a".repeat(20_000)})),
        413,
        &["error"],
    );
    assert_answer(ui.post("/page/ui/preview", &json!({"action": "delete", "record": "a"})), 422, &["approve"]);
    assert!(w.writes().iter().all(|it| it.resource == "selfsubjectreviews"), "{:?}", w.writes());
    ui.signal(libc::SIGINT);
    assert!(!ui.wait().ok().stderr.contains(&ui.token));
}

#[test]
fn with_allow_host_the_page_answers_to_those_names_and_probes_to_any() {
    let w = world(&[settings("a", "1")]);
    let daemon = w.daemon_with(&["--allow-host", "Towline.example", "--allow-host", "fd00::1"]);
    w.wait_condition(WEB, "Ready", "True");
    let status = |path, host: &str| status(&daemon.address, path, &format!("Host: {host}\r\n"));
    for host in ["towline.EXAMPLE:8443", "[fd00::1]:80", "localhost:1"] {
        assert_eq!(status("/", host), 200, "{host}");
    }
    let paths = ["/", "/page/overview.json", "/api/v1/records", "/healthz", "/metrics"];
    assert_eq!(paths.map(|path| status(path, "rebound.example")), [403, 403, 403, 200, 200]);
    assert_eq!(daemon.get("/page/ui/manifest.json").0, 404);
}

#[test]
fn a_user_with_few_rights_sees_what_rbac_allows_and_is_told_of_the_rest() {
    let w = world(&[settings("a", "1"), secret("s", "hunter2")]);
    w.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "viewer"}}));
    for (scope, rules) in [
        ("Cluster", json!([{"apiGroups": ["towline.dev"], "resources": ["syncrecords"], "verbs": ["get", "list"]}])),
        (
            "",
            json!([
                {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]},
                {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]},
            ]),
        ),
    ] {
        let (group, kind, metadata) = ("rbac.authorization.k8s.io", format!("{scope}Role"), json!({"name": w.name}));
        w.apply(json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "rules": rules}));
        w.apply(json!({
            "apiVersion": format!("{group}/v1"), "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": kind, "name": w.name},
            "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": w.name}],
        }));
    }
    let token = w.cluster.kubectl(&["-n", &w.name, "create", "token", "viewer"]).ok().stdout;
    let kubeconfig = w.cluster.kubeconfig(token.trim());
    let path = kubeconfig.to_str().unwrap();
    w.cluster.kubectl(&["--kubeconfig", path, "config", "set-context", "test", "--namespace", &w.name]).ok();
    let ui = Ui::start(&mut w.command(&["ui", "--kubeconfig", path]));
    assert_answer(ui.get("/page/overview.json"), 200, &[&format!("{}.{WEB}", w.name), ":viewer"]);
    assert_answer(ui.get(&about(&w, "manifest", "ConfigMap", "a")), 200, &["kind: ConfigMap"]);
    let forbidden = [r#""forbidden":true"#, "is forbidden"];
    assert_answer(ui.get(&about(&w, "manifest", "Secret", "s")), 403, &forbidden);
    assert_answer(ui.get(&about(&w, "events", "ConfigMap", "a")), 403, &forbidden);
    let pause = preview(&w, &ui, json!({"action": "pause"}), &["until it is resumed"]);
    assert_answer(ui.post("/page/ui/act", &pause), 403, &forbidden);
    assert_eq!(w.record(WEB)["spec"]["pause"], Value::Null);
}

#[test]
fn another_cluster_is_reached_through_the_config_and_only_once_it_is_looked_at() {
    let (w, edge, user) = (World::new(), Cluster::new(), Cluster::new_user());
    edge.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": w.name}}));
    let cluster = object("towline.dev/v1alpha1", "Cluster", "edge", json!({"kubeconfig": edge.kubeconfig(&user)}));
    w.write("config.yaml", &(World::repo_config("$NAME", json!({})) + &file(&[cluster])));
    w.repo.write("sync.yaml", manifest_sync("web", "app") + "  clusters: {matchLabels: {towline.dev/cluster: edge}}\n");
    w.repo.write("app/a.yaml", config_map("a", "far")).commit();
    w.sync().ok();
    let manifest = about(&w, "manifest", "ConfigMap", "a").replace("=home", "=edge");
    assert_answer(w.ui().get(&manifest), 503, &["add a context `edge`"]);

    let before = edge.requests(&user).len();
    let ui = Ui::start(&mut w.sourced(&["ui"]));
    assert_answer(ui.get("/page/overview.json"), 200, &["edge"]);
    assert_eq!(edge.requests(&user).len(), before);
    assert_answer(ui.get(&format!("/page/tree.json?record={}.{WEB}&cluster=edge", w.name)), 200, &["ConfigMap"]);
    assert_answer(ui.get(&manifest), 200, &["value: far"]);
}

/// Stands in for the controller that makes it.
fn add_child(w: &World, owner: &Value, mut child: Value) -> Value {
    let metadata = &owner["metadata"];
    child["metadata"]["labels"] = owner["spec"]["template"]["metadata"]["labels"].clone();
    child["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "controller": true,
    }]);
    w.apply(child)
}

fn add_pod(w: &World, deployment: &str) -> Value {
    let deployment = w.object(&format!("Deployment/{deployment}"));
    let (name, spec) = (deployment["metadata"]["name"].as_str().unwrap(), &deployment["spec"]);
    let set = json!({"selector": spec["selector"], "template": spec["template"]});
    let set = add_child(w, &deployment, object("apps/v1", "ReplicaSet", &format!("{name}-1"), set));
    add_child(w, &set, object("v1", "Pod", &format!("{name}-1-a"), spec["template"]["spec"].clone()))
}

#[test]
fn manifests_events_and_logs_show_no_secret_value_and_only_the_documents_objects() {
    let with_env = |name, env: Value| {
        let mut deployment = workload(name);
        deployment["spec"]["template"]["spec"]["nodeName"] = "$NAME".into();
        deployment["spec"]["template"]["spec"]["containers"][0]["env"] = json!([env]);
        deployment
    };
    let plain = with_env("plain", json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}}));
    let sealed = with_env("sealed", json!({"name": "URL", "value": "db://user:hunter2-inline@db"}));
    let w = world(&[secret("s", "hunter2-stored"), plain, with_annotation(sealed, "towline.dev/decrypted", "true")]);
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2-old"});
    for id in ["Secret/s", "Deployment/plain"] {
        w.patch(id, json!({"metadata": {"annotations": copy}}));
    }
    w.apply(secret("other", "hunter2-other"));
    let pod = add_pod(&w, "plain");
    add_pod(&w, "sealed");
    for (name, time, message) in
        [("old", "2020-01-01T00:00:00Z", "first"), ("new", "2021-01-01T00:00:00Z", "bad hunter2-stored")]
    {
        let about = json!({"kind": "Pod", "name": "plain-1-a", "namespace": w.name, "uid": pod["metadata"]["uid"]});
        w.apply(json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about,
            "type": "Warning", "reason": "Failed", "message": message, "lastTimestamp": time, "count": 3,
        }));
    }
    let kubelet = Server::https(|request| {
        let value = if request.path.contains("sealed") { "hunter2-inline" } else { "hunter2-stored" };
        Response::new(200, format!("{} {}\nkey={value}\n", request.path, request.query))
    });
    let node = format!("Node/{}", w.name);
    w.apply(object("v1", "Node", &w.name, json!({})));
    let addresses = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    w.set_status(
        &node,
        json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}}}),
    );

    let ui = w.ui();
    let get = |what, kind, name| ui.get(&about(&w, what, kind, name));
    assert_answer(ui.get(&format!("/page/tree.json?record={}.{WEB}&cluster=home", w.name)), 200, &["plain-1-a"]);
    let shown = assert_answer(get("manifest", "Secret", "s"), 200, &["key: ", "***"]).to_string();
    assert!(!shown.contains("aHVudGVy") && !shown.contains("managedFields"), "{shown}");
    assert_answer(get("manifest", "Deployment.apps", "plain"), 200, &["image: one"]);
    assert_answer(get("manifest", "Pod", "plain-1-a"), 200, &["image: one"]);
    for (kind, name) in [("Deployment.apps", "sealed"), ("ReplicaSet.apps", "sealed-1"), ("Pod", "sealed-1-a")] {
        assert_answer(get("manifest", kind, name), 200, &["are masked", &format!("name: {name}")]);
    }
    for name in ["other", "s%2F..%2Fother"] {
        assert_answer(get("manifest", "Secret", name), 404, &["is not in the tree"]);
    }
    assert_answer(ui.get(&about(&w, "manifest", "Secret", "s").replace("=home", "=test")), 404, &["does not go to"]);

    let events = assert_answer(get("events", "Pod", "plain-1-a"), 200, &["first"]);
    let newest =
        json!({"time": "2021-01-01T00:00:00Z", "warning": true, "reason": "Failed", "note": "bad ***", "count": 3});
    assert_eq!(events["events"][0], newest);
    let parts = ["plain-1-a/main", "previous=true", "tailLines=500", "key=***"];
    assert_answer(get("logs", "Pod", "plain-1-a&container=main&previous=true"), 200, &parts);
    assert_answer(get("logs", "Pod", "sealed-1-a"), 200, &["key=***"]);
    assert_answer(get("logs", "Pod", "plain-1-a&container=main%26follow%3Dtrue"), 400, &["is not valid"]);
    w.delete(&node);
}

#[test]
fn each_action_shows_what_it_will_do_and_does_only_that() {
    let kept = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": format!("$NAME-{name}")}});
    let w = world(&[settings("a", "1"), kept("x"), kept("y")]);
    let (ui, daemon) = (w.ui(), w.daemon());
    let name = format!("{}.{WEB}", w.name);
    let write = |objects: &[Value]| {
        w.repo.write("app/all.yaml", file(objects));
        push(&w, &daemon)
    };
    assert_answer(
        ui.post("/page/ui/preview", &json!({"action": "approve", "record": name})),
        409,
        &["nothing is held"],
    );
    assert_answer(ui.post("/page/ui/act", &json!({"action": "pause", "record": name})), 400, &["preview"]);

    write(&[settings("a", "1"), kept("y")]);
    w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 1);
    let stale =
        preview(&w, &ui, json!({"action": "approve"}), &["Delete 1 object", &format!("Namespace/{}-x", w.name)]);
    write(&[settings("a", "1")]);
    w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 2);
    assert_answer(ui.post("/page/ui/act", &stale), 409, &["nothing was done"]);
    assert_eq!(w.record(WEB)["spec"]["approval"], Value::Null);
    let keep = preview(&w, &ui, json!({"action": "approve", "keep": true}), &["Leave 2 objects", " --keep"]);
    let mut other = keep.clone();
    other["keep"] = false.into();
    assert_answer(ui.post("/page/ui/act", &other), 409, &["nothing was done"]);
    act(&ui, &keep, "Approved letting go of 2 objects");
    w.wait(&w.record_id(WEB), |record| record["status"]["held"].is_null());

    let pause = json!({"action": "pause", "for": "90m", "reason": "a full disk"});
    act(&ui, &preview(&w, &ui, pause, &["--for 1h30m --reason='a full disk'"]), "Paused");
    act(&ui, &preview(&w, &ui, json!({"action": "resume"}), &[&format!("paused by {}", w.user)]), "Resumed");
    act(&ui, &preview(&w, &ui, json!({"action": "refresh"}), &["towline refresh"]), "is being refreshed");

    let good = write(&[settings("a", "2")]);
    w.wait_ready(&good);
    let bad = write(&[settings("a", "3"), refused("b")]);
    w.wait(&w.record_id(WEB), |record| record["status"]["history"][0]["outcome"] == "Failed");
    act(&ui, &preview(&w, &ui, json!({"action": "retry"}), &["objects run again"]), "to be tried again");
    wait_says(&w, WEB, "retried");
    let parts = [format!("back to {} (", &good[..7]), format!("replaces {}", &bad[..7])];
    act(&ui, &preview(&w, &ui, json!({"action": "rollback"}), &[&parts[0], &parts[1]]), "Rolling");
    w.wait("ConfigMap/a", |map| map["data"]["value"] == "2");
    act(&ui, &preview(&w, &ui, json!({"action": "resume"}), &["End the rollback"]), "follows git again");
    w.wait("ConfigMap/a", |map| map["data"]["value"] == "3");

    w.repo.write("sync.yaml", manifest_sync("web", "app") + "  manual: true\n");
    let waiting = write(&[settings("a", "4")]);
    wait_says(&w, WEB, "would change 1 object");
    act(&ui, &preview(&w, &ui, json!({"action": "promote"}), &[&waiting[..7], "would change 1 object"]), "Promoted");
    w.wait("ConfigMap/a", |map| map["data"]["value"] == "4");
}

#[test]
fn a_command_takes_a_unique_part_of_a_name_and_says_the_whole() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("$NAME-web", "a")).write("api.yaml", manifest_sync("$NAME-web-api", "b"));
    w.repo.write("a/a.yaml", config_map("a", "1")).write("b/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    let short = format!("{}-web", w.name);
    let full = format!("{}.manifestsync.{short}", w.name);
    w.towline(&["pause", &short]).ok().says(&[&format!("Paused {full} until")]);
    assert!(w.object(&format!("SyncRecord/{full}"))["spec"]["pause"].is_object());
    w.towline(&["resume", &format!("ManifestSync/{short}")]).ok().says(&[&format!("Resumed {full}.")]);
    w.towline(&["history", &format!("{short}-a")]).ok().says(&[&format!("{full}-api")]);
    w.towline(&["pause", &format!("{}-w", w.name)]).exits(2).says(&[&format!("{full}, {full}-api")]);
}

#[test]
fn an_approval_that_is_repeated_does_not_pass_to_a_longer_name() {
    let w = World::new();
    let (short, long) = (format!("{}-web", w.name), format!("{}-web-db", w.name));
    w.repo.write("web.yaml", manifest_sync(&short, "a")).write("db.yaml", manifest_sync(&long, "b"));
    w.repo.write("a/a.yaml", config_map("a", "1")).write("b/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    w.repo.remove("web.yaml").remove("db.yaml").commit();
    w.sync().exits(1);
    w.towline(&["approve", &short]).ok();
    w.sync().exits(1);
    w.towline(&["approve", &short]).exits(2).says(&["is only a part of"]);
    w.sync().exits(1);
    assert_eq!(w.config_maps(), ["b"]);
}
