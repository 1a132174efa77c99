//! What a chart gets from the cluster, and the CRDs and subcharts that it brings.

use std::fs;

use base64::prelude::*;

use crate::{
    chart_steps::*,
    harness::*,
    helm::{chart, world},
    objects::*,
    pruning::{WEB, add_document, uid, widget, widget_crd},
};

fn crd_id(w: &World, plural: &str) -> String {
    format!("CustomResourceDefinition/{plural}.{}.example.com", w.name)
}

#[track_caller]
fn assert_hidden(text: &str, value: &str) {
    for form in [value, &BASE64_STANDARD.encode(value)] {
        assert!(!text.contains(form), "{form:?} is in:\n{text}");
    }
}

#[test]
fn lookup_has_the_accounts_rights_and_no_secret_from_the_cluster_is_printed() {
    let (w, other) = (world(), World::new());
    limit_to(&w, &["configmaps", "secrets"]);
    let values = ["looked-up-marker", "referenced-marker", "foreign-marker"];
    w.apply(secret("found", json!({"word": values[0]})));
    w.apply(secret("given", json!({"values.yaml": format!("value: {}", values[1])})));
    other.apply(secret("found", json!({"word": values[2]})));
    let found = "(lookup `v1` `Secret` .Values.from `found`).data.word";
    let absent = "{{ len (lookup `v1` `Secret` .Release.Namespace `absent`) }}";
    template(&w, "found", settings("found", &format!("{{{{ {found} | b64dec }}}} {{{{ {found} }}}} {absent}")));
    let look_in = |namespace: &str| {
        commit_helm(&w, json!({"values": {"from": namespace}, "valuesFrom": [{"kind": "Secret", "name": "given"}]}))
    };
    look_in(&w.name);
    let mut printed = diff(&w).exits(1).text() + &w.sync().ok().text();
    let applied = w.object("ConfigMap/found");
    assert_eq!(applied["data"]["value"], format!("{} {} 0", values[0], BASE64_STANDARD.encode(values[0])));
    assert_eq!(shown(&w), values[1]);

    // This template would render if a refusal counted as "not found".
    template(&w, "found", settings("found", "{{ len (lookup `v1` `Secret` .Values.from `found`) }}"));
    look_in(&other.name);
    printed += &w.sync().exits(1).text();
    assert_eq!(w.object("ConfigMap/found"), applied);

    template(&w, "found", format!("{{{{ fail (print `stop ` ({found} | b64dec) ` ` .Values.value) }}}}"));
    look_in(&w.name);
    printed += &(diff(&w).exits(2).text() + &w.sync().exits(1).says(&["stop"]).text());
    printed += &(on_record(&w, "status", WEB, &[]).text() + &w.record(WEB).to_string());
    for value in values {
        assert_hidden(&printed, value);
    }
}

#[test]
fn each_item_of_a_list_from_a_secret_is_masked() {
    let w = world();
    w.apply(secret("given", json!({"list": "{marker-one,marker-two}"})));
    template(&w, "list", settings("list", "{{ join `;` .Values.list }}"));
    let from = json!({"kind": "Secret", "name": "given", "valuesKey": "list", "targetPath": "list"});
    commit_helm(&w, json!({"valuesFrom": [from]}));
    diff(&w).exits(1).says(&["***;***"]).never_says("marker");
}

#[test]
fn a_chart_sees_only_the_clusters_apis_and_gains_an_object_when_a_crd_comes() {
    let w = world();
    template(&w, "old", settings("old", "{{ .Capabilities.APIVersions.Has `extensions/v1beta1` }}"));
    let has_widgets = "{{ if .Capabilities.APIVersions.Has `$NAME.example.com/v1` }}\n";
    template(&w, "widget", [has_widgets, &widget("v1"), "{{ end }}"].concat());
    let (commit, _daemon) = (w.repo.commit(), w.daemon());
    w.wait_ready(&commit);
    assert_eq!(w.field("ConfigMap/old", "/data/value"), "false");
    let crd = w.write("crd.yaml", &widget_crd(&["v1"]));
    w.cluster.kubectl(&["create", "--validate=false", "-f", crd.to_str().unwrap()]).ok();
    w.wait(&format!("Widget.{}.example.com/one", w.name), |_| true);
}

#[test]
fn render_and_validate_can_be_told_the_version_and_the_apis() {
    let w = world();
    let needs = "{{ if not (.Capabilities.APIVersions.Has `toys.example/v1`) }}{{ fail `no toys` }}{{ end }}\n";
    template(&w, "needs", needs.to_owned() + &config_map("version", "minor-{{ .Capabilities.KubeVersion.Minor }}"));
    w.repo.write("chart/Chart.yaml", chart("web", "1.0.0") + "kubeVersion: '<1.30.0'\n").commit();
    let run = |args: &[&[&str]]| Run::of(&mut w.sourced(&args.concat()));
    let (version, apis) = (["--kube-version", "1.29.0"], ["--api-versions", "toys.example/v1"]);
    run(&[&["validate"], &apis]).exits(1).says(&["kubeVersion"]);
    run(&[&["validate"], &version]).exits(1).says(&["no toys"]);
    run(&[&["validate"], &version, &apis]).ok();
    run(&[&["render"], &version, &apis]).ok().says(&["minor-29"]);
}

