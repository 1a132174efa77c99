//! A parsed document as a flat list of nodes. An alias is only an index here, so what it would expand to is measured,
//! and refused, before anything is copied.

use super::Error;
use super::expansion::{Expansion, TOO_EXPANDED};
use super::scalar::Scalar;
use crate::model::Position;

pub(super) const MAX_DEPTH: usize = 200;
const MAX_NODES: usize = 2_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_REPARSED_BYTES: usize = 32 << 20;

pub(super) struct Node<'a> {
    pub kind: NodeKind<'a>,
    pub position: Position,
    /// The index after this node and all that it holds.
    pub end: usize,
}

pub(super) enum NodeKind<'a> {
    Scalar(Scalar<'a>),
    Sequence,
    /// Holds keys and values in turn.
    Mapping,
    Alias(usize),
}

/// What a file has used so far, with its aliases expanded.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    nodes: usize,
    bytes: usize,
    reparsed: usize,
    /// What its aliases may still add before they count towards `expansion`.
    free: Expansion,
    /// Of this file and those before it.
    pub expansion: Expansion,
}

impl Budget {
    pub fn new(file_bytes: usize, expansion: Expansion) -> Self {
        Self { nodes: 0, bytes: 0, reparsed: 0, free: Expansion::free_in(file_bytes), expansion }
    }

    /// Refunds a document so that it can be parsed again, unless that has happened too often for the cost to stay
    /// linear.
    pub fn rewind(&mut self, before: Self, length: usize) -> bool {
        let reparsed = self.reparsed + length;
        if reparsed <= MAX_REPARSED_BYTES {
            *self = Self { reparsed, ..before };
        }
        reparsed <= MAX_REPARSED_BYTES
    }

    pub fn is_spent(&self) -> bool {
        self.nodes > MAX_NODES || self.bytes > MAX_TEXT_BYTES || self.expansion.is_over_limit()
    }

    pub fn spend(&mut self, nodes: usize, bytes: usize, position: Position) -> Result<(), Error> {
        self.nodes += nodes;
        self.bytes += bytes;
        if self.nodes <= MAX_NODES && self.bytes <= MAX_TEXT_BYTES {
            return Ok(());
        }
        let limit = if self.nodes > MAX_NODES { "2 million YAML nodes" } else { "64 MiB of text" };
        Err(Error::new(position, format!("the file exceeds the limit of {limit} after aliases; split it")))
    }

    /// For an alias, after `spend`.
    pub fn expand(&mut self, nodes: usize, bytes: usize, position: Position) -> Result<(), Error> {
        let copy = Expansion { nodes, bytes };
        self.expansion = self.expansion.plus(copy.beyond(self.free));
        self.free = self.free.beyond(copy);
        if self.expansion.is_over_limit() { Err(Error::new(position, TOO_EXPANDED)) } else { Ok(()) }
    }
}

/// A finished node and what a copy of it costs.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    index: usize,
    nodes: usize,
    bytes: usize,
    height: usize,
}

struct Open {
    index: usize,
    before: Budget,
    tallest_child: usize,
}

pub(super) struct Tape<'a, 'b> {
    nodes: Vec<Node<'a>>,
    open: Vec<Open>,
    budget: &'b mut Budget,
}

impl<'a, 'b> Tape<'a, 'b> {
    pub fn new(budget: &'b mut Budget) -> Self {
        Self { nodes: Vec::new(), open: Vec::new(), budget }
    }

    pub fn scalar(&mut self, scalar: Scalar<'a>, position: Position) -> Result<Extent, Error> {
        let bytes = if let Scalar::Text(text) = &scalar { text.len() } else { 0 };
        let extent = Extent { index: self.nodes.len(), nodes: 1, bytes, height: 0 };
        self.push(NodeKind::Scalar(scalar), position, extent)?;
        Ok(extent)
    }

    pub fn alias(&mut self, target: Extent, position: Position) -> Result<(), Error> {
        self.push(NodeKind::Alias(target.index), position, target)?;
        self.budget.expand(target.nodes, target.bytes, position)
    }

    pub fn open(&mut self, kind: NodeKind<'a>, position: Position) -> Result<(), Error> {
        let open = Open { index: self.nodes.len(), before: *self.budget, tallest_child: 0 };
        self.push(kind, position, Extent { index: open.index, nodes: 1, bytes: 0, height: 1 })?;
        self.open.push(open);
        Ok(())
    }

    pub fn close(&mut self) -> Option<Extent> {
        let Open { index, before, tallest_child } = self.open.pop()?;
        self.nodes[index].end = self.nodes.len();
        let height = tallest_child + 1;
        self.note_child(height);
        Some(Extent { index, nodes: self.budget.nodes - before.nodes, bytes: self.budget.bytes - before.bytes, height })
    }

    pub fn finish(self) -> Vec<Node<'a>> {
        self.nodes
    }

    fn push(&mut self, kind: NodeKind<'a>, position: Position, extent: Extent) -> Result<(), Error> {
        if self.open.len() + extent.height > MAX_DEPTH {
            return Err(too_deep(position));
        }
        self.budget.spend(extent.nodes, extent.bytes, position)?;
        self.note_child(extent.height);
        self.nodes.push(Node { kind, position, end: self.nodes.len() + 1 });
        Ok(())
    }

    fn note_child(&mut self, height: usize) {
        if let Some(parent) = self.open.last_mut() {
            parent.tallest_child = parent.tallest_child.max(height);
        }
    }
}

pub(super) fn too_deep(position: Position) -> Error {
    Error::new(position, format!("the document exceeds the limit of {MAX_DEPTH} levels of nesting"))
}
