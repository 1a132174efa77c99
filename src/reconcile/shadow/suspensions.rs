//! What is suspended in the cluster starts paused. The record notes each suspension that became a pause, so that
//! `towline resume` ends it for good.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use crate::{
    cluster::{Api, ApiError},
    import::flux,
    model::{
        DocumentId, DocumentKind, RecordName,
        json::{items, text},
    },
    reconcile::{documents::DocumentEntry, status_writer::Records, tasks::Tasks},
    record::{self, Pause, Store},
};

const RETRY: Duration = Duration::from_secs(2);

/// Each kind, its group, and the field and value that suspend it.
const SUSPENDING: [(DocumentKind, &str, &str, &str); 3] = [
    (DocumentKind::Kustomization, "kustomize.toolkit.fluxcd.io", "/spec/suspend", "true"),
    (DocumentKind::HelmRelease, "helm.toolkit.fluxcd.io", "/spec/suspend", "true"),
    (
        DocumentKind::ResourceSet,
        "fluxcd.controlplane.io",
        "/metadata/annotations/fluxcd.controlplane.io~1reconcile",
        "\"disabled\"",
    ),
];

/// `spec.suspend` on one of these suspends all that reads it.
const SOURCES: [&str; 4] = ["GitRepository", "OCIRepository", "HelmRepository", "HelmChart"];

/// An id for each suspension, which is another once the object has been resumed and suspended again.
#[derive(Default)]
pub(in crate::reconcile) struct Suspended {
    documents: BTreeMap<RecordName, String>,
    /// By `Kind/namespace/name`.
    sources: BTreeMap<String, String>,
}

/// Reports each failure, and tries until it succeeds.
pub(super) async fn read(api: Api, repo_config: String, report: impl Fn(Result<Suspended, String>)) {
    loop {
        match list(&api, &repo_config).await {
            Ok(suspended) => return report(Ok(suspended)),
            Err(error) => report(Err(format!("it is not known what is suspended in the cluster: {error}"))),
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn list(api: &Api, repo_config: &str) -> Result<Suspended, ApiError> {
    let mut suspended = Suspended::default();
    let suspension = |metadata: &Value| format!("{}/{}", text(&metadata["uid"]), metadata["generation"]);
    for (kind, group, pointer, value) in SUSPENDING {
        for object in items(&list_any_version(api, group, &flux::plural(kind.name())).await?["items"]) {
            if object.pointer(pointer).map(ToString::to_string).as_deref() == Some(value) {
                let metadata = &object["metadata"];
                let id = DocumentId::new(kind, metadata["namespace"].as_str(), text(&metadata["name"]));
                suspended.documents.insert(id.record(repo_config), suspension(metadata));
            }
        }
    }
    for kind in SOURCES {
        for object in items(&list_any_version(api, "source.toolkit.fluxcd.io", &flux::plural(kind)).await?["items"]) {
            if object["spec"]["suspend"] == true {
                let metadata = &object["metadata"];
                let source = format!("{kind}/{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
                suspended.sources.insert(source, suspension(metadata));
            }
        }
    }
    Ok(suspended)
}

/// Null if the cluster does not serve the kind.
async fn list_any_version(api: &Api, group: &str, plural: &str) -> Result<Value, ApiError> {
    let served = api.find(&format!("/apis/{group}")).await?.unwrap_or_default();
    for version in items(&served["versions"]) {
        if let Some(list) = api.find(&format!("/apis/{group}/{}/{plural}", text(&version["version"]))).await? {
            return Ok(list);
        }
    }
    Ok(Value::Null)
}

/// The suspensions that were found at the switch.
#[derive(Default)]
pub(super) struct Suspensions {
    suspended: Suspended,
    /// The records that are being paused, until that has been seen.
    writing: BTreeSet<RecordName>,
}

impl Suspensions {
    pub fn new(suspended: Suspended) -> Self {
        Self { suspended, writing: BTreeSet::new() }
    }

    /// Whether the document is suspended, and its record does not have that yet.
    pub fn is_new(&self, record: &RecordName, records: &Records) -> bool {
        self.suspended.documents.get(record).is_some_and(|id| records.spec(record).suspension != *id)
    }

    /// A document whose source is suspended counts as suspended itself.
    pub fn note_sources(&mut self, record: &RecordName, document: &DocumentEntry) {
        let mut sources = document.in_force().into_iter().flat_map(|document| &document.source_objects);
        if let Some(id) = sources.find_map(|source| self.suspended.sources.get(source)) {
            self.suspended.documents.entry(record.clone()).or_insert_with(|| id.clone());
        }
    }

    pub fn is_idle(&self) -> bool {
        self.writing.is_empty()
    }

    /// Pauses the document's record if that is due. `failures` gets the record if that fails.
    pub fn take_over(
        &mut self,
        record: &RecordName,
        document: &DocumentEntry,
        records: &Records,
        store: &Store,
        failures: &Tasks<RecordName>,
    ) {
        if !self.is_new(record, records) || records.stored(record).is_none() {
            self.writing.remove(record);
            return;
        }
        if !document.is_read() || !self.writing.insert(record.clone()) {
            return;
        }
        // What git suspends is resumed in git.
        let pause = (!document.is_paused()).then(|| Pause { since: Some(record::now()), ..Pause::default() });
        let store = store.clone();
        let sender = failures.clone();
        let record = record.clone();
        let id = self.suspended.documents[&record].clone();
        let write = async move {
            match store.take_over_suspension(&record, &id, pause).await {
                Ok(()) => tracing::info!(%record, "it is suspended in the cluster, so it starts paused"),
                Err(error) => {
                    tracing::warn!(%record, "it is suspended in the cluster, and its record cannot be paused: {error}");
                    tokio::time::sleep(RETRY).await;
                    sender.send(record);
                }
            }
        };
        failures.start(write).detach();
    }

    pub fn note_failure(&mut self, record: &RecordName) {
        self.writing.remove(record);
    }
}
