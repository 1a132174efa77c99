//! A tape to a value: aliases, merges and keys. The tape has bounded how deep this recurses.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::error::{Error, ErrorCategory};
use super::scalar::Scalar;
use super::spans::Spans;
use super::tape::{Node, NodeKind};

#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub value: Value,
    pub spans: Spans,
}

pub(super) fn document(nodes: &[Node]) -> Result<Option<Document>, Error> {
    if nodes.is_empty() {
        return Ok(None);
    }
    let mut builder = Builder { nodes, spans: Spans::with_capacity(nodes.len() / 2 + 1) };
    let value = builder.entry("", 0, 0)?;
    Ok(Some(Document { value, spans: builder.spans }))
}

struct Builder<'a> {
    nodes: &'a [Node<'a>],
    spans: Spans,
}

impl<'a> Builder<'a> {
    fn entry(&mut self, name: &str, key: usize, value: usize) -> Result<Value, Error> {
        let span = self.spans.open(name, self.nodes[key].position, self.nodes[value].position);
        let value = self.value(value)?;
        self.spans.close(span, value.is_array());
        Ok(value)
    }

    fn value(&mut self, index: usize) -> Result<Value, Error> {
        match &self.nodes[index].kind {
            NodeKind::Scalar(scalar) => scalar.to_value().map_err(|message| self.error(index, message)),
            NodeKind::Alias(target) => self.value(*target),
            NodeKind::Sequence => self.children(index).map(|item| self.entry("", item, item)).collect(),
            NodeKind::Mapping => self.mapping(index).map(Value::Object),
        }
    }

    fn mapping(&mut self, index: usize) -> Result<Map<String, Value>, Error> {
        let mut map = Map::new();
        // The keys that only a merge has set, which the mapping itself may set once more.
        let mut merged = HashSet::new();
        for (key, value) in self.pairs(index) {
            if matches!(self.nodes[key].kind, NodeKind::Scalar(Scalar::Merge)) {
                self.merge(value, &mut map, &mut merged)?;
                continue;
            }
            let name = self.key(key)?;
            let value = self.entry(&name, key, value)?;
            if map.insert(name.to_string(), value).is_some() && !merged.remove(&*name) {
                return Err(self.duplicate(index, key, &name));
            }
        }
        Ok(map)
    }

    /// In kubectl a merge overrides the keys above it, and in a list of mappings the first wins.
    fn merge(&mut self, index: usize, map: &mut Map<String, Value>, merged: &mut HashSet<String>) -> Result<(), Error> {
        let is_list = matches!(self.nodes[index].kind, NodeKind::Sequence);
        let sources = if is_list { self.children(index).collect() } else { vec![index] };
        for source in sources.into_iter().rev() {
            let target = self.follow(source);
            if !matches!(self.nodes[target].kind, NodeKind::Mapping) {
                return Err(self.error(source, "`<<` takes a mapping or a list of mappings"));
            }
            for (name, value) in self.mapping(target)? {
                if map.insert(name.clone(), value).is_none() {
                    merged.insert(name);
                }
            }
        }
        Ok(())
    }

    fn key(&self, index: usize) -> Result<std::borrow::Cow<'a, str>, Error> {
        match &self.nodes[self.follow(index)].kind {
            NodeKind::Scalar(scalar) => scalar.to_key().map_err(|message| self.error(index, message)),
            _ => Err(self.error(index, "a key cannot be a mapping or a list")),
        }
    }

    fn duplicate(&self, mapping: usize, key: usize, name: &str) -> Error {
        let first = self.pairs(mapping).find(|&(other, _)| self.key(other).is_ok_and(|other| other == name));
        let line = self.nodes[first.map_or(key, |(first, _)| first)].position.line;
        let name: String = name.chars().take(100).collect();
        self.error(key, &format!("duplicate key {name:?}, first set on line {line}; keep one of them"))
            .with_category(ErrorCategory::DuplicateKey)
    }

    fn follow(&self, index: usize) -> usize {
        if let NodeKind::Alias(target) = self.nodes[index].kind { target } else { index }
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> + use<'a> {
        let nodes = self.nodes;
        let inside = move |index: usize| (index < nodes[parent].end).then_some(index);
        std::iter::successors(inside(parent + 1), move |&child| inside(nodes[child].end))
    }

    fn pairs(&self, mapping: usize) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        let mut children = self.children(mapping);
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    fn error(&self, index: usize, message: &str) -> Error {
        Error::new(self.nodes[index].position, message)
    }
}
