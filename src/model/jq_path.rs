//! The part of jq that picks fields: keys, indexes, `[]` and `select`.

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

const LONGEST: usize = 1024;
const DEEPEST: usize = 16;
const LARGEST_PATTERN: usize = 1 << 18;

/// A jq expression that picks fields, such as `.spec.containers[] | select(.name == "web") | .image`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct JqPath {
    text: String,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Key(String),
    Index(usize),
    Each,
    Select(Expr),
}

#[derive(Clone, Debug)]
enum Expr {
    /// Only keys and indexes.
    Field(Vec<Step>),
    Pipe(Vec<Expr>),
    Any(Vec<Expr>),
    All(Vec<Expr>),
    Equals(Box<Expr>, Value),
    Not,
    Has(String),
    Matches(Regex),
}

impl PartialEq for JqPath {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for JqPath {}

impl TryFrom<String> for JqPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a jq expression may have at most {LONGEST} bytes"));
        }
        let mut parser = Parser { rest: text.trim(), depth: 0 };
        match parser.pipeline() {
            Some(steps) if parser.rest.trim().is_empty() => Ok(Self { text, steps }),
            _ => {
                let rest: String = parser.rest.trim().chars().take(30).collect();
                let place = if rest.is_empty() { "its end".into() } else { format!("`{rest}`") };
                Err(format!(
                    "towline cannot read this jq expression at {place}; use only keys, [], [N], | and select with \
                     ==, !=, and, or, not, has, startswith, endswith, contains and test"
                ))
            }
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Parser<'a> {
    fn take(&mut self, sign: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(sign) else { return false };
        if sign.ends_with(is_in_name) && rest.starts_with(is_in_name) {
            return false;
        }
        self.rest = rest;
        true
    }

    fn expect(&mut self, sign: &str) -> Option<()> {
        self.take(sign).then_some(())
    }

    fn take_while(&mut self, holds: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !holds(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn string(&mut self) -> Option<String> {
        self.rest = self.rest.trim_start();
        let mut stream = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let text = stream.next()?.ok()?;
        self.rest = &self.rest[stream.byte_offset()..];
        Some(text)
    }

    fn literal(&mut self) -> Option<Value> {
        if let Some(text) = self.string() {
            return Some(text.into());
        }
        let length = self.rest.find(|c| !is_in_name(c) && c != '-' && c != '.').unwrap_or(self.rest.len());
        let value = serde_json::from_str(&self.rest[..length]).ok()?;
        self.rest = &self.rest[length..];
        Some(value)
    }

    fn pipeline(&mut self) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        loop {
            if self.take("select") {
                self.expect("(")?;
                steps.push(Step::Select(self.closed_condition()?));
            } else if !self.rest.trim_start().starts_with('.') {
                return None;
            }
            steps.extend(self.path()?);
            if !self.take("|") {
                return Some(steps);
            }
        }
    }

    fn path(&mut self) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        loop {
            if self.rest.trim_start().starts_with("..") {
                return None;
            } else if self.take(".") {
                if self.rest.starts_with('"') {
                    steps.push(Step::Key(self.string()?));
                } else if self.rest.starts_with(is_in_name) {
                    steps.push(Step::Key(self.take_while(is_in_name).into()));
                }
            } else if self.take("[") {
                if self.take("]") {
                    steps.push(Step::Each);
                    continue;
                }
                steps.push(match self.string() {
                    Some(key) => Step::Key(key),
                    None => Step::Index(self.take_while(|c| c.is_ascii_digit()).parse().ok()?),
                });
                self.expect("]")?;
            } else if !self.take("?") {
                return Some(steps);
            }
        }
    }

    /// A condition, and the bracket that ends it.
    fn closed_condition(&mut self) -> Option<Expr> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return None;
        }
        let all = |parser: &mut Self| parser.joined("and", Self::comparison).map(Expr::All);
        let any = |parser: &mut Self| parser.joined("or", all).map(Expr::Any);
        let stages = self.joined("|", any)?;
        self.depth -= 1;
        self.expect(")").map(|()| Expr::Pipe(stages))
    }

    fn joined(&mut self, sign: &str, part: impl Fn(&mut Self) -> Option<Expr>) -> Option<Vec<Expr>> {
        let mut parts = vec![part(self)?];
        while self.take(sign) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    fn comparison(&mut self) -> Option<Expr> {
        let left = self.term()?;
        if self.take("==") {
            Some(Expr::Equals(left.into(), self.literal()?))
        } else if self.take("!=") {
            Some(Expr::Pipe(vec![Expr::Equals(left.into(), self.literal()?), Expr::Not]))
        } else {
            Some(left)
        }
    }

    fn term(&mut self) -> Option<Expr> {
        if self.take("(") {
            return self.closed_condition();
        }
        if self.take("not") {
            return Some(Expr::Not);
        }
        if self.rest.trim_start().starts_with('.') {
            return self.path().filter(|steps| !steps.iter().any(|it| matches!(it, Step::Each))).map(Expr::Field);
        }
        let name = ["has", "startswith", "endswith", "contains", "test"].into_iter().find(|name| self.take(name))?;
        self.expect("(")?;
        let argument = self.string()?;
        self.expect(")")?;
        let pattern = match name {
            "has" => return Some(Expr::Has(argument)),
            "startswith" => format!("^{}", regex::escape(&argument)),
            "endswith" => format!("{}$", regex::escape(&argument)),
            "contains" => regex::escape(&argument),
            _ => argument,
        };
        RegexBuilder::new(&pattern).size_limit(LARGEST_PATTERN).build().ok().map(Expr::Matches)
    }
}

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

