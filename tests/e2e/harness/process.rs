//! Processes, folders and ports that end with the test run, however it ends.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use tempfile::TempDir;

use super::{Value, assert_contains, wait_for};

/// Destructors run neither for statics nor after SIGKILL, but a pipe always closes. `_watchdog` waits for that, then
/// kills the process group that `leader` holds open and removes `root`.
struct Cleanup {
    root: PathBuf,
    leader: Child,
    _watchdog: Child,
}

const WATCHDOG: &str = r#"read -r _; kill -s KILL -- "-$1"; for _ in 1 2 3; do rm -rf "$2" && break; sleep 1; done"#;

static CLEANUP: LazyLock<Cleanup> = LazyLock::new(|| {
    let waiter = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let root = TempDir::with_prefix("towline-e2e-").unwrap().keep();
    let leader = waiter(&mut Command::new("cat"));
    let watchdog = waiter(Command::new("sh").args(["-c", WATCHDOG, "sh", &leader.id().to_string()]).arg(&root));
    Cleanup { root, leader, _watchdog: watchdog }
});

pub fn scratch() -> TempDir {
    TempDir::with_prefix_in("t", &CLEANUP.root).unwrap()
}

/// A command that cannot outlive the run, and sees none of the user's settings, credentials or proxies.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", &CLEANUP.root).env("TMPDIR", &CLEANUP.root).env("GIT_CONFIG_NOSYSTEM", "1");
    command.process_group(CLEANUP.leader.id() as i32).stdin(Stdio::null());
    // A shell that runs the tests in the background has them ignore SIGINT, which children inherit.
    let reset_interrupt = || {
        // SAFETY: `signal` is async-signal-safe.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(reset_interrupt) };
    command
}

/// The path of a program in the table of `scripts/tools`, which installs it if need be.
pub fn tool(name: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let install = || {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools")).arg(name).output().unwrap();
        assert!(output.status.success(), "scripts/tools {name}:\n{}", String::from_utf8_lossy(&output.stderr));
        Path::new(String::from_utf8(output.stdout).unwrap().trim_end()).join(name)
    };
    FOUND.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_insert_with(install).clone()
}

/// A loopback port for a child to listen on. It is below the ephemeral range, so no client takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    std::iter::repeat_with(|| (12_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16)
        .take(20_000)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("no port is free")
}

/// A child that is killed when dropped. If the test is failing then, the end of its log is printed.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    output: TempDir,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let output = scratch();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let program = Path::new(command.get_program()).file_name().unwrap();
        let name = format!("{} {}", program.display(), command.get_args().next().unwrap_or_default().display());
        let child = command.stdout(file("stdout")).stderr(file("stderr")).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")).into(), name, output }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// `None` while it runs; 128 plus the signal if one ended it.
    pub fn code(&self) -> Option<i32> {
        let status = self.child.lock().unwrap().try_wait().unwrap()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    #[track_caller]
    pub fn signal(&self, signal: i32) {
        assert_eq!(self.code(), None, "{} has exited", self.name);
        // SAFETY: the child has not been reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    #[track_caller]
    pub fn wait(&self) -> Run {
        let code = wait_for(&format!("{} to exit", self.name), || self.code());
        Run { code, stdout: self.read("stdout"), stderr: self.logs() }
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Its stderr so far.
    pub fn logs(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut().unwrap_or_else(PoisonError::into_inner);
        _ = child.kill();
        _ = child.wait();
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            eprintln!("--- {} ---\n{}", self.name, lines[lines.len().saturating_sub(100)..].join("\n"));
        }
    }
}

/// How a command ended. The assertions chain: `w.sync().exits(1).says(&["a.yaml:3"])`.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Process::spawn(command).wait()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "exit status, after:\n{}", self.text());
        self
    }

    /// Each part is on stdout or stderr.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert_contains(&self.text(), parts);
        self
    }

    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        assert!(!self.text().contains(part), "{part:?} is in:\n{}", self.text());
        self
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.text()))
    }
}
