//! The objects that the documents have yielded, and which of them count.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    SYSTEM,
    installation::{self, Flags},
    root_id,
};
use crate::{
    import::Yielded,
    model::{Diagnostic, DocumentId, DocumentKind, Object, json::text},
};

/// The controllers' accounts in flux-system. They are left out with the installation, and towline's stands for them.
pub(super) const OWN_ACCOUNTS: [&str; 3] = ["kustomize-controller", "helm-controller", "flux-operator"];

pub(super) struct Item<'a> {
    pub place: usize,
    pub parent: &'a DocumentId,
    pub object: &'a Object,
    pub namespace: String,
    pub value: Value,
}

impl Item<'_> {
    pub fn kind(&self) -> &str {
        self.object.kind.name()
    }

    pub fn name(&self) -> &str {
        &self.object.name
    }

    pub fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    pub fn id(&self) -> Option<DocumentId> {
        document_id(self.kind(), &self.namespace, self.name())
    }

    /// Whether an annotation or a label has this value, in any case.
    pub fn has_mark(&self, key: &str, value: &str) -> bool {
        ["annotations", "labels"].iter().any(|map| text(&self.value["metadata"][map][key]).eq_ignore_ascii_case(value))
    }

    /// The namespace that a reference in this object means.
    pub fn namespace_of<'a>(&'a self, reference: &'a Value) -> &'a str {
        text_or(&reference["namespace"], &self.namespace)
    }

    pub fn diagnostic(&self, message: &str) -> Diagnostic {
        let message = format!("{}/{}/{}: {message}", self.kind(), self.namespace, self.name());
        let origin = &self.object.origin;
        let message = self.object.secrets().scrub(&message);
        Diagnostic { path: origin.path.to_string(), position: origin.position, message }
    }
}

pub(super) fn document_id(kind: &str, namespace: &str, name: &str) -> Option<DocumentId> {
    let kind = DocumentKind::OF_FLUX.into_iter().find(|known| known.name() == kind)?;
    Some(DocumentId::new(kind, Some(namespace), name))
}

/// To Flux, an empty string is a missing one.
pub(super) fn text_or<'a>(value: &'a Value, default: &'a str) -> &'a str {
    value.as_str().filter(|text| !text.is_empty()).unwrap_or(default)
}

pub(super) fn read(yielded: &[Yielded]) -> Vec<Item<'_>> {
    let mut targets = BTreeMap::<DocumentId, String>::new();
    let mut items = Vec::new();
    for (place, Yielded { parent, object }) in yielded.iter().enumerate() {
        // A chart's objects often name no namespace, and then have the release's.
        let inherited = targets.get(parent).unwrap_or(&parent.namespace);
        let namespace = object.namespace.as_deref().unwrap_or(inherited).to_owned();
        let item = Item { place, parent, object, namespace, value: object.value() };
        if let Some(id) = item.id() {
            targets.entry(id).or_insert_with(|| text_or(&item.spec()["targetNamespace"], &item.namespace).into());
        }
        items.push(item);
    }
    items
}

pub(super) struct Tree<'a> {
    pub flags: Flags,
    /// Documents that run as a service account outside flux-system. Flux's objects never reach the API server, whose
    /// RBAC would keep a tenant from defining one in another namespace, so the translation has to.
    ///
    /// A document that a tenant defines is one too, even if that definition is refused. Its last valid version is then
    /// still rendered, and what that yields must stay confined.
    pub tenants: BTreeSet<DocumentId>,
    /// What each FluxInstance says of the root's source.
    pub syncs: Vec<Value>,
    counted: BTreeMap<(&'a str, &'a str, &'a str), &'a Item<'a>>,
}

impl<'a> Tree<'a> {
    pub fn new(items: &'a [Item<'a>]) -> Self {
        // The flags say who is a tenant, and a tenant must not set the flags. No object in flux-system that counts is one.
        // Not even this first look may count a tenant's object, which could stand in the place of the installation.
        let trusted = Self::under(items.iter().filter(|item| item.parent.namespace == SYSTEM), Flags::default());
        let first = Self::under(items.iter(), installation::flags(&trusted));
        let tree = Self::under(items.iter(), installation::flags(&first));
        Self { syncs: installation::syncs(&tree), ..tree }
    }

    fn under(items: impl Iterator<Item = &'a Item<'a>>, flags: Flags) -> Self {
        let mut tree = Self { flags, tenants: BTreeSet::new(), syncs: Vec::new(), counted: BTreeMap::new() };
        let mut refused = BTreeSet::<DocumentId>::new();
        for item in items {
            let parent = item.parent;
            if refused.contains(parent) && tree.get(parent.kind.name(), &parent.namespace, &parent.name).is_none() {
                tree.tenants.insert(parent.clone());
            }
            let is_by_tenant = tree.tenants.contains(parent);
            if is_by_tenant && item.namespace != parent.namespace {
                refused.extend(item.id().filter(|id| *id != root_id()));
                continue;
            }
            let key = (item.kind(), item.namespace.as_str(), item.name());
            if tree.counted.contains_key(&key) {
                continue;
            }
            tree.counted.insert(key, item);
            if is_by_tenant || (item.namespace != SYSTEM && tree.service_account(item).is_some()) {
                tree.tenants.extend(item.id());
            }
        }
        tree
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&'a Item<'a>> {
        self.counted.get(&(kind, namespace, name)).copied()
    }

    pub fn items(&self) -> impl Iterator<Item = &'a Item<'a>> {
        self.counted.values().copied()
    }

    pub fn all(&self, kind: &'a str, namespace: &str) -> Vec<&'a Item<'a>> {
        let of_kind = self.counted.range((kind, "", "")..).take_while(|(key, _)| key.0 == kind);
        of_kind.filter(|(key, _)| key.1 == namespace).map(|(_, item)| *item).collect()
    }

    /// `NAMESPACE/NAME`, or `None` for towline's own rights.
    pub fn service_account(&self, item: &Item) -> Option<String> {
        let name = text_or(&item.spec()["serviceAccountName"], &self.flags.of(item.kind()).default_service_account);
        let is_controller = item.namespace == SYSTEM && OWN_ACCOUNTS.contains(&name);
        (!name.is_empty() && !is_controller).then(|| format!("{}/{name}", item.namespace))
    }
}
