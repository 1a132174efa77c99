//! What is suspended in the cluster starts paused. The record notes each suspension that became a pause, so that
//! `towline resume` ends it for good.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    cluster::{Api, ApiError},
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

/// An id for each suspension, which is another once the object has been resumed and suspended again.
pub(super) type Suspended = BTreeMap<RecordName, String>;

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
    let mut suspended = Suspended::new();
    for (kind, group, pointer, value) in SUSPENDING {
        let Some(served) = api.find(&format!("/apis/{group}")).await? else { continue };
        for version in items(&served["versions"]) {
            let path = format!("/apis/{group}/{}/{}s", text(&version["version"]), kind.name().to_lowercase());
            let Some(list) = api.find(&path).await? else { continue };
            for object in items(&list["items"]) {
                if object.pointer(pointer).map(ToString::to_string).as_deref() == Some(value) {
                    let metadata = &object["metadata"];
                    let id = DocumentId::new(kind, metadata["namespace"].as_str(), text(&metadata["name"]));
                    let suspension = format!("{}/{}", text(&metadata["uid"]), metadata["generation"]);
                    suspended.insert(id.record(repo_config), suspension);
                }
            }
            break;
        }
    }
    Ok(suspended)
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
        self.suspended.get(record).is_some_and(|id| records.spec(record).suspension != *id)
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
        let pause = (!document.is_paused()).then(|| Pause { since: Some(record::now()), until: None });
        let (store, sender, record) = (store.clone(), failures.clone(), record.clone());
        let id = self.suspended[&record].clone();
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
