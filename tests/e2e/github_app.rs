//! Signing in as a GitHub App, against the stand-in.

use jiff::SignedDuration;

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::github::{APP_ID, CLIENT_ID, GitHub, KEYS, TOKEN_PREFIX};
use crate::harness::tls::{Proxy, ca_file};
use crate::harness::*;

/// Hosts the world's repository as `acme/fleet`, and configures the App. It returns the spec.
fn host(w: &World, github: &GitHub) -> Value {
    let app = json!({"appID": APP_ID, "privateKey": w.write("app.pem", &KEYS[0].private)});
    let spec = json!({"repo": github.host("acme/fleet", &w.repo), "gitHubAppConfig": app});
    w.configure(spec.clone());
    spec
}

pub fn hosted() -> (World, GitHub) {
    let (w, github) = (world(), GitHub::new());
    host(&w, &github);
    (w, github)
}

/// The scopes of the tokens that were minted for fetching.
fn read_scopes(github: &GitHub) -> Vec<Value> {
    let scopes: Vec<_> = github.state().tokens.iter().map(|token| token.scope.clone()).collect();
    scopes.into_iter().filter(|scope| scope["permissions"] != json!({"statuses": "write"})).collect()
}

#[test]
fn a_private_repository_is_followed_past_its_tokens_expiry() {
    let (w, github) = hosted();
    github.state().token_life = SignedDuration::from_secs(4);
    let daemon = Daemon::start(w.sourced(&["run", "--interval", "200ms"]).env("RUST_LOG", "debug"));
    wait_value(&w, "1");
    wait_for("the first token to expire", || {
        let state = github.state();
        state.tokens[0].expires_at < state.now()
    });
    commit(&w.repo, "2");
    wait_value(&w, "2");
    // Every JWT starts with `eyJ`.
    daemon.term().ok().never_says(TOKEN_PREFIX).never_says("eyJ").never_says("cannot fetch");
    assert!(read_scopes(&github).len() > 1);
    assert_eq!(github.answered(401), 0, "a token was used after it had expired");
}

#[test]
fn a_token_is_narrow_and_kept_until_it_is_revoked_or_the_key_changes() {
    let (w, github) = hosted();
    let daemon = w.daemon();
    let tokens_after = |value| {
        commit(&w.repo, value);
        daemon.hup();
        wait_value(&w, value);
        read_scopes(&github).len()
    };
    wait_value(&w, "1");
    assert_eq!(tokens_after("2"), 1);
    assert_eq!(github.state().tokens[0].scope, json!({"repositories": ["fleet"], "permissions": {"contents": "read"}}));

    github.state().tokens[0].expires_at = jiff::Timestamp::UNIX_EPOCH;
    assert_eq!(tokens_after("3"), 2);
    assert!(github.answered(401) > 0);

    github.state().public_key = KEYS[1].public.clone();
    w.write("app.pem", &KEYS[1].private.replace('\n', "\r\n"));
    assert!(tokens_after("4") > 2);
    daemon.term().ok().never_says("cannot fetch");
}

#[test]
fn a_key_that_cannot_sign_is_a_config_error() {
    let (w, github) = hosted();
    for text in ["not a key", &KEYS[0].public] {
        w.write("app.pem", text);
        w.sync().exits(2).says(&["app.pem", "RSA private key"]);
    }
    assert_eq!(github.state().log, []);
}

#[test]
fn another_apps_key_is_reported_as_such() {
    let (w, _github) = hosted();
    w.write("app.pem", &KEYS[1].private);
    w.sync().exits(1).says(&["rejected the private key of App 384797"]);
}

#[test]
fn a_missing_suspended_or_powerless_installation_each_say_so() {
    let (w, github) = hosted();
    github.state().granted = json!({"metadata": "read"});
    w.sync().exits(1).says(&["contents", "grant the App"]);
    github.state().suspended = true;
    w.sync().exits(1).says(&["is suspended"]);
    github.state().repos.get_mut("acme/fleet").unwrap().installed = false;
    w.sync().exits(1).says(&["not installed on acme/fleet"]);
}

