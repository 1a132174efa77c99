//! Looking up what a void render was missing. The caller holds no render permit and no lock meanwhile.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, future::join_all};
use tokio::sync::Semaphore;

use crate::{
    cluster::{self, Api},
    model::{Capabilities, Chart, ClusterName},
    registry,
    render::{self, Lookups, Reading, RenderEnv, SignedArtifact, chart_key},
    signature::check_artifact,
    sys::task::off_thread,
};

/// For one document, so that it does not take all of its RepoConfig's permits.
const IMAGES_AT_ONCE: usize = 4;
const OBJECTS_AT_ONCE: usize = 8;
/// Over all RepoConfigs, since each run takes some 50 MiB.
static COSIGN_RUNS: Semaphore = Semaphore::const_new(4);

/// Adds the answers to `lookups`. A failure is an answer too, which the next attempt reports in its place.
pub(super) async fn missing(
    env: &RenderEnv,
    cluster: &ClusterName,
    api: Option<&Api>,
    logins: Option<&Api>,
    lookups: &mut Lookups,
) {
    let missing = lookups.take_missing();
    let answers = &mut lookups.answers;
    let archives = join_all(missing.charts.iter().map(|chart| chart_archive(env, chart))).await;
    answers.charts.extend(missing.charts.iter().map(chart_key).zip(archives));
    for artifact in missing.signatures {
        let verdict = signature(env, &artifact).await;
        answers.signatures.insert(artifact, verdict);
    }
    if missing.capabilities
        && let Some(api) = api
    {
        answers.capabilities = Some(capabilities(env, cluster, api).await);
    }
    if let Some(api) = api {
        for release in missing.histories {
            let history = Box::pin(cluster::read_history(api, &release)).await;
            answers.histories.insert(release, history.map(Arc::new).map_err(|error| error.to_string()));
        }
        for right in missing.rights {
            let answer = Box::pin(cluster::may_patch(api, &right.group, &right.plural, &right.namespace)).await;
            answers.rights.insert(right, answer.map_err(|error| error.to_string()));
        }
        let readings =
            futures::stream::iter(missing.objects).map(|path| read(logins.unwrap_or(api).reading_as_writer(), path));
        answers.objects.extend(readings.buffer_unordered(OBJECTS_AT_ONCE).collect::<Vec<_>>().await);
    }
    let look_up = |reference: String| async move {
        let digest = image_digest(env, &reference).await;
        (reference, digest)
    };
    let mut digests = futures::stream::iter(missing.images).map(look_up).buffered(IMAGES_AT_ONCE);
    while let Some((reference, digest)) = digests.next().await {
        let has_failed = digest.is_err();
        answers.images.insert(reference, digest);
        // Pinning stops at this image, and each further one might take a timeout to fail.
        if has_failed {
            break;
        }
    }
}

async fn read(api: Api, path: String) -> (String, Reading) {
    let reading = match Box::pin(api.find(&path)).await {
        Ok(Some(object)) => Reading::Found(object.into()),
        Ok(None) => Reading::Missing,
        Err(error) if error.code == 403 => Reading::Forbidden(error.to_string()),
        Err(error) => Reading::Failed(error.to_string()),
    };
    (path, reading)
}

async fn chart_archive(env: &RenderEnv, chart: &Chart) -> Result<Bytes, String> {
    let key = chart_key(chart);
    let archive = env.chart_pulls.get_or_look_up(key, Box::pin(render::pull_chart(env, chart))).await;
    env.chart_pulls.forget(&key);
    archive
}

async fn signature(env: &RenderEnv, artifact: &SignedArtifact) -> Result<(), String> {
    let check = async {
        let SignedArtifact { repository, digest, login, signers } = artifact.clone();
        let login = env.repositories.charts.login(&repository, login.as_ref())?;
        let _permit = COSIGN_RUNS.acquire().await;
        off_thread(move || check_artifact(&repository, &digest, &login, &signers)).await
    };
    let verdict = env.signatures.get_or_look_up(artifact.clone(), check).await;
    if verdict.is_err() {
        // An artifact is signed after it is pushed.
        env.signatures.forget(artifact);
    }
    verdict
}

async fn capabilities(env: &RenderEnv, cluster: &ClusterName, api: &Api) -> Result<Arc<Capabilities>, String> {
    let ask = async {
        match Box::pin(cluster::capabilities(api)).await {
            Ok(capabilities) => Ok(Arc::new(capabilities)),
            Err(error) => Err(format!("cannot read the version and APIs of the cluster {cluster}: {error}")),
        }
    };
    env.capabilities.get_or_look_up(cluster.clone(), ask).await
}

async fn image_digest(env: &RenderEnv, reference: &str) -> Result<Option<String>, String> {
    let ask = async {
        let _permit = env.image_permits.acquire().await;
        let logins = env.config.spec.registry_config_file.as_deref();
        Box::pin(registry::digest(logins, reference)).await.map_err(|error| error.to_string())
    };
    env.images.get_or_look_up(reference.into(), ask).await
}
