//! What kustomize, Helm and sops read is under the limits on YAML, and they have a limit on their memory.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{
    harness::{
        git_http::{Response, Server},
        *,
    },
    helm::chart,
    sops::{Key, secret, towline},
};

const NODES: &str = "limit of 2 million YAML nodes";
const KUSTOMIZATION: &str = "app/kustomization.yaml";

/// It passes the limit on its line 7.
fn bomb() -> String {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    format!("a0: &a0 [1, 2, 3, 4, 5, 6, 7, 8, 9]\n{}", (1..9).map(level).collect::<String>())
}

fn world() -> World {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w
}

fn validate(w: &World) -> Run {
    w.repo.commit();
    Run::of(&mut towline(w, &["validate"]))
}

/// A packaged chart `db`, with one more file.
fn archive(path: &str, bytes: &[u8]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, bytes) in [("Chart.yaml", chart("db", "1.0.0").as_bytes()), (path, bytes)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, format!("db/{path}"), bytes).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_bomb_in_any_file_that_kustomize_parses_is_refused_at_its_line() {
    let w = world();
    w.repo.write("app/x.yaml", bomb());
    w.repo.write("part/kustomization.yaml", "kind: Component\nresources: [../app/x.yaml]\n");
    for kustomization in [
        "resources: [x.yaml]",
        "components: [../part]",
        "patches: [{path: x.yaml}]",
        "patchesStrategicMerge: [x.yaml]",
        "patchesJson6902: [{path: x.yaml}]",
        "replacements: [{path: x.yaml}]",
        "configurations: [x.yaml]",
        "crds: [x.yaml]",
        "openapi: {path: x.yaml}",
        "transformers: [x.yaml]",
        "transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: x.yaml}']",
        "helmCharts: [{name: db, valuesFile: x.yaml}]",
    ] {
        w.repo.write(KUSTOMIZATION, kustomization);
        validate(&w).exits(1).says(&["app/x.yaml:7:", NODES]);
    }
    w.repo.write(KUSTOMIZATION, "resources: [x.yaml]").write("app/x.yaml", "[".repeat(5000));
    validate(&w).exits(1).says(&["app/x.yaml:1:", "limit of 200 levels"]);
}

#[test]
fn a_bomb_in_an_inline_patch_is_refused_at_its_field() {
    let w = world();
    let config = |kind: &str, field: &str| {
        json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": "a"}, field: bomb()}).to_string()
    };
    for kustomization in [
        json!({"patches": [{"patch": bomb()}]}),
        json!({"patchesJson6902": [{"patch": bomb()}]}),
        json!({"patchesStrategicMerge": [bomb()]}),
        json!({"transformers": [config("PatchTransformer", "patch")]}),
        json!({"transformers": [config("PatchJson6902Transformer", "jsonOp")]}),
        json!({"transformers": [config("PatchStrategicMergeTransformer", "patches")]}),
    ] {
        w.repo.write(KUSTOMIZATION, kustomization.to_string());
        validate(&w).exits(1).says(&["app/kustomization.yaml:1:", "line 7 of this patch", NODES]);
    }
}

#[test]
fn a_bomb_in_any_file_that_helm_parses_is_refused_at_its_line() {
    let w = world();
    w.repo.write("app/Chart.yaml", chart("web", "1.0.0")).write("app/charts/a/Chart.yaml", chart("a", "1.0.0"));
    for file in ["values.yaml", "Chart.lock", "crds/a.yaml", "templates/a.yaml", "charts/a/values.yaml"] {
        let path = format!("app/{file}");
        w.repo.write(&path, bomb());
        validate(&w).exits(1).says(&[&format!("{path}:7:"), NODES]);
        w.repo.remove(&path);
    }
    w.repo
        .write("sync.yaml", manifest_sync("web", "app") + "  helm: {valuesFiles: [v.yaml]}\n")
        .write("v.yaml", bomb());
    validate(&w).exits(1).says(&["v.yaml:7:", NODES]);
    let inner = archive("values.yaml", bomb().as_bytes());
    w.repo.write("app/charts/db-1.0.0.tgz", archive("charts/inner.tgz", &inner));
    validate(&w).exits(1).says(&["app/charts/db-1.0.0.tgz/charts/inner.tgz/values.yaml:7:", NODES]);
}

