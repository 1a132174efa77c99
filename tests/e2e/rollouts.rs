//! Staged rollouts over three real API servers: `a` is the canary, and `b` and `home` come after it.

mod failing;
mod waiting;

use std::time::{Duration, Instant};

use crate::fleet::{EVERYWHERE, configure, edges, point, value, wait_reason, wait_value};
use crate::harness::*;
use crate::objects::{file, on_record, polling_daemon, settings, wait_says, with_annotation, workload};
use crate::pruning::WEB;

const RINGS: [(&str, &str); 3] = [("a", "ring: canary"), ("b", "ring: prod"), ("home", "ring: prod")];
const DEPLOYMENT: &str = "Deployment/web";

/// A world, and a view of its namespace on `a` and on `b`.
fn rings_on(canary: &Cluster, prod: &Cluster) -> (World, Api, Api) {
    let w = World::new();
    point(&w, "a", canary, &w.user);
    point(&w, "b", prod, &w.user);
    configure(&w, json!({}), &RINGS);
    let (a, b) = (canary.within(&w.name), prod.within(&w.name));
    (w, a, b)
}

fn rings() -> (World, Api, Api) {
    rings_on(&edges()[0], &edges()[1])
}

fn stage(ring: &str, mut more: Value) -> Value {
    more["name"] = ring.into();
    more["clusters"] = json!({"matchLabels": {"ring": ring}});
    more
}

fn canary() -> Value {
    stage("canary", json!({}))
}

fn write_rollout(w: &World, rollout: Value) {
    w.repo.write("sync.yaml", format!("{}{EVERYWHERE}  rollout: {rollout}\n", manifest_sync("web", "app")));
}

/// Its deletion needs an approval.
fn guarded() -> Value {
    with_annotation(settings("guarded", "1"), "argocd.argoproj.io/sync-options", "Prune=confirm")
}

/// The ConfigMap `a`, which is Ready at once.
fn write_value<'a>(w: &'a World, value: &str) -> &'a Repo {
    w.repo.write("app/a.yaml", config_map("a", value))
}

/// That, and a Deployment, which is Ready when the test says so.
fn write_image<'a>(w: &'a World, image: &str) -> &'a Repo {
    let mut deployment = workload("web");
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    write_value(w, image).write("app/web.yaml", deployment.to_string())
}

#[track_caller]
fn wait_image(api: &Api, image: &str) -> Value {
    api.wait(DEPLOYMENT, |web| web["spec"]["template"]["spec"]["containers"][0]["image"] == image)
}

