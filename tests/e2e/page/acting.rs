//! `towline ui` in Chromium: seeing what broke, since which commit and why, and putting it right.

use super::{MARKUP, look, type_in};
use crate::fleet::{EVERYWHERE, configure, edges, point};
use crate::harness::*;

const APPS: [&str; 6] = ["api", "auth", "cart", "mail", "search", "worker"];
const STAGES: &str = "  rollout: {stages: [{name: canary, clusters: {matchLabels: {ring: canary}}}, {name: prod, clusters: {}, manual: true}]}\n";

fn deployment(name: &str, image: &str) -> String {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
    )
}

fn commit(w: &World, image: &str, subject: &str) -> String {
    w.repo.write("app/all.yaml", APPS.map(|name| deployment(name, image)).concat());
    w.repo.git(&["add", "--all"]);
    w.repo.git(&["commit", "-m", subject]);
    w.repo.push()
}

/// Plays the kubelet for the six Pods that have this image.
fn set_pods(w: &World, image: &str, status: Value) {
    let list =
        || Vec::from_iter(w.list("Pod").into_iter().filter(|pod| pod["spec"]["containers"][0]["image"] == image));
    for pod in wait_for("the Pods", || Some(list()).filter(|pods| pods.len() == APPS.len())) {
        w.set_status(&format!("Pod/{}", pod["metadata"]["name"].as_str().unwrap()), status.clone());
    }
}

/// Checks what the open dialog says will happen, and goes ahead by the keyboard.
#[track_caller]
fn confirm(page: &Browser, preview: &[&str], result: &str) {
    page.wait_text("dialog", preview);
    page.eval("$('#answers [type=submit]').focus()");
    page.press("Enter");
    page.wait_text("dialog .done", &[result]);
    page.press("Enter");
    assert_eq!(page.eval("$('dialog').open"), false);
}

#[test]
fn someone_who_is_paged_sees_the_cause_and_the_commit_and_rolls_back() {
    let w = World::on(&Cluster::new().with_these_controllers("deployment,replicaset"));
    point(&w, "canary", &edges()[0], &w.user);
    configure(&w, json!({}), &[("canary", "ring: canary")]);
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/login.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {a: hunter2}}");
    w.repo.write("flags.yaml", manifest_sync("flags", "flags") + EVERYWHERE + STAGES);
    w.repo.write("flags/a.yaml", config_map("flags", "1"));
    let good = commit(&w, "shop:1", "Release 1");
    let daemon = w.daemon();
    set_pods(&w, "shop:1", json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
    let ui = w.ui();
    let page = Browser::open(&ui.origin);
    page.wait_text("#outage", &["token"]);
    page.eval(&format!("location.href = {:?}", ui.url));
    page.wait_text("#attention", &["Awaiting promotion\nManifestSync/flags"]);
    assert_eq!(page.eval("location.href"), format!("{}/", ui.origin));
    // Any site can make this link, and it must not sign the user out.
    page.eval("window.isOld = true; location.href = '/?token=junk'");
    wait_for("the new page", || page.eval("window.isOld").is_null());
    page.wait_text("#attention", &["Awaiting promotion\nManifestSync/flags"]);

    page.click("#attention .subject");
    page.wait_text("[aria-label=Rollout]", &["canary\nDone", "prod\nAwaiting promotion"]);
    look(&page, "rollout");
    page.click("#document [data-key=promote]");
    confirm(&page, &["prod", "towline promote"], "Promoted");
    page.press("Escape");
    page.wait_text("#verdict", &["Everything is ready"]);

    let bad = commit(&w, "shop:typo", &format!("Release 2 {MARKUP}"));
    daemon.hup();
    let state = json!({"waiting": {"reason": "ImagePullBackOff"}});
    set_pods(&w, "shop:typo", json!({"containerStatuses": [{"name": "main", "image": "shop:typo", "state": state}]}));
    page.wait_text("#attention", &["Stuck", "ImagePullBackOff", "more", &bad[..7], MARKUP]);
    page.wait_text("#verdict", &["1 problem"]);
    look(&page, "stuck");
    type_in(&page, "/worker");
    assert_eq!(page.texts(".opener b"), ["web"]);
    page.press("Enter");
    page.wait_text(".cause", &["container main: ImagePullBackOff"]);
    look(&page, "tree");

    page.press("ArrowDown");
    page.press("Enter");
    page.wait_text(".pane", &["Scaled up replica set"]);
    look(&page, "events");
    page.click("[data-key^=Secret] .object");
    page.wait_text(".pane", &["kind: Secret", "***"]);
    page.eval("location.reload()");
    page.wait_text(".pane", &["kind: Secret"]);
    let shown = page.texts("body").concat();
    assert!(!shown.contains("hunter2") && !shown.contains("aHVudGVyMg") && page.texts("main img").is_empty());
    look(&page, "manifest");

    page.click("#document [data-key=rollback]");
    page.wait_text("dialog", &["Release 1"]);
    look(&page, "dialog");
    assert_eq!(w.record("manifestsync.web")["metadata"]["annotations"]["towline.dev/rollback"], Value::Null);
    confirm(&page, &[&good[..7]], "back to");
    page.wait_text("#document", &["it is back at"]);
    assert_eq!(w.field("Deployment/api", "/spec/template/spec/containers/0/image"), "shop:1");

    page.click("#heading [data-key=pause]");
    page.wait_text("dialog", &["towline pause"]);
    page.click("[name=reason]");
    type_in(&page, "INC-7");
    confirm(&page, &[], "Paused");
    page.wait_text("#document", &["INC-7"]);
}
