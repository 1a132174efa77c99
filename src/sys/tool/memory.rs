//! The limit on a renderer's memory.
//!
//! It is `RLIMIT_DATA`, which counts writable memory. `RLIMIT_AS` would also count the address space that a Go program
//! only reserves, which is over 1 GiB before it has read anything. Linux checks memory that was reserved before only
//! against what is writable already, so a Go program can cross the limit with one request, and is refused the next.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

const MOST_BYTES: u64 = 1 << 30;

/// In bytes. A lower limit on towline itself holds for its renderers too.
pub(super) fn limit() -> u64 {
    getrlimit(Resource::Data).current.map_or(MOST_BYTES, |own| own.min(MOST_BYTES))
}

/// Limits the program, and each program that it starts.
pub(super) fn restrict(command: &mut Command) {
    let bytes = limit();
    // Go's collector does not know of the limit, and by default lets the heap grow to twice what is in use.
    command.env("GOMEMLIMIT", (bytes / 4 * 3).to_string());
    // Threads' stacks count too, and their number would otherwise depend on the machine.
    command.env("GOMAXPROCS", "2");
    let set_limits = move || {
        setrlimit(Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) })?;
        // A program may abort at the limit, and its core dump would hold decrypted values.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(set_limits) };
}

/// Whether stderr has the crash report of a program that was refused memory. kustomize passes on that of its helm.
pub(super) fn ran_out(stderr: &str) -> bool {
    const CAUSES: [&str; 4] = ["out of memory", "cannot allocate memory", "failed to allocate", "failed to reserve"];
    stderr.lines().any(|line| {
        let line = line.trim_start_matches("Error: ");
        let is_fatal = line.starts_with("fatal error: ") && CAUSES.iter().any(|cause| line.contains(cause));
        // Go's collector does not check that it was given the memory for its queue.
        let has_lost_queue = line.starts_with("SIGSEGV: ") && stderr.contains("runtime.(*spanQueue)");
        let is_jsonnets = line.starts_with("FATAL ERROR: a memory allocation error");
        is_fatal || has_lost_queue || is_jsonnets || line.starts_with("runtime/cgo: pthread_create failed")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_for_want_of_memory_is_told_from_a_charts_own_words() {
        assert!(ran_out("fatal error: runtime: out of memory\n\nruntime stack:\n"));
        assert!(ran_out("Error: fatal error: out of memory allocating heap arena metadata\n"));
        assert!(ran_out("SIGSEGV: segmentation violation\nPC=0x4374bd\n\nruntime.(*spanQueue).tryDrain(0x33)\n"));
        assert!(ran_out("FATAL ERROR: a memory allocation error occurred.\n"));
        assert!(!ran_out("Error: execution error at (web/templates/a.yaml:1:3): fatal error: out of memory"));
    }
}
