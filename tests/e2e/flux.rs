//! A Flux repository, run as it is. `like_flux` compares builds with the real `flux`, and `shadowing` has the switch.

use crate::{harness::*, objects::*};

const APPS: &str = "kustomization.$NAME.apps";

pub fn kustomization(name: &str, path: &str, more: Value) -> Value {
    let source = json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    let mut spec =
        json!({"interval": "1m", "path": path, "prune": true, "targetNamespace": "$NAME", "sourceRef": source});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut object = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec);
    object["metadata"]["namespace"] = "$NAME".into();
    object
}

pub fn root(more: Value) -> Value {
    let mut root = kustomization("flux-system", "./prod", more);
    root["metadata"]["namespace"] = "flux-system".into();
    root["spec"].as_object_mut().unwrap().remove("targetNamespace");
    root
}

pub fn world() -> World {
    tool("kustomize");
    let w = World::new();
    w.configure(json!({"flux": {"path": "prod"}}));
    w.repo.write("apps/a.yaml", config_map("a", "1")).write("apps/b.yaml", config_map("b", "1"));
    w
}

fn apps(w: &World) -> String {
    APPS.replace("$NAME", &w.name)
}

#[test]
fn the_root_defines_itself_and_a_bad_definition_is_no_dead_end() {
    let w = world();
    let with_folder =
        |from: Value| root(json!({"postBuild": {"substitute": {"FOLDER": "apps"}, "substituteFrom": from}}));
    let child = kustomization("apps", "./${FOLDER}", json!({}));
    w.repo.write("prod/all.yaml", file(&[with_folder(json!([])), child.clone()])).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b"]);
    assert_eq!(w.record(&apps(&w))["status"]["parent"], format!("{}.kustomization.flux-system.flux-system", w.name));

    let _daemon = polling_daemon(&w);
    let missing = json!([{"kind": "ConfigMap", "name": "missing"}]);
    w.repo.write("prod/all.yaml", file(&[with_folder(missing), child.clone()])).commit();
    wait_says(&w, "kustomization.flux-system.flux-system", "ConfigMap/flux-system/missing");
    assert_eq!(w.config_maps(), ["a", "b"]);
    let mended = w.repo.write("prod/all.yaml", file(&[with_folder(json!([])), child])).remove("apps/b.yaml").commit();
    w.wait_ready(&mended);
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn without_prune_nothing_is_deleted_and_dropping_the_setting_deletes_nothing() {
    let w = world();
    w.repo.write("more/c.yaml", config_map("c", "1"));
    let more = kustomization("more", "more", json!({}));
    w.repo
        .write("prod/all.yaml", file(&[kustomization("apps", "apps", json!({"prune": false})), more.clone()]))
        .commit();
    w.sync().ok();
    w.repo.remove("apps/b.yaml").commit();
    w.sync().ok();
    w.repo.write("prod/all.yaml", file(&[more])).commit();
    w.sync().ok();
    w.configure(json!({}));
    w.sync().exits(1).says(&["ConfigMap/", "towline approve"]);
    assert_eq!(w.config_maps(), ["a", "b", "c"]);
}

#[test]
fn a_refused_field_or_a_missing_source_stops_that_document_alone() {
    let w = world();
    w.repo.write("more/c.yaml", config_map("c", "1"));
    let more = kustomization("more", "more", json!({}));
    w.repo.write("prod/apps.yaml", file(&[kustomization("apps", "apps", json!({}))]));
    w.repo.write("prod/more.yaml", file(&[more])).commit();
    w.sync().ok();
    let elsewhere = json!({"kubeConfig": {"secretRef": {"name": "other"}}});
    let lost = json!({"sourceRef": {"kind": "GitRepository", "name": "lost"}});
    for (index, (field, part)) in [(elsewhere, "kubeConfig"), (lost, "lost")].into_iter().enumerate() {
        w.repo.write("prod/apps.yaml", file(&[kustomization("apps", "apps", field)]));
        w.repo.write("more/c.yaml", config_map("c", &format!("v{index}"))).commit();
        w.sync().exits(1).says(&["prod/apps.yaml:", "Kustomization/", part]);
        assert_eq!(w.config_maps(), ["a", "b", "c"]);
        assert_eq!(w.object("ConfigMap/c")["data"], settings("c", &format!("v{index}"))["data"]);
    }
}

#[test]
fn offline_lists_what_needs_the_network_and_prints_the_rest() {
    let w = world();
    let in_test = |mut object: Value| {
        object["metadata"]["namespace"] = "$NAME".into();
        object
    };
    let url = format!("http://127.0.0.1:{}", free_port());
    let source =
        |kind: &str, url: String| in_test(object("source.toolkit.fluxcd.io/v1", kind, "far", json!({"url": url})));
    let chart = json!({"chart": "web", "version": "1.0.0", "sourceRef": {"kind": "HelmRepository", "name": "far"}});
    let objects = [
        kustomization("apps", "apps", json!({})),
        kustomization("far", ".", json!({"sourceRef": {"kind": "GitRepository", "name": "far"}})),
        source("GitRepository", format!("{url}/far.git")),
        source("HelmRepository", url),
        in_test(object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", json!({"chart": {"spec": chart}}))),
    ];
    w.repo.write("prod/all.yaml", file(&objects)).commit();
    let folder = w.repo.git(&["rev-parse", "--show-toplevel"]);
    let run = w.towline(&["render", "--dir", folder.trim(), "--flux", "prod", "--offline", "-o", "json"]).ok();
    let run = run.says(&["skipped Kustomization/", "far.git", "skipped HelmRelease/", "the chart web"]);
    assert_eq!(run.json()["items"].as_array().unwrap().len(), 2);
}

#[test]
fn a_variable_from_a_secret_stays_secret_in_the_child_that_it_is_passed_to() {
    let w = world();
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "vars"}, "stringData": {"KEY": "hunter2-hunter2"}}));
    let from_secret = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}});
    let passed_on = json!({"postBuild": {"substitute": {"PASSED": "${KEY}"}}});
    w.repo.write("prod/all.yaml", file(&[kustomization("middle", "middle", from_secret)]));
    w.repo.write("middle/apps.yaml", file(&[kustomization("apps", "apps", passed_on)]));
    w.repo.write("apps/a.yaml", config_map("a", "is ${PASSED}")).commit();
    Run::of(&mut w.sourced(&["diff"])).exits(1).says(&["is ***"]).never_says("hunter2");
    w.sync().ok();
    assert_eq!(w.object("ConfigMap/a")["data"], settings("a", "is hunter2-hunter2")["data"]);
}

