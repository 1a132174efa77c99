//! Signed commits and artifacts, made by the real `ssh-keygen`, `gpg` and `cosign`.

use std::fs;

use crate::git::{assert_value, commit, wait_value, world};
use crate::harness::*;
use crate::objects::{file, object, on_record, wait_says};
use crate::{argocd, chart_repositories, flux, source_kinds::push_artifact};

/// The settings with which git signs.
struct Signer([String; 3]);

impl Signer {
    /// The public key is then in `NAME.pub`.
    fn ssh(w: &World, name: &str) -> Self {
        let (keygen, key) = (tool("ssh-keygen"), w.file(name));
        Run::of(command(&keygen).args(["-t", "ed25519", "-N", "", "-f"]).arg(&key)).ok();
        let program = format!("gpg.ssh.program={}", keygen.display());
        Self(["gpg.format=ssh".into(), program, format!("user.signingKey={}", key.display())])
    }

    fn gpg(key: &GpgKey) -> Self {
        let program = format!("gpg.program={}", key.program().display());
        Self(["gpg.format=openpgp".into(), program, format!("user.signingKey={}", key.fingerprint)])
    }

    fn git(&self, repo: &Repo, args: &[&str]) -> String {
        repo.git(&self.0.iter().flat_map(|setting| ["-c", setting]).chain(args.iter().copied()).collect::<Vec<_>>());
        repo.push()
    }

    fn commit(&self, repo: &Repo, value: &str) -> String {
        repo.write("app/a.yaml", config_map("a", value)).git(&["add", "--all"]);
        self.git(repo, &["commit", "--gpg-sign", "-m", "Signed"])
    }
}

fn public(w: &World, name: &str) -> String {
    fs::read_to_string(w.file(&format!("{name}.pub"))).unwrap()
}

#[test]
fn the_last_signed_commit_stays_in_force_even_after_a_restart_with_no_mirror() {
    let w = world();
    let (listed, stranger) = (Signer::ssh(&w, "listed"), Signer::ssh(&w, "stranger"));
    w.write("signers", &format!("# The team\r\ntest@example.com {}\r\n", public(&w, "listed").trim()));
    w.configure(json!({"verify": {"allowedSignersFile": "signers"}}));
    w.sync().exits(1).says(&["is not signed"]);
    assert_eq!(w.config_maps(), [""; 0]);
    listed.commit(&w.repo, "signed");
    w.sync().ok();

    stranger.commit(&w.repo, "forged");
    fs::remove_dir_all(w.work_dir()).unwrap();
    w.repo.set_outage(true);
    let daemon = w.daemon();
    wait_says(&w, "repoconfig", "503");
    daemon.term().ok();
    w.repo.set_outage(false);
    w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}}));
    let daemon = w.daemon();
    wait_says(&w, "repoconfig", "which is not listed");
    wait_value(&w, "signed");
    assert!(!daemon.logs().contains("reason=Invalid"), "{}", daemon.logs());

    w.write("signers", &public(&w, "stranger"));
    daemon.hup();
    wait_value(&w, "forged");
}

#[test]
fn an_openpgp_signature_counts_only_for_a_listed_key_and_its_own_content() {
    let (w, key, stranger) = (world(), GpgKey::new(), GpgKey::new());
    w.configure(json!({"verify": {"gpgKeysFile": w.write("keys.asc", &key.public())}}));
    let signed = Signer::gpg(&key).commit(&w.repo, "signed");
    w.sync().ok();
    Signer::gpg(&stranger).commit(&w.repo, "forged");
    w.sync().exits(1).says(&["OpenPGP key", "is not listed"]);

    let [good, bad] = [&*signed, "HEAD"].map(|commit| w.repo.git(&["rev-parse", &format!("{commit}^{{tree}}")]));
    let altered = w.write("altered", &(w.repo.git(&["cat-file", "commit", &signed]).replace(&good, &bad) + "\n"));
    w.repo.reset(&w.repo.git(&["hash-object", "-t", "commit", "-w", altered.to_str().unwrap()]));
    w.sync().exits(1).says(&["does not fit its content"]);
    assert_value(&w, "signed");

    w.write("keys.asc", &key.private());
    w.sync().exits(2).says(&["gpgKeysFile", "private key"]);
}

