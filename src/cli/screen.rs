//! What a stream can show. A pipe or a file gets plain lines that are never wrapped.

use console::{Color, Style, Term, measure_text_width};

use super::sanitize::sanitize;
use crate::record::State;

/// However deep the indent or narrow the terminal, a line holds this much text.
const NARROWEST: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Screen {
    /// `None` if it is no terminal.
    pub width: Option<usize>,
    pub has_colour: bool,
    /// Whether a line can be drawn over.
    pub has_cursor: bool,
}

impl Screen {
    pub fn stdout() -> Self {
        Self::of(&Term::stdout())
    }

    pub fn stderr() -> Self {
        Self::of(&Term::stderr())
    }

    fn of(term: &Term) -> Self {
        let has_cursor = term.is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        let has_colour = has_cursor && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { width: term.is_term().then(|| term.size().1.into()), has_colour, has_cursor }
    }

    /// The only way for an escape sequence to reach the output: any in `text` are taken out.
    pub fn paint(self, style: Style, text: &str) -> String {
        style.force_styling(self.has_colour && !text.is_empty()).apply_to(sanitize(text)).to_string()
    }

    pub fn bold(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn tint(self, state: State, text: &str) -> String {
        let colour = match state {
            State::Ready => Color::Green,
            State::Progressing => Color::Cyan,
            State::Paused | State::Removed => Color::Yellow,
            State::Failed => Color::Red,
        };
        self.paint(Style::new().fg(colour), text)
    }

    /// Wraps between words only, so that a path or a URL can still be copied.
    pub fn indented(self, text: &str, depth: usize) -> String {
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(depth).max(NARROWEST));
        let wrap = |line: &str| {
            let hanging = format!("{}  ", &line[..line.len() - line.trim_start().len()]);
            let options = textwrap::Options::new(room).break_words(false).subsequent_indent(&hanging);
            let parts = textwrap::wrap(line, options.word_splitter(textwrap::WordSplitter::NoHyphenation));
            parts.iter().map(|part| format!("{:depth$}{part}\n", "")).collect::<String>()
        };
        sanitize(text).lines().map(wrap).collect()
    }
}

/// One line a row, with the columns aligned. The cells are already sanitized, and may be painted.
pub(super) fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    let padded = |(cell, width): (&String, usize)| format!("{cell}{:1$}", "", width + 2 - measure_text_width(cell));
    rows.iter().map(|row| row.iter().zip(widths).map(padded).collect::<String>().trim_end().into()).collect()
}
