//! One object's translation while it is being made.

use serde_json::{Value, json};

use super::{item::Item, tree::Tree};
use crate::model::{Diagnostic, DocumentId};

pub(super) struct Draft<'a> {
    pub tree: &'a Tree<'a>,
    pub item: &'a Item<'a>,
    pub spec: Value,
    pub errors: Vec<Diagnostic>,
    /// Errors about objects that no document has rendered.
    pub missing: Vec<Diagnostic>,
    pub remarks: Vec<String>,
    pub without_effect: Vec<String>,
    pub definers: Vec<DocumentId>,
    /// A source has a plugin that stands for kustomize.
    pub has_plugin: bool,
}

impl<'a> Draft<'a> {
    pub fn new(tree: &'a Tree<'a>, item: &'a Item<'a>) -> Self {
        let (errors, missing, remarks, without_effect, definers) = Default::default();
        Self { tree, item, spec: json!({}), errors, missing, remarks, without_effect, definers, has_plugin: false }
    }

    /// The message starts with its field.
    pub fn refuse(&mut self, message: &str) {
        self.errors.push(self.item.diagnostic(message));
    }

    pub fn rely_on(&mut self, other: &Item) {
        self.definers.extend(other.parent().cloned());
    }

    /// Whether a correction of `other` could only come through this Application, which must then go on rendering.
    pub fn delivers(&self, other: &Item) -> bool {
        self.tree.ancestors(other).any(|ancestor| std::ptr::eq(ancestor, self.item))
    }
}
