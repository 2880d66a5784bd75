//! Why a file is left out of a job's results or checkpoint.

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum SkipReason {
    #[error("a cache")]
    Cache,
    #[error("a git repository's history")]
    GitHistory,
    #[error("a link into a cache or installed packages")]
    LinkToCache,
    #[error("a link to a folder outside the checkpoint")]
    LinkOutsideCheckpoint,
    #[error("a link to a folder that holds it")]
    LinkLoop,
    #[error("a link to an input")]
    LinkToInput,
    #[error("a link to nothing")]
    DeadLink,
    #[error("a link to something that the job did not make")]
    LinkToExisting,
    #[error("cannot be read")]
    Unreadable,
    #[error("installed packages")]
    Packages,
    #[error("matches --discard")]
    Discarded,
    #[error("nested too deeply")]
    TooDeep,
    #[error("not a file or a folder")]
    SpecialFile,
    #[error("one of too many links to folders")]
    TooManyLinks,
    #[error("still open for writing")]
    StillOpen,
    #[error("cannot be read: {0}")]
    ReadFailed(String),
    #[error("over storage.max_outputs ({0})")]
    OverLimit(stado_core::Size),
    #[error("more than the machine's disk has room to pack; ask for more --disk")]
    DiskFull,
}
