//! An object that left git stays until what replaces it is applied, and until nothing needs it.

use crate::git::world;
use crate::harness::*;
use crate::objects::*;
use crate::pruning::{WEB, add_document, annotated, deleted, widget, widget_crd};

const CONFIRM: (&str, &str) = ("argocd.argoproj.io/sync-options", "Prune=confirm");

fn using(config_map: &str) -> Value {
    let mut web = workload("web");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": config_map}}]);
    web
}

#[test]
fn an_object_that_moves_with_a_typo_is_held_until_that_is_corrected() {
    for (field, typo) in [("apiVersion", "app/v1"), ("kind", "Deploymnt")] {
        let w = world();
        add_document(&w, "other", "");
        w.repo.write("app/web.yaml", file(&[workload("web")])).commit();
        w.sync().ok();
        let mut moved = workload("web");
        moved[field] = typo.into();
        // In two commits, so that only the name tells what replaces it.
        w.repo.write("other/web.yaml", file(&[moved])).commit();
        w.sync().exits(1);
        w.repo.remove("app/web.yaml").commit();
        w.sync().exits(1).says(&["ManifestSync/other may replace them"]);
        w.repo.write("other/web.yaml", file(&[workload("web")])).commit();
        w.sync().ok();
        assert_eq!(deleted(&w), [""; 0]);
    }
}

#[test]
fn a_renamed_document_that_fails_keeps_the_old_objects_across_restarts() {
    let w = world();
    w.sync().ok();
    w.repo
        .write("sync.yaml", manifest_sync("site", "app"))
        .write("app/a.yaml", file(&[settings("new", "1"), refused("s")]));
    w.repo.commit();
    for _ in 0..2 {
        w.sync().exits(1).says(&["ManifestSync/site may replace them"]);
        assert_eq!(w.config_maps(), ["a", "new"]);
    }
    w.repo.write("app/a.yaml", file(&[settings("new", "1")])).commit();
    w.sync().ok();
    assert_eq!(deleted(&w), ["a"]);
}

#[test]
fn a_document_that_has_been_failing_holds_no_later_deletion_of_another() {
    let w = world();
    add_document(&w, "other", "");
    w.repo.write("other/bad.yaml", file(&[refused("s")])).write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().exits(1);
    w.repo.remove("app/b.yaml").commit();
    w.sync().exits(1).never_says("Not deleting");
    assert_eq!(deleted(&w), ["b"]);
}

#[test]
fn an_apply_that_only_a_deletion_can_unblock_becomes_a_hold() {
    // Of the range that is kept for fixed node ports.
    let service =
        |name| object("v1", "Service", name, json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30051}]}));
    let w = world();
    w.repo.write("app/s.yaml", file(&[service("old")])).commit();
    w.sync().ok();
    w.repo.write("app/s.yaml", file(&[service("new")])).commit();
    w.sync_with(&["--wait"])
        .exits(1)
        .says(&["already allocated", "Service/", "/old", "towline approve"])
        .never_says("--timeout");
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!((w.field("Service/new", "/spec/ports/0/nodePort"), w.get("Service/old")), (json!(30051), None));
}

#[test]
fn a_deletion_that_waited_for_a_failing_repair_goes_ahead_by_itself() {
    let w = world();
    let revision = w.repo.write("app/b.yaml", file(&[hooked("b")])).write("app/c.yaml", config_map("c", "1")).commit();
    let daemon = w.daemon();
    w.wait_ready(&revision);
    let webhook = add_webhook(&w, free_port());
    w.delete("ConfigMap/b");
    w.wait_condition(WEB, "Synced", "False");
    w.repo.remove("app/c.yaml");
    let revision = push(&w, &daemon);
    w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 1);
    w.delete(&webhook);
    w.wait_ready(&revision);
    assert_eq!(w.config_maps(), ["a", "b"]);
}

