//! Why a batch is held back before its first job, and why it can never start.

use std::fmt;

use stado_model::{Counts, Target};
use thiserror::Error;

/// A batch or a job, with the name of its stage if that is known.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedTarget {
    pub target: Target,
    pub stage: Option<String>,
}

impl fmt::Display for NamedTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.stage {
            Some(stage) => write!(f, "{} ({stage})", self.target),
            None => self.target.fmt(f),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Error)]
#[error("{cause}")]
pub struct LookupFailure {
    pub cause: String,
    /// False for a refusal, such as a missing object.
    pub is_retryable: bool,
}

#[derive(Debug, Error)]
pub enum CannotStart {
    #[error("it needs {target} to succeed, and {}", how_it_ended(.counts))]
    Prerequisite { target: NamedTarget, counts: Counts },
    #[error("its data cannot be used: {0}")]
    Source(LookupFailure),
}

fn how_it_ended(counts: &Counts) -> &'static str {
    if counts.failed == counts.total() {
        "that failed"
    } else if counts.failed > 0 {
        "a job of that batch failed"
    } else if counts.succeeded + counts.queued == 0 {
        "that was cancelled"
    } else {
        "a job of that batch was cancelled"
    }
}
