//! Kubeconfigs that kubectl accepts.

use std::fs;

use crate::git::{assert_value, world};
use crate::harness::tls::Proxy;
use crate::harness::*;

fn edit_kubeconfig(w: &World, edit: impl FnOnce(&mut Value)) {
    let mut config = serde_json::from_slice(&fs::read(&w.kubeconfig).unwrap()).unwrap();
    edit(&mut config);
    fs::write(&w.kubeconfig, config.to_string()).unwrap();
}

#[test]
fn a_client_certificate_may_be_of_version_1() {
    let w = world();
    let openssl = |args: &str| Run::of(command(tool("openssl")).current_dir(w.file("")).args(args.split(' ')));
    openssl("req -new -newkey rsa:2048 -nodes -subj /CN=me -keyout v1.key -out v1.csr").ok();
    // From 3.2 on, OpenSSL must be told.
    if openssl("req -x509v1 -in v1.csr -key v1.key -out v1.crt").code != 0 {
        openssl("x509 -req -in v1.csr -key v1.key -out v1.crt").ok();
    }
    openssl("x509 -text -in v1.crt").says(&["Version: 1"]);
    let user = json!({"token": w.user, "client-certificate": w.file("v1.crt"), "client-key": w.file("v1.key")});
    edit_kubeconfig(&w, |config| config["users"][0]["user"] = user);
    w.sync().ok();
    assert_value(&w, "1");
}

#[test]
fn a_proxy_url_always_holds_and_https_proxy_is_not_for_loopback() {
    let (w, proxy) = (world(), Proxy::new());
    let port = w.cluster.url().rsplit(':').next().unwrap().parse().unwrap();
    Run::of(w.sourced(&["sync"]).env("HTTPS_PROXY", &proxy.url)).ok();
    assert_eq!(proxy.tunnels_to(port), 0);
    edit_kubeconfig(&w, |config| config["clusters"][0]["cluster"]["proxy-url"] = proxy.url.clone().into());
    Run::of(w.sourced(&["sync"]).env("NO_PROXY", "127.0.0.0/8")).ok();
    assert!(proxy.tunnels_to(port) > 0);
}

#[test]
fn an_exec_plugin_is_run_once() {
    let w = world();
    let version = "client.authentication.k8s.io/v1";
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": w.user}});
    write_script(&w.file("plugin"), &format!("echo ran >>'{}'\necho '{answer}'", w.file("runs").display()));
    let exec = json!({"apiVersion": version, "command": w.file("plugin"), "interactiveMode": "Never"});
    edit_kubeconfig(&w, |config| config["users"][0]["user"] = json!({"exec": exec}));
    w.sync().ok();
    assert_value(&w, "1");
    assert_eq!(fs::read_to_string(w.file("runs")).unwrap(), "ran\n");
}
