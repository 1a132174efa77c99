//! No renderer outlives towline.

use std::fs;

use crate::{harness::*, helm::chart, sops::towline};

const LOOP: &str = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}";

/// The release's name marks this test's helm among the machine's processes.
fn looping_chart() -> World {
    let w = World::new();
    w.repo.write("app/Chart.yaml", chart("web", "1.0.0")).write("app/templates/a.yaml", LOOP);
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &format!("  helm: {{releaseName: {}}}\n", release(&w)));
    w.repo.commit();
    w
}

fn release(w: &World) -> String {
    format!("loop-{}-{}", std::process::id(), w.name)
}

fn helm_is_running(w: &World) -> bool {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut command_lines = processes.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
    command_lines.any(|line| line.contains(&release(w)))
}

#[track_caller]
fn assert_helm_ends_with(w: &World, args: &[&str], signal: i32) {
    let process = Process::spawn(&mut towline(w, args));
    wait_for("helm to start", || helm_is_running(w));
    process.signal(signal);
    process.wait();
    wait_for(&format!("helm to end with {args:?} on signal {signal}"), || !helm_is_running(w));
}

#[test]
fn helm_ends_when_any_command_is_interrupted_or_killed() {
    for command in ["validate", "render", "diff", "sync", "run"] {
        for signal in [libc::SIGINT, libc::SIGKILL] {
            let listen = format!("--listen=127.0.0.1:{}", free_port());
            let args = if command == "run" { vec![command, &listen] } else { vec![command] };
            assert_helm_ends_with(&looping_chart(), &args, signal);
        }
    }
}

#[test]
fn the_helm_that_kustomize_started_ends_when_towline_is_killed() {
    let w = looping_chart();
    let charts = format!("helmGlobals: {{chartHome: ..}}\nhelmCharts: [{{name: app, releaseName: {}}}]", release(&w));
    w.repo.write("sync.yaml", manifest_sync("web", "k")).write("k/kustomization.yaml", charts).commit();
    assert_helm_ends_with(&w, &["validate"], libc::SIGKILL);
}

#[test]
fn helm_ends_when_a_sync_times_out() {
    let w = looping_chart();
    let sync = Process::spawn(&mut towline(&w, &["sync", "--timeout", "8s"]));
    wait_for("helm to start", || helm_is_running(&w));
    sync.wait().exits(1).says(&["--timeout has passed"]);
    wait_for("helm to end", || !helm_is_running(&w));
}
