//! What rendering a document gives.

use std::sync::Arc;

use super::hydration::publish::{Hydrated, HydrationRequest};
use crate::{
    document::Document,
    model::{Destination, Digest, Object, Wanted},
    render::{Inputs, Parts, Pinned, Pins, RenderEnv},
    source::{CommitSummary, Snapshot},
};

/// A document's objects before variables are replaced and images pinned. Clusters that would get the same share one.
#[derive(Debug)]
pub(super) struct RenderOutput {
    pub objects: Arc<[Arc<Object>]>,
    /// Whether the objects have variables that are to be replaced for each cluster.
    pub has_variables: bool,
    pub inputs: Inputs,
    /// Only if `Version::id` may need it.
    pub files_read: Option<Digest>,
    pub parts: Parts,
}

/// What a document wants on one cluster.
#[derive(Debug)]
pub(crate) struct RenderResult {
    pub wanted: Wanted,
    /// The objects that become its children, or tell about them.
    pub yielded: Arc<[Arc<Object>]>,
    /// The other tool's own installation.
    pub left_out: Arc<[Arc<Object>]>,
    /// With its variables replaced.
    pub document: Arc<Document>,
    /// The digest of the document as it is written.
    pub digest: Digest,
    /// Stands for its secret values in `Version::id`.
    pub hidden: Option<Digest>,
    /// As in `RenderRequest`.
    pub inherited: Option<Digest>,
    pub env: Arc<RenderEnv>,
    /// Of the two commits that its version names.
    pub own_commit: Option<Arc<CommitSummary>>,
    pub source_commit: Option<Arc<CommitSummary>>,
    pub(super) destination: Destination,
    pub(super) output: Arc<RenderOutput>,
    pub(super) pins: Pins,
    pub(super) hydrated: Option<Arc<Hydrated>>,
}

impl RenderResult {
    pub fn inputs(&self) -> &Inputs {
        &self.output.inputs
    }

    /// Whether the render gave nothing at all.
    pub fn is_empty(&self) -> bool {
        self.wanted.objects.is_empty()
            && self.wanted.prerequisites().next().is_none()
            && self.yielded.is_empty()
            && self.left_out.is_empty()
    }

    pub fn pinned(&self) -> &[Pinned] {
        &self.pins.pinned
    }

    /// Whether another commit alone shows that the result is still right.
    pub fn surely_holds_in(&self, own: &Snapshot) -> bool {
        !self.pins.are_volatile() && self.inputs().surely_hold_in(own)
    }

    /// What the document proposes, if it has a `destRepo`.
    pub fn hydrated(&self) -> Option<&Arc<Hydrated>> {
        self.hydrated.as_ref()
    }

    pub fn request(&self) -> HydrationRequest<'_> {
        HydrationRequest { document: &self.document, hydrated: self.hydrated() }
    }

    pub fn placeholder(&self) -> Option<&Arc<Object>> {
        self.wanted.objects.last().filter(|object| object.kind.is_placeholder())
    }
}
