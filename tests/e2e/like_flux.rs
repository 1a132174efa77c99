//! The real `flux build` and `flux envsubst` as oracles for `layout: flux` and `postBuild`.

use std::{fs, path::Path};

use fastrand::Rng;

use crate::harness::*;

fn write(root: &Path, path: &str, text: impl ToString) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), text.to_string()).unwrap();
}

/// Renders the folder `app` with these fields.
fn render(root: &Path, mut spec: Value) -> Run {
    spec["sourcePath"] = "app".into();
    let metadata = json!({"name": "web"});
    let sync =
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": "ManifestSync", "metadata": metadata, "spec": spec});
    write(root, "sync.yaml", sync);
    let mut towline = command(env!("CARGO_BIN_EXE_towline"));
    towline.args(["render", "-o", "json", "--show-secrets", "--dir"]).arg(root);
    Run::of(towline.env("PATH", tool("kustomize").parent().unwrap()))
}

fn sorted(run: Run) -> Vec<String> {
    let mut objects: Vec<_> = run.ok().json()["items"].as_array().unwrap().iter().map(Value::to_string).collect();
    objects.sort();
    objects
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Those that kustomize passes on as they are.
const PLAIN: &[&str] = &[
    "text",
    "'12'",
    "010",
    "true",
    "null",
    "${WORD}",
    "\"${COUNT}\"",
    "'${UNSET:=a}-$${WORD}'",
    "$WORD",
    "'*${WORD}'",
    "|\n    one ${WORD}\n    two $$",
    "[a, {b: c}]",
    "{}",
];
const ODD: &[&str] = &[
    "yes",
    "2020-01-02",
    "1.50",
    "&a [b]",
    "!!str 5",
    "\":${COUNT}\"",
    "\"😀 ${WORD}\"",
    "\"a \\n${WORD}\"",
    "a long line of words that goes on and on until it has to be folded ${UNSET}  ${UNSET:=in the middle of this default}",
];

fn widget(rng: &mut Rng, name: &str, is_odd: bool) -> String {
    let mut kind = pick(rng, &["example.com/v1\nkind: Widget", "v1\nkind: Pod", "v1\nkind: ServiceAccount"]);
    if is_odd && rng.u8(..8) == 0 {
        kind = "rbac.authorization.k8s.io/v1\nkind: ClusterRole";
    }
    let mut text = format!("apiVersion: {kind}\nmetadata:\n  name: {name}\n");
    text += pick(rng, &["", "  namespace: own\n", "  labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}\n"]);
    if is_odd {
        text += pick(rng, &["", "", "  annotations: {}\n", "  annotations: {count: 1}\n"]);
    }
    text += "spec:\n  containers: [{name: a, image: 'web:1'}]\n";
    for key in ["a", "b", "c${WORD}"] {
        let values = if is_odd && rng.u8(..4) == 0 { ODD } else { PLAIN };
        text += &format!("  {key}: {}\n", pick(rng, values));
    }
    text
}

/// Writes a source, and gives the fields to build it with. Half of them set at most a namespace.
fn fixture(root: &Path, seed: u64) -> Value {
    let rng = &mut Rng::with_seed(seed);
    let is_odd = seed % 4 >= 2;
    write(
        root,
        "app/a.yaml",
        format!("{}---\n# Nothing.\n---\n{}", widget(rng, "a", is_odd), widget(rng, "b", is_odd)),
    );
    for (path, name) in [("app/.dot/c.yml", "c"), ("app/d.json", "d"), ("app/sub/e.yaml", "e"), ("app/sub/f.yaml", "f")]
    {
        write(root, path, widget(rng, name, is_odd));
    }
    write(root, "outside/g.yaml", widget(rng, "g", is_odd));
    let namespace = pick(rng, &["", "namespace: inner\n"]);
    write(root, "app/sub/kustomization.yaml", format!("resources: [e.yaml, ../../outside/g.yaml]\n{namespace}"));
    let component = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n";
    write(root, "extra/kustomization.yaml", format!("{component}configMapGenerator: [{{name: x, literals: [a=b]}}]\n"));
    let mut spec = json!({"commonMetadata": {"labels": {"team": "a"}, "annotations": {"note": "${WORD}"}}});
    if rng.u8(..4) > 0 {
        spec["postBuild"] = json!({"substitute": {"WORD": "wo\nrd", "COUNT": "12"}});
    }
    if seed.is_multiple_of(2) {
        if rng.bool() {
            spec["targetNamespace"] = "new".into();
        }
        return spec;
    }
    let own = "namespace: old\nnamePrefix: old-\nimages: [{name: web, newTag: '2'}]\nunknown: field\n";
    if rng.bool() {
        write(root, "app/kustomization.yaml", format!("resources: [a.yaml, sub]\n{own}"));
    }
    let patch = json!({"patch": "- {op: add, path: /spec/z, value: '${COUNT}'}", "target": {"name": "[a-g]"}});
    let fields = json!({
        "targetNamespace": "new", "namePrefix": "new-", "nameSuffix": "-x", "patches": [patch],
        "images": [{"name": "web", "newName": "other"}], "components": ["../extra"],
    });
    for (field, value) in fields.as_object().unwrap() {
        if rng.bool() {
            spec[field] = value.clone();
        }
    }
    spec
}

#[test]
fn a_folder_is_built_as_flux_builds_it() {
    for seed in 0..setting("FLUX_BUILDS", 12) as u64 {
        let (source, built) = (scratch(), scratch());
        let mut spec = fixture(source.path(), seed);
        let kustomization = json!({
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
            "metadata": {"name": "web", "namespace": "flux-system"}, "spec": spec,
        });
        write(source.path(), "flux.yaml", kustomization);
        let mut flux = command(tool("flux"));
        flux.args(["build", "kustomization", "web", "--dry-run", "--path=app", "--kustomization-file=flux.yaml"]);
        write(built.path(), "app/all.yaml", Run::of(flux.current_dir(&source)).ok().stdout);

        spec["layout"] = "flux".into();
        spec["commonMetadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] = "web".into();
        spec["commonMetadata"]["labels"]["kustomize.toolkit.fluxcd.io/namespace"] = "flux-system".into();
        assert_eq!(sorted(render(source.path(), spec)), sorted(render(built.path(), json!({}))), "seed {seed}");
    }
}

fn expression(rng: &mut Rng, depth: u8) -> String {
    let name = pick(rng, &["PATHS", "WORD", "WORD", "EMPTY", "UNSET"]);
    let inner = if depth < 2 && rng.u8(..4) == 0 { expression(rng, depth + 1) } else { String::new() };
    let word = if inner.starts_with("${") { &inner } else { pick(rng, &["a", "ab", "B.c", "x y", "$$", "."]) };
    let pattern = pick(rng, &["*/", "/*", "a", "*.", ".*", "?", "*", "[a-c]*", "[^b]", "*b", "\\a"]);
    match rng.u8(..9) {
        0 => format!("${{{name}{}}}", pick(rng, &["", "^", "^^", ",", ",,"])),
        1 => format!("${{#{name}}}"),
        2 => format!("${{{name}{}{word}}}", pick(rng, &[":=", ":-", "=", ":+", ":?"])),
        3 => format!("${{{name}:{}{}}}", rng.u8(..12), pick(rng, &["", ":0", ":2", ":40", ":x"])),
        4 | 5 => format!("${{{name}{}{pattern}}}", pick(rng, &["#", "##", "%", "%%"])),
        6 => format!("${{{name}{}{word}/{}}}", pick(rng, &["/", "//", "/#", "/%"]), pick(rng, &["", "Z", "\\/"])),
        7 => format!("${{{name}//\\//{word}}}"),
        _ => pick(rng, &["$", "$$", "$WORD", "$${WORD}", "$$${WORD}", "\\\\", "{}"]).into(),
    }
}

#[test]
fn variables_are_replaced_as_flux_replaces_them() {
    let rng = &mut Rng::with_seed(1);
    let lines: Vec<_> = (0..1500).map(|_| format!("<{} {}>\n", expression(rng, 0), expression(rng, 0))).collect();
    let variables = [("PATHS", "/a/b.c/ab.tar.gz"), ("WORD", "aB.cab"), ("EMPTY", "")];
    let root = scratch();
    let by_flux = |text: &str| {
        write(root.path(), "input", text);
        let input = fs::File::open(root.path().join("input")).unwrap();
        command(tool("flux")).arg("envsubst").envs(variables).stdin(input).output().unwrap()
    };
    let by_towline = |text: &str| {
        write(root.path(), "app/a.yaml", config_map("a", text));
        let substitute: Value = variables.into_iter().collect();
        render(root.path(), json!({"layout": "flux", "postBuild": {"substitute": substitute}}))
    };
    let expected = String::from_utf8(by_flux(&lines.concat()).stdout).unwrap();
    let rendered = by_towline(&lines.concat()).ok().json();
    let actual = rendered["items"][0]["data"]["value"].as_str().unwrap();
    assert_eq!([expected.lines().count(), actual.lines().count()], [lines.len(); 2]);
    for ((line, expected), actual) in lines.iter().zip(expected.lines()).zip(actual.lines()) {
        assert_eq!(actual, expected, "{line}");
    }
    for malformed in ["${WORD-a}\n", "${a.b}\n", "${{ a }}\n", "${WORD#}\n", "${WORD/a}\n"] {
        assert!(!by_flux(malformed).status.success(), "{malformed}");
        by_towline(malformed).exits(1).says(&["app/a.yaml:6", "ConfigMap/a", "no valid variable"]);
    }
}

#[test]
fn ignored_files_do_not_exist_and_any_pattern_turns_the_default_ones_off() {
    let root = scratch();
    let flux = |patterns: &str| {
        render(root.path(), json!({"layout": "flux", "ignoreFiles": {"sourceignore": true, "patterns": patterns}}))
    };
    write(root.path(), "app/.sops.yaml", "creation_rules: []\n");
    write(root.path(), "app/a.yaml", config_map("a", "first"));
    write(root.path(), "app/old/b.yaml", config_map("b", "second"));
    flux("").ok().says(&["first", "second"]);
    flux("/*\n!/app/old").ok().says(&["second"]).never_says("first");
    flux("/app/").exits(1).says(&["it is ignored"]);
    write(root.path(), "elsewhere/.sourceignore", "*.md\n");
    flux("").exits(1).says(&["app/.sops.yaml:1", "no `kind`"]);
    write(root.path(), "app/.sourceignore", ".sops.yaml\n/old/\n");
    flux("").ok().says(&["first"]).never_says("second");
    flux("!b.yaml").ok().says(&["first", "second"]);
}

#[test]
fn an_overlay_covers_files_and_kustomizations_together() {
    let root = scratch();
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p, namespace: '${SPACE}'}\n\
               spec: {containers: [{name: a, image: web}], volumes: [{name: a, configMap: {name: a}}]}\n";
    write(root.path(), "app/pod.yaml", pod);
    write(root.path(), "app/values.yaml", "no: object\n");
    write(root.path(), "app/base/a.yaml", config_map("a", "${towline.cluster.name} $${towline.x} ${SPACE}"));
    write(root.path(), "app/base/kustomization.yaml", "resources: [a.yaml]\nnamespace: ${SPACE}\n");
    let component =
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nimages: [{name: web, newTag: v2}]\n";
    write(root.path(), "extra/kustomization.yaml", component);
    let spec = json!({"namePrefix": "x-", "components": ["../extra"], "postBuild": {"substitute": {"SPACE": "shop"}}});
    let objects = sorted(render(root.path(), spec)).concat();
    assert_contains(&objects, &["home ${towline.x} shop", r#""configMap":{"name":"x-a"}"#, "web:v2", "x-p"]);
    assert!(!objects.contains("annotations"), "{objects}");
}

#[test]
fn a_patch_for_a_custom_kind_still_merges_the_lists_of_a_built_in_kind_of_that_name() {
    let root = scratch();
    let service = |api: &str, port: u16| {
        let spec = json!({"ports": [{"port": port, "protocol": "TCP"}]});
        json!({"apiVersion": api, "kind": "Service", "metadata": {"name": "a"}, "spec": spec})
    };
    let patches = json!([{"target": {"kind": "Service"}, "patch": service("example.com/v1", 2).to_string()}]);
    for (api, ports) in [("example.com/v1", 1), ("v1", 2)] {
        write(root.path(), "app/a.yaml", service(api, 1));
        let list = render(root.path(), json!({"layout": "flux", "patches": patches})).ok().json();
        assert_eq!(list["items"][0]["spec"]["ports"].as_array().unwrap().len(), ports, "{api}");
    }
}

/// A workload with two items in each of its lists, whether Kubernetes merges that list or not.
fn workload_with_lists(kind: &str, numbers: [u8; 2]) -> Value {
    let lists = |names: &str, more: &dyn Fn(u8) -> Value| {
        let item = |number: u8| {
            let mut item = more(number);
            for key in "name uid type ip mountPath devicePath key".split(' ') {
                item[key] = format!("{key}{number}").into();
            }
            // These two need their second key to be told apart.
            item["containerPort"] = 80.into();
            item["topologyKey"] = "zone".into();
            item["protocol"] = format!("protocol{number}").into();
            item["whenUnsatisfiable"] = format!("when{number}").into();
            item[format!("from{}", numbers[0])] = true.into();
            item
        };
        Value::from_iter(names.split_whitespace().map(|name| (name, json!(numbers.map(item)))))
    };
    let plain = |names: &str| lists(names, &|_| json!({}));
    let mut metadata = plain("ownerReferences");
    metadata["name"] = "a".into();
    metadata["finalizers"] = json!(numbers.map(|number| format!("example.com/{number}")));
    let mut inner = plain("env envFrom ports volumeDevices volumeMounts resizePolicy");
    inner["resources"] = plain("claims");
    inner["ephemeral"] = json!({"volumeClaimTemplate": {"metadata": metadata}});
    inner["projected"] = plain("sources");
    let names = "containers initContainers hostAliases imagePullSecrets topologySpreadConstraints volumes tolerations \
        readinessGates resourceClaims schedulingGates";
    let mut pod = lists(names, &|_| inner.clone());
    pod["dnsConfig"] = plain("options");
    pod["securityContext"] = plain("sysctls");
    let mut spec = plain("volumeClaimTemplates");
    spec["selector"] = plain("matchExpressions");
    spec["template"] = json!({"metadata": metadata, "spec": pod});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec, "status": plain("conditions")})
}

#[test]
fn a_workload_is_patched_as_with_the_whole_schema() {
    let root = scratch();
    let kinds = ["Deployment", "StatefulSet", "DaemonSet"];
    let patches = kinds.map(|kind| json!({"patch": workload_with_lists(kind, [2, 3]).to_string()}));
    // A comment that may refer to the schema makes towline leave kustomize its own.
    let [short, whole] = ["", "# $ref\n"].map(|comment| {
        for kind in kinds {
            write(
                root.path(),
                &format!("app/{kind}.yaml"),
                format!("{comment}{}\n", workload_with_lists(kind, [1, 2])),
            );
        }
        sorted(render(root.path(), json!({"layout": "flux", "patches": patches})))
    });
    assert!(short.len() == 3 && short == whole, "{short:?}\n{whole:?}");
}
