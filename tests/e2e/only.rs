//! `--only`, and the advice to a command that runs under the wrong name.

use crate::{harness::*, objects::*};

fn run(w: &World, args: &[&str]) -> Run {
    Run::of(&mut w.sourced(args))
}

fn only(w: &World, name: &str) -> Run {
    w.sync_with(&["--only", name])
}

/// Each document has a folder and a ConfigMap of its name.
fn world(names: &[&str]) -> World {
    let w = World::new();
    for name in names {
        w.repo.write(&format!("{name}.yaml"), manifest_sync(name, name));
        set_value(&w, name, "1");
    }
    w
}

fn set_value(w: &World, name: &str, value: &str) {
    w.repo.write(&format!("{name}/own.yaml"), config_map(name, value));
}

fn value(w: &World, name: &str) -> Value {
    w.field(&format!("ConfigMap/{name}"), "/data/value")
}

/// The names of what was written since `writes` had that length, Events aside.
fn written_since(w: &World, count: usize) -> Vec<String> {
    let writes = w.writes().into_iter().skip(count).filter(|request| request.resource != "events");
    let names: std::collections::BTreeSet<_> = writes.map(|request| request.name.replace(&w.name, "")).collect();
    names.into_iter().collect()
}

#[test]
fn the_other_documents_are_neither_written_nor_deleted_nor_reported() {
    let w = world(&["web", "web-api", "old"]);
    let first = w.repo.commit();
    w.sync().ok();
    set_value(&w, "web", "2");
    set_value(&w, "web-api", "2");
    w.repo.remove("old.yaml").write("broken.yaml", manifest_sync("broken", "web") + "  suspend: true\n").commit();

    let before = w.writes().len();
    only(&w, "we").exits(2).says(&["manifestsync.web,", "manifestsync.web-api"]);
    only(&w, "wbe").exits(2).says(&["did you mean"]);
    run(&w, &["validate", "--only", "web"]).ok().says(&["1 document, which yield 1 object"]);
    run(&w, &["validate", "--only", "web", "--only", "broken"]).exits(1).says(&["use `paused`"]);
    run(&w, &["render", "--only", "api"]).ok().says(&["name: web-api"]).never_says("name: web\n");
    let diff = run(&w, &["diff", "--only", "web"]).exits(1).says(&["1 to change.\n"]);
    diff.never_says("web-api").never_says("broken").never_says("paused");
    assert_eq!(w.writes().len(), before);

    only(&w, "web").ok().says(&["1 document: 1 ready"]).never_says("web-api").never_says("broken");
    assert_eq!(written_since(&w, before), [".manifestsync.web", ".repoconfig", "web"]);
    assert_eq!([value(&w, "web"), value(&w, "web-api"), value(&w, "old")], ["2", "1", "1"]);

    w.repo.remove("broken.yaml").commit();
    only(&w, "old").ok();
    assert_eq!(w.config_maps(), ["web", "web-api"]);
    let own = w.record("repoconfig");
    assert_eq!(own["status"]["readyRevision"], first);
    assert_eq!(condition(&own, "Ready")["reason"], "PartlySynced");
}

#[test]
fn an_object_that_moves_is_neither_deleted_nor_taken_until_both_ends_are_chosen() {
    let w = world(&["from", "to"]);
    w.repo.write("from/moving.yaml", config_map("moving", "1")).commit();
    w.sync().ok();
    let before = w.object("ConfigMap/moving");
    w.repo.remove("from/moving.yaml").write("to/moving.yaml", config_map("moving", "2")).commit();
    only(&w, "from").ok();
    only(&w, "to").exits(1).says(&[&format!("add --only {}.manifestsync.from", w.name)]);

    w.repo.write("to/typo.yaml", "a: [").commit();
    only(&w, "from").exits(1).says(&["they may have moved"]);
    assert_eq!(w.object("ConfigMap/moving"), before);

    w.repo.remove("to/typo.yaml").commit();
    only(&w, "from,to").ok();
    assert_eq!(w.field("ConfigMap/moving", "/metadata/uid"), before["metadata"]["uid"]);
    assert_eq!(value(&w, "moving"), "2");
}

#[test]
fn a_mass_deletion_is_held_although_each_documents_part_of_it_is_small() {
    let w = world(&["left", "right"]);
    for name in ["left", "right"] {
        let many: Vec<_> = (0..11).map(|number| settings(&format!("{name}-{number}"), "1")).collect();
        w.repo.write(&format!("{name}/many.yaml"), file(&many));
    }
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("left/many.yaml").remove("right/many.yaml").commit();
    only(&w, "left").exits(1).says(&["11 deletions held", "more than 20 objects"]);
    w.sync().exits(1).says(&["22 deletions held"]);
    assert_eq!(w.config_maps().len(), 24);
}

#[test]
fn syncing_a_mistyped_new_name_alone_does_not_let_the_old_document_go() {
    let w = world(&["old"]);
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("old.yaml").write("new.yaml", manifest_sync("new", "docs")).write("docs/README.md", "text").commit();
    only(&w, "new").ok();
    w.sync().exits(1).says(&["which may be its new name"]);
    assert_eq!(w.config_maps(), ["old"]);
    assert!(w.record("repoconfig")["status"]["emptySuccessor"].is_null());
}

