//! Rendering a chart with no cluster, by `helm template`: for `render`, `validate` and hydration.

use std::sync::Arc;

use super::{crds, manifests, program::Installation, twice::twice};
use crate::{
    model::release_secret::split_manifest,
    render::{Output, Rendered},
};

pub(super) fn render(chart: &Installation) -> Rendered {
    let context = chart.context;
    let mut args = vec!["template".to_owned()];
    args.extend(context.env.assumed.kube_version.iter().map(|version| format!("--kube-version={version}")));
    args.extend(context.env.assumed.api_versions.iter().map(|api| format!("--api-versions={api}")));
    context.require_complete().map_err(|error| chart.error(error))?;
    let package = chart.package.with_crd_markers();
    let once = || {
        let output = chart.run(&args, &[], &package, &chart.values).map_err(|error| chart.explain(&error))?;
        let output = String::from_utf8_lossy(&output);
        let mut pieces = split_manifest(&output);
        if let Some(post_render) = &chart.post_render {
            let added = post_render.pieces(chart, &mut pieces)?;
            pieces.push((chart.chart_name, added));
        }
        let crds = crds::read(chart, &crds::enabled_charts(&pieces))?;
        Ok(crds::join_with(crds, manifests::objects(&manifests::parse(&pieces, chart.path)?)?))
    };
    // What is committed must not change at each render.
    let rendered = if context.output == Output::Committed { twice(once) } else { once() };
    let mut objects = match rendered {
        Err(diagnostics) if chart.values.is_incomplete => {
            for diagnostic in diagnostics {
                context.warn(format!(
                    "{} is not checked, since it fails without its valuesFrom: {diagnostic}",
                    context.document.id
                ));
            }
            Vec::new()
        }
        rendered => rendered?,
    };
    let release: Arc<str> = format!("{}/{}", chart.namespace(), chart.release_name).into();
    for object in &mut objects {
        Arc::make_mut(object).rules.release = release.clone();
    }
    Ok(objects)
}
