//! The status page in Chromium, and `/api/v1/records`.

use std::time::Instant;

use reqwest::Method;

use crate::fleet::{EVERYWHERE, edges, point};
use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const FOCUSED: &str = "document.activeElement.title";
const FITS: &str = "document.documentElement.scrollWidth <= screen.width";
const AT_THE_EDGE: &str = "  clusters: {matchLabels: {tier: edge}}\n";
const ARCHIVE: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: orders-archive}\n";

fn open(daemon: &Daemon) -> Browser {
    Browser::open(&format!("http://{}/", daemon.address))
}

fn document(w: &World, name: &str, rest: &str) {
    let text = manifest_sync(name, &format!("apps/{name}")).replace("$NAME", "shop") + rest;
    w.repo.write(&format!("sync/{name}.yaml"), text).write(&format!("apps/{name}/config.yaml"), config_map(name, "1"));
}

/// Its names are fit for the README's picture, and no other test may use them.
fn shop() -> World {
    let w = World::new();
    let mut config = World::repo_config("shop", json!({}));
    for (name, cluster) in ["milan", "turin"].into_iter().zip(edges()) {
        point(&w, name, cluster, &w.user);
        let (metadata, spec) = (json!({"name": name, "labels": {"tier": "edge"}}), format!("secrets/{name}"));
        config += &format!("---\napiVersion: towline.dev/v1alpha1\nkind: Cluster\nmetadata: {metadata}\n");
        config += &format!("spec: {{kubeconfig: {spec}}}\n");
    }
    w.write("config.yaml", &config);
    w.repo.write("README.md", "Nothing yet.").commit();
    w
}

fn stock(w: &World) {
    for name in ["catalog", "checkout", "ingress"] {
        document(w, name, EVERYWHERE);
    }
    for name in ["orders", "search"] {
        document(w, name, "");
    }
    for name in ["kiosk", "edge-cache"] {
        document(w, name, AT_THE_EDGE);
    }
    w.repo.write("apps/orders/archive.yaml", ARCHIVE).commit();
}

fn spoil(w: &World) {
    document(w, "search", "  pasued: true\n");
    document(w, "edge-cache", &format!("{AT_THE_EDGE}  paused: true\n"));
    w.repo.write("apps/kiosk/config.yaml", config_map("kiosk", "2") + "  bad key: x\n");
    w.repo.write("apps/catalog/config.yaml", config_map("catalog", "2")).remove("apps/orders/archive.yaml").commit();
}

#[test]
fn the_page_follows_a_repository_from_empty_to_healthy_to_failing() {
    let w = shop();
    let daemon = w.daemon();
    let page = open(&daemon);
    page.wait_text("main", &["No documents yet", "kind: ManifestSync", &w.repo.url]);
    page.shoot("empty");

    stock(&w);
    daemon.hup();
    page.wait_text("#verdict", &["Everything is ready", "7 of 7 documents ready", "3 clusters"]);
    page.wait_text("#repositories", &[&w.repo.git(&["rev-parse", "HEAD"])[..7]]);
    assert_eq!(page.texts("#attention"), [""]);
    assert_eq!(page.texts("th.cluster"), ["home", "milan", "turin"]);
    page.shoot("healthy");

    // What a viewer is doing outlasts an update, even one that moves their row.
    page.click(".opener[title$=checkout]");
    for _ in 0..4 {
        page.press("ArrowDown");
    }
    page.press("Enter");
    page.eval("getSelection().selectAllChildren($('[data-key$=orders] [data-key=File] code'))");
    spoil(&w);
    daemon.hup();
    page.wait_text("#verdict", &["2 problems, 1 deletion held"]);
    assert_eq!(page.eval(FOCUSED), "ManifestSync/orders");
    assert_eq!(page.eval("getSelection().toString()"), "sync/orders.yaml");
    assert_eq!(page.texts(".details").len(), 2);
    page.press("Enter");
    page.click(".opener[title$=checkout]");

    w.cluster.within("shop").patch("ConfigMap/checkout", json!({"data": {"value": "by hand"}}));
    page.wait_text(
        "#activity",
        &["Drift repaired", "undid an edit of ConfigMap/shop/checkout", "applied ConfigMap/shop/catalog at"],
    );
    page.wait_text("#attention", &["sync/search.yaml:8:3", "on milan, turin", "Namespace/orders-archive"]);
    page.wait_text(".command", &["towline approve shop.manifestsync.orders"]);
    assert_eq!(page.texts(".opener b")[..4], ["kiosk", "search", "orders", "edge-cache"]);
    let cells = page.eval("$$('[data-key$=kiosk] .cell').map((cell) => cell.firstChild?.ariaLabel)");
    assert_eq!(cells, json!([null, "Apply failed", "Apply failed"]));
    page.click("h1");
    for (name, width, height, scheme) in [("failing", 1280, 880, "light"), ("phone", 390, 1500, "light")] {
        page.screen(width, height, scheme);
        assert_eq!(page.eval(FITS), true, "{name}");
        page.shoot(name);
    }
    page.screen(1280, 1000, "dark");
    page.click("#attention [data-value$=kiosk]");
    assert_eq!(page.eval(FOCUSED), "ManifestSync/kiosk");
    page.shoot("dark");

    document(&w, "search", &format!("  {MARKUP:?}: 1\n"));
    w.repo.commit();
    daemon.hup();
    page.wait_text("#attention", &[MARKUP]);
    page.wait_text("#activity", &[MARKUP]);
    assert_eq!(page.texts("main img").len(), 0);
    assert_eq!(page.eval("try { document.body.innerHTML = '<b>' } catch (error) { error.name }"), "TypeError");
}

