//! A chart is a release that the real `helm` can read and go on from.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::*;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::{
    chart_steps::*,
    harness::*,
    helm::world,
    objects::*,
    pruning::{WEB, add_document},
};

const FIRST: &str = "sh.helm.release.v1.web.v1";

fn add_revision_template(w: &World) {
    template(w, "revision", settings("revision", "{{ .Release.Revision }} {{ .Release.IsUpgrade }}"));
}

fn seen_revision(w: &World) -> Value {
    w.field("ConfigMap/revision", "/data/value")
}

#[test]
fn helm_reads_towlines_release_and_each_goes_on_from_the_other() {
    let w = world();
    add_revision_template(&w);
    commit_values(&w, json!({"value": "one"}));
    w.sync().ok();
    assert_eq!(seen_revision(&w), "1 false");
    let listed = &helm(&w, &["list", "-o", "json"]).json()[0];
    assert_eq!(["name", "chart", "status"].map(|key| &listed[key]), ["web", "web-1.0.0", "deployed"]);
    assert_eq!(helm(&w, &["get", "values", "web", "-o", "json"]).json(), json!({"value": "one"}));
    helm(&w, &["get", "manifest", "web"]).says(&["web/templates/show.yaml", "web-web"]);
    let metadata = w.field("ConfigMap/web-web", "/metadata");
    assert_eq!(metadata["labels"]["app.kubernetes.io/managed-by"], "Helm");
    assert_eq!(metadata["annotations"]["meta.helm.sh/release-name"], "web");
    assert_eq!(metadata["annotations"]["meta.helm.sh/release-namespace"], w.name);
    let release = &w.record(WEB)["status"]["releases"][0];
    let fields = ["cluster", "name", "namespace", "chart", "version", "revision"].map(|key| &release[key]);
    assert_eq!(json!(fields), json!(["home", "web", w.name, "web", "1.0.0", 1]));

    helm(&w, &["upgrade", "web", "chart", "--set", "value=by-hand"]);
    assert_eq!([shown(&w), seen_revision(&w)], ["by-hand", "2 true"]);

    for revision in 3..=6 {
        commit_values(&w, json!({"value": format!("v{revision}")}));
        w.sync().ok();
        assert_eq!([shown(&w), seen_revision(&w)], [format!("v{revision}"), format!("{revision} true")]);
    }
    assert_eq!(revisions(&w), ["2 superseded", "3 superseded", "4 superseded", "5 superseded", "6 deployed"]);
    assert_eq!(helm(&w, &["history", "web", "-o", "json"]).json()[4]["revision"], 6);
    assert_eq!(w.record(WEB)["status"]["releases"][0]["revision"], 6);
}

#[test]
fn taking_over_an_equal_release_makes_no_revision_runs_no_hook_and_keeps_its_password() {
    let w = world();
    add_revision_template(&w);
    add_hook(&w, "migrate", "pre-install,pre-upgrade");
    template(&w, "db", secret("db", json!({"password": "{{ randAlphaNum 20 }}"})));
    commit_values(&w, json!({"value": "one"}));
    assert_eq!(hooks_run_by(&w, helm_command(&w, &["install", "web", "chart", "--set", "value=one"])), ["migrate"]);
    let password = secret_value(&w, "db", "password");
    sync_without_hooks(&w);
    assert_eq!(revisions(&w), ["1 deployed"]);
    assert_eq!((seen_revision(&w), &secret_value(&w, "db", "password")), (json!("1 false"), &password));

    commit_values(&w, json!({"value": "two"}));
    assert_eq!(hooks_of_sync(&w), ["migrate"]);
    assert_eq!((seen_revision(&w), secret_value(&w, "db", "password")), (json!("2 true"), password));
}

#[test]
fn what_helms_release_has_and_the_document_lacks_is_held_until_approved() {
    let w = world();
    template(&w, "extra", format!("{{{{ if .Values.extra }}}}\n{}{{{{ end }}}}", config_map("extra", "1")));
    w.repo.commit();
    helm(&w, &["install", "web", "chart", "--set", "extra=true"]);
    let report = Run::of(&mut w.sourced(&["diff", "-o", "json"])).exits(1).json();
    let is_hold = |it: &Value| it["name"] == "extra" && it["action"] == "hold";
    assert!(report["differences"].as_array().unwrap().iter().any(is_hold), "{report:#}");
    for value in ["one", "two"] {
        commit_values(&w, json!({"value": value}));
        w.sync().exits(1).says(&["extra", "towline approve"]);
        assert_eq!((shown(&w), &w.record(WEB)["status"]["held"]["count"]), (json!(value), &json!(1)));
        assert_eq!(w.config_maps(), ["extra", "web-web"]);
    }
    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["web-web"]);
}

#[test]
fn what_helms_release_has_outside_allow_is_left_alone() {
    let w = world();
    template(&w, "extra", format!("{{{{ if .Values.extra }}}}\n{}{{{{ end }}}}", config_map("extra", "1")));
    let allow = "  allow: {exceptNamespacedKinds: [{kind: ConfigMap, name: extra}]}\n";
    w.repo.write("sync.yaml", manifest_sync("web", "chart") + allow).commit();
    helm(&w, &["install", "web", "chart", "--set", "extra=true,value=by-hand"]);
    let before = w.object("ConfigMap/extra");
    let report = Run::of(&mut w.sourced(&["diff", "-o", "json"])).exits(1).json();
    assert!(report["differences"].as_array().unwrap().iter().all(|it| it["name"] != "extra"), "{report:#}");
    w.sync().ok();
    assert_eq!((shown(&w), w.object("ConfigMap/extra")), (json!("default"), before));
}

