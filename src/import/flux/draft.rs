//! A document while it is being translated, and what its three kinds have in common.

use serde_json::{Value, json};

use super::{
    SYSTEM,
    tree::{Item, Tree},
};
use crate::{
    import::Translated,
    model::{
        Diagnostic, DocumentId,
        json::{items, text},
        marks::PruneRule,
    },
};

pub(super) struct Draft<'a> {
    pub tree: &'a Tree<'a>,
    pub item: &'a Item<'a>,
    pub id: DocumentId,
    pub spec: Value,
    pub errors: Vec<Diagnostic>,
    /// Errors about objects that no document has rendered.
    pub missing: Vec<Diagnostic>,
    pub remarks: Vec<String>,
    pub definers: Vec<DocumentId>,
    pub sources: Vec<String>,
    pub depends_on: Vec<DocumentId>,
    pub awaits_children: bool,
    pub awaits: Vec<DocumentId>,
}

impl<'a> Draft<'a> {
    pub fn new(tree: &'a Tree<'a>, item: &'a Item<'a>, id: DocumentId) -> Self {
        Self {
            tree,
            item,
            id,
            spec: json!({}),
            errors: Vec::new(),
            missing: Vec::new(),
            remarks: Vec::new(),
            definers: Vec::new(),
            sources: Vec::new(),
            depends_on: Vec::new(),
            awaits_children: false,
            awaits: Vec::new(),
        }
    }

    pub fn refused(tree: &'a Tree<'a>, item: &'a Item<'a>, id: DocumentId, error: Diagnostic) -> Translated {
        Self { errors: vec![error], ..Self::new(tree, item, id) }.finish()
    }

    pub fn refuse(&mut self, field: &str, why: &str) {
        self.errors.push(self.item.diagnostic(&format!("{field}: {why}")));
    }

    /// Takes over the fields that have the same name and shape here.
    pub fn copy(&mut self, fields: &[&str]) {
        for field in fields {
            put(&mut self.spec, field, self.item.spec()[field].clone());
        }
    }

    /// Suspension, the service account, the owner's labels under `group`, and the marks on the object itself.
    pub fn common_fields(&mut self, group: &str) {
        let item = self.item;
        self.spec["commonMetadata"] = with_owner_labels(&item.spec()["commonMetadata"], group, &self.id);
        self.obey_suspension(item);
        if item.object.rules.prune == PruneRule::Never {
            self.spec["deletionPolicy"] = json!("Orphan");
        }
        match self.tree.service_account(item) {
            Some(account) => self.spec["serviceAccount"] = json!(account),
            None if self.tree.tenants.contains(item.parent) => {
                let why = format!("{} runs as a service account, so what it defines must name one too", item.parent);
                self.refuse("spec.serviceAccountName", &why);
            }
            None => {}
        }
    }

    /// `item` is the document's own object, or one of its sources.
    pub fn obey_suspension(&mut self, item: &Item) {
        // With one of these marks Flux does not apply the object, so what git says of it may not be what runs.
        let is_unapplied = item.has_mark("kustomize.toolkit.fluxcd.io/reconcile", "disabled")
            || item.has_mark("kustomize.toolkit.fluxcd.io/ssa", "Ignore");
        if is_unapplied || item.spec()["suspend"] == true {
            self.spec["paused"] = json!(true);
        }
        if item.has_mark("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent") {
            let message = "kustomize.toolkit.fluxcd.io/ssa: with IfNotPresent the cluster's copy counts, which towline \
                           does not read; remove the mark";
            self.errors.push(item.diagnostic(message));
        }
    }

    /// A Kustomization or a HelmRelease depends on others of its own kind.
    pub fn dependencies(&mut self) {
        for other in items(&self.item.spec()["dependsOn"]) {
            let namespace = self.item.namespace_of(other);
            self.depends_on.push(DocumentId::new(self.id.kind, Some(namespace), text(&other["name"])));
        }
    }

    pub fn finish(mut self) -> Translated {
        let lacks_source = self.errors.is_empty() && !self.missing.is_empty();
        self.errors.append(&mut self.missing);
        self.errors.sort();
        self.errors.dedup();
        self.definers.sort();
        self.definers.dedup();
        Translated {
            cluster_secret: None,
            may_be_tenant: self.id.namespace != SYSTEM && self.tree.service_account(self.item).is_none(),
            id: self.id,
            yielded: self.item.place,
            definers: self.definers,
            sources: self.sources,
            // Flux deletes nothing of what is suspended.
            keep_when_removed: self.spec["deletionPolicy"] == "Orphan" || self.spec["paused"] == true,
            spec: if self.errors.is_empty() { Ok(self.spec) } else { Err(self.errors) },
            lacks_source,
            depends_on: self.depends_on,
            awaits_children: self.awaits_children,
            awaits: self.awaits,
        }
    }
}

/// Whether Flux would take the value for a missing one.
pub(super) fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

/// Sets a field of a map, unless the value says nothing.
pub(super) fn put(map: &mut Value, field: &str, value: impl Into<Value>) {
    let value = value.into();
    if let Some(map) = map.as_object_mut()
        && !is_unset(&value)
    {
        map.insert(field.into(), value);
    }
}

/// A map of those `fields` that say something.
pub(super) fn pick(from: &Value, fields: &[&str]) -> Value {
    let mut picked = json!({});
    for field in fields {
        put(&mut picked, field, from[field].clone());
    }
    picked
}

/// `commonMetadata` with the two labels that Flux puts on every object, so that taking over changes none.
pub(super) fn with_owner_labels(metadata: &Value, group: &str, id: &DocumentId) -> Value {
    let mut labels = metadata["labels"].as_object().cloned().unwrap_or_default();
    labels.insert(format!("{group}/name"), json!(id.name));
    labels.insert(format!("{group}/namespace"), json!(id.namespace));
    let mut result = pick(metadata, &["annotations"]);
    put(&mut result, "labels", labels);
    result
}

/// `patches`, followed by the two lists that the beta versions have beside it.
pub(super) fn patches(holder: &Value) -> Vec<Value> {
    let mut all = items(&holder["patches"]).to_vec();
    for patch in items(&holder["patchesStrategicMerge"]) {
        all.push(json!({"patch": patch.to_string()}));
    }
    for patch in items(&holder["patchesJson6902"]) {
        all.push(json!({"patch": patch["patch"].to_string(), "target": patch["target"]}));
    }
    all
}

/// A Secret of `item`'s, which is always in its own namespace.
pub(super) fn secret_ref(item: &Item, reference: &Value) -> Value {
    if is_unset(reference) { Value::Null } else { json!({"name": reference["name"], "namespace": item.namespace}) }
}
