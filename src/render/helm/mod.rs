//! Charts, through `helm template`.

mod archive;
mod complaint;
mod dependencies;
mod limits;
mod output;
mod program;
mod pull;
mod stage;
mod twice;
mod values;

use std::sync::Arc;

pub(super) use dependencies::assemble;
pub(super) use program::CHART_FILE;
pub(super) use pull::published_files;
pub(crate) use pull::pull_chart;
pub(super) use twice::twice;

use super::{Reader, RenderContext, Rendered};
use crate::{
    document::Helm,
    model::{Diagnostic, Digest, Object, names},
    source::join,
};
use program::{Staged, helm, scratch};
use values::Values;

fn key(context: &RenderContext, what: &str) -> Digest {
    let spec = context.document.item.value["spec"]["helm"].to_string();
    Digest::of(["helm", what, &spec, context.document.default_namespace()])
}

/// The chart in a folder of the repository.
pub(super) fn local(context: &RenderContext, reader: &Reader, path: &str, spec: Option<&Helm>) -> Rendered {
    context.part(key(context, &format!("{:?} {path}", reader.place)), || {
        let diagnostic = |message: String| Diagnostic::in_file(join(path, CHART_FILE), message);
        let scratch = scratch().map_err(|why| vec![diagnostic(why)])?;
        let name =
            dependencies::assemble(context, reader, path, &scratch, &[]).map_err(|diagnostic| vec![diagnostic])?;
        template(context, spec, &Staged { scratch: &scratch, path, name: &name, diagnostic: &diagnostic })
    })
}

/// The chart that `helm: {repo, chart, version}` names.
pub(super) fn remote(context: &RenderContext, [repo, name, version]: [&str; 3], spec: &Helm) -> Rendered {
    context.part(key(context, "remote"), || {
        let diagnostic = |message: String| context.document.diagnostic("helm", message);
        let version = &pull::resolve_version(context, repo, name, version).map_err(|why| vec![diagnostic(why)])?;
        let path = &format!("{name}-{version}");
        let stage = || {
            let files = published_files(context, repo, name, version)?;
            let scratch = scratch()?;
            let written = files.iter().try_for_each(|(file, bytes)| scratch.write(&join(path, file), bytes));
            written.map(|()| scratch).map_err(|error| format!("cannot unpack {name} {version}: {error}"))
        };
        let scratch = stage().map_err(|why| vec![diagnostic(why)])?;
        template(context, Some(spec), &Staged { scratch: &scratch, path, name, diagnostic: &diagnostic })
    })
}

fn template(context: &RenderContext, spec: Option<&Helm>, chart: &Staged) -> Rendered {
    let diagnostic = |message: String| vec![(chart.diagnostic)(message)];
    let release = spec.and_then(|spec| spec.release_name.as_deref()).unwrap_or(chart.name);
    let namespace = context.document.default_namespace();
    names::release_name(release).map_err(|why| diagnostic(format!("{why}; set spec.helm.releaseName")))?;
    let values = Values::stage(context, spec, chart.scratch)?;
    let mut args = vec!["template".into(), "--include-crds".into(), format!("--namespace={namespace}")];
    if let Some(cluster) = context.capabilities().map_err(diagnostic)? {
        args.push(format!("--kube-version={}", cluster.version));
        args.extend(cluster.apis.iter().map(|api| format!("--api-versions={api}")));
    }
    args.extend(values.flags().chain(["--".into(), release.into(), format!("./{}", chart.path)]));
    context.require_complete().map_err(|error| diagnostic(error.into()))?;
    let objects = twice(|| match helm(chart.scratch).and_then(|run| run.args(&args).output()) {
        Ok(bytes) => output::objects(&bytes, chart.path),
        Err(error) => Err(vec![complaint::explain(&error, &values, chart)]),
    })?;
    let release: Arc<str> = format!("{namespace}/{release}").into();
    let label = |mut object: Arc<Object>| {
        Arc::make_mut(&mut object).rules.release = release.clone();
        object
    };
    Ok(objects.into_iter().map(label).collect())
}
