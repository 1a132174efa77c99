//! Push webhooks: who may cause a fetch, and what strangers cannot cost.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use aws_lc_rs::hmac;

use crate::git::{commit, wait_value, world};
use crate::harness::*;

pub struct WebhookDaemon {
    daemon: Daemon,
    pub address: String,
}

impl WebhookDaemon {
    /// It never polls, and logs each trigger.
    pub fn start(w: &World) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = w.sourced(&["run", "--interval", "1h"]);
        command.env("TOWLINE_WEBHOOK_LISTEN", &address).env("RUST_LOG", "towline=info,towline::web=debug");
        Self { daemon: Daemon::start(&mut command), address }
    }

    pub fn open(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        open(&self.address, bytes)
    }

    fn send(&self, event: &str, secret: &str, body: &str) -> u16 {
        status(&answer(self.open(head(event, secret, body) + body)))
    }

    fn triggers(&self, name: &str) -> usize {
        self.daemon.logs().lines().filter(|line| line.ends_with(&format!("triggers the RepoConfig {name}"))).count()
    }
}

fn open(address: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

/// All that comes before the server hangs up.
pub fn answer(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

pub fn status(answer: &str) -> u16 {
    answer.split(' ').nth(1).unwrap().parse().unwrap()
}

fn head(event: &str, secret: &str, body: &str) -> String {
    let tag = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes()));
    let kind = if body.starts_with("payload=") { "x-www-form-urlencoded" } else { "json" };
    format!(
        "POST /webhook HTTP/1.1\r\nHost: towline\r\nX-GitHub-Event: {event}\r\nX-Hub-Signature-256: sha256={tag}\r\n\
         Content-Type: application/{kind}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    )
}

fn push_to(repo: &Repo) -> String {
    json!({"ref": "refs/heads/main", "repository": {"clone_url": repo.url}, "head_commit": null}).to_string()
}

pub fn server() -> (World, WebhookDaemon) {
    let w = world();
    w.write("secret", "sesame\n");
    w.configure(json!({"webhookSecretFile": "secret"}));
    let server = WebhookDaemon::start(&w);
    wait_value(&w, "1");
    (w, server)
}

#[test]
fn only_a_push_that_its_own_secret_signed_makes_a_repoconfig_fetch() {
    let (w, web, stranger) = (World::new(), Repo::new("web"), Repo::new("stranger"));
    let (other, source) = (format!("{}-other", w.name), format!("  sourceRepo: {{url: '{}'}}\n", web.url));
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &source).commit();
    commit(&web, "1");
    let others = World::repo_config(&other, json!({"webhookSecretFile": "other", "globs": ["none"]}));
    w.write("config.yaml", &(World::repo_config("$NAME", json!({"webhookSecretFile": "secret"})) + &others));
    w.write("other", "another");
    w.write("secret", "\n");
    Run::of(&mut w.sourced(&["run"])).exits(2).says(&["webhookSecretFile", "it is empty"]);
    w.write("secret", "sesame\n");
    let server = WebhookDaemon::start(&w);
    wait_value(&w, "1");

    let push = push_to(&web);
    assert_eq!(server.send("push", "forged", &push), 401);
    assert_eq!(server.send("ping", "", &push), 401);
    assert_eq!(server.send("ping", "sesame", &push), 200);
    assert_eq!(server.send("push", "sesame", "{"), 400);
    assert_eq!(server.send("push", "sesame", &push_to(&stranger)), 200);
    let signed = head("push", "sesame", &push).replace("Host", "Connection: close\r\nHost") + &push;
    for (from, to, expected) in [
        ("refs/heads", "refs/HEADS", 401),
        ("X-Hub-Signature-256", "X-Hub-Signature", 401),
        ("X-GitHub-Event", "X-Other", 400),
        ("POST /webhook", "PUT /webhook", 405),
        ("POST /webhook", "GET /healthz", 200),
        ("POST /webhook", "GET /metrics", 404),
    ] {
        assert_eq!(status(&answer(server.open(signed.replace(from, to)))), expected, "{to}");
    }
    assert_eq!(status(&answer(open(&server.daemon.address, &signed))), 404);

    commit(&web, "2");
    assert_eq!(server.send("push", "sesame", &push), 202);
    wait_value(&w, "2");
    assert_eq!(server.triggers(&w.name), 1);

    w.write("secret", "rotated");
    let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &push_to(&w.repo)).finish();
    assert_eq!(server.send("push", "sesame", &form), 401);
    assert_eq!(server.send("push", "rotated", &form), 202);
    assert_eq!(server.triggers(&other), 0);

    w.write("secret", "");
    assert_eq!([server.send("push", "", &form), server.send("push", "rotated", &form)], [401, 401]);
    let run = server.daemon.term().ok().never_says("sesame").never_says("rotated");
    assert_eq!(run.stderr.matches("are refused").count(), 1);
}

