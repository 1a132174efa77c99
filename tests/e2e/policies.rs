//! A document's own say in how it is applied, and in what makes it Ready.

use crate::harness::*;
use crate::objects::{file, object, push, set_rolled_out, settings, wait_says, with_annotation, workload};

const RECORD: &str = "manifestsync.web";

/// `fields` are lines of the document's `spec`.
fn document(w: &World, fields: &[&str]) {
    let fields: String = fields.iter().map(|field| format!("  {field}\n")).collect();
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &fields);
}

fn value(w: &World, name: &str) -> Value {
    w.field(&format!("ConfigMap/{name}"), "/data/value")
}

fn edit(w: &World, name: &str, value: &str) {
    w.patch(&format!("ConfigMap/{name}"), json!({"data": {"value": value}}));
}

#[test]
fn without_wait_only_waves_and_health_checks_count() {
    let w = World::new();
    let late = with_annotation(workload("late"), "towline.dev/wave", "1");
    document(&w, &["wait: false"]);
    w.repo.write("app/a.yaml", file(&[workload("early"), late])).commit();
    let daemon = w.daemon();
    wait_says(&w, RECORD, "wave 1 waits");
    set_rolled_out(&w, "early", true);
    w.wait_condition(RECORD, "Ready", "True");

    document(&w, &["wait: false", "healthChecks: [{kind: Deployment, name: late}, {kind: Deployment, name: other}]"]);
    push(&w, &daemon);
    wait_says(&w, RECORD, "late: 0 of 1");
    set_rolled_out(&w, "late", true);
    wait_says(&w, RECORD, "other: it does not exist");
    w.apply(workload("other"));
    wait_says(&w, RECORD, "other: 0 of 1");
    set_rolled_out(&w, "other", true);
    w.wait_condition(RECORD, "Ready", "True");
}

#[test]
fn expressions_decide_the_health_of_a_kind() {
    let w = World::new();
    let exprs = |current: &str| {
        format!(
            "healthCheckExprs: [{{apiVersion: v1, kind: ConfigMap, current: {current}, failed: data.state == 'bad'}}]"
        )
    };
    document(&w, &[&exprs("data.state ==")]);
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    w.sync().exits(1).says(&["sync.yaml:8", "not valid CEL"]);

    document(&w, &[&exprs("data.state == 'good'")]);
    w.repo.commit();
    let daemon = w.daemon();
    wait_says(&w, RECORD, "needs `state`");
    w.patch("ConfigMap/a", json!({"data": {"state": "bad"}}));
    wait_says(&w, RECORD, "Unhealthy");
    w.patch("ConfigMap/a", json!({"data": {"state": "good"}}));
    w.wait_condition(RECORD, "Ready", "True");
    document(&w, &[&exprs("data.state == 'better'")]);
    push(&w, &daemon);
    wait_says(&w, RECORD, "`current` is false");
}

#[test]
fn reported_drift_outlasts_a_restart_and_ends_with_the_next_version() {
    let w = World::new();
    document(&w, &["drift: report"]);
    w.repo.write("app/a.yaml", file(&[settings("a", "1"), settings("b", "1"), settings("c", "1")])).commit();
    let daemon = w.daemon();
    w.wait_condition(RECORD, "Ready", "True");
    w.patch("ConfigMap/c", json!({"data": {"added": "is no drift"}}));
    edit(&w, "a", "edited");
    wait_says(&w, RECORD, "a was edited;");
    w.delete("ConfigMap/b");
    wait_says(&w, RECORD, "a was edited, and 1 more");
    wait_for("an Event", || json!(w.events(&format!("{}.{RECORD}", w.name))).to_string().contains("by someone-else"));
    daemon.term();

    w.repo.write("README.md", "another commit").commit();
    let daemon = w.daemon();
    daemon.wait_log(&["a was edited"]);
    daemon.wait_log(&["b was deleted"]);
    assert_eq!((value(&w, "a"), w.get("ConfigMap/b")), (json!("edited"), None));

    w.repo.write("app/d.yaml", config_map("d", "1"));
    w.wait_ready(&push(&w, &daemon));
    assert_eq!([value(&w, "a"), value(&w, "b")], ["1", "1"]);
    w.wait(&w.record_id(RECORD), |record| condition(record, "Ready")["reason"] == "Ready");

    edit(&w, "a", "again");
    wait_says(&w, RECORD, "a was edited");
    document(&w, &[]);
    push(&w, &daemon);
    w.wait("ConfigMap/a", |map| map["data"]["value"] == "1");
}

