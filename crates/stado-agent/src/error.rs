//! The errors that keep the agent from starting.

use std::io;
use std::path::{Path, PathBuf};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("another agent is already running in this folder; its process id is in agent.lock")]
    AlreadyRunning,
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not an enrolment: {cause}; run the startup script again", path.display())]
    Enrolment { path: PathBuf, cause: BoxError },
    #[error("cannot start the agent: {0}")]
    System(#[from] io::Error),
}

impl AgentError {
    pub(crate) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
