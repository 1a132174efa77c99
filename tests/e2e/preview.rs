//! `validate`, `render` and `diff`.

use crate::git::{commit, world};
use crate::harness::*;

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {same: marker-1, key: marker-2}\n";
const CLAIM: &str = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}\n\
                     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n";

fn diff(w: &World, format: &str) -> Run {
    let writes = w.writes().len();
    let run = Run::of(&mut w.sourced(&["diff", "-o", format, "--dir", w.repo.tree.to_str().unwrap()]));
    assert_eq!(w.writes().len(), writes, "{:#?}", &w.writes()[writes..]);
    run
}

/// A sync of the work tree, so that the source is the same as the diff's.
fn sync(w: &World) -> Run {
    w.sync_with(&["--dir", w.repo.tree.to_str().unwrap()])
}

fn actions(run: &Run) -> Vec<String> {
    let differences = run.json()["differences"].as_array().unwrap().clone();
    differences.iter().map(|d| [&d["action"], &d["kind"], &d["name"]].map(|v| v.as_str().unwrap()).join(" ")).collect()
}

fn offline(w: &World, args: &[&str]) -> Run {
    Run::of(w.command(args).args(["--dir", w.repo.tree.to_str().unwrap()]).env("KUBECONFIG", w.file("absent")))
}

#[test]
fn validate_reports_every_fault_with_its_place_and_needs_no_cluster() {
    let w = world();
    offline(&w, &["validate"]).ok().says(&["1 document", "1 object"]);
    for n in 0..8 {
        w.repo.write(&format!("app/bad{n}.yaml"), "a: 1\na: 2\n");
    }
    w.repo.write("other.yaml", manifest_sync("other", "app") + "  pasued: true\n");
    offline(&w, &["validate"]).exits(1).says(&["app/bad0.yaml:2:1", "app/bad7.yaml:2:1", "other.yaml:8:3", "9 faults"]);
    assert_eq!(offline(&w, &["render"]).exits(1).says(&["app/bad7.yaml"]).stdout, "");
}

#[test]
fn validate_opens_no_credential_that_it_does_not_need() {
    let w = world();
    let config = w.configure(json!({"auth": {"passwordFile": "absent"}}));
    offline(&w, &["validate", "--config", config.to_str().unwrap()]).ok();
}

#[test]
fn render_prints_objects_without_marks_and_masks_secrets_unless_asked() {
    let w = world();
    w.repo.write("app/s.yaml", SECRET).write("app/a.yaml", config_map("a", "no"));
    let yaml =
        offline(&w, &["render"]).ok().says(&["value: \"no\"", "***"]).never_says("marker").never_says("towline.dev");
    let file = w.write("rendered.yaml", &yaml.stdout);
    w.cluster
        .kubectl(&["label", "--local", "-f", file.to_str().unwrap(), "a=b", "-o", "name"])
        .ok()
        .says(&["configmap/a", "secret/s"]);
    let list = offline(&w, &["render", "-o", "json", "--show-secrets"]).ok().json();
    assert_eq!((&list["kind"], &list["items"][1]["stringData"]["key"]), (&json!("List"), &json!("marker-2")));
}

#[test]
fn a_value_in_a_misspelt_or_misplaced_field_of_a_secret_is_never_shown() {
    let w = world();
    let list = "apiVersion: v1\nkind: List\nitems:\n\
                - {apiVersion: v1, kind: Secret, metadata: {name: s}, Data: {a: marker}}\n";
    for manifest in [
        SECRET.replace("stringData", "stringdata"),
        SECRET.replace("{name: s}\n", "\n  name: s\n  "),
        SECRET.replace("key: marker-2", "key:marker-2"),
        format!("{SECRET}password: marker-3\n"),
        list.into(),
    ] {
        w.repo.write("app/s.yaml", manifest);
        offline(&w, &["render"]).ok().says(&["***"]).never_says("marker");
        diff(&w, "json").never_says("marker");
        sync(&w).exits(1).never_says("marker");
    }
}

#[test]
fn diff_shows_creations_changes_deletions_and_holds_and_then_nothing() {
    let w = world();
    w.repo.write("app/b.yaml", config_map("b", "1")).write("app/s.yaml", SECRET).write("app/claim.yaml", CLAIM);
    diff(&w, "text").exits(1).says(&["4 to create", "+  value: \"1\""]).never_says("marker").never_says("bWFya2Vy");
    sync(&w).ok();
    diff(&w, "text").ok().says(&["No differences"]);

    w.repo.write("app/a.yaml", config_map("a", "```")).write("app/c.yaml", config_map("c", "1"));
    w.repo.write("app/s.yaml", SECRET.replace("marker-2", "marker-3")).remove("app/b.yaml").remove("app/claim.yaml");
    let expected = [
        "create ConfigMap c",
        "change ConfigMap a",
        "change Secret s",
        "delete ConfigMap b",
        "hold PersistentVolumeClaim data",
    ];
    assert_eq!(actions(&diff(&w, "json").exits(1).never_says("marker").never_says("bWFya2Vy")), expected);
    diff(&w, "text")
        .says(&["-  value: \"1\"", "*** (before)", "*** (after)", "loses data"])
        .never_says("+  same")
        .never_says("\x1b");
    diff(&w, "markdown").exits(1).says(&["\n````diff\n! delete ConfigMap", "1 held for approval"]);
}

