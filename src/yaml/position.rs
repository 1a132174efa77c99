//! Counting lines and columns.

use crate::model::Position;

pub(super) const START: Position = Position { line: 1, column: 1 };

/// The position after `text`, having begun at `start`.
pub(super) fn advance(start: Position, text: &str) -> Position {
    match text.rsplit_once('\n') {
        None => Position { line: start.line, column: start.column + text.chars().count() as u32 },
        Some((before, last)) => Position {
            line: start.line + 1 + before.bytes().filter(|&byte| byte == b'\n').count() as u32,
            column: 1 + last.chars().count() as u32,
        },
    }
}
