//! Building a kustomization with the real program, which is given only the files that it refers to.

mod charts;
mod references;
mod remote;
mod secrets;
mod stage;

use std::sync::Arc;

use super::{Reader, RenderContext, Rendered, helm, manifests};
use crate::{
    document::{ManifestSync, items},
    model::{Diagnostic, Digest, Origin, json::text, names::Labels},
    source::join,
    sys::tool::{self, Run, Scratch},
};
use secrets::SecretWords;
use stage::{Folder, ReferenceError, Stage};

pub(crate) const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

fn diagnostics(path: &str) -> impl Fn(ReferenceError) -> Vec<Diagnostic> {
    move |error| match error {
        ReferenceError::Here(message) => vec![Diagnostic::in_file(path, message)],
        ReferenceError::Elsewhere(diagnostic) => vec![diagnostic],
    }
}

/// The objects of the kustomization `name` in a folder, unless the document picks only others.
pub(super) fn render<'a>(
    context: &'a RenderContext<'a>,
    spec: &ManifestSync,
    reader: &Reader<'a>,
    path: &str,
    name: &str,
) -> Rendered {
    let folder = Folder { reader: reader.clone(), path: path.into(), depth: 0 };
    let file = join(path, name);
    if spec.picks_kustomizations() && !is_picked(spec, &folder).map_err(diagnostics(&file))? {
        return Ok(Vec::new());
    }
    context.part(Digest::of([format!("kustomization {:?} {file}", reader.place)]), || {
        let mut stage = Stage::new(context);
        stage.kustomization(&folder).map_err(diagnostics(&file))?;
        context.note_renamed_images(&folder.kustomization().map_err(diagnostics(&file))?.1.value);
        let once = || objects(&file, &build(&stage, &folder, &[]).map_err(diagnostics(&file))?);
        if !stage.has_charts {
            return once();
        }
        // The output does not say which chart an object is from, so the kustomization counts as one release.
        let mut objects = helm::twice(once)?;
        let release = Arc::<str>::from(file.as_str());
        for object in &mut objects {
            Arc::make_mut(object).rules.release = release.clone();
        }
        Ok(objects)
    })
}

fn is_picked(spec: &ManifestSync, folder: &Folder) -> Result<bool, ReferenceError> {
    let (_, item) = folder.kustomization()?;
    let strings = |field| {
        let mut found = Labels::new();
        for (route, map) in references::select(&item.value, field).into_iter().filter(|(_, map)| !map.is_null()) {
            // Passing over a kustomization that was meant would delete its objects.
            let unreadable =
                |_| item.diagnostic(&route, format!("`{field}` must be a map of strings; put values in quotes"));
            found.extend(
                serde_json::from_value::<Labels>(map.clone()).map_err(unreadable).map_err(ReferenceError::Elsewhere)?,
            );
        }
        Ok::<_, ReferenceError>(found)
    };
    if let Some(selector) = &spec.selector {
        return Ok(selector.matches(&strings("metadata.labels")?));
    }
    let annotations = strings("commonAnnotations")?;
    Ok(spec.match_annotations.iter().flatten().all(|(key, value)| annotations.get(key) == Some(value)))
}

/// What a folder under `generators`, `transformers` or `validators` yields: in its own order, and with nothing left out.
fn build_configs<'a>(context: &'a RenderContext<'a>, folder: &Folder<'a>) -> Result<Vec<u8>, ReferenceError> {
    const LEAVE_OUT: &str = "config.kubernetes.io/local-config";
    let mut stage = Stage::new(context);
    stage.kustomization(folder)?;
    for bytes in stage.files.values_mut() {
        if let Ok(text) = str::from_utf8(bytes) {
            *bytes = text.replace(LEAVE_OUT, "towline.dev/local-config").into();
        }
    }
    build(&stage, folder, &["--reorder=none"])
}

fn build(stage: &Stage, folder: &Folder, flags: &[&str]) -> Result<Vec<u8>, ReferenceError> {
    stage.context.require_complete()?;
    let unwritable = |error| format!("cannot write kustomize's files to a temporary folder: {error}");
    let scratch = Scratch::new().map_err(unwritable)?;
    stage.files.iter().try_for_each(|(path, bytes)| scratch.write(path, bytes)).map_err(unwritable)?;
    let run = || {
        let mut run = Run::new("kustomize", &scratch)?.args(["build"]).args(flags);
        if stage.has_charts {
            let helm = tool::locate("helm")?;
            run =
                run.args(["--enable-helm", "--helm-command"]).args([&helm]).may_run(&helm).env("HELM_NO_PLUGINS", "1");
        }
        run.args(["--", &format!("./{}", folder.staged())]).output()
    };
    run().map_err(|error| match error {
        tool::Error::Failed(_, complaint) => explain(stage, &complaint),
        other => other.to_string().into(),
    })
}

/// kustomize's own words, with the repository's paths and no Secret's value.
fn explain(stage: &Stage, complaint: &str) -> ReferenceError {
    let lines: Vec<_> = complaint.lines().filter(|line| !line.starts_with("# Warning:")).collect();
    let mut aliases: Vec<_> = stage.aliases.iter().filter(|(path, _)| path.contains(stage::ASIDE)).collect();
    aliases.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    let unstage = |text: String| aliases.iter().fold(text, |text, (path, name)| text.replace(path, name));
    let mut secrets = SecretWords::default();
    for (path, bytes) in &stage.files {
        if stage.secret_files.contains(path) {
            secrets.add(bytes);
        } else if String::from_utf8_lossy(bytes).contains("kind: Secret") && !path.contains("/templates/") {
            // There is no telling which words of a broken file are values, so only towline's own account is safe.
            if let Some(Err(diagnostic)) = items(&unstage(path.clone()), bytes).into_iter().find(Result::is_err) {
                return ReferenceError::Elsewhere(diagnostic);
            }
        }
        secrets.search(bytes);
    }
    let complaint = unstage(lines.join("\n").trim_start_matches("Error: ").into());
    format!("kustomize: {}", secrets.hide(&complaint)).into()
}

/// Lines of the output mean nothing to a reader, so all is put down to the kustomization's file.
fn objects(file: &str, output: &[u8]) -> Rendered {
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for item in items(file, output) {
        let name = item.as_ref().map_or("kustomize's output".into(), |item| {
            format!("{}/{}", text(&item.value["kind"]), text(&item.value["metadata"]["name"]))
        });
        match item.and_then(|item| manifests::object(&item)) {
            Ok(Some(mut object)) => {
                object.origin = Origin { position: None, ..object.origin };
                objects.push(Arc::new(object));
            }
            Ok(None) => {}
            Err(diagnostic) => diagnostics.push(Diagnostic::in_file(file, format!("{name}: {}", diagnostic.message))),
        }
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}