#[test]
fn a_bomb_in_a_remote_file_or_a_published_chart_is_refused() {
    let index = "apiVersion: v1\nentries: {db: [{apiVersion: v2, name: db, version: 1.0.0, urls: [db.tgz]}]}\n";
    let server = Server::http(move |request| match request.path.as_str() {
        "/index.yaml" => Response::new(200, index),
        "/db.tgz" => Response::new(200, archive("values.yaml", bomb().as_bytes())),
        _ => Response::new(200, bomb()),
    });
    let url = format!("http://127.0.0.1:{}", server.port);
    let w = world();
    w.repo.write(KUSTOMIZATION, format!("resources: ['{url}/x.yaml']"));
    validate(&w).exits(1).says(&["/x.yaml:7:", NODES]);
    w.repo.write(KUSTOMIZATION, format!("helmCharts: [{{name: db, repo: '{url}', version: 1.0.0}}]"));
    validate(&w).exits(1).says(&["db-1.0.0/values.yaml:7:", NODES]);
    let needs = format!("dependencies: [{{name: db, repository: '{url}', version: 1.0.0}}]\n");
    w.repo.remove(KUSTOMIZATION).write("app/Chart.yaml", chart("web", "1.0.0") + &needs);
    validate(&w).exits(1).says(&["app/Chart.yaml:4:", "db-1.0.0/values.yaml:7:", NODES]);
}

#[test]
fn a_bomb_in_a_sops_file_is_refused_before_and_after_decryption() {
    let w = world();
    let key = Key::of(&w);
    let sealed = key.encrypt("s.yaml", &secret("s", "1"), &[]);
    w.repo.write(KUSTOMIZATION, "secretGenerator: [{name: s, files: [s.yaml]}]");
    for text in [format!("{}---\n{sealed}", bomb()), format!("{}{sealed}", bomb())] {
        w.repo.write("app/s.yaml", text);
        validate(&w).exits(1).says(&["app/s.yaml:7:", NODES]);
    }
    w.repo.write(KUSTOMIZATION, "resources: [s.bin]").write("app/s.bin", key.encrypt("s.bin", &bomb(), &[]));
    validate(&w).exits(1).says(&["app/s.bin:7:", NODES]);
}

#[test]
fn a_file_that_no_renderer_parses_may_hold_anything() {
    let w = world();
    w.repo.write("app/k/kustomization.yaml", "configMapGenerator: [{name: a, files: [x.yaml, y.yaml, z.bin]}]");
    w.repo.write("app/k/x.yaml", bomb()).write("app/k/y.yaml", "[".repeat(5000)).write("app/k/z.bin", [0xff, 0]);
    w.repo.write("app/c/Chart.yaml", chart("web", "1.0.0")).write("app/c/files/values.yaml", bomb());
    w.repo.write("app/c/.helmignore", "crds/old.yaml\n").write("app/c/crds/old.yaml", bomb());
    w.repo.write("app/c/templates/off.yaml", ["{{ if false }}\n", &bomb(), "{{ end }}"].concat());
    // Helm takes the last of two equal keys.
    w.repo.write("app/c/values.yaml", "a: 1\na: 2\n").write("app/c/templates/b.yaml", config_map("b", "1"));
    validate(&w).ok().says(&["2 objects"]);
}

#[test]
fn a_chart_that_builds_a_huge_text_meets_the_limit_on_memory() {
    let w = world();
    w.repo.write("app/Chart.yaml", chart("web", "1.0.0"));
    // The request that crosses the limit may be granted, but no later one is.
    let text = r#"{{ $first := repeat 1100000000 "x" }}{{ len (repeat 1100000000 "y") }}{{ len $first }}"#;
    w.repo.write("app/templates/a.yaml", text);
    validate(&w).exits(1).says(&["app/Chart.yaml", "helm needed over the limit of 1024 MiB of memory"]);
}

#[test]
fn a_lower_limit_on_towline_holds_for_the_helm_that_kustomize_starts() {
    let w = world();
    w.repo.write(KUSTOMIZATION, "helmCharts: [{name: db}]").write("app/charts/db/Chart.yaml", chart("db", "1.0.0"));
    w.repo.write("app/charts/db/templates/a.yaml", "{{ len (until 2000000000) }}").commit();
    let mut command = towline(&w, &["validate"]);
    let cap = Rlimit { current: Some(300 << 20), maximum: Some(300 << 20) };
    // SAFETY: it makes only a system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Data, cap)?)) };
    Run::of(&mut command).exits(1).says(&[KUSTOMIZATION, "limit of 300 MiB of memory"]).never_says("goroutine");
}
