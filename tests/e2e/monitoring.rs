//! Metrics and alert rules, with Prometheus's own checker.

use std::collections::BTreeSet;

use crate::contract::{assert_snapshot, lines};
use crate::git::{commit, world};
use crate::harness::github::{APP_ID, GitHub, KEYS};
use crate::harness::*;

const RULES: &str = include_str!("../../config/alerts.yaml");
const CASES: &str = include_str!("../alerts.yaml");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// The value of the first series of `towline_{name}` that has every one of `labels`.
pub fn metric(daemon: &Daemon, name: &str, labels: &[&str]) -> Option<f64> {
    let (page, name) = (daemon.get("/metrics").1, format!("towline_{name}"));
    let is_it = |line: &&str| line.split(['{', ' ']).next() == Some(&name) && labels.iter().all(|l| line.contains(l));
    Some(page.lines().find(is_it)?.rsplit(' ').next()?.parse().unwrap())
}

#[track_caller]
fn wait_metric(daemon: &Daemon, name: &str, labels: &[&str], value: Option<f64>) {
    wait_for(&format!("{name} {labels:?} to be {value:?}"), || match metric(daemon, name, labels) {
        seen if seen == value => Ok(()),
        seen => Err(format!("it is {seen:?}")),
    });
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("towline_")).map(|name| name.trim_end_matches("_bucket")).collect()
}

#[test]
fn every_alert_is_sound_tested_and_explained() {
    let promtool = |args| Run::of(command(tool("promtool")).args(args).current_dir(env!("CARGO_MANIFEST_DIR"))).ok();
    promtool(["check", "rules", "config/alerts.yaml"]).says(&["SUCCESS"]);
    promtool(["test", "rules", "tests/alerts.yaml"]).says(&["SUCCESS"]);
    let rules: Value = serde_saphyr::from_str(RULES).unwrap();
    for alert in rules["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| rule["alert"].as_str().unwrap()) {
        // Only a case that expects it to fire takes several lines.
        assert_contains(CASES, &[&format!("- alertname: {alert}\n")]);
        assert_contains(MANUAL, &[&format!("| `{alert}` |")]);
    }
}

