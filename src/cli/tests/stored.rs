//! Tests that what a release stored still means the same. The files in `tests/stored` are never edited.

use serde_json::json;

use crate::{
    config::{self, ClusterSpec, ConfigSources},
    kinds::node_pool::planner::{Attributes, DesiredAttributes, Pool, taint_id},
    model::{
        Digest, HOME, HoldReason, Kind, Live, Object, ObjectId, Origin, RecordName, Version,
        json::{items, text},
        release_secret::StoredRelease,
        was_decrypted,
    },
    record::{Record, VersionOutcome},
    sys::fixtures::{fixture, path},
};

fn record(name: &str) -> Record {
    items(&fixture("records.json")).iter().map(Record::read).find(|record| record.name.as_str() == name).unwrap()
}

fn v4_record(name: &str) -> Record {
    let records = fixture("../v4/records.json");
    items(&records).iter().map(Record::read).find(|record| record.name.as_str() == name).unwrap()
}

fn home_uid() -> String {
    text(&fixture("home.json")["metadata"]["uid"]).into()
}

#[test]
fn every_record_opens_whole() {
    for stored in items(&fixture("records.json")) {
        let record = Record::read(stored);
        assert_eq!(json!(record.status), stored["status"]);
        assert!(record.name.document().is_some() || record.lease_namespace.as_deref() == Some("default"));
    }
    let web = record("prod.manifestsync.web");
    let data = record("prod.manifestsync.data");
    assert!(web.status.keep && web.spec.pause.is_some_and(|pause| pause.until.is_some()));
    assert_eq!(web.status.depends_on, [RecordName::from("prod.nodepool.milan")]);
    assert!(data.spec.pause.is_none() && data.spec.cluster_pauses.contains_key(HOME));
    assert_eq!(data.spec.approval.unwrap().sets, data.status.held.unwrap().sets);
}

#[test]
fn a_hold_still_names_its_object() {
    let holds = json!({"holds": [{"reason": "MassDeletion", "provisional": true, "objects": "Yzlw5R6Pfy4="}]});
    let inventory: crate::model::Inventory = serde_json::from_value(holds).unwrap();
    let hold = inventory.hold_on(ObjectId::new(Kind::new("apps", "Deployment"), "web", "api").key()).unwrap();
    assert_eq!((hold.reason, hold.provisional), (HoldReason::MassDeletion, true));
}

/// Otherwise an upgrade would hold the next deletions.
#[test]
fn the_same_config_is_the_same_source() {
    let config = Some(path("config.yaml").into());
    let home = ClusterSpec::default();
    let config = config::load(&ConfigSources {
        config,
        repo: None,
        name: String::new(),
        dirs: Vec::new(),
        home,
        flux: None,
        argocd: None,
    })
    .unwrap();
    let source = config.repos["prod"].source(&config.repos["prod"].location);
    let source = Digest::of([source.as_ref(), home_uid().as_bytes()]).to_string();
    assert_eq!(record("prod.manifestsync.web").status.inventory[&HOME.into()].source, source);
}

#[test]
fn an_object_is_still_its_records_and_a_job_does_not_run_again() {
    let web = record("prod.manifestsync.web");
    let job = fixture("job.json");
    let (id, live) = Live::read(&Kind::JOB.into(), &job);
    let owner = live.owner.unwrap();
    assert_eq!((&owner.record, owner.label), (&web.name, web.name.owner_label(&home_uid())));
    let manifest = Object::new(&fixture("job.yaml"), Origin { path: "job.yaml".into(), position: None }).unwrap();
    let digest = manifest.public_digest().to_string();
    assert_eq!(web.status.inventory[&HOME.into()].jobs[&id.to_string()].manifest, digest);
    assert_eq!(job["metadata"]["annotations"]["towline.dev/hook-digest"], digest);
}

