//! What was applied is repaired at that version while a newer one waits, across restarts too.

use crate::harness::*;
use crate::objects::*;

const APP: &str = "manifestsync.app";
const AFTER_DB: &str = "  dependsOn: [ManifestSync/db]\n";

fn wait_value(w: &World, name: &str, value: &str) {
    w.wait(&format!("ConfigMap/{name}"), |object| object["data"]["value"] == value);
}

fn secret(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"key": value}})
}

/// `app` depends on `db`, and both were Ready. Now `db` is not.
fn with_unready_dependency(app: &[Value]) -> (World, Daemon) {
    let w = World::new();
    w.repo.write("db.yaml", manifest_sync("db", "db")).write("db/db.yaml", file(&[workload("db")]));
    w.repo.write("app.yaml", manifest_sync("app", "app") + AFTER_DB).write("app/all.yaml", file(app));
    let (revision, daemon) = (w.repo.commit(), w.daemon());
    set_rolled_out(&w, "db", true);
    w.wait_ready(&revision);
    set_rolled_out(&w, "db", false);
    w.wait_condition("manifestsync.db", "Ready", "False");
    (w, daemon)
}

#[test]
fn with_git_unchanged_a_restart_repairs_behind_an_unready_dependency() {
    let (w, daemon) = with_unready_dependency(&[settings("a", "1"), settings("b", "1")]);
    daemon.term().ok();
    w.patch("ConfigMap/b", json!({"data": {"value": "edited"}}));
    let _daemon = w.daemon();
    wait_value(&w, "b", "1");
    w.delete("ConfigMap/a");
    wait_value(&w, "a", "1");
    w.wait_condition(APP, "Ready", "True");
}

#[test]
fn a_waiting_document_is_repaired_at_its_old_version_after_a_restart_with_no_work_folder() {
    let (w, daemon) = with_unready_dependency(&[settings("a", "1"), settings("leaving", "1"), secret("b25l")]);
    w.repo.write("app/all.yaml", file(&[settings("a", "2"), settings("new", "2"), secret("dHdv")]));
    let revision = push(&w, &daemon);
    wait_says(&w, APP, "waits for ManifestSync/db");
    w.delete("ConfigMap/leaving");
    wait_value(&w, "leaving", "1");
    daemon.term().ok();

    std::fs::remove_dir_all(w.work_dir()).unwrap();
    w.delete("ConfigMap/a");
    w.delete("Secret/s");
    let _daemon = w.daemon();
    wait_value(&w, "a", "1");
    assert_eq!(w.wait("Secret/s", |_| true)["data"]["key"], "b25l");
    assert_eq!(w.config_maps(), ["a", "leaving"]);

    set_rolled_out(&w, "db", true);
    w.wait_ready(&revision);
    assert_eq!((w.config_maps(), w.field("Secret/s", "/data/key")), (vec!["a".into(), "new".into()], json!("dHdv")));
}

#[test]
fn an_earlier_artifact_and_earlier_copies_are_repaired_after_a_restart() {
    use crate::source_kinds::{push_artifact, secret};
    let (w, daemon) = with_unready_dependency(&[settings("a", "0")]);
    let registry = Registry::new();
    push_artifact(&w, &registry, "1.0.0");
    w.apply(secret(json!({"username": "me", "password": "hunter2"})));
    let source = json!({"url": format!("oci://{}/app?semver=*", registry.host), "secretRef": {"name": "login"}});
    w.repo.write("app.yaml", manifest_sync("app", "app") + AFTER_DB + &format!("  sourceRepo: {source}\n"));
    w.repo.write("b.yaml", manifest_sync("b", ".") + AFTER_DB + "  sourceCopies: [{from: 'b/**', to: .}]\n");
    w.repo.write("b/b.yaml", config_map("b", "1"));
    set_rolled_out(&w, "db", true);
    w.wait_ready(&push(&w, &daemon));
    set_rolled_out(&w, "db", false);
    w.wait_condition("manifestsync.db", "Ready", "False");
    daemon.term().ok();

    push_artifact(&w, &registry, "2.0.0");
    w.repo.write("b/b.yaml", config_map("b", "2")).commit();
    w.delete("ConfigMap/a");
    w.delete("ConfigMap/b");
    let _daemon = w.daemon();
    wait_value(&w, "a", "1.0.0");
    wait_value(&w, "b", "1");
}

