//! Who may write an object, and what losing a record costs.

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::*;
use crate::pruning::{WEB, add_document, annotated, deleted, synced, uid};

const RECORDS: &str = "CustomResourceDefinition/syncrecords.towline.dev";

/// Another RepoConfig, which wants the ConfigMap `a` of `w` with the value `rival`.
fn rival_of(w: &World) -> World {
    let rival = World::new();
    rival.repo.write("sync.yaml", manifest_sync("web", "app").replace("$NAME", &w.name));
    commit(&rival.repo, "rival");
    rival
}

#[test]
fn an_object_is_not_taken_from_a_document_that_still_wants_it() {
    let w = synced();
    let before = uid(&w, "ConfigMap/a");
    add_document(&w, "early", "");
    w.repo.write("early/a.yaml", config_map("a", "rival")).commit();
    w.sync().exits(1).says(&["early/a.yaml", &format!("{}.{WEB}", w.name), "remove it from one"]);
    assert_value(&w, "1");
    assert_eq!(w.config_maps(), ["a", "b", "early"]);

    w.repo.remove("app/a.yaml").commit();
    w.sync().ok();
    assert_value(&w, "rival");
    assert_eq!(uid(&w, "ConfigMap/a"), before);
}

#[test]
fn of_two_new_documents_that_want_one_object_the_same_one_keeps_it() {
    let w = world();
    add_document(&w, "other", "");
    w.repo.write("other/a.yaml", config_map("a", "rival")).commit();
    w.sync().exits(1).says(&["still wants it"]);
    let before = w.object("ConfigMap/a");
    w.sync().exits(1).says(&["still wants it"]);
    assert_eq!(w.object("ConfigMap/a"), before);
}

#[test]
fn an_object_is_not_taken_from_another_repo_config_until_its_record_is_deleted() {
    let w = synced();
    let (rival, before) = (rival_of(&w), uid(&w, "ConfigMap/a"));
    rival.sync().exits(1).says(&[&format!("kubectl delete syncrecord {}.{WEB}", w.name)]);
    let _daemon = rival.daemon();
    assert_value(&w, "1");
    w.delete(&w.record_id(WEB));
    wait_value(&w, "rival");
    assert_eq!(uid(&w, "ConfigMap/a"), before);
}

#[test]
fn an_object_moves_between_repo_configs_as_the_error_advises() {
    let w = synced();
    let (rival, before) = (rival_of(&w), uid(&w, "ConfigMap/a"));
    let daemon = rival.daemon();
    daemon.wait_log(&["towline.dev/prune: never"]);
    w.repo.write("app/a.yaml", annotated(&config_map("a", "1"), "towline.dev/prune: never")).commit();
    w.sync().ok();
    w.repo.remove("app/a.yaml").commit();
    w.sync().ok();
    wait_value(&w, "rival");
    w.sync().ok();
    assert_eq!(uid(&w, "ConfigMap/a"), before);
}

#[test]
fn what_left_git_while_its_record_was_gone_is_held() {
    let w = synced();
    w.delete(&w.record_id(WEB));
    w.repo.remove("app/b.yaml").commit();
    w.sync().exits(1).says(&["record that knew of them was deleted", "towline approve"]);
    assert_eq!(w.config_maps(), ["a", "b"]);
}

#[test]
fn under_a_daemon_a_deleted_record_or_crd_comes_back_and_costs_no_object() {
    let w = World::on(&Cluster::new().with_controllers());
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/b.yaml", config_map("b", "1"));
    let revision = commit(&w.repo, "1");
    let daemon = w.daemon();
    w.wait_ready(&revision);
    let before = w.object("ConfigMap/b");
    for id in [w.record_id(WEB), w.record_id("repoconfig"), RECORDS.into()] {
        let (record, old) =
            if id == RECORDS { (w.record_id(WEB), uid(&w, &w.record_id(WEB))) } else { (id.clone(), uid(&w, &id)) };
        w.delete(&id);
        w.wait(&record, |record| record["metadata"]["uid"] != old && condition(record, "Ready")["status"] == "True");
        let revision = commit(&w.repo, &id);
        daemon.hup();
        w.wait_ready(&revision);
        assert_value(&w, &id);
    }
    daemon.term().ok();
    w.delete(RECORDS);
    w.wait_gone(RECORDS);
    w.sync().ok();
    assert_eq!((w.object("ConfigMap/b"), deleted(&w).len()), (before, 0));

    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn an_object_without_its_annotations_is_adopted_only_if_no_record_has_its_label() {
    let w = synced();
    let before = uid(&w, "ConfigMap/a");
    w.patch("ConfigMap/a", json!({"metadata": {"annotations": null}}));
    let rival = rival_of(&w);
    rival.sync().exits(1).says(&[&format!("{}.{WEB} of another RepoConfig", w.name)]);

    w.delete(&w.record_id(WEB));
    rival.sync().ok();
    assert_value(&w, "rival");
    assert_eq!(uid(&w, "ConfigMap/a"), before);
}
