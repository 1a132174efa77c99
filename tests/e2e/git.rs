//! Following a repository: refs, rewritten history, outages and the mirror.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::harness::git_http::{Response, Server, backend};
use crate::harness::*;

/// A world whose repository yields the ConfigMap `a` with the value `1`.
pub fn world() -> World {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    commit(&w.repo, "1");
    w
}

pub fn commit(repo: &Repo, value: &str) -> String {
    repo.write("app/a.yaml", config_map("a", value)).commit()
}

#[track_caller]
pub fn wait_value(w: &World, value: &str) {
    w.wait("ConfigMap/a", |object| object["data"]["value"] == value);
}

#[track_caller]
pub fn assert_value(w: &World, value: &str) {
    assert_eq!(w.object("ConfigMap/a")["data"]["value"], value);
}

/// A force-push, a reset to an ancestor that was never fetched, and a reset to a commit that was.
pub fn follows_rewritten_history(w: &World) {
    let ancestor = commit(&w.repo, "ancestor");
    let first = commit(&w.repo, "first");
    let daemon = w.daemon();
    wait_value(w, "first");
    let steps: [(&dyn Fn() -> String, &str); 4] = [
        (&|| commit(&w.repo, "second"), "second"),
        (&|| w.repo.write("app/a.yaml", config_map("a", "forced")).force_push(), "forced"),
        (&|| w.repo.reset(&ancestor), "ancestor"),
        (&|| w.repo.reset(&first), "first"),
    ];
    for (step, value) in steps {
        step();
        daemon.hup();
        wait_value(w, value);
    }
    daemon.term().ok().never_says("afresh").never_says("cannot fetch");
}

/// A branch, both kinds of tag, a commit that is no ref's tip, and refs that do not exist.
pub fn reads_every_kind_of_ref(w: &World, url: &str, mut spec: Value) {
    let inner = commit(&w.repo, "inner");
    commit(&w.repo, "light");
    w.repo.git(&["tag", "light"]);
    commit(&w.repo, "annotated");
    w.repo.git(&["tag", "-a", "-m", "Release", "v1.0+2"]);
    commit(&w.repo, "tip");
    let mut sync = |query: &str| {
        spec["repo"] = format!("{url}?{query}").into();
        w.configure(spec.clone());
        w.sync()
    };
    let sha = format!("sha={inner}");
    for (query, value) in [("ref=main", "tip"), ("ref=light", "light"), ("ref=v1.0+2", "annotated"), (&sha, "inner")] {
        sync(query).ok();
        assert_value(w, value);
    }
    sync("ref=mian").exits(1).says(&["no branch or tag named mian"]);
    sync(&format!("sha={}", "1".repeat(40))).exits(1).says(&["no commit 1111"]);
}

/// Serves the repository as a server that knows only version 0 of the protocol.
fn old_server(w: &World) -> (Server, String) {
    let root = w.repo.served();
    let server = Server::http(move |mut request| {
        request.headers.retain(|(name, _)| name != "git-protocol");
        backend(&root, &request)
    });
    let url = format!("http://127.0.0.1:{}/{}.git", server.port, w.name);
    (server, url)
}

#[test]
fn the_cluster_follows_a_force_push_and_a_reset() {
    follows_rewritten_history(&world());
}

#[test]
fn branches_tags_and_commits_can_be_named() {
    let w = world();
    reads_every_kind_of_ref(&w, &w.repo.url, json!({}));
}

#[test]
fn a_server_without_protocol_version_2_works_alike() {
    let w = world();
    let (_server, url) = old_server(&w);
    w.configure(json!({"repo": url}));
    follows_rewritten_history(&w);
    reads_every_kind_of_ref(&w, &url, json!({}));
}

#[test]
fn a_file_url_works_alike() {
    let w = world();
    let url = format!("file://{}", w.repo.bare.display());
    w.configure(json!({"repo": url}));
    follows_rewritten_history(&w);
    reads_every_kind_of_ref(&w, &url, json!({}));
}

