//! YAML and JSON to values and back, as kubectl reads them. `docs/yaml.md` lists the rules and the few differences.
//!
//! A file is decoded (`encoding`) and cut into documents (`split`). Each is parsed (`syntax` or `json`) into a flat
//! `tape`, where the limits are checked before any alias is copied, and then turned into a value (`build`).

mod build;
mod diagnose;
mod dialect;
mod encoding;
mod json;
mod limits;
mod scalar;
mod spans;
mod split;
mod syntax;
mod tape;
#[cfg(test)]
mod tests;
mod writer;

use serde_json::Value;

use crate::model::Position;
pub(crate) use encoding::decode;
pub(crate) use limits::check_limits;
pub(crate) use spans::{Spans, Step};
use split::Piece;
use tape::{Budget, Tape};
pub(crate) use writer::write;

const MAX_FILE_BYTES: usize = 32 << 20;
const START: Position = Position { line: 1, column: 1 };

/// Why a document cannot be read. The message never quotes a value, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}:{}: {message}", position.line, position.column)]
pub(crate) struct Error {
    pub position: Position,
    pub message: String,
}

impl Error {
    fn new(position: Position, message: impl Into<String>) -> Self {
        Self { position, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub value: Value,
    pub spans: Spans,
}

/// One item for each document that is not empty, so that a broken one does not hide its neighbours.
pub(crate) fn read(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    let text = match check_size(bytes).and_then(|()| decode(bytes)) {
        Ok(text) => text,
        Err(error) => return vec![Err(error)],
    };
    let mut budget = Budget::default();
    let mut documents = Vec::new();
    for piece in split::pieces(&text) {
        documents.extend(piece.and_then(|piece| read_piece(&piece, &mut budget)).transpose());
        if budget.is_spent() {
            break;
        }
    }
    documents
}

fn check_size(bytes: &[u8]) -> Result<(), Error> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Error::new(START, "the file is larger than the limit of 32 MiB; split it"));
    }
    Ok(())
}

fn read_piece(piece: &Piece, budget: &mut Budget) -> Result<Option<Document>, Error> {
    let document = match *piece {
        Piece::Json { text, start } => build::document(&json::parse(text, start, Tape::new(budget))?),
        Piece::Yaml { text, start } => syntax::document(text, start, budget)
            .map_err(|error| if budget.is_spent() { error } else { diagnose::cause(error, text, start) }),
    }?;
    Ok(document.filter(|document| !document.value.is_null()))
}

/// Where one stands after `text`, having begun at `start`.
fn advance(start: Position, text: &str) -> Position {
    match text.rsplit_once('\n') {
        None => Position { line: start.line, column: start.column + text.chars().count() as u32 },
        Some((before, last)) => Position {
            line: start.line + 1 + before.bytes().filter(|&byte| byte == b'\n').count() as u32,
            column: 1 + last.chars().count() as u32,
        },
    }
}
