//! Hydration against what GitHub really does: refusals, races, limits and crashes.

mod access;
mod merging;

use crate::harness::github::{APP_ID, GitHub, KEYS, Protection, Pull, State, TOKEN_PREFIX};
use crate::harness::*;

const DEST: &str = "acme/hydrated";
const BRANCH: &str = "towline/web";
const FILE: &str = "web/v1_configmap_a.yaml";
const RECORD: &str = "manifestsync.web";

/// `acme/fleet` hydrates the ConfigMap `a` into the folder `web` of `acme/hydrated`.
struct PullRequestFixture {
    w: World,
    github: GitHub,
    dest: Repo,
}

impl PullRequestFixture {
    /// `fields` are lines of the ManifestSync's `spec`.
    fn new(fields: &[&str]) -> Self {
        let (w, github, dest) = (World::new(), GitHub::new(), Repo::new("hydrated"));
        dest.write("README.md", "Rendered by towline.").commit();
        github.host(DEST, &dest);
        let fixture = Self { w, github, dest };
        let key = fixture.w.write("app.pem", &KEYS[0].private);
        fixture.configure("gitHubAppConfig", json!({"appID": APP_ID, "privateKey": key}));
        fixture.declare(fields);
        fixture.change("1");
        fixture
    }

    fn configure(&self, field: &str, credentials: Value) {
        let (repo, all) = (self.github.host("acme/fleet", &self.w.repo), format!("{}/*/hydrated*", self.github.origin));
        self.w.configure(json!({"repo": repo, field: credentials, "writeRepos": [all]}));
    }

    fn declare(&self, fields: &[&str]) -> &Repo {
        let mut lines = vec!["destRepo: {org: acme, repo: hydrated, branch: main}"];
        lines.extend((!fields.iter().any(|field| field.starts_with("destPath"))).then_some("destPath: web"));
        let lines: String = lines.iter().chain(fields).map(|line| format!("  {line}\n")).collect();
        self.w.repo.write("sync.yaml", manifest_sync("web", "app") + &lines)
    }

    fn change(&self, value: &str) -> String {
        crate::git::commit(&self.w.repo, value)
    }

    #[track_caller]
    fn sync(&self) -> Run {
        self.w.sync().never_says(TOKEN_PREFIX)
    }

    #[track_caller]
    fn sync_writes_nothing(&self) -> Run {
        let before = self.github.state().writes.clone();
        let run = self.sync();
        assert_eq!(self.github.state().writes, before);
        run
    }

    fn pulls(&self) -> Vec<Pull> {
        self.github.state().pulls.clone()
    }

    /// Whether each pull request is open, oldest first.
    fn open(&self) -> Vec<bool> {
        self.pulls().iter().map(|pull| pull.open).collect()
    }

    #[track_caller]
    fn only_pull(&self) -> Pull {
        let mut pulls = self.pulls();
        assert_eq!(pulls.len(), 1, "{pulls:#?}");
        pulls.remove(0)
    }

    /// The ConfigMap's value on a branch of the destination.
    fn value_on(&self, branch: &str) -> Option<String> {
        let text = self.github.state().repos[DEST].file(branch, FILE)?;
        Some(text.split_once("value: ")?.1.lines().next()?.trim_matches(['"', '\'']).into())
    }

    fn protect(&self, branch: &str, rules: Protection) {
        self.github.state().repo(DEST).protected.insert(branch.into(), rules);
    }

    /// Someone else's commit on the destination branch.
    fn move_base(&self, path: &str) {
        self.dest.git(&["pull", "--ff-only", self.dest.bare.to_str().unwrap(), "main"]);
        self.dest.write(path, "theirs").commit();
    }
}

/// Someone else's commit on the fork branch, made inside the stand-in.
fn intrude(state: &mut State) {
    let repo = state.repo(DEST);
    let commit = repo.git(&["commit-tree", &format!("{BRANCH}^{{tree}}"), "-p", BRANCH, "-m", "Theirs"]).unwrap();
    repo.git(&["update-ref", &format!("refs/heads/{BRANCH}"), &commit]).unwrap();
}

#[test]
fn an_open_pull_request_is_updated_in_place_and_otherwise_left_alone() {
    let s = PullRequestFixture::new(&["prLabels: [deploy, Prod]"]);
    s.sync().ok();
    assert_eq!(s.only_pull().labels, ["deploy", "Prod"]);
    s.github.state().pulls[0].labels = ["theirs", "DEPLOY", "prod"].map(String::from).into();
    s.sync_writes_nothing().ok();

    s.github.state().pulls[0].labels.pop();
    let commit = s.change("2");
    s.sync().ok();
    assert_contains(&s.only_pull().body, &[&commit]);
    assert_eq!(s.only_pull().labels, ["theirs", "DEPLOY", "Prod"]);
    assert_eq!((s.value_on(BRANCH).unwrap(), s.value_on("main")), ("2".into(), None));
}

#[test]
fn a_pull_request_that_appears_at_the_last_moment_is_adopted() {
    let s = PullRequestFixture::new(&["prLabels: [deploy]"]);
    s.github.before("POST /api/v3/repos/acme/hydrated/pulls", |state| state.pulls.push(pull_from(DEST)));
    s.sync().ok();
    assert_eq!(s.github.answered(422), 1);
    assert_eq!(s.only_pull().labels, ["deploy"]);
}

