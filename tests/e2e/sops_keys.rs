//! SOPS with other keys than age's: the real `gpg`, and the real Vault.

use std::process::Command;

use crate::git::assert_value;
use crate::harness::*;
use crate::sops::{DATA_ONLY, towline};

/// Commits a document whose ConfigMap `sops` has encrypted.
fn commit_encrypted(w: &World, sops: &mut Command, more_fields: &str) -> String {
    let plain = w.write("a.yaml", &config_map("a", "opened"));
    let encrypted = Run::of(sops.args(DATA_ONLY).arg(plain)).ok().stdout;
    w.repo.write("sync.yaml", manifest_sync("web", "app") + more_fields).write("app/a.yaml", &encrypted).commit();
    encrypted
}

fn sync(w: &World) -> Run {
    Run::of(&mut towline(w, &["sync"]))
}

fn sops_with(key: &GpgKey) -> Command {
    let mut sops = command(tool("sops"));
    sops.env("SOPS_GPG_EXEC", key.program()).args(["encrypt", "--pgp", &key.fingerprint]);
    sops
}

#[test]
fn an_openpgp_key_of_the_repoconfig_or_of_a_secret_opens_a_file() {
    let (w, key, other) = (World::new(), GpgKey::new(), GpgKey::new());
    commit_encrypted(&w, &mut sops_with(&key), "");
    w.configure(json!({"sops": {"gpgKeysFile": w.write("keys.asc", &key.public())}}));
    sync(&w).exits(1).says(&["app/a.yaml", "--export-secret-keys"]);
    w.write("keys.asc", &other.private());
    sync(&w).exits(1).says(&["app/a.yaml", "none of the keys opens it"]);
    w.write("keys.asc", &(other.private() + &key.private()).replace('\n', "\r\n"));
    sync(&w).ok();
    assert_value(&w, "opened");

    w.configure(json!({}));
    w.delete("ConfigMap/a");
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"sops.asc": other.private()}}));
    commit_encrypted(&w, &mut sops_with(&other), "  decryption: {secretRef: {name: keys}}\n");
    sync(&w).ok();
    assert_value(&w, "opened");
}

#[test]
fn vault_is_asked_at_the_repoconfigs_address_whatever_a_file_says() {
    let (w, listen) = (World::new(), format!("127.0.0.1:{}", free_port()));
    let address = format!("http://{listen}");
    let with_login = |program: &str| {
        let mut command = command(tool(program));
        command.env("VAULT_ADDR", &address).env("VAULT_TOKEN", "vault-token").env("HOME", w.file(""));
        command
    };
    let flags = ["server", "-dev", "-dev-root-token-id=vault-token", "-dev-listen-address", &listen];
    let _vault = Process::spawn(with_login("vault").args(flags));
    wait_for("Vault", || Run::of(with_login("vault").args(["secrets", "enable", "transit"])).code == 0);
    Run::of(with_login("vault").args(["write", "-force", "transit/keys/k"])).ok();
    let key = format!("{address}/v1/transit/keys/k");
    let encrypted = commit_encrypted(&w, with_login("sops").args(["encrypt", "--hc-vault-transit", &key]), "");
    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    w.repo.write("app/a.yaml", encrypted.replace(&listen, &elsewhere.local_addr().unwrap().to_string())).commit();

    w.configure(json!({"sops": {"vault": {"address": address, "tokenFile": w.write("token", "wrong-token")}}}));
    sync(&w).exits(1).says(&["app/a.yaml", "refused"]).never_says("wrong-token");
    w.write("token", "vault-token\n");
    sync(&w).ok();
    assert_value(&w, "opened");
    assert!(elsewhere.accept().is_err());
}
