//! What leaves git is deleted; what only moves, or is to be kept, is not.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::git::world;
use crate::harness::*;

pub const WEB: &str = "manifestsync.web";

/// Adds annotations, written as `key: value, ...`, to a manifest or a document.
pub fn annotated(text: &str, annotations: &str) -> String {
    assert_contains(text, &["metadata:\n"]);
    text.replacen("metadata:\n", &format!("metadata:\n  annotations: {{{annotations}}}\n"), 1)
}

pub fn uid(w: &World, id: &str) -> Value {
    w.field(id, "/metadata/uid")
}

/// The names of what towline has asked to delete, in order, apart from its records.
pub fn deleted(w: &World) -> Vec<String> {
    let deletes = w.writes().into_iter().filter(|r| r.verb.starts_with("delete") && r.resource != "syncrecords");
    deletes.map(|request| request.name).collect()
}

#[track_caller]
pub fn assert_let_go(w: &World, id: &str) {
    let metadata = w.field(id, "/metadata");
    assert!(metadata["labels"]["towline.dev/owner"].is_null() && metadata["deletionTimestamp"].is_null(), "{metadata}");
}

/// Adds the ManifestSync `name`, for the folder of that name, with a ConfigMap of that name.
pub fn add_document(w: &World, name: &str, more_spec: &str) {
    w.repo.write(&format!("{name}.yaml"), manifest_sync(name, name) + more_spec);
    w.repo.write(&format!("{name}/main.yaml"), config_map(name, "1"));
}

/// [`world`], synced, with the ConfigMaps `a` and `b`.
pub fn synced() -> World {
    let w = world();
    w.repo.write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    w
}

/// The CRD of [`widget`]. The last version is stored.
pub fn widget_crd(versions: &[&str]) -> String {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        |name| json!({"name": name, "served": true, "storage": Some(name) == versions.last(), "schema": schema});
    let spec = json!({
        "group": "$NAME.example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": versions.iter().map(version).collect::<Vec<_>>(),
    });
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n\
         metadata:\n  name: widgets.$NAME.example.com\nspec: {spec}\n"
    )
}

pub fn widget(version: &str) -> String {
    format!("apiVersion: $NAME.example.com/{version}\nkind: Widget\nmetadata:\n  name: one\nspec: {{size: 3}}\n")
}

#[test]
fn what_leaves_git_is_deleted_after_the_applies_and_nothing_else_is() {
    let w = synced();
    w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}}));
    w.repo.remove("app/b.yaml").write("app/c.yaml", config_map("c", "1")).commit();
    w.sync().ok().says(&["1 deleted"]);
    assert_eq!(w.config_maps(), ["a", "c", "theirs"]);
    let last = w.writes().into_iter().rfind(|request| request.resource == "configmaps").unwrap();
    assert_eq!([last.verb, last.name], ["delete", "b"]);
}

#[test]
fn nothing_is_deleted_while_its_replacement_is_refused() {
    let w = synced();
    w.repo.remove("app/b.yaml").write("app/c.yaml", config_map("c", "1") + "dtaa: {}\n").commit();
    w.sync().exits(1).says(&["dtaa"]);
    assert_eq!(w.config_maps(), ["a", "b"]);
    w.repo.write("app/c.yaml", config_map("c", "1")).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "c"]);
}

#[test]
fn a_removed_document_takes_its_objects_and_its_record_but_not_its_default_namespace() {
    let w = world();
    add_document(&w, "old", "");
    w.repo.write("old.yaml", manifest_sync("old", "old").replace("$NAME", "$NAME-old")).commit();
    w.sync().ok();
    w.repo.remove("old.yaml").commit();
    w.sync().ok().says(&["ManifestSync/old", "Removed"]);
    assert_eq!(deleted(&w), ["old"]);
    assert_eq!(w.get(&format!("ConfigMap/{}-old/old", w.name)), None);
    assert_eq!(w.get(&w.record_id("manifestsync.old")), None);
}

