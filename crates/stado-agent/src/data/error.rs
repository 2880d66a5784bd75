//! The errors of the agent's work on a job's files.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use stado_content::{ContentError, InvalidInputName};
use stado_model::Outcome;
use tokio::task::JoinError;

use crate::data::transfer::{RemoteError, TransferError};

pub type Result<T, E = DataError> = std::result::Result<T, E>;

/// A failure that is the fault of the machine or of a remote source, not of the job. It is `Clone`
/// because every job that waits for one download or folder gets the same error.
#[derive(Debug, Clone, thiserror::Error)]
pub enum DataError {
    #[error("disk full: cannot {action}")]
    DiskFull { action: String },
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: Arc<dyn std::error::Error + Send + Sync> },
    #[error("cannot {action}: {cause}")]
    Remote { action: String, cause: RemoteError },
    #[error(transparent)]
    InputName(#[from] InvalidInputName),
    #[error("the working folder was not made")]
    WorkdirNotMade,
}

impl DataError {
    /// For `map_err`. `action` completes the message "cannot ...".
    pub fn io(action: &str) -> impl Fn(io::Error) -> Self + Copy {
        move |error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Self::DiskFull { action: action.to_owned() }
            }
            _ => Self::Failed { action: action.to_owned(), cause: Arc::new(error) },
        }
    }

    pub fn transfer(action: &str) -> impl Fn(TransferError) -> Self {
        move |error| match error {
            TransferError::Content(error) => Self::content(action)(error),
            TransferError::Files(error) => Self::io(action)(error),
            TransferError::Remote(cause) => Self::Remote { action: action.to_owned(), cause },
            error => Self::io(action)(io::Error::other(error)),
        }
    }

    /// `what` completes the message "cannot fetch the ...".
    pub fn fetching(what: &str) -> impl Fn(TransferError) -> Self {
        move |error| Self::transfer(&format!("fetch the {what}"))(error)
    }

    pub fn content(action: &str) -> impl Fn(ContentError) -> Self {
        move |error| Self::io(action)(error.into())
    }
}

impl From<DataError> for Outcome {
    fn from(error: DataError) -> Self {
        match error {
            // Another machine would fail in the same way.
            DataError::Remote { .. } => Self::Rejected(error.to_string()),
            _ => Self::InfrastructureError(error.to_string()),
        }
    }
}

/// Runs `work` on a blocking thread, and turns a panic into an error.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    joined(tokio::task::spawn_blocking(work).await)
}

/// The result of a task, or its panic as an error.
pub fn joined<T>(ended: Result<Result<T>, JoinError>) -> Result<T> {
    ended.map_err(io::Error::from).map_err(DataError::io("prepare the job's files"))?
}
