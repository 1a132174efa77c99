//! The real Argo CD as the oracle for `--argocd`: it syncs a repository, and what it applied must be what towline renders.
//! It is costly to start, so one repository has every kind of source and of generator.

use std::collections::BTreeMap;

use crate::{
    chart_repositories::Site,
    harness::{argocd::*, *},
    helm::chart,
    objects::*,
};

const ROOT: &str = "bootstrap/root.yaml";
/// The root, 11 below it, and 13 from sets.
const APPS: usize = 25;

/// The spec of an Application that syncs by itself into the test's namespace. A list is its `sources`.
pub fn app_spec(w: &World, mut source: Value) -> Value {
    let add_repo = |it: &mut Value| _ = it.as_object_mut().unwrap().entry("repoURL").or_insert(json!(w.repo.url));
    let field = if source.is_array() { "sources" } else { "source" };
    match &mut source {
        Value::Array(sources) => {
            for one in sources {
                add_repo(one);
            }
        }
        one => add_repo(one),
    }
    json!({
        "project": "default", field: source, "destination": {"server": HOME, "namespace": w.name},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    })
}

pub fn app(w: &World, name: &str, source: Value) -> Value {
    let mut app = argo_object("Application", name, app_spec(w, source));
    app["metadata"]["finalizers"] = json!([FINALIZER]);
    app
}

/// Writes the Application that reads the folder `apps`, and gives it.
pub fn write_root(w: &World) -> Value {
    let root = app(w, "root", json!({"path": "apps"}));
    w.repo.write(ROOT, root.to_string());
    w.configure(json!({"argocd": {"path": ROOT}}));
    root
}

fn directories(w: &World) -> Vec<Value> {
    for (folder, start) in [("flat", "f"), ("deep", "d")] {
        for path in ["a.yaml", "b.yml", "skip.yaml", "c.txt", "sub/d.yaml", "sub/skip.yaml", ".dot/e.yaml"] {
            let name = format!("{start}-{}", path.replace(['/', '.'], "-"));
            w.repo.write(&format!("{folder}/{path}"), config_map(&name, path));
        }
        w.repo.write(&format!("{folder}/f.json"), settings(&format!("{start}-json"), "1").to_string());
        w.repo.write(&format!("{folder}/values.yaml"), "this: is no object\n");
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [settings("listed", "1")]});
    let mut elsewhere = settings("elsewhere", "1");
    elsewhere["metadata"]["namespace"] = "default".into();
    let role =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "like"}});
    w.repo.write("flat/more.yaml", file(&[list, elsewhere, role]));
    // With `directory`, this is not built.
    w.repo.write("deep/kustomization.yaml", "namePrefix: never-\n");

    let library = "{ map(name, value):: { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: name }, data: { value: value } } }";
    let main = "local lib = import 'lib.libsonnet'; function(name, count) \
                [lib.map('%s-%d' % [name, n], std.extVar('app') + std.toString(std.extVar('sum'))) for n in std.range(1, count)]";
    w.repo.write("vendor/lib.libsonnet", library).write("jsonnet/main.jsonnet", main);
    let jsonnet = json!({
        "libs": ["vendor"],
        "tlas": [{"name": "name", "value": "net"}, {"name": "count", "value": "2", "code": true}],
        "extVars": [{"name": "app", "value": "$ARGOCD_APP_NAME"}, {"name": "sum", "value": "1 + 2", "code": true}],
    });
    let options = json!({"recurse": true, "include": "{*.yaml,*.json}", "exclude": "*skip*"});
    vec![
        app(w, "flat", json!({"path": "flat", "targetRevision": "HEAD"})),
        app(w, "deep", json!({"path": "deep", "targetRevision": "main", "directory": options})),
        app(w, "jsonnet", json!({"path": "jsonnet", "directory": {"jsonnet": jsonnet}})),
    ]
}

