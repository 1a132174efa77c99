//! Hydration: from rendered objects to files, and from files to a pull request.
//!
//! Only `publisher` does I/O, and nothing else in towline asks for credentials that can write.

mod decide;
mod folder;
mod guards;
mod lastsync;
mod layout;
mod publisher;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use lastsync::LastSync;
pub(crate) use publisher::{HydrationRequest, PublishError, PublishState, Publisher};

use crate::{
    document::ManifestSync,
    model::{Diagnostic, Digest, Object},
    render::{Pinned, RenderContext},
};

/// What a document wants in its `destPath`, apart from `.lastsync.yaml`.
#[derive(Debug)]
pub(crate) struct Hydrated {
    /// By path within `destPath`.
    pub files: BTreeMap<String, Vec<u8>>,
    pub objects: Vec<Arc<Object>>,
    pub digest: Digest,
    provenance: LastSync,
}

/// Lays `objects` out as files. `context` must hold the inputs of the render that gave them. It blocks.
pub(crate) fn hydrate(
    context: &RenderContext,
    spec: &ManifestSync,
    objects: &[Arc<Object>],
    pinned: &[Pinned],
) -> Result<Hydrated, Vec<Diagnostic>> {
    let source = guards::check(context, spec).map_err(|diagnostic| vec![diagnostic])?;
    let files = layout::files(context, spec, objects)?;
    let source_commit = context.source_revision().to_owned();
    let source_url = source.map(|url| format!("{}/tree/{source_commit}", url.canonical()));
    let pinned = pinned.iter().map(|pin| (pin.image.clone(), pin.new_image.clone())).collect();
    Ok(Hydrated {
        digest: Digest::of(files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes])),
        objects: objects.into(),
        files,
        provenance: LastSync { source_commit, source_url, pinned, paused_until: None },
    })
}
