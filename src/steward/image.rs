//! Sees that the registry has an image for the commit. It deletes nothing there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Bulletin, Duty, Orders, Post, Word};
use crate::{
    applier::Rendition,
    build::Build,
    model::{Backoff, Digest, Fence, Health, Membership},
    record::Event,
};

const RETRY: Backoff = Backoff::millis(10_000, 1_800_000);
/// Between look-ups, where the RepoConfig sets no interval.
const RECHECK: Duration = Duration::from_secs(300);
/// How long the first bulletin waits for the registry, so that a restart does not make a Ready image unready.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Line {
    tell: Arc<dyn Fn(Word) + Send + Sync>,
    fence: Fence,
}

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    Unknown,
    Missing,
    Building,
    /// With its digest.
    Exists(String),
    Failed(String),
}

/// The work on one version under one duty. Dropping it ends a build.
struct Shift {
    version: Digest,
    may_build: bool,
    retries: u64,
    stage: watch::Receiver<Stage>,
    _task: AbortOnDropHandle<()>,
}

pub(super) async fn run(mut post: Post) {
    let (mut shift, mut is_patient, grace) = (None::<Shift>, true, tokio::time::Instant::now() + GRACE);
    let line = Line { tell: post.tell.clone(), fence: post.api.fence().clone() };
    loop {
        let orders = post.orders.borrow_and_update().clone();
        shift = Shift::next(shift, &orders, &line);
        let stage = shift.as_mut().map(|shift| shift.stage.borrow_and_update().clone());
        is_patient &= matches!(stage, Some(Stage::Unknown)) || orders.serial == 0;
        if !is_patient {
            (post.tell)(Word::Bulletin(bulletin(&orders, stage)));
        }
        let news = futures::future::OptionFuture::from(shift.as_mut().map(|shift| shift.stage.changed()));
        tokio::select! {
            changed = post.orders.changed() => if changed.is_err() { return },
            Some(Ok(())) = news => {}
            () = tokio::time::sleep_until(grace), if is_patient => is_patient = false,
        }
    }
}

impl Shift {
    fn next(old: Option<Self>, orders: &Orders, line: &Line) -> Option<Self> {
        let rendition = orders.rendition.clone().filter(|_| !matches!(orders.duty, Duty::Remove(_)))?;
        let (version, may_build, retries) = (rendition.stand_in()?.digest, orders.duty == Duty::Keep, orders.retries);
        let old = old.filter(|old| old.version == version);
        let before = old.as_ref().map(|old| old.stage.borrow().clone());
        let is_building = before == Some(Stage::Building);
        if let Some(old) = old.filter(|old| old.may_build == may_build && (old.retries == retries || is_building)) {
            return Some(Self { retries, ..old });
        }
        let known = before.filter(|stage| matches!(stage, Stage::Exists(_)));
        let (sender, stage) = watch::channel(known.unwrap_or(Stage::Unknown));
        let _task = AbortOnDropHandle::new(tokio::spawn(tend(rendition, may_build, sender, line.clone())));
        Some(Self { version, may_build, retries, stage, _task })
    }
}

async fn tend(rendition: Arc<Rendition>, may_build: bool, stage: watch::Sender<Stage>, line: Line) {
    let Some(build) = Build::of(&rendition) else { return };
    let mut failures = 0_u32;
    loop {
        let outcome = match build.digest().await {
            Ok(Some(digest)) => Ok(Stage::Exists(digest)),
            Ok(None) if may_build => {
                stage.send_replace(Stage::Building);
                make(&build, &line).await.map(Stage::Exists)
            }
            Ok(None) => Ok(Stage::Missing),
            Err(why) => Err(why),
        };
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        let new = outcome.unwrap_or_else(|why| Stage::Failed(rendition.document.fault("image", why).to_string()));
        stage.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
        sleep(if failures == 0 { rendition.workshop.config.interval(RECHECK) } else { RETRY.jittered(failures) }).await;
    }
}

/// Gives the digest that the registry then has.
async fn make(build: &Build<'_>, Line { tell, fence }: &Line) -> Result<String, String> {
    let reference = build.reference();
    tracing::info!("building {reference}");
    if let Some(warning) = build.spec.warning() {
        tracing::warn!("{}: {warning}", build.spec.image);
        tell(Word::Event(None, Event::warning("BuilderIgnored", warning.into())));
    }
    fence
        .guard(build.run())
        .await
        .map_err(|fenced| fenced.to_string())
        .flatten()
        .map_err(|why| format!("cannot build {reference}: {why}"))?;
    let digest = build.digest().await?.ok_or_else(|| format!("{reference} was pushed, but the registry lacks it"))?;
    tracing::info!("pushed {reference}@{digest}");
    tell(Word::Wrote);
    tell(Word::Event(None, Event::normal("Built", format!("pushed {reference}@{digest}"))));
    Ok(digest)
}

fn bulletin(orders: &Orders, stage: Option<Stage>) -> Bulletin {
    let is_keeping = orders.duty == Duty::Keep;
    let is_busy = is_keeping && matches!(stage, Some(Stage::Unknown | Stage::Building));
    let (mut failure, mut details) = (None, BTreeMap::new());
    let health = match orders.rendition.as_deref().and_then(Build::of).zip(stage) {
        None => Health::Progressing("its document is gone or cannot be read".into()),
        Some((build, stage)) => {
            let reference = build.reference();
            details.insert("sourceCommit".into(), build.revision().into());
            match stage {
                Stage::Unknown => Health::Progressing(format!("looking for {reference}").into()),
                Stage::Missing => Health::Progressing(format!("the registry lacks {reference}").into()),
                Stage::Building => Health::Progressing(format!("building {reference}").into()),
                Stage::Exists(digest) => {
                    details.insert("uri".into(), format!("{reference}@{digest}").into());
                    details.insert("sha".into(), digest.into());
                    Health::Ready
                }
                Stage::Failed(why) => {
                    failure = is_keeping.then(|| why.clone());
                    Health::Failed(why.into())
                }
            }
        }
    };
    let members = Ok(Membership::default());
    Bulletin { serial: orders.serial, is_busy, failure, health, members, details, conditions: Vec::new() }
}
