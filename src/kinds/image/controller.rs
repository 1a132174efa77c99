//! Makes sure that the registry has an image for the commit. It deletes nothing there.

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
    send: Arc<dyn Fn(ControllerEvent) + Send + Sync>,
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

/// The work on one version in one mode. Dropping it ends a build.
struct BuildTask {
    version: Digest,
    may_build: bool,
    retries: u64,
    state: watch::Receiver<BuildState>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) async fn run(mut context: ControllerContext) {
    let mut build_task = None::<BuildTask>;
    let mut is_in_grace_period = true;
    let grace_ends = tokio::time::Instant::now() + GRACE;
    let build_context = BuildContext { send: context.send.clone(), fence: context.api.fence().clone() };
    loop {
        let input = context.input.borrow_and_update().clone();
        build_task = BuildTask::next(build_task, &input, &build_context);
        let state = build_task.as_mut().map(|build_task| build_task.state.borrow_and_update().clone());
        is_in_grace_period &= matches!(state, Some(BuildState::Unknown)) || input.serial == 0;
        if !is_in_grace_period {
            (context.send)(ControllerEvent::ControllerStatus(status(&input, state)));
        }
        let state_changed =
            futures::future::OptionFuture::from(build_task.as_mut().map(|build_task| build_task.state.changed()));
        tokio::select! {
            changed = context.input.changed() => if changed.is_err() { return },
            Some(Ok(())) = state_changed => {}
            () = tokio::time::sleep_until(grace_ends), if is_in_grace_period => is_in_grace_period = false,
        }
    }
}

impl BuildTask {
    fn next(old: Option<Self>, input: &ControllerInput, context: &BuildContext) -> Option<Self> {
        if matches!(input.mode, ControllerMode::Remove(_)) {
            return None;
        }
        let render_result = input.render_result.clone()?;
        let version = render_result.placeholder()?.digest;
        let may_build = input.mode == ControllerMode::Keep;
        let retries = input.retries;
        let old = old.filter(|old| old.version == version);
        let before = old.as_ref().map(|old| old.state.borrow().clone());
        let is_building = before == Some(BuildState::Building);
        if let Some(old) = old.filter(|old| old.may_build == may_build && (old.retries == retries || is_building)) {
            return Some(Self { retries, ..old });
        }
        let known = before.filter(|state| matches!(state, BuildState::Exists(_)));
        let (sender, state) = watch::channel(known.unwrap_or(BuildState::Unknown));
        let _task = AbortOnDropHandle::new(crate::sys::task::spawn(keep_built(
            render_result,
            may_build,
            sender,
            context.clone(),
        )));
        Some(Self { version, may_build, retries, state, _task })
    }
}

async fn keep_built(
    render_result: Arc<RenderResult>,
    may_build: bool,
    state: watch::Sender<BuildState>,
    context: BuildContext,
) {
    let Some(build) = Build::of(&render_result) else { return };
    let mut failures = 0_u32;
    loop {
        let outcome = match build.digest().await {
            Ok(Some(digest)) => Ok(BuildState::Exists(digest)),
            Ok(None) if may_build => {
                state.send_replace(BuildState::Building);
                build_and_push(&build, &context).await.map(BuildState::Exists)
            }
            Ok(None) => Ok(BuildState::Missing),
            Err(why) => Err(why),
        };
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        let new = outcome
            .unwrap_or_else(|why| BuildState::Failed(render_result.document.diagnostic("image", why).to_string()));
        state.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
        sleep(if failures == 0 { render_result.env.config.interval(RECHECK) } else { RETRY.jittered(failures) }).await;
    }
}

/// Gives the digest that the registry then has.
async fn build_and_push(build: &Build<'_>, BuildContext { send, fence }: &BuildContext) -> Result<String, String> {
    let reference = build.reference();
    tracing::info!("building {reference}");
    if let Some(warning) = build.spec.warning() {
        tracing::warn!("{}: {warning}", build.spec.image);
        send(ControllerEvent::Event(None, Event::warning("BuilderIgnored", warning.into())));
    }
    fence
        .guard(build.run())
        .await
        .map_err(|fenced| fenced.to_string())
        .flatten()
        .map_err(|why| format!("cannot build {reference}: {why}"))?;
    let digest = build.digest().await?.ok_or_else(|| format!("{reference} was pushed, but the registry lacks it"))?;
    tracing::info!("pushed {reference}@{digest}");
    send(ControllerEvent::Wrote);
    send(ControllerEvent::Event(None, Event::normal("Built", format!("pushed {reference}@{digest}"))));
    Ok(digest)
}

fn status(input: &ControllerInput, state: Option<BuildState>) -> ControllerStatus {
    let is_keeping = input.mode == ControllerMode::Keep;
    let is_busy = is_keeping && matches!(state, Some(BuildState::Unknown | BuildState::Building));
    let mut failure = None;
    let mut details = BTreeMap::new();
    let health = match input.render_result.as_deref().and_then(Build::of).zip(state) {
        None => Health::Progressing("its document is gone or cannot be read".into()),
        Some((build, state)) => {
            let reference = build.reference();
            details.insert("sourceCommit".into(), build.revision().into());
            match state {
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
