//! A ManifestSync's `sources`, through `render`.

use crate::harness::*;

fn write_sources(w: &World, sources: Value) {
    let spec = json!({"defaultNamespace": "shop", "sources": sources});
    let document = json!({"apiVersion": "towline.dev/v1alpha1", "kind": "ManifestSync", "metadata": {"name": "web"}, "spec": spec});
    w.repo.write("sync.yaml", document.to_string());
}

fn render(w: &World) -> Run {
    Run::of(&mut w.sourced(&["render"]))
}

#[test]
fn each_kind_of_source_takes_its_options_and_the_last_duplicate_wins() {
    tool("helm");
    tool("kustomize");
    let (w, other) = (World::new(), Repo::new("values"));
    other.write("values.yaml", "a: from-ref\nb: lost\n").commit();
    let parameters = json!([{"name": "b", "value": "$ARGOCD_APP_NAMESPACE,$OTHER$$"}]);
    write_sources(
        &w,
        json!([
            {"path": "plain", "directory": {"recurse": true, "exclude": "*/draft.yaml"}},
            {"path": "built", "kustomize": {"namePrefix": "lost-"}},
            {"path": "chart", "helm": {"valueFiles": ["$other/values.yaml"], "parameters": parameters}},
            {"ref": "other", "sourceRepo": {"url": other.url}},
        ]),
    );
    w.repo.write("plain/.deep/a.yaml", config_map("deep", "1")).write("plain/a/draft.yaml", config_map("lost", "1"));
    w.repo.write("plain/web.yaml", config_map("web", "lost")).write("plain/values.yaml", "a: lost\n");
    w.repo.write("plain/b.yaml", config_map("lost", "1") + "# +argocd:skip-file-rendering\n");
    w.repo.write("built/kustomization.yaml", "resources: [a.yaml]\n").write("built/a.yaml", config_map("a", "1"));
    w.repo.write("built/.argocd-source-web.yaml", "kustomize: {namePrefix: new-}\n");
    w.repo.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
    w.repo
        .write("chart/templates/a.yaml", config_map("{{ .Release.Name }}", "{{ .Values.a }} {{ .Values.b }}"))
        .commit();
    render(&w).ok().says(&["name: deep", "name: new-a", "name: web", "from-ref shop,$"]).never_says("lost");

    w.repo.remove("built").commit();
    render(&w).exits(1).says(&["sync.yaml:1:", "spec.sources[1]: the path built: no such folder"]);
}

#[test]
fn jsonnet_imports_from_the_repository_and_from_nowhere_else() {
    tool("jsonnet");
    let w = World::new();
    let jsonnet = json!({
        "libs": ["vendor"],
        "extVars": [{"name": "app", "value": "$ARGOCD_APP_NAME"}],
        "tlas": [{"name": "count", "value": "1 + 1", "code": true}],
    });
    write_sources(&w, json!([{"path": "app", "directory": {"jsonnet": jsonnet}}]));
    let library =
        "function(name) {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}, data: {a: importstr 'a'}}";
    w.repo.write("vendor/map.libsonnet", library).write("vendor/a", "beside");
    let program = "local map = import 'map.libsonnet';\nfunction(count) [map(std.extVar('app') + count)]";
    w.repo.write("app/main.jsonnet", format!("\u{feff}{program}")).commit();
    render(&w).ok().says(&["name: web2", "a: beside"]);

    let outside = w.write("outside.txt", "marker");
    w.repo.write("app/main.jsonnet", format!("function(count)\n  importstr '{}'", outside.display())).commit();
    render(&w).exits(1).says(&["app/main.jsonnet:2:3", "the repository has no"]).never_says("marker");
}
