//! The objects in a chart's `crds/` folders, which Helm installs before it renders and leaves out of a release.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::{
    package::{CRD_MARKER, Package},
    program::Installation,
};
use crate::{
    document::Crds,
    model::{
        Capabilities, Kind, Object, ServedKind,
        json::{items, text},
        marks::ApplyRule,
    },
    render::{Rendered, manifests},
    source::join,
    yaml::Expansion,
};

/// The numbers of the enabled subcharts, from the output of `Package::with_crd_markers`.
pub(super) fn enabled_charts(pieces: &[(&str, String)]) -> BTreeSet<usize> {
    let markers = pieces.iter().filter(|(source, _)| source.ends_with(CRD_MARKER));
    markers.filter_map(|(_, body)| body.trim().strip_prefix("# ")?.parse().ok()).collect()
}

/// Those of the chart itself, and of these subcharts.
pub(super) fn read(chart: &Installation, subcharts: &BTreeSet<usize>) -> Rendered {
    let Package { files } = &chart.package;
    let mut objects = Vec::new();
    let mut expansion = Expansion::default();
    for (number, (_, paths)) in chart.package.crd_files().into_iter().enumerate() {
        if number == 0 || subcharts.contains(&number) {
            for path in paths {
                objects.extend(manifests::objects(&join(chart.path, path), &files[path], false, &mut expansion)?);
            }
        }
    }
    if chart.spec.crds != Crds::Apply {
        for object in &mut objects {
            let rules = &mut Arc::make_mut(object).rules;
            rules.is_prerequisite = chart.spec.crds == Crds::Create && rules.apply != ApplyRule::Skip;
            rules.apply = ApplyRule::Skip;
        }
    }
    Ok(objects)
}

/// Helm passes over a CRD that exists, so the first of a name counts. A template outranks them all.
pub(super) fn join_with(mut crds: Vec<Arc<Object>>, templated: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
    let id = |object: &Object| (object.kind.clone(), object.namespace.clone(), object.name.clone());
    let mut seen: HashSet<_> = templated.iter().map(|object| id(object)).collect();
    crds.retain(|object| seen.insert(id(object)));
    crds.extend(templated);
    crds
}

/// The cluster as it is once these CRDs are applied.
pub(super) fn with_kinds_of(cluster: &Capabilities, crds: &[Arc<Object>]) -> Capabilities {
    let mut capabilities = cluster.clone();
    let is_installed = |object: &Object| object.rules.apply != ApplyRule::Skip || object.rules.is_prerequisite;
    for crd in crds.iter().filter(|it| it.kind.as_str() == Kind::CRD && is_installed(it)) {
        let spec = &crd.value()["spec"];
        let served = ServedKind {
            kind: text(&spec["names"]["kind"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            namespaced: spec["scope"] == "Namespaced",
        };
        for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let kinds = capabilities.kinds.entry(api_version).or_default();
            kinds.insert(served.clone());
            if version["subresources"]["scale"].is_object() {
                kinds.insert(ServedKind {
                    kind: "Scale".into(),
                    plural: format!("{}/scale", served.plural),
                    ..served.clone()
                });
            }
        }
    }
    capabilities
}