fn pull_from(fork: &str) -> Pull {
    let (repo, base, fork, branch) = (DEST.into(), "main".into(), fork.into(), BRANCH.into());
    Pull { repo, base, fork, branch, open: true, ..Pull::default() }
}

#[test]
fn a_closed_pull_request_stays_closed_until_the_output_changes() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    s.github.state().pulls[0].close();
    s.move_base("other.txt");
    s.w.repo.write("unrelated.txt", "x").commit();
    s.sync_writes_nothing().exits(1).says(&["/acme/hydrated/pull/1", "closed"]);

    s.change("2");
    s.sync().ok();
    assert_eq!(s.open(), [false, true]);
}

#[test]
fn a_pull_request_that_towline_closed_is_not_taken_for_a_refusal() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    s.github.state().merge(1);
    for (value, open) in [("2", &[false, true][..]), ("1", &[false, false]), ("2", &[false, false, true])] {
        s.change(value);
        s.sync().ok();
        assert_eq!(s.open(), open);
    }
}

#[test]
fn a_refusal_is_found_on_a_later_page() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    s.github.state().pulls[0].close();
    // GitHub's filter cannot tell these from towline's own.
    s.github.fork(DEST, "acme/hydrated-too");
    s.github.state().pulls.extend(vec![Pull { open: false, ..pull_from("acme/hydrated-too") }; 31]);
    s.sync_writes_nothing().exits(1).says(&["/acme/hydrated/pull/1 "]);
}

#[test]
fn a_rejected_push_is_reported_and_opens_nothing() {
    let s = PullRequestFixture::new(&[]);
    s.protect(BRANCH, Protection::default());
    s.sync().exits(1).says(&[BRANCH, "protected branch hook declined"]);
    assert!(s.pulls().is_empty());

    s.github.state().repo(DEST).protected.clear();
    s.sync().ok();
    assert_eq!(s.open(), [true]);
}

#[test]
fn a_commit_that_races_the_push_is_not_overwritten() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    s.change("2");
    s.github.before("/git-receive-pack", intrude);
    s.sync().exits(1);
    s.sync_writes_nothing().exits(1).says(&["neither towline nor hydros"]);
    assert_eq!(s.value_on(BRANCH).unwrap(), "1");
}

#[test]
fn repository_text_stays_text_in_a_pull_request() {
    let s = PullRequestFixture::new(&[r#"destPath: "a` @acme fixes #1 <img src=x> [b](c)""#]);
    s.sync().ok();
    let Pull { title, body, .. } = s.only_pull();
    assert_contains(&body, &["@acme fixes #1"]);
    let outside_code: String = body.split('`').step_by(2).chain([&*title]).collect();
    assert!(!outside_code.contains(['@', '#', '<', '[']), "{title}\n{body}");
}

#[test]
fn losing_the_lease_during_a_push_opens_nothing_and_gives_no_verdict() {
    let s = PullRequestFixture::new(&[]);
    let ((arrive, arrived), (resume, resumed)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    s.github.before("/git-receive-pack", move |_| {
        arrive.send(()).unwrap();
        resumed.recv().ok();
    });
    let daemon = s.w.daemon();
    arrived.recv_timeout(PATIENCE).unwrap();
    crate::leases::depose(&s.w, &daemon);
    drop(resume);
    wait_for("the push that was under way", || s.value_on(BRANCH).is_some());
    assert_eq!(daemon.get("/readyz").0, 200);
    daemon.term().ok();

    let state = s.github.state();
    assert_eq!(state.writes.len(), 1, "{:#?}", state.writes);
    assert!(state.statuses.iter().all(|status| status.state == "pending"), "{:#?}", state.statuses);
}

/// The daemon never learns that its write number `step` took effect.
fn survives_a_kill_after(step: usize, write: &str) {
    let s = PullRequestFixture::new(&["prLabels: [deploy]", "merge: auto"]);
    s.github.state().cut_off_at = Some(step);
    let daemon = s.w.daemon();
    wait_for("the write", || s.github.state().is_cut_off());
    daemon.kill();
    assert_contains(&s.github.state().writes[step - 1].clone(), &[write]);

    s.github.state().cut_off_at = None;
    s.sync().ok();
    assert_eq!(s.only_pull().labels, ["deploy"]);
    assert_eq!(s.value_on("main").unwrap(), "1");
    let writes = s.github.state().writes.clone();
    assert_eq!(writes.len(), 4, "a step was repeated: {writes:#?}");
}

#[test]
fn a_kill_after_the_push_ends_in_one_pull_request() {
    survives_a_kill_after(1, "/git-receive-pack");
}

#[test]
fn a_kill_after_opening_ends_in_one_pull_request() {
    survives_a_kill_after(2, "/pulls");
}

#[test]
fn a_kill_after_labelling_ends_in_one_pull_request() {
    survives_a_kill_after(3, "/labels");
}

#[test]
fn a_kill_after_merging_ends_in_one_pull_request() {
    survives_a_kill_after(4, "/merge");
}
