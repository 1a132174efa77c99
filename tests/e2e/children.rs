//! Documents that yield documents, and the fields that say what is deleted.

use crate::{fleet, harness::*, objects::*};

const PARENT: &str = "manifestsync.parent";
const WEB: &str = "manifestsync.web";

fn document(name: &str, path: &str, mut spec: Value) -> Value {
    spec["sourcePath"] = path.into();
    spec["defaultNamespace"] = "$NAME".into();
    object("towline.dev/v1alpha1", "ManifestSync", name, spec)
}

fn write_parent(w: &World, name: &str, mut spec: Value) {
    spec["yieldsDocuments"] = true.into();
    w.repo.write("top.yaml", file(&[document(name, "children", spec), document("other", "other", json!({}))]));
}

/// `parent` yields `web` with the ConfigMap `a`, and `db` with `b`. Beside it, `other` has `o`.
fn world(parent: Value) -> World {
    let w = World::new();
    w.configure(json!({"globs": ["top.yaml"]}));
    write_parent(&w, "parent", parent);
    for (name, map) in [("web", "a"), ("db", "b")] {
        w.repo.write(&format!("children/{name}.yaml"), file(&[document(name, name, json!({}))]));
        w.repo.write(&format!("{name}/{map}.yaml"), config_map(map, "1"));
    }
    w.repo.write("other/o.yaml", config_map("o", "1")).commit();
    w.sync().ok();
    w
}

fn uid(w: &World, name: &str) -> Value {
    w.object(&format!("ConfigMap/{name}"))["metadata"]["uid"].clone()
}

