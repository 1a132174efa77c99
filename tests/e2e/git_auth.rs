//! Reaching a repository: tokens, redirects, private CAs, proxies and SSH.

use std::fs;
use std::sync::{Arc, Mutex};

use crate::git::*;
use crate::harness::git_http::{Response, Server, backend};
use crate::harness::sshd::Sshd;
use crate::harness::tls::{Proxy, ca_file};
use crate::harness::*;

/// Serves a repository to those who know the password, and notes every login that it is shown.
struct PrivateGitServer {
    url: String,
    password: Arc<Mutex<&'static str>>,
    logins: Arc<Mutex<Vec<Option<String>>>>,
    _server: Server,
}

impl PrivateGitServer {
    fn new(repo: &Repo) -> Self {
        let (password, logins) = (Arc::new(Mutex::new("s3cret")), Arc::<Mutex<Vec<_>>>::default());
        let (root, expected, seen) = (repo.served(), password.clone(), logins.clone());
        let server = Server::http(move |request| {
            seen.lock().unwrap().push(request.login());
            let known = request.login() == Some(format!("git:{}", expected.lock().unwrap()));
            if known {
                backend(&root, &request)
            } else {
                Response::new(401, "").with_header("WWW-Authenticate", "Basic")
            }
        });
        let url = format!("http://127.0.0.1:{}/{}", server.port, repo.bare.file_name().unwrap().display());
        Self { url, password, logins, _server: server }
    }

    #[track_caller]
    fn assert_asked_only_anonymously(&self) {
        let logins = self.logins.lock().unwrap();
        assert!(!logins.is_empty() && logins.iter().all(Option::is_none), "{logins:?}");
    }
}

fn token_auth(w: &World) -> Value {
    json!({"username": "git", "passwordFile": w.write("token", "s3cret\r\n")})
}

#[test]
fn a_token_is_used_rotated_and_never_shown_or_stored() {
    let w = world();
    let server = PrivateGitServer::new(&w.repo);
    w.configure(json!({"repo": server.url}));
    w.sync().exits(1).says(&["asks for credentials"]);

    w.configure(json!({"repo": server.url, "auth": token_auth(&w)}));
    let daemon = Daemon::start(w.sourced(&["run", "--interval", "1h"]).env("RUST_LOG", "debug"));
    wait_value(&w, "1");
    *server.password.lock().unwrap() = "s3cret-2";
    commit(&w.repo, "2");
    daemon.hup();
    daemon.wait_log(&["refused the credentials"]);
    w.write("token", "s3cret-2\n");
    daemon.hup();
    wait_value(&w, "2");
    daemon.term().ok().never_says("s3cret").never_says("Z2l0OnMzY3JldA");
    for file in files_below(&w.work_dir()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("s3cret"), "{}", file.display());
    }
}

#[test]
fn a_password_in_the_url_is_refused_and_not_repeated() {
    let w = world();
    w.configure(json!({"repo": w.repo.url.replace("://", "://git:s3cret@")}));
    w.sync().exits(2).says(&["passwordFile"]).never_says("s3cret");
}

#[test]
fn a_redirect_to_another_server_is_followed_without_credentials() {
    let w = world();
    let private = PrivateGitServer::new(&w.repo);
    let targets = [("/public.git", w.repo.url.clone()), ("/private.git", private.url.clone())];
    let server = Server::http(move |request| {
        let (_, target) = targets.iter().find(|(from, _)| request.path.starts_with(from)).unwrap();
        Response::new(301, "").with_header("Location", &format!("{target}/info/refs?{}", request.query))
    });
    let sync = |name: &str| {
        w.configure(json!({"repo": format!("http://127.0.0.1:{}/{name}.git", server.port), "auth": token_auth(&w)}));
        w.sync()
    };
    sync("private").exits(1).says(&["redirects to", &private.url]);
    private.assert_asked_only_anonymously();
    sync("public").ok();
    assert_value(&w, "1");
}

#[test]
fn another_repository_gets_the_credentials_only_if_it_is_listed() {
    let (w, other) = (World::new(), Repo::new("other"));
    commit(&other, "other");
    let server = PrivateGitServer::new(&other);
    w.repo
        .write("sync.yaml", manifest_sync("web", "app") + &format!("  sourceRepo: {{url: '{}'}}\n", server.url))
        .commit();
    w.configure(json!({"auth": token_auth(&w)}));
    w.sync().exits(1).says(&["readRepos"]);
    server.assert_asked_only_anonymously();

    w.configure(json!({"auth": token_auth(&w), "readRepos": [server.url.replace("other.git", "*")]}));
    w.sync().ok();
    assert_value(&w, "other");
}

#[test]
fn a_document_reads_a_local_repository_only_if_it_is_listed() {
    let (w, other) = (World::new(), Repo::new("other"));
    commit(&other, "other");
    let url = format!("file://{}", other.bare.display());
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &format!("  sourceRepo: {{url: '{url}'}}\n")).commit();
    w.sync().exits(1).says(&["readRepos"]);
    w.configure(json!({"readRepos": [url]}));
    w.sync().ok();
    assert_value(&w, "other");
}