impl Expr {
    fn of<'a>(&self, input: &'a Value) -> &'a Value {
        let holds = match self {
            Self::Field(steps) => {
                return steps.iter().fold(input, |value, step| match step {
                    Step::Key(key) => &value[key],
                    Step::Index(index) => &value[index],
                    Step::Each | Step::Select(_) => &Value::Null,
                });
            }
            Self::Pipe(stages) => return stages.iter().fold(input, |value, stage| stage.of(value)),
            Self::Any(parts) | Self::All(parts) if parts.len() == 1 => return parts[0].of(input),
            Self::Any(parts) => parts.iter().any(|part| is_true(part.of(input))),
            Self::All(parts) => parts.iter().all(|part| is_true(part.of(input))),
            Self::Equals(left, right) => left.of(input) == right,
            Self::Not => !is_true(input),
            Self::Has(key) => input.get(key).is_some(),
            Self::Matches(pattern) => input.as_str().is_some_and(|text| pattern.is_match(text)),
        };
        if holds { &Value::Bool(true) } else { &Value::Bool(false) }
    }
}

/// The JSON pointer to a key of the map at `parent`.
pub(super) fn pointer_to(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

impl JqPath {
    /// JSON pointers to what it picks. A key that a map lacks is among them.
    pub fn pointers(&self, object: &Value) -> Vec<String> {
        let mut found = vec![(String::new(), object)];
        for step in &self.steps {
            let mut next = Vec::new();
            for (pointer, value) in found {
                match (step, value) {
                    (Step::Key(key), Value::Object(_)) => next.push((pointer_to(&pointer, key), &value[key])),
                    (Step::Index(index), Value::Array(list)) => {
                        next.extend(list.get(*index).map(|item| (format!("{pointer}/{index}"), item)));
                    }
                    (Step::Each, Value::Array(list)) => {
                        next.extend(list.iter().enumerate().map(|(index, item)| (format!("{pointer}/{index}"), item)));
                    }
                    (Step::Each, Value::Object(map)) => {
                        next.extend(map.iter().map(|(key, item)| (pointer_to(&pointer, key), item)));
                    }
                    (Step::Select(condition), _) if is_true(condition.of(value)) => next.push((pointer, value)),
                    _ => {}
                }
            }
            found = next;
        }
        found.into_iter().map(|(pointer, _)| pointer).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn a_path_picks_what_jq_would() {
        let object = json!({"a/b": {"c": 1}, "l": [{"name": "web", "n": 1}, {"name": "db-1", "n": 2, "x": true}]});
        for (text, expected) in [
            (r#"."a/b".c"#, "/a~1b/c"),
            (r#".["a/b"] | .[]"#, "/a~1b/c"),
            (".l[]?.n", "/l/0/n /l/1/n"),
            (".l[1].gone", "/l/1/gone"),
            (".gone[].n", ""),
            (r#".l[] | select(.name == "web") | .n"#, "/l/0/n"),
            (r#".l[] | select(.name != "web" and .n == 2).n"#, "/l/1/n"),
            (r#".l[] | select((.name | startswith("db")) or .n == 1)"#, "/l/0 /l/1"),
            (r#".l[] | select(.name | test("^d.-[0-9]$") | not)"#, "/l/0"),
            (r#".l[] | select(has("x"))"#, "/l/1"),
        ] {
            let path = JqPath::try_from(text.to_owned()).unwrap();
            assert_eq!(path.pointers(&object).join(" "), expected, "{text}");
        }
    }

    #[test]
    fn the_rest_of_jq_is_refused_by_name() {
        let deep = format!("select({}.a{})", "(".repeat(400), ")".repeat(400));
        for text in ["", "a", "..", ".a, .b", ".a[1:2]", ".a[", ".\"é", "select(.a[] == 1)", "select(.a > 1)", &deep] {
            assert!(JqPath::try_from(text.to_owned()).is_err(), "{text}");
        }
        assert!(JqPath::try_from(".a | to_entries".to_owned()).unwrap_err().contains("`to_entries`"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_path_picks_only_fields_of_the_object_and_keys_of_its_maps(
            text in mutated(&[
                r#".["a/b"] | .[]"#,
                ".l[1]?.gone",
                r#".l[] | select(.name != "web" and .n == 2).n"#,
                r#".l[] | select((.name | test("^d.") | not) or has("x"))"#,
            ]),
        ) {
            let Ok(path) = JqPath::try_from(text) else { return Ok(()) };
            let object = json!({"a/b": {"~": 1}, "l": [{"name": "web", "n": 1}, {"name": "db", "n": 2, "x": true}]});
            for pointer in path.pointers(&object) {
                let parent = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
                prop_assert!(
                    object.pointer(&pointer).is_some() || object.pointer(parent).is_some_and(Value::is_object)
                );
            }
        }
    }
}
