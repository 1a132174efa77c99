//! `towline completions`.

use super::{Exit, output};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(towline completions bash)
  towline completions fish >~/.config/fish/completions/towline.fish")]
pub(super) struct Completions {
    /// The shell to write it for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut command: clap::Command) -> Result<(), Exit> {
        // Straight to stdout, it would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "towline", &mut script);
        output::print(&String::from_utf8_lossy(&script))
    }
}
