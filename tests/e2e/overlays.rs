//! The fields that Flux's objects are translated into, where they need a cluster.

use crate::{
    chart_steps::*,
    harness::*,
    helm::world,
    sops::{self, DATA_ONLY, Key},
};

#[test]
fn variables_and_keys_come_from_the_cluster_and_a_change_takes_effect() {
    let w = World::new();
    let key = Key::new();
    let fields = "  layout: flux\n  decryption: {secretRef: {name: keys}}\n  postBuild:\n    strict: true\n    \
        substituteFrom: [{kind: ConfigMap, name: vars}, {kind: Secret, name: vars}, {kind: Secret, name: b, optional: true}]\n";
    let [one, two] = ["one", "two"].map(|name| key.encrypt("a.yaml", &sops::secret(name, "marker-${ZONE}"), DATA_ONLY));
    let joined = format!("{one}---\n{}---\n{}", config_map("a", "${ZONE}"), two.replace("name: two", "name: edited"));
    w.repo.write("sync.yaml", manifest_sync("web", "app") + fields).write("app/all.yaml", joined).commit();
    Run::of(&mut sops::towline(&w, &["render", "--show-secrets"])).ok().says(&["ENC[AES256_GCM", "skipped"]);

    w.apply(secret("vars", json!({"OTHER": "marker-other"})));
    let daemon = Daemon::start(&mut sops::towline(&w, &["run"]));
    daemon.wait_log(&["there is no ConfigMap"]);
    w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "vars"}, "data": {"ZONE": "north"}}));
    daemon.wait_log(&["sync.yaml:", "spec.decryption.secretRef: there is no Secret"]);
    w.apply(secret("keys", json!({"a.agekey": Key::new().identity, "b.agekey": key.identity})));
    w.wait("Secret/edited", |_| true);
    assert_eq!(secret_value(&w, "edited", "value"), "marker-north");
    w.patch("ConfigMap/vars", json!({"data": {"ZONE": "south"}}));
    w.wait("ConfigMap/a", |map| map["data"]["value"] == "south");
    daemon.term().never_says("marker");
}

#[test]
fn a_post_rendered_release_is_taken_over_as_it_is_and_a_new_patch_upgrades_it() {
    tool("kustomize");
    let w = world();
    let map = |name: &str, value: &str| config_map(name, value).replace("metadata:\n", "metadata:\n  LABELS\n");
    let hook = map("hook", "1").replace("LABELS", "annotations: {helm.sh/hook: pre-upgrade}");
    // The chart stands in for Flux's post-renderer, which labels all but the hooks.
    let labelled = map("a", "patched").replace("LABELS", "labels: {helm.toolkit.fluxcd.io/name: web}");
    w.repo.remove("chart/templates/show.yaml");
    template(&w, "all", format!("{labelled}---\n{hook}"));
    helm(&w, &["install", "web", "./chart"]);

    let plain = map("a", "plain").replace("LABELS", "annotations: {}");
    template(&w, "all", format!("{plain}---\n{}---\n{hook}", config_map("dropped", "1")));
    let commit = |value: &str| {
        let set = format!(
            "- {{op: add, path: /data/value, value: {value}}}\n- {{op: add, path: /metadata/annotations, value: {{}}}}"
        );
        let drop = "{$patch: delete, apiVersion: v1, kind: ConfigMap, metadata: {name: dropped}}";
        let patches = json!([{"patch": set, "target": {"name": "a"}}, {"patch": drop}]);
        let helm = json!({"postRenderers": [{"kustomize": {"patches": patches}}]});
        let labels = "  commonMetadata: {labels: {helm.toolkit.fluxcd.io/name: web}}\n";
        w.repo.write("sync.yaml", format!("{}{labels}  helm: {helm}\n", manifest_sync("web", "chart"))).commit();
    };
    commit("patched");
    w.sync().ok();
    assert_eq!((revisions(&w), w.config_maps()), (vec!["1 deployed".to_owned()], vec!["a".to_owned()]));
    commit("again");
    w.sync().ok();
    assert_eq!(revisions(&w), ["1 superseded", "2 deployed"]);
    assert_eq!(w.field("ConfigMap/hook", "/metadata/labels")["helm.toolkit.fluxcd.io/name"], "web");
    helm(&w, &["get", "manifest", "web"]).says(&["all.yaml", "value: again"]).never_says("dropped");
}

#[test]
fn a_chart_is_repackaged_and_stored_elsewhere_and_keeps_its_generated_values() {
    tool("kustomize");
    let w = world();
    let other = format!("{}-store", w.name);
    w.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}}));
    w.within(&other).apply(secret("given", json!({"text": "{1,a\\,b}"})));
    let data = "{version: '{{ .Chart.Version }}', values: '{{ toJson .Values }}', password: '{{ randAlphaNum 20 }}'}";
    template(&w, "show", format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData: {data}\n"));
    w.repo.write("a.values", "map: {a: 1, b: 1}\n").write("b.values", "map: {b: 2}\n");
    let from = json!({"kind": "Secret", "name": "given", "namespace": other, "valuesKey": "text", "targetPath": "t", "literal": true});
    let helm = json!({
        "storageNamespace": other, "trackDigest": true, "valuesFrom": [from],
        "chartValuesFiles": ["a.values", "missing", "b.values"], "ignoreMissingValuesFiles": true,
    });
    w.repo.write("sync.yaml", format!("{}  namePrefix: x-\n  helm: {helm}\n", manifest_sync("web", "chart"))).commit();
    w.sync().ok();
    assert_eq!(secret_value(&w, "x-a", "values"), r#"{"map":{"a":1,"b":2},"t":"{1,a\\,b}"}"#);
    let password = secret_value(&w, "x-a", "password");
    let commit = w.repo.write("README", "changed").commit();
    w.sync().ok();
    assert_eq!(secret_value(&w, "x-a", "version"), format!("1.0.0+{}", &commit[..12]));
    assert_eq!(secret_value(&w, "x-a", "password"), password);
    assert_eq!((revisions(&w).len(), w.within(&other).list("Secret?labelSelector=owner=helm").len()), (0, 2));
}
