//! Globs over names, as Argo CD reads them: `*`, `**`, `?`, `[a-z]` and `{a,b}`.

use regex::{Regex, RegexBuilder};

const LARGEST: usize = 1 << 18;

/// As a regular expression with no anchors. With `is_path`, only `**` crosses a `/`.
pub(crate) fn to_regex(glob: &str, is_path: bool) -> String {
    let one = if is_path { "[^/]" } else { "." };
    let mut regex = String::new();
    let mut chars = glob.chars().peekable();
    let mut braces = 0;
    let mut is_in_class = false;
    while let Some(c) = chars.next() {
        match c {
            ']' | '-' if is_in_class => {
                is_in_class = c == '-';
                regex.push(c);
            }
            '\\' => regex += &regex::escape(&chars.next().unwrap_or(c).to_string()),
            _ if is_in_class => regex += &regex::escape(&c.to_string()),
            '[' => {
                is_in_class = true;
                regex += if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" };
            }
            '*' if chars.next_if_eq(&'*').is_some() => regex += ".*",
            '*' => regex += &format!("{one}*"),
            '?' => regex += one,
            '{' => {
                braces += 1;
                regex += "(?:";
            }
            ',' if braces > 0 => regex.push('|'),
            '}' if braces > 0 => {
                braces -= 1;
                regex.push(')');
            }
            _ => regex += &regex::escape(&c.to_string()),
        }
    }
    regex
}

pub(crate) fn compile(regex: &str) -> Option<Regex> {
    RegexBuilder::new(regex).size_limit(LARGEST).build().ok()
}

fn is_plain(glob: &str) -> bool {
    !glob.contains(['*', '?', '[', '{', '\\'])
}

pub(crate) fn check(glob: &str) -> Result<(), String> {
    if is_plain(glob.trim_end_matches('*')) || compile(&to_regex(glob, false)).is_some() {
        return Ok(());
    }
    Err("it is not a glob, or is too large; close each [ and {".into())
}

fn is_match(glob: &str, text: &str, is_path: bool) -> bool {
    // Nearly every glob is of these forms, and compiling one takes long.
    match glob.strip_suffix('*') {
        None if is_plain(glob) => glob == text,
        Some("") => true,
        Some(start) if is_plain(start) => text.strip_prefix(start).is_some_and(|rest| !is_path || !rest.contains('/')),
        _ => compile(&format!("^(?s:{})$", to_regex(glob, is_path))).is_some_and(|regex| regex.is_match(text)),
    }
}

/// What `check` refuses matches nothing.
pub(crate) fn matches(glob: &str, text: &str) -> bool {
    is_match(glob, text, false)
}

/// A lone `*` matches any path.
pub(crate) fn matches_path(glob: &str, text: &str) -> bool {
    is_match(glob, text, true)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{matches_by_trial, mutated, seeded};

    #[test]
    fn a_star_crosses_a_slash_only_in_a_name() {
        assert!(matches("https://*", "https://a/b") && !matches_path("https://*", "https://a/b"));
        assert!(matches_path("https://a**", "https://a/b") && matches_path("*", "https://a/b"));
        assert!(matches("{dev,test}-[0-9]?", "test-1a") && !matches("[!a].b", "a.b") && !matches("?.b", "axb"));
        assert!(check("{a").is_err() && check("[a").is_err() && check("a-*").is_ok());
    }

    #[test]
    fn a_line_break_is_a_character_like_any_other() {
        for glob in ["*", "a*", "*b", "a**", "a?b"] {
            assert!(matches(glob, "a\nb") && matches_path(glob, "a\nb"), "{glob}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_stars_and_question_marks_match_as_a_trial_does(glob in "[aé./(*?]{0,5}", text in "[aé./(]{0,4}") {
            let expected = matches_by_trial(&Vec::from_iter(glob.chars()), &Vec::from_iter(text.chars()));
            prop_assert_eq!(matches(&glob, &text), expected);
        }

        #[test]
        fn fuzz_a_glob_matches_a_name_only_if_it_is_valid_and_a_path_only_if_it_matches_the_name(
            glob in mutated(&["{dev,test}-[0-9]?", "[!a-c]**", r"t\est-*", "*/?"]),
            text in prop::sample::select(vec!["test-1a", "test-1/a", "é"]),
        ) {
            let is_matched = matches(&glob, text);
            prop_assert!(!is_matched || check(&glob).is_ok());
            prop_assert!(is_matched || !matches_path(&glob, text));
        }
    }
}
