//! Scripts that stand on PATH in place of a program, as asdf makes them. Confined, such a script finds neither its
//! settings nor the program.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Mutex,
    time::Duration,
};

use tokio::io::AsyncReadExt;

use crate::model::lock;

const DEADLINE: Duration = Duration::from_secs(10);
/// Linux takes no longer path, so the rest of what a script prints is not read.
const MAX_PATH_BYTES: u64 = 4096;

pub(super) fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}

/// The program that a script stands for, if that can be found out, and else the script.
pub(super) fn resolve(name: &str, script: PathBuf) -> PathBuf {
    static KNOWN: Mutex<BTreeMap<PathBuf, Option<PathBuf>>> = Mutex::new(BTreeMap::new());
    let ask = || {
        let by_itself = if name == "helm" { printed_path(&script, &["env", "HELM_BIN"]) } else { None };
        let is_of_asdf = script.parent().is_some_and(|folder| folder.ends_with("shims"));
        by_itself.or_else(|| if is_of_asdf { printed_path(Path::new("asdf"), &["which", name]) } else { None })
    };
    let known = lock(&KNOWN).entry(script.clone()).or_insert_with(ask).clone();
    known.unwrap_or(script)
}

/// The command is not confined, and gets nothing from a repository.
fn printed_path(program: &Path, args: &[&str]) -> Option<PathBuf> {
    let run = async {
        let mut command = tokio::process::Command::new(program);
        command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn().ok()?;
        let mut stdout = child.stdout.take()?.take(MAX_PATH_BYTES);
        let mut printed = Vec::new();
        tokio::time::timeout(DEADLINE, stdout.read_to_end(&mut printed)).await.ok()?.ok()?;
        child.kill().await.ok()?;
        Some(printed)
    };
    // The caller may be on a thread of the runtime, where no other can be started.
    let wait = || tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?.block_on(run);
    let printed = std::thread::scope(|scope| scope.spawn(wait).join()).ok()??;
    let path = PathBuf::from(String::from_utf8_lossy(&printed).trim());
    (path.is_absolute() && path.is_file() && !is_script(&path)).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_prints_without_end_is_read_no_further_than_a_path() {
        let program = std::env::current_exe().unwrap();
        let script = r#"echo "$0"; yes ''"#;
        assert_eq!(printed_path(Path::new("sh"), &["-c", script, program.to_str().unwrap()]), Some(program));
    }
}
