//! Files that the real `sops` encrypted.

use std::{fs, net::TcpListener, process::Command};

use crate::harness::*;

pub const DATA_ONLY: &[&str] = &["--encrypted-regex", "^(data|stringData)$"];

pub struct Key {
    pub identity: String,
    recipient: String,
}

impl Key {
    pub fn new() -> Self {
        let identity = Run::of(&mut command(tool("age-keygen"))).ok().stdout;
        let recipient = identity.split_whitespace().find(|word| word.starts_with("age1")).unwrap().into();
        Self { identity, recipient }
    }

    /// One that the test's RepoConfig names.
    pub fn of(w: &World) -> Self {
        let key = Self::new();
        w.write("age.key", &key.identity);
        w.configure(json!({"sopsAgeKeyFile": "age.key"}));
        key
    }

    /// The format follows from the name.
    pub fn encrypt(&self, name: &str, plain: &str, flags: &[&str]) -> String {
        let folder = scratch();
        fs::write(folder.path().join(name), plain).unwrap();
        let mut sops = command(tool("sops"));
        Run::of(sops.args(["encrypt", "--age", &self.recipient]).args(flags).arg(name).current_dir(&folder)).ok().stdout
    }
}

pub fn secret(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\nstringData:\n  value: {value:?}\n")
}

/// towline, with the renderers on its PATH.
pub fn towline(w: &World, args: &[&str]) -> Command {
    let tools = ["sops", "kustomize", "helm"].map(|name| tool(name).parent().unwrap().to_owned());
    let mut command = w.sourced(args);
    command.env("PATH", std::env::join_paths(tools).unwrap());
    command
}

fn run(w: &World, args: &[&str]) -> Run {
    Run::of(&mut towline(w, args))
}