#[test]
fn a_version_that_git_has_lost_is_named_and_nothing_is_guessed() {
    let (w, daemon) = with_unready_dependency(&[settings("a", "1")]);
    daemon.term().ok();
    w.repo.write("app/all.yaml", file(&[settings("a", "2")])).force_push();
    for args in [&["reflog", "expire", "--expire=now", "--all"][..], &["gc", "--prune=now"]] {
        Run::of(command("git").arg("-C").arg(&w.repo.bare).args(args)).ok();
    }
    std::fs::remove_dir_all(w.work_dir()).unwrap();
    let _daemon = w.daemon();
    wait_says(&w, APP, "drift is not repaired meanwhile");
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "1");
}

#[test]
fn each_wave_is_repaired_at_the_version_that_it_has_reached() {
    let in_wave = |object, wave| with_annotation(object, "towline.dev/wave", wave);
    let version = |value: &str| {
        let second = with_annotation(in_wave(workload("second"), "1"), "version", value);
        file(&[
            workload("first"),
            second,
            in_wave(settings("middle", value), "1"),
            in_wave(settings("last", value), "2"),
        ])
    };
    let w = World::new();
    w.repo.write("app.yaml", manifest_sync("app", "app")).write("app/all.yaml", version("1"));
    let (revision, daemon) = (w.repo.commit(), w.daemon());
    set_rolled_out(&w, "first", true);
    set_rolled_out(&w, "second", true);
    w.wait_ready(&revision);
    w.repo.write("app/all.yaml", version("2"));
    push(&w, &daemon);
    wait_value(&w, "middle", "2");
    daemon.kill();

    set_rolled_out(&w, "first", false);
    w.delete("ConfigMap/middle");
    w.delete("ConfigMap/last");
    let _daemon = w.daemon();
    assert_eq!(
        ["middle", "last"].map(|name| w.wait(&format!("ConfigMap/{name}"), |_| true)["data"]["value"].clone()),
        ["2", "1"]
    );
}

#[test]
fn an_object_whose_new_version_is_refused_is_repaired_at_the_old_one() {
    let service = |port: u16| file(&[object("v1", "Service", "s", json!({"ports": [{"port": port}]}))]);
    let w = World::new();
    w.repo.write("app.yaml", manifest_sync("app", "app")).write("app/s.yaml", service(80)).commit();
    w.sync().ok();
    w.repo.write("app/s.yaml", service(0)).commit();
    w.sync().exits(1);
    w.delete("Service/s");
    w.sync().exits(1);
    assert_eq!(w.field("Service/s", "/spec/ports/0/port"), 80);
}

#[test]
fn an_old_version_is_not_repaired_over_an_object_that_another_repo_config_now_has() {
    // A document that pins images is not rendered at all until its dependency is Ready.
    let pins = "  imageRegistries: ['127.0.0.1:1']\n  imageTagsToPin: [{tags: [latest], strategy: mutableTag}]\n";
    let w = World::new();
    w.repo.write("db.yaml", manifest_sync("db", "db")).write("db/db.yaml", config_map("db", "1"));
    w.repo.write("app.yaml", manifest_sync("app", "app") + AFTER_DB + pins);
    w.repo.write("app/a.yaml", config_map("a", "1")).write("app/x.yaml", config_map("x", "ours")).commit();
    w.sync().ok();
    w.repo.write("db/bad.yaml", file(&[refused("s")])).remove("app/x.yaml").commit();
    w.sync().exits(1);
    w.delete("ConfigMap/x");

    let other = World::new();
    other.repo.write("sync.yaml", manifest_sync("web", "app").replace("$NAME", &w.name));
    other.repo.write("app/x.yaml", config_map("x", "theirs")).commit();
    other.sync().ok();
    w.sync().exits(1);
    w.repo.remove("db/bad.yaml").commit();
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/x", "/data/value"), "theirs");
}
