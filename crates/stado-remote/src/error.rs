//! Why data outside Stado cannot be reached. No message contains a key or a URL's query.

use std::error::Error;
use std::sync::Arc;

use stado_model::{DataRole, PathProblem, RemoteUrl, SpecError};
use stado_store::SignError;
use stado_vault::VaultError;

use crate::Access;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{location}: {problem}")]
pub struct RemoteError {
    pub location: String,
    pub problem: Problem,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Problem {
    // The profile's rules.
    #[error(
        "{user} may not {} it; the deployment's owner can add it to {}",
        access.verb(), access.setting()
    )]
    NotAllowed { user: String, access: Access },
    #[error("it overlaps Stado's own store; name a folder outside storage.url")]
    OwnStore,
    #[error("it is read-only; write to an s3://, gs:// or az:// address")]
    ReadOnly,
    #[error(
        "its service lets a signed upload copy any object that the key can read, so only the \
         deployment's owner may write there; use a service that refuses unsigned x-amz- headers"
    )]
    UnsafeService,

    // What is there.
    /// There is no such file, and no file below it. In a bucket, that is an empty folder too.
    #[error("it does not exist, or is empty; check the path")]
    NotFound,
    #[error("the bucket does not exist; check its name and the service's data.*.endpoint setting")]
    NoSuchBucket,
    #[error("the repository has no such revision; write a branch, a tag or a commit after the @")]
    NoSuchRevision,
    #[error("it has more than {0} files; name a smaller folder, or raise data.max_files")]
    TooManyFiles(u32),
    #[error("{key:?} cannot be a file's path, since {cause}; rename it, or name another folder")]
    UnsafeKey { key: String, cause: PathProblem },
    #[error("{0:?} has a part of more than 255 bytes, which no file's name can have; rename it")]
    NameTooLong(String),
    #[error("{0:?} is both a file and a folder; rename one, or name another folder")]
    FileAndFolder(String),

    // Credentials.
    #[error(
        "the service refused the key in {origin} ({answer}); allow that key to list, read or \
         write there, or store another under the role {}",
        role.name()
    )]
    KeyRefused { role: DataRole, origin: String, answer: Answer },
    #[error("it is not open to the public; {}", how_to_store(*.0))]
    NeedsKey(DataRole),
    #[error("{origin} has no {field}; {}", how_to_store(*role))]
    IncompleteKey { role: DataRole, origin: String, field: &'static str },
    #[error(
        "the repository does not exist, or is private or gated; check its name, or {}",
        how_to_store(DataRole::HuggingFace)
    )]
    RepositoryNeedsToken,
    #[error(
        "the repository does not exist, or is private or gated; check its name, or ask the \
         deployment's owner to add it to data.allow_read"
    )]
    RepositoryNotAllowed,
    #[error(
        "the repository does not exist, or the token in {0} cannot see it; check its name and the \
         token's permissions"
    )]
    NoSuchRepository(String),
    #[error("the repository is gated; accept its terms with the account of the token in {0}")]
    Gated(String),
    #[error("the server refused the request ({0}); use an address that needs no login")]
    NeedsLogin(Answer),
    #[error(transparent)]
    CredentialStore(Arc<VaultError>),
    #[error(transparent)]
    Sign(#[from] SignError),

    // Transfers.
    #[error("it is larger than the 5 TiB that a bucket takes; split the file")]
    TooLarge,
    #[error("the upload was aborted, or lacks a part; begin it again")]
    UploadLost,
    /// The caller's mistake. The text says what the request lacks.
    #[error("the request is not valid: {0}")]
    InvalidRequest(&'static str),
    #[error(transparent)]
    InvalidPath(#[from] SpecError),

    // The server.
    #[error("cannot reach the server ({}); check the address, or try again later", root_cause(.0))]
    Unreachable(Arc<reqwest::Error>),
    #[error("the server is unavailable ({0}); try again later")]
    Unavailable(Answer),
    #[error("the server's answer ended early; try again")]
    Truncated,
    #[error("the server rejected the request ({0}); check the address and the data.* settings")]
    Rejected(Answer),
    /// The text describes the answer.
    #[error("the server sent {0}; check the address and the data.* settings")]
    InvalidAnswer(&'static str),
}

/// A status and the service's error code. Its message is dropped, since it may quote a signature.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("HTTP {status}{}{code}", if code.is_empty() { "" } else { " " })]
pub struct Answer {
    pub status: u16,
    pub code: String,
}

impl RemoteError {
    pub(crate) fn at(url: &RemoteUrl, problem: Problem) -> Self {
        Self { location: url.redacted(), problem }
    }

    /// Whether the same call may succeed later, with nothing changed.
    pub fn is_outage(&self) -> bool {
        self.problem.is_outage()
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self.problem, Problem::NotFound)
    }

    /// Whether the profile's rules forbid it, as opposed to the service.
    pub fn is_forbidden(&self) -> bool {
        use Problem::*;
        matches!(
            self.problem,
            NotAllowed { .. } | OwnStore | ReadOnly | RepositoryNotAllowed | UnsafeService
        )
    }
}

impl Problem {
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(error) => !error.is_builder(),
            Self::Unavailable(_) | Self::Truncated | Self::Sign(SignError::Unreachable) => true,
            Self::CredentialStore(error) => matches!(**error, VaultError::Unavailable(_)),
            _ => false,
        }
    }
}

impl From<reqwest::Error> for Problem {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(Arc::new(error.without_url()))
    }
}

impl Answer {
    pub(crate) fn new(status: reqwest::StatusCode, code: &str) -> Self {
        let code = code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect();
        Self { status: status.as_u16(), code }
    }
}

fn how_to_store(role: DataRole) -> String {
    format!(
        "run `stado credentials item put --role {} --type bundle` with a JSON object of {} on \
         standard input",
        role.name(),
        role.required_fields().join(", ")
    )
}

fn root_cause(error: &reqwest::Error) -> &(dyn Error + 'static) {
    let mut cause: &(dyn Error + 'static) = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause
}
