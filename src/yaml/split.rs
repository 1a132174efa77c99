//! Cuts a file into documents. kubectl does this by lines, before any YAML parser sees the text.

use serde::de::IgnoredAny;

use super::{Error, START, advance};
use crate::model::Position;

/// How far kubectl looks for the `{` that suggests JSON.
const JSON_LOOKAHEAD: usize = 4096;

pub(super) enum Piece<'a> {
    /// One value, known to be well formed.
    Json {
        text: &'a str,
        start: Position,
    },
    Yaml {
        text: &'a str,
        start: Position,
    },
}

pub(super) fn pieces(text: &str) -> impl Iterator<Item = Result<Piece<'_>, Error>> {
    let body = text.trim_start();
    let is_json = body.starts_with('{') && text.len() - body.len() < JSON_LOOKAHEAD;
    Pieces { rest: text, at: START, json_values: is_json.then_some(0) }
}

struct Pieces<'a> {
    rest: &'a str,
    at: Position,
    /// How many values have been read, for as long as the file may be a JSON stream.
    json_values: Option<usize>,
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Result<Piece<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        match self.json_values {
            Some(count) => self.json(count),
            None => Some(self.yaml()),
        }
    }
}

impl<'a> Pieces<'a> {
    fn take(&mut self, length: usize) -> (&'a str, Position) {
        let text = &self.rest[..length];
        let start = self.at;
        self.rest = &self.rest[length..];
        self.at = advance(start, text);
        (text, start)
    }

    fn json(&mut self, count: usize) -> Option<Result<Piece<'a>, Error>> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<IgnoredAny>();
        match values.next()? {
            Ok(_) => {
                self.json_values = Some(count + 1);
                let (text, start) = self.take(values.byte_offset());
                Some(Ok(Piece::Json { text, start }))
            }
            Err(error) if count > 1 => Some(Err(self.give_up(&error))),
            // Flow-style YAML starts with `{` too, and one JSON value may be followed by `---`.
            Err(_) => {
                self.json_values = None;
                self.take(self.rest.len() - self.rest.trim_start_matches([' ', '\t', '\r']).len());
                self.next()
            }
        }
    }

    fn give_up(&mut self, error: &serde_json::Error) -> Error {
        let lines: usize = self.rest.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        self.take(self.rest.floor_char_boundary(lines + error.column().saturating_sub(1)));
        self.rest = "";
        let text = error.to_string();
        Error::new(self.at, format!("invalid JSON: {}", text.split(" at line ").next().unwrap_or(&text)))
    }

    fn yaml(&mut self) -> Result<Piece<'a>, Error> {
        let (text, start) = self.take(document_length(self.rest));
        let Some(after) = text.strip_prefix("---") else { return Ok(Piece::Yaml { text, start }) };
        let (trailer, text) = after.split_once('\n').unwrap_or((after, ""));
        if !trailer.trim().is_empty() && !trailer.trim().starts_with('#') {
            return Err(Error::new(start, "only a comment may follow `---`; move the rest to the next line"));
        }
        Ok(Piece::Yaml { text, start: Position { line: start.line + 1, column: 1 } })
    }
}

/// The first YAML document runs from its separator, if it has one, to the next line that starts with `---`.
pub(crate) fn document_length(text: &str) -> usize {
    text.find("\n---").map_or(text.len(), |at| at + 1)
}
