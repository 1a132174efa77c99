//! Making text from a repository or a cluster safe to print.

/// Whether `c` is a control character, or one that reorders the text around it.
pub(crate) fn is_terminal_control(c: char) -> bool {
    (c.is_control() && c != '\n') || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Replaces control characters with spaces, so that the text cannot control the terminal.
pub(crate) fn sanitize(text: &str) -> String {
    text.replace(is_terminal_control, " ")
}

pub(crate) fn one_line(text: &str) -> String {
    sanitize(text).replace('\n', " ")
}
