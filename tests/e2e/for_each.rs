//! One document for each folder.

use crate::{harness::*, objects::*};

fn write_document(w: &World, folders: &[&str]) {
    let spec = json!({
        "forEach": {"folders": folders}, "sourcePath": "${towline.folder.path}", "defaultNamespace": "$NAME",
        "commonMetadata": {"labels": {"app": "${towline.folder.name}", "on": "${towline.cluster.name}"}},
    });
    w.repo.write("apps.yaml", file(&[object("towline.dev/v1alpha1", "ManifestSync", "apps", spec)]));
}

fn world() -> World {
    let w = World::new();
    for (folder, name) in [("web", "a"), ("db", "b"), ("draft", "c"), (".hidden", "d")] {
        w.repo.write(&format!("apps/{folder}/{name}.yaml"), config_map(name, "1"));
    }
    w.repo.write("apps/README.md", "no folder");
    write_document(&w, &["apps//*", "!./apps/draft/"]);
    w
}

#[test]
fn each_folder_is_a_document_that_goes_with_it_and_a_renamed_one_keeps_its_objects() {
    let w = world();
    w.repo.commit();
    w.sync().ok().says(&["ManifestSync/apps-web", "ManifestSync/apps-db"]);
    assert_eq!(w.config_maps(), ["a", "b"]);
    let before = w.object("ConfigMap/a")["metadata"].clone();
    assert_eq!((&before["labels"]["app"], &before["labels"]["on"]), (&json!("web"), &json!("home")));

    w.repo.remove("apps/db/b.yaml").remove("apps/web/a.yaml").write("apps/site/a.yaml", config_map("a", "1")).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a"]);
    assert_eq!(w.object("ConfigMap/a")["metadata"]["uid"], before["uid"]);
    assert_eq!(w.get(&w.record_id("manifestsync.apps-db")), None);

    write_document(&w, &["aps/*"]);
    w.repo.commit();
    w.sync().exits(1).says(&["apps.yaml:", "aps/* matches no folder"]);
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn patterns_and_names_that_cannot_work_are_refused() {
    let w = world();
    w.repo.write("more/web/e.yaml", config_map("e", "1")).write("odd/My App/f.yaml", config_map("f", "1"));
    for (folders, message) in [
        (&["apps/*", "more/*"][..], "apps/web and more/web both give the name apps-web"),
        (&["odd/*"], "odd/My App gives a bad name"),
        (&["apps/**"], "write `*` for each level"),
        (&["../*"], "below the repository's root"),
        (&[], "give at least one pattern"),
    ] {
        write_document(&w, folders);
        w.repo.commit();
        Run::of(&mut w.sourced(&["validate"])).exits(1).says(&["apps.yaml:", message]);
    }
}
