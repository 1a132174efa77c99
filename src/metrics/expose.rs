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

use super::repo_metrics::{DocumentMetrics, IS_CONFIG_LOADED, LeaderState, RepoMetrics};
use crate::{github::quota, model::lock, record::State};

type Labels = Vec<(&'static str, String)>;
type AllRepoMetrics = [(String, Arc<RepoMetrics>)];

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/metrics", get(async || scrape()))
}

fn scrape() -> Result<impl IntoResponse, StatusCode> {
    let mut registry = Registry::with_prefix("towline");
    let mut text = String::new();
    registry.register_collector(Box::new(AllMetrics));
    prometheus_text::encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

#[derive(Debug)]
struct AllMetrics;

impl Collector for AllMetrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut exposition = Exposition(encoder);
        let all_metrics = RepoMetrics::all();
        exposition.process()?;
        exposition.work(&all_metrics)?;
        exposition.leader_gauges(&all_metrics)
    }
}

struct Exposition<'a>(DescriptorEncoder<'a>);

impl Exposition<'_> {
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

    /// Counters and histograms. A standby has them too, so that its first failure as leader is an increase.
    fn work(&mut self, all_metrics: &AllRepoMetrics) -> fmt::Result {
        let help = "How long a fetch took, whether or not it worked.";
        self.family("fetch_duration_seconds", help, each(all_metrics, |metrics| metrics.fetches.durations.clone()))?;
        self.family(
            "fetch_failures",
            "Fetches that failed.",
            each(all_metrics, |metrics| metrics.fetches.failures.clone()),
        )?;
        let help = "How long it took to apply or remove one object, whether or not that worked.";
        self.family("apply_duration_seconds", help, each(all_metrics, |metrics| metrics.applies.durations.clone()))?;
        let help = "Attempts to apply or remove an object that failed.";
        self.family("apply_failures", help, each(all_metrics, |metrics| metrics.applies.failures.clone()))?;
        let help = "Time from a commit until every document was Synced at it.";
        self.family("commit_to_applied_seconds", help, each(all_metrics, |metrics| metrics.commit_to_applied.clone()))?;
        let help = "Requests to receivers that failed.";
        self.family("notification_failures", help, each(all_metrics, |metrics| metrics.notification_failures.clone()))?;
        let help = "Edits and deletions of objects that were undone.";
        self.family("drift_repairs", help, each(all_metrics, |metrics| metrics.drift_repairs.clone()))
    }

    fn leader_gauges(&mut self, all_metrics: &AllRepoMetrics) -> fmt::Result {
        let leads = each(all_metrics, |metrics| lock(&metrics.leader_state).is_some().into());
        self.gauges("leader", "Whether this process acts on the RepoConfig.", leads)?;
        let ready = each_led(all_metrics, |leader_state| leader_state.is_ready.into());
        self.gauges("ready", "Whether the RepoConfig is read without fault and every document is Ready.", ready)?;
        let held = each_led(all_metrics, |leader_state| {
            leader_state.documents.values().map(|document| document.held).sum::<usize>() as f64
        });
        self.gauges("held_deletions", "Objects whose deletion is held.", held)?;
        let fetched = each_led(all_metrics, |leader_state| {
            leader_state.fetched_at.map_or(0.0, |at| at.as_duration().as_secs_f64())
        });
        let help = "The oldest of the repositories' last good fetches; 0 until each has had one.";
        self.gauges("last_successful_fetch_timestamp_seconds", help, fetched)?;
        let interval = each_led(all_metrics, |leader_state| leader_state.interval.as_secs_f64());
        self.gauges("fetch_interval_seconds", "How often the repositories are to be fetched.", interval)?;
        let documents = each_led(all_metrics, count_by_state).flat_map(|(labels, counts)| {
            counts.into_iter().map(move |((kind, state), count)| {
                ([labels.clone(), vec![("kind", kind.into()), ("state", state.word().into())]].concat(), count.into())
            })
        });
        self.gauges("documents", "Documents, by kind and state.", documents)?;
        let not_ready = each_document(all_metrics, |document| {
            Some((vec![("state", document.state.word().into()), ("reason", document.reason.clone()?)], 1.0))
        });
        self.gauges("document_not_ready", "A document that is not Ready. Always 1.", not_ready)?;
        let held =
            each_document(all_metrics, |document| (document.held > 0).then(|| (Labels::new(), document.held as f64)));
        self.gauges("document_held_deletions", "Objects of a document whose deletion is held.", held)?;
        let rollouts = each_led(all_metrics, rollout_labels)
            .flat_map(|(labels, all)| all.into_iter().map(move |own| ([labels.clone(), own].concat(), 1.0)));
        self.gauges(
            "rollout",
            "A document whose new version is in a stage, waits or has been stopped. Always 1.",
            rollouts,
        )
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

fn each<T>(all_metrics: &AllRepoMetrics, read: impl Fn(&RepoMetrics) -> T) -> impl Iterator<Item = (Labels, T)> {
    all_metrics.iter().map(move |(name, metrics)| (vec![("repoconfig", name.clone())], read(metrics)))
}

/// One series for each of the RepoConfigs that this process leads.
fn each_led<T>(all_metrics: &AllRepoMetrics, read: impl Fn(&LeaderState) -> T) -> impl Iterator<Item = (Labels, T)> {
    each(all_metrics, move |metrics| lock(&metrics.leader_state).as_ref().map(&read))
        .filter_map(|(labels, value)| Some((labels, value?)))
}

/// One series for each document that `read` gives further labels and a value for.
fn each_document(
    all_metrics: &AllRepoMetrics,
    read: impl Fn(&DocumentMetrics) -> Option<(Labels, f64)>,
) -> Vec<(Labels, f64)> {
    let mut series = Vec::new();
    for (name, metrics) in all_metrics {
        for (record, document) in lock(&metrics.leader_state).iter().flat_map(|it| &it.documents) {
            let Some((further, value)) = read(document) else { continue };
            let kind = document.kind.name().into();
            let labels = vec![("repoconfig", name.clone()), ("record", record.to_string()), ("kind", kind)];
            series.push(([labels, further].concat(), value));
        }
    }
    series
}

fn rollout_labels(leader_state: &LeaderState) -> Vec<Labels> {
    let mut all = Vec::new();
    for (record, document) in &leader_state.documents {
        let Some(rollout) = &document.rollout else { continue };
        all.push(vec![
            ("record", record.to_string()),
            ("stage", rollout.stage.clone()),
            ("state", format!("{:?}", rollout.state)),
            ("command", rollout.command.clone()),
        ]);
    }
    all
}

/// Every state of each kind that is in use, so that a count falls to 0 and does not vanish.
fn count_by_state(leader_state: &LeaderState) -> BTreeMap<(&'static str, State), u32> {
    let mut counts = BTreeMap::new();
    for document in leader_state.documents.values() {
        for state in State::ALL {
            *counts.entry((document.kind.name(), state)).or_default() += u32::from(state == document.state);
        }
    }
    counts
}
