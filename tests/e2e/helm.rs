//! Charts, through the real `helm`.

use crate::{chart_repositories::Site, harness::*};

pub const SHOW: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}-{{ .Chart.Name }}'}\ndata:\n  \
                    version: {{ .Chart.Version | quote }}\n  value: {{ .Values.value | quote }}\n";

pub fn chart(name: &str, version: &str) -> String {
    format!("apiVersion: v2\nname: {name}\nversion: {version}\n")
}

/// A chart `web` in the folder `chart`, which yields the ConfigMap `web-web`.
pub fn world() -> World {
    tool("helm");
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "chart")).write("chart/Chart.yaml", chart("web", "1.0.0"));
    w.repo.write("chart/values.yaml", "value: default\n").write("chart/templates/show.yaml", SHOW);
    w
}

fn set_helm(w: &World, helm: &str) {
    w.repo.write("sync.yaml", format!("{}  helm: {helm}\n", manifest_sync("web", "chart")));
}

#[test]
fn a_chart_gets_its_values_its_crds_and_the_clusters_apis() {
    let w = world();
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "toys.$NAME.example"},
        "spec": {"group": "$NAME.example", "scope": "Namespaced", "names": {"kind": "Toy", "plural": "toys"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}});
    let more = "  all: '{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ .Release.Namespace }}'\n  \
                cluster: '{{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has \"apps/v1/Deployment\" }}'\n  \
                files: |\n    {{ range $name, $_ := .Files }}{{ $name }} {{ end }}{{ .Files.Get \"linked/a.txt\" }}\n";
    w.repo.write("chart/templates/show.yaml", format!("{SHOW}{more}")).write("chart/crds/toy.yaml", crd.to_string());
    w.repo.write("chart/templates/toy.yaml", "{apiVersion: $NAME.example/v1, kind: Toy, metadata: {name: a}}");
    w.repo.write("common/a.txt", "text").symlink("chart/linked", "../common").symlink("chart/broken.bak", "nowhere");
    w.repo.write("chart/.helmignore", "*.bak\n.helmignore\n").write("chart/old.bak", "");
    w.repo.write("all.yaml", "{a: 1, b: 1, c: 1}").write("envs/home.yaml", "{b: 2, c: 2}");
    set_helm(
        &w,
        "{releaseName: shop, valuesFiles: [all.yaml, 'envs/${towline.cluster.name}.yaml'], \
         values: {c: 3, value: '${towline.cluster.name} $${towline.x}'}}",
    );
    w.repo.commit();
    w.sync().ok();
    let data = json!({"version": "1.0.0", "value": "home ${towline.x}", "all": format!("1 2 3 {}", w.name),
        "cluster": "34 true", "files": "crds/toy.yaml linked/a.txt text\n"});
    assert_eq!(w.field("ConfigMap/shop-web", "/data"), data);
    w.object(&format!("Toy.{}.example/a", w.name));
}

#[test]
fn a_change_to_a_values_file_or_a_linked_file_is_rendered() {
    let w = world();
    set_helm(&w, "{valuesFiles: [values.yaml]}");
    w.repo.write("values.yaml", "value: one").write("common.yaml", config_map("linked", "one"));
    let first = w.repo.symlink("chart/templates/linked.yaml", "../../common.yaml").commit();
    let daemon = w.daemon();
    w.wait_ready(&first);
    for (path, text, id) in [
        ("values.yaml", "value: two".into(), "ConfigMap/web-web"),
        ("common.yaml", config_map("linked", "two"), "ConfigMap/linked"),
    ] {
        w.repo.write(path, text).commit();
        daemon.hup();
        w.wait(id, |object| object["data"]["value"] == "two");
    }
}

