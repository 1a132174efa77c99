//! One of Argo CD's objects, from git or from the cluster.

use serde_json::Value;

use super::clusters::SECRET_TYPE_LABEL;
use crate::model::json::secret_value;
use crate::{
    import::Yielded,
    model::{
        Diagnostic, DocumentId, DocumentKind,
        json::{items, text},
        marks::ApplyRule,
    },
};

pub(super) const APPLICATION: &str = "Application";
pub(super) const SET: &str = "ApplicationSet";
pub(super) const PROJECT: &str = "AppProject";
pub(super) const CONFIG_MAP: &str = "argocd-cm";
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

pub(super) struct Item<'a> {
    /// Its place among all that was yielded. `None` for one from the cluster.
    pub yielded: Option<(usize, &'a Yielded)>,
    pub namespace: String,
    pub value: Value,
}

impl<'a> Item<'a> {
    pub fn kind(&self) -> &str {
        text(&self.value["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self.value["metadata"]["name"])
    }

    pub fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    pub fn parent(&self) -> Option<&'a DocumentId> {
        self.yielded.map(|(_, yielded)| &yielded.parent)
    }

    pub fn id(&self) -> Option<DocumentId> {
        let kind = match self.kind() {
            APPLICATION => DocumentKind::Application,
            SET => DocumentKind::ApplicationSet,
            _ => return None,
        };
        Some(DocumentId::new(kind, Some(&self.namespace), self.name()))
    }

    pub fn annotation(&self, key: &str) -> &str {
        text(&self.value["metadata"]["annotations"][key])
    }

    pub fn wave(&self) -> i32 {
        self.yielded.map_or(0, |(_, yielded)| yielded.object.rules.wave.number)
    }

    /// Whether its parent leaves it out, as for the hook `Skip`. Neither `kubectl apply` nor a set reads such marks.
    pub fn is_skipped(&self) -> bool {
        self.yielded.is_some_and(|(_, Yielded { parent, object })| {
            parent.kind == DocumentKind::Application
                && object.rules.apply == ApplyRule::Skip
                && !object.rules.is_prerequisite
        })
    }

    /// These two are for an Application.
    pub fn project(&self) -> &str {
        text_or(&self.spec()["project"], "default")
    }

    pub fn has_finalizer(&self) -> bool {
        items(&self.value["metadata"]["finalizers"]).iter().any(|it| text(it).split('/').next() == Some(FINALIZER))
    }

    /// These two are for a Secret.
    pub fn secret_type(&self) -> &str {
        text(&self.value["metadata"]["labels"][SECRET_TYPE_LABEL])
    }

    pub fn secret_key(&self, key: &str) -> String {
        secret_value(&self.value, key).trim().into()
    }

    pub fn diagnostic(&self, message: &str) -> Diagnostic {
        let message = format!("{}/{}/{}: {message}", self.kind(), self.namespace, self.name());
        let Some((_, Yielded { object, .. })) = self.yielded else {
            return Diagnostic::in_file("the cluster", message);
        };
        let message = object.secrets().scrub(&message);
        Diagnostic { path: object.origin.path.to_string(), position: object.origin.position, message }
    }
}

/// To Argo CD, an empty string is a missing one.
pub(super) fn text_or<'a>(value: &'a Value, default: &'a str) -> &'a str {
    value.as_str().filter(|text| !text.is_empty()).unwrap_or(default)
}
