//! An Argo CD repository, run as it is. `like_argocd` compares with the real one, and has the switch.

use base64::prelude::*;

use crate::{
    fleet::edges,
    harness::{
        git_http::{Response, Server, backend},
        *,
    },
    objects::*,
};

const HOME: &str = "https://kubernetes.default.svc";
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

/// Argo CD's namespace, and every destination's, is the test's own.
pub fn own(kind: &str, name: &str, spec: Value) -> Value {
    let mut object = object("argoproj.io/v1alpha1", kind, name, spec);
    object["metadata"]["namespace"] = "$NAME".into();
    object
}

fn spec(w: &World, path: &str, automated: Value) -> Value {
    json!({
        "project": "default",
        "source": {"repoURL": w.repo.url, "path": path},
        "destination": {"server": HOME, "namespace": "$NAME"},
        "syncPolicy": {"automated": automated},
    })
}

pub fn application(w: &World, name: &str, automated: Value) -> Value {
    own("Application", name, spec(w, &format!("apps/{name}"), automated))
}

fn with_finalizer(mut application: Value) -> Value {
    application["metadata"]["finalizers"] = json!([FINALIZER]);
    application
}

pub fn world(apps: &[&str]) -> World {
    let w = World::new();
    w.configure(json!({"argocd": {"path": "root.yaml"}}));
    for name in apps {
        w.repo.write(&format!("apps/{name}/map.yaml"), config_map(name, "1"));
    }
    w
}

fn record(w: &World, application: &str) -> String {
    format!("application.{}.{application}", w.name)
}

fn secret(name: &str, secret_type: &str, data: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"argocd.argoproj.io/secret-type": secret_type}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
}

fn cluster_secret(w: &World, name: &str, server: &str, cluster: &Cluster) -> Value {
    let tls = json!({"caData": BASE64_STANDARD.encode(cluster.authority()), "serverName": "127.0.0.1"});
    let config = json!({"bearerToken": w.user, "tlsClientConfig": tls}).to_string();
    secret(&name.to_lowercase(), "cluster", json!({"name": name, "server": server, "config": config}))
}

#[test]
fn the_defaults_sync_prune_and_delete_nothing_that_argo_cd_would_not() {
    let w = world(&["manual", "plain", "full", "kept", "deleted"]);
    w.repo.write("apps/plain/more.yaml", config_map("plain-more", "1"));
    w.repo.write("apps/full/more.yaml", config_map("full-more", "1"));
    let all = json!({"prune": true, "selfHeal": true});
    let apps = [
        application(&w, "manual", Value::Null),
        application(&w, "plain", json!({})),
        application(&w, "full", all.clone()),
        application(&w, "kept", all),
        with_finalizer(application(&w, "deleted", json!({}))),
    ];
    w.repo.write("root.yaml", file(&apps)).commit();
    w.sync().says(&["towline promote"]);
    assert_eq!(w.config_maps(), ["deleted", "full", "full-more", "kept", "plain", "plain-more"]);

    w.towline(&["promote", &format!("{}.{}", w.name, record(&w, "manual"))]).ok();
    w.repo.remove("apps/plain/more.yaml").remove("apps/full/more.yaml").write("root.yaml", file(&apps[..3])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["full", "kept", "manual", "plain", "plain-more"]);

    for name in ["plain", "full"] {
        w.patch(&format!("ConfigMap/{name}"), json!({"data": {"value": "edited"}}));
    }
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/plain", "/data/value"), "edited");
    assert_eq!(w.field("ConfigMap/full", "/data/value"), "1");

    w.configure(json!({}));
    w.sync();
    assert_eq!(w.config_maps(), ["full", "kept", "manual", "plain", "plain-more"]);
}