#[test]
fn a_generated_password_is_set_once_and_a_new_one_is_filled_in() {
    let w = world();
    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  password: {{ randAlphaNum 20 | quote }}\n";
    w.repo.write("chart/templates/secret.yaml", secret).commit();
    w.sync().ok();
    let before = w.object("Secret/db");
    w.sync().ok();
    assert_eq!(w.object("Secret/db"), before);
    Run::of(&mut w.sourced(&["diff"])).ok();
    w.repo.write("chart/templates/secret.yaml", format!("{secret}  user: me\n  token: {{{{ uuidv4 }}}}\n")).commit();
    w.sync().ok();
    let after = w.field("Secret/db", "/data");
    assert_eq!((&after["password"], &after["user"]), (&before["data"]["password"], &json!("bWU=")));
    assert!(after["token"].is_string());
}

#[test]
fn dependencies_are_vendored_linked_or_pulled_at_their_locked_version() {
    let w = world();
    let site = Site::new(&w, &["1.0.0", "1.1.0"]);
    let url = &site.url;
    let needs = format!(
        "dependencies:\n- {{name: db, version: 1.x.x, repository: '{url}'}}\n\
         - {{name: kept, version: 1.0.0, repository: '{url}'}}\n\
         - {{name: near, version: ~2.0, repository: 'file://../near', alias: nick}}\n"
    );
    w.repo.write("chart/Chart.yaml", chart("web", "1.0.0") + &needs);
    for (folder, name, version) in [("chart/charts/kept", "kept", "1.0.0"), ("near", "near", "2.0.1")] {
        w.repo.write(&format!("{folder}/Chart.yaml"), chart(name, version));
        w.repo.write(&format!("{folder}/templates/show.yaml"), SHOW);
    }
    w.repo.write("chart/values.yaml", "{value: a, nick: {value: passed}}").commit();
    w.sync().exits(1).says(&["chart/Chart.yaml:5:", "commit Chart.lock"]);
    w.repo
        .write("chart/Chart.lock", format!("dependencies: [{{name: db, version: 1.0.0, repository: '{url}'}}]"))
        .commit();
    w.sync().ok();
    assert_eq!(w.config_maps(), ["web-db", "web-kept", "web-nick", "web-web"]);
    assert_eq!(w.field("ConfigMap/web-db", "/data/version"), "1.0.0");
    assert_eq!(w.field("ConfigMap/web-nick", "/data/value"), "passed");
}

#[test]
fn nothing_outside_the_repository_is_read_and_no_text_becomes_a_flag() {
    let w = world();
    let needing =
        |path: &str| chart("web", "1.0.0") + &format!("dependencies: [{{name: a, repository: 'file://{path}'}}]");
    w.write("outside/Chart.yaml", &chart("a", "1.0.0"));
    for (text, hint) in [
        (needing(w.file("outside").to_str().unwrap()), "file://../common"),
        (needing("../../outside"), "outside the repository"),
        (needing("."), "form a loop"),
        (chart("--help", "1.0.0"), "cannot name a release"),
    ] {
        w.repo.write("chart/Chart.yaml", text).commit();
        w.sync().exits(1).says(&["chart/Chart.yaml", hint]);
    }
    w.repo
        .write("chart/Chart.yaml", chart("web", "1.0.0"))
        .symlink("chart/out", w.file("outside").to_str().unwrap())
        .commit();
    w.sync().exits(1).says(&["chart/out", "outside the repository"]);
}

#[test]
fn a_failure_names_the_template_and_quotes_no_secret() {
    let w = world();
    set_helm(&w, "{values: {password: marker-one}}");
    for (template, parts) in [
        ("\n{{ fail (print \"bad \" .Values.password) }}", ["chart/templates/bad.yaml:2", "bad ***"]),
        ("kind: Secret\nstringData:\n  a: {{ \"{{marker-two}}\" }}", ["chart/templates/bad.yaml", "invalid map key"]),
        (
            "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: marker-3}}",
            ["chart/templates/bad.yaml", "not base64"],
        ),
    ] {
        w.repo.write("chart/templates/bad.yaml", template).commit();
        w.sync().exits(1).says(&parts).never_says("marker");
    }
    set_helm(&w, "{valuesFiles: [bad.txt]}");
    w.repo.write("bad.txt", "a: b\nc: *marker\n").commit();
    w.sync().exits(1).says(&["bad.txt:2:"]).never_says("marker");
}