#[track_caller]
fn set_pods(api: &Api, image: &str, ready: u8, progressing: Value) {
    let status = json!({
        "observedGeneration": wait_image(api, image)["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready,
        "conditions": [{"type": "Available", "status": "True"}, progressing],
    });
    api.set_status(DEPLOYMENT, status);
}

#[track_caller]
fn make_ready(api: &Api, image: &str) {
    set_pods(api, image, 1, json!({"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}));
}

#[track_caller]
fn make_unready(api: &Api, image: &str) {
    set_pods(api, image, 0, json!({"type": "Progressing", "status": "True", "reason": "ReplicaSetUpdated"}));
}

#[track_caller]
fn make_fail(api: &Api, image: &str) {
    set_pods(api, image, 0, json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}));
}

/// Commits the tree, and sees that version through all stages.
#[track_caller]
fn start_at(w: &World, in_order: [&Api; 3], image: &str) -> Daemon {
    let revision = write_image(w, image).commit();
    let daemon = polling_daemon(w);
    for api in in_order {
        make_ready(api, image);
    }
    w.wait_ready(&revision);
    daemon
}

/// The values, after the daemon has had some polls in which to change them.
#[track_caller]
fn assert_stay(w: &World, apis: &[&Api], expected: &str) {
    w.repo.wait_polls(2);
    for api in apis {
        assert_eq!(value(api), expected);
    }
}

#[track_caller]
fn wait_stage(w: &World, index: usize, state: &str) -> Value {
    w.wait(&w.record_id(WEB), |record| record["status"]["rollout"]["stages"][index]["state"] == state)
}

#[track_caller]
fn assert_at_rest(w: &World) {
    let count = || {
        let on_edges = edges().iter().flat_map(|edge| edge.requests(&w.user)).filter(Request::is_write);
        w.writes().into_iter().chain(on_edges).filter(|request| request.resource != "events").count()
    };
    // Longer than a write of a reworded record is put off.
    w.repo.wait_polls(12);
    let before = count();
    w.repo.wait_polls(5);
    assert_eq!(count(), before);
}

fn kill_and_empty(w: &World, daemon: Daemon) {
    daemon.kill();
    // The file that names the Lease's holder stays, or the next process would wait for that Lease to run out.
    for entry in std::fs::read_dir(w.work_dir()).unwrap().flatten().filter(|entry| entry.path().is_dir()) {
        std::fs::remove_dir_all(entry.path()).unwrap();
    }
}

#[test]
fn a_stage_starts_once_the_one_before_has_soaked_at_the_new_version_and_changes_few_clusters_at_a_time() {
    let (w, a, b) = rings();
    let stages = |soak| [stage("canary", soak), stage("prod", json!({"maxParallel": "50%"}))];
    write_rollout(&w, json!({"stages": stages(json!({}))}));
    w.repo.write("app/old.yaml", config_map("old", "1"));
    let _daemon = start_at(&w, [&a, &b, &w], "1");

    write_rollout(&w, json!({"stages": stages(json!({"soak": "1s"}))}));
    let revision = write_image(&w, "2").remove("app/old.yaml").commit();
    // The canary's status still says that it is ready, at the version before.
    a.wait_gone("ConfigMap/old");
    wait_says(&w, WEB, "the stage canary waits for a to be Ready");
    assert_stay(&w, &[&b, &w], "1");

    make_ready(&a, "2");
    wait_stage(&w, 0, "Soaking");
    make_unready(&a, "2");
    wait_stage(&w, 0, "Progressing");
    let start = Instant::now();
    make_ready(&a, "2");
    b.wait_gone("ConfigMap/old");
    assert!(start.elapsed() >= Duration::from_secs(1), "the soak did not begin again");
    wait_says(&w, WEB, "the stage prod changes 1 cluster at a time");
    assert_stay(&w, &[&w], "1");
    assert_eq!(w.config_maps(), ["a", "old"]);

    make_ready(&b, "2");
    make_ready(&w, "2");
    w.wait_ready(&revision);
    assert_eq!(w.config_maps(), ["a"]);
    assert_at_rest(&w);
}

#[test]
fn sync_goes_through_the_stages_and_exits_at_an_empty_one_and_a_removed_document_goes_in_their_order() {
    let (w, a, b) = rings();
    write_rollout(&w, json!({"stages": [stage("typo", json!({})), canary()]}));
    w.repo.write("other.yaml", manifest_sync("other", "other")).write("other/o.yaml", config_map("o", "1"));
    write_value(&w, "1").write("app/guarded.yaml", file(&[guarded()])).commit();
    w.sync().exits(1).says(&["the stage typo is empty", "towline promote"]).never_says("--timeout");
    assert_eq!(a.get("ConfigMap/a"), None);
    on_record(&w, "promote", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!([value(&a), value(&b), value(&w)], ["1"; 3]);

    w.repo.remove("sync.yaml").commit();
    b.delete("ConfigMap/a");
    w.sync().exits(1).says(&["towline approve"]).never_says("--timeout");
    assert_contains(&wait_reason(&w, "b", "Blocked"), &["removed from a first"]);
    assert_eq!((a.get("ConfigMap/a"), value(&b), value(&w)), (None, json!("1"), json!("1")));
    // An approval is for the stage whose turn it is.
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!((a.get("ConfigMap/guarded"), b.get("ConfigMap/a")), (None, None));
    assert_eq!(w.config_maps(), ["guarded", "o"]);
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!((b.get("ConfigMap/guarded"), w.get(&w.record_id(WEB))), (None, None));
}

#[test]
fn a_stopped_cluster_keeps_the_next_stage_back_unless_its_stage_may_leave_it_behind() {
    let stopped = Cluster::new();
    let (w, a, b) = rings_on(&stopped, &edges()[1]);
    configure(&w, json!({}), &[("a", "ring: canary"), ("b", "ring: canary")]);
    write_rollout(&w, json!({"stages": [canary()]}));
    let revision = write_value(&w, "1").commit();
    let _daemon = polling_daemon(&w);
    w.wait_ready(&revision);

    stopped.stop();
    write_value(&w, "2").commit();
    wait_value(&b, "2");
    wait_says(&w, WEB, "cannot leave a behind");
    assert_stay(&w, &[&w], "1");
    write_rollout(&w, json!({"stages": [canary()], "maxUnavailable": 1}));
    let revision = w.repo.commit();
    wait_value(&w, "2");
    w.wait_condition(WEB, "Ready", "False");

    stopped.restart();
    w.wait_ready(&revision);
    assert_eq!(value(&a), "2");
}
