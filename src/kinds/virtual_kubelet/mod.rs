//! A VirtualKubelet, which runs a virtual node.

mod controller;
mod objects;

use futures::future::BoxFuture;

use super::{
    ControllerContext,
    behavior::{Behavior, wrong_kind},
    objects::{object, placeholder},
};
use crate::{
    document::Spec,
    render::{RenderContext, Rendered},
};

pub(super) struct VirtualKubeletKind;

impl Behavior for VirtualKubeletKind {
    fn objects(&self, context: &RenderContext) -> Rendered {
        let Spec::VirtualKubelet(spec) = &context.document.spec else { return Err(vec![wrong_kind(context.document)]) };
        let mut objects = Vec::new();
        for manifest in objects::manifests(&context.document.id, spec) {
            objects.push(object(context.document, &manifest)?);
        }
        objects.push(placeholder(context.document)?);
        Ok(objects)
    }

    fn run_controller(&self, context: ControllerContext) -> BoxFuture<'static, ()> {
        Box::pin(controller::run(context))
    }
}
