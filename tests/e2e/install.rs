//! `towline install`, the kustomization in `config/`, and the examples of `docs/install.md`.

use std::path::Path;

use crate::harness::*;

const REPO: &str = "https://git.invalid/fleet.git";
const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config");

/// The manual's YAML example that holds `text`.
fn example(text: &str) -> &'static str {
    let blocks = include_str!("../../docs/install.md").split("```").filter_map(|block| block.strip_prefix("yaml\n"));
    blocks.into_iter().find(|block| block.contains(text)).unwrap()
}

fn objects(yaml: &str) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    objects.sort_by_key(|object| format!("{}{}", object["kind"], object["metadata"]));
    objects
}

fn kustomize(folder: &Path) -> Vec<Value> {
    objects(&Run::of(command(tool("kustomize")).arg("build").arg(folder)).ok().stdout)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

/// A warning, such as pod security's, fails it.
#[track_caller]
fn kubectl(w: &World, verb: &str, manifests: &str) {
    let file = w.write("manifests.yaml", manifests);
    w.cluster.kubectl(&[verb, "--warnings-as-errors", "--wait=false", "--filename", file.to_str().unwrap()]).ok();
}

/// Installs into `$NAME-ops`, and returns how `install` ended and a kubeconfig for the pod's account.
#[track_caller]
fn install(w: &World, args: &[&str]) -> (Run, std::path::PathBuf) {
    let namespace = format!("{}-ops", w.name);
    let run =
        Run::of(w.sourced(&["install", "--image", "example.com/towline:1", "--namespace", &namespace]).args(args));
    let run = run.ok();
    kubectl(w, "apply", &run.stdout);
    let token = w.cluster.kubectl(&["create", "token", "towline", "--namespace", &namespace]).ok().stdout;
    (run, w.cluster.kubeconfig(token.trim()))
}

#[test]
fn install_prints_the_kustomization_and_an_overlay_can_change_it() {
    let w = World::new();
    let run = w.towline(&["install", "--repo", REPO]).ok().says(&["No image is published", "docker build"]);
    let printed = objects(&run.never_says("create secret").never_says("webhook").stdout);
    assert_eq!(printed, kustomize(CONFIG.as_ref()));

    w.write("mine/config.yaml", "mine");
    w.write("mine/kustomization.yaml", example("configMapGenerator"));
    std::fs::create_dir(w.file("towline")).unwrap();
    std::os::unix::fs::symlink(CONFIG, w.file("towline/config")).unwrap();
    let built = kustomize(&w.file("mine"));
    assert_eq!(of_kind(&built, "ConfigMap")["data"], json!({"config.yaml": "mine"}));
    let container = &of_kind(&built, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["image"], "registry.example.com/towline:0.1.0");
}

#[test]
fn an_installation_is_admitted_keeps_credentials_in_a_secret_and_syncs() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1")).commit();
    w.write("my keys/hook", "hunter2\n");
    let stray = "---\n# hunter2\napiVersion: v1\nkind: Secret\nstringData: {token: hunter2}\n";
    w.write("config.yaml", &(World::repo_config("$NAME", json!({"webhookSecretFile": "my keys/hook"})) + stray));
    let (run, account) = install(&w, &[]);
    let run = run.never_says("hunter2").never_says("No image");
    let ops = w.within(&format!("{}-ops", w.name));

    let mut pod = ops.field("Deployment/towline", "/spec/template");
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"]["name"] = "towline".into();
    let pod = ops.apply(pod)["spec"].clone();
    assert_eq!(
        w.field(&format!("Namespace/{}-ops", w.name), "/metadata/labels/pod-security.kubernetes.io~1enforce"),
        "restricted"
    );
    assert_eq!(pod["volumes"][0]["secret"], json!({"secretName": "towline", "optional": false, "defaultMode": 0o440}));
    assert_eq!(ops.field("Service/towline", "/spec/ports/1/targetPort"), pod["containers"][0]["ports"][1]["name"]);

    let advice = &run.stderr[run.stderr.find("kubectl create secret").unwrap()..];
    let mut shell = command("/bin/sh");
    shell.args(["-ec", advice]).env("PATH", tool("kubectl").parent().unwrap()).env("HOME", w.file(""));
    Run::of(shell.env("KUBECONFIG", &w.kubeconfig)).ok();
    let key = format!("{}.webhookSecretFile", w.name);
    assert_eq!(ops.field("Secret/towline", "/data"), json!({&key: "aHVudGVyMgo="}));

    // The pod's own arguments and files, with the test's folder for its root.
    let here = |text: &Value| text.as_str().unwrap().replace("/etc/towline", w.file("etc").to_str().unwrap());
    w.write(&format!("etc/secrets/{key}"), "hunter2\n");
    w.write("etc/config/config.yaml", &here(&ops.field("ConfigMap/towline", "/data/config.yaml")));
    let local = |arg: String| if arg.starts_with("0.0.0.0:") { "127.0.0.1:0".into() } else { arg };
    let args = pod["containers"][0]["args"].as_array().unwrap().iter().map(here).map(local);
    let daemon = Process::spawn(w.command(&[]).args(args).env("KUBECONFIG", &account));
    w.wait_condition("manifestsync.web", "Ready", "True");
    daemon.signal(libc::SIGTERM);
    daemon.wait().ok();

    // Everything but the CRD, which other tests need.
    let own: Vec<_> = run.stdout.split("\n---\n").filter(|it| !it.contains("kind: CustomResourceDefinition")).collect();
    kubectl(&w, "delete", &own.join("\n---\n"));
    assert_eq!(w.config_maps(), ["a"]);
}