#[test]
fn a_set_that_fails_deletes_no_application_and_a_lost_folder_deletes_its_own() {
    let w = world(&["a", "b", "c"]);
    let set = |name: &str, folders: &str| {
        let generators =
            json!([{"git": {"repoURL": w.repo.url, "revision": "HEAD", "directories": [{"path": folders}]}}]);
        let template = json!({"metadata": {"name": name}, "spec": spec(&w, "{{.path.path}}", json!({"prune": true}))});
        file(&[own(
            "ApplicationSet",
            "all",
            json!({"goTemplate": true, "generators": generators, "template": template}),
        )])
    };
    w.repo.write("root.yaml", set("{{.path.basename}}", "apps/*")).commit();
    w.sync().ok();
    for (name, folders) in [("{{.path.basename", "apps/*"), ("{{.path.basename}}", "aps/*"), ("same", "apps/*")] {
        w.repo.write("root.yaml", set(name, folders)).commit();
        w.sync().exits(1).says(&["root.yaml:"]);
        assert_eq!(w.config_maps(), ["a", "b", "c"]);
    }
    w.repo.write("root.yaml", set("{{.path.basename}}", "apps/*")).remove("apps/c/map.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b"]);
}

#[test]
fn an_application_stops_when_its_project_no_longer_allows_it() {
    let w = world(&["limited", "free"]);
    let root = |repos: &str| {
        let destinations = json!([{"server": "*", "namespace": "*"}]);
        let project = own("AppProject", "team", json!({"sourceRepos": [repos], "destinations": destinations}));
        let mut limited = application(&w, "limited", json!({}));
        limited["spec"]["project"] = "team".into();
        file(&[project, limited, application(&w, "free", json!({}))])
    };
    let commit = w.repo.write("root.yaml", root("*")).commit();
    let _daemon = w.daemon_with(&["--interval", "1s"]);
    w.wait_ready(&commit);
    w.repo.write("root.yaml", root("other")).write("apps/limited/map.yaml", config_map("limited", "2")).commit();
    w.wait_condition("repoconfig", "Ready", "False");
    w.repo.write("apps/free/map.yaml", config_map("free", "2")).commit();
    w.wait("ConfigMap/free", |it| it["data"]["value"] == "2");
    assert_eq!(w.field("ConfigMap/limited", "/data/value"), "1");
    w.repo.write("root.yaml", root("*")).commit();
    w.wait("ConfigMap/limited", |it| it["data"]["value"] == "2");
}

#[test]
fn a_cluster_secret_is_a_destination_and_one_that_reaches_home_is_home() {
    let w = world(&["near", "far"]);
    let edge = &edges()[0];
    let app = |name: &str, cluster: &str| {
        let mut app = application(&w, name, json!({"prune": true}));
        app["spec"]["destination"] = json!({"name": cluster, "namespace": "$NAME"});
        app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
        app
    };
    w.repo.write("root.yaml", file(&[app("near", "Alias"), app("far", "Edge")])).commit();
    w.sync().exits(1).says(&["root.yaml:", "Edge"]);

    w.apply(cluster_secret(&w, "Edge", &edge.url(), edge));
    w.apply(cluster_secret(&w, "Alias", &w.cluster.url().replace("127.0.0.1", "localhost"), &w.cluster));
    w.sync().ok().never_says(&w.user);
    assert_eq!(w.config_maps(), ["near"]);
    assert_eq!(w.record(&record(&w, "near"))["status"]["clusters"][0]["name"], "home");
    edge.within(&w.name).object("ConfigMap/far");

    // Neither a Secret that stops working nor one that goes takes anything away.
    w.apply(cluster_secret(&w, "Alias", &format!("https://127.0.0.1:{}", free_port()), &w.cluster));
    w.delete("Secret/edge");
    w.sync().exits(1).says(&["Alias", "Edge"]);
    assert_eq!(w.config_maps(), ["near"]);
    edge.within(&w.name).object("ConfigMap/far");
}

#[test]
fn an_application_takes_over_what_the_root_applied_and_may_render_itself() {
    let w = world(&["settings"]);
    let own = application(&w, "settings", json!({"prune": true, "selfHeal": true}));
    let mut first = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"value": "first"}});
    first["metadata"] = json!({"name": "settings", "namespace": "$NAME"});
    w.repo.write("apps/settings/self.yaml", file(std::slice::from_ref(&own)));
    w.repo.write("root.yaml", file(&[own, first])).commit();
    for _ in 0..2 {
        w.sync().ok();
        assert_eq!(w.field("ConfigMap/settings", "/data/value"), "1");
    }
}

