//! The outside programs, as people really have them installed.

use crate::harness::*;

/// Renders a chart with a `helm` that is this script.
fn validate_with(script: &str) -> Run {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "chart")).write("chart/templates/a.yaml", config_map("a", "1"));
    w.repo.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n").commit();
    write_script(&w.file("bin/helm"), script);
    let path = format!("{}:{}", w.file("bin").display(), std::env::var("PATH").unwrap());
    Run::of(w.sourced(&["validate"]).env("PATH", path))
}

#[test]
fn a_helm_that_is_a_shim_is_run() {
    validate_with(&format!("exec '{}' \"$@\"", tool("helm").display())).ok();
}

#[test]
fn a_helm_that_is_too_old_is_named() {
    validate_with("echo v3.8.1+g5cb9af4").exits(1).says(&["bin/helm", "3.8", "3.13"]);
}