#[test]
fn what_is_removed_while_it_is_suspended_or_asks_to_be_kept_leaves_its_objects() {
    let w = world();
    w.repo.write("more/c.yaml", config_map("c", "1")).write("prod/own.yaml", file(&[root(json!({}))]));
    let write = |apps: Value, more: Value| {
        w.repo
            .write("prod/all.yaml", file(&[kustomization("apps", "apps", apps), kustomization("more", "more", more)]));
        w.repo.commit();
    };
    write(json!({}), json!({}));
    w.sync().ok();
    write(json!({"suspend": true}), json!({"prune": false, "notAField": true}));
    w.sync().exits(1);
    w.repo.remove("prod/all.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["a", "b", "c"]);
}

#[test]
fn a_second_definition_does_not_take_over_while_the_first_is_broken() {
    let w = world();
    w.repo.write("prod/all.yaml", file(&[kustomization("p", "p", json!({}))]));
    w.repo.write("p/apps.yaml", file(&[kustomization("apps", "apps", json!({}))])).commit();
    w.sync().ok();
    w.repo.write("prod/more.yaml", file(&[kustomization("q", "q", json!({}))])).write("p/typo.yaml", "a: [");
    w.repo.write("q/apps.yaml", file(&[kustomization("apps", "old", json!({}))]));
    w.repo.write("old/a.yaml", config_map("a", "0")).commit();
    w.sync().exits(1).says(&["defined it and cannot be rendered"]);
    assert_eq!(w.object("ConfigMap/a")["data"], settings("a", "1")["data"]);
}

#[test]
fn two_kustomizations_share_an_object_until_the_last_lets_go() {
    let w = world();
    w.repo.write("more/a.yaml", config_map("a", "1")).write("more/c.yaml", config_map("c", "1"));
    let both = [kustomization("apps", "apps", json!({})), kustomization("more", "more", json!({}))];
    w.repo.write("prod/all.yaml", file(&both)).commit();
    w.sync().ok();
    let first = w.object("ConfigMap/a");
    w.sync().ok();
    assert_eq!(w.object("ConfigMap/a")["metadata"]["resourceVersion"], first["metadata"]["resourceVersion"]);
    let holder = first["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"].as_str().unwrap();
    let other = if holder == "apps" { "more" } else { "apps" };

    w.repo.write(&format!("{other}/a.yaml"), config_map("a", "2")).commit();
    w.sync().exits(1).says(&["ConfigMap/"]);
    w.repo.write(&format!("{other}/a.yaml"), config_map("a", "1")).remove(&format!("{holder}/a.yaml")).commit();
    w.sync().ok();
    assert_eq!(w.object("ConfigMap/a")["metadata"]["uid"], first["metadata"]["uid"]);
    w.repo.remove(&format!("{other}/a.yaml")).commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["b", "c"]);
}

