//! A ManagedService, which keeps one Service on many clusters.

mod objects;

use super::{
    behavior::{Behavior, wrong_kind},
    objects::object,
};
use crate::{
    document::Spec,
    render::{RenderContext, Rendered},
};

pub(super) struct ManagedServiceKind;

impl Behavior for ManagedServiceKind {
    fn objects(&self, context: &RenderContext) -> Rendered {
        let Spec::ManagedService(spec) = &context.document.spec else { return Err(vec![wrong_kind(context.document)]) };
        Ok(vec![object(context.document, &objects::manifest(&context.document.id, spec))?])
    }
}
