//! Errors as E2B's plain HTTP routes give them.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stockade_api::{Code, Error};

pub type Reply<T> = Result<T, Fault>;

pub struct Fault {
    pub status: StatusCode,
    pub message: String,
    elsewhere: Option<Box<str>>,
}

impl Fault {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), elsewhere: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn missing(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// For a request to a sandbox itself. The SDKs know one that does not run by this status and these words.
    pub fn inside(error: Error) -> Self {
        match error.code {
            _ if is_gone(&error) => Self::new(StatusCode::BAD_GATEWAY, "The sandbox was not found"),
            Code::UnknownUser => Self::new(StatusCode::UNAUTHORIZED, error.to_string()),
            _ => error.into(),
        }
    }
}

pub fn is_gone(error: &Error) -> bool {
    matches!(error.code, Code::SandboxNotFound | Code::SandboxNotRunning)
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let status = if error.code == Code::UnknownTemplate { 404 } else { error.code.http_status() };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, message: error.to_string(), elsewhere: error.elsewhere }
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            // The SDKs would repeat a POST after a 502 or a 503.
            _ => (header::HeaderName::from_static("should-retry"), "false"),
        };
        let body = Json(json!({ "code": self.status.as_u16(), "message": self.message }));
        let elsewhere = self.elsewhere.map(|it| axum::Extension(crate::member::Elsewhere(it)));
        (self.status, elsewhere, [(advice.0, HeaderValue::from_static(advice.1))], body).into_response()
    }
}
