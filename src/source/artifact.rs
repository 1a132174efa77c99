//! An artifact in an OCI registry, such as Flux pushes, or a Helm chart there, as a snapshot. It is held in memory.

use std::io::Read;

use super::{Assembly, EntryKind, Snapshot, error::Failure, snapshot::MAX_FILE_SIZE};
use crate::{
    model::{GitRef, RepoUrl},
    registry::{Artifact, HELM_CHART, Login, Repository},
    sys::task::off_thread,
};

const MOST_PACKED: usize = 64 << 20;
const MOST_UNPACKED: u64 = 128 << 20;

/// What a URL stood for. A refusal is kept too, so that the same layer is not downloaded again.
#[derive(Clone)]
pub(super) struct Pulled {
    pub digest: String,
    /// Or why the artifact is refused.
    pub files: Result<Snapshot, String>,
}

/// Downloads the layer only if the URL now stands for another artifact than `known`.
pub(super) async fn fetch(url: &RepoUrl, login: &Login, known: Option<Pulled>) -> Result<Pulled, Failure> {
    let repository = Repository::new(url.location(), login).map_err(Failure::Artifact)?;
    let missing = |what: &str| Failure::Artifact(format!("the registry has no {what}; push it, or correct the URL"));
    let version = match url.reference() {
        GitRef::Head => "latest".into(),
        GitRef::Named(tag) => tag.replace('+', "_"),
        GitRef::Commit(digest) => match known {
            Some(known) => return Ok(known),
            None => digest.clone(),
        },
        GitRef::Semver(range) => {
            let tags = repository.tags().await.map_err(Failure::Artifact)?.ok_or_else(|| missing("such repository"))?;
            range.choose(tags.iter().map(String::as_str)).map_err(Failure::NoVersion)?.into()
        }
    };
    let known_digest = known.as_ref().map(|known| known.digest.as_str());
    let found = repository.artifact(&version, url.layer(), known_digest, MOST_PACKED).await;
    match (found.map_err(Failure::Artifact)?, known) {
        (Some(Artifact::New { layer, media_type }), _) => {
            let digest = layer.manifest_digest.clone();
            let unpack = move || unpack(&layer.bytes, media_type == HELM_CHART, &layer.manifest_digest);
            Ok(Pulled { digest, files: off_thread(unpack).await })
        }
        (Some(Artifact::TooLarge { manifest_digest }), _) => {
            let why = "its layer is over the limit of 64 MiB; push fewer files";
            Ok(Pulled { digest: manifest_digest, files: Err(why.into()) })
        }
        (Some(Artifact::Known), Some(known)) => Ok(known),
        _ => Err(missing(&format!("artifact {version}"))),
    }
}

/// A chart's archive has one folder, which becomes the root.
fn unpack(packed: &[u8], is_chart: bool, revision: &str) -> Result<Snapshot, String> {
    let mut archive = tar::Archive::new(flate2::read::MultiGzDecoder::new(packed).take(MOST_UNPACKED + 1));
    let assembly = read_entries(&mut archive, is_chart);
    // An archive that is cut at the limit may seem to end there.
    if archive.into_inner().limit() == 0 {
        return Err("unpacked, it is over the limit of 128 MiB an artifact; push fewer files".into());
    }
    assembly?.finish(Some(revision)).map_err(|error| error.to_string())
}

fn read_entries(archive: &mut tar::Archive<impl Read>, is_chart: bool) -> Result<Assembly, String> {
    // The reader's own words may quote the layer.
    let malformed = |_| "its layer is no .tar.gz; if it has several, choose one with `layerMediaType`".to_owned();
    let mut assembly = Assembly::new();
    for entry in archive.entries().map_err(malformed)? {
        let mut entry = entry.map_err(malformed)?;
        let whole = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let shown: String = whole.escape_debug().take(200).collect();
        if whole.starts_with('/') || whole.split('/').any(|name| name == "..") {
            return Err(format!("its path {shown} leads outside the artifact; push it again with relative paths"));
        }
        let path = whole.trim_start_matches("./");
        let path = if is_chart { path.split_once('/').map_or(path, |(_, inner)| inner) } else { path };
        let mut bytes = Vec::new();
        let kind = match entry.header().entry_type() {
            tar::EntryType::Directory | tar::EntryType::XGlobalHeader => continue,
            tar::EntryType::Regular if entry.size() > MAX_FILE_SIZE => {
                return Err(format!("its file {shown} is over the limit of 32 MiB a file; leave it out"));
            }
            tar::EntryType::Regular => {
                if entry.read_to_end(&mut bytes).map_err(malformed)? as u64 != entry.size() {
                    return Err(format!("its layer ends within {shown}; push it again"));
                }
                EntryKind::File
            }
            tar::EntryType::Symlink => {
                bytes.extend(entry.link_name_bytes().iter().flat_map(|target| target.iter()));
                if points_outside(path, &bytes) {
                    return Err(format!("its symlink {shown} points outside the artifact; leave it out"));
                }
                EntryKind::Symlink
            }
            _ => return Err(format!("its entry {shown} is no file, folder or symlink; leave it out")),
        };
        assembly.add(path, kind, bytes).map_err(|error| format!("{shown}: {error}"))?;
    }
    Ok(assembly)
}

/// It goes by the names alone. A link that gets out only through another one is stopped when it is read.
fn points_outside(link: &str, target: &[u8]) -> bool {
    let mut depth = link.split('/').filter(|name| !matches!(*name, "" | ".")).count().saturating_sub(1);
    for name in target.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if depth == 0 => return true,
            b".." => depth -= 1,
            _ => depth += 1,
        }
    }
    target.starts_with(b"/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{entries, packed, seeded};

    fn pack(paths: &[&str], size: u64) -> Vec<u8> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for path in paths {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_size(size);
            header.set_cksum();
            archive.append(&header, vec![0; size as usize].as_slice()).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn a_symlink_may_climb_only_to_the_root() {
        for (link, target, is_outside) in
            [("a/b", "../c", false), ("a/b", "../../c", true), ("a/./b", "c/../../..", true), ("a", "/a", true)]
        {
            assert_eq!(points_outside(link, target.as_bytes()), is_outside, "{link} {target}");
        }
    }

    #[test]
    fn an_artifact_that_is_too_large_or_leads_outside_is_refused() {
        let refusal = |packed: &[u8]| unpack(packed, false, "r").unwrap_err();
        for path in ["../a", "/a", "a/../../b"] {
            assert!(refusal(&pack(&[path], 1)).contains("outside"));
        }
        assert!(refusal(&pack(&["a"], MAX_FILE_SIZE + 1)).contains("32 MiB"));
        assert!(refusal(&pack(&["a"; 4], MAX_FILE_SIZE)).contains("128 MiB"));
        assert!(refusal(b"apiVersion: v1").contains("no .tar.gz"));
        assert!(unpack(&pack(&["db/Chart.yaml"], 1), true, "r").unwrap().find("Chart.yaml").unwrap().is_some());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_an_artifact_that_is_accepted_has_no_path_that_leads_outside(
            listed in entries(),
            is_chart in any::<bool>(),
        ) {
            if unpack(&packed(&listed), is_chart, "r").is_ok() && listed.iter().all(|(_, kind)| kind.is_file()) {
                prop_assert!(
                    listed.iter().all(|(path, _)| !path.starts_with('/') && path.split('/').all(|name| name != ".."))
                );
            }
        }
    }
}
