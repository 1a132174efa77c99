//! A ReplicaSet that is renamed, refused, waiting, or has lost its record.

use super::*;
use crate::objects::{file, on_record, set_rolled_out, wait_says, workload};
use crate::pruning::add_document;

fn renamed(replicas: usize) -> String {
    runners(replicas).replace("name: runner", "name: worker")
}

#[test]
fn a_renamed_set_keeps_its_members() {
    let w = world(&runners(25));
    w.sync().ok();
    let before = ids(&w, "Pod");
    w.repo.write("set.yaml", renamed(25)).commit();
    w.sync().ok();
    assert_eq!((ids(&w, "Pod"), w.get(&w.record_id(&record(&w)))), (before.clone(), None));

    let daemon = w.daemon();
    push(&w, &daemon, &runners(24));
    w.wait_gone(&w.record_id(&format!("replicaset.{}.worker", w.name)));
    assert!(wait_ids(&w, "Pod", 24, &[]).iter().all(|id| before.contains(id)));
    assert_eq!((writes(&w, "create"), writes(&w, "delete")), (25, 1));
}

#[test]
fn a_refused_template_ends_sync_at_once_and_is_not_called_applied() {
    let w = world(&runners(1).replace("name: main", "name: NOT_VALID"));
    add_document(&w, "later", "  dependsOn: [ReplicaSet/$NAME/runner]\n");
    w.repo.commit();
    for flags in [&[][..], &["--wait"]] {
        w.sync_with(flags).exits(1).says(&["NOT_VALID", "which is failing"]).never_says("applied");
    }
    assert_eq!(w.record(&record(&w))["status"]["revision"], Value::Null);
}

#[test]
fn a_member_is_replaced_at_the_old_version_behind_an_unready_dependency() {
    let after_db = |document: String| document + "  dependsOn: [ManifestSync/db]\n";
    let w = world(&after_db(runners(1)));
    w.repo.write("db.yaml", manifest_sync("db", "db")).write("db/db.yaml", file(&[workload("db")])).commit();
    let daemon = w.daemon();
    set_rolled_out(&w, "db", true);
    let first = wait_ids(&w, "Pod", 1, &[]);
    w.wait_condition(&record(&w), "Synced", "True");
    daemon.term().ok();
    set_rolled_out(&w, "db", false);
    w.repo.write("set.yaml", after_db(runners(2).replace("image: one", "image: two"))).commit();
    let _daemon = w.daemon();
    wait_says(&w, &record(&w), "waits for ManifestSync/db");
    w.delete(&first[0]);
    assert_eq!(w.field(&wait_ids(&w, "Pod", 1, &first)[0], "/spec/containers/0/image"), "one");
}

#[test]
fn members_whose_document_left_git_while_its_record_was_gone_are_held() {
    let w = world(&runners(2));
    add_document(&w, "other", "");
    w.repo.commit();
    w.sync().ok();
    w.delete(&w.record_id(&record(&w)));
    w.repo.remove("set.yaml").commit();
    w.sync().exits(1).says(&["Not deleting 2 objects", "record that knew of them was deleted"]);
    on_record(&w, "approve", &record(&w), &[]).ok();
    w.sync().ok();
    assert_eq!(ids(&w, "Pod"), [""; 0]);
}

#[test]
fn a_set_that_is_renamed_while_paused_or_without_its_record_gets_no_second_set_of_members() {
    let w = world(&runners(3));
    w.sync().ok();
    let before = ids(&w, "Pod");
    on_record(&w, "pause", &record(&w), &[]).ok();
    w.repo.write("set.yaml", renamed(3)).commit();
    w.sync().exits(1).says(&["which is paused and may have its members"]);
    on_record(&w, "resume", &record(&w), &[]).ok();
    w.sync().ok();
    assert_eq!(ids(&w, "Pod"), before);

    w.delete(&w.record_id(&format!("replicaset.{}.worker", w.name)));
    w.repo.write("set.yaml", runners(3)).commit();
    w.sync().ok();
    assert_eq!((ids(&w, "Pod"), writes(&w, "create")), (before, 3));
}
