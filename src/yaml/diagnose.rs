//! Names the usual causes of a document that does not parse. A parser reports only where it got lost.

use super::{Error, advance, error::ErrorCategory};
use crate::model::Position;

const CONFLICT: &str = "a merge conflict marker; resolve the conflict and commit again";
const TEMPLATE: &str = "`{{` looks like a Go or Helm template, which is not YAML until it is rendered; \
    point at the chart's folder, or put the value in quotes";
const FENCE: &str = "a markdown code fence; remove the lines of backticks";
const SLASHES: &str = "a `//` comment, which neither JSON nor YAML has; remove the line";
const HARD_SPACE: &str = "a no-break space, as web pages have; replace it by an ordinary space";
const TAB: &str = "a tab in the indentation; YAML is indented with spaces";

pub(super) fn explain(error: Error, text: &str, start: Position) -> Error {
    let at = |line: u32, before: &str| advance(Position { line, column: 1 }, before);
    let lines = || (start.line..).zip(text.lines());
    if let Some((number, _)) = lines().find(|(_, line)| is_conflict_marker(line)) {
        return Error::new(at(number, ""), CONFLICT);
    }
    if let Some((number, _)) = lines().find(|(number, line)| *number == error.position.line && line.starts_with("```"))
    {
        return Error::new(at(number, ""), FENCE);
    }
    let is_near = |number: u32| number.abs_diff(error.position.line) <= 1;
    if let Some((number, _)) = lines().find(|(number, line)| is_near(*number) && line.trim_start().starts_with("// ")) {
        return Error::new(at(number, ""), SLASHES);
    }
    if let Some(position) =
        lines().filter(|(n, _)| is_near(*n)).find_map(|(n, line)| Some(at(n, before_hard_space(line)?)))
    {
        return Error::new(position, HARD_SPACE);
    }
    // A tab that cuts a plain scalar short is reported at the scalar.
    let reach = if error.category == ErrorCategory::TabInPlainScalar { u32::MAX } else { error.position.line };
    for (number, line) in lines().filter(|(number, _)| (error.position.line..=reach).contains(number)) {
        let before = &line[..line.len() - line.trim_start_matches(' ').len()];
        if line[before.len()..].starts_with('\t') {
            return Error::new(at(number, before), TAB);
        }
    }
    // The parser may notice a template a line late. Further off, it may well be the content of a block scalar.
    let near = lines().filter(|&(number, _)| number == error.position.line || number + 1 == error.position.line);
    let suspects = lines().filter(|(_, line)| line.starts_with("{{")).chain(near);
    match suspects.filter_map(|(number, line)| Some(at(number, before_template(line)?))).min() {
        Some(position) if error.category != ErrorCategory::DuplicateKey => Error::new(position, TEMPLATE),
        _ => error,
    }
}

fn is_conflict_marker(line: &str) -> bool {
    line.trim_end() == "=======" || ["<<<<<<<", ">>>>>>>", "|||||||"].iter().any(|marker| line.starts_with(marker))
}

fn before_template(line: &str) -> Option<&str> {
    let (before, _) = line.split_once("{{")?;
    (!before.contains(['"', '\'', '#'])).then_some(before)
}

/// The text before a no-break space that stands where YAML needs a space: in the indentation, or after a colon.
fn before_hard_space(line: &str) -> Option<&str> {
    line.split_once('\u{a0}')
        .map(|(before, _)| before)
        .filter(|before| before.trim().is_empty() || before.ends_with(':'))
}
