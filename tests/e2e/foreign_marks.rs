//! The marks by which Helm, Flux, Argo CD and kustomize say "leave this alone" or "ask first".

use crate::git::{commit, world};
use crate::harness::*;
use crate::objects::*;
use crate::pruning::{WEB, add_document, assert_let_go, deleted};

const ARGO: &str = "argocd.argoproj.io/sync-options";
const RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";

fn marked(name: &str, key: &str, value: &str) -> Value {
    with_annotation(settings(name, "1"), key, value)
}

#[test]
fn each_mark_keeps_or_holds_an_object_that_leaves_git() {
    let objects = |prefix: &str| {
        let name = |name: &str| format!("{prefix}-{name}");
        file(&[
            marked(&name("delete-false"), ARGO, "Delete=false"),
            marked(&name("delete-confirm"), ARGO, "Delete=confirm"),
            marked(&name("prune-confirm"), ARGO, "Prune=confirm"),
            marked(&name("unknown"), "helm.sh/resource-policy", "kep"),
            marked(&name("detach"), "client.lifecycle.config.k8s.io/deletion", "detach"),
        ])
    };
    let w = world();
    add_document(&w, "other", "");
    w.repo.write("app/marked.yaml", objects("alone")).write("other/main.yaml", objects("with")).commit();
    w.sync().ok();
    w.repo.remove("app/marked.yaml").remove("other.yaml").commit();
    w.sync().exits(1).says(&["asks for a confirmation", "unknown value"]);
    let mut gone = deleted(&w);
    gone.sort();
    assert_eq!(gone, ["alone-delete-confirm", "alone-delete-false"]);
    for name in ["alone-detach", "with-detach", "with-delete-false"] {
        assert_let_go(&w, &format!("ConfigMap/{name}"));
    }
    let held = |record| w.record(record)["status"]["held"]["count"].clone();
    assert_eq!([held(WEB), held("manifestsync.other")], [2, 3]);
}

#[test]
fn a_running_object_that_git_marks_as_skipped_is_neither_changed_nor_deleted() {
    let marks = [
        ("argocd.argoproj.io/hook", "Skip"),
        ("helm.sh/hook", "pre-delete"),
        ("config.kubernetes.io/local-config", "true"),
        ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
        (RECONCILE, "disabled"),
    ];
    let names: Vec<_> = (0..marks.len()).map(|n| format!("m{n}")).collect();
    let w = world();
    w.repo.write("app/m.yaml", file(&names.iter().map(|name| settings(name, "old")).collect::<Vec<_>>())).commit();
    w.sync().ok();
    let mut objects = Vec::new();
    for (name, (key, value)) in names.iter().zip(marks) {
        objects.extend([marked(name, key, value), marked(&format!("new-{name}"), key, value)]);
    }
    w.repo.write("app/m.yaml", file(&objects)).commit();
    w.sync().ok();
    w.repo.remove("app/m.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps()[1..], names);
    assert!(names.iter().all(|name| w.field(&format!("ConfigMap/{name}"), "/data/value") == "old"));
}

#[test]
fn an_object_that_is_marked_in_the_cluster_is_left_alone_until_the_mark_goes() {
    let w = world();
    let (revision, daemon) = (w.repo.commit(), w.daemon());
    w.wait_ready(&revision);
    w.patch("ConfigMap/a", json!({"metadata": {"annotations": {RECONCILE: "disabled"}}, "data": {"value": "by hand"}}));
    wait_says(&w, WEB, "is left alone");
    let revision = commit(&w.repo, "2");
    daemon.hup();
    w.wait_ready(&revision);
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "by hand");
    w.patch("ConfigMap/a", json!({"metadata": {"annotations": {RECONCILE: null}}}));
    crate::git::wait_value(&w, "2");
}

#[test]
fn an_object_that_flux_creates_only_if_missing_is_never_updated() {
    let version =
        |value| file(&[with_annotation(settings("b", value), "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent")]);
    let w = world();
    for value in ["1", "2"] {
        w.repo.write("app/b.yaml", version(value)).commit();
        w.sync().ok();
        assert_eq!(w.field("ConfigMap/b", "/data/value"), "1");
    }
}