#[test]
fn an_operator_outlives_its_custom_resources_in_any_document() {
    for folder in ["app", "other"] {
        let mut w = world();
        let proxy = crate::shared_watches::proxy(&mut w);
        add_document(&w, "other", "");
        w.repo.write("app/crd.yaml", widget_crd(&["v1"])).write("app/operator.yaml", file(&[workload("operator")]));
        w.repo.write(&format!("{folder}/widget.yaml"), widget("v1")).commit();
        let daemon = polling_daemon(&w);
        let id = format!("Widget.{}.example.com/one", w.name);
        w.wait_condition("manifestsync.other", "Synced", "True");
        w.wait_condition(WEB, "Synced", "True");
        w.patch(&id, json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
        // The watch then shows the deletion before its request is answered.
        proxy.plot().sabotage = Some((saboteur::Sabotage::Delay, 1.0));
        w.repo.remove("app/operator.yaml").remove(&format!("{folder}/widget.yaml")).commit();
        wait_says(&w, WEB, "kubectl patch");
        proxy.plot().sabotage = None;
        daemon.term().ok();
        let _daemon = polling_daemon(&w);
        w.repo.wait_polls(5);
        assert_eq!(deleted(&w), ["one"]);
        w.patch(&id, json!({"metadata": {"finalizers": null}}));
        w.wait_gone("Deployment/operator");
    }
}

#[test]
fn a_config_map_outlives_the_pods_that_use_it() {
    let version = |name: &str| file(&[settings(name, "1"), using(name)]);
    let w = world();
    w.repo.write("app/web.yaml", version("old")).write("app/b.yaml", config_map("unused", "1")).commit();
    w.sync().ok();
    set_rolled_out(&w, "web", true);
    w.repo.write("app/web.yaml", version("new")).remove("app/b.yaml").commit();
    for _ in 0..2 {
        w.sync().ok();
        assert_eq!(deleted(&w), ["unused"]);
    }
    let _daemon = w.daemon();
    set_rolled_out(&w, "web", true);
    w.wait_gone("ConfigMap/old");
}

#[test]
fn a_secret_with_a_generated_value_is_held_like_a_claim() {
    let secret = |name, value| {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{key: {value}}}\n")
    };
    let w = crate::helm::world();
    w.repo.write("chart/templates/s.yaml", secret("generated", "{{ randAlpha 20 }}") + "---\n" + &secret("given", "x"));
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("chart/templates/s.yaml").commit();
    for _ in 0..2 {
        w.sync().exits(1).says(&["generated value loses data"]);
        assert_eq!(deleted(&w), ["given"]);
    }
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(w.get("Secret/generated"), None);
}

#[test]
fn a_namespace_in_use_names_its_object_and_cannot_be_approved() {
    let w = world();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "$NAME-extra"}});
    let mut inside = settings("inside", "1");
    inside["metadata"]["namespace"] = "$NAME-extra".into();
    let asking = with_annotation(settings("asking", "1"), "argocd.argoproj.io/sync-options", "Prune=confirm");
    w.repo.write("app/namespace.yaml", file(&[namespace])).write("app/inside.yaml", file(&[inside]));
    w.repo.write("app/asking.yaml", file(&[asking])).commit();
    w.sync().ok();
    w.repo.remove("app/namespace.yaml").commit();
    w.sync().exits(1).says(&["-extra/inside is still wanted", "loses data"]).never_says("towline approve");
    on_record(&w, "approve", WEB, &[]).exits(1).says(&["would delete nothing", "-extra/inside"]);

    w.repo.remove("app/asking.yaml").commit();
    w.sync().exits(1).says(&["is still wanted", "asks for a confirmation", "towline approve"]);
    on_record(&w, "approve", WEB, &[]).ok().says(&["deleting 1 object", "Not approved: 1 object"]);
    w.sync().exits(1);
    assert_eq!(deleted(&w), ["asking"]);
}

#[test]
fn a_document_that_is_renamed_with_a_typo_is_held_until_that_is_corrected() {
    let renamed = manifest_sync("site", "app");
    let mistakes = [
        manifest_sync("site", "docs"),
        renamed.clone() + "  clusters: {matchLabels: {env: prdo}}\n",
        renamed.replace("towline.dev", "towlin.dev"),
    ];
    for mistake in mistakes {
        let w = world();
        add_document(&w, "other", "");
        w.repo.write("docs/README.md", "").commit();
        w.sync().ok();
        w.repo.write("sync.yaml", mistake).commit();
        for _ in 0..2 {
            w.sync().exits(1).says(&["Not deleting", "towline approve"]);
        }
        w.repo.write("sync.yaml", &renamed).commit();
        w.sync().ok();
        assert_eq!((deleted(&w), w.get(&w.record_id(WEB))), (Vec::new(), None));
    }
}

