//! Telling people. Alertmanager is the real one; the chat services are stand-ins that only keep what they are sent.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;

use crate::git::{commit, wait_value, world};
use crate::harness::git_http::{Request, Response, Server};
use crate::harness::*;
use crate::objects::{file, object, push, refused};

/// The part of a receiver's URL that no log or record may hold.
const SECRET_PATH: &str = "T0451/hook-secret";

struct Inbox {
    url: String,
    /// What it answers.
    status: Arc<AtomicU16>,
    taken: Arc<Mutex<Vec<Request>>>,
    _server: Server,
}

impl Inbox {
    fn new() -> Self {
        let (status, taken) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<_>>>::default());
        let (answer, kept) = (status.clone(), taken.clone());
        let server = Server::http(move |request| {
            let status = answer.load(Ordering::SeqCst);
            kept.lock().unwrap().extend((status == 200).then_some(request));
            Response::new(status, "ok")
        });
        Self { url: format!("http://127.0.0.1:{}/{SECRET_PATH}", server.port), status, taken, _server: server }
    }

    /// An item of `notify`.
    fn entry(&self, w: &World, service: &str) -> Value {
        json!({"type": service, "urlFile": w.write(&format!("{service}.url"), &format!("{}\n", self.url))})
    }

    fn messages(&self) -> Vec<Value> {
        self.taken.lock().unwrap().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
    }

    /// Waits until exactly these events have come, and gives the last.
    #[track_caller]
    fn wait_events(&self, events: &[&str]) -> Value {
        wait_for(&format!("the events {events:?}"), || {
            let mut messages = self.messages();
            match messages.iter().map(|message| &message["event"]).eq(events) {
                true => Ok(messages.pop().unwrap()),
                false => Err(format!("{messages:#?}")),
            }
        })
    }
}

#[test]
fn one_cause_is_one_message_and_a_restart_repeats_none() {
    let (w, inbox) = (world(), Inbox::new());
    let mut receiver = inbox.entry(&w, "webhook");
    receiver["secretFile"] = json!(w.write("signing", "sesame\n"));
    w.configure(json!({"notify": [receiver]}));
    w.repo.write("after.yaml", manifest_sync("after", "after") + "  dependsOn: [ManifestSync/web]\n");
    w.repo.write("after/b.yaml", config_map("b", "1")).write("app/bad.yaml", file(&[refused("bad")]));
    let broken = w.repo.commit();
    let daemon = w.daemon();
    let failed = inbox.wait_events(&["failed"]);
    assert_eq!(failed["documents"], json!(["ManifestSync/web", "ManifestSync/after"]));
    assert_eq!(failed["commit"]["revision"], broken);
    assert_eq!(failed["commands"], json!([format!("towline status {}.manifestsync.web", w.name)]));
    assert_contains(failed["cause"].as_str().unwrap(), &["Service/"]);
    let request = inbox.taken.lock().unwrap()[0].clone();
    let signature = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"sesame"), &request.body));
    assert_eq!(request.header("x-signature"), Some(&*format!("sha256={signature}")));
    let series = format!("towline_document_not_ready{{repoconfig=\"{0}\",record=\"{0}.manifestsync.web\"", w.name);
    assert_contains(&daemon.get("/metrics").1, &[&series]);
    daemon.term().ok();

    w.sync().exits(1);
    inbox.wait_events(&["failed"]);
    w.repo.remove("app/bad.yaml").commit();
    let daemon = w.daemon();
    assert_eq!(inbox.wait_events(&["failed", "recovered"])["documentCount"], 2);
    w.repo.write("after/b.yaml", "# Nothing.\n");
    push(&w, &daemon);
    let held = inbox.wait_events(&["failed", "recovered", "held"]);
    assert_contains(&held["commands"].to_string(), &["towline approve"]);
}

#[test]
fn a_sync_and_a_repair_are_told_to_who_asks() {
    let (w, inbox) = (world(), Inbox::new());
    let mut receiver = inbox.entry(&w, "webhook");
    receiver["events"] = json!(["synced", "drift"]);
    w.configure(json!({"notify": [receiver]}));
    let _daemon = w.daemon();
    assert_eq!(inbox.wait_events(&["synced"])["documents"], json!(["ManifestSync/web"]));
    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    assert_contains(&inbox.wait_events(&["synced", "drift"])["cause"].to_string(), &["ConfigMap/"]);
}

