//! A document's history, going back by command, and the commands that move a rollout on.

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::*;
use crate::monitoring::metric;
use crate::objects::{file, on_record, refused, settings, wait_says, with_annotation};
use crate::pruning::{WEB, add_document};

/// The commit and the outcome of each version.
#[track_caller]
fn history(w: &World) -> Vec<[String; 2]> {
    let listed = on_record(w, "history", WEB, &["-o", "json"]).ok().json();
    let pair = |version: &Value| ["commit", "outcome"].map(|key| version[key].as_str().unwrap().into());
    listed["versions"].as_array().unwrap().iter().map(pair).collect()
}

#[track_caller]
fn refuses(w: &World, command: &str, record: &str, flags: &[&str], parts: &[&str]) {
    // A daemon may be writing the status meanwhile.
    let commands = || w.writes().iter().filter(|request| request.uri.contains("fieldManager=towline-cli")).count();
    let before = commands();
    on_record(w, command, record, flags).exits(1).says(parts);
    assert_eq!(commands(), before);
}

#[track_caller]
fn wait_reason(w: &World, reason: &str) -> Value {
    w.wait(&w.record_id(WEB), |record| condition(record, "Ready")["reason"] == reason)
}

fn writes_of_record(w: &World) -> usize {
    w.writes().iter().filter(|request| request.resource == "syncrecords" && request.name.ends_with(WEB)).count()
}

#[test]
fn history_keeps_ten_versions_at_one_write_a_commit_and_passes_over_unrelated_commits() {
    let w = world();
    let daemon = w.daemon();
    let apply = |commit: String| {
        daemon.hup();
        w.wait_ready(&commit);
        commit
    };
    apply(w.repo.commit());
    let before = writes_of_record(&w);
    let mut commits = Vec::new();
    for value in 2..12 {
        commits.insert(0, [apply(commit(&w.repo, &value.to_string())), "Ready".into()]);
    }
    apply(w.repo.write("README.md", "unrelated").commit());
    assert_eq!(history(&w), commits);
    // On a busy machine, a commit that takes over a second is written twice.
    assert!(writes_of_record(&w) - before <= 12, "{:?}", w.writes());

    w.repo.write("app/a.yaml", config_map("a", "odd"));
    let subject = format!("Say \u{1b}[2J {}\n\nThe body", "é".repeat(500));
    w.repo.git(&["commit", "--all", "--author", "Ada L <ada@example.com>", "-m", &subject]);
    let odd = apply(w.repo.push());
    let listed = on_record(&w, "history", WEB, &[]).ok().says(&[&odd[..7], "Ready (current)", "Ada L", "é..."]);
    listed.never_says("\u{1b}").never_says("The body").never_says("ada@");
    refuses(&w, "history", "repoconfig", &[], &["name a document's"]);
}

#[test]
fn a_secret_makes_a_new_version_when_it_changes_and_not_at_each_restart() {
    let w = world();
    let secret = |value| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{a: {value}}}}}");
    let first = w.repo.write("app/s.yaml", secret("one")).commit();
    w.sync().ok();
    w.repo.write("README.md", "unrelated").commit();
    w.sync().ok();
    let second = w.repo.write("app/s.yaml", secret("two")).commit();
    w.sync().ok();
    assert_eq!(history(&w), [[&*second, "Ready"], [&*first, "Ready"]]);

    on_record(&w, "rollback", WEB, &[]).ok();
    w.sync().exits(1).says(&["RolledBack"]);
    assert_eq!(w.field("Secret/s", "/data/a"), "b25l");
    w.repo.write("README.md", "still unrelated").commit();
    w.sync().exits(1).says(&["RolledBack"]);
    assert_eq!(w.field("Secret/s", "/data/a"), "b25l");
}

