//! `merge: auto`.

use super::*;

const AUTO: &[&str] = &["merge: auto"];

fn reviewed() -> Protection {
    Protection { review: true, ..Protection::default() }
}

#[test]
fn each_change_is_merged_by_a_method_that_the_repository_allows() {
    let s = PullRequestFixture::new(AUTO);
    for method in ["squash", "merge", "rebase"] {
        s.github.state().repo(DEST).merge_methods = vec![method];
        s.change(method);
        s.sync().ok();
        assert_eq!(s.value_on("main").unwrap(), method);
    }
    assert_eq!(s.open(), [false; 3]);
    s.sync_writes_nothing().ok();
}

#[test]
fn a_method_that_a_ruleset_forbids_is_not_tried() {
    let s = PullRequestFixture::new(AUTO);
    s.github.state().repo(DEST).ruled_methods = vec!["rebase"];
    s.sync().ok();
    assert_eq!((s.open(), s.github.answered(405)), (vec![false], 0));
}

#[test]
fn without_auto_merge_towline_merges_once_protection_allows() {
    let s = PullRequestFixture::new(AUTO);
    s.protect("main", reviewed());
    s.sync().ok();
    s.sync_writes_nothing().ok();
    assert_eq!((s.open(), s.github.answered(405)), (vec![true], 0));
    let has_read_rules = || s.github.state().log.iter().any(|(request, _)| request.contains("/rules/branches/main"));
    assert!(!has_read_rules());

    s.github.state().approve(1);
    s.sync().ok();
    assert_eq!(s.value_on("main").unwrap(), "1");
    assert!(has_read_rules());
}

#[test]
fn auto_merge_is_turned_on_once_and_off_again_with_the_setting() {
    let s = PullRequestFixture::new(AUTO);
    s.protect("main", reviewed());
    s.github.state().repo(DEST).allow_auto_merge = true;
    s.sync().ok();
    assert!(s.only_pull().auto_merge.is_some());
    s.sync_writes_nothing().ok();

    s.declare(&["merge: manual"]).commit();
    s.sync().ok();
    assert_eq!(s.only_pull().auto_merge, None);

    s.github.state().pulls[0].auto_merge = Some(("a-person".into(), "squash".into()));
    s.sync_writes_nothing().ok();
    s.github.state().approve(1);
    assert_eq!(s.value_on("main").unwrap(), "1");
}

#[test]
fn an_approval_that_races_auto_merge_ends_in_a_merge() {
    let s = PullRequestFixture::new(AUTO);
    s.protect("main", reviewed());
    s.github.state().repo(DEST).allow_auto_merge = true;
    s.github.before("/graphql", |state| state.approve(1));
    s.sync().ok();
    assert_eq!(s.value_on("main").unwrap(), "1");
}

#[test]
fn a_merge_queue_is_joined_once_and_a_later_change_follows_it() {
    let s = PullRequestFixture::new(AUTO);
    s.protect("main", Protection { queue: true, ..Protection::default() });
    s.sync().ok();
    assert!(s.only_pull().queued);
    s.sync_writes_nothing().ok();

    s.change("2");
    s.sync().exits(1).says(&["declined"]);
    s.github.state().run_queue();
    assert_eq!(s.value_on("main").unwrap(), "1");
    s.sync().ok();
    s.github.state().run_queue();
    assert_eq!(s.value_on("main").unwrap(), "2");
}

#[test]
fn a_commit_that_races_the_merge_is_not_merged() {
    let s = PullRequestFixture::new(AUTO);
    s.github.before("/merge", intrude);
    s.sync();
    assert_eq!((s.open(), s.value_on("main"), s.github.answered(409)), (vec![true], None, 1));
}

