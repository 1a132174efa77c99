//! Which StorageClasses bind a claim only once a pod uses it. No wave waits for such a claim to be bound.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cluster::{self, Api, Scope},
    model::{Change, Kind, Resource, json::text},
};

pub(super) struct StorageClass {
    name: Box<str>,
    binds_late: bool,
}

/// It never returns.
pub(super) async fn watch(api: Api, send: impl Fn(Change<StorageClass>)) {
    let resource = Resource {
        kind: Kind::new("storage.k8s.io", "StorageClass"),
        version: "v1".into(),
        plural: "storageclasses".into(),
        namespaced: false,
        // The metadata is not enough.
        has_status: true,
    };
    let scope = Scope { resource, namespace: String::new(), labels: String::new() };
    let read = |class: Value| StorageClass {
        name: text(&class["metadata"]["name"]).into(),
        binds_late: class["volumeBindingMode"] == "WaitForFirstConsumer",
    };
    cluster::follow(api, scope, read, send).await;
}

/// Brings the names of the late-binding classes up to date. `false` if the change tells nothing.
pub(super) fn update(late_binding: &mut BTreeSet<Box<str>>, change: Change<StorageClass>) -> bool {
    match change {
        Change::Listed(classes) => {
            *late_binding = classes.into_iter().filter(|class| class.binds_late).map(|class| class.name).collect();
        }
        Change::Seen(class) if class.binds_late => {
            late_binding.insert(class.name);
        }
        Change::Seen(class) | Change::Gone(class) => {
            late_binding.remove(&class.name);
        }
        Change::Interrupted | Change::Resumed => return false,
        Change::Lost(failure) => tracing::debug!("cannot tell how claims are bound: {}", failure.message),
    }
    true
}
