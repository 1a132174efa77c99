//! The command line. One file a command.

mod act;
mod approve;
mod completions;
mod diff;
mod environment;
mod exit;
mod flags;
mod history;
mod install;
mod logs;
mod objects;
mod only;
mod output;
mod pause;
mod progress_bar;
mod promote;
mod refresh;
mod render;
mod retry;
mod rollback;
mod run;
mod schema;
mod screen;
mod status;
mod summary;
mod sync;
#[cfg(test)]
mod tests;
mod tree_text;
mod ui;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::model::sanitize;
use exit::Exit;
use flags::Global;

/// The work is waiting for servers, and threads that wake each other for it cost more than they do. Renders and fetches
/// have threads of their own.
const MOST_THREADS: usize = 4;
const CORES_A_THREAD: usize = 2;

/// Keeps Kubernetes clusters the way git says, and never deletes by accident.
#[derive(Parser)]
#[command(name = "towline", version, max_term_width = 100)]
#[command(after_help = "Examples:
  towline validate --dir .       # check a checkout; needs no cluster
  towline diff --dir .           # see what a sync would do
  towline sync --dir .           # do it, once
  towline run --repo https://github.com/acme/fleet.git
  towline status

`towline COMMAND --help` has each command's flags and examples.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Sync(sync::Sync),
    Diff(diff::Diff),
    Render(render::Render),
    Validate(validate::Validate),
    Status(status::Status),
    Ui(ui::Ui),
    History(history::History),
    Approve(approve::Approve),
    Promote(promote::Promote),
    Rollback(rollback::Rollback),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Retry(retry::Retry),
    Refresh(refresh::Refresh),
    Install(install::Install),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

pub(crate) fn main() -> ExitCode {
    // SAFETY: no other thread has been started.
    unsafe { environment::normalize() };
    let cli = Cli::parse();
    let format = cli.global.log_format;
    logs::init(format);
    let (code, message) = match start(cli) {
        Ok(()) => (0, None),
        Err(Exit::Reported) => (1, None),
        Err(Exit::Failed(message)) => (1, Some(message)),
        Err(Exit::Usage(message)) => (2, Some(message)),
    };
    if let Some(message) = message {
        logs::print_fatal(format, &message);
    }
    ExitCode::from(code)
}

fn start(Cli { command, global }: Cli) -> Result<(), Exit> {
    crate::source::init().map_err(|error| Exit::Usage(error.to_string()))?;
    crate::cluster::tls::install_provider();
    // Each watch of each cluster is a connection, and the usual soft limit is 1,024 files. Failing here harms no
    // smaller fleet.
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files }).ok();
    let threads = (std::thread::available_parallelism().map_or(1, usize::from) / CORES_A_THREAD).clamp(1, MOST_THREADS);
    crate::sys::allocator::tune(threads);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(|error| Exit::Failed(format!("cannot start: {error}")))?;
    let ended = runtime.block_on(async {
        match command {
            Command::Run(command) => command.run(&global).await,
            Command::Sync(command) => command.run(&global).await,
            Command::Diff(command) => command.run(&global).await,
            Command::Render(command) => command.run(&global).await,
            Command::Validate(command) => command.run(&global).await,
            Command::Status(command) => command.run(&global).await,
            Command::Ui(command) => command.run(&global).await,
            Command::History(command) => command.run(&global).await,
            Command::Approve(command) => command.run(&global).await,
            Command::Promote(command) => command.run(&global).await,
            Command::Rollback(command) => command.run(&global).await,
            Command::Pause(command) => command.run(&global).await,
            Command::Resume(command) => command.run(&global).await,
            Command::Retry(command) => command.run(&global).await,
            Command::Refresh(command) => command.run(&global).await,
            Command::Install(command) => command.run(),
            Command::Schema(command) => command.run(),
            Command::Completions(command) => command.run(Cli::command()),
        }
    });
    // A render or an exec plugin that is still running must not hold up the exit.
    runtime.shutdown_background();
    ended
}
