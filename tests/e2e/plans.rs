//! Plans on pull requests, against the stand-in for GitHub.

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::github::{APP_ID, Comment, GitHub, KEYS};
use crate::harness::*;
use crate::sops::{self, DATA_ONLY, Key};

const REPO: &str = "acme/fleet";

struct Planned {
    w: World,
    github: GitHub,
}

impl Planned {
    fn new() -> Self {
        let (w, github) = (world(), GitHub::new());
        let planned = Self { w, github };
        planned.configure(json!({"gitHubAppConfig": planned.app()}));
        planned
    }

    fn app(&self) -> Value {
        json!({"appID": APP_ID, "privateKey": self.w.write("app.pem", &KEYS[0].private)})
    }

    fn configure(&self, mut spec: Value) {
        spec["repo"] = self.github.host(REPO, &self.w.repo).into();
        spec["planPullRequests"] = true.into();
        self.w.configure(spec);
    }

    fn daemon(&self) -> Daemon {
        Daemon::start(&mut sops::towline(&self.w, &["run", "--interval", "300ms"]))
    }

    /// Commits the work tree's changes to a new branch, and opens a pull request for it.
    fn propose(&self, branch: &str) -> usize {
        self.w.repo.git(&["switch", "--create", branch]);
        self.w.repo.commit();
        self.w.repo.git(&["switch", "main"]);
        self.github.state().open_pull(REPO, REPO, branch)
    }

    /// Waits until the one comment has every part, and the status this state.
    #[track_caller]
    fn wait_plan(&self, number: usize, state: &str, parts: &[&str]) -> String {
        wait_for(&format!("a plan with {parts:?}"), || {
            let github = self.github.state();
            let comments = github.comments_on(number);
            let context = format!("towline/{}/plan", self.w.name);
            let statuses = github.statuses_of(REPO, &github.pulls[number - 1].head, &context);
            match (&comments[..], statuses.last()) {
                ([one], Some(status)) if status.state == state && parts.iter().all(|part| one.contains(part)) => {
                    Ok(one.clone())
                }
                other => Err(format!("{other:#?}")),
            }
        })
    }

    /// Waits until the list of pull requests has been found unchanged so many more times.
    fn wait_idle_polls(&self, more: usize) {
        let goal = self.github.answered(304) + more;
        wait_for("more polls", || self.github.answered(304) >= goal);
    }
}

#[test]
fn a_plan_has_only_what_the_pull_request_causes_and_follows_it() {
    let s = Planned::new();
    let repo = &s.w.repo;
    repo.write("app/gone.yaml", config_map("gone", "1")).write("app/theirs.yaml", config_map("theirs", "1")).commit();
    repo.write("app/a.yaml", config_map("a", "@all")).write("app/new.yaml", config_map("new", "1"));
    repo.remove("app/gone.yaml");
    let number = s.propose("change");
    let tip = repo.write("app/theirs.yaml", config_map("theirs", "2")).commit();
    let daemon = s.daemon();
    let plan = s.wait_plan(number, "success", &["1 to create", "1 to change", "1 to delete", "+  value: ", "@all"]);
    assert!(!plan.contains("theirs"), "{plan}");
    s.w.wait_ready(&tip);
    assert_eq!(s.w.config_maps(), ["a", "gone", "theirs"]);

    let lists = || s.w.requests().iter().filter(|it| it.resource == "configmaps" && it.verb != "watch").count();
    let asked = lists();
    repo.git(&["switch", "change"]);
    repo.write("app/more.yaml", config_map("more", "1")).commit();
    repo.git(&["switch", "main"]);
    s.wait_plan(number, "success", &["2 to create"]);
    assert_eq!(lists(), asked, "a plan asks the cluster nothing");

    // The branch gains one of the changes.
    repo.write("app/more.yaml", config_map("more", "1")).commit();
    s.wait_plan(number, "success", &["1 to create"]);
    daemon.term().ok().never_says("cannot plan");
}

#[test]
fn a_deletion_that_would_be_held_is_said_to_be() {
    let s = Planned::new();
    s.w.repo.remove("sync.yaml");
    let number = s.propose("remove");
    let _daemon = s.daemon();
    s.wait_plan(number, "success", &["1 held for approval", "ConfigMap/"]);
}

#[test]
fn a_fault_a_conflict_and_too_much_each_get_a_comment_that_says_so() {
    let s = Planned::new();
    let repo = &s.w.repo;
    repo.write("app/b.yaml", "kind: [\n");
    let broken = s.propose("broken");
    repo.write("app/a.yaml", config_map("a", "mine"));
    let conflicting = s.propose("conflicting");
    let all: String = (0..300).map(|n| format!("---\n{}", config_map(&format!("m{n}"), &"é".repeat(400)))).collect();
    repo.write("app/all.yaml", all);
    let large = s.propose("large");
    commit(repo, "theirs");
    let _daemon = s.daemon();
    s.wait_plan(broken, "failure", &["1 error", "app/b.yaml:"]);
    s.wait_plan(conflicting, "failure", &["conflicts with the branch", "app/a.yaml"]);
    s.wait_plan(large, "success", &["300 to create", "more do not fit here"]);
    wait_value(&s.w, "theirs");
}

