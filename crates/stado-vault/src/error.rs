//! The errors of the credential stores, by what the caller should do about them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stado_config::ConfigError;
use stado_core::{Descriptor, Error, ErrorKind, Retry};

/// No message holds a stored value, or one that was offered for storing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VaultError {
    /// A role, type or JSON object that cannot be stored, or a secret that a job cannot have.
    #[error("{0}")]
    Refused(String),
    #[error("the vault has no item with the role {role}{hint}")]
    NotFound { role: String, hint: String },
    /// The vault, a key or a token cannot be read or written.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    /// An item, a grant or a setting that somebody has to fix.
    #[error("{0}")]
    Unusable(String),
    /// The store did not respond. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Home(#[from] ConfigError),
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

    pub(crate) fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn with_advice(self, advice: &str) -> Self {
        self.map_message(|problem| format!("{problem}; {advice}"))
    }

    pub(crate) fn map_message(self, map: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Refused(problem) => Self::Refused(map(problem)),
            Self::Unavailable(problem) => Self::Unavailable(map(problem)),
            other => Self::Unusable(map(other.to_string())),
        }
    }

    pub(crate) fn no_randomness() -> Self {
        Self::Unusable("the system has no source of random numbers".to_owned())
    }
}