#[test]
fn a_skewed_clock_is_reported_and_a_slight_skew_is_harmless() {
    let (w, github) = hosted();
    for (minutes, message) in [(20, "20 min behind"), (-20, "20 min ahead")] {
        github.state().clock_ahead = SignedDuration::from_mins(minutes);
        w.sync().exits(1).says(&["clock", message]);
    }
    github.state().clock_ahead = SignedDuration::from_secs(-45);
    w.sync().ok();
}

#[test]
fn a_rate_limit_is_waited_out_even_when_signals_ask_for_a_fetch() {
    let (w, github) = hosted();
    github.state().limited_until = Some(jiff::Timestamp::MAX);
    w.sync().exits(1).says(&["rate limit"]);

    // The limit is short, so it must not start to run before the daemon asks.
    github.state().limited_until = None;
    let daemon = w.daemon();
    github.wait_success();
    github.before("/installation", |state| state.limited_until = Some(state.now() + SignedDuration::from_secs(3)));
    let mut state = github.state();
    state.tokens.clear();
    state.log.clear();
    drop(state);
    commit(&w.repo, "2");
    wait_for("the change", || {
        daemon.hup();
        w.object("ConfigMap/a")["data"]["value"] == "2"
    });
    assert_eq!(github.answered(403), 1);
}

#[test]
fn a_client_id_works_through_a_proxy_and_a_private_ca() {
    let (w, github, proxy) = (world(), GitHub::with_tls(), Proxy::new());
    let mut spec = host(&w, &github);
    spec["gitHubAppConfig"]["appID"] = CLIENT_ID.into();
    spec["gitHubAppConfig"]["apiURL"] = format!("{}/api/v3/", github.origin).into();
    w.configure(spec);
    Run::of(w.sourced(&["sync"]).env("SSL_CERT_FILE", ca_file()).env("HTTPS_PROXY", &proxy.url)).ok();
    assert_value(&w, "1");
    assert_ne!(proxy.tunnels_to(github.port), 0);
}

#[test]
fn a_listed_repository_gets_a_token_of_its_own() {
    let (w, github, web) = (World::new(), GitHub::new(), Repo::new("web"));
    commit(&web, "web");
    github.host("acme/web", &web);
    w.repo
        .write("sync.yaml", manifest_sync("web", "app") + "  sourceRepo: {org: acme, repo: web, branch: main}\n")
        .commit();
    let mut spec = host(&w, &github);
    let scopes = || read_scopes(&github).iter().map(|scope| scope["repositories"].clone()).collect::<Vec<_>>();
    w.sync().exits(1).says(&["readRepos"]);
    assert_eq!(scopes(), [json!(["fleet"])]);

    github.state().tokens.clear();
    spec["readRepos"] = json!([format!("{}/acme/*", github.origin)]);
    w.configure(spec);
    w.sync().ok();
    assert_value(&w, "web");
    assert_eq!(scopes(), [json!(["fleet"]), json!(["web"])]);
}

#[test]
fn an_apps_token_never_goes_to_another_host_even_a_listed_one() {
    let (w, github, other) = (World::new(), GitHub::new(), GitHub::new());
    let url = other.host("acme/fleet", &w.repo);
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &format!("  sourceRepo: {{url: '{url}'}}\n")).commit();
    let mut spec = host(&w, &github);
    spec["readRepos"] = json!([url]);
    w.configure(spec);
    w.sync().exits(1).says(&["asks for credentials"]);
    assert!(other.state().log.iter().all(|(path, _)| path == "/acme/fleet.git/info/refs"));
}

#[test]
fn a_token_that_github_does_not_know_yet_is_waited_for() {
    let (w, github) = hosted();
    github.state().token_lag = SignedDuration::from_secs(2);
    let _daemon = w.daemon();
    wait_value(&w, "1");
    github.wait_success();
    assert!(github.answered(401) >= 2);
    assert_eq!(github.state().tokens.len(), 2, "one to fetch, and one for statuses");
}

#[test]
fn a_renamed_repository_is_still_followed_and_its_new_name_is_told() {
    let (w, github) = hosted();
    github.state().rename("acme/fleet", "acme/newer");
    let daemon = w.daemon();
    wait_value(&w, "1");
    github.wait_success();
    daemon.term().ok().says(&["acme/fleet was renamed to acme/newer"]);
}
