//! Published charts, pulled once and kept in the work folder.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{
    archive::unpack,
    complaint,
    limits::ChartLimits,
    program::{helm, scratch},
};
use crate::{
    model::{Chart, Digest},
    render::{LookupError, RenderContext, chart_key},
    sys::tool::Scratch,
};

pub(super) const DESTINATION: &str = "--destination=../home";
const CACHE_FOLDER: &str = "charts";
const MOST_ARCHIVE: u64 = 32 << 20;
const MOST_KEPT: u64 = 256 << 20;
const MOST_IDLE: Duration = Duration::from_secs(30 * 24 * 3600);

/// A published chart's files, by their paths from its root. The arguments are checked here.
pub(in crate::render) fn published_files(
    context: &RenderContext,
    repo: &str,
    chart: &str,
    version: &str,
) -> Result<Vec<(String, Vec<u8>)>, String> {
    let archive = archive(context, &Chart::new(repo, chart, version).map_err(|(_, why)| why)?)?;
    let files = unpack(&archive).map_err(|error| format!("cannot unpack {chart} {version}: {error}"))?;
    ChartLimits::default().files(&format!("{chart}-{version}"), &files).map_err(|diagnostic| diagnostic.to_string())?;
    Ok(files)
}

/// The chart as a `.tgz`, from the cache folder or as the render was given it. A published version is taken never to
/// change.
pub(super) fn archive(context: &RenderContext, chart: &Chart) -> Result<Bytes, LookupError> {
    match read_cached(&cache_file(&context.env.cache, chart)) {
        Some(archive) => Ok(archive.into()),
        None => context.given.lookups.chart(chart),
    }
}

/// Downloads a chart that a render was missing, and keeps it below `cache`. It blocks on the network, so no render
/// calls it.
pub(crate) fn pull_chart(cache: &Path, chart: &Chart) -> Result<Bytes, String> {
    let file = cache_file(cache, chart);
    if let Some(archive) = read_cached(&file) {
        return Ok(archive.into());
    }
    let archive = download(chart)
        .map_err(|why| format!("cannot pull {} {} from {}: {why}", chart.name, chart.version, chart.repo))?;
    let folder = cache.join(CACHE_FOLDER);
    if let Err(error) = write_cached(&folder, &file, &archive).and_then(|()| trim(&folder, MOST_KEPT)) {
        tracing::warn!("cannot keep the chart {} in {}: {error}", chart.name, folder.display());
    }
    Ok(archive.into())
}

fn cache_file(cache: &Path, chart: &Chart) -> PathBuf {
    cache.join(CACHE_FOLDER).join(chart_key(chart).to_string())
}

fn download(chart: &Chart) -> Result<Vec<u8>, String> {
    let Chart { repo, name, version, .. } = chart;
    let pull = |flag: Option<String>, what: String| {
        let scratch = scratch()?;
        let args = ["pull".into(), DESTINATION.into(), format!("--version={version}")].into_iter().chain(flag);
        let pulled = helm(&scratch).and_then(|run| run.args(args).args(["--", &what]).output());
        pulled.map_err(|error| complaint::words(&error)).and_then(|_| written(&scratch))
    };
    if !chart.is_oci {
        return pull(Some(format!("--repo={repo}")), name.clone());
    }
    pull(None, format!("{repo}/{name}")).or_else(|why| match chart.is_loopback && why.contains("HTTP response") {
        true => pull(Some("--plain-http".into()), format!("{repo}/{name}")),
        false => Err(why),
    })
}

/// The one file that the program left in `DESTINATION`.
pub(super) fn written(scratch: &Scratch) -> Result<Vec<u8>, String> {
    let entries = fs::read_dir(scratch.home()).map_err(|error| error.to_string())?;
    let mut files = entries.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    match files.find(|(_, about)| about.is_file()).ok_or("helm wrote no archive")? {
        (_, about) if about.len() > MOST_ARCHIVE => Err("it is over the limit of 32 MiB a chart".into()),
        (path, _) => fs::read(path).map_err(|error| error.to_string()),
    }
}

/// A kept file starts with its digest, so that a damaged one is pulled again.
fn write_cached(folder: &Path, file: &Path, archive: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&[Digest::of([archive]).as_ref(), archive].concat())?;
    draft.persist(file).map(drop).map_err(|error| error.error)
}

fn read_cached(file: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(file).ok()?;
    let (digest, archive) = bytes.split_at_checked(size_of::<Digest>())?;
    // The time only decides what is dropped first.
    fs::File::open(file).and_then(|file| file.set_modified(SystemTime::now())).ok();
    (Digest::of([archive]).as_ref() == digest).then(|| archive.to_vec())
}

/// Drops the charts that have gone unused the longest.
fn trim(folder: &Path, most: u64) -> io::Result<()> {
    let about = |entry: fs::DirEntry| {
        entry.metadata().and_then(|about| Ok((about.modified()?, about.len(), entry.path()))).ok()
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(about).collect();
    files.sort();
    let mut total = 0;
    for (used, size, path) in files.into_iter().rev() {
        total += size;
        if total > most || used.elapsed().is_ok_and(|idle| idle > MOST_IDLE) {
            // Another render may have dropped it first.
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_drops_what_is_damaged_or_least_recently_used() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str| folder.path().join(name);
        for (name, age) in [("a", 30), ("b", 20), ("c", 10)] {
            write_cached(folder.path(), &file(name), b"1234").unwrap();
            fs::File::open(file(name)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        assert_eq!(read_cached(&file("a")).unwrap(), b"1234");
        trim(folder.path(), 40).unwrap();
        assert_eq!(["a", "b", "c"].map(|name| file(name).exists()), [true, false, true]);
        fs::write(file("c"), [0; 20]).unwrap();
        assert_eq!(read_cached(&file("c")), None);
    }
}