#[test]
fn messages_name_the_file_in_git_and_a_refused_check_does_not_stop_an_offline_render() {
    let w = world();
    let of_flux = |api: &str, kind: &str, name: &str, spec: Value| {
        let mut object = object(api, kind, name, spec);
        object["metadata"]["namespace"] = "$NAME".into();
        object
    };
    let generator = json!({
        "sources": [{"alias": "all", "kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}],
        "artifacts": [{"name": "made", "copy": [{"from": "@all/apps/**", "to": "@artifact/web/"}]}],
    });
    let copied = json!({
        "sourceRef": {"kind": "ExternalArtifact", "name": "made"},
        "postBuild": {"substitute": {"SET": "1"}},
    });
    let provided = json!({"inputsFrom": [{"name": "far"}], "resources": []});
    let objects = [
        of_flux("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "all", generator),
        kustomization("apps", "web", copied),
        kustomization("more", "more", json!({})),
    ];
    let set = of_flux("fluxcd.controlplane.io/v1", "ResourceSet", "far", provided);
    w.repo.write("apps/far.yaml", file(&[set])).write("apps/a.yaml", config_map("a", "a${SET}${UNSET}"));
    w.repo.write("prod/all.yaml", file(&objects)).write("more/c.yaml", config_map("c", "1")).commit();
    let folder = w.repo.git(&["rev-parse", "--show-toplevel"]);
    let run = |command| w.towline(&[command, "--dir", folder.trim(), "--flux", "prod", "--offline"]);
    run("render").ok().says(&[
        "a sync would refuse: apps/far.yaml:",
        "`UNSET` is not set",
        "interval (likewise 1 more)",
    ]);
    run("validate").exits(1).says(&["apps/far.yaml:", "spec.inputsFrom"]);
}

#[test]
fn a_secret_is_masked_in_a_key_in_a_url_and_when_yaml_or_a_child_has_changed_it() {
    let w = world();
    let values = json!({"A": "marker-a", "CUT": "marker-b #c", "QUOTED": "'marker-d'", "MAP": r#"{"e":"marker-e"}"#});
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "vars"}, "stringData": values}));
    let from_secret = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}});
    w.repo.write("prod/all.yaml", file(&[kustomization("middle", "middle", from_secret)]));
    let map = |name, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let url = format!("http://127.0.0.1:{}/${{A}}.git", free_port());
    let objects = [
        map("keys", json!({"${A}": "v", "cut": "${CUT}", "quoted": "${QUOTED}"})),
        map("split", json!("${MAP}")),
        map("refused", json!({"${A} !": "v"})),
        kustomization("apps", "apps", json!({"postBuild": {"substitute": {"PASSED": "${A}"}}})),
        kustomization("far", ".", json!({"sourceRef": {"kind": "GitRepository", "name": "far"}})),
        object("source.toolkit.fluxcd.io/v1", "GitRepository", "far", json!({"url": url})),
    ];
    w.repo.write("middle/all.yaml", file(&objects)).write("apps/a.yaml", config_map("a", "${PASSED^^}")).commit();
    let diff = Run::of(&mut w.sourced(&["diff"]));
    diff.says(&["*** (key 1)", "/***.git"]).never_says("marker").never_says("MARKER");
    w.sync().exits(1).never_says("marker");
    assert_eq!(w.object("ConfigMap/keys")["data"], json!({"marker-a": "v", "cut": "marker-b", "quoted": "marker-d"}));
}