fn value(w: &World, secret: &str, key: &str) -> String {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let encoded = w.field(&format!("Secret/{secret}"), &format!("/data/{key}"));
    String::from_utf8(STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn encrypted_manifests_are_applied_in_plain_text() {
    let w = World::new();
    let key = Key::of(&w);
    let two = format!("# Two of them.\n{}---\n{}", secret("a", "one\ntwo\n"), config_map("b", "0123"));
    let json =
        r#"{"kind": "Secret", "stringData": {"z": "1", "value": "é"}, "apiVersion": "v1", "metadata": {"name": "c"}}"#;
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/two.yaml", format!("---\n{}", key.encrypt("a.yaml", &two, DATA_ONLY)));
    w.repo.write("app/c.json", key.encrypt("c.json", json, DATA_ONLY));
    w.repo.write("app/whole.yaml", key.encrypt("d.yaml", &secret("d", "whole"), &[])).commit();
    run(&w, &["sync"]).ok();
    assert_eq!(["a", "c", "d"].map(|name| value(&w, name, "value")), ["one\ntwo\n", "é", "whole"]);
    assert_eq!(w.field("ConfigMap/b", "/data/value"), "0123");
}

#[test]
fn a_missing_key_or_an_edited_file_is_an_error_that_changes_nothing() {
    let w = World::new();
    let key = Key::of(&w);
    let file = key.encrypt("a.yaml", &secret("a", "one"), DATA_ONLY);
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", &file).commit();
    run(&w, &["sync"]).ok();
    w.repo.write("app/a.yaml", file.replace("name: a", "name: b")).commit();
    run(&w, &["sync"]).exits(1).says(&["app/a.yaml", "changed without sops"]);
    w.configure(json!({}));
    run(&w, &["sync"]).exits(1).says(&["app/a.yaml", "set sopsAgeKeyFile"]);
    assert_eq!((value(&w, "a", "value").as_str(), w.get("Secret/b")), ("one", None));
}

#[test]
fn a_changed_key_file_takes_effect_with_no_commit() {
    let w = World::new();
    let key = Key::of(&w);
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/a.yaml", key.encrypt("a.yaml", &secret("a", "one"), DATA_ONLY)).commit();
    let daemon = Daemon::start(&mut towline(&w, &["run", "--interval", "1h"]));
    w.wait_condition("manifestsync.web", "Ready", "True");
    w.write("age.key", &Key::new().identity);
    daemon.wait_log(&["no age key in sopsAgeKeyFile opens it"]);
    w.wait_condition("manifestsync.web", "Ready", "False");
    w.write("age.key", &key.identity);
    w.wait_condition("manifestsync.web", "Ready", "True");
}

#[test]
fn a_vault_that_a_file_names_is_not_called() {
    let (w, vault) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    vault.set_nonblocking(true).unwrap();
    Key::of(&w);
    let address = format!("http://{}", vault.local_addr().unwrap());
    let entry = json!([{"vault_address": address, "engine_path": "sops", "key_name": "k", "created_at": "2024-01-01T00:00:00Z", "enc": "x"}]);
    let file = Key::new().encrypt("a.yaml", &secret("a", "one"), DATA_ONLY);
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/a.yaml", file.replace("sops:\n", &format!("sops:\n    hc_vault: {entry}\n"))).commit();
    run(&w, &["sync"]).exits(1).says(&["no age key in sopsAgeKeyFile opens it"]);
    assert!(vault.accept().is_err());
}

#[test]
fn kustomize_gets_resources_and_generator_inputs_of_every_format_in_plain_text() {
    let w = World::new();
    let key = Key::of(&w);
    let files = [("a.ini", "[db]\nuser = admin\n"), ("b.pem", "one\ntwo"), ("c.yaml", "pass: word\n")];
    for (name, plain) in files.into_iter().chain([("d.env", "TOKEN=a=b c\n")]) {
        w.repo.write(&format!("app/{name}"), key.encrypt(name, plain, &[]));
    }
    let generator =
        "{name: made, files: [a.ini, b.pem, c.yaml], envs: [d.env], options: {disableNameSuffixHash: true}}";
    w.repo.write(
        "app/kustomization.yaml",
        format!("namePrefix: x-\nresources: [s.yaml]\nsecretGenerator: [{generator}]\n"),
    );
    w.repo.write("app/s.yaml", key.encrypt("s.yaml", &secret("s", "one"), DATA_ONLY));
    w.repo.write("sync.yaml", manifest_sync("web", "app")).commit();
    run(&w, &["sync"]).ok();
    assert_eq!(files.map(|(name, _)| value(&w, "x-made", name)), files.map(|(_, plain)| plain));
    assert_eq!([value(&w, "x-made", "TOKEN"), value(&w, "x-s", "value")], ["a=b c", "one"]);
    run(&w, &["diff"]).ok();
    fs::remove_file(w.file("age.key")).unwrap();
    run(&w, &["validate"]).ok();
}

#[test]
fn an_encrypted_comment_is_masked_where_a_generator_copies_the_whole_file() {
    let w = World::new();
    let plain = "# It was hunter2.\npass: word # Or letmein.\nnote_unencrypted: It was new.\n";
    w.repo.write("app/a.yaml", Key::of(&w).encrypt("a.yaml", plain, &[]));
    w.repo.write("app/kustomization.yaml", "configMapGenerator: [{name: made, files: [a.yaml]}]\n");
    w.repo.write("sync.yaml", manifest_sync("web", "app")).commit();
    run(&w, &["render", "--show-secrets"]).ok().says(&["hunter2", "letmein"]);
    for verb in ["render", "diff"] {
        run(&w, &[verb]).says(&["It was new."]).never_says("hunter2").never_says("letmein");
    }
}

#[test]
fn helm_gets_values_files_in_plain_text() {
    let w = World::new();
    let key = Key::of(&w);
    w.repo.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    w.repo.write("chart/templates/a.yaml", secret("a", "{{ .Values.db.password }}"));
    w.repo.write("prod.yaml", key.encrypt("prod.yaml", "db: {password: hunter2}\n", &[]));
    w.repo.write("sync.yaml", manifest_sync("web", "chart") + "  helm: {valuesFiles: [prod.yaml]}\n").commit();
    run(&w, &["sync"]).ok();
    assert_eq!(value(&w, "a", "value"), "hunter2");
}

#[test]
fn without_the_key_render_leaves_values_encrypted_and_diff_fails() {
    let (w, key) = (World::new(), Key::new());
    let encoded = secret("a", "b25l").replace("stringData", "data");
    w.repo
        .write("sync.yaml", manifest_sync("web", "app"))
        .write("app/a.yaml", key.encrypt("a.yaml", &encoded, DATA_ONLY));
    w.repo.write("app/whole.yaml", key.encrypt("b.yaml", &secret("b", "two"), &[])).commit();
    run(&w, &["validate"]).ok().says(&["app/whole.yaml", "left out"]);
    run(&w, &["render", "--show-secrets"]).ok().says(&["name: a", "ENC[AES256_GCM,"]);
    run(&w, &["diff"]).exits(2).says(&["set sopsAgeKeyFile"]);
}
