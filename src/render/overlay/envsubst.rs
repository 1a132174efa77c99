//! Flux's `${NAME}` and its functions. Where Flux differs from a shell, this does as Flux does.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use super::pattern::matching_prefixes;

const MOST_NESTING: usize = 32;
/// What the variables of one build may read and write in all.
const MOST_BYTES: usize = 64 << 20;

/// No error quotes the text, which may be a Secret's.
const MALFORMED: &str = "a `${` in it starts no valid variable; write `$${` for the text itself, or annotate the object \
    with `kustomize.toolkit.fluxcd.io/substitute: disabled`";
const TOO_LARGE: &str =
    "the document's variables are over the limit of 64 MiB to read and write; use shorter values, or split it";

/// Counts the work that variables have made, so that neither one text nor many can make more without end.
#[derive(Default)]
pub(super) struct Work(Cell<usize>);

impl Work {
    pub fn add(&self, bytes: usize) -> Result<(), String> {
        self.0.set(self.0.get().saturating_add(bytes));
        if self.is_over_limit() { Err(TOO_LARGE.into()) } else { Ok(()) }
    }

    pub fn is_over_limit(&self) -> bool {
        self.0.get() > MOST_BYTES
    }
}

#[derive(Default)]
pub(super) struct Expanded {
    pub text: String,
    /// Each variable's name, and what was put in for it.
    pub replaced: BTreeSet<(String, String)>,
    /// The variables that have neither a value nor a default.
    pub unset: BTreeSet<String>,
}

struct Expansion<'a> {
    rest: &'a str,
    values: &'a BTreeMap<String, String>,
    work: &'a Work,
    out: Expanded,
    depth: usize,
}

pub(super) fn expand(text: &str, values: &BTreeMap<String, String>, work: &Work) -> Result<Expanded, String> {
    let mut expansion = Expansion { rest: text, values, work, out: Expanded::default(), depth: 0 };
    let mut text = String::new();
    while !expansion.rest.is_empty() {
        text.push_str(expansion.take_while(usize::MAX, |letter| letter != '$'));
        if expansion.take("${") {
            text.push_str(&expansion.variable()?);
        } else if expansion.take("$$") || expansion.take("$") {
            text.push('$');
        }
    }
    Ok(Expanded { text, ..expansion.out })
}

impl<'a> Expansion<'a> {
    fn take(&mut self, start: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(start) else { return false };
        self.rest = rest;
        true
    }