#[test]
fn each_chat_service_gets_its_format_and_a_dead_one_delays_nothing() {
    let (w, inboxes) = (world(), [(); 3].map(|()| Inbox::new()));
    let [slack, teams, discord] = &inboxes;
    slack.status.store(503, Ordering::SeqCst);
    w.configure(json!({"notify": [slack.entry(&w, "slack"), teams.entry(&w, "teams"), discord.entry(&w, "discord")]}));
    w.repo.write("app/bad.yaml", "kind: [\n").git(&["add", "--all"]);
    w.repo.git(&["commit", "-m", "<!channel> @everyone"]);
    w.repo.push();
    let daemon = Daemon::start(w.sourced(&["run", "--interval", "1h"]).env("RUST_LOG", "towline=debug"));
    let first = |inbox: &Inbox| wait_for("a message", || inbox.messages().into_iter().next());
    assert_contains(&first(teams).to_string(), &["AdaptiveCard", "Failed in", "app/bad.yaml:"]);
    assert_eq!(first(discord)["allowed_mentions"], json!({"parse": []}));
    daemon.wait_log(&["cannot notify notify[0]", "503"]);

    commit(w.repo.remove("app/bad.yaml"), "2");
    daemon.hup();
    wait_value(&w, "2");
    slack.status.store(200, Ordering::SeqCst);
    assert_contains(&first(slack).to_string(), &["Failed in", "&lt;!channel&gt;"]);
    wait_for("the second message", || slack.messages().len() == 2);
    daemon.term().ok().never_says(SECRET_PATH);
    assert!(!json!(w.list("SyncRecord")).to_string().contains(SECRET_PATH));
}

#[test]
fn alertmanager_has_an_alert_for_as_long_as_a_document_fails() {
    let (w, address) = (world(), format!("127.0.0.1:{}", free_port()));
    let settings = w.write("alertmanager.yaml", "route: {receiver: none}\nreceivers: [{name: none}]\n");
    let mut alertmanager = command(tool("prometheus-alertmanager"));
    alertmanager.arg("--config.file").arg(settings).arg("--storage.path").arg(w.file("alerts"));
    let _alertmanager =
        Process::spawn(alertmanager.args(["--web.listen-address", &address, "--cluster.listen-address="]));
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let wait_alerts = |count: usize| {
        wait_for(&format!("{count} alerts"), || {
            let body = client.get(format!("http://{address}/api/v2/alerts")).send().ok()?.bytes().ok()?;
            serde_json::from_slice::<Vec<Value>>(&body).ok().filter(|alerts| alerts.len() == count)
        })
    };
    wait_alerts(0);
    w.configure(json!({"notify": [{"type": "alertmanager", "urlFile": w.write("url", &format!("http://{address}"))}]}));
    w.repo.write("app/bad.yaml", file(&[refused("bad")])).commit();
    let daemon = w.daemon();
    let labels = wait_alerts(1)[0]["labels"].take();
    assert_eq!([&labels["alertname"], &labels["record"]], ["TowlineFailed", &format!("{}.manifestsync.web", w.name)]);
    w.repo.remove("app/bad.yaml");
    push(&w, &daemon);
    wait_alerts(0);
}

#[test]
fn a_flux_alert_tells_its_provider_of_the_documents_that_it_names() {
    let (w, inbox) = (crate::flux::world(), Inbox::new());
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hook"}, "stringData": {"address": inbox.url}}));
    let own = |kind: &str, spec: Value| {
        let mut object = object("notification.toolkit.fluxcd.io/v1beta3", kind, "chat", spec);
        object["metadata"]["namespace"] = "$NAME".into();
        object
    };
    let sources = json!([{"kind": "Kustomization", "name": "apps"}]);
    let objects = [
        crate::flux::kustomization("apps", "apps", json!({})),
        crate::flux::kustomization("other", "missing", json!({})),
        own("Provider", json!({"type": "generic", "secretRef": {"name": "hook"}})),
        own("Alert", json!({"providerRef": {"name": "chat"}, "eventSeverity": "error", "eventSources": sources})),
    ];
    w.repo.write("prod/all.yaml", file(&objects)).write("apps/bad.yaml", file(&[refused("bad")])).commit();
    w.sync().exits(1).never_says(SECRET_PATH);
    assert_eq!(inbox.wait_events(&["failed"])["documents"], json!([format!("Kustomization/{}/apps", w.name)]));
}

#[test]
fn a_url_in_the_config_is_refused_and_not_repeated() {
    let w = world();
    w.configure(json!({"notify": [{"type": "slack", "urlFile": format!("https://127.0.0.1/{SECRET_PATH}")}]}));
    w.sync().exits(2).says(&["config.yaml:", "put it in a file"]).never_says(SECRET_PATH);
}

#[test]
fn a_redirect_is_no_delivery() {
    let w = world();
    let server = Server::http(|request| match &*request.method {
        "POST" => Response::new(302, "").with_header("Location", "/hook"),
        _ => Response::new(200, "Please sign in."),
    });
    let url = w.write("url", &format!("http://127.0.0.1:{}/hook", server.port));
    w.configure(json!({"notify": [{"type": "webhook", "urlFile": url, "events": ["synced"]}]}));
    w.daemon().wait_log(&["cannot notify notify[0]", "it redirects"]);
}
