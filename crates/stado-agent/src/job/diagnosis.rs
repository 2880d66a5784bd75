//! What the machine and the log can add to how a job ended.

use stado_model::Outcome;

use super::Log;
use crate::linux;

/// Room for a launcher's summary after the traceback. An error further back may have been handled.
const END_OF_LOG: u64 = 4 << 10;
const GPU_MEMORY_ERRORS: [&str; 3] =
    ["CUDA out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY"];

/// What was so as the job started.
pub struct Baseline {
    oom_kills: Option<u64>,
    log_bytes: u64,
}

impl Baseline {
    pub fn take(log: &Log) -> Self {
        Self { oom_kills: linux::oom_kills(), log_bytes: log.bytes() }
    }

    pub fn explain(self, outcome: Outcome, log: &Log) -> Outcome {
        if !matches!(outcome, Outcome::Exited(1..) | Outcome::Signalled(_)) {
            return outcome;
        }
        let was_killed = matches!(outcome, Outcome::Signalled(9) | Outcome::Exited(137));
        if was_killed && self.oom_kills.is_some_and(|before| linux::oom_kills() > Some(before)) {
            return Outcome::OutOfMemory(Box::new(outcome));
        }
        let end = log.read_from(log.bytes().saturating_sub(END_OF_LOG).max(self.log_bytes));
        if GPU_MEMORY_ERRORS.iter().any(|error| end.contains(error)) {
            return Outcome::OutOfGpuMemory(Box::new(outcome));
        }
        outcome
    }
}