#[test]
fn a_rollback_lasts_through_restarts_and_other_commits_until_resume_or_a_new_version() {
    let w = world();
    let first = w.repo.commit();
    let daemon = w.daemon();
    w.wait_ready(&first);
    let second = commit(w.repo.write("app/b.yaml", config_map("b", "1")), "2");
    daemon.hup();
    w.wait_ready(&second);
    on_record(&w, "rollback", WEB, &[]).ok().says(&[&first[..7], "towline resume"]);
    wait_says(&w, WEB, "is back at");
    assert_value(&w, "1");
    assert_eq!(w.config_maps(), ["a"]);
    daemon.wait_log(&["deleted ConfigMap", &format!("at {}", &first[..7])]);
    assert_eq!(history(&w), [[&*second, "RolledBack"], [&*first, "Ready"]]);
    w.towline(&["status", &format!("{}.{WEB}", w.name)]).ok().says(&["RolledBack", "towline resume"]);
    refuses(&w, "rollback", WEB, &["--to", &first], &["already"]);
    refuses(&w, "retry", WEB, &[], &["towline resume"]);
    Run::of(&mut w.sourced(&["diff"])).exits(1).says(&["change ConfigMap", "waits: it is back at"]);

    daemon.term().ok();
    std::fs::remove_dir_all(w.work_dir()).unwrap();
    add_document(&w, "other", "");
    let other = w.repo.commit();
    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    let daemon = w.daemon();
    w.wait_revision(&other);
    wait_value(&w, "1");
    on_record(&w, "pause", WEB, &[]).ok();
    on_record(&w, "resume", WEB, &[]).ok().says(&["still rolled back"]);
    on_record(&w, "resume", WEB, &[]).ok().says(&["Ended the rollback"]);
    w.wait_ready(&other);
    assert_value(&w, "2");
    assert_eq!(history(&w), [[&*second, "Ready"], [&*first, "Ready"]]);
    assert_eq!(w.record(WEB)["status"]["rollout"], Value::Null);

    on_record(&w, "rollback", WEB, &["--to", &first[..7]]).ok();
    wait_says(&w, WEB, "is back at");
    let revert = commit(w.repo.remove("app/b.yaml"), "1");
    daemon.hup();
    w.wait_ready(&revert);
    w.wait(&w.record_id(WEB), |record| record["status"]["rollout"].is_null());
    assert_eq!(history(&w), [[&*revert, "Ready"], [&*second, "RolledBack"], [&*first, "Ready"]]);
    refuses(&w, "resume", WEB, &[], &["is not paused"]);

    daemon.term().ok();
    commit(&w.repo, "3");
    let before = writes_of_record(&w);
    w.sync().ok();
    assert_value(&w, "3");
    assert!(w.record(WEB)["status"]["rollout"].is_null() && writes_of_record(&w) - before <= 2);
}

#[test]
fn rollback_refuses_what_it_cannot_do_and_mends_a_refused_commit() {
    let w = world();
    w.configure(json!({"globs": ["sync.yaml", "parent.yaml"]}));
    w.repo.write("parent.yaml", manifest_sync("parent", "children") + "  yieldsDocuments: true\n");
    w.repo.write("children/child.yaml", manifest_sync("child", "child")).write("child/c.yaml", config_map("c", "1"));
    let first = w.repo.commit();
    w.sync().ok();
    refuses(&w, "rollback", WEB, &[], &["no earlier Ready version"]);
    refuses(&w, "rollback", WEB, &["--to", "0000000"], &["no known version", &first[..7]]);
    refuses(&w, "rollback", "repoconfig", &[], &["name a document's"]);
    refuses(&w, "rollback", "manifestsync.parent", &[], &[&format!("towline rollback {}.manifestsync.child", w.name)]);

    let bad = commit(w.repo.write("app/bad.yaml", file(&[refused("bad")])), "2");
    w.sync().exits(1);
    assert_eq!(history(&w), [[&*bad, "Failed"], [&*first, "Ready"]]);
    on_record(&w, "pause", "repoconfig", &[]).ok();
    refuses(&w, "rollback", WEB, &[], &[&format!("towline resume {}.repoconfig", w.name)]);
    on_record(&w, "resume", "repoconfig", &[]).ok();
    on_record(&w, "rollback", WEB, &[]).ok();
    w.sync().exits(1).says(&["RolledBack", &first[..7], "towline resume"]);
    assert_value(&w, "1");
}

