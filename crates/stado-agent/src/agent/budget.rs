//! When the machine's budget ends, as the coordinator last said. It is saved across restarts.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stado_model::BudgetDeadline;
use tokio::time::Instant;

/// The budget may have been raised while the agent was not running, so it first tries to connect.
const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
/// A machine that stopped itself is started only to deliver, and a tunnel must first find it.
const TIME_TO_DELIVER: Duration = Duration::from_mins(5);

pub struct BudgetTimer {
    path: PathBuf,
    last: Option<(Instant, BudgetDeadline)>,
}

/// What the budget still allows.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum BudgetState {
    Available,
    StopJobs,
    EndMachine,
}

#[derive(Serialize, Deserialize)]
struct SavedDeadline {
    #[serde(rename = "told_at")]
    received_at: SystemTime,
    #[serde(rename = "funding")]
    deadline: BudgetDeadline,
    #[serde(default)]
    has_ended_machine: bool,
}

impl BudgetTimer {
    pub fn load(path: PathBuf) -> Self {
        let saved = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let last = saved.map(|SavedDeadline { received_at, deadline, has_ended_machine }| {
            let passed = received_at.elapsed().unwrap_or_default();
            let min_end_in = if has_ended_machine { TIME_TO_DELIVER } else { TIME_TO_CONNECT };
            let stop_in = deadline.stop_in.saturating_sub(passed).max(TIME_TO_CONNECT);
            let end_in = deadline.end_in.saturating_sub(passed).max(min_end_in);
            (Instant::now(), BudgetDeadline { stop_in, end_in })
        });
        Self { path, last }
    }

    pub fn set(&mut self, deadline: Option<BudgetDeadline>) {
        self.last = deadline.map(|deadline| (Instant::now(), deadline));
        let written = match deadline {
            Some(deadline) => self.write(&SavedDeadline {
                received_at: SystemTime::now(),
                deadline,
                has_ended_machine: false,
            }),
            None => fs::remove_file(&self.path),
        };
        if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
            // An outdated file could end a machine that is still within its budget.
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Gives the agent's next run the time to deliver what this one could not.
    pub fn record_machine_ended(&self) {
        if let Some((received_at, deadline)) = self.last {
            let received_at = SystemTime::now() - received_at.elapsed();
            let _ = self.write(&SavedDeadline { received_at, deadline, has_ended_machine: true });
        }
    }

    pub fn state(&self) -> BudgetState {
        let Some((received_at, deadline)) = self.last else { return BudgetState::Available };
        match received_at.elapsed() {
            elapsed if elapsed >= deadline.end_in => BudgetState::EndMachine,
            elapsed if elapsed >= deadline.stop_in => BudgetState::StopJobs,
            _ => BudgetState::Available,
        }
    }

    fn write(&self, saved: &SavedDeadline) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(saved)?)?;
        fs::rename(draft, &self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_deadline_keeps_its_stored_format() {
        let stored = serde_json::json!({
            "told_at": { "secs_since_epoch": 5, "nanos_since_epoch": 0 },
            "funding": { "stop_in_seconds": 60, "end_in_seconds": 90 },
        });
        let saved: SavedDeadline = serde_json::from_value(stored).unwrap();
        assert_eq!(saved.deadline.end_in, Duration::from_secs(90));
    }
}
