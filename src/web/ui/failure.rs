//! A request that is not served, as the page is told of it.

use axum::{
    Json,
    extract::rejection::{JsonRejection, QueryRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::cluster::ApiError;

pub(super) type Answer = Result<Json<Value>, Failure>;

#[derive(Debug)]
pub(super) struct Failure {
    pub status: StatusCode,
    pub message: String,
    /// It is the cluster that refuses the user.
    pub is_forbidden: bool,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_forbidden: false }
    }

    pub fn unavailable(message: String) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// `what` follows "cannot".
    pub fn of(what: &str, error: &ApiError) -> Self {
        let status = match error.code {
            400 => StatusCode::BAD_REQUEST,
            403 => StatusCode::FORBIDDEN,
            404 => StatusCode::NOT_FOUND,
            // That includes the cluster's 401, which the page would take for a wrong token.
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status, message: format!("cannot {what}: {error}"), is_forbidden: error.code == 403 }
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut body = json!({"error": self.message});
        if self.is_forbidden {
            body["forbidden"] = true.into();
        }
        (self.status, Json(body)).into_response()
    }
}
