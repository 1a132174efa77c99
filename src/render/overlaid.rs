//! The files and kustomizations of a document with an overlay, which are built together so that names agree.

use std::sync::Arc;

use super::{
    RenderContext, Rendered, helm,
    kustomize::Wrapper,
    overlay::{self, Built, Variables},
    sops,
};
use crate::{
    document::{ManifestSync, items_among},
    model::{Diagnostic, Digest},
    source::Found,
};

#[derive(Debug, Default)]
pub(super) struct Overlaid {
    pub files: Vec<Found>,
    /// The folders that have a kustomization.
    pub bases: Vec<String>,
}

impl Overlaid {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.bases.is_empty()
    }

    pub fn render<'a>(&self, context: &'a RenderContext<'a>, spec: &ManifestSync) -> Rendered {
        context.part(Digest::of([format!("overlay {self:?}"), overlay_key(context, spec)]), || {
            let variables = Variables::read(context, spec)?;
            let manifests = self.manifests(context)?;
            if self.bases.is_empty() && spec.edits().is_empty() {
                return overlay::objects(context, spec, &variables, manifests);
            }
            let wrapper = Wrapper::new(context, spec, &spec.edits(), &self.bases)?;
            let once = || overlay::objects(context, spec, &variables, wrapper.apply(&manifests)?);
            if !wrapper.has_charts() {
                return once();
            }
            // The output does not say which chart an object is from, so all of it counts as one release.
            let mut objects = helm::twice(once)?;
            let release = Arc::<str>::from(spec.source_path.as_str());
            for object in &mut objects {
                Arc::make_mut(object).rules.release = release.clone();
            }
            Ok(objects)
        })
    }

    fn manifests(&self, context: &RenderContext) -> Result<Vec<Built>, Vec<Diagnostic>> {
        let mut manifests = Vec::new();
        let mut diagnostics = Vec::new();
        for file in &self.files {
            let bytes = context.source().read(file.entry);
            let bytes = bytes.map_err(|error| vec![Diagnostic::in_file(&file.path, error.to_string())])?;
            let plain = sops::open(context, &file.path, bytes)?;
            let items = items_among(&file.path, &plain, &mut context.expansion.borrow_mut());
            for item in items {
                match item.and_then(|item| Built::of_manifest(item, context.document.yields_documents())) {
                    Ok(built) => manifests.extend(built),
                    Err(diagnostic) => diagnostics.push(diagnostic),
                }
            }
            if context.expansion.borrow().is_over_limit() && !diagnostics.is_empty() {
                break;
            }
        }
        if diagnostics.is_empty() { Ok(manifests) } else { Err(diagnostics) }
    }
}

/// For the key of a part that the overlay changes. It is never stored.
pub(super) fn overlay_key(context: &RenderContext, spec: &ManifestSync) -> String {
    let fields = (&spec.source_path, spec.ignore_missing_components, &spec.common_metadata, &spec.post_build);
    format!("{:?} {} {:?} {fields:?}", context.source().place, context.document.default_namespace(), spec.edits())
}
