//! Why a part of a job's description is refused.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("`{0}` is not an id; write a batch as b7 and a job as b7.0 (see `stado status`)")]
    InvalidId(String),
    #[error(
        "`{0}` is not a source; write s3://, gs://, az://, hf:// or https:// and an address, \
         volume:NAME or results:ID"
    )]
    InvalidSource(String),
    #[error("{url:?}: {problem}")]
    InvalidUrl { url: String, problem: crate::UrlProblem },
    #[error(
        "{0:?} cannot name a volume; use up to 100 letters, digits, _, - and ., with no . or - first"
    )]
    InvalidVolumeName(String),
    #[error("`{0}` is not a range; write the first index and the last, as in 1-500")]
    InvalidRange(String),
    /// Contains the range or the product that is too large.
    #[error("{0} is more than 1,000,000 jobs; split the submission")]
    TooManyJobs(String),
    #[error("the sweep has no jobs")]
    EmptySweep,
    #[error("write a name and its values, as in lr=1e-3,1e-4")]
    InvalidAxis,
    #[error("its last value is empty; drop the comma, or put an empty value first")]
    TrailingComma,
    #[error("`{0}` is not a placement; write ladder or cheapest")]
    InvalidPlacement(String),
    /// The text is not quoted, since it may be a secret that was given in the wrong place.
    #[error("write a role and a field with one # between them, as in huggingface#token")]
    InvalidSecretField,
    #[error(
        "--checkpoint: {text:?} {problem}; name the folder that the script saves to, as in \
         --checkpoint checkpoints"
    )]
    InvalidCheckpoint { text: String, problem: CheckpointProblem },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointProblem {
    #[error(
        "contains a variable, which is not expanded here. $STADO_CHECKPOINT_DIR is saved without this \
         flag, and each job has its own working folder, so no name needs to differ"
    )]
    Variable,
    #[error("is not a path inside the working folder")]
    Outside,
    #[error("is the whole working folder")]
    WholeFolder,
    #[error("cannot name a folder")]
    InvalidName,
}
