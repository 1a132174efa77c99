//! Cutting a rendered text into what git gave and what was generated, by comparing it with the probe's.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp};

use crate::model::{decode_base64, encode_base64};

/// Stands in for each character of a random text.
pub(super) const RANDOM: char = '~';
const PEM_START: &str = "-----BEGIN ";
const PEM_END: &str = "-----END ";
/// After this, a diff settles for a coarser answer.
const DIFF_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Literal(String),
    Hole(Hole),
    /// Text in base64.
    Encoded(Vec<Segment>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hole {
    /// What the real render has here.
    pub fresh: String,
    pub stand_in: String,
}

pub(super) fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == RANDOM || "_+/".contains(letter)
}

/// The length of the PEM block that the text starts with.
pub(super) fn pem_length(text: &str) -> Option<usize> {
    let end = text.strip_prefix(PEM_START).and_then(|_| text.find(PEM_END))? + PEM_END.len();
    Some(end + text[end..].find("-----")? + "-----".len())
}

/// Words with any base64 padding, PEM blocks, and single other characters.
pub(super) fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut may_have_pem = true;
    while let Some(first) = text.chars().next() {
        let mut pem = None;
        if may_have_pem && text.starts_with(PEM_START) {
            pem = pem_length(text);
            // After a block with no end, no later one has an end either.
            may_have_pem = pem.is_some();
        }
        let mut length = pem.unwrap_or(first.len_utf8());
        if is_word(first) {
            length = text.find(|letter| !is_word(letter)).unwrap_or(text.len());
            let padded = text[length..].trim_start_matches('=');
            if !padded.starts_with(is_word) {
                length = text.len() - padded.len();
            }
        }
        tokens.push(&text[..length]);
        text = &text[length..];
    }
    tokens
}

