//! Charts in an OCI registry, where each is a repository and its versions are tags.

use super::{MOST_ARCHIVE, Resolved};
use crate::{
    model::{Chart, VersionRange, is_exact},
    registry::{HELM_CHART, Login, Repository},
    signature::check_artifact,
    sys::task::off_thread,
};

/// The second is what Helm pushed before 3.7.
const MEDIA_TYPES: [&str; 2] = [HELM_CHART, "application/tar+gzip"];

pub(super) async fn resolve(repo: &str, name: &str, range: &VersionRange, login: &Login) -> Result<Resolved, String> {
    let Some(tags) = Repository::new(&format!("{repo}/{name}"), login)?.tags().await? else {
        return Ok(Err(format!("the registry has no chart {name}; check the name and the URL")));
    };
    // A tag cannot hold `+`. One such as `1.2` or `20300401` is an alias or a date, and no version.
    let versions: Vec<_> = tags.iter().map(|tag| tag.replace('_', "+")).filter(|tag| is_exact(tag)).collect();
    Ok(range.resolve(versions.iter().map(String::as_str)).map_err(|why| format!("{name} {why}")))
}

pub(super) async fn archive(chart: &Chart, login: &Login) -> Result<Vec<u8>, String> {
    let repository = Repository::new(&format!("{}/{}", chart.repo, chart.name), login)?;
    let mut layer = repository.layer(&chart.version.replace('+', "_"), &MEDIA_TYPES, MOST_ARCHIVE).await?;
    if layer.is_none() {
        // The tag may be spelt otherwise, as `v1.2.3` or `1.2.3_build`. If not, this says which there are.
        let version = resolve(&chart.repo, &chart.name, &VersionRange::parse(&chart.version)?, login).await??;
        layer = repository.layer(&version.replace('+', "_"), &MEDIA_TYPES, MOST_ARCHIVE).await?;
    }
    let layer = layer.ok_or("the registry lists this version, but does not have it")?;
    tracing::debug!("the chart {} {} has the digest {}", chart.name, chart.version, layer.manifest_digest);
    if let Some(signers) = chart.signers.clone() {
        let repository = format!("{}/{}", chart.repo, chart.name);
        let login = login.clone();
        off_thread(move || check_artifact(&repository, &layer.manifest_digest, &login, &signers)).await?;
    }
    Ok(layer.bytes)
}
