//! `manual: true` and `towline promote`.

use crate::{chart_steps::revisions, harness::*, helm::chart, objects::*};

const WEB: &str = "manifestsync.web";

fn document(name: &str, path: &str, mut spec: Value) -> Value {
    spec["sourcePath"] = path.into();
    spec["defaultNamespace"] = "$NAME".into();
    object("towline.dev/v1alpha1", "ManifestSync", name, spec)
}

fn world() -> World {
    let w = World::new();
    w.repo.write("top.yaml", file(&[document("web", "app", json!({"manual": true}))]));
    w
}

#[track_caller]
fn promote_and_sync(w: &World) {
    on_record(w, "promote", WEB, &[]).ok();
    w.sync().ok();
}

#[track_caller]
fn assert_value(w: &World, name: &str, value: &str) {
    assert_eq!(w.object(&format!("ConfigMap/{name}"))["data"], settings(name, value)["data"]);
}

#[test]
fn each_version_waits_for_a_promotion_of_its_own_and_the_last_stays_whole() {
    let w = world();
    w.repo.write("app/a.yaml", config_map("a", "1")).write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().exits(1).says(&["AwaitingPromotion", "would change 2 objects", "towline promote"]).never_says("--timeout");
    assert_eq!(w.config_maps(), [""; 0]);
    promote_and_sync(&w);
    on_record(&w, "promote", WEB, &[]).exits(1).says(&["no version of"]);

    w.repo.remove("app/b.yaml").commit();
    w.sync().exits(1).says(&["would change 1 object (ConfigMap/"]).never_says("towline approve");
    Run::of(&mut w.sourced(&["diff"])).exits(1).says(&["delete ConfigMap/"]);
    on_record(&w, "promote", WEB, &[]).ok();
    on_record(&w, "promote", WEB, &[]).exits(1).says(&["promoted already"]);
    w.repo.write("app/a.yaml", config_map("a", "2")).commit();
    w.delete("ConfigMap/a");

    let daemon = w.daemon();
    w.wait("ConfigMap/a", |_| true);
    wait_says(&w, WEB, "would change 2 objects");
    assert_eq!(w.config_maps(), ["a", "b"]);
    assert_value(&w, "a", "1");
    on_record(&w, "promote", WEB, &[]).ok();
    w.wait_gone("ConfigMap/b");
    w.wait_condition(WEB, "Ready", "True");
    assert_value(&w, "a", "2");

    for name in ["c", "d"] {
        w.repo.write(&format!("app/{name}.yaml"), config_map(name, "1"));
    }
    w.repo.commit();
    daemon.hup();
    wait_says(&w, WEB, "would change 2 objects");
    on_record(&w, "promote", WEB, &[]).ok();
    w.wait_condition(WEB, "Ready", "True");
    w.repo.remove("app/d.yaml").commit();
    daemon.hup();
    wait_says(&w, WEB, "would change 1 object");
    assert_eq!(w.config_maps(), ["a", "c", "d"]);
}

#[test]
fn a_change_of_a_secret_waits_and_a_commit_that_changes_nothing_does_not() {
    let w = world();
    let secret =
        |value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": value}});
    w.apply(secret("first-value"));
    w.repo.write("app/s.yaml", file(&[secret("first-value")])).commit();
    w.sync().ok();
    w.repo.write("README.md", "no document reads this").commit();
    w.sync().ok();
    let before = w.object("Secret/s")["data"].clone();
    w.repo.write("app/s.yaml", file(&[secret("second-value")])).commit();
    w.sync().exits(1).says(&["would change 1 object"]).never_says("-value");
    assert_eq!(w.object("Secret/s")["data"], before);
    promote_and_sync(&w);
    assert_ne!(w.object("Secret/s")["data"], before);
}

#[test]
fn a_chart_that_differs_at_each_render_can_be_promoted_between_two_syncs() {
    tool("helm");
    let w = world();
    let mut workload = workload("d");
    workload["spec"]["template"]["metadata"]["annotations"] = json!({"roll": "r{{ randAlphaNum 8 }}"});
    w.repo.write("app/Chart.yaml", chart("web", "1.0.0")).write("app/templates/d.yaml", workload.to_string());
    for (value, stored) in [("1", 0), ("2", 1)] {
        w.repo.write("app/templates/a.yaml", config_map("a", value)).commit();
        w.sync().exits(1).says(&["AwaitingPromotion"]);
        assert_eq!(revisions(&w).len(), stored);
        promote_and_sync(&w);
        assert_value(&w, "a", value);
    }
    w.sync().ok();
}

#[test]
fn a_parents_promotion_covers_the_children_that_it_adds_and_drops() {
    let w = World::new();
    w.configure(json!({"globs": ["top.yaml"]}));
    w.repo.write("top.yaml", file(&[document("web", "children", json!({"manual": true, "yieldsDocuments": true}))]));
    w.repo.write("one/a.yaml", config_map("a", "1")).write("two/b.yaml", config_map("b", "1"));
    for (child, before, after) in [("one", &[][..], "a"), ("two", &["a"], "b")] {
        w.repo.write("children/child.yaml", file(&[document(child, child, json!({}))])).commit();
        w.sync().exits(1).says(&["its children's definitions", "which defines it; run: towline promote"]);
        assert_eq!(w.config_maps(), before);
        promote_and_sync(&w);
        assert_eq!(w.config_maps(), [after]);
    }
    w.repo.write("two/b.yaml", config_map("b", "2")).commit();
    w.sync().ok();
    assert_value(&w, "b", "2");
}

#[test]
fn a_revert_a_rename_and_a_dropped_protection_need_a_promotion_of_their_own() {
    let w = World::new();
    let write = |name, spec| w.repo.write("top.yaml", file(&[document(name, "app", spec)]));
    write("web", json!({"manual": true})).write("app/a.yaml", config_map("a", "1")).commit();
    w.sync().exits(1);
    promote_and_sync(&w);
    write("web", json!({})).write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    write("web", json!({"manual": true})).remove("app/b.yaml").commit();
    w.sync().exits(1).says(&["AwaitingPromotion"]);
    write("renamed", json!({"manual": true})).commit();
    w.sync().exits(1).says(&["AwaitingPromotion"]);
    assert_eq!(w.config_maps(), ["a", "b"]);

    write("web", json!({"manual": true, "prune": "never"})).write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    write("web", json!({"manual": true})).write("app/a.yaml", config_map("a", "2")).commit();
    w.sync().exits(1).says(&["AwaitingPromotion"]);
    w.repo.write("top.yaml", file(&[document("other", "other", json!({}))]));
    w.repo.write("other/o.yaml", config_map("o", "1")).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b", "o"]);
}