#[test]
fn fluxs_verify_takes_its_keys_from_a_secret_and_can_ask_for_a_signed_tag() {
    let (w, key, other) = (flux::world(), GpgKey::new(), Repo::new("other"));
    w.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"a.asc": key.public()}}));
    let spec =
        json!({"url": other.url, "ref": {"semver": "*"}, "verify": {"mode": "Tag", "secretRef": {"name": "keys"}}});
    let mut source = object("source.toolkit.fluxcd.io/v1", "GitRepository", "other", spec);
    source["metadata"]["namespace"] = "$NAME".into();
    let apps = flux::kustomization("apps", "app", json!({"sourceRef": {"kind": "GitRepository", "name": "other"}}));
    w.repo.write("prod/all.yaml", file(&[source, apps])).commit();
    commit(&other, "1");
    Signer::gpg(&key).git(&other, &["tag", "--sign", "-m", "One", "1.0.0"]);
    w.sync().ok();
    commit(&other, "2");
    Signer::gpg(&key).git(&other, &["tag", "--annotate", "-m", "Two", "2.0.0"]);
    w.sync().exits(1).says(&["the tag of", "is not signed"]);
    assert_value(&w, "1");
}

#[test]
fn an_app_projects_signature_keys_are_obeyed() {
    let (w, key, stranger) = (argocd::world(&[]), GpgKey::new(), GpgKey::new());
    let id = |key: &GpgKey| key.fingerprint[24..].to_owned();
    let data = json!({id(&key): key.public(), id(&stranger): stranger.public()});
    w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-gpg-keys-cm"}, "data": data}));
    let everywhere = json!([{"server": "*", "namespace": "*"}]);
    let project = json!({"sourceRepos": ["*"], "destinations": everywhere, "signatureKeys": [{"keyID": id(&key)}]});
    let mut application = argocd::application(&w, "web", json!({}));
    application["spec"]["source"]["path"] = "app".into();
    w.repo.write("root.yaml", file(&[argocd::own("AppProject", "default", project), application]));
    Signer::gpg(&key).commit(&w.repo, "signed");
    w.sync().ok();
    Signer::gpg(&stranger).commit(&w.repo, "forged");
    w.sync().exits(1).says(&["is not listed"]);
    assert_value(&w, "signed");
}

/// With no transparency log, which is on the internet.
fn cosign(w: &World, args: &str) {
    let root = json!({"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"});
    w.write("root.json", &root.to_string());
    Run::of(command(tool("cosign")).current_dir(w.file("")).env("COSIGN_PASSWORD", "").args(args.split(' '))).ok();
}

fn sign(w: &World, key: &str, is_new_format: bool, artifact: &str) {
    let offline = "--use-signing-config=false --tlog-upload=false --trusted-root root.json";
    cosign(w, &format!("sign --yes --key {key}.key {offline} --new-bundle-format={is_new_format} {artifact}"));
}

#[test]
fn an_artifact_and_a_chart_need_a_cosign_signature_by_the_documents_key() {
    let (w, registry) = (World::new(), Registry::new());
    for name in ["listed", "stranger"] {
        cosign(&w, &format!("generate-key-pair --output-key-prefix {name}"));
    }
    let verify = format!("  verify: {}\n", json!({"keys": [public(&w, "listed")]}));
    let source = format!("  sourceRepo: {{url: 'oci://{}/app?semver=*'}}\n", registry.host);
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &source + &verify).commit();
    let artifact = |tag| format!("{}/app@{}", registry.host, push_artifact(&w, &registry, tag));
    sign(&w, "listed", true, &artifact("1.0.0"));
    w.sync().ok();
    let second = artifact("2.0.0");
    sign(&w, "stranger", false, &second);
    w.sync().exits(1).says(&["sync.yaml:", "has no signature that `verify` accepts"]);
    assert_value(&w, "1.0.0");
    sign(&w, "listed", false, &second);
    w.sync().ok();
    assert_value(&w, "2.0.0");

    let helm = json!({"repo": chart_repositories::push(&w, &registry, "1.0.0"), "chart": "db", "version": "1.0.0"});
    let chart = manifest_sync("db", "none").replace("sourcePath: none", &format!("helm: {helm}"));
    w.repo.write("chart.yaml", chart.clone() + &verify).commit();
    w.sync().exits(1).says(&["chart.yaml:", "has no signature that `verify` accepts"]);
    assert_eq!(w.config_maps(), ["a"]);
    sign(&w, "listed", true, &format!("{}/charts/db@{}", registry.host, registry.digest("charts/db:1.0.0").unwrap()));
    w.sync().ok();
    assert_eq!(w.config_maps().len(), 2);

    // A rollback uses the chart that was checked, and not what its tag has come to name.
    w.repo.write("chart.yaml", chart.replace("helm: {", "helm: {values: {value: two}, ") + &verify).commit();
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/db-db", "/data/value"), "two");
    registry.push("charts/db:1.0.0", "unsigned");
    on_record(&w, "rollback", "manifestsync.db", &[]).ok();
    w.sync().exits(1).says(&["is back at"]);
    assert_ne!(w.object("ConfigMap/db-db")["data"]["value"], "two");
}