#[test]
fn promtool_accepts_the_metrics_which_are_those_of_the_manual_and_the_rules() {
    let (w, github, dest) = (World::new(), GitHub::new(), Repo::new("hydrated"));
    dest.write("README.md", "Rendered by towline.").commit();
    let app = json!({"appID": APP_ID, "privateKey": w.write("app.pem", &KEYS[0].private)});
    let (repo, dest_url) = (github.host("acme/fleet", &w.repo), github.host("acme/hydrated", &dest));
    w.configure(json!({"repo": repo, "gitHubAppConfig": app, "writeRepos": [dest_url]}));
    let fields = "  destRepo: {org: acme, repo: hydrated, branch: main}\n  destPath: web\n";
    w.repo.write("waiting.yaml", manifest_sync("waiting", "app") + "  manual: true\n");
    w.repo.write("held.yaml", manifest_sync("held", "held")).write("held/b.yaml", config_map("b", "1"));
    commit(w.repo.write("sync.yaml", manifest_sync("web", "app") + fields), "1");
    let daemon = w.daemon();
    w.wait_condition("manifestsync.held", "Ready", "True");
    w.repo.write("held/b.yaml", "# Nothing.\n").commit();
    daemon.hup();
    wait_metric(&daemon, "document_held_deletions", &["manifestsync.held"], Some(1.0));
    let left = wait_for("a quota", || metric(&daemon, "github_rate_limit_remaining", &[r#"owner="acme""#, "core"]));
    assert!((4900.0..5000.0).contains(&left), "{left}");
    wait_for("the documents to be counted", || metric(&daemon, "rollout", &[]));

    let page = daemon.get("/metrics").1;
    let input = std::fs::File::open(w.write("metrics.txt", &page)).unwrap();
    assert_eq!(Run::of(command(tool("promtool")).args(["check", "metrics"]).stdin(input)).ok().text(), "");
    let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
    let shape = |sample: &&str| sample.rsplit_once(' ').unwrap().0.split('"').step_by(2).collect::<String>();
    let types = page.lines().filter(|line| line.starts_with("# TYPE")).map(String::from);
    assert_snapshot("metrics.txt", &lines(samples.iter().map(shape).chain(types)));
    let samples = samples.join("\n");
    let mut exported = names(&samples);
    exported.retain(|name| !name.ends_with("_sum") && !name.ends_with("_count"));
    assert_eq!(exported, names(MANUAL));
    assert!(names(RULES).is_subset(&exported), "{:?}", names(RULES).difference(&exported));
}

#[test]
fn metrics_follow_a_repo_config_from_its_first_commit_to_its_removal() {
    let w = world();
    w.configure(json!({}));
    let daemon = w.daemon();
    let (now, reaches) =
        (|name| metric(&daemon, name, &[]).unwrap(), |name, n| wait_metric(&daemon, name, &[], Some(n)));
    let documents = |state, count| wait_metric(&daemon, "documents", &["ManifestSync", state], Some(count));
    reaches("ready", 1.0);
    documents("\"ready", 1.0);
    let quiet = ["fetch_failures_total", "apply_failures_total", "drift_repairs_total", "held_deletions"];
    assert_eq!(quiet.map(now), [0.0; 4]);
    assert_eq!(["leader", "fetch_duration_seconds_count", "apply_duration_seconds_count"].map(now), [1.0; 3]);
    assert_eq!(["fetch_interval_seconds", "commit_to_applied_seconds_count"].map(now), [3600.0, 0.0]);

    w.delete("ConfigMap/a");
    reaches("drift_repairs_total", 1.0);

    // A commit that says that it is decades old came no earlier than the last fetch.
    w.repo
        .write("app/data.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: $NAME-data}}")
        .git(&["add", "-A"]);
    let (tree, parent) = (w.repo.git(&["write-tree"]), w.repo.git(&["rev-parse", "HEAD"]));
    let who = "A <a@example.com> 1000000000 +0000";
    let old = w.write("commit", &format!("tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\nOld\n"));
    w.repo.reset(&w.repo.git(&["hash-object", "-t", "commit", "-w", old.to_str().unwrap()]));
    daemon.hup();
    reaches("commit_to_applied_seconds_count", 1.0);
    assert!((0.001..PATIENCE.as_secs_f64()).contains(&now("commit_to_applied_seconds_sum")));

    w.repo.remove("app/data.yaml").commit();
    daemon.hup();
    reaches("held_deletions", 1.0);
    w.repo.write("app/bad.yaml", config_map("bad", "1") + "  not a key: x\n").commit();
    daemon.hup();
    documents("failed", 1.0);
    documents("\"ready", 0.0);
    reaches("ready", 0.0);
    assert!(now("apply_failures_total") >= 1.0);

    let fetched = now("last_successful_fetch_timestamp_seconds");
    assert!((jiff::Timestamp::now().as_second() as f64 - fetched).abs() < PATIENCE.as_secs_f64());
    w.repo.set_outage(true);
    daemon.hup();
    wait_for("a failed fetch", || now("fetch_failures_total") >= 1.0);
    assert_eq!(now("last_successful_fetch_timestamp_seconds"), fetched);

    w.write("config.yaml", "kind: [");
    reaches("config_last_reload_successful", 0.0);
    w.write("config.yaml", &World::repo_config("other-$NAME", json!({})));
    reaches("config_last_reload_successful", 1.0);
    wait_for("its series to go", || !daemon.get("/metrics").1.contains(&format!("\"{}\"", w.name)));
    wait_metric(&daemon, "last_successful_fetch_timestamp_seconds", &["other-"], Some(0.0));
}