#[test]
fn a_change_to_what_values_from_names_takes_effect_at_once_and_what_is_missing_is_named() {
    let w = world();
    template(&w, "db", secret("db", json!({"password": "{{ .Values.db.password }}"})));
    let sources = json!([
        {"kind": "ConfigMap", "name": "base-values"},
        {"kind": "Secret", "name": "db-login", "valuesKey": "the-word", "targetPath": "db.password"},
        {"kind": "Secret", "name": "absent", "optional": true},
    ]);
    let commit = commit_helm(&w, json!({"valuesFrom": sources}));
    let set_base = |text: &str| {
        let metadata = json!({"name": "base-values"});
        w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"values.yaml": text}}))
    };
    set_base("value: one");
    w.sync().exits(1).says(&["db-login"]);
    w.apply(secret("db-login", json!({"another": "marker-0"})));
    let daemon = w.daemon();
    wait_says(&w, WEB, "the-word");
    assert_eq!(w.get("ConfigMap/web-web"), None);

    w.patch("Secret/db-login", json!({"stringData": {"the-word": "marker-1"}}));
    w.wait_ready(&commit);
    assert_eq!((shown(&w), secret_value(&w, "db", "password")), (json!("one"), "marker-1".into()));
    set_base("value: two");
    w.wait("ConfigMap/web-web", |object| object["data"]["value"] == "two");
    w.patch("Secret/db-login", json!({"stringData": {"the-word": "marker-2"}}));
    wait_for("the new password", || secret_value(&w, "db", "password") == "marker-2");

    w.delete("ConfigMap/base-values");
    wait_says(&w, WEB, "base-values");
    assert_eq!(shown(&w), "two");
    daemon.term().never_says("marker-");
}

#[test]
fn crds_can_be_skipped_and_come_once_from_each_subchart_that_is_on() {
    let w = world();
    let needs = "dependencies:\n- {name: part, version: 1.0.0, alias: left}\n\
                 - {name: part, version: 1.0.0, alias: right}\n\
                 - {name: spare, version: 1.0.0, condition: spare.enabled}\n";
    w.repo.write("chart/Chart.yaml", chart("web", "1.0.0") + needs);
    w.repo.write("chart/values.yaml", "{value: default, spare: {enabled: false}}");
    let gadgets = widget_crd(&["v1"]).replace("widget", "gadget").replace("Widget", "Gadget");
    for (name, crd) in [("part", widget_crd(&["v1"])), ("spare", gadgets)] {
        let folder = format!("chart/charts/{name}");
        w.repo
            .write(&format!("{folder}/Chart.yaml"), chart(name, "1.0.0"))
            .write(&format!("{folder}/crds/a.yaml"), crd);
        w.repo.write(&format!("{folder}/templates/a.yaml"), config_map("'{{ .Chart.Name }}'", "1"));
    }
    for (helm, has_widgets) in [(json!({"crds": "skip"}), false), (json!({}), true)] {
        commit_helm(&w, helm);
        w.sync().ok();
        assert_eq!(w.config_maps(), ["left", "right", "web-web"]);
        assert_eq!(["widgets", "gadgets"].map(|plural| w.get(&crd_id(&w, plural)).is_some()), [has_widgets, false]);
    }
}

#[test]
fn a_vendored_archive_of_another_version_is_not_used_in_silence() {
    let w = world();
    let source = w.write("part/Chart.yaml", &chart("part", "1.0.0"));
    w.write("part/templates/a.yaml", &config_map("part", "1"));
    let (folder, home) = (source.parent().unwrap(), w.file(""));
    helm(&w, &["package", folder.to_str().unwrap(), "--destination", home.to_str().unwrap()]);
    w.repo.write("chart/charts/part-1.0.0.tgz", fs::read(w.file("part-1.0.0.tgz")).unwrap());
    let ask_for = |version: &str| {
        let needs = json!([{"name": "part", "version": version, "repository": w.repo.url}]);
        w.repo.write("chart/Chart.yaml", format!("{}dependencies: {needs}\n", chart("web", "1.0.0"))).commit();
        w.sync()
    };
    ask_for("1.0.0").ok();
    ask_for("2.0.0").says(&["part", "2.0.0"]);
    assert_eq!(w.config_maps(), ["part", "web-web"]);
}

#[test]
fn documents_share_an_identical_crd_and_namespace_until_the_last_one_goes() {
    let w = world();
    add_document(&w, "other", "");
    template(&w, "namespace", "apiVersion: v1\nkind: Namespace\nmetadata: {name: $NAME-shared}\n");
    w.repo.write("chart/crds/widget.yaml", widget_crd(&["v1"]));
    w.repo.commit();
    w.sync().ok();
    let shared = || [crd_id(&w, "widgets"), format!("Namespace/{}-shared", w.name)].map(|id| uid(&w, &id));
    let before = shared();
    w.repo.write("second.yaml", manifest_sync("second", "chart") + "  helm: {releaseName: second}\n").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["other", "second-web", "web-web"]);
    diff(&w).ok();

    w.repo.remove("sync.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["other", "second-web"]);
    assert_eq!(w.get(&w.record_id(WEB)), None);

    w.repo.remove("second.yaml").commit();
    w.sync().exits(1).says(&["widgets.", "-shared", "towline approve"]);
    assert_eq!(w.record("manifestsync.second")["status"]["held"]["count"], 2);
    assert_eq!(shared(), before);
}
