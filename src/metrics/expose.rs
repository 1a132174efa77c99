//! Every metric's name, help and labels.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::Ordering},
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{TypedMetric, gauge::ConstGauge},
    registry::Registry,
};

use super::{IS_CONFIG_LOADED, Meter, lock, meter::View};
use crate::{github::quota, record::State};

type Labels = Vec<(&'static str, String)>;
type Meters = [(String, Arc<Meter>)];

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/metrics", get(async || scrape()))
}

fn scrape() -> Result<impl IntoResponse, StatusCode> {
    let (mut registry, mut text) = (Registry::with_prefix("towline"), String::new());
    registry.register_collector(Box::new(Everything));
    prometheus_text::encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

#[derive(Debug)]
struct Everything;

impl Collector for Everything {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, meters) = (Page(encoder), Meter::all());
        page.process()?;
        page.work(&meters)?;
        page.standing(&meters)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn process(&mut self) -> fmt::Result {
        let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
        self.gauges("build_info", "The version of towline. Always 1.", [(version, 1.0)])?;
        let loaded = (Labels::new(), IS_CONFIG_LOADED.load(Ordering::Relaxed).into());
        self.gauges("config_last_reload_successful", "Whether the config on disk is the one in force.", [loaded])?;
        let quotas = quota::remaining().into_iter().map(|(quota::Account { host, owner, resource }, left)| {
            (vec![("host", host), ("owner", owner), ("resource", resource.into())], left.into())
        });
        self.gauges("github_rate_limit_remaining", "What is left of GitHub's hourly quota.", quotas)
    }

    /// A standby has these too, so that its first failure as leader is an increase.
    fn work(&mut self, meters: &Meters) -> fmt::Result {
        let help = "How long a fetch took, whether or not it worked.";
        self.family("fetch_duration_seconds", help, each(meters, |meter| meter.fetches.durations.clone()))?;
        self.family("fetch_failures", "Fetches that failed.", each(meters, |meter| meter.fetches.failures.clone()))?;
        let help = "How long it took to apply or remove one object, whether or not that worked.";
        self.family("apply_duration_seconds", help, each(meters, |meter| meter.applies.durations.clone()))?;
        let help = "Attempts to apply or remove an object that failed.";
        self.family("apply_failures", help, each(meters, |meter| meter.applies.failures.clone()))?;
        let help = "Time from a commit until every document was Synced at it.";
        self.family("commit_to_applied_seconds", help, each(meters, |meter| meter.commit_to_applied.clone()))?;
        let help = "Edits and deletions of objects that were undone.";
        self.family("drift_repairs", help, each(meters, |meter| meter.drift_repairs.clone()))
    }

    fn standing(&mut self, meters: &Meters) -> fmt::Result {
        let leads = each(meters, |meter| lock(&meter.view).is_some().into());
        self.gauges("leader", "Whether this process acts on the RepoConfig.", leads)?;
        let ready = led(meters, |view| view.is_ready.into());
        self.gauges("ready", "Whether the RepoConfig is read without fault and every document is Ready.", ready)?;
        let held = led(meters, |view| view.documents.values().map(|document| document.held).sum::<usize>() as f64);
        self.gauges("held_deletions", "Objects whose deletion is held.", held)?;
        let fetched = led(meters, |view| view.fetched_at.map_or(0.0, |at| at.as_duration().as_secs_f64()));
        let help = "The oldest of the repositories' last good fetches; 0 until each has had one.";
        self.gauges("last_successful_fetch_timestamp_seconds", help, fetched)?;
        let interval = led(meters, |view| view.interval.as_secs_f64());
        self.gauges("fetch_interval_seconds", "How often the repositories are to be fetched.", interval)?;
        let documents = led(meters, census).flat_map(|(labels, counts)| {
            counts.into_iter().map(move |((kind, state), count)| {
                ([labels.clone(), vec![("kind", kind.into()), ("state", state.word().into())]].concat(), count.into())
            })
        });
        self.gauges("documents", "Documents, by kind and state.", documents)
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) -> fmt::Result {
        self.family(name, help, series.into_iter().map(|(labels, value)| (labels, ConstGauge::new(value))))
    }

    fn family<M>(&mut self, name: &str, help: &str, series: impl Iterator<Item = (Labels, M)>) -> fmt::Result
    where
        M: EncodeMetric + TypedMetric,
    {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, metric) in series {
            metric.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

fn each<T>(meters: &Meters, read: impl Fn(&Meter) -> T) -> impl Iterator<Item = (Labels, T)> {
    meters.iter().map(move |(name, meter)| (vec![("repoconfig", name.clone())], read(meter)))
}

/// Only of the RepoConfigs that this process leads.
fn led<T>(meters: &Meters, read: impl Fn(&View) -> T) -> impl Iterator<Item = (Labels, T)> {
    each(meters, move |meter| lock(&meter.view).as_ref().map(&read))
        .filter_map(|(labels, value)| Some((labels, value?)))
}

/// Every state of each kind that is in use, so that a count falls to 0 and does not vanish.
fn census(view: &View) -> BTreeMap<(&'static str, State), u32> {
    let mut counts = BTreeMap::new();
    for document in view.documents.values() {
        for state in State::ALL {
            *counts.entry((document.kind.name(), state)).or_default() += u32::from(state == document.state);
        }
    }
    counts
}