#[test]
fn a_node_is_left_alone_and_still_gets_its_old_label_back() {
    let pool = Pool { name: "milan".into(), record: "prod.nodepool.milan".into() };
    let node = fixture("node.json");
    let desired_attributes =
        |attributes| DesiredAttributes { node_label: "apps.openyurt.io/nodepool".into(), attributes: Some(attributes) };
    let labels = [("site".into(), "milan".into())];
    let taints = [(taint_id("edge", "NoSchedule"), String::new())];
    let same = Attributes { labels: labels.into(), taints: taints.into(), ..Attributes::default() };
    assert_eq!(pool.patch_for(&desired_attributes(same), &node), None);
    let (_, patch) = pool.patch_for(&desired_attributes(Attributes::default()), &node).unwrap();
    assert_eq!(patch["metadata"]["labels"], json!({"site": "rome"}));
    assert!(items(&patch["spec"]["taints"]).iter().all(|taint| taint["key"] != "edge"));
}

/// Otherwise an upgrade would render each chart again.
#[test]
fn a_record_still_vouches_for_its_release() {
    let stored = fixture("../v2/record.json");
    let secret = fixture("../v2/release.json");
    let record = Record::read(&stored);
    let release = StoredRelease::from_data(&secret["data"]).unwrap();
    assert_eq!(json!(record.status), stored["status"]);
    let inventory = &record.status.inventory[&HOME.into()];
    assert!(inventory.helm["shop/c"].has_sealed(&release.seal()));
    let notes = release.notes.unwrap();
    assert_eq!((&notes.run, notes.generated.len()), (&inventory.hooks["shop/c"].run, 1));
}

/// Otherwise an upgrade would let a version that failed go on to the next stage.
#[test]
fn a_rollout_that_was_rolled_back_opens_whole() {
    let stored = fixture("../v3/record.json");
    let record = Record::read(&stored);
    assert_eq!(json!(record.status), stored["status"]);
    let rollout = record.status.rollout.as_ref().unwrap();
    assert!(rollout.failure.is_some() && rollout.pinned(HOME).is_none());
    assert_eq!(rollout.pinned("canary"), Some(&record.status.history[1].version));
    assert_eq!(record.spec.cluster_pauses[HOME].reason.as_deref(), Some("Looking into it"));
}

#[test]
fn every_record_with_a_history_or_a_parent_opens_whole() {
    let records = fixture("../v4/records.json");
    assert_eq!(items(&records).len(), 8);
    for stored in items(&records) {
        let record = Record::read(stored);
        assert_eq!(json!(record.status), stored["status"]);
        // A field that was renamed would be written back all the same, from `details`.
        assert!(record.status.details.is_empty(), "{:?}", record.status.details);
    }
}

/// Otherwise an upgrade would restart the rollout, or ask for the promotion again.
#[test]
fn a_halted_rollout_keeps_its_failure_its_promotion_and_its_way_back() {
    let Record { spec, status, .. } = v4_record("prod.manifestsync.halted");
    let rollout = status.rollout.as_ref().unwrap();
    assert_eq!(&*rollout.failure.as_ref().unwrap().cluster, HOME);
    assert!(rollout.promoted.contains("all") && !rollout.is_done);
    assert_eq!(spec.promoted, ["e8746d9d89ea1b2e"]);
    assert_eq!(status.history[0].outcome, VersionOutcome::Halted);
    assert_eq!(rollout.clusters[HOME].fallback.as_ref(), Some(&status.history[1].version));
    assert!(!spec.retry.is_empty() && spec.retry == status.retried);
}

#[test]
fn a_version_still_waits_for_its_promotion_or_its_window() {
    let Record { spec, status, .. } = v4_record("prod.manifestsync.manual");
    assert_eq!(spec.promoted, ["09025cbd8a4a15ce"]);
    assert_eq!(status.clusters[0].waiting_version, "9011d795d7d1d21e");
    let accepted = status.inventory[&HOME.into()].accepted.as_ref().unwrap();
    assert_eq!((accepted.version.as_str(), accepted.count), ("0633f6b6adb239ee", 1));

    let rollout = v4_record("prod.manifestsync.frozen").status.rollout.unwrap();
    assert_eq!(rollout.windows[0].duration.text, "24h");
    assert!(!rollout.clusters[HOME].is_updated());
}

