//! Objects with towline's marks that no record knows: copies, and what is left when a record or a home cluster is lost.

use reqwest::Method;

use crate::fleet::{self, edges};
use crate::git::world;
use crate::harness::*;
use crate::objects::*;
use crate::pruning::{WEB, add_document, assert_let_go, deleted, synced};

const ON_EDGE: &str = "  clusters: {matchLabels: {tier: edge}}\n";

/// As a backup tool does it: with the labels, the annotations and who wrote them.
fn restore(w: &World, backup: &Value, name: &str) {
    let Value::Object(old) = &backup["metadata"] else { panic!("{backup}") };
    let metadata = json!({"name": name, "labels": old["labels"], "annotations": old["annotations"]});
    let collection = w.path("ConfigMap/x").trim_end_matches("/x").to_owned();
    w.must(Method::POST, &collection, "json", &json!({"metadata": metadata, "data": backup["data"]}));
    w.patch(&format!("ConfigMap/{name}"), json!({"metadata": {"managedFields": old["managedFields"]}}));
}

/// A world whose document `web` goes only to a shared edge cluster, under the RepoConfig name of `named`.
fn hub(home: &Cluster, named: Option<&World>) -> (World, Api) {
    let w = World::on(home);
    let name = named.map_or(w.name.clone(), |other| other.name.clone());
    fleet::point(&w, "a", &edges()[0], &w.user);
    fleet::configure(&w, json!({}), &[("a", "tier: edge")]);
    w.write(
        "config.yaml",
        &std::fs::read_to_string(w.file("config.yaml"))
            .unwrap()
            .replace(&format!("name: {}", w.name), &format!("name: {name}")),
    );
    w.repo.write("sync.yaml", (manifest_sync("web", "app") + ON_EDGE).replace("$NAME", &name));
    (w, edges()[0].within(&name))
}

#[test]
fn a_copy_under_another_name_is_not_towlines() {
    let w = synced();
    restore(&w, &w.object("ConfigMap/a"), "copy");
    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "copy"]);

    w.repo.write("app/copy.yaml", config_map("copy", "wanted")).commit();
    w.sync().ok();
    w.repo.remove("app/copy.yaml").commit();
    w.sync().ok();
    assert_eq!(deleted(&w), ["b", "copy"]);
}

#[test]
fn a_backup_of_an_object_that_left_git_is_held() {
    let w = synced();
    let backup = w.object("ConfigMap/b");
    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    restore(&w, &backup, "b");
    w.sync().exits(1).says(&["restored backup"]);
    w.repo.write("app/c.yaml", config_map("c", "1")).commit();
    w.sync().exits(1).says(&["restored backup"]);
    on_record(&w, "approve", WEB, &["--keep"]).ok();
    w.sync().ok();
    assert_let_go(&w, "ConfigMap/b");
}

#[test]
fn an_object_that_was_marked_without_its_name_is_not_rewritten_to_add_it() {
    let w = synced();
    w.patch("ConfigMap/b", json!({"metadata": {"annotations": {"towline.dev/object": null}}}));
    let before = w.object("ConfigMap/b");
    w.sync().ok();
    assert_eq!(w.object("ConfigMap/b"), before);
    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    assert_eq!(deleted(&w), ["b"]);
}

#[test]
fn a_kind_or_a_document_that_left_git_while_its_record_was_gone_is_held() {
    let w = world();
    add_document(&w, "other", "");
    let account = |name| file(&[json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})]);
    w.repo.write("app/s.yaml", account("of-web")).write("other/main.yaml", account("of-other")).commit();
    w.sync().ok();
    w.delete(&w.record_id(WEB));
    w.delete(&w.record_id("manifestsync.other"));
    w.repo.remove("app/s.yaml").remove("other.yaml").commit();
    Run::of(&mut w.sourced(&["diff"])).says(&["/of-web", "/of-other"]);
    for _ in 0..2 {
        w.sync().exits(1).says(&["/of-web", "/of-other", "record that knew of them was deleted"]);
    }
    for record in [WEB, "manifestsync.other"] {
        on_record(&w, "approve", record, &[]).ok();
    }
    w.sync().ok();
    assert_eq!((w.list("ServiceAccount").len(), w.get(&w.record_id("manifestsync.other"))), (0, None));
}

#[test]
fn with_its_records_whole_a_restart_searches_no_other_kind() {
    let w = synced();
    let before = w.requests().len();
    w.sync().ok();
    assert!(w.requests()[..before].iter().any(|request| request.resource == "secrets"));
    assert!(w.requests()[before..].iter().all(|request| request.resource != "secrets"));
}

#[test]
fn what_left_git_while_the_crd_or_the_home_cluster_was_gone_is_held() {
    let home = Cluster::new();
    let (w, edge) = hub(&home, None);
    add_document(&w, "other", "");
    w.repo.write("app/a.yaml", file(&[settings("a", "1"), workload("web")])).commit();
    w.sync().ok();
    w.delete(RECORDS_CRD);
    w.wait_gone(RECORDS_CRD);
    w.repo.remove("other.yaml").commit();
    w.sync().exits(1).says(&["ConfigMap/", "/other", "towline approve"]);

    let (rebuilt, _) = hub(&Cluster::shared(), Some(&w));
    let before = edge.field("ConfigMap/a", "/metadata/uid");
    rebuilt.repo.write("app/a.yaml", config_map("a", "2")).commit();
    for _ in 0..2 {
        rebuilt.sync().exits(1).says(&["Deployment/", "/web on a", "another home cluster"]);
    }
    assert_eq!((edge.field("ConfigMap/a", "/metadata/uid"), fleet::value(&edge)), (before, json!("2")));
    rebuilt.towline(&["approve", &format!("{}.{WEB}", w.name)]).ok();
    rebuilt.sync().ok();
    assert_eq!(edge.get("Deployment/web"), None);

    // The first home cluster was not lost after all.
    w.sync().exits(1).says(&["in another home cluster", "kubectl label"]);
    assert_eq!(fleet::value(&edge), "2");
}

