//! Charts. On a cluster a chart is a real release, and with no cluster it goes through `helm template`.

mod api_stand_in;
mod application;
mod archive;
mod complaint;
mod crds;
mod dependencies;
mod draft;
mod dry_run;
mod generated;
mod limits;
mod manifests;
mod package;
mod post_render;
mod program;
mod pull;
mod release;
mod repackage;
mod revision;
mod stage;
mod template;
mod twice;
mod values;

pub(super) use application::render as render_as_argocd;
pub(super) use dependencies::assemble;
pub(super) use program::CHART_FILE;
pub(crate) use pull::pull_chart;
pub(super) use pull::{published_files, resolve_version};
pub(super) use twice::twice;

use super::{Reader, RenderContext, Rendered, overlaid::overlay_key};
use crate::{
    document::Helm,
    model::{Diagnostic, Digest, names},
    source::join,
};
pub(super) use package::Package;
use post_render::PostRender;
use program::Installation;
use values::Values;

fn key(context: &RenderContext, what: &str) -> Digest {
    let spec = context.document.item.value["spec"]["helm"].to_string();
    let overlay = context.document.manifest_sync().map(|spec| overlay_key(context, spec)).unwrap_or_default();
    Digest::of(["helm", what, &spec, &overlay, context.document.default_namespace()])
}

/// The chart in a folder of the repository.
pub(super) fn local(context: &RenderContext, reader: &Reader, path: &str, spec: Option<&Helm>) -> Rendered {
    context.part(key(context, &format!("{:?} {path}", reader.place)), || {
        let diagnostic = |message: String| Diagnostic::in_file(join(path, CHART_FILE), message);
        let (name, package) = assemble(context, reader, path, &[]).map_err(|diagnostic| vec![diagnostic])?;
        render(context, spec.unwrap_or(&Helm::default()), package, [path, &name], &diagnostic)
    })
}

/// The chart that `helm: {repo, chart, version}` names.
pub(super) fn remote(context: &RenderContext, [repo, name, version]: [&str; 3], spec: &Helm) -> Rendered {
    context.part(key(context, "remote"), || {
        let diagnostic = |message: String| context.document.diagnostic("helm", message);
        let version = &pull::resolve_version(context, repo, name, version).map_err(|why| vec![diagnostic(why)])?;
        let path = &format!("{name}-{version}");
        let mut package = Package::default();
        for (file, bytes) in published_files(context, repo, name, version).map_err(|why| vec![diagnostic(why)])? {
            package
                .add(&file, bytes)
                .map_err(|why| vec![diagnostic(format!("cannot unpack {name} {version}: {why}"))])?;
        }
        render(context, spec, package, [path, name], &diagnostic)
    })
}

fn render(
    context: &RenderContext,
    spec: &Helm,
    mut package: Package,
    [path, chart_name]: [&str; 2],
    diagnostic: &dyn Fn(String) -> Diagnostic,
) -> Rendered {
    let release_name = spec.release_name.as_deref().unwrap_or(chart_name);
    names::release_name(release_name).map_err(|why| vec![diagnostic(format!("{why}; set spec.helm.releaseName"))])?;
    repackage::repackage(context, spec, &mut package).map_err(|diagnostic| vec![diagnostic])?;
    let values = Values::read(context, spec)?;
    let post_render = PostRender::new(context, &spec.post_renderers)?;
    let chart =
        Installation { context, spec, package, values, post_render, path, chart_name, release_name, diagnostic };
    if context.has_cluster() { release::render(&chart) } else { template::render(&chart) }
}
