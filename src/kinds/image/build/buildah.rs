//! Running buildah. Text from a document goes only in `--flag=value`, or after `--`.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command};

use super::BuildDir;
use crate::{
    model::names::{clipped, is_loopback},
    sys::tool::ProcessGroup,
};

/// What the image is called in the build's own storage.
const BUILT: &str = "localhost/towline-built:latest";
const KEPT_BYTES: usize = 16 << 10;
const SHOWN_LINES: usize = 8;

pub(super) struct Buildah<'a> {
    program: PathBuf,
    build_dir: &'a BuildDir,
    auth_file: Option<&'a Path>,
}

impl<'a> Buildah<'a> {
    pub fn new(build_dir: &'a BuildDir, auth_file: Option<&'a Path>) -> Result<Self, String> {
        Ok(Self {
            program: crate::sys::tool::locate("buildah").map_err(|error| error.to_string())?,
            build_dir,
            auth_file,
        })
    }

    /// Pulls an image, and gives the folder that holds its files.
    pub async fn unpack(&self, reference: &str, index: usize) -> Result<PathBuf, String> {
        let name = format!("source-{index}");
        let mut from = self.reaching("from", reference);
        from.arg(format!("--name={name}")).arg("--").arg(format!("docker://{reference}"));
        self.run(from).await?;
        let mut mount = self.command("mount");
        mount.args(["--", &name]);
        let said = self.run(mount).await?;
        let folder = said.lines().map(PathBuf::from).find(|path| path.starts_with(&self.build_dir.root));
        folder.ok_or_else(|| format!("buildah mount named no folder: {}", self.ending(&said)))
    }

    pub async fn build(&self, dockerfile: &Path, arguments: &[(&str, String)]) -> Result<(), String> {
        let mut build = self.command("build");
        build.args(self.auth_file.map(|file| flag("authfile", file)));
        build.args(arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        build.arg(flag("file", dockerfile)).arg(format!("--tag={BUILT}")).arg("--").arg(self.build_dir.context());
        self.run(build).await.map(drop)
    }

    /// Gives the digest of what it pushed.
    pub async fn push(&self, reference: &str) -> Result<String, String> {
        let mut push = self.reaching("push", reference);
        let file = self.build_dir.root.join("digest");
        push.arg(flag("digestfile", &file))
            .args(["--quiet", "--format=oci", "--", BUILT])
            .arg(format!("docker://{reference}"));
        self.run(push).await?;
        std::fs::read_to_string(file)
            .map(|digest| digest.trim().into())
            .map_err(|error| format!("buildah gave no digest: {error}"))
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.program);
        let root = &self.build_dir.root;
        // vfs mounts nothing, so it needs no privilege and a killed build leaves only files.
        command.args([flag("root", &root.join("storage")), flag("runroot", &root.join("run"))]);
        command.args(["--storage-driver=vfs", "--log-level=error", verb]);
        command.env("TMPDIR", root.join("tmp")).current_dir(root);
        command.env("BUILDAH_ISOLATION", std::env::var_os("BUILDAH_ISOLATION").unwrap_or("chroot".into()));
        command
    }

    fn reaching(&self, verb: &str, reference: &str) -> Command {
        let mut command = self.command(verb);
        command.args(self.auth_file.map(|file| flag("authfile", file)));
        let is_on_loopback = reference.split_once('/').is_some_and(|(registry, _)| is_loopback(registry));
        command.args(is_on_loopback.then_some("--tls-verify=false"));
        command
    }

    async fn run(&self, command: Command) -> Result<String, String> {
        match supervise(command).await.map_err(|error| format!("cannot run buildah: {error}"))? {
            (status, said) if status.success() => Ok(said),
            (status, said) => Err(format!("buildah ended with {status}:\n{}", self.ending(&said))),
        }
    }

    /// The end of buildah's output, without the build folder's name, so that one failure always reads the same.
    fn ending(&self, said: &str) -> String {
        let said = said.replace(&*self.build_dir.context().to_string_lossy(), ".");
        let said = said.replace(&*self.build_dir.root.to_string_lossy(), "");
        let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
        let plain = |line: &&str| clipped(&line.replace(char::is_control, " "), 400);
        lines[lines.len().saturating_sub(SHOWN_LINES)..].iter().map(plain).collect::<Vec<_>>().join("\n")
    }
}

fn flag(name: &str, path: &Path) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(path);
    flag
}

/// Runs a command, and gives its status and the end of its output. Dropping the future kills all that it started.
async fn supervise(mut command: Command) -> io::Result<(ExitStatus, String)> {
    let group = ProcessGroup::new()?;
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(group.id());
    let mut child = command.spawn()?;
    // The command holds the pipe's other end.
    drop(command);
    let mut output = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut kept = Vec::new();
    while output.read_buf(&mut kept).await? > 0 {
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    Ok((child.wait().await?, String::from_utf8_lossy(&kept).into()))
}
