//! `spec.rollout`: the stages by which a new version reaches the clusters.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Check, Diagnostics};
use crate::model::{Limit, Period, Selector, names};

const MOST_STAGES: usize = 50;
/// The name of the stage that has the clusters which no other matches.
pub(crate) const LAST_STAGE: &str = "rest";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Rollout {
    /// A cluster belongs to the first that matches it, and the rest form a last stage. Default: all at once.
    #[serde(default)]
    pub stages: Vec<Stage>,
    /// How many unreachable or paused clusters a stage may leave behind, or a percentage of its own. Default: 0.
    pub max_unavailable: Option<Amount>,
    /// For a cluster to become Ready. Default: 10m.
    pub timeout: Option<Period>,
    #[serde(default)]
    pub on_failure: OnFailure,
    /// How often a version that was rolled back is tried again without a command.
    #[serde(default)]
    pub retries: u32,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Stage {
    pub name: String,
    pub clusters: Selector,
    /// How long all its clusters must have been Ready before the next stage starts.
    pub soak: Option<Period>,
    /// How many of its clusters change at once, or a percentage of them. Default: all.
    pub max_parallel: Option<Amount>,
    /// It starts only on `towline promote`.
    #[serde(default)]
    pub manual: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum OnFailure {
    /// No further cluster starts.
    #[default]
    Halt,
    /// Those that have the new version also return to the last that was Ready there.
    Rollback,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Amount(pub Limit);

impl TryFrom<Value> for Amount {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let limit = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Limit::Percent),
            None => text.parse().ok().map(Limit::Count),
        };
        limit.map(Self).ok_or("it must be a whole number such as 2, or a whole percentage up to 100% such as 25%")
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["integer", "string"]})
    }
}

impl Check for Rollout {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.require("stages", self.stages.len() <= MOST_STAGES, "it is over the limit of 50; join some");
        let may_retry = self.retries == 0 || self.on_failure == OnFailure::Rollback;
        diagnostics.require("retries", may_retry, "it needs `onFailure: rollback`");
        let mut seen = BTreeSet::new();
        for (index, stage) in self.stages.iter().enumerate() {
            diagnostics.within(&format!("stages/{index}"), |diagnostics| {
                diagnostics.note("name", names::dns_label(&stage.name));
                diagnostics.require("name", seen.insert(&stage.name), "an earlier stage has it too; rename one");
                diagnostics.note("clusters", stage.clusters.check());
                let is_zero = stage.max_parallel.is_some_and(|amount| amount.0.of(100) == 0);
                diagnostics.require("maxParallel", !is_zero, "with 0 no cluster would start; use `manual: true`");
            });
        }
    }
}
