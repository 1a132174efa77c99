//! Where each part of a document stands in its file.

use std::ops::Range;

use crate::model::Position;

/// One step of a path into a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// Positions and keys, but no values. It is flat, because it is built for every document and read only for an error.
#[derive(Clone, Debug)]
pub(crate) struct Spans {
    /// Each entry is followed by those inside it. The first is the document.
    entries: Vec<SpanEntry>,
    names: String,
}

#[derive(Clone, Debug)]
struct SpanEntry {
    name: Range<u32>,
    key: Position,
    value: Position,
    end: u32,
    is_list: bool,
}

impl Spans {
    /// For a value that is not in a file as it stands. Every part of it is put down to one position.
    pub fn at(position: Position) -> Self {
        let mut spans = Self::with_capacity(1);
        let document = spans.open("", position, position);
        spans.close(document, false);
        spans
    }

    /// The position of the value at `path`, or of its nearest ancestor that exists. `from` is 0 for the document, or
    /// one of `items`.
    pub fn value(&self, from: usize, path: &[Step]) -> Position {
        let (Ok(at) | Err(at)) = self.find(from, path);
        self.entries[at].value
    }

    /// The position of the last step's key, with the same fallback.
    pub fn key(&self, from: usize, path: &[Step]) -> Position {
        self.find(from, path).map_or_else(|ancestor| self.entries[ancestor].value, |at| self.entries[at].key)
    }

    /// Where each item of a list starts. To find each by its index would cost the square of their number.
    pub fn items(&self, from: usize, path: &[Step]) -> impl Iterator<Item = usize> {
        self.find(from, path).into_iter().flat_map(|list| self.children(list))
    }

    fn find(&self, from: usize, path: &[Step]) -> Result<usize, usize> {
        path.iter().try_fold(from, |at, step| self.child(at, step).ok_or(at))
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let inside = move |index: u32| (index < self.entries[parent].end).then_some(index as usize);
        std::iter::successors(inside(parent as u32 + 1), move |&child| inside(self.entries[child].end))
    }

    fn child(&self, parent: usize, step: &Step) -> Option<usize> {
        let mut children = self.children(parent);
        match (step, self.entries[parent].is_list) {
            (Step::Index(index), true) => children.nth(*index),
            // A merge can bring a key a second time, and the last one is in force.
            (Step::Key(key), false) => children.filter(|&child| self.name(child) == key).last(),
            _ => None,
        }
    }

    fn name(&self, index: usize) -> &str {
        let Range { start, end } = self.entries[index].name;
        &self.names[start as usize..end as usize]
    }

    pub(super) fn with_capacity(entries: usize) -> Self {
        Self { entries: Vec::with_capacity(entries), names: String::new() }
    }

    pub(super) fn open(&mut self, name: &str, key: Position, value: Position) -> usize {
        let start = self.names.len() as u32;
        self.names.push_str(name);
        self.entries.push(SpanEntry { name: start..self.names.len() as u32, key, value, end: 0, is_list: false });
        self.entries.len() - 1
    }

    pub(super) fn close(&mut self, index: usize, is_list: bool) {
        self.entries[index].end = self.entries.len() as u32;
        self.entries[index].is_list = is_list;
    }
}