#[test]
fn a_variable_is_put_down_to_its_line_in_the_repository_even_through_an_artifact() {
    let w = world();
    let source = json!({"alias": "a", "kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    let artifact = json!({"name": "made", "copy": [{"from": "@a/apps/**", "to": "@artifact/base/"}]});
    let spec = json!({"sources": [source], "artifacts": [artifact]});
    let mut generator = object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "made", spec);
    generator["metadata"]["namespace"] = "$NAME".into();
    let source = json!({"kind": "ExternalArtifact", "name": "made"});
    let fields = json!({"sourceRef": source, "namePrefix": "x-", "postBuild": {"substitute": {"A": "a: b"}}});
    w.repo.write("prod/all.yaml", file(&[generator, kustomization("apps", "base", fields)]));
    let validate = |value: &str| {
        let text = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: b}}\ndata:\n  j: v\n  k: {value}\n");
        w.repo.write("apps/b.yaml", text).commit();
        Run::of(&mut w.sourced(&["validate"])).says(&["apps/b.yaml:6:6: ConfigMap/x-b: data.k: "])
    };
    validate("${A}").exits(1).says(&["not valid YAML"]);
    validate("${a.b}").exits(1).says(&["no valid variable"]);
    validate("a${UNSET}").ok().says(&["`UNSET` is not set, so it is empty"]);
    w.repo.write("apps/b.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {}\n").commit();
    Run::of(&mut w.sourced(&["validate"])).exits(1).says(&["apps/b.yaml:3:", "has no `metadata.name`"]);
}

#[test]
fn a_default_account_confines_a_tenant_although_its_installation_renders_later_or_breaks() {
    let w = world();
    let in_system = |name: &str| {
        let mut object = kustomization(name, name, json!({"targetNamespace": "flux-system"}));
        object["metadata"]["namespace"] = "flux-system".into();
        object
    };
    let instance =
        object("fluxcd.controlplane.io/v1", "FluxInstance", "flux", json!({"cluster": {"multitenant": true}}));
    let source = json!({"url": "$REPO", "ref": {"branch": "main"}});
    let mut source = object("source.toolkit.fluxcd.io/v1", "GitRepository", "own", source);
    source["metadata"]["namespace"] = "$NAME".into();
    let tenant = kustomization("apps", "apps", json!({"sourceRef": {"kind": "GitRepository", "name": "own"}}));
    w.repo.write("prod/all.yaml", file(&[in_system("one"), source, tenant]).replace("$REPO", &w.repo.url));
    w.repo.write("one/two.yaml", file(&[in_system("two")])).write("two/flux.yaml", file(&[instance])).commit();
    w.sync().exits(1).says(&["forbidden"]);
    w.repo.write("one/typo.yaml", "a: [").commit();
    w.sync().exits(1).says(&["defined it and cannot be rendered"]);
    assert_eq!(w.config_maps(), [""; 0]);
}

#[test]
fn a_manifest_sync_with_allow_cannot_define_a_kustomization() {
    let w = world();
    w.repo.write("prod/root.yaml", file(&[root(json!({}))]));
    w.repo.write("sync.yaml", manifest_sync("team", "team") + "  allow: {namespaces: [$NAME]}\n");
    w.repo.write("team/apps.yaml", file(&[kustomization("apps", "apps", json!({}))])).commit();
    Run::of(&mut w.sourced(&["validate"])).exits(1).says(&["team/apps.yaml:", "ManifestSync/team has `allow`"]);
}

#[test]
fn a_file_of_which_kustomize_would_read_only_the_first_object_is_refused() {
    let w = world();
    let text = format!("{}\n---\n{}\n", settings("a", "1"), settings("b", "1"));
    w.repo.write("prod/both.yaml", text.replace('\n', "\r")).commit();
    Run::of(&mut w.sourced(&["validate"])).exits(1).says(&["prod/both.yaml: its lines end in a bare CR"]);
}

#[test]
fn a_document_that_turns_into_another_of_fluxs_kinds_is_held() {
    let w = world();
    let mut apps = kustomization("apps", "apps", json!({}));
    w.repo.write("prod/all.yaml", file(std::slice::from_ref(&apps))).commit();
    w.sync().ok();
    apps["apiVersion"] = "source.toolkit.fluxcd.io/v1".into();
    apps["kind"] = "GitRepository".into();
    w.repo.write("prod/all.yaml", file(&[apps])).commit();
    w.sync().exits(1).says(&["towline approve"]);
    assert_eq!(w.config_maps(), ["a", "b"]);
}

#[test]
fn an_account_in_flux_system_defines_only_what_it_may_write() {
    let w = world();
    let mut limited = kustomization("limited", "limited", json!({"serviceAccountName": "$NAME"}));
    limited["metadata"]["namespace"] = "flux-system".into();
    w.repo.write("prod/all.yaml", file(&[limited]));
    w.repo.write("limited/apps.yaml", file(&[kustomization("apps", "apps", json!({}))])).commit();
    w.sync().exits(1).says(&["limited/apps.yaml:", "may not patch kustomizations in"]);
    assert_eq!(w.config_maps(), [""; 0]);

    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "define", "namespace": "$NAME"}));
    let rule =
        json!({"apiGroups": ["kustomize.toolkit.fluxcd.io"], "resources": ["kustomizations"], "verbs": ["patch"]});
    let role = json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]});
    let binding = json!({
        "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "define"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "flux-system", "name": "$NAME"}],
    });
    w.repo.write("prod/rights.yaml", file(&[role, binding])).commit();
    let _daemon = w.daemon();
    w.wait("ConfigMap/a", |_| true);
}
