//! Errors as HTTP responses. The body of each is an [`ApiError`] in JSON.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::{Objects, StoreError};

pub(crate) struct HttpError(StatusCode, ApiError);

impl HttpError {
    /// The caller is authenticated, and is not allowed to do this.
    pub fn forbidden(problem: impl ToString) -> Self {
        Self(StatusCode::FORBIDDEN, ApiError::new(ErrorCode::Auth, problem))
    }

    /// Says which part of a request the error is about.
    pub fn prefixed(mut self, part: impl Display) -> Self {
        self.1.message = format!("{part}: {}", self.1.message);
        self
    }

    pub fn too_large(problem: &str) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, ApiError::refused(problem))
    }

    /// An error from a vendor or a host. It must not read as the coordinator's own: a client waits
    /// for a 503 to pass, and takes a 401 for a bad token.
    pub fn upstream(error: ApiError) -> Self {
        let is_upstream = error.retryable || error.error_code == ErrorCode::Auth;
        if is_upstream { Self(StatusCode::BAD_GATEWAY, error) } else { error.into() }
    }
}

impl From<ApiError> for HttpError {
    fn from(error: ApiError) -> Self {
        Self(error.http_status(), error)
    }
}

impl From<StoreError> for HttpError {
    fn from(error: StoreError) -> Self {
        crate::storage::store_error(error).into()
    }
}

impl From<std::io::Error> for HttpError {
    fn from(error: std::io::Error) -> Self {
        ApiError { retryable: Objects::is_outage(&error), ..ApiError::internal(error) }.into()
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let scheme = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, scheme, Json(error)).into_response()
    }
}

/// Converts axum's plain-text rejection of a malformed request or an unknown route to JSON.
pub(crate) async fn rejection_to_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    let error = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            ApiError::refused("a request may have 1 MiB of JSON at most")
        }
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => ApiError::new(
            ErrorCode::NotFound,
            "the coordinator has no such route; it may be an older version of Stado",
        ),
        _ => ApiError::refused(format!("the request cannot be read: {body}")),
    };
    HttpError(status, error).into_response()
}
