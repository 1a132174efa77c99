//! `towline run`: what starts a pass, reloading, logs, probes and shutdown.

use std::fs;
use std::os::unix::fs::symlink;

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::*;

/// The RepoConfig of any world, to put in another's config.
fn config_of(w: &World, mut spec: Value) -> String {
    spec["repo"] = w.repo.url.clone().into();
    World::repo_config(&w.name, spec)
}

/// The value `1` on `main`, and `next` on the branch of that name.
fn world_with_two_branches() -> World {
    let w = world();
    w.repo.git(&["checkout", "-b", "next"]);
    commit(&w.repo, "next");
    w.repo.git(&["checkout", "main"]);
    w
}

fn config_for(branch: &str) -> String {
    World::repo_config("$NAME", json!({"repo": format!("$REPO?ref={branch}")}))
}

#[test]
fn each_repo_config_polls_at_its_own_interval_and_sighup_fetches_now() {
    let (slow, fast) = (world(), world());
    slow.write("config.yaml", &(config_of(&slow, json!({})) + &config_of(&fast, json!({"interval": "50ms"}))));
    let daemon = slow.daemon();
    wait_value(&slow, "1");
    wait_value(&fast, "1");

    commit(&slow.repo, "2");
    commit(&fast.repo, "2");
    wait_value(&fast, "2");
    fast.repo.wait_polls(5);
    assert_value(&slow, "1");
    daemon.hup();
    wait_value(&slow, "2");
}

#[test]
fn signals_during_a_pass_cause_exactly_one_more() {
    let (w, clock) = (world(), world());
    w.write("config.yaml", &(config_of(&w, json!({})) + &config_of(&clock, json!({"interval": "50ms"}))));
    let daemon = w.daemon();
    w.wait_condition("manifestsync.web", "Ready", "True");
    clock.repo.wait_polls(3);

    let (before, stall) = (w.repo.polls(), w.repo.stall());
    daemon.hup();
    wait_for("a pass to start", || w.repo.polls() > before);
    for _ in 0..4 {
        daemon.hup();
        clock.repo.wait_polls(2);
    }
    drop(stall);
    wait_for("one more pass", || w.repo.polls() > before + 1);
    clock.repo.wait_polls(10);
    assert_eq!(w.repo.polls(), before + 2);
}

#[test]
fn sigterm_and_sigint_exit_0_and_a_restart_changes_no_object() {
    let w = world();
    let mut versions = Vec::new();
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let revision = w.repo.commit();
        let daemon = w.daemon();
        w.wait_ready(&revision);
        daemon.signal(signal);
        daemon.wait().ok();
        versions.push(w.object("ConfigMap/a"));
    }
    assert_eq!(versions[0], versions[1]);
}

#[test]
fn a_changed_config_takes_effect_and_a_broken_one_leaves_the_last_good_one() {
    let w = world_with_two_branches();
    w.write("config.yaml", &config_for("main"));
    let daemon = w.daemon();
    wait_value(&w, "1");

    w.write("config.yaml", &config_for("next").replace("spec:", "sepc:"));
    daemon.wait_log(&["config.yaml:6", "sepc"]);
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    assert_eq!(daemon.get("/readyz").0, 200);

    w.write("config.yaml", &config_for("next"));
    wait_value(&w, "next");
}

#[test]
fn a_mounted_config_map_reloads_on_each_symlink_swap() {
    let w = world_with_two_branches();
    // As the kubelet does it: the file is a link through `..data`, and only that link is replaced.
    let swap = |version: &str, branch| {
        w.write(&format!("mount/{version}/config.yaml"), &config_for(branch));
        let old = fs::canonicalize(w.file("mount/..data"));
        symlink(version, w.file("mount/..data_tmp")).unwrap();
        fs::rename(w.file("mount/..data_tmp"), w.file("mount/..data")).unwrap();
        if let Ok(old) = old {
            fs::remove_dir_all(old).unwrap();
        }
    };
    swap("..0", "main");
    symlink("..data/config.yaml", w.file("mount/config.yaml")).unwrap();
    for path in ["mount/config.yaml", "mount"] {
        let daemon = Daemon::start(&mut w.command(&["run", "--config", path, "--interval", "1h"]));
        wait_value(&w, "1");
        for (version, branch, value) in [("..1", "next", "next"), ("..2", "main", "1")] {
            swap(version, branch);
            wait_value(&w, value);
        }
        daemon.term().ok();
        w.delete("ConfigMap/a");
    }
}

#[test]
fn an_added_repo_config_starts_and_a_removed_one_stops_and_leaves_its_objects() {
    let (old, new) = (world(), world());
    old.write("config.yaml", &config_of(&old, json!({})));
    let _daemon = old.daemon_with(&["--interval", "50ms"]);
    wait_value(&old, "1");

    old.write("config.yaml", &config_of(&new, json!({})));
    wait_value(&new, "1");
    new.repo.wait_polls(3);
    let polls = old.repo.polls();
    new.repo.wait_polls(10);
    assert_eq!(old.repo.polls(), polls);
    assert_value(&old, "1");
}

