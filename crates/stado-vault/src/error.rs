//! The errors of the credential stores, grouped by what the caller should do about them.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stado_config::{Cause, ConfigError};
use stado_core::{Descriptor, Error, ErrorKind, Retry};
use stado_protocol::{ApiError, ErrorCode};

pub(crate) type Result<T, E = VaultError> = std::result::Result<T, E>;

/// No message contains a stored value, or one that was offered for storing.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum VaultError {
    /// A role, type or JSON object that cannot be stored, or a secret that a job cannot have.
    #[error(transparent)]
    Refused(Cause),
    #[error("the vault has no item with the role {role}{hint}")]
    NotFound { role: String, hint: String },
    /// The vault, a key or a token cannot be read or written.
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: Cause },
    /// An item, a grant or a setting that somebody has to fix.
    #[error(transparent)]
    Unusable(Cause),
    /// The store did not respond. A retry may succeed.
    #[error(transparent)]
    Unavailable(Cause),
    #[error(transparent)]
    Home(#[from] ConfigError),
}

#[derive(Debug, thiserror::Error)]
#[error("{context}: {cause}")]
struct WithContext {
    context: String,
    cause: VaultError,
}

impl VaultError {
    /// Converts this to the error of a call to `vendor` that could not be made.
    pub fn for_vendor(&self, vendor: &Descriptor) -> Error {
        match self {
            Self::Unavailable(_) => Error::new(vendor, ErrorKind::Unexpected, self)
                .with_retry(Retry::After(Duration::from_secs(1))),
            _ => Error::new(vendor, ErrorKind::CredentialRefused, self),
        }
    }

    pub(crate) fn refused(cause: impl StdError + Send + Sync + 'static) -> Self {
        Self::Refused(Cause::new(cause))
    }

    pub(crate) fn unusable(cause: impl StdError + Send + Sync + 'static) -> Self {
        Self::Unusable(Cause::new(cause))
    }

    pub fn unavailable(cause: impl StdError + Send + Sync + 'static) -> Self {
        Self::Unavailable(Cause::new(cause))
    }

    pub(crate) fn file(path: &Path, cause: impl StdError + Send + Sync + 'static) -> Self {
        Self::File { path: path.to_owned(), cause: Cause::new(cause) }
    }

    /// Puts `context` before the message.
    pub(crate) fn within(self, context: impl Into<String>) -> Self {
        let variant = match self {
            Self::Refused(_) => Self::Refused,
            Self::Unavailable(_) => Self::Unavailable,
            _ => Self::Unusable,
        };
        variant(Cause::new(WithContext { context: context.into(), cause: self }))
    }
}

impl From<VaultError> for ApiError {
    fn from(error: VaultError) -> Self {
        let code = match error {
            VaultError::Refused(_) => ErrorCode::Refused,
            VaultError::NotFound { .. } => ErrorCode::NotFound,
            VaultError::File { .. } | VaultError::Unusable(_) => ErrorCode::Auth,
            VaultError::Unavailable(_) => ErrorCode::InfraDown,
            VaultError::Home(_) => ErrorCode::Config,
        };
        Self::new(code, error)
    }
}
