//! Changing what Helm rendered, hooks too: post-renderers, then the document's overlay. A release stores the result.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{manifests, program::Installation};
use crate::{
    document::{ManifestSync, PostRenderer},
    model::{
        Diagnostic, Digest,
        json::{items, text},
        release_secret::{HEADING, StoredRelease},
    },
    render::{
        RenderContext,
        kustomize::Wrapper,
        overlay::{self, Built, Variables},
    },
    yaml,
};

pub(super) struct PostRender<'a> {
    spec: &'a ManifestSync,
    wrappers: Vec<Wrapper<'a>>,
    variables: Variables,
}

impl<'a> PostRender<'a> {
    /// `None` if the document changes nothing.
    pub fn new(context: &'a RenderContext<'a>, renderers: &[PostRenderer]) -> Result<Option<Self>, Vec<Diagnostic>> {
        let Some(spec) = context.document.manifest_sync().filter(|spec| spec.has_overlay() || !renderers.is_empty())
        else {
            return Ok(None);
        };
        let mut wrappers = Vec::new();
        for edits in renderers.iter().map(PostRenderer::edits).chain([spec.edits()]).filter(|edits| !edits.is_empty()) {
            wrappers.push(Wrapper::new(context, spec, &edits, &[])?);
        }
        let variables = Variables::read(context, spec)?;
        variables.mark_secrets(context);
        Ok(Some(Self { spec, wrappers, variables }))
    }

    /// A part of `ReleaseNotes::inputs`.
    pub fn digest(&self) -> Digest {
        let own = [self.variables.digest(), Digest::of([json!(self.spec.common_metadata).to_string()])];
        Digest::of(self.wrappers.iter().map(Wrapper::digest).chain(own))
    }

    /// Rewrites each piece, which is empty if a patch deleted its objects. Gives the objects that components added.
    pub fn pieces(&self, chart: &Installation, pieces: &mut [(&str, String)]) -> Result<String, Vec<Diagnostic>> {
        // A hook may have the name of another object, and kustomize takes no two of a name at once.
        let mut batches: Vec<Vec<Built>> = vec![Vec::new()];
        let mut seen: HashMap<String, usize> = HashMap::new();
        for manifest in manifests::parse(pieces, chart.path)? {
            if manifest.value().get("kind").is_none() {
                continue;
            }
            let batch = *seen.entry(manifest.key("default")).and_modify(|count| *count += 1).or_insert(0);
            pieces[manifest.piece].1.clear();
            let mut built = Built { piece: Some(manifest.piece), source: None, ..Built::of(manifest.item) };
            built.origin.position = None;
            batches.resize_with(batches.len().max(batch + 1), Vec::new);
            batches[batch].push(built);
        }
        let mut added = String::new();
        for (number, mut batch) in batches.into_iter().enumerate() {
            for wrapper in &self.wrappers {
                batch = wrapper.apply(&batch)?;
            }
            for mut built in batch.into_iter().filter(|built| number == 0 || built.piece.is_some()) {
                overlay::complete(chart.context, self.spec, &self.variables, &mut built).map_err(|why| vec![why])?;
                let body = built.piece.map_or(&mut added, |piece| &mut pieces[piece].1);
                if !body.is_empty() {
                    body.push_str("---\n");
                }
                body.push_str(&yaml::write(&built.value));
            }
        }
        Ok(added)
    }

    pub fn release(&self, chart: &Installation, release: &mut StoredRelease) -> Result<(), Vec<Diagnostic>> {
        let mut pieces = release.manifests();
        let added = self.pieces(chart, &mut pieces)?;
        let old_hooks = items(&release.helm["hooks"]);
        let mut hooks = Vec::new();
        for (hook, (_, body)) in old_hooks.iter().zip(pieces.split_off(pieces.len() - old_hooks.len())) {
            let Some(Ok(document)) = yaml::read(body.as_bytes()).into_iter().next() else { continue };
            let mut hook = hook.clone();
            hook["name"] = text(&document.value["metadata"]["name"]).into();
            hook["manifest"] = body.into();
            hooks.push(hook);
        }
        pieces.push((chart.chart_name, added));
        pieces.retain(|(_, body)| !body.is_empty());
        let manifest: String = pieces.iter().map(|(source, body)| format!("{HEADING}{source}\n{body}")).collect();
        if !old_hooks.is_empty() {
            release.helm["hooks"] = hooks.into();
        }
        release.helm["manifest"] = manifest.into();
        Ok(())
    }
}

/// Leaves out what another tool's revision may differ in, and still be the same release. Its post-renderer may have
/// dropped empty maps, and may have passed over hooks.
pub(super) fn as_compared(chart: &Installation, mut value: Value, is_hook: bool) -> Value {
    let common = chart.context.document.manifest_sync().and_then(|spec| spec.common_metadata.as_ref());
    let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) else { return value };
    for (field, added) in [("labels", common.map(|it| &it.labels)), ("annotations", common.map(|it| &it.annotations))] {
        if is_hook && let Some(Value::Object(map)) = metadata.get_mut(field) {
            map.retain(|key, _| {
                !key.starts_with("helm.toolkit.fluxcd.io/") && added.is_none_or(|it| !it.contains_key(key))
            });
        }
        if metadata.get(field).is_some_and(|map| map.is_null() || *map == json!({})) {
            metadata.remove(field);
        }
    }
    value
}
