//! A server, a webhook or a policy may quote what it was sent, and what the object held before.

use serde_json::Value;

use super::{Api, ApiError};
use crate::model::{Cause, Object, Secrets};

impl ApiError {
    /// Masks secret values in the message. `live` is null if there is no such object.
    pub(super) fn scrub(&mut self, sent: Option<&Object>, live: &Value) {
        let manifest = sent.map(Object::value).unwrap_or_default();
        let mut secrets = Secrets::of_secret(&manifest);
        secrets.extend(&Secrets::of_live(live, &manifest));
        if let Some(object) = sent {
            secrets.extend(object.secrets());
        }
        self.message = secrets.scrub(&self.message);
    }

    /// Like `scrub`, with the live object read from `path` if the server can have looked at it.
    pub(super) async fn scrubbed(mut self, api: &Api, path: &str, sent: Option<&Object>) -> Self {
        let was_refused = self.code != 0 && matches!(self.cause, Cause::Refused | Cause::Immutable);
        // With no right to read it, the refusal's own reason matters most.
        let live = if was_refused { api.find(path).await.ok().flatten() } else { None };
        self.scrub(sent, &live.unwrap_or_default());
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::encode_base64;

    #[test]
    fn a_secrets_values_are_masked_in_either_form() {
        let mut error = ApiError::unsent("denied: hunter2, aHVudGVyMg==".into());
        error.scrub(None, &json!({"kind": "Secret", "data": {"a": encode_base64("hunter2")}}));
        assert_eq!(error.message, "denied: ***, ***");
    }
}