#[test]
fn each_wait_of_a_rollout_is_shown_with_the_one_command_that_ends_it() {
    let w = world();
    let stages = "[{name: canary, clusters: {matchLabels: {a: b}}}, {name: prod, clusters: {}, manual: true}]";
    let rollout = format!("  rollout: {{onFailure: rollback, stages: {stages}}}\n");
    let first = w.repo.write("sync.yaml", manifest_sync("web", "app") + &rollout).commit();
    let name = format!("{}.{WEB}", w.name);
    let (promote, retry) = (format!("towline promote {name}"), format!("towline retry {name}"));
    w.sync().exits(1).says(&["canary is empty", &promote]);
    let daemon = w.daemon();
    let pass_gates = |diff_exit| {
        wait_reason(&w, "Blocked");
        refuses(&w, "retry", WEB, &[], &[&promote]);
        on_record(&w, "promote", WEB, &[]).ok().says(&["past the empty stage canary"]);
        wait_reason(&w, "AwaitingPromotion");
        w.towline(&["status"]).ok().says(&["the stage prod awaits promotion; run: towline promote"]);
        w.towline(&["status", &name]).ok().says(&["canary: Empty", "prod: AwaitingPromotion, 0 of 1 cluster"]);
        Run::of(&mut w.sourced(&["diff"]))
            .exits(diff_exit)
            .says(&[&format!("waits: the stage prod waits for: {promote}")]);
        assert_eq!(metric(&daemon, "rollout", &["stage=\"prod\"", "AwaitingPromotion", &promote]), Some(1.0));
        on_record(&w, "promote", WEB, &[]).ok().says(&["to the stage prod"]);
    };
    pass_gates(1);
    w.wait_ready(&first);
    refuses(&w, "promote", WEB, &[], &["awaits promotion"]);
    assert_eq!(metric(&daemon, "rollout", &[]), None);
    for reason in ["AwaitingPromotion", "RolloutDone"] {
        wait_for(reason, || w.events(&name).iter().any(|event| event["reason"] == reason));
    }

    let bad = commit(w.repo.write("app/bad.yaml", file(&[refused("bad")])), "2");
    daemon.hup();
    // The dry run is refused too.
    pass_gates(2);
    wait_says(&w, WEB, "is back at");
    assert_eq!(history(&w), [[&*bad, "RolledBack"], [&*first, "Ready"]]);
    assert_eq!(metric(&daemon, "rollout", &["stage=\"prod\"", "RolledBack", &retry]), Some(1.0));
    for command in ["promote", "resume"] {
        refuses(&w, command, WEB, &[], &[&retry]);
    }
    refuses(&w, "rollback", WEB, &[], &["already"]);
    refuses(&w, "rollback", WEB, &["--to", &bad], &["never passed"]);
    on_record(&w, "retry", WEB, &[]).ok();
    wait_reason(&w, "Blocked");
    assert_value(&w, "1");
}

#[test]
fn an_object_that_was_kept_is_not_deleted_for_having_been_rolled_back() {
    let w = world();
    let kept = |name| with_annotation(settings(name, "1"), "towline.dev/prune", "never");
    let first = w.repo.write("app/data.yaml", file(&[settings("left", "1"), settings("marked", "1")])).commit();
    w.sync().ok();
    for objects in [&[kept("left"), kept("marked")][..], &[kept("marked")]] {
        w.repo.write("app/data.yaml", file(objects)).commit();
        w.sync().ok();
    }
    on_record(&w, "rollback", WEB, &["--to", &first]).ok();
    w.sync().exits(1).says(&["is back at"]);

    w.repo.remove("app/data.yaml").commit();
    let run = w.sync();
    assert_eq!(w.config_maps(), ["a", "left", "marked"]);
    run.exits(1).says(&["a rollback adopted them", "towline approve"]);
    on_record(&w, "approve", WEB, &["--keep"]).ok();
    w.sync().ok();
    assert_eq!(w.record(WEB)["status"]["inventory"]["home"]["exposed"], Value::Null);
}

