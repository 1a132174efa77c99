//! The scalars of a document that is too large to hold, such as a chart repository's index.

use std::{
    collections::HashMap,
    io::{self, Read},
    iter,
};

use serde_saphyr::granit_parser::{Event, Parser};

use super::{Step, syntax};

/// The bytes of anchored scalars that are kept for their aliases.
const MOST_ANCHORED: usize = 4 << 20;
const CHUNK: u64 = 16 << 10;

/// Gives `visit` each scalar value of the first document as text, with the steps that lead to it. An alias of a
/// collection is passed over.
pub(crate) fn stream_scalars(
    input: impl Read,
    visit: impl FnMut(&[Step], &str) -> Result<(), String>,
) -> Result<(), String> {
    let mut failure = None;
    let walked = walk(characters(input, &mut failure), visit);
    match failure {
        Some(error) => Err(format!("cannot be read: {error}")),
        None => walked,
    }
}

/// It ends early at a failure, which it leaves in `failure`.
fn characters(mut input: impl Read, failure: &mut Option<io::Error>) -> impl Iterator<Item = char> {
    let mut bytes = Vec::new();
    let chunks = iter::from_fn(move || {
        match input.by_ref().take(CHUNK).read_to_end(&mut bytes) {
            Ok(0) => return None,
            Ok(_) => {}
            Err(error) => {
                *failure = Some(error);
                return None;
            }
        }
        // The rest of a character may be in the next chunk.
        let whole = match str::from_utf8(&bytes) {
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            _ => bytes.len(),
        };
        let chunk: Vec<char> = String::from_utf8_lossy(&bytes[..whole]).chars().collect();
        bytes.drain(..whole);
        Some(chunk)
    });
    chunks.fuse().flatten()
}

fn walk(
    characters: impl Iterator<Item = char>,
    mut visit: impl FnMut(&[Step], &str) -> Result<(), String>,
) -> Result<(), String> {
    let mut route = Route::default();
    let mut anchors = HashMap::new();
    let mut anchored = 0;
    for event in Parser::new_from_iter_with_options(characters, syntax::options()) {
        // The parser's own message may quote the text.
        let (event, _) = event.map_err(|error| format!("is not valid YAML (line {})", error.marker().line()))?;
        match event {
            Event::Scalar { value, anchor_id, .. } => {
                route.scalar(&value, &mut visit)?;
                if anchor_id != 0 {
                    anchored += value.len() + size_of::<(usize, String)>();
                    if anchored > MOST_ANCHORED {
                        return Err("has over 4 MiB of anchored values".into());
                    }
                    anchors.insert(anchor_id, value.into_owned());
                }
            }
            Event::Alias { anchor_id, .. } => match anchors.get(&anchor_id) {
                Some(value) => route.scalar(value, &mut visit)?,
                None => route.advance(""),
            },
            Event::MappingStart { .. } => route.open(Step::Key(String::new())),
            Event::SequenceStart { .. } => route.open(Step::Index(0)),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => route.close(),
            Event::DocumentEnd { .. } => break,
            _ => {}
        }
    }
    Ok(())
}

/// Where the next node is.
#[derive(Default)]
struct Route {
    steps: Vec<Step>,
    /// For each step, whether its collection's next node is a key.
    awaits_key: Vec<bool>,
}

impl Route {
    fn scalar(
        &mut self,
        text: &str,
        visit: &mut impl FnMut(&[Step], &str) -> Result<(), String>,
    ) -> Result<(), String> {
        if !self.awaits_key.contains(&true) {
            visit(&self.steps, text)?;
        }
        self.advance(text);
        Ok(())
    }

    fn open(&mut self, first: Step) {
        self.awaits_key.push(matches!(first, Step::Key(_)));
        self.steps.push(first);
    }

    fn close(&mut self) {
        self.awaits_key.pop();
        self.steps.pop();
        self.advance("");
    }

    /// After a node, whose text this is.
    fn advance(&mut self, text: &str) {
        match (self.steps.last_mut(), self.awaits_key.last_mut()) {
            (Some(Step::Index(index)), _) => *index += 1,
            (Some(Step::Key(key)), Some(awaits_key)) => {
                if *awaits_key {
                    text.clone_into(key);
                }
                *awaits_key = !*awaits_key;
            }
            _ => {}
        }
    }
}
