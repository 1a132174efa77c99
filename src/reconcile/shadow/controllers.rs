//! Watching for the old tool's controllers in the home cluster.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cluster::{self, Api, Scope},
    config::RepoConfig,
    model::{Change, Kind, Resource, json::text},
    reconcile::tasks::Tasks,
};

/// Workloads of the group `apps`, in any namespace.
struct Selector {
    is_used: fn(&RepoConfig) -> bool,
    kind: &'static str,
    name: Option<&'static str>,
    labels: &'static str,
}

const SELECTORS: [Selector; 4] = [
    Selector { is_used: uses_flux, kind: "Deployment", name: Some("kustomize-controller"), labels: "" },
    Selector { is_used: uses_flux, kind: "Deployment", name: Some("helm-controller"), labels: "" },
    Selector { is_used: uses_argocd, kind: "StatefulSet", name: None, labels: ARGO_CD_CONTROLLER },
    Selector { is_used: uses_argocd, kind: "Deployment", name: None, labels: ARGO_CD_CONTROLLER },
];

const ARGO_CD_CONTROLLER: &str = "app.kubernetes.io/name=argocd-application-controller";

fn uses_argocd(config: &RepoConfig) -> bool {
    config.spec.argocd.is_some()
}

fn uses_flux(config: &RepoConfig) -> bool {
    config.spec.flux.is_some()
}

pub(in crate::reconcile) struct Workload {
    /// `Deployment/flux-system/helm-controller`.
    id: String,
    has_replicas: bool,
}

/// With the index of the watch that saw it.
pub(super) type ControllerChange = (usize, Change<Workload>);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Presence {
    /// It will be known in a moment.
    Pending,
    /// A controller runs, or may. This is the reason to give.
    Present(String),
    Absent,
}

struct Watch {
    selector: &'static Selector,
    /// As last seen.
    running: BTreeSet<String>,
    is_current: bool,
    failure: Option<String>,
}

pub(super) struct Controllers {
    watches: Vec<Watch>,
}

impl Workload {
    fn read(kind: &str, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let counts = ["/spec/replicas", "/status/replicas", "/status/terminatingReplicas"];
        Self {
            id: format!("{kind}/{}/{}", text(&metadata["namespace"]), text(&metadata["name"])),
            has_replicas: counts.iter().any(|pointer| object.pointer(pointer).and_then(Value::as_u64) > Some(0)),
        }
    }
}

impl Controllers {
    /// `None` if the RepoConfig imports from no tool.
    pub fn watch(config: &RepoConfig, home: &Api, tasks: &Tasks<ControllerChange>) -> Option<Self> {
        let mut watches = Vec::new();
        for (index, selector) in SELECTORS.iter().filter(|selector| (selector.is_used)(config)).enumerate() {
            let resource = Resource {
                kind: Kind::new("apps", selector.kind),
                version: "v1".into(),
                plural: format!("{}s", selector.kind.to_lowercase()),
                namespaced: true,
                has_status: true,
            };
            let scope = Scope { resource, namespace: String::new(), labels: selector.labels.into() };
            let read = |object: Value| Workload::read(selector.kind, &object);
            let sender = tasks.clone();
            let report = move |change| sender.send((index, change));
            tasks.start(cluster::follow_named(home.clone(), scope, selector.name, read, report)).detach();
            watches.push(Watch { selector, running: BTreeSet::new(), is_current: false, failure: None });
        }
        (!watches.is_empty()).then_some(Self { watches })
    }

    pub fn handle(&mut self, (index, change): ControllerChange) {
        let Some(watch) = self.watches.get_mut(index) else { return };
        if matches!(change, Change::Listed(_) | Change::Resumed) {
            watch.is_current = true;
            watch.failure = None;
        }
        match change {
            Change::Listed(all) => {
                watch.running = all.into_iter().filter(|it| it.has_replicas).map(|it| it.id).collect()
            }
            Change::Seen(workload) if workload.has_replicas => {
                watch.running.insert(workload.id);
            }
            Change::Seen(workload) | Change::Gone(workload) => {
                watch.running.remove(&workload.id);
            }
            Change::Resumed => {}
            Change::Interrupted => watch.is_current = false,
            Change::Lost(failure) => {
                watch.is_current = false;
                watch.failure = Some(failure.message);
            }
        }
    }

    pub fn presence(&self) -> Presence {
        // Which controller is named must not depend on which list came first.
        if self.watches.iter().any(|it| !it.is_current && it.failure.is_none() && it.running.is_empty()) {
            return Presence::Pending;
        }
        let running: Vec<_> = self.watches.iter().flat_map(|watch| &watch.running).map(String::as_str).collect();
        if !running.is_empty() {
            return Presence::Present(format!("to switch over, scale {} to zero", running.join(" and ")));
        }
        for Watch { selector, failure, .. } in &self.watches {
            if let Some(failure) = failure {
                let name = selector.name.unwrap_or(selector.labels);
                return Presence::Present(format!("it is not known whether {name} runs: {failure}"));
            }
        }
        Presence::Absent
    }
}
