//! Two real processes on one RepoConfig.

use crate::harness::*;
use crate::monitoring::metric;

/// A process with a user and a work folder of its own.
struct Replica {
    daemon: Daemon,
    user: String,
}

fn replica(w: &World) -> Replica {
    let user = Cluster::new_user();
    let mut command = w.sourced(&["run", "--interval", "1h"]);
    command.env("KUBECONFIG", w.cluster.kubeconfig(&user)).env("TOWLINE_WORK_DIR", w.file(&user));
    Replica { daemon: Daemon::start(&mut command), user }
}

impl Replica {
    fn writes(&self, w: &World) -> Vec<Request> {
        w.cluster.requests(&self.user).into_iter().filter(|it| it.is_write() && it.resource != "leases").collect()
    }

    /// The two must not overlap.
    #[track_caller]
    fn assert_wrote_only_before(&self, next: &Self, w: &World) {
        let taken = w.cluster.requests(&next.user).into_iter().find(Request::is_write).unwrap();
        let late: Vec<_> = self.writes(w).into_iter().filter(|write| write.at >= taken.at).collect();
        assert!(!self.writes(w).is_empty() && late.is_empty(), "after the takeover at {}: {late:#?}", taken.at);
    }
}

fn world() -> (World, String) {
    let w = World::new();
    let commit =
        w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1")).commit();
    (w, commit)
}

fn pair() -> (World, Replica, Replica) {
    let (w, commit) = world();
    let leader = replica(&w);
    w.wait_ready(&commit);
    let standby = replica(&w);
    standby.daemon.wait_log(&["standing by", &holder(&w)]);
    (w, leader, standby)
}

fn lease(w: &World) -> String {
    format!("Lease/default/towline-{}", w.name)
}

fn holder(w: &World) -> String {
    w.object(&lease(w))["spec"]["holderIdentity"].as_str().unwrap_or_default().into()
}

/// Gives the Lease to another, and waits until the daemon knows.
pub fn depose(w: &World, daemon: &Daemon) {
    w.patch(&lease(w), json!({"spec": {"holderIdentity": "someone"}}));
    daemon.wait_log(&["standing by: someone holds"]);
}

fn release(w: &World, value: &str) -> String {
    w.repo.write("app/a.yaml", config_map("a", value)).commit()
}

