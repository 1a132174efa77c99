//! Helm's hooks in a release, and Argo CD's in plain manifests.

use crate::{
    chart_steps::*,
    harness::*,
    helm::world,
    objects::*,
    pruning::{WEB, add_document},
};

const POLICY: &str = "helm.sh/hook-delete-policy";

fn with_generated_name(mut job: Value, prefix: &str) -> Value {
    job["metadata"] = json!({"generateName": prefix, "annotations": job["metadata"]["annotations"]});
    job
}

#[test]
fn hooks_run_by_weight_and_name_at_each_install_and_upgrade_and_never_at_a_restart() {
    let w = world();
    let weighted = |name, weight| with_annotation(hook(name, "pre-install,pre-upgrade"), "helm.sh/hook-weight", weight);
    let hooks = [
        weighted("a-heavy", "10"),
        weighted("c", "2"),
        with_annotation(weighted("b", "2"), POLICY, "hook-succeeded"),
        weighted("z-light", "-1"),
        hook("twice", "pre-upgrade,post-upgrade"),
        with_generated_name(hook("", "post-install"), "seed-"),
        hook("never", "test,pre-rollback,pre-delete"),
    ];
    template(&w, "hooks", file(&hooks));
    w.repo.commit();
    assert_eq!(hooks_of_sync(&w), ["z-light", "b", "c", "a-heavy", "seed-"]);
    w.wait_gone("Job/b");
    assert_eq!(hooks_run_by(&w, restart(&w)), [""; 0]);
    diff(&w).ok();

    commit_values(&w, json!({"value": "two"}));
    assert_eq!(hooks_of_sync(&w), ["z-light", "twice", "b", "c", "a-heavy", "twice"]);

    template(&w, "hooks", &hooks[1]);
    w.repo.commit();
    assert_eq!(hooks_of_sync(&w), ["c"]);
    wait_for("the hooks that left the chart to go", || jobs(&w) == ["c"]);
}

#[test]
fn a_hook_whose_end_was_not_seen_runs_again_and_a_crash_repeats_or_skips_no_other() {
    let w = world();
    template(&w, "a", with_annotation(hook("a", "pre-install"), POLICY, "hook-succeeded"));
    let mut brief = hook("brief", "pre-install");
    brief["spec"]["ttlSecondsAfterFinished"] = 0.into();
    template(&w, "brief", brief);
    add_hook(&w, "seed", "post-install");
    let (commit, daemon) = (w.repo.commit(), w.daemon());
    let first = complete(&w, "a");
    let unseen = wait_running(&w, "brief");
    w.delete("Job/brief?propagationPolicy=Background");
    w.wait("Job/brief", |job| job["metadata"]["uid"] != unseen["metadata"]["uid"]);
    // As in Helm, `hook-succeeded` deletes only when the whole phase is over.
    assert_eq!((w.object("Job/a"), w.config_maps()), (first, vec![]));
    complete(&w, "brief");
    w.wait_gone("Job/a");
    wait_running(&w, "seed");
    assert_eq!(shown(&w), "default");

    daemon.kill();
    complete(&w, "seed");
    let seed = w.object("Job/seed");
    let _daemon = w.daemon();
    w.wait_ready(&commit);
    assert_eq!((w.object("Job/seed"), w.get("Job/a")), (seed, None));
    assert_eq!(revisions(&w), ["1 deployed"]);
}

#[test]
fn a_failed_hook_blocks_until_it_is_retried_or_deleted_and_the_install_stays_an_install() {
    let w = world();
    template(&w, "a", with_annotation(hook("a", "pre-install"), POLICY, "before-hook-creation,hook-failed"));
    add_hook(&w, "migrate", "pre-upgrade");
    w.repo.commit();
    let daemon = polling_daemon(&w);
    let wait_failed = || {
        wait_says(&w, WEB, "towline retry");
        wait_for("a failed release", || revisions(&w).last().is_some_and(|last| last.ends_with("failed")));
    };
    fail(&w, "a");
    wait_failed();
    w.wait_gone("Job/a");
    w.repo.wait_polls(10);
    assert_eq!((jobs(&w), w.config_maps()), (vec![], vec![]));
    assert_eq!(helm(&w, &["status", "web", "-o", "json"]).json()["info"]["status"], "failed");
    on_record(&w, "retry", WEB, &[]).ok();
    fail(&w, "a");
    w.wait_gone("Job/a");

    w.repo.remove("chart/templates/a.yaml");
    let mut lasting = hook("b", "pre-install");
    lasting["spec"]["ttlSecondsAfterFinished"] = 86400.into();
    template(&w, "b", lasting);
    template(&w, "kind", settings("kind", "{{ .Release.IsInstall }}"));
    let commit = push(&w, &daemon);
    wait_running(&w, "b");
    w.wait(&w.record_id(WEB), |record| !record["status"].to_string().contains("towline retry"));
    fail(&w, "b");
    wait_failed();
    w.delete("Job/b?propagationPolicy=Background");
    complete(&w, "b");
    w.wait_ready(&commit);
    assert_eq!((jobs(&w), w.field("ConfigMap/kind", "/data/value")), (vec!["b".into()], json!("true")));
    assert_contains(revisions(&w).last().unwrap(), &["deployed"]);
}

