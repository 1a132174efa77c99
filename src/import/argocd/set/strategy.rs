//! A set's `strategy`: which step of a RollingSync each Application is in.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    document::Amount,
    model::{
        Limit,
        json::{items, text},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Step {
    match_expressions: Option<Vec<Expression>>,
    max_update: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
}

impl Step {
    fn selects(&self, labels: &Value) -> bool {
        self.match_expressions.iter().flatten().all(|Expression { key, operator, values }| {
            values.iter().any(|value| labels[key] == *value) == (*operator == Operator::In)
        })
    }
}

/// What the strategy makes of one Application.
#[derive(Debug, PartialEq)]
pub(in crate::import::argocd) struct Placement {
    pub is_manual: bool,
    /// The field `application.step`. Null if it is in none.
    pub step: Value,
}

/// The steps, or `None` for AllAtOnce. An error begins with its field.
fn read(strategy: &Value) -> Result<Option<Vec<Step>>, String> {
    let is_rolling = match text(&strategy["type"]) {
        "" | "AllAtOnce" => false,
        "RollingSync" => true,
        _ => return Err("spec.strategy.type: give AllAtOnce or RollingSync".into()),
    };
    match text(&strategy["deletionOrder"]) {
        "" | "AllAtOnce" => {}
        "Reverse" if is_rolling => {}
        _ => return Err("spec.strategy.deletionOrder: give AllAtOnce, or Reverse with `type: RollingSync`".into()),
    }
    if !is_rolling {
        return Ok(None);
    }
    let mut steps = Vec::new();
    for (index, step) in items(&strategy["rollingSync"]["steps"]).iter().enumerate() {
        let read = serde_path_to_error::deserialize(step).map_err(|error| {
            let field = format!("spec.strategy.rollingSync.steps[{index}].{}", error.path());
            format!("{}: {}", field.trim_end_matches('.'), error.inner())
        });
        steps.push(read?);
    }
    if steps.is_empty() {
        return Err("spec.strategy.rollingSync.steps: give at least one, or remove `type: RollingSync`".into());
    }
    Ok(Some(steps))
}

pub(super) fn check(strategy: &Value) -> Result<(), String> {
    read(strategy).map(drop)
}

/// `None` if the set updates all at once. An Application is in the first step that selects it.
pub(in crate::import::argocd) fn place(strategy: &Value, labels: &Value) -> Option<Placement> {
    // A set with a fault keeps its former Applications, which must not all start for that.
    let steps = read(strategy).unwrap_or(Some(Vec::new()))?;
    let Some(index) = steps.iter().position(|step| step.selects(labels)) else {
        return Some(Placement { is_manual: true, step: Value::Null });
    };
    let is_manual = matches!(steps[index].max_update, Some(Amount(Limit::Count(0) | Limit::Percent(0))));
    let mut step = json!({"number": index + 1, "isRemovedInReverse": strategy["deletionOrder"] == "Reverse"});
    if !is_manual {
        step["maxUpdate"] = strategy["rollingSync"]["steps"][index]["maxUpdate"].clone();
    }
    Some(Placement { is_manual, step })
}

/// The indices of the steps that none of the Applications with these labels is in.
pub(in crate::import::argocd) fn empty_steps(strategy: &Value, labels: &[&Value]) -> Vec<usize> {
    let Ok(Some(steps)) = read(strategy) else { return Vec::new() };
    let used = Vec::from_iter(labels.iter().filter_map(|labels| steps.iter().position(|step| step.selects(labels))));
    (0..steps.len()).filter(|index| !used.contains(index)).collect()
}