#[test]
fn without_a_ref_the_remotes_head_is_followed() {
    let w = World::new();
    let repo = Repo::on_branch(&w.name, "trunk");
    w.configure(json!({"repo": repo.url}));
    w.sync().exits(1).says(&["it is empty"]);
    commit(repo.write("sync.yaml", manifest_sync("web", "app")), "trunk");
    w.sync().ok();
    assert_value(&w, "trunk");
}

#[test]
fn a_branch_and_a_tag_of_one_name_must_be_told_apart() {
    let w = world();
    w.repo.git(&["tag", "main"]);
    commit(&w.repo, "2");
    w.configure(json!({"repo": "$REPO?ref=main"}));
    w.sync().exits(1).says(&["refs/heads/main", "refs/tags/main"]);
    for (name, value) in [("refs/tags/main", "1"), ("refs/heads/main", "2")] {
        w.configure(json!({"repo": format!("$REPO?ref={name}")}));
        w.sync().ok();
        assert_value(&w, value);
    }
}

#[test]
fn a_poll_is_one_request_and_a_commit_one_more_that_carries_only_the_change() {
    let w = world();
    let noise = || std::iter::repeat_with(|| fastrand::u8(..)).take(200_000).collect::<Vec<_>>();
    w.repo.write("history.bin", noise()).commit();
    w.repo.remove("history.bin").write("big.bin", noise()).commit();
    let (root, sizes) = (w.repo.served(), Arc::new(Mutex::new(Vec::new())));
    let seen = sizes.clone();
    let server = Server::http(move |request| {
        let response = backend(&root, &request);
        seen.lock().unwrap().push(response.body.len());
        response
    });
    w.configure(json!({"repo": format!("http://127.0.0.1:{}/$NAME.git", server.port)}));
    let daemon = w.daemon();
    wait_value(&w, "1");
    let clone: usize = sizes.lock().unwrap().drain(..).sum();
    assert!((200_000..300_000).contains(&clone), "a clone without history took {clone} bytes");

    daemon.hup();
    wait_for("a poll", || !sizes.lock().unwrap().is_empty());
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
    let sizes = sizes.lock().unwrap();
    assert!(sizes.len() == 3 && sizes.iter().sum::<usize>() < 2000, "{sizes:?}");
}

#[test]
fn a_merge_of_an_old_branch_and_a_step_back_to_a_parent_arrive_whole() {
    let w = world();
    w.repo.git(&["branch", "side"]);
    commit(&w.repo, "2");
    w.sync().ok();
    w.repo.git(&["checkout", "--quiet", "side"]);
    for name in ["b", "c"] {
        w.repo.write(&format!("app/{name}.yaml"), config_map(name, "1"));
        w.repo.git(&["add", "--all"]);
        w.repo.git(&["commit", "--quiet", "--message", name]);
    }
    w.repo.git(&["checkout", "--quiet", "-"]);
    w.repo.git(&["merge", "--quiet", "--no-commit", "side"]);
    w.repo.commit();
    for (reset, value) in [(None, "2"), (Some("side"), "1")] {
        if let Some(to) = reset {
            w.repo.git(&["reset", "--quiet", "--hard", to]);
            w.repo.push();
        }
        w.sync().ok().never_says("mirror");
        assert_eq!(w.config_maps(), ["a", "b", "c"]);
        assert_value(&w, value);
    }
}