#[test]
fn post_hooks_wait_for_health_unless_told_not_to_and_tests_run_last() {
    let w = world();
    let mut server = workload("server");
    server["spec"]["template"]["spec"]["containers"][0]["image"] = "{{ .Values.value }}".into();
    template(&w, "server", server);
    add_hook(&w, "post", "post-install,post-upgrade");
    add_hook(&w, "check", "test");
    let (commit, daemon) = (commit_helm(&w, json!({"test": true})), w.daemon());
    wait_says(&w, WEB, "helm.wait");
    assert_eq!(jobs(&w), [""; 0]);
    set_rolled_out(&w, "server", true);
    wait_running(&w, "post");
    assert_eq!(jobs(&w), ["post"]);
    complete(&w, "post");
    complete(&w, "check");
    w.wait_ready(&commit);
    daemon.term();

    commit_helm(&w, json!({"wait": false, "values": {"value": "never-ready"}}));
    assert_eq!(hooks_of_sync(&w), ["post"]);
}

#[test]
fn delete_hooks_run_around_the_deletion_once_it_is_no_longer_held() {
    let w = world();
    add_hook(&w, "init", "pre-install");
    add_hook(&w, "drain", "pre-delete");
    add_hook(&w, "sweep", "post-delete");
    w.repo.commit();
    assert_eq!(hooks_of_sync(&w), ["init"]);

    // The removal of a repository's last document is held.
    w.repo.remove("sync.yaml").commit();
    Run::of(&mut restart(&w)).exits(1).says(&["towline approve"]);
    assert_eq!(jobs(&w), ["init"]);
    assert_eq!(revisions(&w), ["1 deployed"]);

    on_record(&w, "approve", WEB, &[]).ok();
    let _daemon = w.daemon();
    wait_running(&w, "drain");
    assert_eq!((shown(&w), w.get("Job/sweep")), (json!("default"), None));
    complete(&w, "drain");
    wait_running(&w, "sweep");
    assert_eq!(w.get("ConfigMap/web-web"), None);
    complete(&w, "sweep");
    w.wait_gone(&w.record_id(WEB));
    assert_eq!((revisions(&w), jobs(&w)), (vec![], vec!["drain".into(), "sweep".into()]));
    assert!(w.field("Job/sweep", "/metadata/labels")["towline.dev/owner"].is_null());
}

#[test]
fn a_secret_value_in_a_delete_hook_is_masked_after_its_document_has_gone() {
    let w = world();
    add_document(&w, "other", "");
    w.apply(secret("given", json!({"values.yaml": "word: hunter2"})));
    let mut drain = hook("drain", "pre-delete");
    drain["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "{{ .Values.word }}="}]);
    template(&w, "drain", drain);
    commit_helm(&w, json!({"valuesFrom": [{"kind": "Secret", "name": "given"}]}));
    w.sync().ok();
    w.repo.remove("sync.yaml").commit();
    w.sync().exits(1).says(&["Invalid value: \"***=\""]).never_says("hunter2");
}

#[test]
fn a_release_with_a_delete_hook_that_is_not_allowed_is_not_installed() {
    let w = world();
    let allow = "  allow: {namespacedKinds: [{kind: ConfigMap}], clusterKinds: [{group: '*', kind: '*'}]}\n";
    w.repo.write("sync.yaml", manifest_sync("web", "chart") + allow);
    add_hook(&w, "drain", "pre-delete");
    w.repo.commit();
    w.sync().exits(1).says(&["does not allow the kind Job"]);
    // Only the cluster tells that this kind has a namespace.
    let lease = object("coordination.k8s.io/v1", "Lease", "drain", json!({}));
    template(&w, "drain", with_annotation(lease, "helm.sh/hook", "post-delete"));
    w.repo.commit();
    w.sync().exits(1).says(&["does not allow the kind Lease"]);
    assert_eq!(revisions(&w), [""; 0]);
}

#[test]
fn argo_hooks_run_after_their_namespace_once_for_each_change_of_the_document() {
    let w = World::new();
    let argo = |object, phase| with_annotation(object, "argocd.argoproj.io/hook", phase);
    let mut first = argo(settings("first", "1"), "PreSync");
    first["metadata"]["namespace"] = "$NAME-own".into();
    let objects = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "$NAME-own"}}),
        first,
        argo(job("before"), "PreSync"),
        with_annotation(argo(job("after"), "PostSync"), "argocd.argoproj.io/hook-delete-policy", "HookSucceeded"),
        argo(job("failed"), "SyncFail"),
    ];
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/hooks.yaml", file(&objects));
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    let daemon = w.daemon();
    wait_running(&w, "before");
    assert_eq!((jobs(&w), w.config_maps()), (vec!["before".into()], vec![]));
    complete(&w, "before");
    complete(&w, "after");
    w.wait_gone("Job/after");
    w.wait_ready(&push(&w, &daemon));
    daemon.term();
    let sync = || hooks_run_by(&w, w.sourced(&["sync", "--wait"]));
    assert_eq!(sync(), [""; 0]);
    assert_eq!(jobs(&w), ["before"]);

    w.repo.write("app/a.yaml", config_map("a", "2")).commit();
    assert_eq!(sync(), ["before", "after"]);

    let check = with_generated_name(argo(job(""), "PreSync"), "check-");
    w.repo.write("app/hooks.yaml", file(&[objects[0].clone(), check])).commit();
    assert_eq!(sync(), ["check-"]);
    assert_eq!(sync(), [""; 0]);
}

