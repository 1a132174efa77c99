//! `$NAME` and `${NAME}`, as Go's `os.Expand` reads them. `$$` is a dollar sign.

/// A long value that is named many times would take any amount of memory.
const LONGEST_VALUE: usize = 1024;

pub(super) fn expand(text: &str, value_of: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    // Searching this part anew for the end of each `${` would cost the square of its length.
    let after_last_brace = text.rsplit('}').next().unwrap_or(text).len();
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let is_unclosed = after.starts_with('{') && after.len() <= after_last_brace;
        let (name, length) = if is_unclosed { ("", 1) } else { name_at(after) };
        match name {
            "$" => expanded.push('$'),
            "" if length == 0 => expanded.push('$'),
            "" => {}
            name => {
                let value = value_of(name)?;
                if value.len() > LONGEST_VALUE {
                    return Err(format!("the value of ${name} is over the limit of {LONGEST_VALUE} bytes; shorten it"));
                }
                expanded.push_str(&value);
            }
        }
        rest = &after[length..];
    }
    Ok(expanded + rest)
}

/// Also gives the number of bytes that it takes up.
fn name_at(text: &str) -> (&str, usize) {
    if let Some((name, _)) = text.strip_prefix('{').and_then(|inside| inside.split_once('}')) {
        return (name, name.len() + 2);
    }
    if text.starts_with(|first: char| first.is_ascii_digit() || "*#$@!?-".contains(first)) {
        return (&text[..1], 1);
    }
    let length = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len());
    (&text[..length], length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn an_unknown_variable_vanishes_and_two_dollars_are_one() {
        for (text, expected) in [
            ("$A-${A}b$Ab", "x-xb"),
            ("$$A", "$A"),
            ("$2y$10$é", "y0$é"),
            ("a$", "a$"),
            ("${}${A", "A"),
            ("$(A)", "$(A)"),
        ] {
            assert_eq!(expand(text, |name| Ok(if name == "A" { "x" } else { "" }.into())).unwrap(), expected, "{text}");
        }
    }

    /// A search for the end of each would take most of a minute.
    #[test]
    fn a_million_unclosed_variables_vanish() {
        let text = format!("${{A}}{}", "${".repeat(1_000_000));
        assert_eq!(expand(&text, |name| Ok(name.into())).unwrap(), "A");
    }

    #[test]
    fn a_value_that_is_too_long_is_an_error() {
        assert!(expand("$A", |_| Ok("a".repeat(LONGEST_VALUE + 1))).unwrap_err().contains("$A is over the limit"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_empty_variables_add_nothing_and_escaped_text_comes_back(
            text in mutated(&["$A-${A}b$Ab $$A", "$2y$10$é ${}${A"]),
        ) {
            let expanded = expand(&text, |_| Ok(String::new())).unwrap();
            prop_assert!(expanded.len() <= text.len() && (text.contains('$') || expanded == text));
            prop_assert_eq!(expand(&text.replace('$', "$$"), |name| Err(name.into())), Ok(text));
        }
    }
}