#[test]
fn a_rollback_is_held_to_the_limits_that_the_document_has_now() {
    let w = world();
    w.repo.write("app/account.yaml", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: old}}").commit();
    w.sync().ok();
    let limited = manifest_sync("web", "app") + "  allow: {namespacedKinds: [{kind: ConfigMap}]}\n";
    commit(w.repo.remove("app/account.yaml").write("sync.yaml", limited), "2");
    w.sync().ok();
    on_record(&w, "rollback", WEB, &[]).ok();
    let run = w.sync();
    assert_eq!(w.get("ServiceAccount/old"), None);
    run.exits(1).says(&["ServiceAccount"]).never_says("--timeout").never_says("is back at");
}

#[test]
fn a_rollback_reads_the_cluster_as_the_account_that_the_document_has_now() {
    let w = world();
    let rbac = "rbac.authorization.k8s.io";
    w.apply(json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": {"name": "tenant"},
        "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}],
    }));
    w.apply(json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"name": "tenant"},
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "tenant"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": w.name}],
    }));
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": "hidden"}}));
    let document = |more: &str| format!("{}  createNamespace: false\n  {more}\n", manifest_sync("web", "app"));
    w.repo.write("sync.yaml", document("postBuild: {substituteFrom: [{kind: Secret, name: s}]}"));
    commit(&w.repo, "${key}");
    w.sync().ok();
    assert_value(&w, "hidden");
    commit(w.repo.write("sync.yaml", document("serviceAccount: $NAME/tenant")), "2");
    w.sync().ok();
    on_record(&w, "rollback", WEB, &[]).ok();
    let run = w.sync();
    assert_value(&w, "2");
    run.exits(1).says(&["frozen", "forbidden"]);
}

#[test]
fn the_annotation_does_not_take_a_failed_version_past_its_stages() {
    let w = world();
    let rollout = "  rollout: {stages: [{name: all, clusters: {}}]}\n";
    w.repo.write("sync.yaml", manifest_sync("web", "app") + rollout);
    commit(w.repo.write("app/bad.yaml", file(&[refused("bad")])), "1");
    w.sync().exits(1);
    commit(w.repo.remove("app/bad.yaml"), "2");
    w.sync().ok();
    let failed = &w.record(WEB)["status"]["history"][1];
    let request = format!("{}/by-hand", failed["id"].as_str().unwrap());
    w.patch(&w.record_id(WEB), json!({"metadata": {"annotations": {"towline.dev/rollback": request}}}));
    let run = w.sync();
    assert_value(&w, "2");
    run.ok();
}

#[test]
fn a_rollback_holds_a_kept_object_that_came_back_and_deletes_one_that_was_made_anew() {
    let w = world();
    let kept = with_annotation(settings("kept", "1"), "towline.dev/prune", "never");
    w.repo.write("app/data.yaml", file(&[kept])).commit();
    w.sync().ok();
    w.repo.remove("app/data.yaml").commit();
    w.sync().ok();
    // This one is looked for before it is written.
    let new = with_annotation(settings("new", "1"), "towline.dev/apply", "once");
    w.repo.write("app/data.yaml", file(&[settings("kept", "1"), new])).commit();
    w.sync().ok();
    on_record(&w, "rollback", WEB, &[]).ok();
    let run = w.sync();
    assert_eq!(w.config_maps(), ["a", "kept"]);
    run.exits(1).says(&["is back at"]);
}
