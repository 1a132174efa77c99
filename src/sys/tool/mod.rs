//! Running an outside program on files from a repository: confined, bounded and with a deadline. It blocks.

mod confine;
mod group;
mod memory;
mod scratch;
mod shim;
mod versions;

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

pub(crate) use group::ProcessGroup;
pub(crate) use scratch::Scratch;

const DEADLINE: Duration = Duration::from_secs(120);
const SMALL_INPUT: usize = 64 << 10;
const MOST_OUTPUT: u64 = 128 << 20;
const MOST_ERROR_OUTPUT: u64 = 64 << 10;
/// All that a program inherits of towline's environment.
const INHERITED: [&str; 8] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("this needs the program `{0}`, which is not on PATH; install it")]
    Missing(&'static str),
    #[error("cannot run {0}: {1}")]
    Start(&'static str, io::Error),
    #[error("{} is version {}.{}, and towline needs {}.{} or later; upgrade it", program.display(), found[0], found[1], least[0], least[1])]
    TooOld { program: PathBuf, found: [u32; 2], least: [u32; 2] },
    #[error(
        "{} is a script, and failed with no PATH and no files but those of the render; put the folder of the program \
         itself first on PATH",
        .0.display()
    )]
    Script(PathBuf),
    #[error("{0} took over the limit of 2 minutes a render")]
    TimedOut(&'static str),
    #[error("{0} wrote over the limit of 128 MiB a render")]
    TooMuch(&'static str),
    #[error(
        "{0} needed over the limit of {1} MiB of memory a render; look for a huge list or text, or split the source"
    )]
    OutOfMemory(&'static str, u64),
    /// The program's own words, with paths as they are below `Scratch::tree`. They may quote the files that it read.
    #[error("{0}: {1}")]
    Failed(&'static str, String),
}

/// One run of a program. It has no PATH, and where Linux has Landlock it can open no file but its scratch folder's.
pub(crate) struct Run<'a> {
    name: &'static str,
    scratch: &'a Scratch,
    command: tokio::process::Command,
    programs: Vec<PathBuf>,
    files: Vec<PathBuf>,
    input: Vec<u8>,
}

pub(crate) fn locate(name: &'static str) -> Result<PathBuf, Error> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // A relative entry could lead into the folder that is being rendered.
    let found = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|p| p.is_file());
    let found = found.ok_or(Error::Missing(name))?;
    Ok(if shim::is_script(&found) { shim::resolve(name, found) } else { found })
}

impl<'a> Run<'a> {
    /// The program starts in `scratch.tree()`.
    pub fn new(name: &'static str, scratch: &'a Scratch) -> Result<Self, Error> {
        let program = locate(name)?;
        versions::check(name, &program)?;
        Ok(Self::of(name, program, scratch))
    }

    fn of(name: &'static str, program: PathBuf, scratch: &'a Scratch) -> Self {
        let mut command = tokio::process::Command::new(&program);
        command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
            .env("HOME", scratch.home())
            .env("TMPDIR", scratch.home())
            .env("PATH", "/nonexistent")
            .current_dir(scratch.tree());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        memory::restrict(&mut command);
        Self { name, scratch, command, programs: vec![program], files: Vec::new(), input: Vec::new() }
    }