#[test]
fn records_are_served_as_status_prints_them_and_read_only_for_those_who_ask() {
    let w = World::new();
    let commit =
        w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1")).commit();
    let other = format!("{}-other", w.name);
    w.towline(&["sync", "--repo", &Repo::new(&other).url, "--name", &other]).exits(1);
    let daemon = w.daemon();
    w.wait_ready(&commit);
    let readings = || {
        w.requests()
            .iter()
            .filter(|it| it.resource == "syncrecords" && it.uri.contains("labelSelector=towline.dev%2Frepoconfig"))
            .count()
    };
    assert_eq!(readings(), 0);

    let mut printed = w.towline(&["status", "-o", "json"]).ok().json();
    let is_of = |record: &Value, name: &str| record["metadata"]["labels"]["towline.dev/repoconfig"] == name;
    let items = printed["items"].as_array_mut().unwrap();
    assert!(items.iter().any(|record| is_of(record, &other)));
    items.retain(|record| is_of(record, &w.name));
    assert_eq!(items.len(), 2);
    let start = Instant::now();
    for _ in 0..50 {
        let (status, body) = daemon.get("/api/v1/records");
        assert_eq!((status, &serde_json::from_str::<Value>(&body).unwrap()), (200, &printed));
    }
    assert!((1..=start.elapsed().as_secs() as usize + 1).contains(&readings()), "{} readings", readings());
}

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

/// A record as a towline with 30 clusters leaves it. Every hundredth document goes to all, of which one is down.
fn leave_record(w: &World, number: usize) {
    let place = |site: usize| match (format!("site-{site:02}"), site) {
        (name, 29) => json!({"name": name, "reason": "Unreachable", "message": "connection refused"}),
        (name, _) => json!({"name": name, "reason": "Ready", "ready": true, "objects": 3}),
    };
    let (sites, status, reason, message) = match number % 100 {
        50 => (0..30, "False", "Unreachable", "cluster site-29: connection refused"),
        _ => (number % 26..number % 26 + 3, "True", "Ready", ""),
    };
    let since = jiff::Timestamp::now();
    let ready =
        json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
    let record = json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "SyncRecord",
        "metadata": {"name": format!("{}.manifestsync.app-{number:03}", w.name), "labels": {"towline.dev/repoconfig": w.name}},
        "status": {"conditions": [ready], "clusters": sites.map(place).collect::<Vec<_>>()},
    });
    w.must(Method::POST, "/apis/towline.dev/v1alpha1/syncrecords", "json", &record);
}

#[test]
fn the_page_is_usable_with_a_thousand_documents_and_says_what_is_stale() {
    // Its own, since every daemon on the shared cluster would watch these records.
    let mut w = World::on(&Cluster::new());
    become_viewer(&mut w);
    // With no commit, towline leaves the records as it finds them.
    w.repo.set_outage(true);
    w.sync().exits(1);
    for number in 0..1000 {
        leave_record(&w, number);
    }
    let daemon = w.daemon();
    let page = open(&daemon);
    page.wait_text("#verdict", &["2 problems", "990 of 1,000 documents ready", "30 clusters"]);
    page.wait_text("#attention", &["Fetch failed", "Unreachable", "Show all 10", "on site-29"]);
    assert_eq!(page.texts(".opener b")[..2], ["app-050", "app-150"]);
    assert_eq!(page.texts("th.cluster")[..2], ["site-29", "site-00"]);
    page.shoot("thousand");
    page.screen(390, 1000, "dark");
    assert_eq!(page.eval(FITS), true);
    page.shoot("thousand-phone");
    page.screen(1280, 800, "light");

    page.click("#grid .foot .more");
    assert_eq!(page.eval("$$('.row').length"), 1000);
    for key in "/p-9".chars() {
        page.press(&key.to_string());
    }
    assert_eq!(page.eval("$$('.row').length"), 100);
    let doing = "[$('.scroller').scrollTop, scrollY, document.activeElement.value, location.hash]";
    let before = page.eval(&format!("$('.scroller').scrollTop = 500; scrollTo(0, 200); {doing}"));
    assert_eq!(before, json!([500, 200, "p-9", "#q=p-9"]));
    allow(&w, &[]);
    page.wait_text("#activity", &["Events cannot be listed", "stale", "forbidden", "Fetch failed"]);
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