#[test]
fn an_outage_deletes_nothing_and_retries_back_off() {
    let w = world();
    let (root, failures) = (w.repo.served(), Arc::new(Mutex::new(None::<Vec<std::time::Instant>>)));
    let outage = failures.clone();
    let server = Server::http(move |request| match &mut *outage.lock().unwrap() {
        Some(times) => {
            times.extend(request.path.ends_with("/info/refs").then(std::time::Instant::now));
            Response::new(503, "outage")
        }
        None => backend(&root, &request),
    });
    w.configure(json!({"repo": format!("http://127.0.0.1:{}/$NAME.git", server.port)}));
    let daemon = w.daemon_with(&["--interval", "100ms"]);
    wait_value(&w, "1");
    let before = w.object("ConfigMap/a");

    *failures.lock().unwrap() = Some(Vec::new());
    // A busy machine can only lengthen the gaps, so this waits for one instead of measuring any.
    wait_for("a gap of ten intervals between retries", || {
        let times = failures.lock().unwrap().clone().unwrap();
        times.windows(2).any(|pair| (pair[1] - pair[0]).as_secs() >= 1)
    });
    w.wait(&w.record_id("repoconfig"), |record| record["status"].to_string().contains("503"));
    assert_eq!(w.object("ConfigMap/a"), before);

    *failures.lock().unwrap() = None;
    commit(&w.repo, "2");
    daemon.hup();
    wait_value(&w, "2");
}

#[test]
fn after_a_restart_in_an_outage_the_last_fetched_commit_stays_in_force() {
    let w = world();
    w.sync().ok();
    w.repo.set_outage(true);
    w.delete("ConfigMap/a");
    let _daemon = w.daemon();
    wait_value(&w, "1");
}

#[test]
fn a_silent_server_does_not_hold_up_shutdown() {
    let w = World::new();
    let held = Arc::new(Mutex::new(Vec::new()));
    let holder = held.clone();
    let server = Server::tcp(move |stream| holder.lock().unwrap().push(stream));
    w.configure(json!({"repo": format!("http://127.0.0.1:{}/a.git", server.port)}));
    let daemon = w.daemon();
    wait_for("a connection", || !held.lock().unwrap().is_empty());
    daemon.term().ok().never_says("timed out");
}

#[test]
fn what_is_not_a_git_server_is_named_as_such() {
    let w = World::new();
    let server = Server::http(|request| match &*request.path {
        "/page.git/info/refs" => Response::new(200, "<html>").with_header("Content-Type", "text/html"),
        _ => Response::new(200, "001e# service=git-upload-pack\n0000003f1234")
            .with_header("Content-Type", "application/x-git-upload-pack-advertisement"),
    });
    for (name, why) in [("page", "another kind of page"), ("cut", "ends early")] {
        w.configure(json!({"repo": format!("http://127.0.0.1:{}/{name}.git", server.port)}));
        w.sync().exits(1).says(&["not git's smart protocol", why]);
    }
}

fn overwrite_mirror(w: &World, damage: fn(Vec<u8>) -> Vec<u8>) {
    let is_pack = |path: &PathBuf| path.extension() == Some("pack".as_ref());
    let packs: Vec<_> = files_below(&w.work_dir()).into_iter().filter(is_pack).collect();
    assert!(!packs.is_empty());
    for pack in packs {
        fs::set_permissions(&pack, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        fs::write(&pack, damage(fs::read(&pack).unwrap())).unwrap();
    }
}

#[test]
fn a_corrupted_or_deleted_mirror_loses_nothing() {
    let w = world();
    w.sync().ok();
    overwrite_mirror(&w, |mut bytes| {
        let late = bytes.len() - 30;
        bytes[late] ^= 1;
        bytes
    });
    w.delete("ConfigMap/a");
    w.sync().ok();
    assert_value(&w, "1");

    let daemon = w.daemon();
    let damages: [(&dyn Fn(), &str); 3] = [
        (&|| (), "2"),
        (&|| overwrite_mirror(&w, |_| Vec::new()), "3"),
        (&|| fs::remove_dir_all(w.work_dir()).unwrap(), "4"),
    ];
    for (damage, value) in damages {
        damage();
        let revision = commit(&w.repo, value);
        daemon.hup();
        wait_value(&w, value);
        w.wait_revision(&revision);
    }
}
