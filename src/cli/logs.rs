//! Logs, on stderr.

use std::{
    fmt,
    io::{self, Write},
};

use tracing::field::Field;
use tracing_subscriber::{EnvFilter, field::MakeExt, fmt::format};

use super::{progress_bar, sanitize::sanitize, screen::Screen};
use crate::record::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Whatever RUST_LOG says: these log the bodies of requests and answers, Secrets and tokens among them.
const SILENCED: [&str; 3] = ["kube_client=off", "octocrab=off", "oci_client=off"];

pub(super) fn init(format: Format) {
    let asked = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let is_allowed = |directive: &&str| !["kube", "octocrab", "oci"].iter().any(|name| directive.starts_with(name));
    let directives = asked.as_deref().unwrap_or("towline=info").split(',').filter(is_allowed).chain(SILENCED);
    let filter = EnvFilter::builder().parse_lossy(directives.collect::<Vec<_>>().join(","));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Stderr).with_target(false);
    match format {
        Format::Text => {
            logs.with_ansi(Screen::stderr().has_colour).fmt_fields(format::debug_fn(field).delimited(" ")).init()
        }
        Format::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Messages quote repositories and clusters.
fn field(writer: &mut format::Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = sanitize(&format!("{value:?}"));
    if field.name() == "message" { writer.write_str(&value) } else { write!(writer, "{field}={value}") }
}

/// Each write is a whole line of the log.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Told of a full disk or a closed pipe, the logger would print that to stderr, and panic.
        progress_bar::suspend(|| io::stderr().write_all(line)).ok();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn print_fatal(format: Format, message: &str) {
    match format {
        Format::Text => {
            writeln!(io::stderr(), "{} {}", Screen::stderr().tint(State::Failed, "error:"), sanitize(message)).ok();
        }
        // Not through the filter, or RUST_LOG could leave a failure unexplained.
        Format::Json => {
            let now = format!("{:.6}", jiff::Timestamp::now());
            let line = serde_json::json!({"timestamp": now, "level": "ERROR", "message": message});
            writeln!(io::stderr(), "{line}").ok();
        }
    }
}
