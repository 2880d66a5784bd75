//! The error that every route and every `--json` command returns.

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::{ErrorKind, Retry, registry};

/// A failure, as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[serde(tag = "status", rename = "error")]
#[error("{message}")]
pub struct ApiError {
    pub error_code: ErrorCode,
    pub retryable: bool,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    Refused,
    Config,
    Auth,
    NotFound,
    RateLimit,
    Timeout,
    InfraDown,
    #[serde(other)]
    Unknown,
}

impl ApiError {
    pub fn new(error_code: ErrorCode, message: impl ToString) -> Self {
        let retryable =
            matches!(error_code, ErrorCode::RateLimit | ErrorCode::Timeout | ErrorCode::InfraDown);
        Self { error_code, retryable, message: message.to_string() }
    }

    pub fn refused(problem: impl ToString) -> Self {
        Self::new(ErrorCode::Refused, problem)
    }

    /// A failure of the database, the disk or the operating system.
    pub fn internal(error: impl ToString) -> Self {
        Self { retryable: false, ..Self::new(ErrorCode::InfraDown, error) }
    }

    pub fn misconfigured(error: impl ToString) -> Self {
        Self::new(ErrorCode::Config, error)
    }

    pub fn http_status(&self) -> StatusCode {
        match self.error_code {
            ErrorCode::Refused | ErrorCode::Config => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::Auth => StatusCode::UNAUTHORIZED,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::InfraDown if self.retryable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<registry::Refusal> for ApiError {
    fn from(refusal: registry::Refusal) -> Self {
        Self::refused(refusal)
    }
}

impl From<stado_core::Error> for ApiError {
    fn from(error: stado_core::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::CredentialRefused => ErrorCode::Auth,
            ErrorKind::InvalidConfig => ErrorCode::Config,
            ErrorKind::NotFound => ErrorCode::NotFound,
            ErrorKind::RateLimited => ErrorCode::RateLimit,
            ErrorKind::Unexpected if error.retry() == Retry::Never => ErrorCode::Unknown,
            ErrorKind::Unexpected => ErrorCode::InfraDown,
            _ => ErrorCode::Refused,
        };
        Self::new(code, error)
    }
}