#[test]
fn a_dependency_that_is_not_chosen_counts_by_its_record_and_its_live_objects() {
    let w = world(&["db", "web"]);
    w.repo.write("web.yaml", manifest_sync("web", "web") + "  dependsOn: [ManifestSync/db]\n");
    w.repo.write("db/server.yaml", file(&[workload("server")])).commit();
    only(&w, "web").exits(1).says(&["ManifestSync/db, which is not chosen and is not applied"]);
    only(&w, "db").ok();
    let waiting = Process::spawn(&mut w.sourced(&["sync", "--only", "web"]));
    wait_says(&w, "manifestsync.web", "ManifestSync/db to be Ready: Deployment/");
    assert_eq!(w.config_maps(), ["db"]);
    set_rolled_out(&w, "server", true);
    waiting.wait().ok();

    w.delete("ConfigMap/db");
    set_value(&w, "web", "2");
    w.repo.commit();
    only(&w, "web").exits(1).says(&["/db: it is missing"]);
    assert_eq!((w.config_maps(), value(&w, "web")), (vec!["web".into()], "1".into()));
}

#[test]
fn a_child_comes_with_its_parent_and_not_the_other_way_and_another_repo_config_is_not_touched() {
    let w = world(&["other"]);
    let config = |name, glob| World::repo_config(name, json!({"globs": [glob]}));
    w.write("config.yaml", &(config("$NAME", "apps.yaml") + &config("$NAME-b", "other.yaml")));
    w.repo.write("apps.yaml", manifest_sync("apps", "${towline.folder.path}") + "  forEach: {folders: [apps/*]}\n");
    w.repo.write("apps/one/a.yaml", config_map("one", "1")).write("apps/two/a.yaml", config_map("two", "1")).commit();

    only(&w, "apps-one").ok();
    assert_eq!((w.config_maps(), w.get(&w.record_id("manifestsync.apps"))), (vec!["one".into()], None));
    only(&w, "apps").ok().says(&["with the 2 documents below it"]);
    w.repo.remove("apps/one/a.yaml").commit();
    only(&w, "apps").ok();
    assert_eq!(w.config_maps(), ["two"]);
    let other = format!("{}-b", w.name);
    assert!(!w.requests().iter().any(|request| request.is_write() && request.name.contains(&other)));
}

#[test]
fn flux_and_argo_cd_documents_are_chosen_without_their_root() {
    let (flux, argocd) = (World::new(), World::new());
    let own = json!({"kind": "GitRepository", "name": "flux-system"});
    let mut source =
        object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", json!({"url": flux.repo.url}));
    source["metadata"]["namespace"] = "flux-system".into();
    flux.repo.write("root/source.yaml", file(&[source]));
    for name in ["one", "two"] {
        let spec = json!({"path": name, "prune": true, "sourceRef": own, "targetNamespace": "$NAME"});
        let mut kustomization = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec);
        kustomization["metadata"]["namespace"] = "flux-system".into();
        let spec = json!({
            "project": "default", "source": {"repoURL": argocd.repo.url, "path": name}, "syncPolicy": {"automated": {}},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": "$NAME"},
        });
        let mut application = object("argoproj.io/v1alpha1", "Application", name, spec);
        application["metadata"]["namespace"] = "$NAME".into();
        for (w, document) in [(&flux, kustomization), (&argocd, application)] {
            w.repo.write(&format!("root/{name}.yaml"), file(&[document]));
            set_value(w, name, "1");
        }
    }
    for (w, flag) in [(&flux, "--flux"), (&argocd, "--argocd")] {
        w.repo.write(
            "root/own.yaml",
            file(&[json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "root", "namespace": "$NAME"},
            })]),
        );
        w.repo.commit();
        w.sync_with(&[flag, "root", "--only", "one"]).ok();
        assert_eq!(w.config_maps(), ["one"], "{flag}");
    }
}

#[test]
fn a_command_that_was_given_no_name_is_offered_that_of_the_repo_config_which_has_the_objects() {
    let w = world(&["web"]);
    w.repo.commit();
    w.sync().ok();
    w.write("checkout/web.yaml", &manifest_sync("web", "web"));
    w.write("checkout/web/own.yaml", &config_map("web", "1"));
    let offer = format!("give --name {}", w.name);
    w.towline(&["diff", "--dir", "checkout"]).exits(2).says(&[&offer]).never_says("kubectl delete");
    w.towline(&["sync", "--dir", "checkout", "--name", &format!("{}-typo", w.name)]).exits(1).says(&[&offer]);
    w.towline(&["diff", "--dir", "checkout", "--name", &w.name]).ok();
}

#[test]
fn a_replacement_that_failed_alone_still_keeps_the_old_objects() {
    let w = world(&["old"]);
    w.repo.commit();
    w.sync().ok();
    w.repo.remove("old.yaml").write("new.yaml", manifest_sync("new", "new"));
    w.repo.write("new/all.yaml", file(&[refused("other")])).commit();
    only(&w, "new").exits(1);
    only(&w, "old").exits(1).says(&["may replace them"]);
    w.sync().exits(1).says(&["may replace them"]);
    assert_eq!(w.config_maps(), ["old"]);
}
