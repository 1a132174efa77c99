//! Checking signatures with the programs that make them: `ssh-keygen`, `gpg` and `cosign`. All of it blocks.

mod cosign;
mod git;
mod gpg;
mod ssh;

pub(crate) use cosign::check_artifact;
pub(crate) use git::{check_commit, check_tag};

use crate::sys::tool::{self, Scratch};

/// `Ok(Err(why))` is a verdict, which completes a sentence about what was signed. `Err` means that there is none.
type Verdict = Result<Result<(), String>, String>;

fn scratch_with(files: &[(&str, &[u8])]) -> Result<Scratch, String> {
    let unwritable = |error| format!("there is no scratch folder: {error}");
    let scratch = Scratch::new().map_err(unwritable)?;
    for (name, bytes) in files {
        scratch.write(name, bytes).map_err(unwritable)?;
    }
    Ok(scratch)
}

/// The program's output, or what it complained of.
fn ran(output: Result<Vec<u8>, tool::Error>) -> Result<Result<String, String>, String> {
    match output {
        Ok(bytes) => Ok(Ok(String::from_utf8_lossy(&bytes).into())),
        Err(tool::Error::Failed(_, complaint)) => Ok(Err(complaint)),
        Err(other) => Err(other.to_string()),
    }
}
