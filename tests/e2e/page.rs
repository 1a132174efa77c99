//! The status page in Chromium, and `/api/v1/records`.

mod acting;
mod large;

use std::time::Instant;

use crate::fleet::{EVERYWHERE, edges, point};
use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const FOCUSED: &str = "document.activeElement.dataset.record";
/// The elements whose text is wider than they are, and so is cut or prints over its neighbour.
const CUT: &str = "$$('html, main :is(h1, p, li, th, td, a, div)')
    .filter((it) => it.scrollWidth > it.clientWidth + 1 && it.clientWidth).map((it) => it.innerText)";
const AT_THE_EDGE: &str = "  clusters: {matchLabels: {tier: edge}}\n";
const ARCHIVE: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: orders-archive}\n";

fn open(daemon: &Daemon) -> Browser {
    Browser::open(&format!("http://{}/", daemon.address))
}

/// Checks that nothing is cut, wide or narrow, and leaves a picture of each. `TEST_SHOTS=4` adds the other schemes.
#[track_caller]
fn look(page: &Browser, name: &str) {
    let screens = [(1280, 880, "light"), (390, 1400, "dark"), (1280, 880, "dark"), (390, 1400, "light")];
    for (width, height, scheme) in screens.into_iter().take(setting("TEST_SHOTS", 2)) {
        page.screen(width, height, scheme);
        page.shoot(&format!("{name}-{width}-{scheme}"));
        assert_eq!(page.eval(CUT), json!([]), "{name} at {width}");
        assert_eq!(page.eval("document.documentElement.scrollWidth <= screen.width"), true, "{name} at {width}");
    }
    page.screen(1280, 880, "light");
}

fn type_in(page: &Browser, text: &str) {
    for key in text.chars() {
        page.press(&key.to_string());
    }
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
    for name in ["catalog", "checkout"] {
        document(w, name, EVERYWHERE);
    }
    document(w, "ingress", &format!("{EVERYWHERE}  dependsOn: [ManifestSync/search]\n"));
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
    w.repo.write("apps/ingress/config.yaml", config_map("ingress", "2"));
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
    look(&page, "healthy");

    // What a viewer is doing outlasts an update, even one that moves their row.
    page.press("/");
    for _ in 0..6 {
        page.press("ArrowDown");
    }
    assert_eq!(page.eval(FOCUSED), "shop.manifestsync.orders");
    spoil(&w);
    daemon.hup();
    page.wait_text("#attention", &["It keeps back\nManifestSync/ingress", "on milan, turin"]);
    page.wait_text("#verdict", &["2 problems, 1 deletion held"]);
    assert_eq!(page.eval(FOCUSED), "shop.manifestsync.orders");

    w.cluster.within("shop").patch("ConfigMap/checkout", json!({"data": {"value": "by hand"}}));
    page.wait_text("#activity", &["Drift repaired", "undid an edit of ConfigMap/shop/checkout"]);
    page.wait_text("#attention", &["sync/search.yaml:8:3", "Namespace/orders-archive"]);
    page.wait_text(".command", &["towline approve shop.manifestsync.orders"]);
    assert_eq!(page.texts(".opener b")[..5], ["ingress", "kiosk", "search", "orders", "edge-cache"]);
    let cells = page.eval("$$('[data-key$=kiosk] .cell').map((cell) => cell.firstChild?.ariaLabel)");
    assert_eq!(cells, json!([null, "Apply failed", "Apply failed"]));
    page.click("h1");
    look(&page, "failing");

    // The filter finds a held object and narrows the Events, and Enter opens the first match.
    type_in(&page, "/orders-archive");
    assert_eq!(page.texts(".opener b"), ["orders"]);
    wait_for("only its Events", || page.texts("#activity .subject").iter().all(|it| it == "ManifestSync/orders"));
    page.press("Enter");
    page.wait_text("#document .tree", &["Namespace orders-archive", "ConfigMap shop/orders"]);
    assert_eq!(page.eval("location.hash"), "#q=orders-archive&doc=shop.manifestsync.orders");
    assert_eq!(page.texts(":is(.act, a.object)").len(), 0, "the served page offers no action and no content");
    look(&page, "held");
    page.press("Escape");
    assert_eq!(page.eval(FOCUSED), "shop.manifestsync.orders");

    page.eval("location.hash = 'doc=shop.manifestsync.ingress&cluster=turin'");
    page.wait_text("#document", &["Objects on turin", "ConfigMap shop/ingress", "Depends on\nManifestSync/search"]);
    page.wait_text("#aside", &["History", "Ready\ncurrent", "sync/ingress.yaml"]);
    look(&page, "blocked");
    page.eval("location.hash = 'doc=other.manifestsync.web'");
    page.wait_text("h1", &["There is no such document"]);
    assert_eq!(daemon.get("/page/tree.json?record=other.manifestsync.web&cluster=home").0, 404);
    assert_eq!(daemon.get("/page/ui/manifest.json?record=shop.manifestsync.orders").0, 404);
    page.eval("location.hash = 'state=constructor'");
    page.wait_text("#states [aria-current]", &["All\n7"]);
    assert_eq!(page.texts(".row").len(), 7);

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
