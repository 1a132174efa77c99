//! `layout: flux`: one kustomization, which is generated if there is none, and edited rather than wrapped.

use serde_json::{Value, json};

use super::{
    build::{StagedFiles, build},
    diagnostics,
    edits::edit,
    folder::{ASIDE, Folder, NAMES, ReferenceError, unreadable},
    output, plain,
    references::{Use, is_key, select},
    schema,
    stage::Stage,
};
use crate::{
    document::{ManifestSync, items},
    model::{
        Diagnostic, Digest, Origin,
        json::{self, as_map, for_yaml_parser, text},
    },
    render::{
        RenderContext, Rendered,
        overlaid::overlay_key,
        overlay::{self, Built, Variables},
    },
    source::{EntryKind, MOST_ENTRIES, MOST_FOLDERS, ReadError, TreeEntry, join},
};

/// Flux drops any other field of the file that it edits.
const FIELDS: &str = "apiVersion kind metadata openapi namePrefix nameSuffix namespace commonLabels labels \
    commonAnnotations patchesStrategicMerge patchesJson6902 patches images imageTags replacements replicas vars \
    sortOptions resources components crds bases configMapGenerator secretGenerator helmGlobals helmCharts \
    helmChartInflationGenerator generatorOptions configurations generators transformers validators buildMetadata";

pub(in crate::render) fn render<'a>(context: &'a RenderContext<'a>, spec: &ManifestSync) -> Rendered {
    context.part(Digest::of(["flux", &overlay_key(context, spec)]), || {
        let variables = Variables::read(context, spec);
        // The files are staged even so, for one round of lookups to find all that is needed.
        let built = manifests(context, spec, variables.as_ref().is_ok_and(|variables| variables.is_active));
        overlay::objects(context, spec, &variables?, built?)
    })
}

fn manifests<'a>(
    context: &'a RenderContext<'a>,
    spec: &ManifestSync,
    has_variables: bool,
) -> Result<Vec<Built>, Vec<Diagnostic>> {
    let in_source_path = |why: ReferenceError| match why {
        ReferenceError::Here(why) => {
            vec![context.document.diagnostic("sourcePath", format!("the path {}: {why}", spec.source_path))]
        }
        ReferenceError::Elsewhere(diagnostic) => vec![diagnostic],
    };
    let reader = context.source();
    let path = reader.folder(&spec.source_path).map_err(|error| in_source_path(error.to_string().into()))?;
    let path = path.ok_or_else(|| in_source_path("no such folder; paths start at the repository's root".into()))?;
    let folder = Folder { reader, path, depth: 0 };
    let mut stage = Stage::new(context);
    let written = kustomization_in(&folder, &folder.path).map_err(|error| in_source_path(error.to_string().into()))?;
    let mut kustomization = match written {
        Some(name) => read(&mut stage, &folder, name),
        None => generate(&mut stage, &folder),
    }
    .map_err(in_source_path)?;
    edit(&mut stage, &mut kustomization, &spec.edits(), &folder, "").map_err(|diagnostic| vec![diagnostic])?;
    stage.put(&folder, written.unwrap_or(NAMES[0]), for_yaml_parser(&kustomization).into()).map_err(in_source_path)?;
    if stage.staged.has_charts {
        return Err(in_source_path("Flux does not build `helmCharts`; use a HelmRelease".into()));
    }
    if let Some(built) = plain::manifests(&stage.staged, &folder.path, has_variables) {
        return Ok(built);
    }
    let file = folder.name(&written.map_or_else(|| spec.source_path.clone(), |name| join(&folder.path, name)));
    let origin = Origin { path: file.as_str().into(), position: None };
    if let Some(kinds) = schema::patched_kinds(&stage.staged) {
        let mut staged = stage.staged.clone();
        let path = format!("{ASIDE}/schema.json");
        kustomization["openapi"] = json!({"path": path});
        staged.files.insert(folder.staged_at(&path), schema::short().into());
        staged.files.insert(folder.staged_at(written.unwrap_or(NAMES[0])), for_yaml_parser(&kustomization).into());
        // After an error or a wrong guess, the build below has the last word.
        if let Ok(output) = build(context, &staged, &folder, &[])
            && let Ok(built) = output::manifests(&output, &staged, &origin)
            && built.iter().all(|it| schema::covers(&it.value) || !kinds.contains(text(&it.value["kind"])))
        {
            return Ok(built);
        }
    }
    let output = build(context, &stage.staged, &folder, &[]).map_err(|why| match broken_resource(&stage.staged) {
        Some(diagnostic) => vec![diagnostic],
        None if written.is_some() && spec.edits().is_empty() => diagnostics(&file)(why),
        None => in_source_path(why),
    })?;
    output::manifests(&output, &stage.staged, &origin).map_err(|diagnostic| vec![diagnostic])
}

