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
    use super::*;

    #[test]
    fn a_glob_that_parses_but_is_too_deep_to_compile_is_an_error() {
        let nested = |depth: usize| format!("{}*{}", "{a,b".repeat(depth), "}".repeat(depth));
        assert!(compile_glob(&GlobBuilder::new(&nested(3))).unwrap().is_match("bbbc"));
        assert!(compile_glob(&GlobBuilder::new(&nested(95))).unwrap_err().contains("too deep"));
    }
}
