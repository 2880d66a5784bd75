//! What is currently wrong with a machine or host.

use thiserror::Error;

use super::admission::Unavailable;
use super::join::{bracketed, optional};

#[derive(Debug, Clone, PartialEq, Error)]
pub enum Problem {
    /// The message of a vendor or of the SSH client.
    #[error("{0}")]
    Reported(String),
    #[error(transparent)]
    Unavailable(Unavailable),
    #[error("{0}; looking for it by name")]
    LaunchUnanswered(String),
    #[error("its agent is waiting for {0}")]
    AgentWaits(String),
    #[error("its boot log ends: {0}")]
    BootLog(String),
    #[error("the vendor has not shown it yet, and may be lagging")]
    NotListedYet,
    #[error(
        "the present {provider} credential does not find it, and has never seen it; restore the \
         credential that rented it or, if this is the same account, run `stado instances release \
         {name} --same-account`"
    )]
    OtherAccount { provider: String, name: String },
    #[error(
        "it has stopped, and its disk may contain results; it is being started to collect them"
    )]
    Restarting,
    #[error(
        "it has stopped, and its disk may contain results; {status}; `stado instances release {name} \
         --requeue` gives them up and runs its jobs elsewhere"
    )]
    RestartDelayed { name: String, status: RestartStatus },
    #[error("started again to collect its results{}", optional("; ", .dial_failure))]
    Restarted { dial_failure: Option<String> },
}

/// Why a stopped machine has not delivered its results yet.
#[derive(Debug, Clone, PartialEq, Error)]
pub enum RestartStatus {
    #[error("it cannot be started yet ({0}), and is tried again")]
    Refused(String),
    #[error(
        "it cannot be started yet (the vendor accepted a start and did not carry it out), and is \
         tried again"
    )]
    Ignored,
    #[error("a start delivered nothing{}, and is tried again later", bracketed(.dial_failure))]
    WillRetry { dial_failure: Option<String> },
    #[error(
        "a start delivered nothing{}, and is tried again only when the coordinator next starts or \
         wakes",
        bracketed(.dial_failure)
    )]
    OutOfRetries { dial_failure: Option<String> },
}