#[test]
fn objects_keep_their_uids_through_moves_and_renames_with_and_without_a_daemon() {
    for has_daemon in [false, true] {
        let w = synced();
        add_document(&w, "other", "");
        let uids = || ["ConfigMap/a", "ConfigMap/b"].map(|id| uid(&w, id));
        let (before, daemon) = (uids(), if has_daemon { Some(w.daemon()) } else { None });
        let settle = |record_of_b: &str| {
            let revision = w.repo.commit();
            match &daemon {
                Some(daemon) => (daemon.hup(), w.wait_ready(&revision)).0,
                None => {
                    w.sync().ok();
                }
            }
            assert_eq!(uids(), before);
            let record = w.field("ConfigMap/b", "/metadata/annotations/towline.dev~1record");
            assert_eq!(record, format!("{}.manifestsync.{record_of_b}", w.name));
        };
        w.repo.git(&["mv", "app/b.yaml", "app/moved.yaml"]);
        settle("web");
        w.repo.git(&["mv", "app/moved.yaml", "other/b.yaml"]);
        settle("other");
        w.repo.git(&["mv", "other/b.yaml", "app/b.yaml"]);
        settle("web");
        w.repo.write("sync.yaml", manifest_sync("renamed", "app"));
        settle("renamed");
        w.wait_gone(&w.record_id(WEB));
        assert_eq!(deleted(&w), [""; 0]);
    }
}

#[test]
fn a_custom_resource_keeps_its_uid_across_api_versions() {
    let w = world();
    w.repo.write("app/crd.yaml", widget_crd(&["v1beta1"])).write("app/one.yaml", widget("v1beta1")).commit();
    w.sync().ok();
    let before = uid(&w, &format!("Widget.{}.example.com/one", w.name));
    w.repo.write("app/crd.yaml", widget_crd(&["v1beta1", "v1"])).write("app/one.yaml", widget("v1")).commit();
    w.sync().ok();
    assert_eq!(uid(&w, &format!("Widget.{}.example.com/one", w.name)), before);
    assert_eq!(deleted(&w), [""; 0]);
}