#[test]
fn no_delete_hook_runs_while_one_object_is_held_and_a_revert_installs_again() {
    let w = world();
    add_document(&w, "other", "");
    template(&w, "db", secret("db", json!({"password": "{{ randAlphaNum 20 }}"})));
    add_hook(&w, "init", "pre-install");
    add_hook(&w, "wipe", "pre-delete");
    commit_values(&w, json!({}));
    assert_eq!(hooks_of_sync(&w), ["init"]);
    let password = secret_value(&w, "db", "password");

    w.repo.remove("sync.yaml").commit();
    w.sync().exits(1).says(&["has delete hooks", "towline approve"]);
    assert_eq!((jobs(&w), shown(&w)), (vec!["init".into()], json!("default")));

    on_record(&w, "approve", WEB, &[]).ok();
    let daemon = w.daemon();
    wait_running(&w, "wipe");
    daemon.term();
    fail(&w, "wipe");
    commit_values(&w, json!({}));
    assert_eq!(hooks_of_sync(&w), ["init"]);
    assert_eq!(revisions(&w), ["1 superseded", "2 deployed"]);
    assert_eq!(secret_value(&w, "db", "password"), password);

    w.repo.remove("sync.yaml").commit();
    w.sync().exits(1);
    on_record(&w, "approve", WEB, &["--keep"]).ok();
    assert_eq!(hooks_of_sync(&w), ["wipe"]);
    assert_eq!((secret_value(&w, "db", "password"), w.get("ConfigMap/web-web")), (password, None));
}

#[test]
fn install_hooks_run_after_helms_uninstall_and_one_that_is_rendered_once_stays() {
    let w = world();
    add_hook(&w, "init", "pre-install");
    let once = with_annotation(secret("once", json!({"a": "b"})), "helm.sh/hook", "pre-install");
    template(&w, "once", format!("{{{{ if .Release.IsInstall }}}}\n{once}\n{{{{ end }}}}"));
    w.repo.commit();
    assert_eq!(hooks_of_sync(&w), ["init"]);
    helm(&w, &["uninstall", "web"]);
    assert_eq!(hooks_of_sync(&w), ["init"]);

    commit_values(&w, json!({"value": "two"}));
    sync_without_hooks(&w);
    assert_eq!(secret_value(&w, "once", "a"), "b");
}

#[test]
fn argo_hooks_run_again_at_a_revert_but_not_at_a_rename() {
    let w = World::new();
    let argo = |name, phase| with_annotation(job(name), "argocd.argoproj.io/hook", phase);
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/hooks.yaml", file(&[argo("before", "PreSync"), argo("after", "PostSync")]));
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    assert_eq!(hooks_run_by(&w, w.sourced(&["sync", "--wait"])), ["before", "after"]);

    w.repo.write("app/a.yaml", config_map("a", "2")).commit();
    let daemon = w.daemon();
    fail(&w, "before");
    daemon.term();
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    assert_eq!(hooks_run_by(&w, w.sourced(&["sync", "--wait"])), ["before", "after"]);

    w.repo.write("sync.yaml", manifest_sync("shop", "app")).commit();
    sync_without_hooks(&w);
}
