//! An Image, which is built and pushed.

mod build;
mod controller;
mod diff;
mod objects;

use futures::future::BoxFuture;

use super::{
    ControllerContext,
    behavior::{Behavior, DiffContext, Differences, wrong_kind},
};
use crate::{
    document::Spec,
    render::{RenderContext, Rendered},
};

pub(super) struct ImageKind;

impl Behavior for ImageKind {
    fn objects(&self, context: &RenderContext) -> Rendered {
        let Spec::Image(spec) = &context.document.spec else { return Err(vec![wrong_kind(context.document)]) };
        Ok(vec![objects::placeholder(context, spec)?])
    }

    fn run_controller(&self, context: ControllerContext) -> BoxFuture<'static, ()> {
        Box::pin(controller::run(context))
    }

    fn diff<'a>(&self, context: &'a DiffContext<'a>) -> BoxFuture<'a, Differences> {
        Box::pin(diff::diff(context))
    }
}
