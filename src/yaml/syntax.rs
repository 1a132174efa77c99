//! One YAML document to a tape, and on to a value.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_saphyr::granit_parser::{
    ErrorKind, Event, Marker, Options, Parser, ScalarStyle, ScanError, Span, StructureStyle,
};

use super::dialect::{self, Edit};
use super::error::ErrorCategory;
use super::scalar::{self, Scalar};
use super::tape::{self, Budget, Extent, Node, NodeKind, Tape};
use super::{Document, Error, advance, build};
use crate::model::Position;

const AFTER_THE_END: &str = "the document has ended before this line, and kubectl would drop the rest in silence; \
    check the indentation, or start a new document with `---`";

/// The text as kubectl's parser gets it: printable, with YAML 1.1's line breaks, and ending in one.
fn normalize(text: &str, start: Position) -> Result<Cow<'_, str>, Error> {
    let mut text = Cow::Borrowed(text.strip_prefix('\u{FEFF}').unwrap_or(text));
    if !text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\r' | b'\t')) {
        if let Some((at, character)) = text.char_indices().find(|&(at, character)| !allowed(&text, at, character)) {
            let code = u32::from(character);
            let message = format!("an unprintable character; remove it, or write \\u{code:04X} in double quotes");
            return Err(Error::new(advance(start, &text[..at]), message));
        }
        if text.contains('\u{85}') {
            text = text.replace('\u{85}', "\n").into();
        }
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    Ok(text)
}

fn allowed(text: &str, at: usize, character: char) -> bool {
    match character {
        '\t' | '\n' | '\r' | '\u{85}' => true,
        // kubectl keeps these separators but takes the blanks after them for indentation.
        '\u{2028}' | '\u{2029}' => {
            !text[..at].ends_with([' ', '\t']) && !text[at + character.len_utf8()..].starts_with(char::is_whitespace)
        }
        '\u{FFFE}' | '\u{FFFF}' => false,
        _ => !character.is_control(),
    }
}

/// Why parsing ended early, and the respelling that would let it go on.
struct Stop(Error, Option<Edit>);

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
}

pub(super) fn document(text: &str, start: Position, budget: &mut Budget) -> Result<Option<Document>, Error> {
    let mut text = normalize(text, start)?;
    loop {
        let before = *budget;
        let tape = Tape::new(budget);
        let reader = Reader { text: &text, start, tape, anchors: HashMap::new(), open: Vec::new(), ended: false };
        match reader.read() {
            Ok(nodes) => return build::document(&nodes),
            Err(Stop(_, Some(edit))) if budget.rewind(before, text.len()) => {
                text.to_mut().replace_range(edit.range, &edit.text);
            }
            Err(Stop(error, _)) => return Err(error),
        }
    }
}

struct Reader<'a, 'b> {
    text: &'a str,
    start: Position,
    tape: Tape<'a, 'b>,
    anchors: HashMap<usize, Extent>,
    /// The anchor and the style of each collection that has not ended.
    open: Vec<(usize, StructureStyle)>,
    ended: bool,
}

impl<'a> Reader<'a, '_> {
    fn read(mut self) -> Result<Vec<Node<'a>>, Stop> {
        for event in Parser::new_from_str_with_options(self.text, options()) {
            let (event, span) = event.map_err(|error| {
                Stop(syntax_error(&error, self.start, self.ended), dialect::for_error(self.text, &error))
            })?;
            self.check_dialect(&event, &span)?;
            self.event(event, locate(&span.start, self.start))?;
        }
        Ok(self.tape.finish())
    }

    fn check_dialect(&self, event: &Event, span: &Span) -> Result<(), Stop> {
        let Some((_, StructureStyle::Flow)) = self.open.last() else { return Ok(()) };
        let Some((value, ScalarStyle::Plain { .. })) = event.scalar() else { return Ok(()) };
        let ambiguous =
            |edit| Err(Stop(Error::new(locate(&span.start, self.start), "the value is ambiguous; quote it"), edit));
        match (span.start.byte_offset(), span.end.byte_offset()) {
            // In `[!a, b]`, kubectl takes the comma for part of the tag.
            _ if value.is_empty() && event.tag().is_some() => ambiguous(None),
            (Some(from), Some(to)) if !value.is_empty() => {
                dialect::for_flow_scalar(self.text, from..to).map_or(Ok(()), |edit| ambiguous(Some(edit)))
            }
            _ => Ok(()),
        }
    }

    fn event(&mut self, event: Event<'a>, position: Position) -> Result<(), Error> {
        match event {
            Event::DocumentStart { .. } if self.ended => return Err(Error::new(position, AFTER_THE_END)),
            Event::DocumentEnd { .. } => self.ended = true,
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let scalar = match tag {
                    Some(tag) => scalar::tagged(value, &format!("{}{}", tag.handle(), tag.suffix()))
                        .map_err(|message| Error::new(position, message))?,
                    None if matches!(style, ScalarStyle::Plain { .. }) => scalar::plain(value),
                    None => Scalar::Text(value),
                };
                let extent = self.tape.scalar(scalar, position)?;
                self.anchor(anchor_id, extent);
            }
            Event::SequenceStart { anchor_id, style, .. } | Event::MappingStart { anchor_id, style, .. } => {
                let is_sequence = matches!(event, Event::SequenceStart { .. });
                self.tape.open(if is_sequence { NodeKind::Sequence } else { NodeKind::Mapping }, position)?;
                self.open.push((anchor_id, style));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some(((anchor_id, _), extent)) = self.open.pop().zip(self.tape.close()) {
                    self.anchor(anchor_id, extent);
                }
            }
            // kubectl would end the name early, and take the rest for the value.
            Event::Anchor { name, .. } if !name.chars().all(dialect::is_anchor_character) => {
                return Err(Error::new(position, "an anchor's name may hold only letters, digits, `-` and `_`"));
            }
            Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id) {
                Some(&target) => self.tape.alias(target, position)?,
                None => return Err(Error::new(position, "an alias refers to the anchor that contains it")),
            },
            _ => {}
        }
        Ok(())
    }

    fn anchor(&mut self, id: usize, extent: Extent) {
        if id != 0 {
            self.anchors.insert(id, extent);
        }
    }
}

pub(super) fn options() -> Options {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.bom_inside_document_as_content = true;
    options.emit_anchor_events = true;
    options.block_scalar_indent_at_least_one = true;
    options
}

pub(super) fn locate(marker: &Marker, start: Position) -> Position {
    let lines = marker.line().saturating_sub(1) as u32;
    Position { line: start.line + lines, column: marker.col() as u32 + if lines == 0 { start.column } else { 1 } }
}

fn syntax_error(error: &ScanError, start: Position, ended: bool) -> Error {
    let position = locate(error.marker(), start);
    let message = match error.kind() {
        _ if ended => AFTER_THE_END.into(),
        ErrorKind::RecursionLimitExceeded => return tape::too_deep(position),
        // The parser's own message would quote the character.
        ErrorKind::UnexpectedCharacter { .. } => "a value cannot start with this character; put it in quotes".into(),
        ErrorKind::UnknownAnchor => "an alias has no anchor in this document; if `*` starts a string, quote it".into(),
        kind @ ErrorKind::TabInPlainScalar => {
            return Error::new(position, format!("invalid YAML: {kind}"))
                .with_category(ErrorCategory::TabInPlainScalar);
        }
        kind => format!("invalid YAML: {kind}"),
    };
    Error::new(position, message)
}
