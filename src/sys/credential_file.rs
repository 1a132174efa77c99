//! Reading a credential file, however an editor or a shell saved it.

use std::{io, path::Path};

/// The file's text without a byte order mark, and with LF for CRLF. PowerShell's `>` writes UTF-16.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let bytes = std::fs::read(path)?;
    let text =
        crate::yaml::decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.message))?;
    Ok(text.replace("\r\n", "\n"))
}
