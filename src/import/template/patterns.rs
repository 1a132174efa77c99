//! The functions on regular expressions.

use gotmpl::Value::{self, Bool, Int, String as Text};
use regex::{Regex, RegexBuilder};

use super::{
    budget::{Budget, fits},
    functions::Called,
    values::{list, string},
};

pub(super) const NAMES: &str =
    "regexMatch regexFind regexFindAll regexReplaceAll regexReplaceAllLiteral regexSplit regexQuoteMeta";

pub(super) fn call(name: &str, arguments: &[Value], budget: &Budget) -> Called {
    if let ("regexQuoteMeta", [Text(it)]) = (name, arguments) {
        let escape = |c: char| if r"\.+*?()|[]{}^$".contains(c) { format!("\\{c}") } else { c.to_string() };
        return Ok(Some(string(String::from_iter(it.chars().map(escape)))));
    }
    let [Text(pattern), Text(text), rest @ ..] = arguments else { return Ok(None) };
    if !name.starts_with("regex") {
        return Ok(None);
    }
    // Finding every match can cost the square of the text's length.
    budget.spend((16 << 10) + (pattern.len() + text.len()).saturating_mul(text.len() + 64))?;
    let regex = compile(pattern)?;
    let most = |count: &i64| usize::try_from(*count).unwrap_or(usize::MAX);
    Ok(Some(match (name, rest) {
        ("regexMatch", []) => Bool(regex.is_match(text)),
        ("regexFind", []) => string(regex.find(text).map_or("", |found| found.as_str())),
        ("regexFindAll", [Int(count)]) => list(regex.find_iter(text).take(most(count)).map(|it| string(it.as_str()))),
        ("regexSplit", [Int(count)]) => list(regex.splitn(text, most(count)).map(string)),
        ("regexReplaceAll" | "regexReplaceAllLiteral", [Text(new)]) => {
            fits(regex.find_iter(text).count() * new.len() + new.matches('$').count() * text.len())?;
            if name == "regexReplaceAll" {
                string(regex.replace_all(text, &**new))
            } else {
                string(regex.replace_all(text, regex::NoExpand(new)))
            }
        }
        _ => return Ok(None),
    }))
}

/// In Go, `\w`, `\d` and `\s` are ASCII.
fn compile(pattern: &str) -> Result<Regex, String> {
    let mut ascii = String::new();
    let mut characters = pattern.chars();
    while let Some(c) = characters.next() {
        match (c == '\\').then(|| characters.next()).flatten() {
            Some('w') => ascii.push_str("[[:word:]]"),
            Some('W') => ascii.push_str("[[:^word:]]"),
            Some('d') => ascii.push_str("[0-9]"),
            Some('D') => ascii.push_str("[^0-9]"),
            Some('s') => ascii.push_str(r"[\t\n\f\r ]"),
            Some('S') => ascii.push_str(r"[^\t\n\f\r ]"),
            Some(escaped @ ('<' | '>')) => ascii.push(escaped),
            escaped => ascii.extend([c].into_iter().chain(escaped)),
        }
    }
    let regex = RegexBuilder::new(&ascii).size_limit(256 << 10).nest_limit(50).build();
    regex.map_err(|_| "its pattern is malformed or too large; correct it".into())
}
