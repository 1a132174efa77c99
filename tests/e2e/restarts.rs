//! What a restart applies again.

use crate::harness::*;
use crate::sops::secret;

/// The names of the objects that a sync writes.
fn applied_by_sync(w: &World) -> Vec<String> {
    let before = w.writes().len();
    w.sync().ok();
    let writes = w.writes().into_iter().skip(before).filter(|it| ["configmaps", "secrets"].contains(&&*it.resource));
    Vec::from_iter(writes.map(|it| it.name).collect::<std::collections::BTreeSet<_>>())
}

#[test]
fn a_restart_applies_only_the_documents_whose_manifests_or_objects_have_changed() {
    let w = World::new();
    w.repo.write("one.yaml", manifest_sync("one", "one")).write("one/a.yaml", config_map("a", "1"));
    w.repo.write("two.yaml", manifest_sync("two", "two")).write("two/s.yaml", secret("s", "1")).commit();
    assert_eq!(applied_by_sync(&w), ["a", "s"]);
    let before = w.writes().len();
    w.sync().ok();
    assert_eq!(w.writes().len(), before);

    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    assert_eq!(applied_by_sync(&w), ["a"]);
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "1");
    w.delete("ConfigMap/a");
    assert_eq!(applied_by_sync(&w), ["a"]);
    w.repo.write("two/s.yaml", secret("s", "2")).commit();
    assert_eq!(applied_by_sync(&w), ["s"]);
    w.patch("Secret/s", json!({"stringData": {"value": "by hand"}}));
    assert_eq!(applied_by_sync(&w), ["s"]);
    assert_eq!(w.field("Secret/s", "/data/value"), "Mg==");
    assert_eq!(applied_by_sync(&w), [""; 0]);
}

#[test]
fn what_was_not_applied_again_is_still_repaired_and_a_field_that_is_no_longer_ignored_is_undone() {
    let w = World::new();
    let ignoring = manifest_sync("web", "app") + "  ignore: [{paths: [/data/value]}]\n";
    w.repo.write("sync.yaml", ignoring).write("app/a.yaml", config_map("a", "1")).commit();
    w.sync().ok();
    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "by hand");
    w.repo.write("sync.yaml", manifest_sync("web", "app")).commit();
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "1");

    let commit = w.repo.commit();
    let _daemon = w.daemon();
    w.wait_ready(&commit);
    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    crate::git::wait_value(&w, "1");
}
