//! Files as people really save them: the same result as clean ones, or a message that names the cause.

use std::fs;

use crate::github_app::hosted;
use crate::harness::github::KEYS;
use crate::harness::*;
use crate::sops::{DATA_ONLY, Key, secret, towline};

const CONFIG: &str = "apiVersion: towline.dev/v1alpha1\nkind: RepoConfig\nmetadata:\n  name: a\nspec:\n  repo: https://example.invalid/a.git\n";
const DOCUMENT: &str =
    "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata:\n  name: a\nspec:\n  sourcePath: mes apps/café\n";
const MANIFEST: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n    è\n";
const FILES: [(&str, &str); 3] =
    [("config/né là", CONFIG), ("repo/un dossier/né là", DOCUMENT), ("repo/mes apps/café/né là", MANIFEST)];

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(unit).collect()
}

fn encodings(text: &str) -> [Vec<u8>; 5] {
    let [bom, crlf, unended] = [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), format!("{text}\n\n")];
    [bom.into(), crlf.into(), unended.into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)]
}

/// With one of the three files saved in another way.
fn render(changed: usize, extension: &str, bytes: &[u8]) -> Run {
    let folder = scratch();
    for (index, (name, clean)) in FILES.into_iter().enumerate() {
        let (extension, bytes) = if index == changed { (extension, bytes) } else { ("yaml", clean.as_bytes()) };
        let path = folder.path().join(format!("{name}.{extension}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let args = ["render", "--config", "config", "--dir", "repo", "--work-dir", "work"];
    Run::of(command(env!("CARGO_BIN_EXE_towline")).args(args).current_dir(&folder))
}

#[test]
fn encodings_line_ends_and_extensions_change_nothing() {
    let clean = render(0, "yaml", CONFIG.as_bytes()).ok().says(&["    é\n    è\n"]).stdout;
    for (index, (_, text)) in FILES.into_iter().enumerate() {
        for bytes in encodings(text).iter() {
            assert_eq!(render(index, "yaml", bytes).ok().stdout, clean);
        }
        for end in ["YAML", "yml", "Yml"].iter() {
            assert_eq!(render(index, end, text.as_bytes()).ok().stdout, clean);
        }
    }
}

#[test]
fn tabs_numbers_and_conflict_markers_are_named_with_their_line() {
    let slips = [
        ("\tname: a", ":4:1: a tab"),
        ("  name: 12", "must be a string; put it in quotes"),
        ("<<<<<<< HEAD\n  name: a\n=======\n  name: b\n>>>>>>> other", ":4:1: a merge conflict marker"),
    ];
    for (index, (_, text)) in FILES.into_iter().enumerate() {
        for (slip, cause) in slips {
            let run = render(index, "yaml", text.replace("  name: a", slip).as_bytes());
            run.exits(if index == 0 { 2 } else { 1 }).says(&["né là.yaml:4:", cause]);
        }
    }
}

#[test]
fn a_kind_in_the_wrong_case_is_named_and_costs_no_object() {
    render(0, "yaml", CONFIG.replace("RepoConfig", "repoconfig").as_bytes()).exits(2).says(&["`RepoConfig`?"]);
    render(1, "yaml", DOCUMENT.replace("ManifestSync", "Manifestsync").as_bytes()).exits(1).says(&["`ManifestSync`?"]);
    let secret = "apiVersion: v1\nkind: secret\nmetadata: {name: a}\nstringData: {a: hunter2}\n";
    render(2, "yaml", secret.as_bytes()).exits(1).says(&["`Secret`?"]).never_says("hunter2");
    let w = crate::git::world();
    w.sync().ok();
    w.repo.write("app/a.yaml", config_map("a", "1").replace("ConfigMap", "configmap")).commit();
    w.sync().exits(1).says(&["app/a.yaml:1", "it has ConfigMap in v1"]);
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn a_padded_or_missing_kind_and_a_comment_in_json_are_named() {
    render(2, "yaml", MANIFEST.replace("ConfigMap", "' ConfigMap'").as_bytes()).exits(1).says(&["remove any space"]);
    render(0, "yaml", CONFIG.replace("kind: RepoConfig\n", "").as_bytes()).exits(2).says(&["`kind` is required"]);
    render(2, "json", b"// A note\n{\"apiVersion\": \"v1\"}\n").exits(1).says(&[":1:1: a `//` comment"]);
}

#[test]
fn a_pem_key_works_in_every_encoding() {
    let (w, _github) = hosted();
    for bytes in encodings(&KEYS[0].private) {
        fs::write(w.file("app.pem"), bytes).unwrap();
        Run::of(&mut w.sourced(&["validate"])).ok().says(&["1 document"]);
    }
}

#[test]
fn variables_mean_what_they_do_to_kubectl() {
    let w = crate::git::world();
    let sync = |variables: &[(&str, &str)]| Run::of(w.sourced(&["sync"]).envs(variables.iter().copied()));
    sync(&[("KUBECONFIG", &format!("missing:{}", w.kubeconfig.display())), ("TOWLINE_CONTEXT", "")]).ok();
    sync(&[("HTTPS_PROXY", "127.0.0.1:9"), ("NO_PROXY", ",127.0.0.1")]).ok();
    let silenced = [("TOWLINE_CONFIG", "a.yaml"), ("RUST_LOG", "off"), ("TOWLINE_LOG_FORMAT", "json")];
    sync(&silenced).exits(2).says(&[r#""level":"ERROR""#, "TOWLINE_CONFIG"]);
    Run::of(w.sourced(&["install"]).env("TOWLINE_NO_CLUSTER_ADMIN", "1")).ok().never_says("cluster-admin");
}

#[test]
fn a_namespace_that_is_not_used_is_ignored_and_every_unknown_dependency_is_named() {
    render(1, "yaml", DOCUMENT.replace("  name: a", "  name: a\n  namespace: Not_One").as_bytes()).ok();
    let document = format!("{DOCUMENT}  dependsOn: [ManifestSync/x, Image/y]\n");
    render(1, "yaml", document.as_bytes()).exits(1).says(&["ManifestSync/x or Image/y"]);
}

/// Commits, and renders with kustomize, Helm and sops at hand.
fn render_commit(w: &World) -> Run {
    w.repo.commit();
    Run::of(&mut towline(w, &["render", "--show-secrets"]))
}

#[test]
fn kustomize_and_helm_get_every_document_of_a_file_in_utf16() {
    let w = World::new();
    let with_values = manifest_sync("db", "chart") + "  helm: {valuesFiles: [prod.yaml]}\n";
    w.repo.write("web.yaml", manifest_sync("web", "app")).write("db.yaml", with_values);
    let two = format!("{}---\n{}", config_map("first", "1"), config_map("second", "2"));
    w.repo.write("app/kustomization.yaml", "resources: [two.yaml]\n");
    w.repo.write("app/two.yaml", utf16(&two, u16::to_le_bytes));
    w.repo.write("chart/Chart.yaml", crate::helm::chart("db", "1.0.0"));
    w.repo.write("chart/templates/a.yaml", config_map("db", "{{ .Values.a }}-{{ .Values.b }}"));
    w.repo.write("prod.yaml", utf16("a: one\n---\nb: two\n", u16::to_le_bytes));
    render_commit(&w).ok().says(&["name: first", "name: second", "one-two"]);
}

#[test]
fn an_encrypted_file_is_never_taken_for_a_plain_one() {
    let w = World::new();
    let key = Key::of(&w);
    let manifest = key.encrypt("a.yaml", &secret("a", "hunter2"), DATA_ONLY);
    let dotenv = key.encrypt("b.env", "TOKEN=hunter3\n", &[]);
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/kustomization.yaml", "resources: [a.yaml]\nconfigMapGenerator: [{name: b, envs: [b.env]}]\n");
    w.repo.write("app/a.yaml", utf16(&manifest, u16::to_le_bytes)).write("app/b.env", format!("\u{feff}{dotenv}"));
    render_commit(&w).ok().says(&["hunter2", "hunter3"]).never_says("ENC[");
    let quoted: String = dotenv.lines().map(|line| line.replacen('=', "=\"", 1) + "\"\n").collect();
    w.repo.write("app/b.env", quoted);
    render_commit(&w).exits(1).says(&["app/b.env", "encrypted with SOPS"]);
}

#[test]
fn fluxs_layout_decrypts_each_object_whatever_ends_the_separators_line() {
    let w = World::new();
    let key = Key::of(&w);
    let [a, b] = [("a", "hunter2"), ("b", "hunter3")]
        .map(|(name, value)| key.encrypt("a.yaml", &secret(name, value), DATA_ONLY));
    let joined = format!("---\n{}---\n{a}--- # Another.\n{b}", config_map("plain", "1"));
    w.repo.write("sync.yaml", manifest_sync("web", "app") + "  layout: flux\n  decryption: {}\n");
    w.repo.write("app/all.yaml", joined.replace('\n', "\r\n"));
    render_commit(&w).ok().says(&["name: plain", "hunter2", "hunter3"]);
}

#[test]
fn a_sourceignore_hides_its_first_pattern_in_every_encoding() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app") + "  ignoreFiles: {sourceignore: true}\n");
    w.repo.write("app/a.yaml", config_map("shown", "1")).write("app/b.yaml", config_map("hidden", "1"));
    for bytes in encodings("b.yaml\n") {
        w.repo.write(".sourceignore", bytes);
        render_commit(&w).ok().says(&["name: shown"]).never_says("name: hidden");
    }
    w.repo.write(".sourceignore", b"# f\xfcr Tests\nb.yaml\n");
    render_commit(&w).ok().says(&["name: shown"]).never_says("name: hidden");
}
