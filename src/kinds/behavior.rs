//! What a kind of document can do. Each kind's folder implements `Behavior`, and `table` picks the implementation.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;

use super::{ControllerContext, ControllerStatus, RenderResult, hydration::publish::Hydrated};
use crate::{
    cluster::{Api, ApiError},
    document::Document,
    model::{Action, Apply, Diagnostic, Difference, Object, RecordName, marks::ApplyRule},
    render::{Inputs, Output, Pinned, RenderContext, RenderEnv, Rendered},
};

pub(super) type Objects = Arc<[Arc<Object>]>;
pub(super) type Differences = Result<Vec<Difference>, String>;

/// A kind that is only a set of objects needs `objects` alone.
pub(super) trait Behavior: Sync {
    /// The objects that the document wants. A kind with a controller puts its placeholder last. It blocks.
    fn objects(&self, context: &RenderContext) -> Rendered;

    /// The controller, which runs while the planner holds the document's placeholder.
    fn run_controller(&self, _context: ControllerContext) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// What the controller would change, for `towline diff`.
    fn diff<'a>(&self, context: &'a DiffContext<'a>) -> BoxFuture<'a, Differences> {
        Box::pin(async { context.with_spec_change(Ok(Vec::new())) })
    }

    /// The records that this kind's controllers have named in annotations on a cluster.
    fn marked_records<'a>(&self, _api: &'a Api, _is_home: bool) -> BoxFuture<'a, Result<Vec<RecordName>, ApiError>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn output(&self) -> Output {
        Output::Applied
    }

    /// Whether variables in the objects are replaced for each cluster. Those in the document itself always are.
    fn replaces_variables(&self) -> bool {
        false
    }

    /// The objects to go on with, and those that the planner must leave alone.
    fn split_skipped(&self, objects: Objects) -> (Objects, Objects) {
        let is_skipped = |object: &Arc<Object>| object.rules.apply == ApplyRule::Skip;
        if !objects.iter().any(is_skipped) {
            // Clusters go on sharing one list.
            return (objects, Objects::default());
        }
        let (skipped, kept): (Vec<_>, Vec<_>) = objects.iter().cloned().partition(is_skipped);
        (kept.into(), skipped.into())
    }

    /// What the planner is given, once the images are pinned. `inputs` are those of the render that gave `objects`.
    fn desired(
        &self,
        context: RenderContext,
        _inputs: &Inputs,
        objects: Objects,
        _pinned: &[Pinned],
    ) -> Result<Desired, Vec<Diagnostic>> {
        Ok(Desired { objects, default_namespace: context.document.default_namespace().into(), hydrated: None })
    }
}

pub(super) struct Desired {
    pub objects: Objects,
    pub default_namespace: String,
    pub hydrated: Option<Arc<Hydrated>>,
}

/// A document with a controller, as `towline diff` sees it on one cluster.
pub(crate) struct DiffContext<'a> {
    pub api: &'a Api,
    pub env: &'a Arc<RenderEnv>,
    pub record: &'a RecordName,
    /// The apply of the document's placeholder.
    pub apply: &'a Apply,
    pub render_result: &'a RenderResult,
    /// What the controller says while it only observes.
    pub status: &'a ControllerStatus,
    /// Whether this version of the document is new to the controller.
    pub is_new: bool,
}

impl DiffContext<'_> {
    /// Adds the document itself to the differences of its members, if it is new, or changes while no member does.
    pub(super) fn with_spec_change(&self, members: Result<Vec<Difference>, ApiError>) -> Differences {
        let document = &self.render_result.document;
        let mut differences =
            members.map_err(|error| document.item.diagnostic(&[], format!("{}: {error}", document.id)).to_string())?;
        let is_only_placeholder = self.render_result.wanted.objects.len() == 1;
        if !self.is_new || !is_only_placeholder {
            return Ok(differences);
        }
        let id = &self.apply.id;
        if self.apply.live.is_none() {
            differences.retain(|difference| difference.id != *id);
            let after: Value = self.apply.object.value();
            differences.insert(0, Difference { after, ..Difference::new(id.clone(), Action::Create, None) });
        } else if differences.is_empty() {
            let note = "its spec changes, and no member does yet".into();
            differences.push(Difference::new(id.clone(), Action::Change, Some(note)));
        }
        Ok(differences)
    }
}

/// For a `Behavior` that is handed another kind's document, which only a mistake in `table` can cause.
pub(super) fn wrong_kind(document: &Document) -> Diagnostic {
    document.item.diagnostic(&["kind".into()], "towline took this for another kind; please report it")
}