#[test]
fn another_towline_with_the_same_repo_config_name_is_a_conflict_and_no_fight() {
    let (w, edge) = hub(&Cluster::shared(), None);
    let (revision, _daemon) = (w.repo.write("app/a.yaml", config_map("a", "first")).commit(), w.daemon());
    w.wait_ready(&revision);

    let (twin, _) = hub(&edges()[1], Some(&w));
    let document = std::fs::read_to_string(twin.repo.tree.join("sync.yaml")).unwrap();
    twin.repo
        .write("sync.yaml", document.replace("name: web", "name: site"))
        .write("app/a.yaml", config_map("a", "twin"));
    twin.repo.commit();
    twin.sync().exits(1).says(&["in another home cluster"]);
    assert_eq!(fleet::value(&edge), "first");

    // Under the same document's name, it cannot be told from a home cluster that was rebuilt.
    twin.repo.write("sync.yaml", document).commit();
    let _twin = polling_daemon(&twin);
    wait_says(&w, WEB, "in another home cluster");
    let taken = edge.object("ConfigMap/a");
    twin.repo.wait_polls(5);
    assert_eq!(edge.object("ConfigMap/a"), taken);
}

#[test]
fn a_backup_is_held_although_its_document_has_another_hold() {
    let w = synced();
    let confirmed = with_annotation(settings("c", "1"), "argocd.argoproj.io/sync-options", "Prune=confirm");
    w.repo.write("app/c.yaml", file(&[confirmed])).commit();
    w.sync().ok();
    let backup = w.object("ConfigMap/b");
    w.repo.remove("app/b.yaml").remove("app/c.yaml").commit();
    w.sync().exits(1);
    restore(&w, &backup, "b");
    w.sync().exits(1).says(&["restored backup"]);
    assert_eq!(w.config_maps(), ["a", "b", "c"]);
}

#[test]
fn what_lost_its_record_during_an_outage_is_found_afterwards() {
    let w = world();
    add_document(&w, "other", "");
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "of-other"}});
    w.repo.write("other/main.yaml", file(&[account])).commit();
    w.sync().ok();
    w.delete(&w.record_id("manifestsync.other"));
    w.repo.remove("other.yaml").commit();
    w.repo.set_outage(true);
    w.sync().exits(1);
    w.repo.set_outage(false);
    w.sync().exits(1).says(&["/of-other"]);
    assert_eq!(deleted(&w), [""; 0]);
}

#[test]
fn a_restore_of_etcd_brings_back_an_object_of_a_kind_that_is_no_longer_watched_and_it_is_held() {
    let cluster = Cluster::new();
    let (w, _) = hub(&Cluster::shared(), None);
    fleet::point(&w, "a", &cluster, &w.user);
    let edge = cluster.within(&w.name);
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "old"}});
    let revision = w.repo.write("app/a.yaml", config_map("a", "1")).write("app/old.yaml", file(&[account])).commit();
    let _daemon = polling_daemon(&w);
    w.wait_ready(&revision);
    cluster.back_up();
    w.wait_ready(&w.repo.write("app/a.yaml", config_map("a", "2")).remove("app/old.yaml").commit());
    w.wait(&w.record_id(WEB), |record| record["status"]["inventory"]["a"]["kinds"] == json!(["ConfigMap"]));

    cluster.restore();
    w.wait(&w.record_id(WEB), |record| record["status"]["held"]["count"] == 1);
    edge.object("ServiceAccount/old");
    fleet::wait_value(&edge, "2");
}

#[test]
fn the_objects_of_a_removed_document_are_held_when_its_record_comes_back_with_them() {
    let w = world();
    add_document(&w, "other", "");
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "of-other"}});
    let revision = w.repo.write("other/main.yaml", file(&[account])).commit();
    let _daemon = polling_daemon(&w);
    w.wait_ready(&revision);
    let ids = ["ServiceAccount/of-other".to_owned(), w.record_id("manifestsync.other")];
    let backups = ids.each_ref().map(|id| w.object(id));
    let revision = w.repo.remove("other.yaml").commit();
    w.wait_gone(&ids[1]);
    w.wait_ready(&revision);

    for (id, mut backup) in ids.iter().zip(backups) {
        backup["metadata"]["resourceVersion"].take();
        w.must(Method::POST, w.path(id).rsplit_once('/').unwrap().0, "json", &backup);
        if *id == ids[0] {
            w.patch(id, json!({"metadata": {"managedFields": backup["metadata"]["managedFields"]}}));
        }
    }
    w.wait(&ids[1], |record| record["status"]["held"]["count"] == 1);
    w.object(&ids[0]);
}