fn charts(w: &World, site: &Site) -> Vec<Value> {
    let show = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}'}\ndata:\n  \
                values: {{ toJson .Values | quote }}\n  \
                release: '{{ .Release.Namespace }} {{ .Release.Service }} {{ .Release.IsInstall }} {{ .Release.Revision }}'\n  \
                cluster: '{{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has \"apps/v1/Deployment\" }}'\n  \
                found: '{{ len (lookup \"v1\" \"Namespace\" \"\" \"default\") }}'\n";
    w.repo.write("chart/Chart.yaml", chart("show", "1.0.0")).write("chart/templates/show.yaml", show);
    w.repo.write("chart/values.yaml", "{a: chart, b: chart, c: chart, d: chart}");
    w.repo.write("chart/near.yaml", "{b: near, c: near, d: near}").write("values/far.yaml", "{c: far, value: far}");
    w.repo.write("chart/note.txt", "a, note\n");
    w.repo.write("chart/.argocd-source-overridden.yaml", "helm: {parameters: [{name: a, value: override}]}");
    let options = json!({
        "releaseName": "named", "valueFiles": ["near.yaml", "missing.yaml", "/values/far.yaml"], "ignoreMissingValueFiles": true,
        "values": "lost: true", "valuesObject": {"d": "object", "e": {"f": 1}},
        "fileParameters": [{"name": "file", "path": "note.txt"}],
        "parameters": [
            {"name": "e.f", "value": "2"}, {"name": "text", "value": "2", "forceString": true}, {"name": "comma", "value": "a,b"},
            {"name": "list", "value": "{a,b}"}, {"name": "env", "value": "$ARGOCD_APP_NAME $ARGOCD_APP_REVISION_SHORT $UNSET $$"},
        ],
    });
    let published =
        |version, helm| json!({"repoURL": site.url, "chart": "db", "targetRevision": version, "helm": helm});
    w.repo.write("first/a.yaml", config_map("twice", "first")).write("second/a.yaml", config_map("twice", "second"));
    let sources = json!([
        published("1.0.0", json!({"valueFiles": ["$own/values/far.yaml"]})), {"ref": "own"}, {"path": "first"}, {"path": "second"},
    ]);
    vec![
        app(w, "overridden", json!({"path": "chart"})),
        app(w, "options", json!({"path": "chart", "helm": options})),
        app(w, "published", published("1.x", json!({"values": "value: mine"}))),
        app(w, "several", sources),
    ]
}

fn overlays(w: &World) -> Vec<Value> {
    w.repo.write("base/all.yaml", file(&[workload("web"), settings("base", "1")]));
    w.repo.write("base/kustomization.yaml", "resources: [all.yaml]\nnamePrefix: own-\n");
    let component = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n";
    w.repo
        .write("extra/kustomization.yaml", format!("{component}configMapGenerator: [{{name: x, literals: [a=b]}}]\n"));
    w.repo.write("overlay/kustomization.yaml", "resources: [../base]\nnamePrefix: old-\n");
    let patch =
        json!({"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/minReadySeconds, value: 3}"});
    let options = json!({
        "namePrefix": "new-", "nameSuffix": "-x", "namespace": "default", "images": ["one=other:2"],
        "replicas": [{"name": "web", "count": 3}], "commonLabels": {"team": "a"}, "patches": [patch], "components": ["../extra"],
        "commonAnnotations": {"app": "${ARGOCD_APP_NAME}"}, "commonAnnotationsEnvsubst": true,
    });
    // A parent whose child exists only in what it renders.
    w.repo.write("leaf/a.yaml", config_map("leaf", "1"));
    w.repo.write("parent/child.yaml", app(w, "child", json!({"path": "leaf"})).to_string());
    w.repo.write("parent/kustomization.yaml", "resources: [child.yaml]\nnameSuffix: -renamed\n");
    vec![
        app(w, "base", json!({"path": "base"})),
        app(w, "overlay", json!({"path": "overlay", "kustomize": options})),
        app(w, "parent", json!({"path": "parent"})),
    ]
}

/// Each of its Applications has one ConfigMap, which shows the Application's name and `text`.
fn set(w: &World, name: &str, generator: Value, [suffix, text]: [&str; 2]) -> Value {
    let source = json!({"path": "chart", "helm": {"valuesObject": {"text": text}}});
    let template = json!({"metadata": {"name": format!("{name}-{suffix}")}, "spec": app_spec(w, source)});
    let spec = json!({"goTemplate": name.starts_with("go-"), "generators": [generator], "template": template});
    argo_object("ApplicationSet", name, spec)
}

fn sets(w: &World) -> Vec<Value> {
    for folder in ["teams/a_b", "teams/old", "teams/.hidden"] {
        w.repo.write(&format!("{folder}/keep"), "");
    }
    w.repo
        .write("envs/eu/one/config.json", r#"{"id": "one", "big": 12345678, "db": {"hosts": ["x", "y"], "on": true}}"#);
    w.repo.write("lists/all.yaml", "- {id: two, size: 1.5}\n- {id: three, size: null}\n");
    let git = |field: &str, paths: Value| json!({"git": {"repoURL": w.repo.url, "revision": "HEAD", field: paths}});
    let folders = git("directories", json!([{"path": "teams/*"}, {"path": "teams/old", "exclude": true}]));
    let files = git("files", json!([{"path": "envs/*.json"}]));
    let list = |elements: Value| json!({"list": {"elements": elements}});
    let clusters = json!({"clusters": {"selector": {"matchLabels": {"env": "prod"}}, "values": {"of": "{{name}}"}}});
    let merged = [
        list(json!([{"id": "a", "v": "1"}, {"id": "b", "v": "1"}])),
        list(json!([{"id": "b", "v": "2"}, {"id": "c", "v": "3"}])),
    ];
    let matrix = [list(json!([{"folder": "lists"}])), git("files", json!([{"path": "{{ .folder }}/*.yaml"}]))];
    let mut selected = list(json!([{"id": "in", "words": ["b", "A c"], "map": {"k": "v"}}, {"id": "out"}]));
    selected["selector"] = json!({"matchExpressions": [{"key": "id", "operator": "NotIn", "values": ["out"]}]});
    let functions = "{{ .missing }} {{ .missing | default \"d\" }} {{ range $n, $w := .words }}{{ $n }}={{ normalize $w }},{{ end }} \
                     {{ index .map \"k\" | upper | quote }} {{ toJson .map }} {{- if eq .id \"in\" }} yes{{ else }} no{{ end }} \
                     {{ printf \"%s-%03d\" .id 7 }} {{ join \"+\" .words | trunc 4 }} {{ dig \"x\" \"none\" .map }} {{ slugify \"A b_c\" }}";
    let mut patched = set(w, "go-list", selected, ["{{ .id }}", functions]);
    patched["spec"]["templatePatch"] = "spec: {source: {helm: {releaseName: 'patched-{{ .id }}'}}}".into();
    let on_cluster = "{{name}} {{server}} {{metadata.labels.env}} {{metadata.annotations.note}} {{values.of}}";
    vec![
        set(
            w,
            "list",
            list(json!([{"id": "a", "values": {"k": "v"}}])),
            ["{{id}}", "{{ id }} {{values.k}} {{unknown}}"],
        ),
        set(w, "clusters", clusters, ["{{nameNormalized}}", on_cluster]),
        set(w, "folders", folders.clone(), ["{{path.basenameNormalized}}", "{{path}} {{path[0]}} {{path.basename}}"]),
        set(w, "files", files.clone(), ["{{id}}", "{{path}} {{path.filename}} {{big}} {{db.hosts.1}} {{db.on}}"]),
        set(w, "merge", json!({"merge": {"mergeKeys": ["id"], "generators": merged}}), ["{{id}}", "{{v}}"]),
        patched,
        set(w, "go-clusters", json!({"clusters": {}}), ["{{ .nameNormalized }}", "{{ .name }} {{ .server }}"]),
        set(w, "go-folders", folders, ["{{ .path.basenameNormalized }}", "{{ .path.path }} {{ .path.segments }}"]),
        set(w, "go-files", files, ["{{ .id }}", "{{ .path.filenameNormalized }} {{ .big }} {{ .db }}"]),
        set(w, "go-matrix", json!({"matrix": {"generators": matrix}}), ["{{ .id }}", "{{ .folder }} {{ .size }}"]),
    ]
}

/// A cluster of Argo CD's, which is the home cluster by its address.
fn cluster_secret(w: &World) -> Value {
    let authority = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, w.cluster.authority());
    let config = json!({"bearerToken": w.user, "tlsClientConfig": {"caData": authority}});
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "env": "prod"});
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "prod", "namespace": "argocd", "labels": labels, "annotations": {"note": "n"}},
        "stringData": {"name": "Prod_1", "server": w.cluster.url(), "config": config.to_string()},
    })
}

