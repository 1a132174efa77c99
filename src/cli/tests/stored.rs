//! Tests that what a release stored still means the same. The files in `tests/stored` are never edited.

use serde_json::json;

use crate::{
    config::{self, ClusterSpec, ConfigSources},
    kinds::node_pool::planner::{Attributes, DesiredAttributes, Pool, taint_id},
    model::{
        Digest, HOME, HoldReason, Kind, Live, Object, ObjectId, Origin, RecordName,
        json::{items, text},
        release_secret::StoredRelease,
    },
    record::Record,
    sys::fixtures::{fixture, path},
};

fn record(name: &str) -> Record {
    items(&fixture("records.json")).iter().map(Record::read).find(|record| record.name.as_str() == name).unwrap()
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
    let (web, data) = (record("prod.manifestsync.web"), record("prod.manifestsync.data"));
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
    let (config, home) = (Some(path("config.yaml").into()), ClusterSpec::default());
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
    let (web, job) = (record("prod.manifestsync.web"), fixture("job.json"));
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
    let (pool, node) = (Pool { name: "milan".into(), record: "prod.nodepool.milan".into() }, fixture("node.json"));
    let desired_attributes =
        |attributes| DesiredAttributes { node_label: "apps.openyurt.io/nodepool".into(), attributes: Some(attributes) };
    let (labels, taints) = ([("site".into(), "milan".into())], [(taint_id("edge", "NoSchedule"), String::new())]);
    let same = Attributes { labels: labels.into(), taints: taints.into(), ..Attributes::default() };
    assert_eq!(pool.patch_for(&desired_attributes(same), &node), None);
    let (_, patch) = pool.patch_for(&desired_attributes(Attributes::default()), &node).unwrap();
    assert_eq!(patch["metadata"]["labels"], json!({"site": "rome"}));
    assert!(items(&patch["spec"]["taints"]).iter().all(|taint| taint["key"] != "edge"));
}

/// Otherwise an upgrade would render each chart again.
#[test]
fn a_record_still_vouches_for_its_release() {
    let (stored, secret) = (fixture("../v2/record.json"), fixture("../v2/release.json"));
    let (record, release) = (Record::read(&stored), StoredRelease::from_data(&secret["data"]).unwrap());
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