#[test]
fn a_failing_and_a_hanging_repository_hold_up_neither_the_others_nor_readiness() {
    let (failing, hanging, w) = (world(), world(), world());
    failing.repo.set_outage(true);
    let _stall = hanging.repo.stall();
    w.write("config.yaml", &[&failing, &hanging, &w].map(|w| config_of(w, json!({}))).concat());
    let daemon = w.daemon();
    wait_value(&w, "1");
    failing.wait_condition("repoconfig", "Ready", "False");
    daemon.wait_log(&[&failing.name, "503"]);
    assert_eq!([daemon.get("/healthz").0, daemon.get("/readyz").0], [200, 200]);

    failing.repo.set_outage(false);
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    wait_value(&failing, "1");
}

#[test]
fn a_commit_to_a_source_repo_alone_is_followed() {
    let (w, source) = (World::new(), Repo::new("source"));
    commit(&source, "1");
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &format!("  sourceRepo: {{url: '{}'}}\n", source.url));
    w.repo.commit();
    let _daemon = w.daemon_with(&["--interval", "100ms"]);
    wait_value(&w, "1");
    commit(&source, "2");
    wait_value(&w, "2");
}

#[test]
fn a_folder_is_watched_with_the_subfolders_that_appear_in_it() {
    let w = world();
    let folder = w.repo.tree.to_str().unwrap();
    let _daemon = Daemon::start(&mut w.command(&["run", "--dir", folder, "--name", &w.name, "--interval", "1h"]));
    wait_value(&w, "1");
    w.repo.write("app/a.yaml", config_map("a", "2"));
    wait_value(&w, "2");
    for value in ["new", "edited"] {
        w.repo.write("app/new/b.yaml", config_map("b", value));
        w.wait("ConfigMap/b", |object| object["data"]["value"] == value);
    }
}

#[test]
fn json_logs_are_one_object_a_line_on_stderr() {
    let w = world();
    w.repo.write("bad.yaml", manifest_sync("bad", "nowhere")).commit();
    let daemon = w.daemon_with(&["--log-format", "json"]);
    wait_value(&w, "1");
    daemon.wait_log(&[&w.name, "nowhere"]);
    let run = daemon.term().ok();
    assert_eq!(run.stdout, "");
    for line in run.stderr.lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
        assert!(entry["timestamp"].is_string() && entry["level"].is_string(), "{line}");
    }
}

#[test]
fn at_rest_nothing_is_logged_or_written() {
    let w = world();
    let revision = w.repo.commit();
    let daemon = Daemon::start(w.sourced(&["run", "--interval", "50ms"]).env_remove("RUST_LOG"));
    w.wait_ready(&revision);
    w.repo.wait_polls(5);
    let (logs, writes) = (daemon.logs(), w.writes().len());
    assert_contains(&logs, &[&revision[..7]]);
    w.repo.wait_polls(15);
    assert_eq!(daemon.logs(), logs);
    assert_eq!(w.writes().len(), writes, "{:#?}", &w.writes()[writes..]);
}

#[test]
fn the_daemon_is_alive_without_its_cluster_and_ready_once_it_is_reached() {
    let w = World::on(&Cluster::new());
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    commit(&w.repo, "1");
    w.cluster.stop();
    let daemon = w.daemon();
    assert_eq!([daemon.get("/healthz").0, daemon.get("/readyz").0], [200, 503]);

    w.cluster.restart();
    daemon.hup();
    wait_for("readiness", || daemon.get("/readyz").0 == 200);
    wait_value(&w, "1");
}

#[test]
fn a_document_that_turns_invalid_runs_on_as_it_was_and_is_frozen_after_a_restart() {
    let w = world();
    let daemon = w.daemon();
    wait_value(&w, "1");

    let valid = manifest_sync("web", "app");
    w.repo.write("sync.yaml", valid.replace("sourcePath", "sourcePth"));
    commit(&w.repo, "2");
    daemon.hup();
    daemon.wait_log(&["sync.yaml:6", "sourcePath"]);
    wait_value(&w, "2");
    daemon.term().ok();

    let revision = commit(&w.repo, "3");
    let daemon = w.daemon();
    w.wait_revision(&revision);
    assert_value(&w, "2");

    w.repo.write("sync.yaml", valid).commit();
    daemon.hup();
    wait_value(&w, "3");
}

#[test]
fn a_file_that_held_a_document_is_not_passed_over_when_it_turns_to_garbage() {
    let w = world();
    let daemon = w.daemon();
    w.wait_condition("manifestsync.web", "Synced", "True");
    w.repo.write("sync.yaml", "{[ garbage\n").commit();
    daemon.hup();
    w.wait(&w.record_id("repoconfig"), |record| record["status"].to_string().contains("sync.yaml:"));
    assert_value(&w, "1");
}