    fn take_while(&mut self, most: usize, accepts: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.chars().take(most).take_while(|letter| accepts(*letter)).map(char::len_utf8).sum();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Either one variable, or text up to the next one or to any of `ends`.
    fn argument(&mut self, ends: &str, has_escapes: bool) -> Result<String, String> {
        if self.take("${") {
            return self.variable();
        }
        let mut text = String::new();
        while !self.rest.starts_with("${") {
            let is_escape = has_escapes && ["$$", "\\/", "\\\\"].iter().any(|escape| self.rest.starts_with(escape));
            if is_escape {
                self.rest = &self.rest[1..];
            }
            match self.take_while(1, |letter| is_escape || !ends.contains(letter)) {
                "" => break,
                letter => text.push_str(letter),
            }
        }
        if text.is_empty() { Err(MALFORMED.into()) } else { Ok(text) }
    }

    /// What follows a `${`, with its `}`.
    fn variable(&mut self) -> Result<String, String> {
        self.depth += 1;
        let is_length = self.take("#");
        let name = self.take_while(usize::MAX, |letter| letter.is_alphanumeric() || letter == '_');
        if self.depth > MOST_NESTING {
            return Err(format!("its variables are nested over the limit of {MOST_NESTING} levels; flatten them"));
        }
        if name.is_empty() {
            return Err(MALFORMED.into());
        }
        let value = self.values.get(name).map(String::as_str);
        let has_default = !is_length && [":=", ":-", ":?", ":+", "="].iter().any(|operator| self.take(operator));
        let result = match value.unwrap_or_default() {
            value if is_length => value.len().to_string(),
            value if has_default => self.or_default(value)?,
            value => self.function(value)?,
        };
        if !self.take("}") {
            return Err(MALFORMED.into());
        }
        self.work.add(result.len().max(value.map_or(0, str::len)))?;
        if value.is_none() && !has_default {
            self.out.unset.insert(name.into());
        }
        if !is_length && value.is_some_and(|value| !value.is_empty()) {
            self.out.replaced.insert((name.into(), result.clone()));
        }
        self.depth -= 1;
        Ok(result)
    }

    fn or_default(&mut self, value: &str) -> Result<String, String> {
        let mut default = String::new();
        while !self.rest.starts_with('}') {
            default.push_str(&self.argument("}", false)?);
        }
        Ok(if value.is_empty() { default } else { value.into() })
    }

    fn function(&mut self, value: &str) -> Result<String, String> {
        if self.take(":") {
            return self.substring(value);
        }
        if self.take("/") {
            return self.replace(value);
        }
        for sign in ['#', '%'] {
            let operator = self.take_while(2, |letter| letter == sign);
            if !operator.is_empty() {
                let pattern = self.argument("}", false)?;
                self.work.add(value.len().saturating_mul(pattern.len()))?;
                return Ok(trim(value, &pattern, operator));
            }
        }
        let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
        Ok(match self.take_while(2, |letter| matches!(letter, ',' | '^')) {
            "," => first.to_lowercase() + others,
            "^" => first.to_uppercase() + others,
            ",," => value.to_lowercase(),
            "^^" => value.to_uppercase(),
            _ => value.into(),
        })
    }

    /// It counts bytes.
    fn substring(&mut self, value: &str) -> Result<String, String> {
        let size = value.len() as i64;
        let start = self.argument(":}", false)?.parse::<i64>();
        let length = match self.take_while(usize::MAX, |letter| letter == ':') {
            "" => Ok(size),
            _ => self.argument("}", false)?.parse::<i64>(),
        };
        let (Ok(start), Ok(length)) = (start, length) else { return Ok(value.into()) };
        if length < 0 {
            return Err("a variable's substring has a negative length; count from its start".into());
        }
        let start = if start < 0 { (size + start).max(0) } else { start.min(size) };
        let end = start.saturating_add(length).min(size);
        Ok(String::from_utf8_lossy(&value.as_bytes()[start as usize..end as usize]).into())
    }

    fn replace(&mut self, value: &str) -> Result<String, String> {
        let operator = self.take_while(1, |letter| matches!(letter, '/' | '#' | '%'));
        let old = self.argument("/", true)?;
        if self.take_while(usize::MAX, |letter| letter == '/').is_empty() {
            return Err(MALFORMED.into());
        }
        let new = if self.rest.starts_with('}') { None } else { Some(self.argument("}", true)?) };
        Ok(match (operator, new) {
            ("", new) => value.replacen(&old, &new.unwrap_or_default(), 1),
            ("/", new) => {
                let new = new.unwrap_or_default();
                self.work.add(value.matches(&old).count().saturating_mul(new.len()))?;
                value.replace(&old, &new)
            }
            ("#", Some(new)) => value.strip_prefix(&old).map_or(value.into(), |rest| format!("{new}{rest}")),
            (_, Some(new)) => value.strip_suffix(&old).map_or(value.into(), |rest| format!("{rest}{new}")),
            (_, None) => value.into(),
        })
    }
}

/// For a suffix Flux reverses the pattern letter by letter, brackets too.
fn trim(value: &str, pattern: &str, operator: &str) -> String {
    let turn = |mut letters: Vec<char>| {
        if operator.starts_with('%') {
            letters.reverse();
        }
        letters
    };
    let letters = turn(value.chars().collect());
    let mut lengths = matching_prefixes(&turn(pattern.chars().collect()), &letters);
    lengths.retain(|length| *length > 0);
    let length = if operator.len() == 1 { lengths.first() } else { lengths.last() };
    turn(letters[length.copied().unwrap_or(0)..].to_vec()).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn expanded(text: &str) -> Result<Expanded, String> {
        expand(text, &[("V".into(), "é.b".into()), ("LONG".into(), "a".repeat(1 << 20))].into(), &Work::default())
    }

    #[test]
    fn a_variable_is_unset_only_without_a_default() {
        let found = expanded("a${U^^}${D:=${V#*.}}").unwrap();
        assert_eq!((found.text, found.unset), ("ab".into(), ["U".into()].into()));
    }

    #[test]
    fn work_is_limited_even_where_the_result_is_short() {
        for text in ["${LONG:0:0}".repeat(65), format!("${{LONG#{}}}", "*a".repeat(40)), "${LONG//a/${LONG}}".into()] {
            assert_eq!(expanded(&text).err().as_deref(), Some(TOO_LARGE));
        }
        assert!(expanded(&"${U:=".repeat(100_000)).is_err_and(|why| why.contains("limit of 32 levels")));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_no_text_panics(text in r"(\$\{V|\$\{|[$}:=#%/\\*\[\]^,é19-]){0,14}") {
            let _ = expand(&text, &[("V".into(), "é.b".into())].into(), &Work::default());
            prop_assert_eq!(expand(&text.replace('$', "$$"), &BTreeMap::new(), &Work::default()).unwrap().text, text);
        }

        #[test]
        fn fuzz_only_a_dollar_changes_a_text_and_only_a_known_variable_is_replaced(
            text in mutated(&["a ${V:1:2} ${V:-1} ${U:=${V^}}", "${V//./-} ${V/#é/$$} ${#V}", "${V##*[a-é]} ${V%.?}"]),
        ) {
            let Ok(found) = expand(&text, &[("V".into(), "é.b".into())].into(), &Work::default()) else {
                return Ok(());
            };
            prop_assert!(text.contains('$') || found.text == text);
            prop_assert!(found.replaced.iter().all(|(name, _)| name == "V") && !found.unset.contains("V"));
        }
    }
}
