//! A ManifestSync with `destRepo`, which proposes what it renders as a pull request, and applies nothing.
//!
//! The objects keep their variables, for whatever applies the hydrated folder to replace.

mod controller;
mod diff;
pub(super) mod publish;

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    ControllerContext,
    behavior::{Behavior, Desired, DiffContext, Differences, Objects, wrong_kind},
    objects::{object, placeholder},
};
use crate::{
    document::Spec,
    model::{Diagnostic, Object, foreign_marks::is_not_for_clusters, marks::ApplyRule},
    render::{self, Inputs, Output, Pinned, RenderContext, Rendered},
};

pub(super) struct Hydration;

impl Behavior for Hydration {
    fn objects(&self, context: &RenderContext) -> Rendered {
        let Spec::ManifestSync(spec) = &context.document.spec else { return Err(vec![wrong_kind(context.document)]) };
        render::render(context, spec)
    }

    fn run_controller(&self, context: ControllerContext) -> BoxFuture<'static, ()> {
        Box::pin(controller::run(context))
    }

    fn diff<'a>(&self, context: &'a DiffContext<'a>) -> BoxFuture<'a, Differences> {
        Box::pin(diff::diff(context))
    }

    fn output(&self) -> Output {
        Output::Committed
    }

    /// A hydrated folder keeps what only Flux is told to leave alone, for whatever applies the folder.
    fn split_skipped(&self, objects: Objects) -> (Objects, Objects) {
        let is_left_out =
            |object: &Object| object.rules.apply == ApplyRule::Skip && is_not_for_clusters(&object.value()["metadata"]);
        (objects.iter().filter(|object| !is_left_out(object)).cloned().collect(), Objects::default())
    }

    /// The planner sees only a placeholder, which changes when the hydrated files do, and not at every commit.
    fn desired(
        &self,
        context: RenderContext,
        inputs: &Inputs,
        objects: Objects,
        pinned: &[Pinned],
    ) -> Result<Desired, Vec<Diagnostic>> {
        let document = context.document;
        let Spec::ManifestSync(spec) = &document.spec else { return Err(vec![wrong_kind(document)]) };
        let hydrated = publish::hydrate(&context.having_read(inputs), spec, &objects, pinned)?;
        let mut value = placeholder(document)?.value();
        value["files"] = hydrated.digest.to_string().into();
        Ok(Desired {
            objects: [object(document, &value)?].into(),
            default_namespace: "default".into(),
            hydrated: Some(Arc::new(hydrated)),
        })
    }
}