#[test]
fn ignore_leaves_its_targets_alone_and_force_recreates() {
    let w = World::new();
    let fixed = |value| {
        let mut map = settings("fixed", value);
        map["immutable"] = true.into();
        map
    };
    document(&w, &["ignore: [{paths: [/data/value], target: {kind: ConfigMap, name: 'a|z'}}]"]);
    w.repo.write("app/a.yaml", file(&[settings("a", "1"), settings("ab", "1")]));
    w.repo.write("app/fixed.yaml", file(&[fixed("1")])).commit();
    let daemon = w.daemon();
    w.wait_condition(RECORD, "Ready", "True");
    edit(&w, "a", "edited");
    edit(&w, "ab", "edited");
    w.wait("ConfigMap/ab", |map| map["data"]["value"] == "1");
    w.repo.write("app/fixed.yaml", file(&[fixed("2")]));
    push(&w, &daemon);
    wait_says(&w, RECORD, "immutable");
    assert_eq!(value(&w, "a"), "edited");

    document(&w, &["force: true"]);
    w.wait_ready(&push(&w, &daemon));
    assert_eq!([value(&w, "a"), value(&w, "fixed")], ["1", "2"]);
}

#[test]
fn a_document_acts_as_its_account_until_its_objects_are_gone() {
    let w = World::new();
    w.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "deployer"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": w.name}],
    }));
    let account = "serviceAccount: $NAME/deployer";
    document(&w, &[account, "healthChecks: [{kind: Namespace, name: default}]"]);
    w.repo.write("other.yaml", manifest_sync("other", "other")).write("other/b.yaml", config_map("b", "1"));
    w.repo.write("app/a.yaml", config_map("a", "1")).commit();
    let daemon = w.daemon();
    wait_says(&w, RECORD, "forbidden");
    w.wait_condition("manifestsync.other", "Ready", "True");
    daemon.term();
    w.repo.remove("sync.yaml").commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["b"]);
    for request in w.cluster.answered_writes(&w.user).iter().filter(|request| request.resource == "configmaps") {
        assert_eq!(request.acting_as.ends_with(":deployer"), request.uri.contains("configmaps/a"), "{request:?}");
    }

    document(&w, &[account]);
    w.repo.remove("other.yaml").commit();
    w.configure(json!({"serviceAccount": "$NAME/another"}));
    w.sync().exits(1).says(&["spec.serviceAccount", ":another"]);
    assert_eq!(w.get("ConfigMap/a"), None);
}