#[test]
fn a_restart_runs_no_helm_and_neither_another_commit_nor_a_rename_makes_a_revision() {
    let w = world();
    add_hook(&w, "migrate", "pre-install,pre-upgrade,pre-delete,post-delete");
    let once = secret("db", json!({"password": "{{ randAlphaNum 20 }}"}));
    template(&w, "db", with_annotation(once, "helm.sh/hook", "pre-install"));
    w.repo.commit();
    assert_eq!(hooks_of_sync(&w), ["migrate"]);
    let (password, writes) = (secret_value(&w, "db", "password"), w.writes().len());

    let marker = w.file("helm-ran");
    let broken = w.write("bin/helm", &format!("#!/bin/sh\n: >'{}'\nexit 1\n", marker.display()));
    fs::set_permissions(broken, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", w.file("bin").display(), std::env::var("PATH").unwrap());
    Run::of(restart(&w).env("PATH", path)).ok();
    assert!(!marker.exists(), "helm was run");
    // A restart applies each object once, which changes nothing.
    assert!(w.writes()[writes..].iter().all(|write| write.name == "web-web"), "{:#?}", &w.writes()[writes..]);

    w.repo.write("README.md", "Unrelated.").commit();
    sync_without_hooks(&w);
    diff(&w).ok();
    w.repo.write("sync.yaml", manifest_sync("shop", "chart")).commit();
    sync_without_hooks(&w);
    assert_eq!(revisions(&w), ["1 deployed"]);
    assert_eq!((shown(&w), secret_value(&w, "db", "password")), (json!("default"), password));
    assert_eq!(w.get(&w.record_id(WEB)), None);
    assert_eq!(w.record("manifestsync.shop")["status"]["releases"][0]["revision"], 1);
}

#[test]
fn a_corrupt_release_is_an_error_and_an_edited_one_is_never_applied() {
    let w = world();
    w.repo.commit();
    w.sync().ok();
    let store = |text: &str| w.patch(&format!("Secret/{FIRST}"), json!({"stringData": {"release": text}}));
    let (intact, running) = (secret_value(&w, FIRST, "release"), w.object("ConfigMap/web-web"));
    store("not a release");
    commit_values(&w, json!({"value": "two"}));
    w.sync().exits(1).says(&["corrupt"]);
    assert_contains(&w.record(WEB)["status"]["conditions"].to_string(), &["corrupt"]);
    assert_eq!(w.object("ConfigMap/web-web"), running);

    let packed = BASE64_STANDARD.decode(intact).unwrap();
    let mut release: Value = serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap();
    release["manifest"] = file(&[settings("web-web", "edited"), settings("added", "edited")]).into();
    let mut edited = GzEncoder::new(Vec::new(), Compression::default());
    serde_json::to_writer(&mut edited, &release).unwrap();
    store(&BASE64_STANDARD.encode(edited.finish().unwrap()));
    w.repo.write("sync.yaml", manifest_sync("web", "chart")).commit();
    Run::of(&mut restart(&w));
    assert_eq!((shown(&w), w.get("ConfigMap/added")), (json!("default"), None));
}

#[test]
fn an_account_that_may_not_touch_secrets_gets_its_chart_and_each_hook_once() {
    let w = world();
    limit_to(&w, &["configmaps", "jobs"]);
    add_hook(&w, "init", "pre-install");
    add_hook(&w, "migrate", "pre-upgrade");
    for (value, hook) in [("one", "init"), ("two", "migrate")] {
        commit_values(&w, json!({"value": value}));
        assert_eq!(hooks_of_sync(&w), [hook]);
        assert_eq!(hooks_run_by(&w, restart(&w)), [""; 0]);
        assert_eq!(shown(&w), value);
        assert_contains(&condition(&w.record(WEB), "Ready")["message"].to_string(), &["is not stored"]);
    }
    assert_eq!(revisions(&w), [""; 0]);
}

#[test]
fn two_documents_with_one_release_name_both_get_their_objects() {
    let w = world();
    template(&w, "show", settings("{{ .Values.name }}", "{{ .Values.value }}"));
    add_hook(&w, "smoke", "test");
    for value in ["one", "two"] {
        for (path, name) in [("sync.yaml", "a"), ("second.yaml", "b")] {
            let helm = json!({"values": {"name": name, "value": value}});
            w.repo.write(path, format!("{}  helm: {helm}\n", manifest_sync(name, "chart")));
        }
        w.repo.commit();
        w.sync().ok();
        Run::of(&mut restart(&w)).ok();
        assert_eq!(["ConfigMap/a", "ConfigMap/b"].map(|id| w.field(id, "/data/value")), [value; 2]);
    }
    assert_eq!(revisions(&w), ["1 superseded", "2 deployed"]);
}

#[test]
fn a_release_whose_record_was_lost_goes_with_its_objects_and_runs_no_hook() {
    let w = world();
    add_document(&w, "other", "");
    add_hook(&w, "drain", "pre-delete");
    w.repo.commit();
    w.sync().ok();
    w.delete(&w.record_id(WEB));
    w.repo.remove("sync.yaml").commit();
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!(revisions(&w), ["1 deployed"]);

    on_record(&w, "approve", WEB, &[]).ok();
    w.sync().ok();
    assert_eq!(revisions(&w), [""; 0]);
    assert_eq!(w.list("Job").len(), 0);
}
