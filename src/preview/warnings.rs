//! What `validate` and `render` say of a document that is valid and does nothing.

use crate::{
    config::{Config, RepoConfig},
    document::{Document, Spec},
    kinds::RenderResult,
    model::{Destination, Diagnostic, HOME},
    render::unread_formats,
    source::Snapshot,
};

fn has_clusters(config: &Config) -> bool {
    // Every cluster has one label, its name, without being given any.
    let has_any = config.clusters.len() > 1 || config.clusters[HOME].labels.len() > 1;
    // Those of Secrets are not known without the home cluster.
    has_any && config.cluster_secrets.is_empty()
}

/// With no Cluster in the config, the document may be meant for clusters that only the daemon's config has.
pub(super) fn matches_no_cluster(config: &Config, repo: &RepoConfig, document: &Document) -> Option<Diagnostic> {
    let selector = document.clusters()?;
    if !has_clusters(config)
        || config.clusters.iter().any(|(name, cluster)| repo.sends(document, name, &cluster.labels))
    {
        return None;
    }
    let advice = if config.clusters.values().any(|cluster| selector.matches(&cluster.labels)) {
        "the RepoConfig's allowedClusters allows none of those that spec.clusters selects"
    } else {
        "check spec.clusters against the Clusters' labels"
    };
    Some(document.diagnostic("clusters", format!("{} matches no cluster; {advice}", document.id)))
}

pub(super) fn empty_stages(config: &Config, repo: &RepoConfig, document: &Document) -> Vec<Diagnostic> {
    if !has_clusters(config) {
        return Vec::new();
    }
    let Some(rollout) = document.rollout() else { return Vec::new() };
    let targets = config.clusters.iter().filter(|(name, cluster)| repo.sends(document, name, &cluster.labels));
    let mut left = Vec::from_iter(targets.map(|(_, cluster)| &cluster.labels));
    let mut warnings = Vec::new();
    for (index, stage) in rollout.stages.iter().enumerate() {
        if left.extract_if(.., |labels| stage.clusters.matches(labels)).count() == 0 {
            let message = format!(
                "the stage {} of {} is empty: it matches no cluster that spec.clusters selects and no earlier stage \
                 has; check it against the Clusters' labels",
                stage.name, document.id
            );
            warnings.push(document.stage_diagnostic(index, message));
        }
    }
    warnings
}

pub(super) fn left_out(render_result: &RenderResult) -> Option<Diagnostic> {
    let path = &render_result.left_out.first()?.origin.path;
    let names: Vec<_> = render_result.left_out.iter().map(|it| format!("{}/{}", it.kind.name(), it.name)).collect();
    let tool = if render_result.env.config.spec.argocd.is_some() { "Argo CD" } else { "Flux" };
    Some(Diagnostic::in_file(&**path, format!("left out as part of {tool} itself: {}", names.join(", "))))
}

/// `source` is the commit that `spec.sourcePath` is in.
pub(super) fn yields_no_object(
    render_result: &RenderResult,
    destination: &Destination,
    source: Option<&Snapshot>,
) -> Option<Diagnostic> {
    let document = &render_result.document;
    let Spec::ManifestSync(spec) = &document.spec else { return None };
    let objects = render_result.hydrated().map_or(&*render_result.wanted.objects, |hydrated| &*hydrated.objects);
    if !objects.is_empty() || (render_result.hydrated().is_none() && !render_result.is_empty()) {
        return None;
    }
    // The render has just read this source. Should it fail now, the warning still stands, with the general advice.
    let formats = source.and_then(|source| unread_formats(source, spec).ok());
    let advice = match formats {
        _ if spec.sources.is_some() => "check the path and the options of each source".into(),
        Some(formats) if !formats.is_empty() => format!(
            "towline does not read {} files, so commit the YAML that they produce",
            Vec::from_iter(formats).join(" or ")
        ),
        _ if spec.picks_kustomizations() => "check that it picks a kustomization below spec.sourcePath".into(),
        _ if spec.helm.is_some() => "check the chart's values".into(),
        _ => "check that spec.sourcePath holds manifests, a kustomization or a chart".into(),
    };
    let place = match (document.clusters(), &destination.labels) {
        (Some(_), Some(_)) => format!(" on the cluster {}", destination.name),
        _ => String::new(),
    };
    Some(document.diagnostic("sourcePath", format!("{} yields no object{place}; {advice}", document.id)))
}