#[test]
fn a_document_that_has_long_been_empty_holds_no_removal_of_another() {
    let w = world();
    add_document(&w, "other", "  clusters: {matchLabels: {env: elsewhere}}\n");
    add_document(&w, "third", "");
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("third.yaml").commit();
    w.sync().ok();
    assert_eq!(deleted(&w), ["third"]);
}

#[test]
fn an_object_is_held_while_one_with_a_longer_name_fails() {
    let service = object("v1", "Service", "web", json!({"ports": [{"port": 80}]}));
    let w = world();
    add_document(&w, "other", "");
    w.repo.write("app/s.yaml", file(&[service])).commit();
    w.sync().ok();
    w.repo.write("other/s.yaml", file(&[refused("web-v2")])).commit();
    w.sync().exits(1);
    w.repo.remove("app/s.yaml").commit();
    w.sync().exits(1).says(&["ManifestSync/other may replace them"]);
    assert_eq!(deleted(&w), [""; 0]);
}

#[test]
fn a_config_map_is_held_while_a_wanted_or_held_workload_uses_it() {
    let w = world();
    let web = with_annotation(using("used"), CONFIRM.0, CONFIRM.1);
    w.repo.write("app/web.yaml", file(&[web])).write("app/used.yaml", config_map("used", "1")).commit();
    w.sync().ok();
    set_rolled_out(&w, "web", true);
    w.repo.remove("app/used.yaml").commit();
    w.sync().exits(1).says(&["/web still uses them"]);
    w.repo.remove("app/web.yaml").commit();
    w.sync().exits(1).says(&["/used", "/web"]);
    assert_eq!(deleted(&w), [""; 0]);
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn an_operator_is_held_with_a_custom_resource_that_has_finalizers() {
    let w = world();
    let held = annotated(&widget("v1"), &format!("{}: {}", CONFIRM.0, CONFIRM.1));
    w.repo.write("app/crd.yaml", widget_crd(&["v1"])).write("app/operator.yaml", file(&[workload("operator")]));
    w.repo.write("app/widget.yaml", held).commit();
    w.sync().ok();
    w.patch(&format!("Widget.{}.example.com/one", w.name), json!({"metadata": {"finalizers": ["example.com/f"]}}));
    w.repo.remove("app/operator.yaml").remove("app/widget.yaml").commit();
    w.sync().exits(1).says(&["/operator", "/one"]);
    assert_eq!(deleted(&w), [""; 0]);
}

#[test]
fn a_deletion_that_waits_for_a_wave_can_be_approved() {
    let late = with_annotation(settings("late", "1"), "towline.dev/wave", "1");
    let w = world();
    w.repo.write("app/web.yaml", file(&[workload("old")])).commit();
    w.sync().ok();
    let daemon = w.daemon();
    w.repo.write("app/web.yaml", file(&[workload("new"), late]));
    push(&w, &daemon);
    let record = wait_says(&w, WEB, "are in the way, run: towline approve");
    assert_eq!((&record["status"]["held"], deleted(&w)), (&Value::Null, Vec::new()));
    on_record(&w, "approve", WEB, &[]).ok().says(&["/old"]);
    w.wait_gone("Deployment/old");
    set_rolled_out(&w, "new", true);
    assert_eq!(w.wait_condition(WEB, "Ready", "True")["status"]["waitingDeletions"], Value::Null);
}

#[test]
fn a_renamed_document_that_waits_leaves_its_objects_repaired_after_a_restart() {
    let w = world();
    add_document(&w, "other", "");
    w.repo.write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    w.repo.write("sync.yaml", manifest_sync("site", "app") + "  dependsOn: [ManifestSync/other]\n");
    w.repo.write("other/bad.yaml", file(&[refused("s")])).commit();
    w.sync().exits(1);
    w.delete("ConfigMap/a");
    w.patch("ConfigMap/b", json!({"data": {"value": "edited"}}));
    w.sync().exits(1);
    assert_eq!(w.config_maps(), ["a", "b", "other"]);
    assert_eq!(w.field("ConfigMap/b", "/data/value"), "1");
}
