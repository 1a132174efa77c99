//! Naming a render in a way that another process would too, and with no hash of a secret value that could be guessed.
//!
//! An object counts by its content. A release counts by its chart and values, since its objects may differ from one
//! revision to the next. What holds a secret value counts by `hidden_digest`.

use std::sync::Arc;

use super::{RenderRequest, render_result::RenderOutput, source_repo};
use crate::{
    document::Document,
    model::{Destination, Digest, Kind, Object, Revisions, Version, json::text},
    render::SourceId,
    source::Snapshot,
};

/// The fields of a spec that say when and where its objects go, and not what they are.
const NOT_RENDERED: [&str; 7] = ["rollout", "windows", "paused", "manual", "dependsOn", "clusters", "serviceAccount"];

pub(super) struct Identity<'a> {
    pub document: &'a Document,
    pub destination: &'a Destination,
    pub output: &'a RenderOutput,
    pub objects: &'a [Arc<Object>],
    pub yielded: &'a [Arc<Object>],
    pub default_namespace: &'a str,
    pub images: &'a Revisions,
    /// As in `RenderRequest`.
    pub inherited: Option<Digest>,
}

impl RenderRequest {
    /// With no id. `tree` is what the render read as its source, which may be made of copies.
    pub(super) fn version_of(
        &self,
        tree: Option<&Snapshot>,
        objects: &[Arc<Object>],
        default_namespace: &str,
    ) -> Version {
        let RenderRequest { document, destination, env, own, source, remotes, definers, .. } = self;
        let mut sources = remotes.revisions();
        if let (Ok(Some(url)), Some(source)) = (source_repo(document, destination, &env.config), source) {
            sources.insert(SourceId::from(&url).key(), source.revision().into());
        }
        Version {
            commit: own.revision().into(),
            source_commit: tree.map(|tree| tree.revision().into()).unwrap_or_default(),
            path: document.item.path.to_string(),
            cluster: destination.name.to_string(),
            sources,
            definers: definers.clone(),
            ..Version::of(objects, default_namespace)
        }
    }
}

impl Identity<'_> {
    /// `Version::id`, and the part of it that stands for secret values, if there are any.
    pub fn id(&self) -> (String, Option<Digest>) {
        let charts = self.output.inputs.charts();
        let is_of_release = |object: &Object| charts.contains_key(&object.rules.release);
        let mut others: Vec<_> = self.objects.iter().filter(|it| !is_of_release(it)).cloned().collect();
        others.extend_from_slice(self.yielded);
        let mut parts = vec![Version::of(&others, self.default_namespace).digest];
        // The exact digests of all that holds a secret value.
        let mut hidden: Vec<_> = others.iter().filter(|it| Version::hides(it)).map(|it| it.digest).collect();
        for (id, (digest, has_secrets)) in charts {
            parts.push(id.to_string());
            if *has_secrets {
                hidden.push(*digest);
            } else {
                parts.push(digest.to_string());
            }
        }
        // Images are pinned, and variables replaced, only after Helm has run and the files are read.
        parts.extend(self.images.values().cloned());
        let is_opaque = |object: &Object| is_of_release(object) || Version::hides(object);
        if self.output.has_variables && self.output.objects.iter().any(|it| is_opaque(it) && it.has_variables()) {
            parts.push(self.destination.name.to_string());
            parts.extend(self.destination.labels.iter().flatten().map(|(key, value)| format!("{key}={value}")));
        }
        let hidden = (!hidden.is_empty()).then(|| self.hidden_digest(hidden, &others));
        parts.extend(hidden.map(|digest| digest.to_string()));
        (format!("{:016x}", Digest::of(parts).short()), hidden)
    }

    /// If values came from a Secret in the cluster, its UID is the salt: it is random, and no record has it. Otherwise
    /// all that went into the secret values stands for them, such as the git ids of encrypted files.
    fn hidden_digest(&self, mut exact: Vec<Digest>, others: &[Arc<Object>]) -> Digest {
        let inputs = &self.output.inputs;
        let values = || inputs.cluster_values().values().flatten();
        let secrets = values().filter(|object| object["kind"] == Kind::SECRET);
        let mut parts: Vec<_> = secrets.map(|secret| text(&secret["metadata"]["uid"]).to_owned()).collect();
        if !parts.is_empty() {
            exact.sort();
            parts.extend(exact.iter().map(Digest::to_string));
            return Digest::of(parts);
        }
        let mut spec = self.document.item.value["spec"].clone();
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|name, _| !NOT_RENDERED.contains(&name.as_str()));
        }
        self.document.secrets.mask_for_digest(&mut spec);
        self.document.secrets.mask_keys(&mut spec);
        let mut masked: Vec<_> = others.iter().filter(|it| Version::hides(it)).map(|it| it.public_digest()).collect();
        masked.sort();
        parts.extend([spec.to_string(), Digest::of(masked).to_string()]);
        parts.extend(inputs.published());
        parts.extend(values().map(|config_map| config_map["data"].to_string()));
        parts.extend(self.output.files_read.iter().chain(&self.inherited).map(Digest::to_string));
        Digest::of(parts)
    }
}
