//! What `validate` and `render` find by looking at documents together, and what they warn of.

use crate::harness::*;

const ROLE: &str = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: r}\n";
const WIDGET: &str = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}\n";

fn document(name: &str, fields: &str) -> String {
    format!(
        "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {{name: {name}}}\n\
         spec: {{sourcePath: {name}, {fields}}}\n"
    )
}

/// The documents `a` and `b`, whose folders have these manifests.
fn write_pair(w: &World, fields: [&str; 2], manifests: [&str; 2]) {
    for (index, name) in ["a", "b"].into_iter().enumerate() {
        w.repo.write(&format!("{name}.yaml"), document(name, fields[index]));
        w.repo.write(&format!("{name}/m.yaml"), manifests[index]);
    }
    w.repo.commit();
}

fn configure_with_edge(w: &World, spec: Value) {
    let edge = "---\napiVersion: towline.dev/v1alpha1\nkind: Cluster\nmetadata: {name: edge, labels: {env: prod}}\n\
                spec: {kubeconfig: absent}\n";
    w.write("config.yaml", &(World::repo_config("$NAME", spec) + edge));
}

fn run(w: &World, command: &str) -> Run {
    Run::of(&mut w.sourced(&[command]))
}

#[track_caller]
fn assert_warns(w: &World, parts: &[&str]) {
    for command in ["validate", "render"] {
        let log = run(w, command).ok().stderr;
        assert_contains(&log, &["WARN"]);
        assert_contains(&log, parts);
    }
}

#[test]
fn an_object_that_two_documents_want_is_a_fault_that_names_both_files() {
    let (w, plain) = (World::new(), config_map("m", "1"));
    let placed = plain.replace("name: m", "name: m\n  namespace: one");
    write_pair(&w, ["defaultNamespace: one", "defaultNamespace: two"], [&plain, &plain]);
    run(&w, "validate").ok().never_says("WARN");
    write_pair(&w, ["defaultNamespace: one", "defaultNamespace: two"], [&plain, &placed]);
    run(&w, "validate").exits(1).says(&["b/m.yaml:1:1", "a/m.yaml:1", "ConfigMap/one/m", "(a.yaml)", "1 fault."]);
    assert_eq!(run(&w, "render").exits(1).stdout, "");
}

#[test]
fn a_cluster_scoped_object_is_the_same_in_any_default_namespace() {
    let (w, namespaces) = (World::new(), ["defaultNamespace: one", "defaultNamespace: two"]);
    write_pair(&w, namespaces, [ROLE, ROLE]);
    run(&w, "validate").exits(1).says(&["ClusterRole/r"]);
    write_pair(&w, namespaces, [WIDGET, WIDGET]);
    run(&w, "validate").ok();
    for (scope, code) in [("Namespaced", 0), ("Cluster", 1)] {
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "widgets.example.com"},
            "spec": {"group": "example.com", "scope": scope, "names": {"kind": "Widget"}},
        });
        w.repo.write("b/crd.json", crd.to_string()).commit();
        run(&w, "validate").exits(code);
    }
}

#[test]
fn validate_knows_every_cluster_scoped_kind_that_the_server_stores() {
    let w = World::new();
    let listed = w.cluster.kubectl(&["api-resources", "--namespaced=false", "--verbs=patch", "--no-headers"]);
    let mut manifests = Vec::new();
    for line in listed.stdout.lines() {
        let [.., api_version, _, kind] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        // The rest are other tests' CRDs.
        if api_version == "v1" || api_version.contains(".k8s.io/") {
            manifests.push(format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: x}}\n"));
        }
    }
    assert!(manifests.len() > 15, "{}", listed.text());
    write_pair(&w, ["defaultNamespace: one", "defaultNamespace: two"], [&manifests.concat(), &manifests.concat()]);
    // An identical Namespace and an identical CRD are shared.
    run(&w, "validate").exits(1).says(&[&format!("\n{} faults.", manifests.len() - 2)]);
}

#[test]
fn documents_conflict_only_on_a_cluster_that_both_apply_to() {
    let w = World::new();
    configure_with_edge(&w, json!({"writeRepos": ["$REPO"]}));
    write_pair(&w, ["", "clusters: {matchLabels: {env: prod}}"], [ROLE, ROLE]);
    run(&w, "validate").ok();
    write_pair(&w, ["", &format!("destRepo: {{url: '{}', branch: out}}, destPath: out", w.repo.url)], [ROLE, ROLE]);
    run(&w, "validate").ok().never_says("WARN");
    write_pair(&w, ["clusters: {}", "clusters: {}"], [ROLE, ROLE]);
    run(&w, "validate").exits(1).says(&["on the cluster edge", "1 fault."]);
}

#[test]
fn documents_of_two_repo_configs_conflict_too() {
    let w = World::new();
    w.repo.write("a.yaml", document("a", "")).write("a/m.yaml", ROLE).commit();
    w.write("config.yaml", &(World::repo_config("one", json!({})) + &World::repo_config("two", json!({}))));
    run(&w, "validate").exits(1).says(&["of the RepoConfig one", "(RepoConfig two)"]);
}

#[test]
fn a_document_that_yields_no_object_gets_a_warning_that_names_an_unread_format() {
    let w = World::new();
    w.repo.write("a.yaml", document("a", "")).write("a/README.md", "").commit();
    assert_warns(&w, &["a.yaml:4:", "ManifestSync/a yields no object", "check that spec.sourcePath"]);
    for (file, format) in [("a/env/app.jsonnet", "Jsonnet"), ("a/app.cue", "CUE"), ("a/helmfile.yaml", "helmfile")] {
        w.repo.write(file, "releases: []\n").commit();
        assert_warns(&w, &[&format!("towline does not read {format} files")]);
        w.repo.remove(file);
    }
    w.repo.write("a/app.jsonnet", "{}").write("a/m.yaml", ROLE).commit();
    run(&w, "validate").ok().never_says("WARN");
}

#[test]
fn a_document_that_matches_no_cluster_gets_a_warning_if_the_config_has_clusters() {
    let w = World::new();
    w.repo.write("a.yaml", document("a", "clusters: {matchLabels: {env: prodution}}")).write("a/m.yaml", ROLE).commit();
    run(&w, "validate").ok().never_says("WARN");
    configure_with_edge(&w, json!({}));
    assert_warns(&w, &["a.yaml:4:", "ManifestSync/a matches no cluster", "labels"]);
    w.repo.write("a.yaml", document("a", "clusters: {matchLabels: {env: prod}}")).commit();
    run(&w, "validate").ok().never_says("WARN");
    configure_with_edge(&w, json!({"allowedClusters": {"matchLabels": {"env": "test"}}}));
    assert_warns(&w, &["matches no cluster", "allowedClusters"]);
}
