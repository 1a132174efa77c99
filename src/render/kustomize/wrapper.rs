//! A kustomization of towline's own, which makes a document's changes to manifests and to other kustomizations.

use serde_json::{Value, json};

use super::{
    build::{StagedFiles, build},
    diagnostics,
    edits::edit,
    folder::{ASIDE, Folder, NAMES, ReferenceError},
    output,
    stage::Stage,
};
use crate::{
    document::{Edits, ManifestSync},
    model::{
        Diagnostic, Digest, Origin,
        json::{as_map, for_yaml_parser, remove, text},
    },
    render::{RenderContext, overlay::Built},
    source::join,
};

/// Says which manifest an object was. With this prefix it outlasts a patch that replaces all annotations.
const INDEX: &str = "internal.config.kubernetes.io/towline-index";
const MANIFESTS: &str = "manifests.yaml";

pub(in crate::render) struct Wrapper<'a> {
    context: &'a RenderContext<'a>,
    root: Folder<'a>,
    staged: StagedFiles,
    /// For the objects that it was not given as manifests.
    origin: Origin,
}

impl<'a> Wrapper<'a> {
    /// `bases` are folders of the source that have a kustomization.
    pub fn new(
        context: &'a RenderContext<'a>,
        spec: &ManifestSync,
        edits: &Edits,
        bases: &[String],
    ) -> Result<Self, Vec<Diagnostic>> {
        let folder = |path: &str| Folder { reader: context.source(), path: path.into(), depth: 0 };
        let mut stage = Stage::new(context);
        let mut resources = vec![MANIFESTS.to_owned()];
        let mut origin = Origin { path: context.document.item.path.clone(), position: None };
        for path in bases {
            let base = folder(path);
            stage.kustomization(&base).map_err(diagnostics(path))?;
            let (name, item) = base.kustomization().map_err(diagnostics(path))?;
            context.note_renamed_images(&item.value);
            resources.push(format!("../source/{path}"));
            if bases.len() == 1 {
                origin.path = join(path, name).into();
            }
        }
        let mut start = crate::document::tidy(&spec.source_path);
        if !edits.components.is_empty() {
            let real =
                context.source().folder(&start).map_err(|error| diagnostics(&start)(error.to_string().into()))?;
            start = real.unwrap_or_else(|| start.rsplit_once('/').map_or("", |(parent, _)| parent).into());
        }
        let mut kustomization = json!({"resources": resources, "sortOptions": {"order": "fifo"}});
        edit(&mut stage, &mut kustomization, edits, &folder(&start), &format!("../source/{start}/"))
            .map_err(|diagnostic| vec![diagnostic])?;
        // kustomize refuses a base that is above it, as the source's root would be.
        let mut staged = stage.staged.below(&format!("{ASIDE}/source/"));
        let root = folder(&format!("{ASIDE}/overlay"));
        staged.files.insert(root.staged_at(NAMES[0]), for_yaml_parser(&kustomization).into());
        staged.aliases.push((root.staged_at(MANIFESTS), "the manifests".into()));
        Ok(Self { context, root, staged, origin })
    }

    pub fn has_charts(&self) -> bool {
        self.staged.has_charts
    }

    /// It covers the components' files too.
    pub fn digest(&self) -> Digest {
        Digest::of(self.staged.files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]))
    }

    pub fn apply(&self, manifests: &[Built]) -> Result<Vec<Built>, Vec<Diagnostic>> {
        let mut file = String::new();
        let mut nameless = Vec::new();
        for (index, built) in manifests.iter().enumerate() {
            // kustomize refuses a hook that has only `generateName`.
            if text(&built.value["metadata"]["name"]).is_empty() {
                nameless.push(built.clone());
                continue;
            }
            let mut value = built.value.clone();
            let annotations = &mut value["metadata"]["annotations"];
            if !annotations.is_null() && !annotations.is_object() {
                return Err(vec![built.diagnostic("`metadata.annotations` must be a map of strings")]);
            }
            for annotation in as_map(annotations).values_mut().filter(|annotation| annotation.is_null()) {
                *annotation = "".into();
            }
            as_map(annotations).insert(INDEX.into(), index.to_string().into());
            file.extend(["---\n", &for_yaml_parser(&value), "\n"]);
        }
        let mut staged = self.staged.clone();
        staged.files.insert(self.root.staged_at(MANIFESTS), file.into());
        let failed = |why: ReferenceError| vec![why.into_diagnostic(&self.context.document.item, &["spec".into()])];
        let output = build(self.context, &staged, &self.root, &[]).map_err(failed)?;
        let mut all = output::manifests(&output, &staged, &self.origin).map_err(|diagnostic| vec![diagnostic])?;
        for built in &mut all {
            let Some(index) = remove(&mut built.value, "/metadata/annotations", INDEX) else { continue };
            if built.value["metadata"]["annotations"] == Value::Object(serde_json::Map::new()) {
                remove(&mut built.value, "/metadata", "annotations");
            }
            built.text = None;
            if let Some(given) = text(&index).parse::<usize>().ok().and_then(|index| manifests.get(index)) {
                built.origin = given.origin.clone();
                built.source = given.source.clone();
                built.piece = given.piece;
            }
        }
        all.extend(nameless);
        Ok(all)
    }
}
