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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{entries, packed, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_an_archive_gives_its_files_and_a_cut_one_gives_all_or_none(
            listed in entries(),
            end in any::<prop::sample::Index>(),
        ) {
            let archive = packed(&listed);
            let whole = unpack(&archive).ok();
            let cut = unpack(&archive[..end.index(archive.len())]).ok();
            prop_assert!(cut.is_none() || cut == whole);
            if listed.iter().all(|(_, kind)| kind.is_file()) {
                let mut files = Vec::new();
                for (path, _) in listed {
                    let with_slashes = path.replace('\\', "/");
                    files.extend(with_slashes.split_once('/').map(|(_, inner)| (inner.to_owned(), path.into_bytes())));
                }
                prop_assert_eq!(whole, Some(files));
            }
        }
    }
}
