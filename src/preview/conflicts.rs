//! Finding an object that is wanted twice on one cluster, which a sync would refuse.

use std::collections::{HashMap, HashSet};

use super::{Inspection, scope::Scopes};
use crate::{
    document::Document,
    model::{Diagnostic, Object, ObjectId},
};

/// One document's wish for one object.
#[derive(Clone, Copy)]
struct Claim<'a> {
    repo_config: &'a str,
    document: &'a Document,
    object: &'a Object,
    is_chosen: bool,
}

/// Takes every RepoConfig's inspection by its name, since they share clusters. Each fault comes with the name of the
/// RepoConfig that its file is in.
pub(crate) fn conflicts(inspections: &[(&str, &Inspection)]) -> Vec<(String, Diagnostic)> {
    let mut scopes = Scopes::default();
    for (.., render_result) in inspections.iter().flat_map(|(_, it)| it.render_results.iter().chain(&it.other_results))
    {
        for object in render_result.wanted.objects.iter() {
            scopes.learn(object);
        }
    }
    let mut first_claims = HashMap::new();
    let mut reported = HashSet::new();
    let mut diagnostics = Vec::new();
    for &(repo_config, inspection) in inspections {
        let chosen = inspection.render_results.iter().map(|result| (result, true));
        let others = inspection.other_results.iter().map(|result| (result, false));
        for ((document_id, cluster, render_result), is_chosen) in others.chain(chosen) {
            // A hydrating document applies nothing, and wants only its placeholder.
            for object in render_result.wanted.objects.iter().filter(|object| !object.kind.is_placeholder()) {
                let id = scopes.id(object, &render_result.wanted.default_namespace);
                let claim = Claim { repo_config, document: &render_result.document, object, is_chosen };
                let Some(&first) = first_claims.get(&(cluster, id.clone())) else {
                    first_claims.insert((cluster, id), claim);
                    continue;
                };
                if may_coexist(first, claim) || !(first.is_chosen || is_chosen) {
                    continue;
                }
                // One mistake is one fault, however many clusters the two documents share.
                if reported.insert((repo_config, document_id, id.clone())) {
                    diagnostics.push((repo_config.to_owned(), diagnostic(&id, cluster, first, claim)));
                }
            }
        }
    }
    diagnostics
}

/// Documents of one RepoConfig share what has one `shared_digest`. A document's hooks were checked as it was rendered.
fn may_coexist(first: Claim, second: Claim) -> bool {
    let is_hook = |claim: Claim| claim.object.rules.hook.is_some();
    if second.object.rules.generates_name {
        return true;
    }
    if first.repo_config != second.repo_config {
        return false;
    }
    if first.document.id == second.document.id {
        return is_hook(first) || is_hook(second);
    }
    first.object.shared_digest.is_some() && first.object.shared_digest == second.object.shared_digest
}

fn diagnostic(id: &ObjectId, cluster: &str, first: Claim, second: Claim) -> Diagnostic {
    let name = |claim: Claim| format!("{} ({})", claim.document.id, claim.document.item.path);
    let mut rival = name(first);
    if first.repo_config != second.repo_config {
        rival.push_str(&format!(" of the RepoConfig {}", first.repo_config));
    }
    let other = &first.object.origin;
    let message = if first.repo_config == second.repo_config && first.document.id == second.document.id {
        format!("{id} is also defined at {other}; remove one")
    } else {
        format!(
            "{} wants {id} on the cluster {cluster}, and so does {rival} at {other}; remove it from one of them",
            name(second)
        )
    };
    let origin = &second.object.origin;
    Diagnostic { path: origin.path.to_string(), position: origin.position, message }
}