#[test]
fn children_that_copy_the_marks_of_their_parent_are_never_pruned() {
    let w = synced();
    let parent = w.field("ConfigMap/b", "/metadata");
    let metadata = json!({"name": "child", "labels": parent["labels"], "annotations": parent["annotations"]});
    let child = w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    w.sync().ok();
    add_document(&w, "other", "");
    w.repo.remove("sync.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["child", "other"]);
    assert_eq!(w.object("ConfigMap/child"), child);
    assert_eq!(w.get(&w.record_id(WEB)), None);
}

#[test]
fn prune_never_orphans_an_object_in_the_words_of_any_tool() {
    let w = world();
    let words = [
        ("argo", "argocd.argoproj.io/sync-options: 'Validate=false,Prune=false'"),
        ("flux", "kustomize.toolkit.fluxcd.io/prune: disabled"),
        ("helm", "helm.sh/resource-policy: keep"),
        ("towline", "towline.dev/prune: never"),
    ];
    w.repo.write("app/kept.yaml", words.map(|(name, word)| annotated(&config_map(name, "1"), word)).join("---\n"));
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("app/kept.yaml").commit();
    w.sync().ok();
    for id in words.map(|(name, _)| format!("ConfigMap/{name}")) {
        assert_let_go(&w, &id);
        assert_eq!(w.field(&id, "/data/value"), "1");
    }
}

#[test]
fn prune_never_on_a_document_covers_its_objects_even_once_it_is_gone() {
    let w = synced();
    add_document(&w, "other", "");
    w.repo.write("sync.yaml", annotated(&manifest_sync("web", "app"), "towline.dev/prune: never"));
    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    assert_let_go(&w, "ConfigMap/b");
    w.repo.remove("sync.yaml").commit();
    w.sync().ok();
    assert_let_go(&w, "ConfigMap/a");
    assert_eq!(w.get(&w.record_id(WEB)), None);
}

#[test]
fn prune_never_on_a_repo_config_deletes_nothing() {
    let w = synced();
    w.configure(json!({"prune": "never"}));
    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    assert_let_go(&w, "ConfigMap/b");
}

#[test]
fn a_failed_fetch_deletes_nothing_with_or_without_a_mirror() {
    let w = synced();
    w.repo.remove("app/b.yaml").commit();
    w.repo.set_outage(true);
    w.sync().exits(1).says(&["503"]);
    std::fs::remove_dir_all(w.work_dir()).unwrap();
    w.sync().exits(1).says(&["503"]).never_says("towline approve");
    assert_eq!(w.config_maps(), ["a", "b"]);
    w.repo.set_outage(false);
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a"]);
}

/// Each round adds, moves and removes objects of two kinds, and renames a document.
#[test]
fn after_a_kill_at_any_instant_one_sync_makes_the_cluster_equal_git() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (w, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    let live = || -> BTreeMap<String, Value> {
        let all = ["ConfigMap", "ServiceAccount"].into_iter().flat_map(|kind| w.list(kind));
        all.map(|o| (o["metadata"]["name"].as_str().unwrap().into(), o["metadata"]["uid"].clone())).collect()
    };
    let (mut span, mut cut_short) = (Duration::from_millis(200), 0);
    for round in 0..40 {
        let mut folders = [0, 1, 2].map(|n| vec![config_map(&format!("anchor-{n}"), "1")]);
        let mut wanted: Vec<_> = (0..3).map(|n| format!("anchor-{n}")).collect();
        for n in random.clone().choose_multiple(0..16, 10) {
            let account = format!("apiVersion: v1\nkind: ServiceAccount\nmetadata: {{name: o-{n}}}\n");
            let text = if n < 4 { account } else { config_map(&format!("o-{n}"), &round.to_string()) };
            folders[random.usize(..3)].push(text);
            wanted.push(format!("o-{n}"));
        }
        for (n, name) in ["one".into(), "two".into(), format!("round-{round}")].iter().enumerate() {
            w.repo.write(&format!("{n}.yaml"), manifest_sync(name, &format!("f{n}")));
            w.repo.write(&format!("f{n}/all.yaml"), folders[n].join("---\n"));
        }
        w.repo.commit();
        let before = live();
        let sync = Process::spawn(&mut w.sourced(&["sync"]));
        wait_for("the commit to be read", || sync.code().is_some() || sync.logs().contains("read "));
        // Not a wait: this picks the instant. The span shrinks until kills land within a sync.
        let delay = span.mul_f64(random.f64());
        std::thread::sleep(delay);
        match sync.code() {
            None => {
                span = span.mul_f64(1.2);
                cut_short += 1;
            }
            Some(_) => span = delay,
        }
        // Dropping it sends SIGKILL.
        drop(sync);
        let before: BTreeMap<_, _> = live().into_iter().chain(before).collect();
        w.sync().ok();

        let after = live();
        wanted.sort();
        assert_eq!(after.keys().cloned().collect::<Vec<_>>(), wanted, "round {round}");
        assert!(after.iter().all(|(name, uid)| before.get(name).is_none_or(|old| old == uid)), "round {round}");
        assert_eq!(w.list(&format!("SyncRecord?labelSelector=towline.dev/repoconfig={}", w.name)).len(), 4);
        if cut_short == 8 {
            return;
        }
    }
    panic!("only {cut_short} syncs were cut short");
}

#[test]
fn many_removed_documents_all_lose_their_records() {
    let w = World::new();
    for number in 0..80 {
        let name = format!("d{number}");
        w.repo.write(&format!("{name}.yaml"), manifest_sync(&name, &name));
        w.repo.write(&format!("{name}/map.yaml"), config_map(&name, "1"));
    }
    w.repo.commit();
    w.sync().ok();
    for number in 50..80 {
        w.repo.remove(&format!("d{number}.yaml"));
    }
    w.repo.commit();
    w.sync().ok();
    let is_own = |record: &&Value| record["metadata"]["labels"]["towline.dev/repoconfig"] == w.name;
    assert_eq!((w.config_maps().len(), w.list("SyncRecord").iter().filter(is_own).count()), (50, 51));
}
