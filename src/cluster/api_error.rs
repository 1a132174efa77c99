//! Why a request did not go through, and whether it may have happened all the same.

use std::{fmt, io, time::Duration};

use kube::client::AuthError;
use serde_json::Value;

use crate::model::{
    Cause, Failure,
    json::{items, text},
    names::clipped,
};

/// The server quotes whole specs in some messages.
const LONGEST_MESSAGE: usize = 600;

// For these faults the server gives nothing but prose. Each is matched at the very start of the message, before
// anything that it quotes.
const UNTYPED: &str = "failed to create typed patch object";
const WEBHOOK_DENIAL: &str = "admission webhook \"";
const WEBHOOK_FAILURE: &str = "Internal error occurred: failed calling webhook ";
const VERSION_TOO_LARGE: [&str; 2] = ["Timeout: Too large resource version", "Too large resource version"];
/// Faults of the object that come as HTTP 500.
const BAD_OBJECT: [&str; 7] = [
    "failed to create typed ",
    "failed to convert new object ",
    "failed to convert to unversioned ",
    "error decoding ",
    "etcdserver: request is too large",
    "rpc error: code = ResourceExhausted desc = trying to send message larger than max",
    "failed to create manager for existing fields: failed to convert new object ",
];

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    /// 0 if there was no answer.
    pub code: u16,
    pub cause: Cause,
    pub message: String,
    /// The fields that the server's own validation objects to. A denial by a webhook or a policy has none.
    pub fields: Vec<String>,
    pub lacks_namespace: bool,
    /// One of towline's own deadlines passed with no answer.
    pub is_timeout: bool,
    /// The name of the object that the answer is about, if it gives one.
    subject: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shortened(&self.message))
    }
}

/// Keeps both ends: "field is immutable" comes after the quoted value.
fn shortened(message: &str) -> String {
    if message.len() <= LONGEST_MESSAGE {
        return message.into();
    }
    let tail = &message[message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 3)..];
    format!("{}{tail}", clipped(message, LONGEST_MESSAGE * 2 / 3))
}

fn cause(code: u16, message: &str, causes: &[Value]) -> Cause {
    match code {
        404 => Cause::Missing,
        403 if causes.iter().any(|cause| cause["reason"] == "NamespaceTerminating") => Cause::Transient,
        401 | 409 | 410 | 429 | 503 => Cause::Transient,
        500 if BAD_OBJECT.iter().any(|start| message.starts_with(start)) => Cause::Refused,
        500 if message.starts_with(WEBHOOK_FAILURE) => Cause::Transient,
        408 | 500.. => Cause::Unknown,
        _ => Cause::Refused,
    }
}

/// A policy's denial has causes with no reason. A webhook's may have any, so only its prefix tells.
fn invalid_fields(code: u16, message: &str, causes: &[Value]) -> Vec<String> {
    if code != 422 || message.starts_with(WEBHOOK_DENIAL) {
        return Vec::new();
    }
    causes.iter().filter(|cause| cause["reason"].is_string()).map(|cause| text(&cause["field"]).into()).collect()
}

/// kube's own messages quote what an exec plugin printed, which may be a token.
pub(super) fn describe_exec_error(error: &kube::Error) -> Option<String> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let what = match causes.find_map(|cause| cause.downcast_ref())? {
        AuthError::AuthExecRun { cmd, out } => format!("{cmd} failed ({})", out.status),
        AuthError::AuthExecParse(_) => "printed no valid ExecCredential".into(),
        AuthError::AuthExecStart(error) => format!("cannot be started ({error})"),
        _ => return None,
    };
    Some(format!("the kubeconfig's exec plugin {what}; try that kubeconfig with kubectl"))
}

impl ApiError {
    pub fn new(code: u16, cause: Cause, message: String) -> Self {
        Self {
            code,
            cause,
            message,
            fields: Vec::new(),
            lacks_namespace: false,
            is_timeout: false,
            subject: String::new(),
        }
    }

