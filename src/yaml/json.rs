//! One JSON value to a tape. serde_json has checked its form, but gives no positions and lets duplicate keys pass.

use std::borrow::Cow;

use super::scalar::Scalar;
use super::tape::{Node, NodeKind, Tape};
use super::{Error, advance};
use crate::model::Position;

pub(super) fn parse<'a>(mut text: &'a str, mut at: Position, mut tape: Tape<'a, '_>) -> Result<Vec<Node<'a>>, Error> {
    while !text.is_empty() {
        let (token, rest) = text.split_at(token_length(text.as_bytes()));
        match token.as_bytes()[0] {
            b'{' => tape.open(NodeKind::Mapping, at)?,
            b'[' => tape.open(NodeKind::Sequence, at)?,
            b'}' | b']' => {
                tape.close();
            }
            byte if is_filler(byte) => {}
            _ => {
                tape.scalar(scalar(token).ok_or_else(|| Error::new(at, "the number is too large"))?, at)?;
            }
        }
        text = rest;
        at = advance(at, token);
    }
    Ok(tape.finish())
}

fn is_filler(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b':')
}

fn token_length(bytes: &[u8]) -> usize {
    match bytes[0] {
        b'{' | b'[' | b'}' | b']' => 1,
        b'"' => {
            let mut at = 1;
            while bytes[at] != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at + 1
        }
        byte if is_filler(byte) => bytes.iter().take_while(|&&byte| is_filler(byte)).count(),
        _ => bytes.iter().take_while(|&&byte| !is_filler(byte) && byte != b'}' && byte != b']').count(),
    }
}

fn scalar(token: &str) -> Option<Scalar<'_>> {
    Some(match token {
        "null" => Scalar::Null,
        "true" => Scalar::Bool(true),
        "false" => Scalar::Bool(false),
        _ if token.starts_with('"') => Scalar::Text(unescape(&token[1..token.len() - 1])),
        _ => match token.parse() {
            Ok(integer) => Scalar::Integer(integer),
            Err(_) => Scalar::Float(token.parse().ok().filter(|float: &f64| float.is_finite())?),
        },
    })
}

/// Half a surrogate pair becomes U+FFFD, as in Go, where serde_json would refuse it.
fn unescape(mut text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    while let Some(at) = text.find('\\') {
        out.push_str(&text[..at]);
        text = &text[at..];
        let units = std::iter::from_fn(|| {
            let (unit, rest) = escape(text.strip_prefix('\\')?);
            text = rest;
            Some(unit)
        });
        out.extend(char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }
    (out + text).into()
}

fn escape(text: &str) -> (u16, &str) {
    let unit = match text.as_bytes()[0] {
        b'u' => return (u16::from_str_radix(&text[1..5], 16).unwrap_or(0xFFFD), &text[5..]),
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other => other,
    };
    (unit.into(), &text[1..])
}