/// Each run of tokens that the two share, or in which they differ. Two runs that differ are never neighbours.
pub(super) fn align<'a>(left: &'a [&'a str], right: &'a [&'a str]) -> Vec<(&'a [&'a str], &'a [&'a str])> {
    let deadline = Some(Instant::now() + DIFF_TIME);
    let mut runs: Vec<(std::ops::Range<usize>, std::ops::Range<usize>, bool)> = Vec::new();
    let mut left_at = 0;
    let mut right_at = 0;
    for op in similar::capture_diff_slices_deadline(Algorithm::Myers, left, right, deadline) {
        let left_end = left_at + op.old_range().len();
        let right_end = right_at + op.new_range().len();
        let is_equal = matches!(op, DiffOp::Equal { .. });
        match runs.last_mut() {
            Some((left, right, was_equal)) if *was_equal == is_equal => {
                left.end = left_end;
                right.end = right_end;
            }
            _ => runs.push((left_at..left_end, right_at..right_end, is_equal)),
        }
        left_at = left_end;
        right_at = right_end;
    }
    runs.into_iter().map(|(left_range, right_range, _)| (&left[left_range], &right[right_range])).collect()
}

/// The text that this is the base64 of. A random word may decode too, but hardly to text.
pub(super) fn decode_text(encoded: &str) -> Option<String> {
    let text = String::from_utf8(decode_base64(encoded)?).ok()?;
    let is_text = !text.contains(|letter: char| letter.is_control() && !"\t\r\n\u{7f}".contains(letter));
    (is_text && !text.is_empty() && encode_base64(&text) == encoded).then_some(text)
}

pub(super) fn split(fresh: &str, stand_in: &str) -> Vec<Segment> {
    if let Some(encoded) = encoded(fresh, stand_in) {
        return vec![encoded];
    }
    if let Some(segments) = around_random(fresh, stand_in) {
        return segments;
    }
    let fresh_tokens = tokens(fresh);
    let stand_in_tokens = tokens(stand_in);
    let mut runs: Vec<(String, String)> = Vec::new();
    for (fresh, stand_in) in align(&fresh_tokens, &stand_in_tokens) {
        runs.push((fresh.concat(), stand_in.concat()));
    }
    // Only the random text's own punctuation, matched with what is around it, leaves one side empty.
    if runs.iter().any(|(fresh, stand_in)| fresh.is_empty() || stand_in.is_empty()) {
        runs = around_differences(&fresh_tokens, &stand_in_tokens);
    }
    let mut segments = Vec::new();
    for (fresh, stand_in) in runs {
        if fresh == stand_in {
            push_literal(&mut segments, &fresh);
        } else if let Some(encoded) = encoded(&fresh, &stand_in) {
            segments.push(encoded);
        } else if let Some(parts) = around_random(&fresh, &stand_in) {
            for part in parts {
                match part {
                    Segment::Literal(text) => push_literal(&mut segments, &text),
                    hole => segments.push(hole),
                }
            }
        } else {
            let (before, hole, after) = trim(&fresh, &stand_in);
            push_literal(&mut segments, before);
            segments.push(Segment::Hole(hole));
            push_literal(&mut segments, after);
        }
    }
    segments
}

fn encoded(fresh: &str, stand_in: &str) -> Option<Segment> {
    if fresh == stand_in {
        return None;
    }
    Some(Segment::Encoded(split(&decode_text(fresh)?, &decode_text(stand_in)?)))
}

/// `None` unless the two differ only where the stand-in has random texts.
fn around_random(mut fresh: &str, mut stand_in: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    while let Some(start) = stand_in.find(RANDOM) {
        let (literal, rest) = stand_in.split_at(start);
        fresh = fresh.strip_prefix(literal)?;
        push_literal(&mut segments, literal);
        stand_in = rest.trim_start_matches(RANDOM);
        let marks = &rest[..rest.len() - stand_in.len()];
        let end = match stand_in.split_once(RANDOM) {
            // Quoting may make a value longer than its stand-in.
            Some((next, _)) => marks.len() + fresh.get(marks.len()..)?.find(next)?,
            None => fresh.strip_suffix(stand_in)?.len(),
        };
        match &fresh[..end] {
            "" => return None,
            value if value == marks => push_literal(&mut segments, value),
            value => segments.push(Segment::Hole(Hole { fresh: value.into(), stand_in: marks.into() })),
        }
        fresh = &fresh[end..];
    }
    push_literal(&mut segments, fresh);
    (fresh == stand_in).then_some(segments)
}

/// The common start, all up to the last difference, and the common end.
fn around_differences(left: &[&str], right: &[&str]) -> Vec<(String, String)> {
    let start = left.iter().zip(right).take_while(|(a, b)| a == b).count();
    let end = left[start..].iter().rev().zip(right[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let middle = |tokens: &[&str]| tokens[start..tokens.len() - end].concat();
    let before = left[..start].concat();
    let after = left[left.len() - end..].concat();
    vec![(before.clone(), before), (middle(left), middle(right)), (after.clone(), after)]
}

fn push_literal(segments: &mut Vec<Segment>, text: &str) {
    match segments.last_mut() {
        _ if text.is_empty() => {}
        Some(Segment::Literal(last)) => *last += text,
        _ => segments.push(Segment::Literal(text.into())),
    }
}

/// Takes what git gave off a word such as `p_salted_…_`. A hash has no marks to show where it starts, and stays whole.
fn trim<'a>(fresh: &'a str, stand_in: &str) -> (&'a str, Hole, &'a str) {
    let (start, end) = match (stand_in.find(['_', RANDOM]), stand_in.rfind(['_', RANDOM])) {
        (Some(first), Some(last)) => (&stand_in[..first], &stand_in[last + 1..]),
        _ => ("", ""),
    };
    match fresh.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) {
        Some(core) if !core.is_empty() => {
            let hole = Hole { fresh: core.into(), stand_in: stand_in[start.len()..stand_in.len() - end.len()].into() };
            (&fresh[..start.len()], hole, &fresh[fresh.len() - end.len()..])
        }
        _ => ("", Hole { fresh: fresh.into(), stand_in: stand_in.into() }, ""),
    }
}

/// In their order in the text.
pub(super) fn holes(segments: &[Segment]) -> Vec<&Hole> {
    let mut found = Vec::new();
    for segment in segments {
        match segment {
            Segment::Literal(_) => {}
            Segment::Hole(hole) => found.push(hole),
            Segment::Encoded(inner) => found.extend(holes(inner)),
        }
    }
    found
}

/// The text with one of `values` in each hole.
pub(super) fn fill<'a>(segments: &[Segment], values: &mut impl Iterator<Item = &'a String>) -> String {
    let mut text = String::new();
    for segment in segments {
        match segment {
            Segment::Literal(literal) => text += literal,
            Segment::Hole(hole) => {
                text += &values.next().map_or(hole.fresh.clone(), |value| laid_out_like(value, &hole.fresh))
            }
            Segment::Encoded(inner) => text += &encode_base64(fill(inner, values)),
        }
    }
    text
}

/// What stands between the lines of a PEM block: a line break with any indentation, or an escaped one.
fn line_separator(value: &str) -> Option<&str> {
    pem_length(value).filter(|length| *length == value.len())?;
    let body = value[PEM_START.len()..].split_once("-----")?.1;
    let first_line = body.trim_start_matches("\\n").trim_start();
    Some(&body[..body.len() - first_line.len()]).filter(|separator| !separator.is_empty())
}

/// One form for a value, however a place lays it out.
pub(super) fn canonical(value: &str) -> String {
    line_separator(value).map_or(value.into(), |separator| value.replace(separator, "\n"))
}

fn laid_out_like(value: &str, fresh: &str) -> String {
    line_separator(fresh).map_or(value.into(), |separator| value.replace('\n', separator))
}
