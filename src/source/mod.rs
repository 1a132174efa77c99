//! A commit of a repository, an OCI artifact or a folder, as an immutable [`Snapshot`], and published Helm charts.

mod artifact;
mod assembly;
mod auth;
mod charts;
mod checkout;
mod draft;
mod error;
mod folder;
mod kept;
mod mirror;
mod packs;
mod proposal;
mod repositories;
mod signed;
mod snapshot;
#[cfg(test)]
mod tests;
mod transport;
mod tree;

pub(crate) use assembly::Assembly;
pub(crate) use auth::{Auth, read_webhook_secret};
pub(crate) use charts::{Charts, Resolved};
pub(crate) use checkout::Checkout;
pub(crate) use draft::NewCommit;
pub(crate) use error::{Error, ReadError};
pub(crate) use folder::read_folder;
pub(crate) use proposal::{Merged, Proposal};
pub(crate) use repositories::Repositories;
pub(crate) use signed::SignerFiles;
pub(crate) use snapshot::{CommitSummary, Found, Snapshot};
pub(crate) use tree::{ContentId, EntryKind, MOST_ENTRIES, MOST_FOLDERS, TreeEntry, join};

use crate::sys::net;

/// Sets libgit2's process-wide options. Call it before any other thread starts.
pub(crate) fn init() -> Result<(), Error> {
    use git2::{ConfigLevel, opts};
    // Before libgit2 starts, since git2 replaces a SSL_CERT_FILE that does not exist.
    net::private_cas().map_err(Error::Setup)?;
    // SAFETY: these write libgit2's globals, and no other thread is running yet.
    let set = || unsafe {
        opts::set_server_connect_timeout_in_milliseconds(net::CONNECT_TIMEOUT.as_millis() as i32)?;
        opts::set_server_timeout_in_milliseconds(net::SILENCE_TIMEOUT.as_millis() as i32)?;
        opts::set_cache_max_size(8 << 20)?;
        opts::set_mwindow_size(16 << 20)?;
        opts::set_mwindow_mapped_limit(128 << 20)?;
        opts::set_mwindow_file_limit(128)?;
        // The check guards against hooks and filters, which libgit2 never runs; a mounted volume would fail it.
        opts::set_verify_owner_validation(false)?;
        // A `url.insteadOf` there would send credentials somewhere that the config does not name.
        for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
            opts::set_search_path(level, "")?;
        }
        transport::init()
    };
    set().map_err(|error| Error::Setup(format!("cannot set up libgit2: {}", error.message())))
}
