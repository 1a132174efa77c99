//! An object that both `argocd.path` and an Application render is the Application's. That is how Argo CD comes to
//! manage its own settings after one `kubectl apply`.

use std::{collections::BTreeSet, sync::Arc};

use super::{argocd_state::Key, state::Documents};
use crate::{
    import::argocd,
    model::{DocumentKind, HOME, Kind, Object, RecordName, Version, Wanted},
    reconcile::queue::WorkQueue,
};

/// Only the cluster knows which kinds have no namespace, but nearly all that are shared are among these. A wrong yes
/// would delete the root's object, and custom kinds such as Cluster and ClusterClass do have one.
fn is_global(kind: &Kind) -> bool {
    kind.contains_objects()
        || matches!(kind.name(), "ClusterRole" | "ClusterRoleBinding" | "ClusterIssuer" | "ClusterSecretStore")
}

fn key(object: &Object, wanted: &Wanted) -> Key {
    let namespace = object.namespace.as_deref().unwrap_or(&wanted.default_namespace);
    (object.kind.clone(), if is_global(&object.kind) { String::new() } else { namespace.into() }, object.name.clone())
}

impl Documents {
    /// After a render has ended.
    pub(super) fn note_render_for_bootstrap(&mut self, record: &RecordName, queue: &mut WorkQueue) {
        let root = argocd::root_id().record(&self.env.config.name);
        let Some(render) = self.entries.get(&root).and_then(|entry| entry.last_render(HOME)) else { return };
        let of_root: BTreeSet<_> = render.wanted.objects.iter().map(|it| key(it, &render.wanted)).collect();
        let records = if *record == root { self.entries.keys().collect() } else { vec![record] };
        for record in records {
            let entry = self.entries.get(record).filter(|entry| entry.id().kind == DocumentKind::Application);
            let mut shared = BTreeSet::new();
            if let Some(wanted) = entry.and_then(|entry| entry.last_render(HOME)).map(|render| &render.wanted)
                && !of_root.is_empty()
            {
                shared.extend(wanted.objects.iter().map(|it| key(it, wanted)).filter(|it| of_root.contains(it)));
            }
            if self.argocd.taken.by_application.remove(record).unwrap_or_default() != shared {
                queue.add(&root);
            }
            if !shared.is_empty() {
                self.argocd.taken.by_application.insert(record.clone(), shared);
            }
        }
    }

    /// After the children have changed. The root must want its objects again in the step in which they lose their
    /// Application, or they would be deleted with it.
    pub(super) fn note_children_for_bootstrap(&self, queue: &mut WorkQueue) {
        if !self.argocd.taken.by_application.is_empty() {
            queue.add(&argocd::root_id().record(&self.env.config.name));
        }
    }

    /// What the root wants, given what it renders.
    pub(super) fn without_taken(&mut self, rendered: Wanted) -> Wanted {
        let goes_home = |record: &RecordName| self.entries.get(record).is_some_and(|it| it.goes_to(HOME));
        let by_app = self.argocd.taken.by_application.iter().filter(|(record, _)| goes_home(record));
        let keys: BTreeSet<_> = by_app.flat_map(|(_, keys)| keys).cloned().collect();
        if keys.is_empty() {
            return rendered;
        }
        if let Some((known_render, known_keys, left)) = &self.argocd.taken.last
            && known_render.same_as(&rendered)
            && *known_keys == keys
        {
            return left.clone();
        }
        let objects: Arc<[_]> =
            rendered.objects.iter().filter(|it| !keys.contains(&key(it, &rendered))).cloned().collect();
        let Version { digest, has_secrets, .. } = Version::of(&objects, &rendered.default_namespace);
        let version = Version { digest, has_secrets, ..(*rendered.version).clone() };
        let left = Wanted { objects, version: version.into(), ..rendered.clone() };
        self.argocd.taken.last = Some((rendered, keys, left.clone()));
        left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn databases_of_one_name_in_two_namespaces_are_two_objects() {
        assert!(!is_global(&Kind::versioned("postgresql.cnpg.io/v1", "Cluster").0));
        assert!(is_global(&Kind::versioned("rbac.authorization.k8s.io/v1", "ClusterRole").0));
    }
}
