//! Helm's own words for a failure, with the repository's paths and without the values that they may quote.

use super::values::Values;
use crate::{
    model::{Diagnostic, Secrets},
    source::join,
    sys::tool,
    yaml,
};

/// Go's YAML and JSON readers go on to quote the text that they could not read.
const QUOTING: [&str; 5] =
    ["invalid map key", "unknown anchor", "cannot unmarshal", "cannot decode", "unsupported map key"];

pub(super) struct Chart<'a> {
    pub name: &'a str,
    pub path: &'a str,
    pub diagnostic: &'a dyn Fn(String) -> Diagnostic,
}

/// `known` are the secrets of the render.
pub(super) fn explain(error: &tool::Error, values: &Values, known: &Secrets, chart: &Chart) -> Diagnostic {
    let text = words(error);
    if let Some(layer) = values.named_in(&text) {
        return match yaml::read(&layer.bytes).into_iter().find_map(Result::err) {
            Some(error) => Diagnostic::at(&layer.path, error.position, error.message),
            None => Diagnostic::in_file(&layer.path, "helm cannot read it as values; it must be a YAML map"),
        };
    }
    // All are masked at once, since a value is no longer recognised once a part of it is masked.
    let mut secrets = known.clone();
    for value in &values.secret_looking() {
        secrets.add(value.as_bytes());
    }
    (chart.diagnostic)(placed(&secrets.scrub(&text), chart.name, chart.path))
}

/// The error alone. The warnings before it print whole tables of values, and the advice after it is about flags.
pub(super) fn words(error: &tool::Error) -> String {
    let tool::Error::Failed(name, text) = error else { return error.to_string() };
    let text = text.strip_prefix("Error: ").or_else(|| Some(text.split_once("\nError: ")?.1)).unwrap_or(text);
    // Nothing was upgraded.
    let text = text.trim_start_matches("UPGRADE FAILED: ");
    let text = text.split("\nUse --debug").next().unwrap_or(text);
    let end = QUOTING.iter().filter_map(|words| Some(text.find(words)? + words.len())).min().unwrap_or(text.len());
    let lines: Vec<_> = text[..end].lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    format!("{name}: {}", lines.join(" "))
}

/// Helm starts a template's path with the chart's name, whatever its folder is called.
fn placed(text: &str, name: &str, folder: &str) -> String {
    let word = |word: &str| {
        let start = word.len() - word.trim_start_matches(['(', '"']).len();
        match word[start..].strip_prefix(name).and_then(|rest| rest.strip_prefix('/')) {
            Some(rest) if rest.starts_with("templates/") || rest.starts_with("charts/") => {
                format!("{}{}", &word[..start], join(folder, rest))
            }
            _ => word.to_owned(),
        }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_complaint_is_one_line_without_what_the_parser_quotes(
            before in mutated(&["warning: a\nError: UPGRADE FAILED: at (\"c/templates/a.yaml:1\"):\n  yaml: "]),
            after in mutated(&["\nUse --debug to see more"]),
        ) {
            let text = words(&tool::Error::Failed("helm", format!("{before}cannot unmarshal hunter2{after}")));
            prop_assert!(!text.contains("hunter2") && !text.contains('\n'));
            prop_assert_eq!(placed(&text, "c", "c"), text);
        }
    }
}
