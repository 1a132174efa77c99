//! OCI artifacts, ranges of tags, copies, submodules, mappings, and logins that are in Secrets.

use std::fs;

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::sshd::Sshd;
use crate::harness::*;

pub fn secret(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data})
}

fn set_source(w: &World, path: &str, field: &str, value: Value) -> String {
    w.repo.write("sync.yaml", manifest_sync("web", path) + &format!("  {field}: {value}\n")).commit()
}

/// Gives the digest.
pub fn push_artifact(w: &World, registry: &Registry, tag: &str) -> String {
    w.write("artifact/app/a.yaml", &config_map("a", tag));
    let mut flux = command(tool("flux"));
    flux.args(["push", "artifact", &format!("oci://{}/app:{tag}", registry.host), "--path=artifact"]);
    Run::of(flux.args(["--source=test", "--revision=test"]).current_dir(w.file("")).env("HOME", w.file(""))).ok();
    registry.digest(&format!("app:{tag}")).unwrap()
}

#[test]
fn an_artifact_that_flux_pushed_is_followed_by_tag_digest_and_range() {
    let (w, registry) = (world(), Registry::new());
    let url = format!("oci://{}/app", registry.host);
    let first = push_artifact(&w, &registry, "1.0.0");
    push_artifact(&w, &registry, "1.1.0");
    set_source(&w, "app", "sourceRepo", json!({"url": format!("{url}?semver=>=1.0 <2")}));
    let daemon = w.daemon();
    wait_value(&w, "1.1.0");
    let newest = push_artifact(&w, &registry, "1.2.0");
    daemon.hup();
    wait_value(&w, "1.2.0");
    w.wait(&w.record_id("manifestsync.web"), |record| record["status"]["revision"] == newest);
    for (source, value) in [
        (json!({"url": format!("{url}@{first}")}), "1.0.0"),
        (json!({"url": format!("{url}?semver=*"), "semverFilter": r"^1\.1"}), "1.1.0"),
        (json!({"url": format!("{url}:1.2.0")}), "1.2.0"),
    ] {
        set_source(&w, "app", "sourceRepo", source);
        daemon.hup();
        wait_value(&w, value);
    }
}

#[test]
fn a_mapped_chart_in_a_registry_is_a_source() {
    let (w, registry) = (world(), Registry::new());
    let charts = crate::chart_repositories::push(&w, &registry, "1.0.0");
    w.configure(json!({"repoMappings": [{"input": "oci://127.0.0.1:1/*", "output": format!("{charts}/*")}]}));
    let layer = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
    set_source(&w, ".", "sourceRepo", json!({"url": "oci://127.0.0.1:1/db:1.0.0", "layerMediaType": layer}));
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/db-db", "/data/version"), "1.0.0");
}

#[test]
fn a_login_in_a_secret_is_watched_and_serves_no_other_document() {
    let (w, registry) = (world(), Registry::new());
    push_artifact(&w, &registry, "latest");
    registry.require_login("me:hunter2");
    let url = format!("oci://{}/app", registry.host);
    w.apply(secret(json!({".dockerconfigjson": registry.docker_config("me:wrong")})));
    set_source(&w, "app", "sourceRepo", json!({"url": url, "secretRef": {"name": "login"}}));
    let daemon = w.daemon();
    let wait_says = |name: &str, text: &str| {
        w.wait(&w.record_id(name), |record| record["status"].to_string().contains(text));
    };
    wait_says("manifestsync.web", "refused the login in the Secret");
    w.apply(secret(json!({".dockerconfigjson": registry.docker_config("me:hunter2")})));
    wait_value(&w, "latest");
    w.repo.write("other.yaml", manifest_sync("other", "app") + &format!("  sourceRepo: {{url: '{url}'}}\n")).commit();
    daemon.hup();
    wait_says("manifestsync.other", "refused anonymous access");
}

#[test]
fn a_range_chooses_a_git_tag_over_every_transport() {
    let (w, other, sshd) = (world(), Repo::new("other"), Sshd::new());
    for tag in ["v1.9.0", "v1.10.0", "v2.0.0", "v3.0.0", "v3.1.0-rc.1", "4"] {
        commit(&other, tag);
        other.git(&["tag", "--annotate", "--message", tag, tag]);
    }
    other.git(&["push", other.bare.to_str().unwrap(), "--tags"]);
    let local = format!("file://{}", other.bare.display());
    let mapping = json!({"input": "https://127.0.0.1:1/a?ref=*", "output": local});
    w.configure(json!({"readRepos": [local], "repoMappings": [mapping]}));
    let key = fs::read_to_string(sshd.key("client")).unwrap();
    w.apply(secret(json!({"identity": key, "known_hosts": sshd.known_as("ecdsa")})));
    for (source, value) in [
        (json!({"url": format!("{}?semver=^1", other.url)}), "v1.10.0"),
        (json!({"url": "https://127.0.0.1:1/a.git?semver=2.x"}), "v2.0.0"),
        (json!({"url": format!("{}?semver=*", sshd.url(&other.bare)), "secretRef": {"name": "login"}}), "v3.0.0"),
    ] {
        set_source(&w, "app", "sourceRepo", source);
        w.sync().ok();
        assert_value(&w, value);
    }
    set_source(&w, "app", "sourceRepo", json!({"url": format!("{}?semver=^7", other.url)}));
    w.sync().exits(1).says(&["has no version that matches `^7`", "v3.0.0"]);
}

#[test]
fn copies_follow_both_repositories_and_a_commit_beside_them_applies_nothing() {
    let (w, other) = (world(), Repo::new("other"));
    other.write("far/b.yaml", config_map("b", "1")).commit();
    let far = json!({"sourceRepo": {"url": other.url}, "from": "far/**", "to": "all/"});
    let head = set_source(&w, "all", "sourceCopies", json!([{"from": "app/**", "to": "all/"}, far]));
    let daemon = w.daemon();
    w.wait_ready(&head);
    assert_eq!(w.config_maps(), ["a", "b"]);
    let applied = || w.writes().iter().filter(|request| request.resource == "configmaps").count();
    let before = applied();
    let head = w.repo.write("README.md", "Hello").commit();
    daemon.hup();
    w.wait_ready(&head);
    assert_eq!(applied(), before);
    other.write("far/a.yaml", config_map("a", "far")).remove("far/b.yaml").commit();
    daemon.hup();
    wait_value(&w, "far");
    w.wait_gone("ConfigMap/b");
}

#[test]
fn only_a_submodule_that_is_read_is_fetched() {
    let (w, other) = (world(), Repo::new("other"));
    let pinned = other.write("b.yaml", config_map("b", "pinned")).commit();
    other.write("b.yaml", config_map("b", "later")).commit();
    let section = |path: &str, url: &str| format!("[submodule \"{path}\"]\n\tpath = {path}\n\turl = {url}\n");
    w.repo.write(".gitmodules", section("app/vendor", &other.url) + &section("unread", "../missing.git")).commit();
    for path in ["app/vendor", "unread"] {
        fs::create_dir(w.repo.tree.join(path)).unwrap();
        w.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{pinned},{path}")]);
    }
    w.repo.commit();
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/b", "/data/value"), "pinned");
    w.repo.write("more.yaml", manifest_sync("more", "unread")).commit();
    let missing = w.repo.url.replace(&format!("{}.git", w.name), "missing.git");
    w.sync().exits(1).says(&["the submodule unread", &missing]);
}
