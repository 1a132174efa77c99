//! Push webhooks from other servers than GitHub. Gitea is the real one.

use reqwest::Method;

use crate::git::{commit, wait_value, world};
use crate::harness::*;
use crate::webhooks::{WebhookDaemon, answer, server, status};

#[test]
fn gitlabs_token_counts_as_a_signature() {
    let (w, server) = server();
    let body = json!({"object_kind": "push", "repository": {"name": "a", "git_http_url": w.repo.url}}).to_string();
    let send = |token: &str| {
        status(&answer(server.open(format!(
            "POST /webhook HTTP/1.1\r\nHost: towline\r\nX-Gitlab-Event: Push Hook\r\nX-Gitlab-Token: {token}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))))
    };
    commit(&w.repo, "2");
    assert_eq!([send(""), send("sesam"), send("sesame")], [401, 401, 202]);
    wait_value(&w, "2");
}

#[test]
fn a_push_to_gitea_is_applied_with_no_poll() {
    let (w, port) = (world(), free_port());
    // SAFETY: `geteuid` has no preconditions.
    let is_root = unsafe { libc::geteuid() } == 0;
    let settings = w.write(
        "gitea/app.ini",
        &format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = {is_root}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
             DISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n"
        ),
    );
    let gitea = |args: &str| {
        let mut gitea = command(tool("gitea"));
        gitea.arg("--config").arg(&settings).arg("--work-path").arg(w.file("gitea")).args(args.split(' '));
        gitea.env("HOME", w.file("gitea"));
        gitea
    };
    Run::of(&mut gitea("migrate")).ok();
    let user = "--username acme --password open-sesame --email test@example.com --must-change-password=false";
    Run::of(&mut gitea(&format!("admin user create {user}"))).ok();
    let _gitea = Process::spawn(&mut gitea("web"));
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let post = |path: &str, body: Value| {
        let request = client.request(Method::POST, format!("http://127.0.0.1:{port}/api/v1{path}"));
        let request = request.basic_auth("acme", Some("open-sesame")).header("content-type", "application/json");
        request.body(body.to_string()).send()?.error_for_status()
    };
    wait_for("Gitea", || post("/user/repos", json!({"name": "fleet", "default_branch": "main"})));
    let push = || w.repo.git(&["push", &format!("http://acme:open-sesame@127.0.0.1:{port}/acme/fleet.git"), "main"]);
    push();

    let repo = format!("http://127.0.0.1:{port}/acme/fleet.git");
    w.configure(json!({"repo": repo, "webhookSecretFile": w.write("secret", "sesame")}));
    let server = WebhookDaemon::start(&w);
    wait_value(&w, "1");
    let config =
        json!({"url": format!("http://{}/webhook", server.address), "content_type": "json", "secret": "sesame"});
    post("/repos/acme/fleet/hooks", json!({"type": "gitea", "active": true, "events": ["push"], "config": config}))
        .unwrap();
    commit(&w.repo, "2");
    push();
    wait_value(&w, "2");
}
