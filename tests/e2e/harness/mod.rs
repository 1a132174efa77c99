//! What a test stands on. Most need only a [`World`]:
//!
//! ```ignore
//! let w = World::new();
//! w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1")).commit();
//! w.sync().ok();
//! assert_eq!(w.object("ConfigMap/a")["data"]["value"], "1");
//! ```

mod api;
pub mod argocd;
mod browser;
mod cluster;
pub mod git_http;
pub mod github;
mod gpg;
mod process;
mod registry;
mod repo;
pub mod saboteur;
mod self_test;
pub mod sshd;
pub mod terminal;
pub mod tls;
mod towline;
mod ui;
mod world;

use std::time::{Duration, Instant};

pub use api::{Api, condition};
pub use browser::Browser;
pub use cluster::{Cluster, Request};
pub use gpg::GpgKey;
pub use process::{Process, Run, command, free_port, scratch, tool};
pub use registry::Registry;
pub use repo::Repo;
pub use serde_json::{Value, json};
pub use towline::Daemon;
pub use ui::Ui;
pub use world::World;

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// What a condition may return: a `bool`, an `Option`, or a `Result` whose error says what was seen instead.
pub trait Outcome {
    type Output;
    fn into_result(self) -> Result<Self::Output, String>;
}

impl Outcome for bool {
    type Output = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Output = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: ToString> Outcome for Result<T, E> {
    type Output = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

#[track_caller]
pub fn wait_for<O: Outcome>(what: &str, mut check: impl FnMut() -> O) -> O::Output {
    let start = Instant::now();
    loop {
        match check().into_result() {
            Ok(output) => return output,
            Err(seen) if start.elapsed() > PATIENCE => panic!("gave up waiting for {what}\n{seen}"),
            Err(_) => std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), PATIENCE / 300)),
        }
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A number from the environment, for a longer run or another one.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The plain files. The folder may change meanwhile, or be missing.
pub fn files_below(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let entries =
        ignore::WalkBuilder::new(folder).standard_filters(false).sort_by_file_name(Ord::cmp).build().flatten();
    entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())).map(|it| it.into_path()).collect()
}

/// Makes a program of these lines of shell.
pub fn write_script(path: &std::path::Path, lines: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, format!("#!/bin/sh\n{lines}\n")).unwrap();
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
}

/// A ManifestSync that puts `path` into the test's namespace. It ends inside `spec`, so fields can be appended.
pub fn manifest_sync(name: &str, path: &str) -> String {
    format!(
        "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata:\n  name: {name}\n\
         spec:\n  sourcePath: {path}\n  defaultNamespace: $NAME\n"
    )
}

/// A ConfigMap with the one key `value`. It ends inside `data`.
pub fn config_map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: {value:?}\n")
}