#[test]
fn least_privilege_is_enough_for_a_tenant_and_for_nothing_else() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    w.repo.write("app/a.yaml", config_map("a", "1")).write("app/b.yaml", config_map("b", "1"));
    let first = w.repo.commit();
    w.configure(json!({"serviceAccount": "$NAME/deployer"}));
    let (run, account) = install(&w, &["--no-cluster-admin"]);
    run.never_says("cluster-admin");
    kubectl(
        &w,
        "apply",
        &example("impersonate").replace("shop", "$NAME").replace("namespace: towline", "namespace: $NAME-ops"),
    );

    let daemon = Daemon::start(w.sourced(&["run", "--interval", "1h"]).env("KUBECONFIG", &account));
    w.wait_ready(&first);
    w.patch("ConfigMap/a", json!({"data": {"value": "drift"}}));
    w.wait("ConfigMap/a", |a| a["data"]["value"] == "1");
    w.repo.remove("app/b.yaml").commit();
    daemon.hup();
    w.wait_gone("ConfigMap/b");
    wait_for("an Event", || !w.events(&format!("{}.manifestsync.web", w.name)).is_empty());
    daemon.term().ok().never_says("forbidden").never_says("WARN");

    let user = format!("--as=system:serviceaccount:{}-ops:towline", w.name);
    for (verb, resource, namespace) in [("patch", "configmaps", &*w.name), ("list", "secrets", "kube-system")] {
        w.cluster.kubectl(&["auth", "can-i", &user, verb, resource, "--namespace", namespace]).exits(1).says(&["no"]);
    }
}

#[test]
fn what_cannot_be_installed_is_refused_and_what_will_not_work_is_named() {
    let w = World::new();
    w.configure(json!({"auth": {"passwordFile": "hunter2"}}));
    for (args, says) in [
        (&[][..], "--repo URL or --config PATH"),
        (&["--repo", REPO, "--namespace", "kube-system"], "needs its own"),
        (&["--repo", REPO, "--namespace", "Ops"], "--namespace"),
        (&["--repo", REPO, "--image", "two words"], "REGISTRY/NAME:TAG"),
        (&["--repo", "https://me:hunter2@git.invalid/a.git"], "--repo:"),
        (&["--config", "config.yaml"], "config.yaml:6:"),
    ] {
        let run = Run::of(w.command(&["install"]).args(args)).exits(2).says(&[says]).never_says("hunter2");
        assert_eq!(run.stdout, "");
    }
    w.towline(&["install", "--repo", "git@git.invalid:a.git"]).ok().says(&["auth.knownHostsFile"]);
    w.towline(&["install", "--repo", "file:///srv/a.git"]).ok().says(&["does not see this machine's files"]);
}
