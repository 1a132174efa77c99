//! Published charts, pulled once and kept in the work folder.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{archive::unpack, limits::ChartLimits};
use crate::{
    model::{Chart, ChartRange, Digest, is_exact},
    render::{LookupError, RenderContext, RenderEnv, chart_key, source_trees::locate_chart, verify::chart_signers},
    sys::task::off_thread,
};

const CACHE_FOLDER: &str = "charts";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MOST_KEPT: u64 = 256 << 20;
const MOST_IDLE: Duration = Duration::from_secs(30 * 24 * 3600);

/// The exact version that `version` stands for, which may be a range. That is noted as an input, so call this inside
/// the part that uses the answer, or put the answer into the part's key.
pub(in crate::render) fn resolve_version(
    context: &RenderContext,
    repo: &str,
    name: &str,
    version: &str,
) -> Result<String, String> {
    if is_exact(version) {
        return Ok(version.into());
    }
    context.chart_version(ChartRange::new(repo, name, version).map_err(|(_, why)| why)?)
}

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
    let located = locate_chart(context, &chart.repo, &chart.name, &chart.version).map_err(LookupError::Failed)?;
    let ChartRange { repo, name, range, is_oci, login, .. } = located;
    let signers = chart_signers(context, &chart.repo, &chart.name).map_err(LookupError::Failed)?;
    if let Some(isolation) = &context.env.isolation {
        isolation.admit(&repo).map_err(LookupError::Failed)?;
        context.inputs.borrow_mut().chart_repos.insert(repo.clone());
    }
    let chart = &Chart { repo, name, version: range, is_oci, login, signers };
    match read_cached(&cache_file(&context.env.cache, chart)) {
        Some(archive) => Ok(archive.into()),
        None => context.given.lookups.chart(chart),
    }
}

/// Downloads a chart that a render was missing, and keeps it in the cache folder.
pub(crate) async fn pull_chart(env: &RenderEnv, chart: &Chart) -> Result<Bytes, String> {
    let file = cache_file(&env.cache, chart);
    let cached = file.clone();
    if let Some(archive) = off_thread(move || read_cached(&cached)).await {
        return Ok(archive.into());
    }
    let charts = &env.repositories.charts;
    let archive = Bytes::from(charts.pull(chart, &charts.login(&chart.repo, chart.login.as_ref())?).await?);
    let folder = env.cache.join(CACHE_FOLDER);
    let name = chart.name.clone();
    off_thread(move || {
        // A page that asks for a login may come with status 200, and must not be kept as this version for ever.
        if !archive.starts_with(&GZIP_MAGIC) {
            return Err(format!("what the repository gives for the chart {name} is no .tgz; check its URL and login"));
        }
        if let Err(error) = write_cached(&folder, &file, &archive).and_then(|()| trim(&folder, MOST_KEPT)) {
            tracing::warn!("cannot keep the chart {name} in {}: {error}", folder.display());
        }
        Ok(archive)
    })
    .await
}

fn cache_file(cache: &Path, chart: &Chart) -> PathBuf {
    cache.join(CACHE_FOLDER).join(chart_key(chart).to_string())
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
