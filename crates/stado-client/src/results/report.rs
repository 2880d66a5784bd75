//! The events and errors that a fetch reports to its caller.

use std::io;
use std::path::{Path, PathBuf};

use stado_content::ContentError;
use stado_model::JobId;
use stado_protocol::ApiError;

use crate::download::DownloadError;

pub(super) type Result<T, E = FetchError> = std::result::Result<T, E>;

/// The progress of a fetch. Numbers are bytes.
pub enum FetchEvent {
    DownloadStarted(u64),
    /// A part of the total turned out to have another size.
    SizeCorrected {
        from: u64,
        to: u64,
    },
    Downloaded(u64),
    DownloadEnded,
    /// An error that does not stop the fetch.
    Warning(FetchError),
    Notice(Notice),
}

/// Something that the fetch did to the folder's existing files.
#[derive(Debug, thiserror::Error)]
pub enum Notice {
    #[error(transparent)]
    Skipped(NewerResults),
    #[error("Moved the sweep that was in {from} to {to}.")]
    SweepMoved { from: PathBuf, to: PathBuf },
    #[error("Moved the earlier files of {first}{} to {to}.", and_more(*.others))]
    JobsMoved { first: JobId, others: usize, to: PathBuf },
    #[error("{path} may contain edits of yours, so it is kept as {copy}.")]
    EditedIndexKept { path: PathBuf, copy: PathBuf },
    #[error(
        "The job wrote {first}{} again after it resumed; the earlier version is in {kept_in}.",
        and_more(*.others)
    )]
    FilesRewritten { first: PathBuf, others: usize, kept_in: PathBuf },
}

fn and_more(others: usize) -> String {
    if others == 0 { String::new() } else { format!(" and {others} more") }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{dir} holds the results of {rerun}, a later run of {job}{}; those stay, so name another \
     folder to get the earlier ones",
    match .others {
        0 => String::new(),
        1 => ", and of 1 other rerun".to_owned(),
        count => format!(", and of {count} other reruns"),
    }
)]
pub struct NewerResults {
    pub dir: PathBuf,
    pub job: JobId,
    pub rerun: JobId,
    pub others: usize,
}

/// Why a folder cannot take the results.
#[derive(Debug, thiserror::Error)]
pub enum FolderRefusal {
    #[error("cannot make the folder {0}: {1}; name another")]
    CannotCreate(PathBuf, io::Error),
    #[error("{0} is the folder of another job of a sweep; name another folder")]
    BelongsToAnotherJob(PathBuf),
    #[error(
        "{0} is not an index of jobs, and would be overwritten; name another folder, or move it"
    )]
    ForeignIndex(PathBuf),
    #[error(
        "{0} already contains files, which would mix with those of the job with that number; name \
         another folder, or move it"
    )]
    SubfolderNotEmpty(PathBuf),
    #[error(transparent)]
    HoldsNewerResults(NewerResults),
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Refused(#[from] FolderRefusal),
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot {action} {path}")]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot move the files of {0} out of {1}")]
    MoveAside(JobId, PathBuf, #[source] io::Error),
    #[error("cannot fetch the results of {0}")]
    Job(JobId, #[source] Box<Self>),
    #[error("cannot fetch the results of the run that {0} resumed from")]
    EarlierRun(JobId, #[source] Box<Self>),
    #[error("cannot fetch the latest files of {0}; try again")]
    Snapshot(JobId, #[source] ApiError),
    #[error("the coordinator left out the batch")]
    NoBatch,
    #[error("they are no longer in the store; see retention.outputs")]
    OutputsExpired,
    #[error("its checkpoint is no longer in the store; see retention.outputs")]
    CheckpointExpired,
    #[error("its checkpoint cannot be read: {0}")]
    CheckpointUnreadable(String),
    #[error("its checkpoint in the store is damaged")]
    CheckpointDamaged,
    #[error("it saves checkpoints faster than they download; try again, or once it has stopped")]
    CheckpointKeepsChanging,
}

impl From<DownloadError> for FetchError {
    fn from(error: DownloadError) -> Self {
        match error {
            DownloadError::Api(error) => error.into(),
            DownloadError::Content(error) => error.into(),
        }
    }
}

impl FetchError {
    /// The error whose code applies, if this is a refusal or a failed request.
    pub fn api_error(&self) -> Option<ApiError> {
        match self {
            Self::Api(error) => Some(error.clone()),
            Self::Refused(refusal) => Some(ApiError::refused(refusal)),
            Self::Job(_, cause) => cause.api_error(),
            _ => None,
        }
    }
}

/// For `map_err`: the error "cannot `action` `path`".
pub(super) fn cannot(action: &'static str, path: &Path) -> impl Fn(io::Error) -> FetchError {
    move |source| FetchError::File { action, path: path.to_owned(), source }
}
