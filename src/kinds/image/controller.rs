//! Sees that the registry has an image for the commit. It deletes nothing there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    kinds::{RenderResult, image::build::Build},
    model::{Backoff, Digest, Fence, Health, Membership},
    record::Event,
};

const RETRY: Backoff = Backoff::millis(10_000, 1_800_000);
/// Between look-ups, where the RepoConfig sets no interval.
const RECHECK: Duration = Duration::from_secs(300);
/// How long the first status waits for the registry, so that a restart does not make a Ready image unready.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct BuildContext {
    tell: Arc<dyn Fn(ControllerEvent) + Send + Sync>,
    fence: Fence,
}

#[derive(Clone, Debug, PartialEq)]
enum BuildState {
    Unknown,
    Missing,
    Building,
    /// With its digest.
    Exists(String),
    Failed(String),
}

/// The work on one version under one duty. Dropping it ends a build.
struct BuildTask {
    version: Digest,
    may_build: bool,
    retries: u64,
    stage: watch::Receiver<BuildState>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) async fn run(mut context: ControllerContext) {
    let (mut build_task, mut is_patient, grace) = (None::<BuildTask>, true, tokio::time::Instant::now() + GRACE);
    let build_context = BuildContext { tell: context.tell.clone(), fence: context.api.fence().clone() };
    loop {
        let input = context.input.borrow_and_update().clone();
        build_task = BuildTask::next(build_task, &input, &build_context);
        let stage = build_task.as_mut().map(|build_task| build_task.stage.borrow_and_update().clone());
        is_patient &= matches!(stage, Some(BuildState::Unknown)) || input.serial == 0;
        if !is_patient {
            (context.tell)(ControllerEvent::ControllerStatus(status(&input, stage)));
        }
        let news =
            futures::future::OptionFuture::from(build_task.as_mut().map(|build_task| build_task.stage.changed()));
        tokio::select! {
            changed = context.input.changed() => if changed.is_err() { return },
            Some(Ok(())) = news => {}
            () = tokio::time::sleep_until(grace), if is_patient => is_patient = false,
        }
    }
}

impl BuildTask {
    fn next(old: Option<Self>, input: &ControllerInput, context: &BuildContext) -> Option<Self> {
        let render_result = input.render_result.clone().filter(|_| !matches!(input.mode, ControllerMode::Remove(_)))?;
        let (version, may_build, retries) =
            (render_result.placeholder()?.digest, input.mode == ControllerMode::Keep, input.retries);
        let old = old.filter(|old| old.version == version);
        let before = old.as_ref().map(|old| old.stage.borrow().clone());
        let is_building = before == Some(BuildState::Building);
        if let Some(old) = old.filter(|old| old.may_build == may_build && (old.retries == retries || is_building)) {
            return Some(Self { retries, ..old });
        }
        let known = before.filter(|stage| matches!(stage, BuildState::Exists(_)));
        let (sender, stage) = watch::channel(known.unwrap_or(BuildState::Unknown));
        let _task = AbortOnDropHandle::new(crate::sys::task::spawn(keep_built(
            render_result,
            may_build,
            sender,
            context.clone(),
        )));
        Some(Self { version, may_build, retries, stage, _task })
    }
}

async fn keep_built(
    render_result: Arc<RenderResult>,
    may_build: bool,
    stage: watch::Sender<BuildState>,
    context: BuildContext,
) {
    let Some(build) = Build::of(&render_result) else { return };
    let mut failures = 0_u32;
    loop {
        let outcome = match build.digest().await {
            Ok(Some(digest)) => Ok(BuildState::Exists(digest)),
            Ok(None) if may_build => {
                stage.send_replace(BuildState::Building);
                make(&build, &context).await.map(BuildState::Exists)
            }
            Ok(None) => Ok(BuildState::Missing),
            Err(why) => Err(why),
        };
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        let new = outcome
            .unwrap_or_else(|why| BuildState::Failed(render_result.document.diagnostic("image", why).to_string()));
        stage.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
        sleep(if failures == 0 { render_result.env.config.interval(RECHECK) } else { RETRY.jittered(failures) }).await;
    }
}

/// Gives the digest that the registry then has.
async fn make(build: &Build<'_>, BuildContext { tell, fence }: &BuildContext) -> Result<String, String> {
    let reference = build.reference();
    tracing::info!("building {reference}");
    if let Some(warning) = build.spec.warning() {
        tracing::warn!("{}: {warning}", build.spec.image);
        tell(ControllerEvent::Event(None, Event::warning("BuilderIgnored", warning.into())));
    }
    fence
        .guard(build.run())
        .await
        .map_err(|fenced| fenced.to_string())
        .flatten()
        .map_err(|why| format!("cannot build {reference}: {why}"))?;
    let digest = build.digest().await?.ok_or_else(|| format!("{reference} was pushed, but the registry lacks it"))?;
    tracing::info!("pushed {reference}@{digest}");
    tell(ControllerEvent::Wrote);
    tell(ControllerEvent::Event(None, Event::normal("Built", format!("pushed {reference}@{digest}"))));
    Ok(digest)
}

fn status(input: &ControllerInput, stage: Option<BuildState>) -> ControllerStatus {
    let is_keeping = input.mode == ControllerMode::Keep;
    let is_busy = is_keeping && matches!(stage, Some(BuildState::Unknown | BuildState::Building));
    let (mut failure, mut details) = (None, BTreeMap::new());
    let health = match input.render_result.as_deref().and_then(Build::of).zip(stage) {
        None => Health::Progressing("its document is gone or cannot be read".into()),
        Some((build, stage)) => {
            let reference = build.reference();
            details.insert("sourceCommit".into(), build.revision().into());
            match stage {
                BuildState::Unknown => Health::Progressing(format!("looking for {reference}").into()),
                BuildState::Missing => Health::Progressing(format!("the registry lacks {reference}").into()),
                BuildState::Building => Health::Progressing(format!("building {reference}").into()),
                BuildState::Exists(digest) => {
                    details.insert("uri".into(), format!("{reference}@{digest}").into());
                    details.insert("sha".into(), digest.into());
                    Health::Ready
                }
                BuildState::Failed(why) => {
                    failure = is_keeping.then(|| why.clone());
                    Health::Failed(why.into())
                }
            }
        }
    };
    let members = Ok(Membership::default());
    ControllerStatus { serial: input.serial, is_busy, failure, health, members, details, conditions: Vec::new() }
}
