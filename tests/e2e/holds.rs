//! Deletions that wait for a person: each rule, and each way out.

use crate::git::{commit, wait_value, world};
use crate::harness::*;
use crate::objects::on_record;
use crate::pruning::{WEB, add_document, annotated, assert_let_go, deleted, synced, uid, widget, widget_crd};

const NAMESPACE: &str = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: $NAME-extra\n";
const ALLOW: &str = "towline.dev/prune: allow";

fn claim(name: &str, class: &str) -> String {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
    format!("apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: {name}\nspec: {spec}\n")
}

fn many(count: usize) -> String {
    (0..count).map(|n| config_map(&format!("many-{n:02}"), "1")).collect::<Vec<_>>().join("---\n")
}

/// A world that has synced `app/leaving.yaml`, and whose newest commit removes it.
fn without(manifests: &str) -> World {
    let w = world();
    w.repo.write("app/leaving.yaml", manifests).commit();
    w.sync().ok();
    w.repo.remove("app/leaving.yaml").commit();
    w
}

#[track_caller]
fn approve(w: &World, record: &str, flags: &[&str]) -> Run {
    on_record(w, "approve", record, flags).ok()
}

/// A sync fails, says these things, and deletes nothing.
#[track_caller]
fn assert_held(w: &World, record: &str, count: usize, parts: &[&str]) -> Run {
    let before = deleted(w);
    let run = w.sync().exits(1).says(parts);
    assert_eq!(w.record(record)["status"]["held"]["count"], count, "{}", run.text());
    assert_eq!(deleted(w), before);
    run
}

/// And the same after a later commit, with the command that ends it.
#[track_caller]
fn assert_lasts(w: &World, record: &str, count: usize, parts: &[&str]) {
    assert_held(w, record, count, parts).says(&[&format!("towline approve {}.{record}", w.name)]);
    w.repo.write("README.md", "Later.").commit();
    assert_held(w, record, count, parts);
}

#[test]
fn what_holds_data_is_held_until_approved() {
    let volume = "apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: $NAME}\n\
                  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}\n";
    let w = without(&[NAMESPACE, &widget_crd(&["v1"]), volume, &claim("data", "a")].join("---\n"));
    assert_lasts(&w, WEB, 4, &["loses data", "-extra", "widgets.", "PersistentVolumeClaim"]);
    w.towline(&["status", &format!("{}.{WEB}", w.name)]).ok().says(&["loses data", "towline approve"]);
    approve(&w, WEB, &[]).says(&["deleting 4 objects", "PersistentVolumeClaim"]);
    w.sync().ok();
    assert_eq!(deleted(&w).len(), 4);
    on_record(&w, "approve", WEB, &[]).exits(1).says(&["nothing is held"]);
}

#[test]
fn prune_allow_lifts_the_hold_and_a_hold_stops_no_other_deletion() {
    let w =
        without(&[annotated(&claim("scratch", "a"), ALLOW), claim("data", "a"), config_map("b", "1")].join("---\n"));
    w.sync().exits(1).says(&["Not deleting 1 object"]);
    let mut names = deleted(&w);
    names.sort();
    assert_eq!(names, ["b", "scratch"]);
}

#[test]
fn approve_keep_leaves_the_objects_running_and_a_daemon_acts_on_it_at_once() {
    let w = without(&claim("data", "a"));
    let daemon = w.daemon();
    daemon.wait_log(&["towline approve"]);
    w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 1);
    approve(&w, WEB, &["--keep"]);
    w.wait(&w.record_id(WEB), |record| record["status"]["held"].is_null());
    w.wait("PersistentVolumeClaim/data", |claim| claim["metadata"]["labels"].is_null());
    assert_let_go(&w, "PersistentVolumeClaim/data");
}

#[test]
fn an_approval_is_void_once_the_held_set_changes() {
    let w = world();
    w.repo.write("app/1.yaml", claim("one", "a")).write("app/2.yaml", claim("two", "a")).commit();
    w.sync().ok();
    w.repo.remove("app/1.yaml").commit();
    assert_held(&w, WEB, 1, &["one"]);
    approve(&w, WEB, &[]);
    w.repo.remove("app/2.yaml").commit();
    assert_held(&w, WEB, 2, &["changed after they were approved"]);
    w.repo.write("app/2.yaml", claim("two", "a")).commit();
    assert_held(&w, WEB, 1, &["one"]);
}

