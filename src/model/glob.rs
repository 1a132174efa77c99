//! Compiling one glob over paths or hosts.

use globset::{GlobBuilder, GlobMatcher};

/// The error does not quote the glob.
#[allow(clippy::disallowed_methods, reason = "this is the replacement")]
pub(crate) fn compile_glob(builder: &GlobBuilder) -> Result<GlobMatcher, String> {
    let glob = builder.build().map_err(|error| error.kind().to_string())?;
    // globset panics if its regular expression is over a limit, and `regex` has the same limits.
    if regex::bytes::RegexBuilder::new(glob.regex()).dot_matches_new_line(true).build().is_err() {
        return Err("it is too long, or its braces are nested too deep; simplify it".into());
    }
    Ok(glob.compile_matcher())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn a_glob_that_parses_but_is_too_deep_to_compile_is_an_error() {
        let nested = |depth: usize| format!("{}*{}", "{a,b".repeat(depth), "}".repeat(depth));
        assert!(compile_glob(&GlobBuilder::new(&nested(3))).unwrap().is_match("bbbc"));
        assert!(compile_glob(&GlobBuilder::new(&nested(95))).unwrap_err().contains("too deep"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_any_glob_compiles_or_is_refused_and_an_escaped_one_matches_its_text(
            text in mutated(&["**/a/*.{yaml,yml}", "[!a-é]?/**", "{a,{b,}}"]),
        ) {
            let _ = compile_glob(GlobBuilder::new(&text).literal_separator(true).empty_alternates(true));
            let escaped = globset::escape(&text);
            prop_assert!(compile_glob(GlobBuilder::new(&escaped).backslash_escape(false)).unwrap().is_match(&text));
        }
    }
}
