//! Gathering what the translation of Argo CD's objects needs beside the renders.

use std::sync::Arc;

use serde_json::Value;

use super::{argocd_state::ArgoCdFacts, entry::DocumentEntry, own_source::OwnSource, state::Documents};
use crate::{
    cluster::Api,
    import::{
        Translation, Yielded,
        argocd::{
            self,
            clusters::{self, Cluster},
            root,
        },
    },
    model::{Diagnostic, DocumentKind, HOME, Object, RecordName},
    render::Purpose,
};

impl Documents {
    pub fn expect_argocd_facts(&mut self, home: Api) {
        self.argocd.home = Some(home);
    }

    pub fn set_argocd_facts(&mut self, facts: ArgoCdFacts) {
        if self.argocd.facts.as_ref() != Some(&facts) {
            self.argocd.facts = Some(facts);
            self.tree.is_outdated = true;
            self.tree.last_found = None;
        }
    }

    /// `None` until the root's first render has ended.
    pub fn argocd_namespace(&self) -> Option<&str> {
        let root = self.entries.get(&argocd::root_id().record(&self.env.config.name))?;
        match root.last_render(HOME) {
            Some(render) => Some(root::namespace(&render.yielded)),
            None => (root.is_read() && !root.is_unfinished()).then_some(root::DEFAULT_NAMESPACE),
        }
    }

    /// Without the facts, an Application could be translated with fewer limits than it has.
    pub(super) fn awaits_argocd_facts(&self) -> bool {
        let known = self.argocd.facts.as_ref().map(|facts| facts.namespace.as_str());
        self.argocd.home.is_some() && (known.is_none() || known != self.argocd_namespace())
    }

    /// Without that Secret Argo CD could not reach the cluster, so removing it deletes nothing there.
    pub(super) fn has_lost_cluster_secret(&self, entry: &DocumentEntry) -> bool {
        let (Some(key), Some(facts)) = (&entry.lineage.cluster_secret, &self.argocd.facts) else { return false };
        !facts.clusters.iter().any(|cluster| cluster.key().as_ref() == Some(key))
    }

    /// Argo CD keeps its logins in the home cluster, wherever an Application goes and whomever it acts as.
    pub(super) fn login_api(&self, record: &RecordName) -> Option<Api> {
        match self.entries.get(record)?.id().kind {
            DocumentKind::Application | DocumentKind::ApplicationSet => self.argocd.home.clone(),
            _ => None,
        }
    }

    pub(super) fn translate_argocd(&self, yielded: &[Yielded]) -> Translation {
        let config = &self.env.config;
        let (Some(spec), Some(commit)) = (&config.spec.argocd, self.commit()) else { return Translation::default() };
        let namespace = self.argocd_namespace().unwrap_or(root::DEFAULT_NAMESPACE);
        let of_root = self.tree.yields.get(&argocd::root_id()).map_or(&[][..], |it| &it.objects);
        let own_source = OwnSource::new(config, &commit.snapshot, of_root);
        let live = self.argocd.facts.as_ref().map_or(Ok(&[][..]), |facts| facts.objects.as_deref());
        let settings = argocd::Settings {
            kustomize_plugins: &spec.kustomize_plugins,
            health_check_exprs: &spec.health_check_exprs,
            namespace,
            live: live.unwrap_or_default(),
            clusters: &self.argocd_clusters(yielded, namespace, live.unwrap_or_default()),
            is_own_source: &|url, revision| own_source.is(url, revision),
        };
        let mut translation = argocd::translate(yielded, &settings);
        if let Err(error) = live {
            for document in &mut translation.documents {
                let path = &*yielded[document.yielded].object.origin.path;
                document.spec = Err(vec![Diagnostic::in_file(path, format!("{}: {error}", document.id))]);
            }
        }
        translation
    }

    fn argocd_clusters(&self, yielded: &[Yielded], namespace: &str, live: &[Value]) -> Vec<Cluster> {
        let (mut found, configured) = match &self.argocd.facts {
            Some(facts) => (facts.clusters.clone(), facts.configured.clone()),
            None => (Vec::new(), self.clusters.keys().map(|name| (name.clone(), String::new())).collect()),
        };
        // As in Argo CD, these count once they are in the cluster. A command that applies nothing looks ahead.
        let is_setting = |object: &&Arc<Object>| {
            object.kind.group().is_empty() && object.namespace.as_deref().is_none_or(|it| it == namespace)
        };
        let mut ahead = Vec::new();
        if self.env.purpose != Purpose::Apply {
            ahead.extend(yielded.iter().map(|it| &it.object).filter(is_setting).map(|object| object.value()));
        }
        for cluster in ahead.iter().filter_map(Cluster::from_secret) {
            if !found.iter().any(|known| known.server == cluster.server) {
                let name = cluster.among(&configured).unwrap_or_else(|| cluster.own_name());
                found.push(cluster.going_to(&name));
            }
        }
        let settings = ahead.iter().chain(live).find(|object| object["kind"] == "ConfigMap");
        let lists_home = settings.is_none_or(|settings| settings["data"]["cluster.inClusterEnabled"] != "false");
        clusters::with_configured(found, &configured, lists_home)
    }
}
