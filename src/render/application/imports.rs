//! Finding the imports in Jsonnet. The language allows only a literal string there, so all are known before it runs.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Import<'a> {
    /// `import`, `importstr` or `importbin`.
    pub keyword: &'a str,
    pub path: &'a str,
    /// From the keyword to the end of the string.
    pub span: Range<usize>,
}

/// An error has the offset that it is at.
pub(super) fn find(code: &str) -> Result<Vec<Import<'_>>, (usize, &'static str)> {
    const NOT_PLAIN: &str = "an import needs a path in quotes, with no escapes";
    let mut imports = Vec::new();
    let mut keyword: Option<Range<usize>> = None;
    let mut at = 0;
    while at < code.len() {
        let (token, length) = token(&code[at..]).ok_or_else(|| (at, why_unended(&code[at..])))?;
        let text = &code[at..at + length];
        match (token, keyword.take()) {
            (Token::Space, earlier) => keyword = earlier,
            (Token::String, Some(word)) => {
                let quoted = text.trim_start_matches('@');
                let path = &quoted[1..quoted.len() - 1];
                if path.contains(['\\', '"', '\'', '\n']) {
                    return Err((at, NOT_PLAIN));
                }
                imports.push(Import { keyword: &code[word.clone()], path, span: word.start..at + length });
            }
            (_, Some(_)) => return Err((at, NOT_PLAIN)),
            (_, None) if ["import", "importstr", "importbin"].contains(&text) => keyword = Some(at..at + length),
            (_, None) => {}
        }
        at += length;
    }
    Ok(imports)
}

fn why_unended(code: &str) -> &'static str {
    if code.starts_with("|||") && code.contains("\n\r\n") {
        return "this text block has no proper end, since Jsonnet allows no empty line with CRLF in one; save it with LF";
    }
    "this string or comment has no proper end"
}

enum Token {
    /// Or a comment.
    Space,
    String,
    Other,
}

/// The first token, and its length.
fn token(code: &str) -> Option<(Token, usize)> {
    let first = code.chars().next()?;
    Some(match first {
        ' ' | '\t' | '\r' | '\n' => (Token::Space, 1),
        _ if first == '#' || code.starts_with("//") => (Token::Space, code.find('\n').unwrap_or(code.len())),
        _ if code.starts_with("/*") => (Token::Space, code[2..].find("*/")? + 4),
        _ if code.starts_with("|||") => (Token::Other, block_length(code)?),
        '"' | '\'' => (Token::String, string_length(code.as_bytes(), false)?),
        '@' if code[1..].starts_with(['"', '\'']) => (Token::String, 1 + string_length(&code.as_bytes()[1..], true)?),
        'a'..='z' | 'A'..='Z' | '_' => {
            (Token::Other, code.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(code.len()))
        }
        _ => (Token::Other, first.len_utf8()),
    })
}

fn string_length(code: &[u8], is_verbatim: bool) -> Option<usize> {
    let quote = *code.first()?;
    let mut at = 1;
    loop {
        match *code.get(at)? {
            b'\\' if !is_verbatim => at += 2,
            byte if byte == quote && is_verbatim && code.get(at + 1) == Some(&quote) => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// A text block ends at the first line that is indented less than its first.
fn block_length(code: &str) -> Option<usize> {
    let rest = code[3..].strip_prefix('-').unwrap_or(&code[3..]);
    let mut rest = rest.trim_start_matches([' ', '\t', '\r']).strip_prefix('\n')?.trim_start_matches('\n');
    let indent = &rest[..rest.len() - rest.trim_start_matches([' ', '\t']).len()];
    if indent.is_empty() {
        return None;
    }
    while rest.starts_with(indent) {
        rest = rest.split_once('\n')?.1.trim_start_matches('\n');
    }
    Some(code.len() - rest.trim_start_matches([' ', '\t']).strip_prefix("|||")?.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn imports_are_found_in_code_and_nowhere_else() {
        let code = "// import 'x'\nlocal important = import /* \" */ 'a'; # import 'x'\n\
            ['import \\'x', @'\\', importstr@\"b\", |||\n  import 'x\n\n  |||\n|||, importbin\n\"c\"]";
        let found: Vec<_> = find(code).unwrap().iter().map(|it| (it.keyword, it.path)).collect();
        assert_eq!(found, [("import", "a"), ("importstr", "b"), ("importbin", "c")]);
        assert!(["import ('a')", "import '\\u002fa'", "'a", "import |||\n a\n|||"].iter().all(|it| find(it).is_err()));
    }

    #[test]
    fn crlf_is_named_where_it_breaks_a_text_block() {
        assert!(find("|||\r\n  a\r\n|||").is_ok());
        assert!(find("|||\r\n  a\r\n\r\n  b\r\n|||").unwrap_err().1.contains("CRLF"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_each_import_is_where_it_is_said_to_be_and_none_hides_a_later_one(
            code in mutated(&[
                "// import 'x'\nlocal a = import /* \" */ 'a'; # import 'x'\n",
                "['import \\'x', @'a''b\\', importstr@\"b\", |||\n  import 'x\n\n|||, importbin\n\"c\"]",
            ]),
        ) {
            let longer = format!("{code}\nimport 'last'");
            match (find(&code), find(&longer)) {
                (Ok(imports), Ok(with_last)) => {
                    prop_assert!(with_last.starts_with(&imports) && with_last.len() == imports.len() + 1);
                    for Import { keyword, path, span } in imports {
                        let written = &code[span];
                        prop_assert!(written.starts_with(keyword) && written[..written.len() - 1].ends_with(path));
                    }
                }
                (Err((at, _)), _) => prop_assert!(code.is_char_boundary(at)),
                (Ok(_), Err((at, _))) => prop_assert_eq!(at, code.len() + 1),
            }
        }
    }
}
