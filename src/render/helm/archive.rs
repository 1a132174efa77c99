//! Reading a chart's `.tgz`.

use std::io::{self, Read};

pub(super) const MOST_UNPACKED: u64 = 100 << 20;

/// Links are left out. `Scratch::write` refuses a path that leads outside.
pub(super) fn unpack(archive: &[u8]) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(MOST_UNPACKED));
    let mut files = Vec::new();
    let read = tar.entries()?.try_for_each(|entry| {
        let mut entry = entry?;
        let mut bytes = Vec::new();
        let path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        if entry.header().entry_type().is_file()
            && let Some((_, path)) = path.split_once('/')
        {
            entry.read_to_end(&mut bytes)?;
            files.push((path.to_owned(), bytes));
        }
        Ok(())
    });
    if tar.into_inner().limit() == 0 {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is over the limit of 100 MiB a chart"));
    }
    read.map(|()| files)
}