    /// Text from a repository goes only in `--flag=value`, or after `--`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.command.env(name, value.into());
        self
    }

    /// For a Go program that is given this many bytes of files. With few, its collector and its second thread take
    /// a third of the run, and save a few MiB.
    pub fn tuned_for(self, bytes: usize) -> Self {
        if bytes < SMALL_INPUT { self.env("GOGC", "800").env("GOMAXPROCS", "1") } else { self }
    }

    pub fn input(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    /// Lets the program run another program, by its full path.
    pub fn may_run(mut self, program: &Path) -> Self {
        self.programs.push(program.into());
        self
    }

    /// Lets the program read one more file.
    pub fn may_read(mut self, file: &Path) -> Self {
        self.files.push(file.into());
        self
    }

    /// Runs the program, and gives what it wrote to stdout.
    pub fn output(self) -> Result<Vec<u8>, Error> {
        tracing::debug!("running {}", self.name);
        self.confined()
    }

    fn confined(self) -> Result<Vec<u8>, Error> {
        let name = self.name;
        // Landlock binds a thread and its children for good, so this takes a thread of its own.
        let confined = move || {
            let group = ProcessGroup::new()?;
            confine::this_thread(self.scratch.root(), &self.programs, &self.files)?;
            Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.supervise(group)))
        };
        let ended = std::thread::scope(|scope| scope.spawn(confined).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        ended.map_err(|error| Error::Start(name, error))?
    }

    async fn supervise(mut self, group: ProcessGroup) -> Result<Vec<u8>, Error> {
        let name = self.name;
        let mut child = self.command.process_group(group.id()).spawn().map_err(|error| Error::Start(name, error))?;
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let write_input = async {
            // A program that stops reading says why itself.
            if let Some(mut stdin) = stdin {
                stdin.write_all(&self.input).await.ok();
            }
            Ok(())
        };
        let ended = async {
            let ((), output, error_output) =
                tokio::try_join!(write_input, read(name, stdout, MOST_OUTPUT), read_start(stderr))?;
            Ok((child.wait().await.map_err(|error| Error::Start(name, error))?, output, error_output))
        };
        let ended = tokio::time::timeout(DEADLINE, ended).await.unwrap_or(Err(Error::TimedOut(name)));
        drop(group);
        child.wait().await.ok();
        let (status, output, error_output) = ended?;
        if status.success() {
            return Ok(output);
        }
        // The shell's own codes for a command that it cannot run or find.
        if matches!(status.code(), Some(126 | 127)) && shim::is_script(&self.programs[0]) {
            return Err(Error::Script(self.programs.remove(0)));
        }
        let error_output = String::from_utf8_lossy(&error_output);
        if memory::ran_out(&error_output) {
            return Err(Error::OutOfMemory(name, memory::limit() >> 20));
        }
        if error_output.trim().is_empty() {
            return Err(Error::Failed(name, status.to_string()));
        }
        Err(Error::Failed(name, self.scratch.strip_paths(error_output.trim())))
    }
}

async fn read(name: &'static str, pipe: Option<impl AsyncRead + Unpin>, most: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(most + 1).read_to_end(&mut bytes).await.map_err(|error| Error::Start(name, error))?;
    }
    if bytes.len() as u64 > most { Err(Error::TooMuch(name)) } else { Ok(bytes) }
}

/// Drains the pipe, and keeps its start.
async fn read_start(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MOST_ERROR_OUTPUT).read_to_end(&mut bytes).await.ok();
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await.ok();
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Result<String, Error> {
        let scratch = Scratch::new().unwrap();
        scratch.write("a/b.txt", b"inside\n").unwrap();
        Run::new("sh", &scratch)?.args(["-c", script]).output().map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn a_program_sees_its_tree_and_none_of_our_environment() {
        assert!(
            std::env::var_os("CARGO_MANIFEST_DIR").or(std::env::var_os("USER")).or(std::env::var_os("HOME")).is_some()
        );
        assert_eq!(shell(r#"read -r a <a/b.txt; echo "$a[$CARGO_MANIFEST_DIR$USER]""#).unwrap(), "inside[]\n");
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_program_cannot_read_a_file_outside_its_tree() {
        let outside = tempfile::NamedTempFile::new().unwrap();
        let read = shell(&format!(": <{}", outside.path().display()));
        assert_eq!(read.is_err(), confine::is_enforced(), "{read:?}");
    }

    #[test]
    fn a_complaint_has_the_repositorys_paths() {
        assert_eq!(shell(r#"echo "bad $PWD/a/b.txt" >&2; exit 1"#).unwrap_err().to_string(), "sh: bad a/b.txt");
    }
}
