//! The items of a YAML file: its documents, with every `*List` opened.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    model::{Diagnostic, Origin, Position, json::text},
    yaml::{self, Expansion, Spans, Step},
};

/// A value, and where each part of it stands in its file.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub path: Arc<str>,
    pub value: Value,
    spans: Arc<Spans>,
    /// Where among them this item starts.
    start: usize,
    /// For an item that was rendered: its name, which each error begins with, and whether its line is known.
    rendered: Option<(String, bool)>,
}

impl Item {
    /// An item that a render gave, or that stands for one. Errors are put down to `origin`, and name `subject`.
    pub fn rendered(value: Value, origin: &Origin, subject: String) -> Self {
        let spans = Spans::at(origin.position.unwrap_or(Position { line: 1, column: 1 })).into();
        let rendered = Some((subject, origin.position.is_some()));
        Self { path: origin.path.clone(), value, spans, start: 0, rendered }
    }

    /// It still knows where each part stood.
    pub fn without_value(&self) -> Self {
        let path = self.path.clone();
        let spans = self.spans.clone();
        let rendered = self.rendered.clone();
        Self { path, value: Value::Null, spans, start: self.start, rendered }
    }

    pub fn origin(&self) -> Origin {
        let has_line = self.rendered.as_ref().is_none_or(|(_, has_line)| *has_line);
        Origin { path: self.path.clone(), position: has_line.then(|| self.position()) }
    }

    pub fn position(&self) -> Position {
        self.spans.value(self.start, &[])
    }

    /// An error in the value at `field`, or in the nearest one around it.
    pub fn diagnostic(&self, field: &[Step], message: impl Into<String>) -> Diagnostic {
        self.diagnostic_at(self.spans.value(self.start, field), message.into())
    }

    pub fn key_diagnostic(&self, field: &[Step], message: impl Into<String>) -> Diagnostic {
        self.diagnostic_at(self.spans.key(self.start, field), message.into())
    }

    fn diagnostic_at(&self, position: Position, message: String) -> Diagnostic {
        match &self.rendered {
            None => Diagnostic::at(&*self.path, position, message),
            Some((subject, true)) => Diagnostic::at(&*self.path, position, format!("{subject}: {message}")),
            Some((subject, false)) => Diagnostic::in_file(&*self.path, format!("{subject}: {message}")),
        }
    }

    fn open(mut self, found: &mut Vec<Result<Item, Diagnostic>>) {
        let kind = text(&self.value["kind"]).to_owned();
        let api_version = self.value["apiVersion"].clone();
        // An ordinary kind may end in "List" too.
        let Some(kind) = kind.strip_suffix("List").filter(|kind| kind.is_empty() || self.value.get("items").is_some())
        else {
            return found.push(Ok(self));
        };
        let inside = match self.value.get_mut("items").map(Value::take) {
            Some(Value::Array(inside)) => inside,
            Some(Value::Null) => Vec::new(),
            _ => return found.push(Err(self.diagnostic(&["items".into()], "a List needs a list named `items`"))),
        };
        let field = ["items".into()];
        let starts = self.spans.items(self.start, &field).chain(std::iter::repeat(self.start));
        for (mut value, start) in inside.into_iter().zip(starts) {
            if let Some(map) = value.as_object_mut()
                && !kind.is_empty()
                && !map.contains_key("kind")
                && !map.contains_key("apiVersion")
            {
                map.extend([("kind".into(), kind.into()), ("apiVersion".into(), api_version.clone())]);
            }
            Self { path: self.path.clone(), value, spans: self.spans.clone(), start, rendered: None }.open(found);
        }
    }
}

pub(crate) fn items(path: &str, bytes: &[u8]) -> Vec<Result<Item, Diagnostic>> {
    items_among(path, bytes, &mut Expansion::default())
}

/// The same for one of many files, whose aliases have one limit together.
pub(crate) fn items_among(path: &str, bytes: &[u8], expansion: &mut Expansion) -> Vec<Result<Item, Diagnostic>> {
    let path = Arc::<str>::from(path);
    let mut found = Vec::new();
    for document in yaml::read_among(bytes, expansion) {
        match document {
            Ok(yaml::Document { value, spans }) => {
                Item { path: path.clone(), value, spans: spans.into(), start: 0, rendered: None }.open(&mut found);
            }
            Err(error) => found.push(Err(Diagnostic::at(&*path, error.position, error.message))),
        }
    }
    found
}
