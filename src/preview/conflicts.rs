//! Finding an object that is wanted twice on one cluster, which a sync would refuse.

use std::collections::{HashMap, HashSet};

use super::{Inspection, scope::Scopes};
use crate::{
    document::Document,
    model::{Fault, Object, ObjectId},
};

/// One document's wish for one object.
#[derive(Clone, Copy)]
struct Claim<'a> {
    repo_config: &'a str,
    document: &'a Document,
    object: &'a Object,
}

/// Takes every RepoConfig's inspection by its name, since they share clusters. Each fault comes with the name of the
/// RepoConfig that its file is in.
pub(crate) fn conflicts(inspections: &[(&str, &Inspection)]) -> Vec<(String, Fault)> {
    let mut scopes = Scopes::default();
    for (.., rendition) in inspections.iter().flat_map(|(_, inspection)| &inspection.renditions) {
        for object in rendition.wanted.objects.iter() {
            scopes.learn(object);
        }
    }
    let mut first_claims = HashMap::new();
    let mut reported = HashSet::new();
    let mut faults = Vec::new();
    for &(repo_config, inspection) in inspections {
        for (document_id, cluster, rendition) in &inspection.renditions {
            // A hydrating document applies nothing, and wants only its stand-in.
            for object in rendition.wanted.objects.iter().filter(|object| !object.kind.is_stand_in()) {
                let id = scopes.id(object, &rendition.wanted.default_namespace);
                let claim = Claim { repo_config, document: &rendition.document, object };
                let Some(&first) = first_claims.get(&(cluster, id.clone())) else {
                    first_claims.insert((cluster, id), claim);
                    continue;
                };
                // One mistake is one fault, however many clusters the two documents share.
                if reported.insert((repo_config, document_id, id.clone())) {
                    faults.push((repo_config.to_owned(), fault(&id, cluster, first, claim)));
                }
            }
        }
    }
    faults
}

fn fault(id: &ObjectId, cluster: &str, first: Claim, second: Claim) -> Fault {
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
    Fault { path: origin.path.to_string(), position: origin.position, message }
}