/// A kubeconfig whose context has a namespace.
fn kubeconfig_in(w: &World, namespace: &str) -> std::path::PathBuf {
    let mut config: Value = serde_json::from_slice(&std::fs::read(&w.kubeconfig).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = namespace.into();
    w.write(&format!("{namespace}.kubeconfig"), &config.to_string())
}

#[test]
fn a_standby_is_ready_passes_on_triggers_and_takes_over_from_a_killed_leader() {
    let (w, leader, standby) = pair();
    let uid = w.field("ConfigMap/a", "/metadata/uid");
    assert_eq!(standby.daemon.get("/readyz").0, 200);
    assert_contains(&standby.daemon.get("/api/v1/records").1, &[&format!("{}.manifestsync.web", w.name)]);
    let commit = release(&w, "2");
    standby.daemon.hup();
    w.wait_ready(&commit);
    assert!(standby.writes(&w).is_empty());
    w.sync().exits(1).says(&[&holder(&w), "holds the Lease default/towline-"]);

    leader.daemon.kill();
    w.wait_ready(&release(&w, "3"));
    assert_eq!(w.field("ConfigMap/a", "/metadata/uid"), uid);
    assert_eq!(w.field(&lease(&w), "/spec/leaseTransitions"), 1);
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_writes_nothing_when_it_thaws() {
    let (w, leader, standby) = pair();
    leader.daemon.signal(libc::SIGSTOP);
    // Each of these is drift to the old leader, whose watch tells it the moment that it thaws.
    w.delete("ConfigMap/a");
    w.wait_ready(&release(&w, "2"));
    w.delete(&w.record_id("manifestsync.web"));
    leader.daemon.signal(libc::SIGCONT);
    leader.daemon.wait_log(&["no longer leading", &holder(&w)]);
    leader.daemon.wait_log(&["standing by", &holder(&w)]);
    leader.assert_wrote_only_before(&standby, &w);
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "2");
    let gauges =
        |of: &Replica| ["leader", "held_deletions", "fetch_failures_total"].map(|n| metric(&of.daemon, n, &[]));
    assert_eq!([gauges(&leader), gauges(&standby)], [[Some(0.0), None, Some(0.0)], [Some(1.0), Some(0.0), Some(0.0)]]);

    standby.daemon.term().ok();
    let commit = release(&w, "3");
    leader.daemon.hup();
    w.wait_ready(&commit);
}

#[test]
fn a_rolling_restart_hands_the_lease_over_and_changes_no_object() {
    let (w, mut old, mut next) = pair();
    let version = w.field("ConfigMap/a", "/metadata/resourceVersion");
    for _ in 0..2 {
        let before = holder(&w);
        old.daemon.term().ok();
        assert_ne!(holder(&w), before, "it was released");
        let commit = w.repo.write("notes.txt", &before).commit();
        next.daemon.hup();
        w.wait_ready(&commit);
        old.assert_wrote_only_before(&next, &w);
        old = std::mem::replace(&mut next, replica(&w));
        next.daemon.wait_log(&["standing by", &holder(&w)]);
    }
    assert_eq!(w.field("ConfigMap/a", "/metadata/resourceVersion"), version);
}

#[test]
fn a_restart_on_the_same_work_folder_resumes_at_once_but_a_second_process_there_stands_by() {
    let (w, commit) = world();
    let first = w.daemon();
    w.wait_ready(&commit);
    w.sync().exits(1).says(&[&holder(&w)]);
    first.kill();
    let commit = release(&w, "2");
    let second = w.daemon();
    w.wait_ready(&commit);
    second.term().ok().never_says("standing by");
}

#[test]
fn a_leader_stops_when_someone_takes_its_lease_and_goes_on_when_that_is_deleted() {
    let (w, commit) = world();
    let daemon = w.daemon();
    w.wait_ready(&commit);
    w.delete(&lease(&w));
    daemon.wait_log(&["no longer leading", "deleted"]);
    w.wait(&lease(&w), |_| true);

    depose(&w, &daemon);
    w.delete("ConfigMap/a");
    daemon.term().ok();
    assert_eq!((w.get("ConfigMap/a"), &*holder(&w)), (None, "someone"));
}

#[test]
fn the_first_process_chooses_the_namespace_for_all_until_that_is_gone() {
    let (w, _) = world();
    let own = format!("{}-own", w.name);
    w.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": own}}));
    let noted = || w.record("repoconfig")["metadata"]["annotations"]["towline.dev/lease-namespace"].clone();
    let daemon = Daemon::start(w.sourced(&["run"]).env("KUBECONFIG", kubeconfig_in(&w, &own)));
    w.wait_condition("repoconfig", "Ready", "True");
    w.delete(&w.record_id("repoconfig"));
    w.wait_condition("repoconfig", "Ready", "True");
    assert_eq!(noted(), own);
    w.sync().exits(1).says(&[&format!("holds the Lease {own}/towline-")]);

    // As if the record had been deleted, and another process had been the first to write it again.
    let elsewhere = json!({"metadata": {"annotations": {"towline.dev/lease-namespace": "no-such-namespace"}}});
    w.patch(&w.record_id("repoconfig"), elsewhere.clone());
    daemon.wait_log(&["no longer leading", "no-such-namespace"]);
    wait_for("the note to be replaced", || noted() == own);
    daemon.term().ok();

    w.patch(&w.record_id("repoconfig"), elsewhere);
    Run::of(w.sourced(&["sync"]).env("KUBECONFIG", kubeconfig_in(&w, "nor-this"))).ok();
    assert_eq!(noted(), "default");
}

#[test]
fn replicas_share_the_repo_configs_and_take_over_each_others() {
    let (w, names) = (World::new(), ["a", "b", "c", "d"]);
    let mut config = String::new();
    for name in names {
        w.repo.write(&format!("{name}.yaml"), manifest_sync(name, name));
        w.repo.write(&format!("{name}/map.yaml"), config_map(name, "1"));
        config += &World::repo_config(&format!("$NAME-{name}"), json!({"globs": [format!("{name}.yaml")]}));
    }
    w.repo.commit();
    w.write("config.yaml", &config);
    let led = |replica: &Replica| {
        let page = replica.daemon.get("/metrics").1;
        page.lines()
            .filter(|line| line.starts_with("towline_leader{") && !line.ends_with(" 0") && !line.ends_with(" 0.0"))
            .count()
    };
    let first = replica(&w);
    wait_for("every object", || w.config_maps() == names);
    let second = replica(&w);
    wait_for("two each", || [led(&first), led(&second)] == [2, 2]);
    assert_eq!(first.daemon.logs().matches("handing over").count(), 2);

    let change_all = |value: &str| {
        for name in names {
            w.repo.write(&format!("{name}/map.yaml"), config_map(name, value));
        }
        w.repo.commit();
        second.daemon.hup();
        for name in names {
            w.wait(&format!("ConfigMap/{name}"), |it| it["data"]["value"] == value);
        }
    };
    change_all("2");
    let written = |replica: &Replica| replica.writes(&w).iter().filter(|it| it.resource == "configmaps").count();
    assert_eq!([written(&first), written(&second)], [4 + 2, 2]);
    first.daemon.term().ok();
    change_all("3");
    assert!(!second.daemon.logs().contains("handing over"));
}