#[test]
fn an_approval_does_not_wait_for_the_next_time_that_the_same_objects_leave() {
    let w = without(&claim("data", "a"));
    assert_held(&w, WEB, 1, &["data"]);
    approve(&w, WEB, &[]);
    w.repo.write("app/leaving.yaml", claim("data", "a")).commit();
    w.sync().ok();
    w.repo.remove("app/leaving.yaml").commit();
    assert_held(&w, WEB, 1, &["data"]);
}

#[test]
fn nothing_lifts_the_hold_on_a_namespace_or_crd_in_use() {
    let w = world();
    let inside = config_map("inside", "1").replace("metadata:\n", "metadata:\n  namespace: $NAME-extra\n");
    w.configure(json!({"prune": "unguarded"}));
    w.repo.write("app/outer.yaml", [NAMESPACE, &widget_crd(&["v1"])].map(|text| annotated(text, ALLOW)).join("---\n"));
    w.repo.write("app/inner.yaml", [inside, widget("v1")].join("---\n")).commit();
    w.sync().ok();
    w.repo.remove("app/outer.yaml").commit();
    assert_held(&w, WEB, 2, &["no approval overrides"]);
    on_record(&w, "approve", WEB, &[]).exits(1).says(&["no approval overrides"]);
    assert_held(&w, WEB, 2, &["no approval overrides"]);
    approve(&w, WEB, &["--keep"]);
    w.sync().ok();
    assert_let_go(&w, &format!("Namespace/{}-extra", w.name));
}

#[test]
fn recreating_a_claim_is_held_until_approved() {
    let w = world();
    let commit =
        |class| w.repo.write("app/c.yaml", annotated(&claim("data", class), "towline.dev/apply: recreate")).commit();
    commit("slow");
    w.sync().ok();
    let before = uid(&w, "PersistentVolumeClaim/data");
    commit("fast");
    assert_lasts(&w, WEB, 1, &["loses data", "created again"]);
    approve(&w, WEB, &[]);
    w.sync().ok();
    assert_ne!(uid(&w, "PersistentVolumeClaim/data"), before);
    assert_eq!(w.field("PersistentVolumeClaim/data", "/spec/storageClassName"), "fast");
    commit("slow");
    assert_held(&w, WEB, 1, &["loses data"]);
}

#[test]
fn deletions_wait_for_as_long_as_a_document_cannot_be_read_or_rendered() {
    let breakages = [
        ("other.yaml", "{[ garbage\n".to_owned(), "other.yaml"),
        ("other.yaml", manifest_sync("other", "other") + "  pasued: true\n", "other.yaml"),
        ("other/main.yaml", "kind: [\n".to_owned(), "manifestsync.other"),
    ];
    for (path, text, culprit) in breakages {
        let w = synced();
        add_document(&w, "other", "");
        w.repo.commit();
        w.sync().ok();
        w.repo.write(path, text).remove("app/b.yaml").commit();
        assert_held(&w, WEB, 1, &["may have moved"]);
        assert_contains(&w.record(WEB)["status"]["held"]["reason"].to_string(), &[culprit]);
        add_document(&w, "other", "");
        w.repo.commit();
        w.sync().ok();
        assert_eq!(deleted(&w), ["b"]);
    }
}

#[test]
fn a_removed_document_stays_while_another_depends_on_it() {
    let w = synced();
    add_document(&w, "other", "  dependsOn: [ManifestSync/web]\n");
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("sync.yaml").commit();
    assert_held(&w, WEB, 2, &["other.yaml", "ManifestSync/web"]);
    add_document(&w, "other", "");
    w.repo.commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["other"]);
}