    /// Whether the server's own validation refused the object.
    pub(super) fn is_invalid(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Whether an apply's body does not fit the schema: it has an unknown field, a wrong type or a repeated key.
    pub(super) fn is_untyped(&self) -> bool {
        self.code == 500 && self.message.starts_with(UNTYPED)
    }

    /// Whether a watch cannot resume: its resourceVersion has been compacted, or lies ahead of a restored etcd.
    pub(super) fn is_version_unavailable(&self) -> bool {
        self.code == 410 || (self.code == 504 && VERSION_TOO_LARGE.iter().any(|start| self.message.starts_with(start)))
    }

    pub(super) fn is_about_missing(&self, name: &str) -> bool {
        self.code == 404 && self.subject == name
    }

    pub(super) fn into_immutable(self) -> Self {
        Self { cause: Cause::Immutable, ..self }
    }

    pub(super) fn unsent(message: String) -> Self {
        Self::new(0, Cause::Transient, message)
    }

    pub(super) fn unanswered(message: String) -> Self {
        Self::new(0, Cause::Unknown, message)
    }

    pub fn timed_out(deadline: Duration) -> Self {
        let message = format!("the API server did not answer within {} s", deadline.as_secs());
        Self { is_timeout: true, ..Self::unanswered(message) }
    }

    pub(super) fn read(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match (code, text(&status["message"])) {
            (401, _) => "the API server refused the credentials; check the kubeconfig".into(),
            (_, "") => format!("the API server answered HTTP {code}"),
            (_, message) => message.to_owned(),
        };
        let details = &status["details"];
        let causes = items(&details["causes"]);
        Self {
            fields: invalid_fields(code, &message, causes),
            lacks_namespace: code == 404 && details["kind"] == "namespaces",
            subject: text(&details["name"]).into(),
            ..Self::new(code, cause(code, &message, causes), message)
        }
    }

    pub(super) fn of(error: &kube::Error) -> Self {
        if let Some(message) = describe_exec_error(error) {
            return Self::unsent(message);
        }
        let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
        let kind = root.and_then(|root| root.downcast_ref::<io::Error>()).map(io::Error::kind);
        let message = format!("cannot reach the API server: {}", root.unwrap_or(error));
        match error {
            kube::Error::Api(status) => {
                Self::new(status.code, cause(status.code, &status.message, &[]), status.message.clone())
            }
            _ if kind == Some(io::ErrorKind::ConnectionRefused) => Self::unsent(message),
            _ => Self::unanswered(message),
        }
    }

    pub fn failure(&self) -> Failure {
        Failure { cause: self.cause, message: self.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(code: u16, message: &str, details: Value) -> ApiError {
        ApiError::read(code, json!({"message": message, "details": details}).to_string().as_bytes())
    }

    #[test]
    fn only_the_servers_own_validation_makes_an_object_invalid() {
        let causes = json!({"causes": [{"reason": "FieldValueForbidden", "field": "data"}]});
        assert!(read(422, r#"ConfigMap "denied" is invalid: admission webhook "a""#, causes.clone()).is_invalid());
        assert!(!read(422, r#"admission webhook "a" denied the request: no"#, causes).is_invalid());
        assert!(!read(422, r#"configmaps "a" is forbidden"#, json!({"causes": [{"message": "no"}]})).is_invalid());
    }

    #[test]
    fn words_that_a_message_quotes_decide_nothing() {
        let cause = |code, message| read(code, message, Value::Null).cause;
        assert_eq!(cause(403, r#"roles "because it is being terminated" is forbidden"#), Cause::Refused);
        assert_eq!(cause(500, r#"timeout on "failed to create typed error decoding ""#), Cause::Unknown);
        assert_eq!(cause(500, "failed to create typed patch object: failed calling webhook "), Cause::Refused);
        let terminating = json!({"causes": [{"reason": "NamespaceTerminating"}]});
        assert_eq!(read(403, "forbidden", terminating).cause, Cause::Transient);
    }

    #[test]
    fn a_timeout_is_not_told_by_its_words() {
        let late = ApiError::timed_out(Duration::from_secs(40));
        assert!(late.is_timeout);
        assert!(!ApiError::unanswered(late.message).is_timeout);
    }

    #[test]
    fn an_object_is_missing_only_if_the_details_name_it() {
        assert!(read(404, "not found", json!({"name": "a"})).is_about_missing("a"));
        assert!(!read(404, r#"no kind "a""#, Value::Null).is_about_missing("a"));
    }
}
