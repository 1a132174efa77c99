//! Bytes to text.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use super::{Error, START, advance};

/// The text of a file without its byte order mark: UTF-8, or UTF-16 if the mark says so.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let (text, encoding, has_errors) = UTF_8.decode(bytes);
    if !has_errors {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    let name = if encoding == UTF_8 { "UTF-8" } else { "UTF-16" };
    Err(Error::new(advance(START, before), format!("invalid {name}; save the file as UTF-8")))
}

/// The same, with U+FFFD in place of what is invalid.
pub(crate) fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}