fn by_name(objects: impl IntoIterator<Item = Value>) -> BTreeMap<String, Value> {
    objects.into_iter().map(|it| (format!("{} {}", it["kind"], it["metadata"]["name"]), it)).collect()
}

/// Argo CD applies as kubectl does, which leaves a copy of the manifest on the object.
fn applied(w: &World) -> Vec<Value> {
    let found = w.cluster.kubectl(&["get", "configmaps,deployments,clusterroles", "-A", "-o", "json"]).ok().json();
    let mut manifests = Vec::new();
    for object in found["items"].as_array().unwrap() {
        if let Some(text) =
            object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str()
        {
            manifests.push(serde_json::from_str(text).unwrap());
        }
    }
    manifests
}

#[test]
fn every_source_and_generator_yields_what_it_does_under_argo_cd() {
    tool("jsonnet");
    let w = World::on(&Cluster::new());
    let mut argocd = ArgoCd::install(&w.cluster, json!({}));
    argocd.apply(cluster_secret(&w));
    let site = Site::new(&w, &["1.0.0", "1.1.0", "2.0.0"]);
    w.repo.write("apps/apps.yaml", file(&[directories(&w), charts(&w, &site), overlays(&w)].concat()));
    w.repo.write("apps/sets.yaml", file(&sets(&w)));
    let root = write_root(&w);
    // `render` reads no cluster, so it knows this from git only.
    w.repo.write(ROOT, file(&[root.clone(), cluster_secret(&w)])).commit();
    argocd.apply(root);
    argocd.start();
    argocd.wait_synced(APPS);
    argocd.stop();
    let theirs = by_name(applied(&w));

    let flags = ["render", "-o", "json", "--kube-version", "1.34.3", "--api-versions", "apps/v1/Deployment"];
    let rendered = Run::of(&mut w.sourced(&flags)).ok().json();
    let mut ours = rendered["items"].as_array().unwrap().clone();
    ours.retain(|it| it["kind"] != "Secret");
    // `render` leaves the default namespace to the sync. The tracking mark shows it all the same.
    for it in ours.iter_mut().filter(|it| it["kind"] != "ClusterRole" && it["metadata"]["namespace"].is_null()) {
        it["metadata"]["namespace"] = json!(w.name);
    }
    let ours = by_name(ours);
    let mut differences = String::new();
    for name in theirs.keys().chain(ours.keys().filter(|name| !theirs.contains_key(*name))) {
        let [theirs, ours] = [&theirs, &ours].map(|objects| objects.get(name).unwrap_or(&Value::Null));
        if theirs != ours {
            differences += &format!("{name}\n  Argo CD: {theirs}\n  towline: {ours}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
