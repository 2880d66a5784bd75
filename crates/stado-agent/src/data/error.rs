//! The errors of the agent's work on a job's files.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use stado_content::{ArchiveError, InvalidInputName};
use stado_model::Outcome;

pub type Result<T, E = DataError> = std::result::Result<T, E>;

/// A failure that is the machine's fault, not the job's. It is `Clone` because every job that waits
/// for one download or folder gets the same error.
#[derive(Debug, Clone, thiserror::Error)]
pub enum DataError {
    #[error("disk full: cannot {action}")]
    DiskFull { action: String },
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: Arc<dyn std::error::Error + Send + Sync> },
    #[error("cannot fetch the {}: {reason}", kind.name)]
    FetchRefused { kind: BundleKind, reason: String },
    #[error("the {} does not match its hash; {}", .0.name, .0.remedy)]
    HashMismatch(BundleKind),
    #[error(transparent)]
    Manifest(Arc<ArchiveError>),
    #[error(transparent)]
    InputName(#[from] InvalidInputName),
    #[error("the working folder was not made")]
    WorkdirNotMade,
}

/// What messages call a bundle, and what they advise if it is damaged.
#[derive(Debug, Clone, Copy)]
pub struct BundleKind {
    pub name: &'static str,
    pub remedy: &'static str,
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

    pub fn archive(action: &str) -> impl Fn(ArchiveError) -> Self {
        move |error| {
            let kind = error.write_failure().unwrap_or(ErrorKind::Other);
            Self::io(action)(io::Error::new(kind, error))
        }
    }
}

impl From<DataError> for Outcome {
    fn from(error: DataError) -> Self {
        Self::InfrastructureError(error.to_string())
    }
}

/// Runs `work` on a blocking thread, and turns a panic into an error.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(io::Error::from).map_err(DataError::io("prepare the job's files"))?
}
