//! Forks, tokens and rate limits.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::*;

/// Of each token so far, as `repositories permissions`.
fn scopes(s: &PullRequestFixture) -> BTreeSet<String> {
    let state = s.github.state();
    let scope = |scope: &Value| format!("{} {}", scope["repositories"], scope["permissions"]).replace('"', "");
    state.tokens.iter().map(|token| scope(&token.scope)).collect()
}

#[test]
fn each_token_is_narrowed_to_its_job() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    let mut expected = BTreeSet::from(
        [
            "[fleet] {contents:read}",
            "[fleet] {statuses:write}",
            "[hydrated] {contents:read}",
            "[hydrated] {contents:write}",
            "[hydrated] {contents:read,pull_requests:write}",
        ]
        .map(String::from),
    );
    assert_eq!(scopes(&s), expected);

    s.declare(&["merge: auto"]).commit();
    s.sync().ok();
    expected.insert("[hydrated] {contents:write,pull_requests:write}".into());
    assert_eq!(scopes(&s), expected);
}

#[test]
fn a_missing_permission_is_named() {
    let s = PullRequestFixture::new(&[]);
    s.github.state().granted = json!({"contents": "write"});
    s.sync().exits(1).says(&[DEST, "pull_requests", "grant the App"]);
}

#[test]
fn a_personal_token_does_the_whole_trip() {
    let s = PullRequestFixture::new(&["merge: auto"]);
    let token = s.github.state().personal_token();
    s.configure("auth", json!({"username": "git", "passwordFile": s.w.write("token", &token)}));
    s.sync().ok().never_says(&token);
    assert_eq!(s.value_on("main").unwrap(), "1");
}

#[test]
fn a_fork_in_another_organisation_works_once_it_is_public() {
    let s = PullRequestFixture::new(&["merge: auto", "forkRepo: {org: bots, repo: hydrated, branch: web}"]);
    s.github.fork(DEST, "bots/hydrated");
    s.move_base("newer-than-the-fork.txt");
    s.sync().exits(1).says(&["bots:web", "public"]);

    s.github.state().repo("bots/hydrated").public = true;
    s.sync().ok();
    assert_eq!((s.only_pull().fork, s.value_on("main").unwrap()), ("bots/hydrated".into(), "1".into()));
}

#[test]
fn a_private_fork_with_the_same_owner_works() {
    let s = PullRequestFixture::new(&["forkRepo: {org: acme, repo: hydrated-fork, branch: web}"]);
    s.github.fork(DEST, "acme/hydrated-fork");
    s.sync().ok();
    assert_eq!(s.only_pull().fork, "acme/hydrated-fork");
    s.sync_writes_nothing().ok();
}

#[test]
fn a_repository_that_is_no_fork_is_refused_by_name() {
    let s = PullRequestFixture::new(&["forkRepo: {org: bots, repo: hydrated, branch: web}"]);
    s.github.fork(DEST, "bots/hydrated");
    s.github.state().repo("bots/hydrated").parent = None;
    s.sync().exits(1).says(&["forkRepo is a fork of destRepo"]);
}

#[test]
fn tokens_that_expire_before_every_step_are_replaced() {
    let s = PullRequestFixture::new(&["prLabels: [deploy]", "merge: auto"]);
    let steps = ["/git-receive-pack", "POST /api/v3/repos/acme/hydrated/pulls", "/labels", "/graphql", "/merge"];
    for step in steps.iter() {
        s.github.before(step, State::expire_tokens);
    }
    s.sync().ok();
    assert!(s.github.answered(401) >= steps.len());
    assert_eq!((s.only_pull().labels, s.value_on("main").unwrap()), (vec!["deploy".into()], "1".into()));
}

/// It returns how many requests were made while the limit lasted.
fn waits_out_a_rate_limit_at(request: &str) -> usize {
    let s = PullRequestFixture::new(&["prLabels: [deploy]", "merge: auto"]);
    s.github.before(request, |state| state.limited_until = Some(state.now() + SignedDuration::from_secs(2)));
    let daemon = s.w.daemon();
    wait_for("the merge", || {
        daemon.hup();
        s.pulls().iter().any(|pull| pull.merged.is_some())
    });
    s.w.wait_condition(RECORD, "Ready", "True");
    assert_eq!(s.only_pull().labels, ["deploy"]);
    s.github.state().limited
}

#[test]
fn a_rate_limit_midway_is_waited_out() {
    assert_eq!(waits_out_a_rate_limit_at("/labels"), 1);
}

#[test]
fn graphqls_rate_limit_is_waited_out_too() {
    assert_eq!(waits_out_a_rate_limit_at("/graphql"), 1);
}

#[test]
fn the_pull_request_of_a_renamed_repository_is_found_again() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    s.github.state().rename(DEST, "acme/newer");
    s.change("2");
    s.sync().ok();
    let tip = s.github.state().repos["acme/newer"].tip(BRANCH);
    assert_eq!(Some(s.only_pull().head), tip);
    assert_contains(&s.github.state().repos["acme/newer"].file(BRANCH, FILE).unwrap(), &["2"]);
}

#[test]
fn the_reason_for_a_declined_push_is_shown() {
    let s = PullRequestFixture::new(&[]);
    let hook = s.dest.bare.join("hooks/pre-receive");
    write_script(&hook, "echo 'commits must be signed' >&2; exit 1");
    s.sync().exits(1).says(&["pre-receive hook declined", "commits must be signed"]);
}

#[test]
fn with_a_personal_token_a_rate_limit_outlasts_a_sighup() {
    let s = PullRequestFixture::new(&[]);
    let token = s.w.write("token", &s.github.state().personal_token());
    s.configure("auth", json!({"username": "git", "passwordFile": token}));
    s.github.state().limited_until = Some(jiff::Timestamp::now() + jiff::SignedDuration::from_mins(10));
    let daemon = s.w.daemon();
    daemon.wait_log(&["rate limit"]);
    let refused = s.github.state().limited;
    for value in ["2", "3"] {
        let commit = s.change(value);
        daemon.hup();
        s.w.wait(&s.w.record_id(RECORD), |it| it["status"].to_string().contains("rate limit"));
        s.w.wait_revision(&commit);
    }
    daemon.term().ok();
    assert_eq!(s.github.state().limited, refused);
}
