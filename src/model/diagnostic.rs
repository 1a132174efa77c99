//! What is wrong with an input, and where.

use std::fmt;

/// A place in a file. Both numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub line: u32,
    pub column: u32,
}

/// A mistake in a file that a person can correct.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Diagnostic {
    pub path: String,
    pub position: Option<Position>,
    pub message: String,
}

impl Diagnostic {
    pub fn at(path: impl Into<String>, position: Position, message: impl Into<String>) -> Self {
        Self { path: path.into(), position: Some(position), message: message.into() }
    }

    pub fn in_file(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), position: None, message: message.into() }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some(Position { line, column }) => write!(f, "{}:{line}:{column}: {}", self.path, self.message),
            None => write!(f, "{}: {}", self.path, self.message),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// An error and its causes on one line, leaving out a cause that the text already quotes.
pub(crate) fn explain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// The first few diagnostics, one a line: a record's size must not grow with their number.
pub(crate) fn summarise(diagnostics: &[Diagnostic]) -> String {
    const SHOWN: usize = 5;
    let mut lines: Vec<_> = diagnostics.iter().take(SHOWN).map(Diagnostic::to_string).collect();
    if diagnostics.len() > SHOWN {
        lines.push(format!("and {} more; `towline validate` lists them all", diagnostics.len() - SHOWN));
    }
    lines.join("\n")
}