fn over_https(w: &World) -> Server {
    let root = w.repo.served();
    let server = Server::https(move |request| backend(&root, &request));
    w.configure(json!({"repo": format!("https://127.0.0.1:{}/$NAME.git", server.port)}));
    server
}

#[test]
fn a_private_ca_is_trusted_only_when_named() {
    let w = world();
    let _server = over_https(&w);
    w.sync().exits(1).says(&["certificate", "SSL_CERT_FILE"]);
    let mistyped = Run::of(w.sourced(&["sync"]).env("SSL_CERT_FILE", "no-such.pem")).says(&["no-such.pem"]);
    assert_ne!(mistyped.code, 0);
    assert_eq!(w.get("ConfigMap/a"), None);
    Run::of(w.sourced(&["sync"]).env("SSL_CERT_FILE", ca_file())).ok();
    assert_value(&w, "1");
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let w = world();
    let (server, proxy) = (over_https(&w), Proxy::new());
    for (exempt, tunnels) in [("127.0.0.1", 0), ("", 1)] {
        let mut sync = w.sourced(&["sync"]);
        Run::of(sync.env("SSL_CERT_FILE", ca_file()).env("HTTPS_PROXY", &proxy.url).env("NO_PROXY", exempt)).ok();
        assert_eq!(proxy.tunnels_to(server.port), tunnels);
    }
    assert_value(&w, "1");
}

#[test]
fn a_socks_proxy_is_used() {
    let w = world();
    let (server, proxy) = (over_https(&w), Proxy::socks());
    Run::of(w.sourced(&["sync"]).env("SSL_CERT_FILE", ca_file()).env("HTTPS_PROXY", &proxy.url)).ok();
    assert_eq!(proxy.tunnels_to(server.port), 1);
    assert_value(&w, "1");
}

#[test]
fn a_servers_own_words_for_a_refusal_are_shown_without_the_password() {
    let w = world();
    let server = Server::http(|request| {
        let words = format!("Single sign-on is needed for {}.\n\x1b[2J", request.login().unwrap());
        Response::new(403, words).with_header("Content-Type", "text/plain")
    });
    w.configure(json!({"repo": format!("http://127.0.0.1:{}/a.git", server.port), "auth": token_auth(&w)}));
    w.sync().exits(1).says(&["Single sign-on is needed for git:"]).never_says("s3cret").never_says("\x1b[2J");
}

fn over_ssh(w: &World, sshd: &Sshd, key: &str, known_hosts: &str) -> Value {
    let auth = json!({"sshKeyFile": sshd.key(key), "knownHostsFile": w.write("known_hosts", known_hosts)});
    let spec = json!({"repo": sshd.url(&w.repo.bare), "auth": auth});
    w.configure(spec.clone());
    spec
}

#[test]
fn ssh_follows_rewritten_history() {
    let (w, sshd) = (world(), Sshd::new());
    over_ssh(&w, &sshd, "client", &sshd.known_as("ecdsa"));
    follows_rewritten_history(&w);
}

#[test]
fn ssh_reads_every_kind_of_ref() {
    let (w, sshd) = (world(), Sshd::new());
    let spec = over_ssh(&w, &sshd, "client", &sshd.known_as("ecdsa"));
    reads_every_kind_of_ref(&w, &sshd.url(&w.repo.bare), spec);
}

#[test]
fn one_hashed_entry_of_any_key_type_identifies_an_ssh_host() {
    let (w, sshd) = (world(), Sshd::new());
    over_ssh(&w, &sshd, "client", &sshd.known_as("ed25519"));
    Run::of(command(tool("ssh-keygen")).args(["-H", "-f"]).arg(w.file("known_hosts"))).ok();
    assert!(fs::read_to_string(w.file("known_hosts")).unwrap().starts_with("|1|"));
    w.sync().ok();
    assert_value(&w, "1");
}

#[test]
fn without_a_known_hosts_file_the_users_own_is_read() {
    let (w, sshd) = (world(), Sshd::new());
    w.write(".ssh/known_hosts", &sshd.known_as("ed25519"));
    w.configure(json!({"repo": sshd.url(&w.repo.bare), "auth": {"sshKeyFile": sshd.key("client")}}));
    w.sync().ok();
    assert_value(&w, "1");
}

#[test]
fn an_unknown_host_a_changed_host_key_and_a_refused_key_each_say_so() {
    let (w, sshd) = (world(), Sshd::new());
    for (key, known_hosts, message) in [
        ("client", "# nobody".into(), "is unknown"),
        ("client", sshd.known_as("stranger"), "has changed"),
        ("stranger", sshd.known_as("ed25519"), "refused the SSH key"),
    ] {
        over_ssh(&w, &sshd, key, &known_hosts);
        w.sync().exits(1).says(&[message]);
    }
    assert_eq!(sshd.logins(), 0);
}