#[test]
fn a_burst_is_one_more_fetch_and_does_not_hammer_a_failing_server() {
    let (w, server) = server();
    let (push, before, stall) = (push_to(&w.repo), w.repo.polls(), w.repo.stall());
    assert_eq!(server.send("push", "sesame", &push), 202);
    wait_for("the first fetch", || w.repo.polls() > before);
    for _ in 0..30 {
        assert_eq!(server.send("push", "sesame", &push), 202);
    }
    wait_for("the burst's trigger", || server.triggers(&w.name) > 1);
    commit(&w.repo, "2");
    drop(stall);
    wait_value(&w, "2");
    wait_for("one more fetch", || w.repo.polls() > before + 1);

    w.repo.set_outage(true);
    let (start, triggered) = (Instant::now(), server.triggers(&w.name));
    wait_for("two more triggers", || {
        for _ in 0..10 {
            assert_eq!(server.send("push", "sesame", &push), 202);
        }
        server.triggers(&w.name) >= triggered + 2
    });
    assert!(w.repo.polls() - before <= server.triggers(&w.name) + start.elapsed().as_secs() as usize / 3);
    assert!(server.triggers(&w.name) - triggered <= 1 + start.elapsed().as_secs() as usize);
}

#[test]
fn oversized_and_stalled_requests_are_cut_off_and_lock_nobody_out() {
    let (w, server) = server();
    let push = push_to(&w.repo);
    let forged = |length: &str| head("push", "forged", "").replace("Content-Length: 0", length);
    assert_contains(&answer(server.open(forged("Content-Length: 25000001"))), &["413", "25 MB"]);
    let chunked = forged("Transfer-Encoding: chunked") + &format!("{:x}\r\n", 1 << 30) + &" ".repeat(25_100_000);
    assert_contains(&answer(server.open(chunked)), &["413", "25 MB"]);

    // More than it keeps open, and then more than it keeps in memory.
    let idle: Vec<_> = (0..200).map(|_| server.open("")).collect();
    let hoarder = server.open(forged("Content-Length: 25000000") + &" ".repeat(8 << 20));
    let halves = [&server.address, &server.daemon.address].map(|address| open(address, "POST /webhook HTTP/1.1\r\n"));
    commit(&w.repo, "2");
    assert_eq!(server.send("push", "sesame", &push), 202);
    wait_value(&w, "2");
    assert_eq!(server.send("push", "sesame", &(push.clone() + &" ".repeat(25_000_000 - push.len()))), 202);

    assert_eq!(status(&answer(hoarder)), 408);
    for stream in idle.into_iter().chain(halves) {
        assert_eq!(answer(stream), "");
    }
}

#[test]
fn a_push_that_reaches_a_standby_makes_the_leader_fetch() {
    let (w, leader) = server();
    let standby = WebhookDaemon::start(&w);
    standby.daemon.wait_log(&["standing by"]);
    commit(&w.repo, "2");
    assert_eq!(standby.send("push", "sesame", &push_to(&w.repo)), 202);
    wait_value(&w, "2");
    leader.daemon.term().ok().never_says("no longer leading");
}
