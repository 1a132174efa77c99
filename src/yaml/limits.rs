//! The limits alone, for a file that kustomize, Helm or sops will parse.
//!
//! Those programs accept some YAML that `read` refuses, such as a duplicate key, so syntax is theirs to judge. No value
//! is built here: the parser's events are only counted.

use std::{borrow::Cow, collections::HashMap};

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScanError};

use super::{
    Error, Expansion, START, advance, decode_lossy, dialect, document_length,
    syntax::{locate, options},
    tape::{Budget, MAX_DEPTH, too_deep},
};
use crate::model::Position;

/// Refuses a file that is too large or too deep with its aliases expanded. A document that is not YAML is measured up
/// to its first error, where the other program stops too.
pub(crate) fn check_limits(bytes: &[u8]) -> Result<(), Error> {
    check_limits_among(bytes, &mut Expansion::default())
}

/// The same for one of many files, whose aliases have one limit together.
pub(crate) fn check_limits_among(bytes: &[u8], expansion: &mut Expansion) -> Result<(), Error> {
    check_size(bytes)?;
    let text = decode_lossy(bytes);
    let mut budget = Budget::new(text.len(), *expansion);
    let mut rest = &*text;
    let mut start = START;
    while !rest.is_empty() {
        let (document, after) = rest.split_at(document_length(rest));
        let checked = check_document(document, start, &mut budget);
        *expansion = budget.expansion;
        checked?;
        start = advance(start, document);
        rest = after;
    }
    Ok(())
}

fn check_document(text: &str, start: Position, budget: &mut Budget) -> Result<(), Error> {
    let mut text = Cow::Borrowed(text);
    loop {
        let before = *budget;
        let Some(error) = count(&text, start, budget)? else { return Ok(()) };
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return Err(too_deep(locate(error.marker(), start)));
        }
        // Go's parser reads on past some of our parser's errors, so what follows them must be measured too.
        let Some(edit) = dialect::for_error(&text, &error) else { return Ok(()) };
        if !budget.rewind(before, text.len()) {
            return Ok(());
        }
        text.to_mut().replace_range(edit.range, &edit.text);
    }
}

/// Gives the syntax error that ended the count, if one did.
fn count(text: &str, start: Position, budget: &mut Budget) -> Result<Option<ScanError>, Error> {
    let mut counter = Counter { budget, anchors: HashMap::new(), open: Vec::new() };
    for event in Parser::new_from_str_with_options(text, options()) {
        match event {
            Ok((event, span)) => counter.event(&event, locate(&span.start, start))?,
            Err(error) => return Ok(Some(error)),
        }
    }
    Ok(None)
}

/// What a node comes to with its aliases expanded.
#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    bytes: usize,
    height: usize,
}

struct Counter<'a> {
    budget: &'a mut Budget,
    anchors: HashMap<usize, Size>,
    /// The anchor of each collection that has not ended, and its size so far.
    open: Vec<(usize, Size)>,
}

impl Counter<'_> {
    fn event(&mut self, event: &Event, position: Position) -> Result<(), Error> {
        match event {
            Event::Scalar { value, anchor_id, .. } => {
                let size = Size { nodes: 1, bytes: value.len(), height: 0 };
                self.spend(size, position)?;
                self.finish(*anchor_id, size);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let size = Size { nodes: 1, bytes: 0, height: 1 };
                self.spend(size, position)?;
                self.open.push((*anchor_id, size));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some((anchor_id, size)) = self.open.pop() {
                    self.finish(anchor_id, size);
                }
            }
            Event::Alias { anchor_id, .. } => {
                // An anchor that has not ended contains this alias, which therefore nests without end.
                let size = *self.anchors.get(anchor_id).ok_or_else(|| too_deep(position))?;
                self.spend(size, position)?;
                self.budget.expand(size.nodes, size.bytes, position)?;
                self.finish(0, size);
            }
            _ => {}
        }
        Ok(())
    }

    fn spend(&mut self, size: Size, position: Position) -> Result<(), Error> {
        if self.open.len() + size.height > MAX_DEPTH {
            return Err(too_deep(position));
        }
        self.budget.spend(size.nodes, size.bytes, position)
    }

    /// Adds a whole node to its parent. The parser gives 0 for a node with no anchor.
    fn finish(&mut self, anchor_id: usize, size: Size) {
        if anchor_id != 0 {
            self.anchors.insert(anchor_id, size);
        }
        if let Some((_, parent)) = self.open.last_mut() {
            parent.nodes += size.nodes;
            parent.bytes += size.bytes;
            parent.height = parent.height.max(size.height + 1);
        }
    }
}

const MAX_FILE_BYTES: usize = 32 << 20;

pub(super) fn check_size(bytes: &[u8]) -> Result<(), Error> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Error::new(START, "the file is larger than the limit of 32 MiB; split it"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn doubling(first: &str, levels: usize) -> String {
        let rest: String = (1..levels).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        format!("a0: &a0 {first}\n{rest}")
    }

    #[test]
    fn the_limits_are_those_of_a_file_that_towline_reads_itself() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        for text in [doubling("1", 60), doubling(&"a".repeat(1 << 20), 12), nested(201)] {
            let expected = crate::yaml::read(text.as_bytes()).remove(0).unwrap_err();
            assert_eq!(check_limits(text.as_bytes()).unwrap_err(), expected);
        }
        assert_eq!(check_limits(nested(200).as_bytes()), Ok(()));
        for endless in [nested(100_000), "a: &a [*a]".into()] {
            assert!(check_limits(endless.as_bytes()).unwrap_err().message.contains("200 levels"));
        }
    }

    #[test]
    fn nothing_but_a_limit_is_an_error() {
        for text in [&b"a: 1\na: 2\n"[..], b"a: [", b"{{ if .x }}", b"\xff\x00", b"--- !x a", b"a: *none", b""] {
            assert_eq!(check_limits(text), Ok(()), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn a_bomb_is_found_after_what_only_towline_refuses() {
        for before in ["a: 1\na: 2\n", "a: !!int x\n", "a: \"it\\'s\"\n", "a: [-]\n", "a: [\n---\n", "--- !!map\n"] {
            let error = check_limits(format!("{before}{}", doubling("1", 60)).as_bytes()).unwrap_err();
            assert!(error.message.contains("2 million YAML nodes"), "{before}");
            assert_eq!(error.position.line as usize, before.lines().count() + 20, "{before}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::fuzz::seeded())]

        #[test]
        fn fuzz_a_file_that_can_be_read_is_within_the_limits(text in r##"(a|é|: |- |\n|\n---| |&a |\*a|[\[\]{},"'#\\]){0,24}"##) {
            let checked = check_limits(text.as_bytes());
            prop_assert!(checked.is_ok() || crate::yaml::read(text.as_bytes()).iter().any(Result::is_err));
        }
    }
}
