//! OCI artifacts, ranges of tags, copies, submodules, mappings, and logins that are in Secrets.

use std::{fs, io::Write};

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::git_http::{Response, Server, backend};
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
    let digest = push_artifact(&w, &registry, "latest");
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
    w.wait(&w.record_id("manifestsync.web"), |record| record["status"]["revision"] == digest);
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
    let is_of_copies = |revision: &Value| revision.as_str().is_some_and(|it| it.starts_with("dir-"));
    w.wait(&w.record_id("manifestsync.web"), |record| is_of_copies(&record["status"]["revision"]));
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

/// One entry of a `.tar.gz`, full of zeros. Several can be joined.
fn packed(path: &str, link: Option<&str>, size: usize) -> Vec<u8> {
    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    if let Some(target) = link {
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_link_name(target).unwrap();
    }
    header.set_size(size as u64);
    header.set_cksum();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(header.as_bytes()).unwrap();
    encoder.write_all(&vec![0; size]).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_refused_artifact_fails_only_its_document_and_is_downloaded_once() {
    let (w, registry) = (world(), Registry::new());
    push_artifact(&w, &registry, "latest");
    let url = format!("oci://{}/app", registry.host);
    let copies = json!([{"sourceRepo": {"url": url}, "from": "app", "to": "in/"}, {"from": "far", "to": "."}]);
    w.repo.write("copy.yaml", manifest_sync("copy", "far") + &format!("  sourceCopies: {copies}\n"));
    w.repo.write("far/b.yaml", config_map("b", "1")).write("own/c.yaml", config_map("c", "1"));
    w.repo.write("own.yaml", manifest_sync("own", "own"));
    let head = set_source(&w, "app", "sourceRepo", json!({"url": url}));
    let daemon = w.daemon();
    w.wait_ready(&head);
    let count = |part: &str| registry.requests().iter().filter(|request| request.path.contains(part)).count();
    let wait_says = |name: &str, words: [&str; 2]| {
        w.wait(&w.record_id(name), |record| words.iter().all(|it| record["status"].to_string().contains(it)));
    };
    let downloads = count("/blobs/");
    for (layer, size, why) in [
        (packed("../a", None, 0), None, "its path ../a leads outside"),
        (packed("a", None, 0), Some(65 << 20), "64 MiB"),
        // It would unpack to 4 GiB.
        (packed("a", None, 1 << 20).repeat(4096), None, "128 MiB"),
        (packed("app/a", Some("../../a"), 0), None, "its symlink app/a points outside"),
    ] {
        registry.push_layer("app:latest", &layer, size.unwrap_or(layer.len()));
        daemon.hup();
        wait_says("manifestsync.web", ["sync.yaml:8:", why]);
        wait_says("manifestsync.copy", ["copy.yaml:8:", why]);
    }
    let head = w.repo.write("own/c.yaml", config_map("c", "2")).commit();
    daemon.hup();
    w.wait("ConfigMap/c", |object| object["data"]["value"] == "2");
    assert!(w.wait_revision(&head)["status"]["errors"][0].is_null());
    assert_eq!(count("/blobs/"), downloads + 3);
    assert_eq!(w.config_maps(), ["a", "b", "c"]);
    push_artifact(&w, &registry, "latest");
    daemon.hup();
    w.wait_condition("manifestsync.web", "Synced", "True");
    daemon.term().ok().never_says("cannot fetch");
}

#[test]
fn a_secret_signs_in_to_git_over_plain_http_only_where_the_config_allows() {
    let (w, other) = (world(), Repo::new("other"));
    let root = other.served();
    let server = Server::http(move |request| {
        let is_bearer = request.header("authorization") == Some("Bearer hunter3");
        let is_let_in = is_bearer || request.login().as_deref() == Some("me:hunter2");
        if is_let_in { backend(&root, &request) } else { Response::new(401, "") }
    });
    let url = format!("http://127.0.0.1:{}/other.git", server.port);
    set_source(&w, "app", "sourceRepo", json!({"url": url, "secretRef": {"name": "login"}}));
    commit(&other, "basic");
    w.apply(secret(json!({"username": "me", "password": "hunter2"})));
    w.sync().exits(1).says(&["sync.yaml:", "without TLS", "readRepos"]).never_says("hunter2");
    w.configure(json!({"readRepos": [url]}));
    w.sync().ok();
    assert_value(&w, "basic");

    let use_secret = |name: &str, data: Value| {
        let mut object = secret(data);
        object["metadata"]["name"] = name.into();
        w.apply(object);
        set_source(&w, "app", "sourceRepo", json!({"url": url, "secretRef": {"name": name}}));
    };
    commit(&other, "bearer");
    use_secret("token", json!({"bearerToken": "hunter3\n"}));
    w.sync().ok();
    assert_value(&w, "bearer");
    use_secret("app", json!({"githubAppID": "1", "githubAppPrivateKey": "hunter4"}));
    w.sync().exits(1).says(&["is for a GitHub App", "gitHubAppConfig"]).never_says("hunter4");
}

#[test]
fn a_remote_base_a_remote_file_and_a_charts_dependency_are_mapped() {
    let (w, other) = (world(), Repo::new("other"));
    other.write("base/kustomization.yaml", "resources: [b.yaml]").write("base/b.yaml", config_map("b", "1")).commit();
    let site = crate::chart_repositories::Site::new(&w, &["1.0.0"]);
    w.write("published/c.yaml", &config_map("c", "1").replace("$NAME", &w.name));
    w.configure(json!({"repoMappings": [
        {"input": "https://127.0.0.1:1/base.git?ref=*", "output": other.url},
        {"input": "https://127.0.0.1:1/files/*", "output": format!("{}/*", site.url)},
        {"input": "https://127.0.0.1:1/charts", "output": site.url},
    ]}));
    let resources = ["https://127.0.0.1:1/base.git//base?ref=main", "https://127.0.0.1:1/files/c.yaml"];
    w.repo.write("app/kustomization.yaml", json!({"resources": resources}).to_string());
    let needs = "dependencies: [{name: db, version: 1.0.0, repository: 'https://127.0.0.1:1/charts'}]";
    w.repo.write("chart/Chart.yaml", crate::helm::chart("top", "1.0.0") + needs);
    w.repo.write("top.yaml", manifest_sync("top", "chart")).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["b", "c", "top-db"]);
}
