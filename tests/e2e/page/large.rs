//! The page with many documents and clusters, long names, and a cluster that stops answering.

use reqwest::Method;

use super::{look, open, type_in};
use crate::harness::*;

/// Lets the ServiceAccount `viewer` use these API groups, beside those that towline cannot start without.
fn allow(w: &World, groups: &[&str]) {
    let groups = [groups, &["", "towline.dev", "apiextensions.k8s.io", "coordination.k8s.io"]].concat();
    w.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "viewer"},
        "rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}],
    }));
}

fn become_viewer(w: &mut World) {
    allow(w, &["events.k8s.io"]);
    w.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "viewer"}}));
    w.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "viewer"},
        "roleRef": {"kind": "ClusterRole", "name": "viewer"},
        "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": w.name}],
    }));
    let issued =
        w.must(Method::POST, &format!("{}/token", w.path("ServiceAccount/viewer")), "json", &json!({"spec": {}}));
    w.kubeconfig = w.cluster.kubeconfig(issued["status"]["token"].as_str().unwrap());
}

fn create_record(w: &World, name: &str, reason: &str, message: &str, clusters: Vec<Value>) {
    let (status, since) = (if reason == "Ready" { "True" } else { "False" }, jiff::Timestamp::now());
    let ready =
        json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
    let record = json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "SyncRecord",
        "metadata": {"name": name, "labels": {"towline.dev/repoconfig": name.split('.').next()}},
        "status": {"conditions": [ready], "clusters": clusters},
    });
    w.must(Method::POST, "/apis/towline.dev/v1alpha1/syncrecords", "json", &record);
}

/// A record as a towline with 100 clusters leaves it. Every hundredth document goes to all, of which one is down.
fn leave_record(w: &World, number: usize) {
    let place = |site: usize| match (format!("site-{site:02}"), site) {
        (name, 99) => json!({"name": name, "reason": "Unreachable", "message": "connection refused"}),
        (name, _) => json!({"name": name, "reason": "Ready", "ready": true, "objects": 3}),
    };
    let (sites, reason, message) = match number % 100 {
        50 => (0..100, "Unreachable", "cluster site-99: connection refused"),
        _ => (number % 96..number % 96 + 3, "Ready", ""),
    };
    create_record(w, &format!("{}.manifestsync.app-{number:03}", w.name), reason, message, sites.map(place).collect());
}

fn look_at_long_names(w: &World) {
    let (repo_config, cluster) = ("r".repeat(63), "production-europe-west-frankfurt-payments-1");
    let place = |name| json!({"name": name, "reason": "Ready", "ready": true, "objects": 1});
    create_record(w, &format!("{repo_config}.repoconfig"), "Ready", "", Vec::new());
    for name in ["payments-cache", &"d".repeat(63)] {
        create_record(
            w,
            &format!("{repo_config}.manifestsync.{name}"),
            "Ready",
            "",
            vec![place("home"), place(cluster)],
        );
    }
    let ui = w.ui();
    let page = Browser::open(&ui.url);
    page.wait_text("#grid", &["payments-cache", cluster]);
    look(&page, "long-names");
    page.click(".opener");
    page.wait_text("#document", &[cluster]);
    look(&page, "long-names-document");
}

#[test]
fn the_page_is_usable_with_a_thousand_documents_and_says_what_is_stale() {
    // Its own, since every daemon on the shared cluster would watch these records.
    let mut w = World::on(&Cluster::new());
    become_viewer(&mut w);
    // With no commit, towline leaves the records as it finds them.
    w.repo.set_outage(true);
    w.sync().exits(1);
    look_at_long_names(&w);
    for number in 0..1000 {
        leave_record(&w, number);
    }
    let daemon = w.daemon();
    let page = open(&daemon);
    page.wait_text("#verdict", &["2 problems", "990 of 1,000 documents ready", "100 clusters"]);
    page.wait_text("#attention", &["Fetch failed", "Unreachable", "Show all 10", "on site-99"]);
    assert_eq!(page.texts(".opener b")[..2], ["app-050", "app-150"]);
    assert_eq!(page.texts(".row .counts")[0], "1\n99");
    look(&page, "thousand");
    page.click(".opener");
    page.wait_text("#document", &["99 clusters, 3 objects each", "Objects on site-99", "Show all 99"]);
    look(&page, "hundred-clusters");
    page.press("Escape");

    page.click("#grid .foot .more");
    assert_eq!(page.eval("$$('.row').length"), 1000);
    type_in(&page, "/p-9");
    assert_eq!(page.eval("$$('.row').length"), 100);
    let doing = "[scrollY, document.activeElement.value, location.hash]";
    let before = page.eval(&format!("scrollTo(0, 200); {doing}"));
    assert_eq!(before, json!([200, "p-9", "#q=p-9&open=documents"]));
    allow(&w, &[]);
    page.wait_text("#activity", &["RBAC does not allow this", "Cannot list the Events", "forbidden"]);
    assert_eq!(page.eval(doing), before);

    w.cluster.stop();
    page.wait_text("header", &["Stale", "Cannot list the records", "it was read"]);
    page.wait_text("#verdict", &["Last seen: 2 problems"]);
    assert_eq!(daemon.get("/api/v1/records").0, 503);
    page.shoot("stale");
    daemon.kill();
    page.wait_text("header", &["Stale", "towline is not answering"]);
    assert_eq!(page.eval("$$('.row').length"), 100);
}
