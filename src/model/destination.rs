//! The cluster that something is rendered for, and the `${towline.cluster…}` variables that stand for it.

use serde_json::Value;

use super::{ClusterName, Labels, names::label_key};

const OPENING: &str = "${towline.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub name: ClusterName,
    /// `None` stands for any cluster, to check a text before its clusters are known.
    pub labels: Option<Labels>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Escapes {
    Resolve,
    /// For text that is expanded again once a renderer has copied it.
    Keep,
}

pub(crate) fn has_variables(text: &str) -> bool {
    text.contains(OPENING)
}

impl Destination {
    pub fn any() -> Self {
        Self { name: "x".into(), labels: None }
    }

    /// The message does not quote the text, which may be a Secret's.
    fn lookup(&self, variable: &str) -> Result<&str, String> {
        let key = variable.strip_prefix("cluster.labels.").filter(|key| label_key(key).is_ok());
        match (key, &self.labels) {
            _ if variable == "cluster.name" => Ok(&self.name),
            (Some(_), None) => Ok("x"),
            (Some(key), Some(labels)) => labels.get(key).map(String::as_str).ok_or_else(|| {
                format!(
                    "the cluster {} has no label `{key}`; add it to the Cluster, or narrow spec.clusters",
                    self.name
                )
            }),
            (None, _) => Err("unknown variable; use ${towline.cluster.name} or ${towline.cluster.labels.KEY}, \
                              or write $${towline. for the text itself"
                .into()),
        }
    }

    fn expand_text(&self, mut rest: &str, escapes: Escapes) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once(OPENING) {
            if let Some(plain) = before.strip_suffix('$') {
                expanded.extend([if escapes == Escapes::Keep { before } else { plain }, OPENING]);
                rest = after;
                continue;
            }
            let (variable, after) = after.split_once('}').unwrap_or_default();
            expanded.extend([before, self.lookup(variable)?]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// Replaces the variables in every string value. An error comes with the keys and indices that lead to it.
    pub fn expand(&self, value: &mut Value, escapes: Escapes) -> Result<(), (Vec<String>, String)> {
        let below = |step: String, inner: &mut Value| {
            self.expand(inner, escapes).map_err(|(steps, message)| ([vec![step], steps].concat(), message))
        };
        match value {
            Value::String(text) if has_variables(text) => {
                *text = self.expand_text(text, escapes).map_err(|m| (Vec::new(), m))?
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    below(index.to_string(), item)?;
                }
            }
            Value::Object(map) => {
                for (key, item) in map.iter_mut() {
                    below(key.clone(), item)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand(text: &str) -> Result<String, String> {
        let labels = Some([("a.io/tier".into(), "edge".into())].into());
        Destination { name: "milan".into(), labels }.expand_text(text, Escapes::Resolve)
    }

    #[test]
    fn variables_are_replaced_and_other_dollars_are_not() {
        let text = "${towline.cluster.name}-${towline.cluster.labels.a.io/tier} $${towline.cluster.name} ${HOME} $$";
        assert_eq!(expand(text).unwrap(), "milan-edge ${towline.cluster.name} ${HOME} $$");
    }

    #[test]
    fn a_missing_label_and_an_unknown_or_unclosed_variable_are_errors() {
        assert!(expand("${towline.cluster.labels.zone}").unwrap_err().contains("milan has no label `zone`"));
        assert!(expand("${towline.cluster}").is_err() && expand("${towline.cluster.name").is_err());
    }

    proptest! {
        #![proptest_config(crate::model::fuzz::seeded())]

        #[test]
        fn fuzz_escaped_text_comes_back_as_it_was(text in r"(\$|\{|\}|towline\.|cluster\.name|\$\{towline\.|é){0,12}") {
            prop_assert_eq!(expand(&text.replace(OPENING, "$${towline.")), Ok(text));
        }
    }
}
