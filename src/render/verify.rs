//! Checking the signatures that a document's `verify` asks for, before anything is made from its source.

use super::{RenderContext, cluster_data::ClusterData, lookups::SignedArtifact};
use crate::{
    config::Location,
    document::{ManifestSync, Verify},
    model::{DocumentKind, ObjectId, RepoUrl, Scheme, Signers},
    source::Snapshot,
};

/// `None` if nothing is checked in this render: nothing of it is applied, or no cluster is there to give its keys.
fn signers<'a>(context: &RenderContext, spec: &'a ManifestSync) -> Result<Option<(&'a Verify, Signers)>, String> {
    if context.env.isolation.is_some() {
        return Ok(None);
    }
    let Some(verify) = &spec.verify else { return Ok(None) };
    let mut signers = Signers { identities: verify.identities.clone(), ..Signers::default() };
    for key in &verify.keys {
        signers.add(key)?;
    }
    if let Some(from) = &verify.keys_from {
        let namespace = from.namespace.as_deref().unwrap_or(context.document.default_namespace());
        let id = ObjectId::new(from.kind.kind(), namespace, &from.name);
        let mut data = match context.cluster_data(&id)? {
            ClusterData::NoCluster => return Ok(None),
            ClusterData::Missing => return Err(format!("{id} is missing; create it, with the public keys")),
            ClusterData::Found(data) => data,
        };
        data.retain(|name, _| from.only.is_empty() || from.only.iter().any(|it| it.eq_ignore_ascii_case(name)));
        // `cosign generate-key-pair` puts the private key and its password beside the public one.
        let usable = data.values().filter(|text| signers.add(text).is_ok()).count();
        if usable == 0 {
            let named = if from.only.is_empty() { String::new() } else { format!(" under {}", from.only.join(" or ")) };
            return Err(format!("{id} has no public key{named}; add one"));
        }
    }
    Ok(Some((verify, signers)))
}

/// An earlier version reads the very commit or digest that was checked then. Its chart is not known by a digest, and may
/// have been published anew.
fn was_checked(context: &RenderContext) -> bool {
    context.given.remotes.earlier().is_some()
}

/// For a repository or an artifact that the document names.
pub(super) fn source(
    context: &RenderContext,
    spec: &ManifestSync,
    url: &RepoUrl,
    source: &Snapshot,
) -> Result<(), String> {
    // An AppProject's keys are only for git.
    if (url.scheme() == Scheme::Oci && spec.application.is_some()) || was_checked(context) {
        return Ok(());
    }
    let Some((verify, signers)) = signers(context, spec)? else { return Ok(()) };
    if url.scheme() != Scheme::Oci {
        return source.check_signature(&signers, verify.signed);
    }
    let repository = url.location().into();
    let digest = source.revision().into();
    Ok(context.given.lookups.signature(SignedArtifact { repository, digest, login: url.login().cloned(), signers })?)
}

/// For a document that reads the commit which holds it.
pub(super) fn own_commit(context: &RenderContext, spec: &ManifestSync) -> Result<(), String> {
    let config = &context.env.config;
    if spec.verify.is_none() || matches!(config.location, Location::Folder(_)) {
        return Ok(());
    }
    if context.document.id.kind == DocumentKind::Application {
        if was_checked(context) {
            return Ok(());
        }
        let Some((verify, signers)) = signers(context, spec)? else { return Ok(()) };
        return context.given.own.check_signature(&signers, verify.signed);
    }
    if config.spec.verify.is_some() {
        return Ok(());
    }
    Err("an unsigned commit could remove this check from its own repository; list the keys in the RepoConfig's \
         `verify`"
        .into())
}

/// Who must have signed this chart. Only one that the document itself names is checked, and none of its dependencies.
pub(super) fn chart_signers(context: &RenderContext, repo: &str, name: &str) -> Result<Option<Signers>, String> {
    let Some(spec) = context.document.manifest_sync().filter(|spec| spec.application.is_none()) else {
        return Ok(None);
    };
    let of_helm = spec.helm.iter().filter_map(|helm| helm.published()).map(|[repo, name, _]| (repo, name));
    let charts = spec.sources.iter().flatten().filter_map(|source| source.chart.as_ref());
    let mut named = of_helm.chain(charts.map(|chart| (chart.repo.as_str(), chart.name.as_str())));
    let is_this = |(its_repo, its_name)| {
        crate::model::ChartRange::new(its_repo, its_name, "*").is_ok_and(|it| it.repo == repo && it.name == name)
    };
    if !named.any(is_this) {
        return Ok(None);
    }
    Ok(signers(context, spec)?.map(|(_, signers)| signers))
}