#[test]
fn diff_copes_with_a_cluster_that_lacks_the_crds_and_the_namespaces() {
    let w = World::on(&Cluster::new());
    let crd = |properties: Value| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": spec}).to_string()
    };
    let widget = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: one}\n";
    w.repo.write("sync.yaml", manifest_sync("web", "app").replace("$NAME", "fresh")).write("app/w.yaml", widget);
    commit(&w.repo, "1");
    diff(&w, "text").exits(2).says(&["app/w.yaml:1", "does not serve Widget", "create ConfigMap/fresh/a"]);
    w.repo.write("app/crd.json", crd(json!({})));
    assert_eq!(actions(&diff(&w, "json").exits(1)).len(), 3);
    sync(&w).ok();
    diff(&w, "text").ok();

    w.repo.write("app/w.yaml", format!("{widget}size: 3\n"));
    diff(&w, "text").exits(2).says(&["size"]);
    w.repo.write("app/crd.json", crd(json!({"size": {"type": "integer"}})));
    diff(&w, "text").exits(1).says(&["+size: 3", "its CRD changes too"]);
}

#[test]
fn diff_tells_adoption_moves_pauses_and_recreation_apart() {
    let w = world();
    let frozen = |value| config_map("frozen", value) + "immutable: true\n";
    w.repo.write("app/frozen.yaml", frozen("1")).write("app/b.yaml", config_map("b", "1"));
    sync(&w).ok();
    w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"value": "1"}}));
    w.repo.remove("app/b.yaml").write("other/all.yaml", [config_map("b", "1"), config_map("c", "1")].join("---\n"));
    w.repo.write("other.yaml", manifest_sync("other", "other")).write("app/frozen.yaml", frozen("2"));
    diff(&w, "text")
        .exits(2)
        .says(&["towline.dev/apply: recreate", "is adopted", "moves here from"])
        .never_says("delete ConfigMap");

    w.repo.write(
        "app/frozen.yaml",
        frozen("2").replace("metadata:\n", "metadata:\n  annotations: {towline.dev/apply: recreate}\n"),
    );
    diff(&w, "text").exits(1).says(&["recreate ConfigMap", "+  value: \"2\""]);
    w.repo.remove("other.yaml");
    w.towline(&["pause", &format!("{}.manifestsync.web", w.name)]).ok();
    diff(&w, "text").exits(1).says(&["recreate ConfigMap", "is paused"]);
}

#[test]
fn diff_covers_replica_sets_and_node_pools() {
    let w = World::new();
    let label = json!({"apps.openyurt.io/nodepool": w.name});
    w.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": w.name, "labels": label}}));
    let write = |replicas: u8, site: &str| {
        let template =
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"a": "b"}}, "template": template});
        let head = "---\napiVersion: towline.dev/v1alpha1\nmetadata: {name: $NAME, namespace: $NAME}\n";
        w.repo.write("set.yaml", format!("{head}kind: ReplicaSet\nspec: {spec}\n"));
        w.repo.write("pool.yaml", format!("{head}kind: NodePool\nspec: {{labels: {{site: {site}}}}}\n"));
    };
    write(2, "milan");
    diff(&w, "text").exits(1).says(&["create ReplicaSet", "create NodePool", "+    site: milan"]);
    sync(&w).ok();
    diff(&w, "text").ok();
    write(3, "rome");
    diff(&w, "text").exits(1).says(&["-members: 2", "+members: 3", "-    site: milan", "+    site: rome"]);
    w.repo.remove("set.yaml");
    diff(&w, "text").exits(1).says(&["delete ReplicaSet", "2 members"]);
    assert_eq!(w.list("Pod").len(), 2);
}

#[test]
fn a_checkout_is_previewed_as_it_will_be_once_merged() {
    let w = world();
    w.repo.write("app/b.yaml", config_map("b", "1")).commit();
    w.sync().ok();
    w.repo.remove("app/b.yaml");
    assert_eq!(actions(&diff(&w, "json").exits(1)), ["delete ConfigMap b"]);
}
