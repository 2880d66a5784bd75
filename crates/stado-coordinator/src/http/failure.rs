//! Errors as HTTP answers. Every one is an [`ApiError`] in JSON.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Objects;

pub(crate) struct Failure(StatusCode, ApiError);

impl Failure {
    /// For a caller who is known.
    pub fn forbidden(problem: impl ToString) -> Self {
        Self(StatusCode::FORBIDDEN, ApiError::new(ErrorCode::Auth, problem))
    }

    pub fn too_large(problem: &str) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, ApiError::refused(problem))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let status = match error.error_code {
            ErrorCode::Refused | ErrorCode::Config => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::Auth => StatusCode::UNAUTHORIZED,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::InfraDown if error.retryable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error)
    }
}

impl From<stado_store::StoreError> for Failure {
    fn from(error: stado_store::StoreError) -> Self {
        crate::stores::failure(error).into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        ApiError { retryable: Objects::is_outage(&error), ..ApiError::broken(error) }.into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let scheme = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, scheme, Json(error)).into_response()
    }
}

/// Axum refuses a malformed request, or one for no route, in plain text.
pub(super) async fn as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let words = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let error = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            return Failure::too_large("a request may have 1 MiB of JSON at most").into_response();
        }
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => ApiError::new(
            ErrorCode::NotFound,
            "the coordinator has no such route; it may be an older version of Stado",
        ),
        _ => {
            let words = String::from_utf8_lossy(&words);
            ApiError::refused(format!("the request cannot be read: {words}"))
        }
    };
    Failure(status, error).into_response()
}
