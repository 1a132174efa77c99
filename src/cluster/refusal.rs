//! Why a request did not go through, and whether it may have happened all the same.

use std::{fmt, io, time::Duration};

use serde_json::Value;

use crate::model::{
    Cause, Failure,
    json::{items, text},
    names::clipped,
};

/// The server quotes whole specs in some messages.
const LONGEST_MESSAGE: usize = 600;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    /// 0 if there was no answer.
    pub code: u16,
    pub cause: Cause,
    pub message: String,
    /// Each offending field, and what is wrong with it.
    pub fields: Vec<(String, String)>,
    pub lacks_namespace: bool,
}

impl fmt::Display for Refusal {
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

fn cause(code: u16, message: &str) -> Cause {
    let says = |words: &str| message.contains(words);
    match code {
        404 => Cause::Missing,
        403 if says("because it is being terminated") => Cause::Transient,
        401 | 409 | 410 | 429 | 503 => Cause::Transient,
        500 if says("failed to create typed") || says("error decoding") || says("request is too large") => {
            Cause::Refused
        }
        500 if says("failed calling webhook") => Cause::Transient,
        408 | 500.. => Cause::Unknown,
        _ => Cause::Refused,
    }
}

impl Refusal {
    pub fn new(code: u16, cause: Cause, message: String) -> Self {
        Self { code, cause, message, fields: Vec::new(), lacks_namespace: false }
    }

    pub(super) fn unsent(message: String) -> Self {
        Self::new(0, Cause::Transient, message)
    }

    pub(super) fn unanswered(message: String) -> Self {
        Self::new(0, Cause::Unknown, message)
    }

    pub fn timed_out(deadline: Duration) -> Self {
        Self::unanswered(format!("the API server did not answer within {} s", deadline.as_secs()))
    }

    pub(super) fn read(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match (code, text(&status["message"])) {
            (401, _) => "the API server refused the credentials; check the kubeconfig".into(),
            (_, "") => format!("the API server answered HTTP {code}"),
            (_, message) => message.to_owned(),
        };
        let field = |cause: &Value| (text(&cause["field"]).into(), text(&cause["message"]).into());
        Self {
            fields: items(&status["details"]["causes"]).iter().map(field).collect(),
            lacks_namespace: code == 404 && status["details"]["kind"] == "namespaces",
            ..Self::new(code, cause(code, &message), message)
        }
    }

    pub(super) fn of(error: &kube::Error) -> Self {
        if let Some(message) = super::connect::plugin_fault(error) {
            return Self::unsent(message);
        }
        let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
        let kind = root.and_then(|root| root.downcast_ref::<io::Error>()).map(io::Error::kind);
        let message = format!("cannot reach the API server: {}", root.unwrap_or(error));
        match error {
            kube::Error::Api(status) => {
                Self::new(status.code, cause(status.code, &status.message), status.message.clone())
            }
            _ if kind == Some(io::ErrorKind::ConnectionRefused) => Self::unsent(message),
            _ => Self::unanswered(message),
        }
    }

    pub fn failure(&self) -> Failure {
        Failure { cause: self.cause, message: self.to_string() }
    }
}