#[test]
fn a_child_has_a_record_that_names_its_parent_and_goes_when_its_parent_drops_it() {
    let w = world(json!({}));
    assert_eq!(w.config_maps(), ["a", "b", "o"]);
    assert_eq!(w.record(WEB)["status"]["parent"], format!("{}.{PARENT}", w.name));
    assert_eq!(condition(&w.record(PARENT), "Ready")["reason"], "Ready");

    w.repo.remove("children/db.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "o"]);
    w.repo.write("top.yaml", file(&[document("other", "other", json!({}))])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["o"]);
    assert_eq!([PARENT, WEB].map(|record| w.get(&w.record_id(record))), [None, None]);
}

#[test]
fn a_broken_parent_removes_no_child_even_if_it_is_renamed_and_towline_restarts() {
    let w = world(json!({}));
    let before = (uid(&w, "a"), uid(&w, "b"));
    w.repo.write("children/typo.yaml", "a: [").commit();
    w.sync().exits(1).says(&["children/typo.yaml:", "its parent ManifestSync/parent cannot be rendered"]);
    write_parent(&w, "renamed", json!({}));
    w.repo.commit();
    for _restart in 0..2 {
        w.sync().exits(1).says(&["it may now belong to ManifestSync/renamed"]).never_says("towline approve");
    }

    w.repo.remove("children/typo.yaml").remove("db/b.yaml").write("web/b.yaml", config_map("b", "1"));
    w.repo.remove("children/db.yaml").commit();
    w.sync().ok();
    assert_eq!((uid(&w, "a"), uid(&w, "b")), before);
    assert_eq!(w.record(WEB)["status"]["parent"], format!("{}.manifestsync.renamed", w.name));
}

#[test]
fn a_child_stays_with_its_parent_for_as_long_as_that_renders_it() {
    let w = world(json!({}));
    let yielding = |name: &str, path: &str| document(name, path, json!({"yieldsDocuments": true}));
    let tops = [yielding("early", "early"), yielding("parent", "children"), document("other", "other", json!({}))];
    w.repo.write("top.yaml", file(&tops)).write("early/web.yaml", file(&[document("web", "claimed", json!({}))]));
    w.repo.write("claimed/c.yaml", config_map("c", "1")).commit();
    w.sync().exits(1).says(&["early/web.yaml:", "ManifestSync/parent defines it too"]);
    assert_eq!(w.config_maps(), ["a", "b", "o"]);

    w.repo.remove("children/web.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["b", "c", "o"]);
}

#[test]
fn children_run_on_while_their_parent_is_broken_and_wait_while_it_is_paused() {
    let w = world(json!({}));
    let _daemon = polling_daemon(&w);
    w.wait_condition(PARENT, "Ready", "True");
    w.repo.write("web/first.yaml", config_map("first", "1")).commit();
    w.wait("ConfigMap/first", |_| true);
    w.repo.write("children/typo.yaml", "a: [").write("web/a.yaml", config_map("a", "2")).commit();
    w.wait("ConfigMap/a", |map| map["data"] == settings("a", "2")["data"]);

    on_record(&w, "pause", PARENT, &[]).ok();
    w.wait_condition(PARENT, "Paused", "True");
    w.repo.remove("children/typo.yaml").remove("children/db.yaml").write("web/a.yaml", config_map("a", "3")).commit();
    wait_says(&w, WEB, "which defines it and is paused");
    w.repo.wait_polls(3);
    assert_eq!(w.config_maps(), ["a", "b", "first", "o"]);
    on_record(&w, "resume", PARENT, &[]).ok();
    w.wait_ready(w.repo.git(&["rev-parse", "HEAD"]).trim());
    assert_eq!(w.config_maps(), ["a", "first", "o"]);
}

#[test]
fn an_invalid_child_does_not_run_on_without_the_account_that_its_parent_has_gained() {
    let w = world(json!({}));
    let _daemon = polling_daemon(&w);
    w.repo.write("web/first.yaml", config_map("first", "1")).commit();
    w.wait("ConfigMap/first", |_| true);
    write_parent(&w, "parent", json!({"serviceAccount": "$NAME/nobody"}));
    w.repo.write("children/web.yaml", file(&[document("web", "web", json!({"clusters": {}}))])).commit();
    wait_says(&w, WEB, "in the home cluster alone");

    w.repo.write("web/a.yaml", config_map("a", "2")).write("other/p.yaml", config_map("p", "1")).commit();
    w.wait("ConfigMap/p", |_| true);
    w.repo.wait_polls(5);
    assert_eq!(w.object("ConfigMap/a")["data"], settings("a", "1")["data"]);
}

#[test]
fn prune_and_deletion_policy_reach_the_children() {
    let w = world(json!({"prune": "never", "deletionPolicy": "Delete"}));
    w.repo.remove("children/db.yaml").commit();
    w.sync().ok().says(&["orphaned"]);
    w.repo.write("top.yaml", file(&[document("other", "other", json!({}))])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["b", "o"]);

    let w = world(json!({"deletionPolicy": "Orphan"}));
    w.repo.write("top.yaml", file(&[document("other", "other", json!({}))])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b", "o"]);
}

#[test]
fn a_parent_is_ready_only_with_its_children_and_its_dependants_wait_for_them() {
    let w = world(json!({}));
    let parent = document("parent", "children", json!({"yieldsDocuments": true}));
    let other = document("other", "other", json!({"dependsOn": ["ManifestSync/parent"]}));
    w.repo.write("top.yaml", file(&[parent, other])).write("other/p.yaml", config_map("p", "1"));
    w.repo.write("web/d.yaml", file(&[workload("d")])).commit();
    let _daemon = polling_daemon(&w);
    wait_says(&w, PARENT, "it waits for ManifestSync/web to be Ready");
    wait_says(&w, "manifestsync.other", "it waits for ManifestSync/web to be Ready");
    set_rolled_out(&w, "d", true);
    w.wait_condition(PARENT, "Ready", "True");
    w.wait("ConfigMap/p", |_| true);
}

#[test]
fn a_tree_that_cannot_work_is_refused_at_its_line() {
    let w = World::new();
    w.configure(json!({"globs": ["top.yaml"]}));
    w.repo.write("other/o.yaml", config_map("o", "1"));
    let yielding = |name: &str, path: &str| document(name, path, json!({"yieldsDocuments": true}));
    let refuses = |children: &[Value], parts: &[&str]| {
        w.repo.write("children/all.yaml", file(children)).commit();
        Run::of(&mut w.sourced(&["validate"])).exits(1).says(parts);
    };
    write_parent(&w, "parent", json!({"serviceAccount": "team/deployer"}));
    let other_account = document("web", "other", json!({"serviceAccount": "kube-system/admin"}));
    refuses(&[other_account], &["children/all.yaml:", "its parent ManifestSync/parent runs as team/deployer"]);

    write_parent(&w, "parent", json!({}));
    w.repo.write("a/b.yaml", file(&[yielding("b", "b")])).write("b/a.yaml", file(&[yielding("a", "a")]));
    refuses(&[yielding("a", "a")], &["b/a.yaml:", "ManifestSync/a -> ManifestSync/b -> ManifestSync/a"]);
    let waiting = document("web", "other", json!({"dependsOn": ["ManifestSync/parent"]}));
    refuses(&[waiting], &["children/all.yaml:", "wait for each other in a cycle"]);
    refuses(&[document("web", "other", json!({"dependsOn": ["ManifestSync/nobody"]}))], &["which nothing defines"]);
    for level in 2..12 {
        let name = format!("level{}", level + 1);
        w.repo.write(&format!("level{level}/next.yaml"), file(&[yielding(&name, &name)]));
    }
    refuses(&[yielding("level2", "level2")], &["level10/next.yaml:", "limit of 10 levels"]);
}

#[test]
fn a_document_can_hold_its_objects() {
    let w = World::new();
    let spec = json!({"manifests": [settings("a", "1")], "defaultNamespace": "$NAME", "namePrefix": "x-"});
    tool("kustomize");
    w.repo.write("top.yaml", file(&[object("towline.dev/v1alpha1", "ManifestSync", "web", spec)])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["x-a"]);
}

#[test]
fn children_wait_while_an_object_of_their_parent_is_refused() {
    let w = world(json!({}));
    w.repo.write("children/bad.yaml", file(&[refused("bad")])).write("web/a.yaml", config_map("a", "2")).commit();
    w.sync().exits(1).says(&["which defines it and is failing"]);
    assert_eq!(w.object("ConfigMap/a")["data"], settings("a", "1")["data"]);
}

#[test]
fn children_are_held_if_their_parent_stops_yielding_or_goes_with_its_record_lost() {
    let other = document("other", "other", json!({}));
    let w = world(json!({}));
    w.repo.write("top.yaml", file(&[document("parent", "children", json!({})), other.clone()])).commit();
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!(w.config_maps(), ["a", "b", "o"]);

    let w = world(json!({"deletionPolicy": "Orphan"}));
    w.delete(&w.record_id(PARENT));
    w.repo.write("top.yaml", file(&[other])).commit();
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!(w.config_maps(), ["a", "b", "o"]);
}

#[test]
fn a_document_that_was_broken_before_is_not_taken_for_a_renamed_parent() {
    let w = world(json!({}));
    let yielding = |name: &str, path: &str| document(name, path, json!({"yieldsDocuments": true}));
    w.repo.write("top.yaml", file(&[yielding("parent", "children"), yielding("other", "missing")])).commit();
    w.sync().exits(1);
    w.repo.write("top.yaml", file(&[yielding("other", "missing")])).commit();
    w.sync().exits(1).says(&["towline approve"]);
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().exits(1);
    assert_eq!(w.config_maps(), ["b", "o"]);
}

fn web_on_edge() -> Value {
    document("web", "web", json!({"clusters": {"matchLabels": {"site": "milan"}}}))
}

/// `parent` has the ConfigMap `o`, and yields `web`, which has `a` on another cluster. `second` has only `p`.
fn world_with_edge() -> (World, Api) {
    let (w, edge, _) = fleet::fleet_of(fleet::edges());
    fleet::configure(&w, json!({"globs": ["top.yaml"]}), &[("a", "site: milan")]);
    let parents = ["parent", "second"].map(|name| document(name, name, json!({"yieldsDocuments": true})));
    w.repo.write("top.yaml", file(&parents)).write("parent/web.yaml", file(&[web_on_edge()]));
    w.repo.write("parent/o.yaml", config_map("o", "1")).write("second/p.yaml", config_map("p", "1"));
    w.repo.write("web/a.yaml", config_map("a", "1")).commit();
    w.sync().ok();
    (w, edge)
}

#[test]
fn a_child_that_moves_to_a_broken_parent_loses_nothing_on_another_cluster() {
    let (w, edge) = world_with_edge();
    let before = edge.field("ConfigMap/a", "/metadata/uid");
    w.repo.remove("parent/web.yaml").write("second/web.yaml", file(&[web_on_edge()]));
    w.repo.write("second/typo.yaml", "a: [").commit();
    w.sync().exits(1).says(&["manifestsync.second cannot be rendered"]);

    w.repo.remove("second/typo.yaml").commit();
    w.sync().ok();
    assert_eq!(edge.field("ConfigMap/a", "/metadata/uid"), before);
}

#[test]
fn a_child_with_a_mistyped_group_or_kind_is_held_on_another_cluster() {
    let (w, edge) = world_with_edge();
    for kind in ["ManifestSync", "ManifestSnyc"] {
        let mut mistyped = web_on_edge();
        mistyped["apiVersion"] = "towlin.dev/v1alpha1".into();
        mistyped["kind"] = kind.into();
        w.repo.write("parent/web.yaml", file(&[mistyped])).commit();
        w.sync().exits(1).says(&["towline approve"]);
        assert_eq!(fleet::value(&edge), "1");

        w.repo.write("parent/web.yaml", file(&[web_on_edge()])).commit();
        w.sync().ok();
    }
}

#[test]
fn deleting_a_paused_parents_record_does_not_let_a_removed_child_go() {
    let w = world(json!({}));
    on_record(&w, "pause", PARENT, &[]).ok();
    w.repo.remove("children/db.yaml").commit();
    let _daemon = polling_daemon(&w);
    let child = w.record_id("manifestsync.db");
    w.wait(&child, |record| record["status"]["clusters"][0]["reason"] == "Paused");

    w.delete(&w.record_id(PARENT));
    w.wait(&child, |record| record["status"]["held"]["count"] == 1);
    assert_eq!(w.config_maps(), ["a", "b", "o"]);
}