#[test]
fn a_mistyped_api_version_or_label_holds_until_the_document_is_wanted_again() {
    let good = manifest_sync("web", "app").replace("metadata:\n", "metadata:\n  labels: {env: prod}\n");
    for bad in [good.replace("towline.dev/", "towlin.dev/"), good.replace("prod", "prdo")] {
        let w = world();
        w.configure(json!({"selectors": [{"matchLabels": {"env": "prod"}}]}));
        add_document(&w, "other", "");
        w.repo.write("other.yaml", good.replace("web", "other").replace(": app", ": other"));
        w.repo.write("sync.yaml", &good).commit();
        w.sync().ok();
        w.repo.write("sync.yaml", bad).commit();
        assert_lasts(&w, WEB, 1, &["no longer recognised or selected"]);
        w.repo.remove("sync.yaml").commit();
        assert_held(&w, WEB, 1, &["no longer recognised or selected"]);
        w.repo.write("sync.yaml", &good).commit();
        w.sync().ok();
        assert_eq!(deleted(&w), [""; 0]);
    }
}

#[test]
fn what_a_changed_ref_or_glob_drops_is_held_and_later_removals_are_not() {
    for spec in [json!({"repo": "$REPO?ref=next"}), json!({"globs": ["sync.yaml"]})] {
        let w = synced();
        add_document(&w, "other", "");
        w.repo.commit();
        w.sync().ok();
        if spec["repo"].is_string() {
            w.repo.git(&["checkout", "-b", "next"]);
            w.repo.remove("other.yaml").commit();
        }
        w.configure(spec);
        assert_lasts(&w, "manifestsync.other", 1, &["URL, ref, globs"]);
        w.repo.remove("app/b.yaml").commit();
        w.sync().exits(1);
        assert_eq!(w.config_maps(), ["a", "other"]);
        approve(&w, "manifestsync.other", &[]);
        w.sync().ok();
        assert_eq!(w.config_maps(), ["a"]);
        assert_eq!(w.get(&w.record_id("manifestsync.other")), None);
    }
}

#[test]
fn a_folder_that_lacks_something_does_not_delete_what_git_made() {
    let w = synced();
    let folder = w.repo.remove("app/b.yaml").tree.to_str().unwrap();
    w.towline(&["sync", "--dir", folder, "--name", &w.name]).exits(1).says(&["folder changed"]);
    w.sync().ok();
    assert_eq!(deleted(&w), [""; 0]);
}

#[test]
fn an_emptied_folder_or_repository_is_held_even_after_it_gains_something_else() {
    for path in ["app", "sync.yaml"] {
        let w = synced();
        w.repo.remove(path).write("app/README.md", "Empty.").commit();
        assert_lasts(&w, WEB, 2, &["yields nothing"]);
        add_document(&w, "other", "");
        w.repo.write("app/c.yaml", config_map("c", "1")).commit();
        assert_held(&w, WEB, 2, &["yields nothing"]);
        approve(&w, WEB, &[]);
        w.sync().ok();
        assert_eq!(deleted(&w).len(), 2);
    }
}

#[test]
fn twenty_objects_may_go_at_once_but_not_twenty_one_of_twenty_two() {
    let w = without(&many(20));
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a"]);

    let w = without(&many(21));
    assert_lasts(&w, WEB, 21, &["more than 20", "many-00", "and 11 more"]);
    w.repo.write("app/back.yaml", many(5)).commit();
    assert_held(&w, WEB, 16, &["more than 20"]);
    approve(&w, WEB, &[]);
    w.sync().ok();
    assert_eq!(w.config_maps().len(), 6);
}

#[test]
fn a_daemon_keeps_applying_while_it_holds_and_deletes_once_approved() {
    let w = world();
    let revision = w.repo.write("app/many.yaml", many(21)).commit();
    let daemon = w.daemon();
    w.wait_ready(&revision);
    w.repo.remove("app/many.yaml").commit();
    daemon.hup();
    w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 21);
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    assert_eq!(deleted(&w), [""; 0]);
    approve(&w, WEB, &[]);
    wait_for("the deletions", || w.config_maps() == ["a"]);
}

#[test]
fn unguarded_drops_all_holds_but_those_for_data_and_unreadable_files() {
    let w = without(&[many(21), claim("data", "a")].join("---\n"));
    w.configure(json!({"prune": "unguarded", "globs": ["*.yaml"]}));
    w.repo.write("bad.yaml", manifest_sync("bad", "nowhere")).commit();
    assert_held(&w, WEB, 22, &["may have moved"]);
    w.repo.remove("bad.yaml").remove("sync.yaml").commit();
    w.sync().exits(1).says(&["Not deleting 1 object", "loses data"]);
    assert_eq!(w.config_maps(), [""; 0]);
}