#[test]
fn a_root_that_is_a_chart_makes_no_release() {
    tool("helm");
    let w = world(&["web"]);
    w.configure(json!({"argocd": {"path": "root"}}));
    w.repo.write("root/Chart.yaml", "{apiVersion: v2, name: root, version: 1.0.0}");
    w.repo.write("root/templates/web.yaml", file(&[application(&w, "web", json!({}))])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["web"]);
    assert_eq!(w.record("bootstrap.argocd")["status"]["releases"], Value::Null);
}

#[test]
fn a_folder_stands_for_the_repository_that_its_applications_name() {
    let w = world(&[]);
    let mut app = application(&w, "web", Value::Null);
    app["spec"]["source"]["repoURL"] = format!("http://127.0.0.1:{}/gone.git", free_port()).into();
    app["spec"]["source"]["targetRevision"] = "main".into();
    w.write("copy/root.yaml", &file(&[app]));
    w.write("copy/apps/web/map.yaml", &config_map("uncommitted", "1"));
    w.towline(&["render", "--dir", "copy", "--argocd", "root.yaml"]).ok().says(&["name: uncommitted"]);
}

#[test]
fn a_repository_secret_at_home_signs_in_for_an_application_on_another_cluster() {
    let (w, other, edge) = (world(&[]), Repo::new("other"), &edges()[1]);
    other.write("app/map.yaml", config_map("private", "1")).commit();
    let root = other.served();
    let server = Server::http(move |request| {
        let is_let_in = request.login().as_deref() == Some("me:hunter2");
        if is_let_in { backend(&root, &request) } else { Response::new(401, "") }
    });
    let host = format!("http://127.0.0.1:{}", server.port);
    let url = format!("{host}/other.git");
    w.configure(json!({"argocd": {"path": "root.yaml"}, "readRepos": [url]}));
    let mut app = application(&w, "private", json!({}));
    app["spec"]["source"] = json!({"repoURL": url, "path": "app"});
    app["spec"]["destination"]["server"] = edge.url().into();
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    w.repo.write("root.yaml", file(&[app])).commit();
    w.apply(cluster_secret(&w, "edge", &edge.url(), edge));
    let daemon = w.daemon();
    w.wait_condition(&record(&w, "private"), "Synced", "False");
    w.apply(secret("login", "repo-creds", json!({"url": host, "username": "me", "password": "hunter2"})));
    edge.within(&w.name).wait("ConfigMap/private", |_| true);
    daemon.term().ok().never_says("hunter2");
}

#[test]
fn the_applications_that_go_with_a_cluster_secret_are_held() {
    let w = world(&["in-cluster", "alias"]);
    let mut template =
        json!({"metadata": {"name": "{{name}}"}, "spec": spec(&w, "apps/{{name}}", json!({"prune": true}))});
    template["spec"]["destination"]["server"] = "{{server}}".into();
    let set = own("ApplicationSet", "all", json!({"generators": [{"clusters": {}}], "template": template}));
    w.repo.write("root.yaml", file(&[set])).commit();
    w.apply(cluster_secret(&w, "alias", &w.cluster.url(), &w.cluster));
    w.sync().ok();
    w.delete("Secret/alias");
    w.sync().says(&["towline approve"]);
    assert_eq!(w.config_maps(), ["alias", "in-cluster"]);
}

#[test]
fn the_root_gets_its_object_back_from_an_application_that_another_repository_drops() {
    let w = world(&["settings"]);
    let other = Repo::new("other");
    let settings = with_finalizer(application(&w, "settings", json!({"prune": true, "selfHeal": true})));
    other.write("apps/settings.yaml", file(&[settings]).replace("$NAME", &w.name));
    other.write("apps/o.yaml", config_map("o", "1")).commit();
    let mut parent = application(&w, "parent", json!({"prune": true}));
    parent["spec"]["source"] = json!({"repoURL": other.url, "path": "apps"});
    let mut first = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"value": "first"}});
    first["metadata"] = json!({"name": "settings", "namespace": "$NAME"});
    let revision = w.repo.write("root.yaml", file(&[parent, first])).commit();
    let _daemon = polling_daemon(&w);
    w.wait_ready(&revision);
    let before = w.wait("ConfigMap/settings", |map| map["data"]["value"] == "1");

    other.remove("apps/settings.yaml").commit();
    let after = w.wait("ConfigMap/settings", |map| map["data"]["value"] == "first");
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
}