/// Otherwise an upgrade would make a new version of every document.
#[test]
fn the_same_manifest_is_the_same_version() {
    let origin = Origin { path: "manual.yaml".into(), position: None };
    let manifest = Object::new(&fixture("../v4/manual.yaml"), origin).unwrap();
    let record = v4_record("prod.manifestsync.manual");
    assert_eq!(Version::of(&[manifest.into()], "default").digest, record.status.history[0].version.digest);
}

#[test]
fn a_rollback_still_lasts_and_its_release_keeps_the_generated_value() {
    let record = v4_record("prod.manifestsync.shop");
    assert_eq!(record.current_version(), 1);
    let rollout = record.status.rollout.as_ref().unwrap();
    assert_eq!(rollout.rollback_request, record.spec.rollback);
    assert_eq!(rollout.pinned(HOME), Some(&record.status.history[1].version));

    // The seal covers the notes as they are written back, so it holds only if none of their fields is lost.
    let release = StoredRelease::from_data(&fixture("../v4/release.json")["data"]).unwrap();
    let inventory = &record.status.inventory[&HOME.into()];
    assert_eq!(release.seal(), inventory.helm["default/shop"].seal);
    let notes = release.notes.unwrap();
    assert!(notes.is_rollback && notes.generated.contains_key("ZhsGtOij"));
    assert!(inventory.generated.contains(&ObjectId::new(Kind::SECRET.into(), "default", "shop").key()));
}

#[test]
fn a_child_still_has_its_parent_and_a_suspended_one_its_pause() {
    let blog = v4_record("argocd.application.argocd.blog");
    assert_eq!(blog.name.document().unwrap().record("argocd"), blog.name);
    assert_eq!(blog.status.lineage.parent.unwrap().as_str(), "argocd.applicationset.argocd.apps");
    assert_eq!(blog.status.history[0].version.definers.len(), 3);

    let hello = v4_record("flux.kustomization.flux-system.hello");
    assert_eq!(hello.name.document().unwrap().record("flux"), hello.name);
    assert_eq!(hello.status.lineage.parent.unwrap().as_str(), "flux.kustomization.flux-system.flux-system");
    assert_eq!(hello.spec.suspension, "0663e6bb-da87-46d7-a109-a88233a592b3/1");
    assert!(hello.spec.pause.is_some_and(|pause| pause.until.is_none()));
}

#[test]
fn a_refresh_that_was_answered_is_no_new_request() {
    let Record { spec, status, .. } = v4_record("prod.repoconfig");
    assert!(!spec.refresh.is_empty() && spec.refresh == status.refreshed);
}

#[test]
fn the_marks_of_a_hook_a_leftover_and_a_decrypted_object_mean_the_same() {
    let objects = fixture("../v4/objects.json");
    let read = |index: usize| Live::read(&Kind::new("", "ConfigMap"), &objects[index]);
    let ((_, hook), (left_id, left), (_, token)) = (read(0), read(1), read(2));
    for (live, name) in [(&hook, "shop"), (&left, "old"), (&token, "token")] {
        assert_eq!(live.owner.as_ref().unwrap().record.as_str(), format!("prod.manifestsync.{name}"));
        assert!(live.is_named);
    }
    let marks = hook.hook.unwrap();
    assert_eq!((marks.run.as_str(), marks.manifest.as_str()), ("3-b22e625a/Pre", "e2d74d0e6526365c17f69432c8ef2e5a"));
    assert!(left.is_left_by_helm && !token.is_left_by_helm);
    let old = v4_record("prod.manifestsync.old");
    assert_eq!(old.status.inventory[&HOME.into()].hold_on(left_id.key()).unwrap().reason, HoldReason::LeftByHelm);
    assert!(was_decrypted(&objects[2]) && !was_decrypted(&objects[1]));
}

/// Otherwise an upgrade after a restore of the home cluster would take a waiting cluster back.
#[test]
fn a_record_from_a_backup_keeps_its_last_write_and_its_doubt() {
    let stored = fixture("../v5/record.json");
    let record = Record::read(&stored);
    assert_eq!(json!(record.status), stored["status"]);
    let inventory = &record.status.inventory[&"b".into()];
    assert_eq!(inventory.last_write, 1_798_726_214);
    assert!(inventory.may_have_missed_deletions);
}
