//! Label selectors, with Kubernetes' meaning.

use schemars::JsonSchema;
use serde::Deserialize;

use super::names::{Labels, label_key, label_value};

/// Every label and expression must hold; an empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|expression| expression.matches(labels))
    }

    pub fn check(&self) -> Result<(), String> {
        for (key, value) in &self.match_labels {
            label_key(key).and(label_value(value))?;
        }
        self.match_expressions.iter().try_for_each(Expression::check)
    }
}

/// As kubectl's `--selector` takes it. Stored digests are made of this text, so it must never change.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let expression = |Expression { key, operator, values }: &Expression| match operator {
            Operator::In => format!("{key} in ({})", values.join(",")),
            Operator::NotIn => format!("{key} notin ({})", values.join(",")),
            Operator::Exists => key.clone(),
            Operator::DoesNotExist => format!("!{key}"),
        };
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&labels.chain(self.match_expressions.iter().map(expression)).collect::<Vec<_>>().join(","))
    }
}

impl Expression {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn check(&self) -> Result<(), String> {
        label_key(&self.key)?;
        match (self.operator, self.values.is_empty()) {
            (Operator::In | Operator::NotIn, true) => Err(format!("{:?} needs at least one value", self.operator)),
            (Operator::Exists | Operator::DoesNotExist, false) => Err(format!("{:?} takes no values", self.operator)),
            _ => self.values.iter().try_for_each(|value| label_value(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_treats_a_missing_label_as_kubernetes_does() {
        let labels = |value: Option<&str>| value.map(|v| ("env".to_owned(), v.to_owned())).into_iter().collect();
        for (operator, values, expected) in [
            ("In", json!(["prod"]), [true, false, false]),
            ("NotIn", json!(["prod"]), [false, true, true]),
            ("Exists", json!([]), [true, true, false]),
            ("DoesNotExist", json!([]), [false, false, true]),
        ] {
            let selector = json!({"matchExpressions": [{"key": "env", "operator": operator, "values": values}]});
            let selector: Selector = serde_json::from_value(selector).unwrap();
            assert_eq!(selector.check(), Ok(()));
            assert_eq!([Some("prod"), Some("dev"), None].map(|v| selector.matches(&labels(v))), expected, "{operator}");
        }
    }
}
