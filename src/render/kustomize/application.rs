//! A kustomization among `sources`, which is edited as Argo CD edits it and then built.

use super::{
    application_edits::edit,
    build::build,
    diagnostics,
    folder::{Folder, ReferenceError},
    output, plain,
    stage::Stage,
};
use crate::{
    document::KustomizeOptions,
    model::{Diagnostic, Origin},
    render::{
        Rendered,
        application::Source,
        helm,
        overlay::{self, Variables},
    },
    source::join,
};

/// What `kustomize.buildOptions` allows.
#[derive(Debug, PartialEq, Eq)]
struct Allowed {
    charts: bool,
    files_outside: bool,
}

pub(in crate::render) fn render<'a>(source: &'a Source<'a>, options: &'a KustomizeOptions) -> Rendered {
    let context = source.context;
    let build_options = source.spec.application.as_ref().and_then(|it| it.kustomize_build_options.as_deref());
    let allowed = allowed(build_options).map_err(|why| source.error(why))?;
    let folder = Folder { reader: source.reader.clone(), path: source.path.clone(), depth: 0 };
    let in_source = |why: ReferenceError| match why {
        ReferenceError::Here(why) => source.error(why),
        ReferenceError::Elsewhere(diagnostic) => vec![diagnostic],
    };
    let (name, mut item) = folder.kustomization().map_err(in_source)?;
    edit(source, &folder, options, &mut item.value)?;
    let mut stage = Stage::new(context);
    stage.keeps_to_folders = !allowed.files_outside;
    stage.application = Some((source, options));
    stage.edited(&folder, name, &item).map_err(in_source)?;
    let staged = &stage.staged;

    let file = folder.name(&join(&folder.path, name));
    if staged.has_charts && !allowed.charts {
        let message = "`helmCharts` needs --enable-helm; add that to kustomize.buildOptions in argocd-cm";
        return Err(vec![Diagnostic::in_file(file, message)]);
    }
    let variables = Variables::read(context, source.spec)?;
    let origin = Origin { path: file.as_str().into(), position: None };
    let once = || {
        let built = match plain::manifests(staged, &folder.staged(), false) {
            Some(built) => built,
            None => {
                let output = build(context, staged, &folder, &[]).map_err(diagnostics(&file))?;
                output::manifests(&output, staged, &origin).map_err(|diagnostic| vec![diagnostic])?
            }
        };
        overlay::objects(context, source.spec, &variables, built)
    };
    if staged.has_charts { helm::twice(once) } else { once() }
}

/// `None` if the options are not known.
fn allowed(options: Option<&str>) -> Result<Allowed, String> {
    let mut allowed = Allowed { charts: options.is_none(), files_outside: options.is_none() };
    let words = options.unwrap_or_default().split(|letter: char| letter.is_whitespace() || letter == '=');
    for word in words.filter(|word| !word.is_empty()) {
        match word {
            "--enable-helm" => allowed.charts = true,
            "LoadRestrictionsNone" => allowed.files_outside = true,
            // A kustomization that does use a plugin is refused.
            "--enable-alpha-plugins" | "--enable-exec" | "--network" => {}
            "--load-restrictor" | "--load_restrictor" | "LoadRestrictionsRootOnly" | "true" => {}
            _ => return Err(format!("`{word}` in argocd-cm's kustomize.buildOptions is not supported; remove it")),
        }
    }
    Ok(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn build_options_allow_charts_and_outside_files_and_an_unknown_one_is_refused() {
        let all = Ok(Allowed { charts: true, files_outside: true });
        assert_eq!(allowed(None), all);
        assert_eq!(allowed(Some("--enable-helm --load-restrictor=LoadRestrictionsNone")), all);
        assert_eq!(allowed(Some("")), Ok(Allowed { charts: false, files_outside: false }));
        assert!(allowed(Some("--helm-command x")).unwrap_err().contains("--helm-command"));
    }
}