#[test]
fn a_base_that_moved_is_kept_and_costs_a_push_only_if_protection_asks() {
    let s = PullRequestFixture::new(AUTO);
    s.protect("main", reviewed());
    s.sync().ok();
    s.move_base("other.txt");
    s.sync_writes_nothing().ok();

    s.protect("main", Protection { up_to_date: true, ..Protection::default() });
    s.sync().ok();
    assert_eq!((s.open(), s.value_on("main").unwrap()), (vec![false], "1".into()));
    assert_eq!(s.github.state().repo(DEST).file("main", "other.txt").unwrap(), "theirs");
}

#[test]
fn a_base_that_now_conflicts_gets_a_new_commit_in_the_same_pull_request() {
    let s = PullRequestFixture::new(AUTO);
    s.sync().ok();
    s.protect("main", reviewed());
    s.change("2");
    s.sync().ok();
    s.move_base(FILE);
    s.github.state().repo(DEST).protected.clear();
    s.sync().ok();
    assert_eq!((s.open(), s.value_on("main").unwrap()), (vec![false; 2], "2".into()));
}

#[test]
fn a_reverted_merge_is_proposed_again() {
    let s = PullRequestFixture::new(&[]);
    s.sync().ok();
    s.github.state().merge(1);
    s.move_base("other.txt");
    s.dest.remove("web").commit();
    s.sync().ok();
    assert_eq!(s.open(), [false, true]);
}

/// The document `live` applies what `web` hydrates, from the destination repository.
fn add_dependant(s: &PullRequestFixture) {
    let all = [format!("{}/*/hydrated*", s.github.origin)];
    let app = json!({"appID": APP_ID, "privateKey": s.w.file("app.pem")});
    let repo = format!("{}/acme/fleet.git", s.github.origin);
    s.w.configure(json!({"repo": repo, "gitHubAppConfig": app, "writeRepos": all, "readRepos": all}));
    let spec = "  sourceRepo: {org: acme, repo: hydrated, branch: main}\n  dependsOn: [ManifestSync/web]\n";
    s.w.repo.write("live.yaml", manifest_sync("live", "web") + spec).commit();
}

#[test]
fn a_commit_is_ready_only_once_what_was_merged_is_applied() {
    let s = PullRequestFixture::new(AUTO);
    add_dependant(&s);
    for value in ["1", "2"] {
        s.change(value);
        s.w.sync_with(&["--wait"]).ok().never_says("no such file");
        crate::git::assert_value(&s.w, value);
    }
    let daemon = s.w.daemon();
    for value in ["3", "4"] {
        let commit = s.change(value);
        daemon.hup();
        s.w.wait_ready(&commit);
        crate::git::assert_value(&s.w, value);
    }
}

#[test]
fn a_hydration_that_may_not_push_ends_sync_at_once_and_is_not_called_applied() {
    let s = PullRequestFixture::new(AUTO);
    add_dependant(&s);
    s.protect(BRANCH, reviewed());
    s.w.sync_with(&["--wait"]).exits(1).says(&["which is failing"]).never_says("applied");
}

#[test]
fn a_sync_that_merges_does_not_say_that_nothing_changed() {
    let s = PullRequestFixture::new(AUTO);
    s.sync().ok();
    s.move_base(FILE);
    s.sync().ok().never_says("nothing changed");
    s.sync().ok().says(&["nothing changed"]);
}

#[test]
fn a_linear_history_is_kept_whether_a_ruleset_or_a_protection_asks_for_it() {
    let s = PullRequestFixture::new(AUTO);
    s.github.state().repo(DEST).merge_methods = vec!["merge", "rebase"];
    s.github.state().repo(DEST).is_linear = true;
    s.sync().ok();
    assert_eq!((s.open(), s.github.answered(405)), (vec![false], 0));
    s.github.state().repo(DEST).is_linear = false;
    s.protect("main", Protection { is_linear: true, ..Protection::default() });
    s.change("2");
    s.sync().ok();
    assert_eq!((s.value_on("main").unwrap(), s.github.answered(405)), ("2".into(), 1));
}
