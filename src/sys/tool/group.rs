//! A process group that cannot outlive towline.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};

/// Waits for the end of its input, and then kills its own process group.
const WATCHDOG: &str = "read -r _; kill -s KILL 0";

/// Every process in the group is killed when this is dropped, or when towline ends in any way.
///
/// No destructor runs after SIGKILL, and `PR_SET_PDEATHSIG` does not reach a grandchild, such as the helm that kustomize
/// starts. So the group's leader is a shell that reads a pipe from towline, which the kernel closes when towline ends.
pub(crate) struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    pub fn new() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).env_clear().current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        match shell.spawn() {
            Ok(leader) => Ok(Self { leader }),
            Err(error) => Err(io::Error::other(format!("it needs /bin/sh, which does not start: {error}"))),
        }
    }

    /// For `Command::process_group`.
    pub fn id(&self) -> i32 {
        self.leader.id() as i32
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // The leader has not been waited for, so its id cannot have passed to another process.
        kill_process_group(Pid::from_child(&self.leader), Signal::KILL).ok();
        self.leader.wait().ok();
    }
}