#[test]
fn charts_share_crds_that_are_only_created() {
    let w = World::new();
    let crd = |short_name: &str| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "$NAME.example.com", "scope": "Namespaced",
            "names": {"kind": "Gizmo", "plural": "gizmos", "shortNames": [short_name]},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        file(&[object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gizmos.$NAME.example.com", spec)])
    };
    let add_chart = |name: &str| {
        w.repo.write(&format!("{name}/Chart.yaml"), format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"));
        w.repo.write(&format!("{name}/crds/a.yaml"), crd(name));
        let gizmo = object("$NAME.example.com/v1", "Gizmo", name, json!({}));
        w.repo.write(&format!("{name}/templates/a.yaml"), file(&[gizmo]));
        w.repo.write(&format!("{name}.yaml"), manifest_sync(name, name) + "  helm: {crds: create}\n").commit();
        w.sync().ok();
    };
    add_chart("one");
    add_chart("two");
    w.repo.remove("one.yaml").commit();
    w.sync().ok();
    let live = w.object(&format!("CustomResourceDefinition/gizmos.{}.example.com", w.name));
    assert_eq!((&live["spec"]["names"]["shortNames"], &live["metadata"]["labels"]), (&json!(["one"]), &Value::Null));
    assert_eq!(w.list(&format!("Gizmo.{}.example.com", w.name)).len(), 1);
}

#[test]
fn a_missing_namespace_can_be_left_to_someone_else() {
    let w = World::new();
    let sync = manifest_sync("web", "app").replace("$NAME", "$NAME-new") + "  createNamespace: false\n";
    w.repo.write("sync.yaml", sync).write("app/a.yaml", config_map("a", "1")).commit();
    let _daemon = w.daemon();
    wait_says(&w, RECORD, "not found");
    assert_eq!(w.get(&format!("Namespace/{}-new", w.name)), None);
}

#[test]
fn a_restart_leaves_the_reported_drift_of_a_releases_secret() {
    let w = World::new();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: '{{ .Values.key }}'}}";
    w.repo.write("app/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}").write("app/templates/a.yaml", secret);
    let sync_with = |key: &str| {
        document(&w, &["drift: report", &format!("helm: {{values: {{key: {key}}}}}")]);
        w.repo.write("README.md", w.requests().len().to_string()).commit();
        w.sync().ok();
        w.field("Secret/a", "/data/key")
    };
    assert_eq!(sync_with("one"), "b25l");
    w.patch("Secret/a", json!({"data": {"key": "ZWRpdA=="}}));
    assert_eq!(sync_with("one"), "ZWRpdA==");
    assert_eq!(sync_with("two"), "dHdv");
}

#[test]
fn a_version_with_an_object_that_is_not_allowed_writes_nothing() {
    let w = World::new();
    document(
        &w,
        &["allow: {setBy: the team, namespacedKinds: [{kind: ConfigMap}], clusterKinds: [{group: '*', kind: '*'}]}"],
    );
    w.repo.write("app/a.yaml", config_map("a", "1"));
    w.repo.write("app/b.yaml", file(&[workload("web")])).commit();
    w.sync().exits(1).says(&["app/b.yaml:", "Deployment/web", "the team does not allow the kind Deployment"]);
    // Only the cluster tells that this kind has a namespace.
    w.repo.write("app/b.yaml", "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mine}}").commit();
    w.sync().exits(1).says(&["app/b.yaml:", "mine", "the team does not allow the kind Lease"]);
    assert_eq!(w.get("ConfigMap/a"), None);
    w.repo.remove("app/b.yaml").commit();
    w.sync().ok();
    assert_eq!(value(&w, "a"), "1");
}

#[test]
fn fields_are_ignored_by_jq_and_by_manager() {
    let w = World::new();
    let by_jq = "{jqPathExpressions: ['.data[]'], onlyDrift: true, target: {name: a}}";
    document(&w, &[&format!("ignore: [{by_jq}, {{managedFieldsManagers: [someone-else], target: {{name: b}}}}]")]);
    let write = |value| w.repo.write("app/a.yaml", file(&["a", "b", "c"].map(|name| settings(name, value))));
    write("1").commit();
    let daemon = w.daemon();
    w.wait_condition(RECORD, "Ready", "True");
    for name in ["a", "b", "c"] {
        edit(&w, name, "edited");
    }
    wait_for("a repair", || value(&w, "c") == "1");
    assert_eq!([value(&w, "a"), value(&w, "b")], ["edited", "edited"]);
    write("2");
    w.wait_ready(&push(&w, &daemon));
    assert_eq!([value(&w, "a"), value(&w, "b")], ["2", "edited"]);
}