fn kustomization_in(folder: &Folder, path: &str) -> Result<Option<&'static str>, ReadError> {
    for name in NAMES {
        if folder.reader.find(&join(path, name))?.is_some_and(|found| found.entry.kind == EntryKind::File) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Stages the folder's own kustomization, and gives it as it is once Flux has read it.
fn read<'a>(stage: &mut Stage<'a>, folder: &Folder<'a>, name: &str) -> Result<Value, ReferenceError> {
    stage.kustomization(folder)?;
    let staged = stage.staged.files.get(&folder.staged_at(name)).ok_or("it has no kustomization")?;
    let mut value: Value = json::parse(staged).map_err(|error| error.to_string())?;
    as_map(&mut value).retain(|key, _| FIELDS.split(' ').any(|field| is_key(key, field)));
    for image in value.get_mut("images").and_then(Value::as_array_mut).into_iter().flatten() {
        if image["newTag"].is_number() {
            image["newTag"] = image["newTag"].to_string().into();
        }
    }
    // This is Flux's way to keep kustomize from refusing an empty file, and it shows on generated objects.
    if select(&value, "resources.*").is_empty() {
        value["buildMetadata"] = json!(["originAnnotations"]);
    }
    Ok(value)
}

fn generate<'a>(stage: &mut Stage<'a>, folder: &Folder<'a>) -> Result<Value, ReferenceError> {
    let found = folder.reader.find(&folder.path).map_err(unreadable(&folder.path))?.ok_or("no such folder")?;
    let mut paths = Vec::new();
    scan(folder, "", found.entry, &mut paths, &mut 0)?;
    // An empty result would delete everything, where Flux finds no such folder.
    if paths.is_empty() && folder.reader.hides(&folder.path, true).map_err(unreadable(&folder.path))? {
        return Err("it is ignored, by `.sourceignore` or the source's own patterns".into());
    }
    let mut resources = Vec::new();
    for path in paths {
        resources.push(stage.follow(folder, &format!("./{path}"), Use::Resource)?);
    }
    Ok(json!({"resources": resources}))
}

/// Adds each YAML file below a folder, or the folder that has a kustomization. Paths are from `root`.
fn scan(
    root: &Folder,
    folder: &str,
    entry: TreeEntry,
    paths: &mut Vec<String>,
    count: &mut usize,
) -> Result<(), ReferenceError> {
    if folder.matches('/').count() >= MOST_FOLDERS {
        return Err(format!("it is nested deeper than the limit of {MOST_FOLDERS} folders").into());
    }
    for (name, entry) in root.reader.list(entry).map_err(unreadable(folder))? {
        let path = join(folder, &name);
        let whole = join(&root.path, &path);
        *count += 1;
        if *count > MOST_ENTRIES {
            return Err(ReadError::TooMany.to_string().into());
        }
        if entry.kind != EntryKind::Folder {
            let is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
            if is_yaml && !root.reader.hides(&whole, false).map_err(unreadable(&whole))? {
                paths.push(path);
            }
        } else if kustomization_in(root, &whole).map_err(unreadable(&whole))?.is_some() {
            paths.push(path);
        } else {
            scan(root, &path, entry, paths, count)?;
        }
    }
    Ok(())
}

/// kustomize names no line for a file that holds something other than objects.
fn broken_resource(staged: &StagedFiles) -> Option<Diagnostic> {
    for (path, name) in &staged.resources {
        for item in items(name, staged.files.get(path)?) {
            match item {
                Err(diagnostic) => return Some(diagnostic),
                Ok(item) if text(&item.value["kind"]).is_empty() && item.value != json!({}) => {
                    let message = "it has no `kind`, and Flux's layout takes it for an object; move or ignore the file";
                    return Some(item.diagnostic(&[], message));
                }
                Ok(item) if item.value != json!({}) && text(&item.value["metadata"]["name"]).is_empty() => {
                    let message =
                        format!("the {} has no `metadata.name`; add one, as a string", text(&item.value["kind"]));
                    return Some(item.diagnostic(&["metadata".into()], message));
                }
                Ok(_) => {}
            }
        }
    }
    None
}
