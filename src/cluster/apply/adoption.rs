//! Taking over an object that another tool applied.

use serde_json::{Value, json};

use super::applier::{Applier, MOST_ROUNDS};
use crate::{
    cluster::{
        ApiError,
        body::{self, content},
        fields,
    },
    model::{
        json::remove,
        marks::{HOOK_ANNOTATION, HOOK_RUN_ANNOTATION, OWNER_LABEL},
    },
};

impl Applier<'_> {
    /// What `kubectl apply` last declared, while the object is being adopted; else null.
    pub(super) fn adopted_manifest(&self, live: &Value) -> Value {
        let is_new_to_us = self.request.live.as_ref().is_none_or(|live| live.owner.is_none());
        if fields::awaits_adoption(live, is_new_to_us) {
            return body::last_applied(live, &self.request.id.kind);
        }
        Value::Null
    }

    /// Whether Argo CD's last apply was of this manifest, so that applying it could only undo edits.
    pub fn keeps_edits(&self, live: &Value) -> bool {
        if !self.request.keeps_edits || !live["metadata"]["labels"][OWNER_LABEL].is_null() {
            return false;
        }
        let mut last = body::last_applied(live, &self.request.id.kind);
        let mut wanted = content(self.body.clone());
        for manifest in [&mut last, &mut wanted] {
            body::keep_live(manifest, live, &self.request.object.rules);
            // kubectl adds an empty one.
            if manifest["metadata"]["annotations"] == json!({}) {
                remove(manifest, "/metadata", "annotations");
            }
        }
        last == wanted
    }

    /// Whether this hook was run by another tool, or by a towline that marked no runs, and has not changed since.
    pub fn adopts_hook(&self, live: &Value) -> bool {
        let Some(hook) = self.request.hook.as_ref().filter(|hook| hook.adopts) else { return false };
        let annotations = &live["metadata"]["annotations"];
        let manifest = &annotations[HOOK_ANNOTATION];
        let is_unchanged =
            manifest.is_null() || *manifest == hook.marks.manifest || self.request.object.rules.holds_generated;
        annotations[HOOK_RUN_ANNOTATION].is_null() && is_unchanged
    }

    pub(super) async fn finish_adoption(&self, after: Value) -> Result<Value, ApiError> {
        let Some(entries) = fields::without_deploy_tools(&after) else { return Ok(after) };
        let mut adopted = self.set_managers(&after, entries).await;
        for _ in 0..MOST_ROUNDS {
            if !adopted.as_ref().is_err_and(|error| error.code == 409) {
                break;
            }
            let live = self.api.get(&self.path).await?;
            // Someone's edit must not become part of the baseline. A controller's status is no edit.
            if live["metadata"]["generation"].is_null()
                || live["metadata"]["generation"] != after["metadata"]["generation"]
            {
                break;
            }
            let Some(entries) = fields::without_deploy_tools(&live) else { return Ok(live) };
            adopted = self.set_managers(&live, entries).await;
        }
        adopted
    }
}