#[test]
fn unmerged_content_decrypts_nothing_and_reaches_no_new_source_and_a_fork_is_not_read() {
    let (s, key, elsewhere) = (Planned::new(), Key::new(), Repo::new("elsewhere"));
    let repo = &s.w.repo;
    s.configure(json!({"gitHubAppConfig": s.app(), "sopsAgeKeyFile": s.w.write("age.key", &key.identity)}));
    commit(&elsewhere, "far");
    s.github.fork(REPO, "stranger/fleet");
    let from_fork = s.github.state().open_pull(REPO, "stranger/fleet", "main");
    repo.write("app/sealed.yaml", key.encrypt("a.yaml", &config_map("sealed", "hunter2"), DATA_ONLY));
    repo.write("app/plain.yaml", sops::secret("plain", "hunter3"));
    repo.write("far.yaml", manifest_sync("far", "app") + &format!("  sourceRepo: {{url: '{}'}}\n", elsewhere.url));
    repo.write("chart.yaml", manifest_sync("chart", "chart")).write("chart/templates/c.yaml", config_map("c", "1"));
    repo.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
    repo.write("chart/values.schema.json", json!({"$ref": elsewhere.url}).to_string());
    let number = s.propose("curious");
    let _daemon = s.daemon();
    let plan = s.wait_plan(number, "success", &["Secret/", "Not planned", "manifestsync.far"]);
    for secret in ["hunter2", "hunter3", "aHVudGVyMw"] {
        assert!(!plan.contains(secret), "{plan}");
    }
    s.wait_idle_polls(2);
    assert_eq!(elsewhere.requests(), [""; 0]);
    assert_eq!(s.github.state().comments_on(from_fork), [""; 0]);
    assert_value(&s.w, "1");
}

#[test]
fn a_source_that_the_branch_has_stopped_reading_is_out_of_reach_again() {
    let (s, elsewhere) = (Planned::new(), Repo::new("elsewhere"));
    let repo = &s.w.repo;
    elsewhere.write("far/x.yaml", config_map("x", "1")).write("peek/z.yaml", config_map("z", "hunter2")).commit();
    let reading = |name: &str| manifest_sync(name, name) + &format!("  sourceRepo: {{url: '{}'}}\n", elsewhere.url);
    repo.write("far.yaml", reading("far")).commit();
    repo.write("peek.yaml", reading("peek"));
    let number = s.propose("peek");
    let _daemon = s.daemon();
    s.wait_plan(number, "success", &["1 to create", "hunter2"]);
    repo.remove("far.yaml").commit();
    let plan = s.wait_plan(number, "success", &["Not planned", "manifestsync.peek"]);
    assert!(!plan.contains("hunter2"), "{plan}");
}

/// `PULL_REQUESTS=50` takes about two minutes, since writes are a second apart.
#[test]
fn with_nothing_new_a_poll_costs_no_quota_and_a_restart_writes_nothing() {
    let s = Planned::new();
    let count = setting("PULL_REQUESTS", 4);
    for number in 1..=count {
        s.w.repo.write("app/a.yaml", config_map("a", &format!("v{number}")));
        s.propose(&format!("change-{number}"));
    }
    let daemon = s.daemon();
    for number in (1..=count).rev() {
        s.wait_plan(number, "success", &[&format!("v{number}")]);
    }
    s.wait_idle_polls(2);
    let used = s.github.state().quota_used();
    s.wait_idle_polls(5);
    assert_eq!(s.github.state().quota_used(), used);

    daemon.term().ok();
    let written = || {
        let github = s.github.state();
        (github.writes.len(), github.statuses.iter().filter(|it| it.context.ends_with("/plan")).count())
    };
    let before = written();
    let _daemon = s.daemon();
    s.wait_idle_polls(2);
    assert_eq!(written(), before);
}

#[test]
fn a_comment_that_someone_else_marked_is_left_alone() {
    let s = Planned::new();
    let token = s.w.write("token", &s.github.state().personal_token());
    s.configure(json!({"auth": {"username": "git", "passwordFile": token}}));
    s.w.repo.write("app/a.yaml", config_map("a", "2"));
    let pull = s.propose("change");
    let body = format!("<!-- towline plan: {} -->\nNo differences.", s.w.name);
    s.github.state().comments.push(Comment { pull, author: "stranger".into(), body: body.clone() });
    let _daemon = s.daemon();
    let comments = wait_for("a second comment", || Some(s.github.state().comments_on(pull)).filter(|it| it.len() == 2));
    assert_eq!(comments[0], body);
    assert_contains(&comments[1], &["1 to change"]);
}
