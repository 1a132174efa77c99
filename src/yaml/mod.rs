//! YAML and JSON to values and back, as kubectl reads them. `docs/yaml.md` lists the rules and the few differences.
//!
//! A file is decoded (`encoding`) and cut into documents (`split`). Each is parsed (`syntax` or `json`) into a flat
//! `tape`, where the limits are checked before any alias is copied, and then turned into a value (`build`).

mod build;
mod diagnose;
mod dialect;
mod encoding;
mod error;
mod expansion;
mod json;
mod limits;
mod position;
mod scalar;
mod spans;
mod split;
mod stream;
mod syntax;
mod tape;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use build::Document;
pub(crate) use encoding::{decode, decode_lossy};
pub(crate) use error::Error;
pub(crate) use expansion::{Expansion, TOO_EXPANDED};
use limits::check_size;
pub(crate) use limits::{check_limits, check_limits_among};
use position::{START, advance};
pub(crate) use spans::{Spans, Step};
use split::Piece;
pub(crate) use split::document_length;
pub(crate) use stream::stream_scalars;
use tape::{Budget, Tape};
pub(crate) use writer::write;

/// One item for each document that is not empty, so that a broken one does not hide its neighbours.
pub(crate) fn read(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    read_among(bytes, &mut Expansion::default())
}

/// The same for one of many files, whose aliases have one limit together.
pub(crate) fn read_among(bytes: &[u8], expansion: &mut Expansion) -> Vec<Result<Document, Error>> {
    let text = match check_size(bytes).and_then(|()| decode(bytes)) {
        Ok(text) => text,
        Err(error) => return vec![Err(error)],
    };
    let mut budget = Budget::new(text.len(), *expansion);
    let mut documents = Vec::new();
    for piece in split::pieces(&text) {
        let document = piece.and_then(|piece| read_piece(&piece, &mut budget));
        let is_over_limit = document.is_err() && budget.is_spent();
        documents.extend(document.transpose());
        if is_over_limit {
            break;
        }
    }
    *expansion = budget.expansion;
    documents
}

fn read_piece(piece: &Piece, budget: &mut Budget) -> Result<Option<Document>, Error> {
    let document = match *piece {
        Piece::Json { text, start } => build::document(&json::parse(text, start, Tape::new(budget))?),
        Piece::Yaml { text, start } => syntax::document(text, start, budget)
            .map_err(|error| if budget.is_spent() { error } else { diagnose::explain(error, text, start) }),
    }?;
    Ok(document.filter(|document| !document.value.is_null()))
}
