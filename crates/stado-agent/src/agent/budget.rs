//! When the machine's budget ends, as the coordinator last reported. It is saved across restarts.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use stado_model::BudgetDeadline;
use tokio::time::Instant;

use crate::util::{read_json, write_json};

/// The budget may have been raised while the agent was not running, so it first tries to connect.
const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
/// A machine that stopped itself is started only to deliver, and a tunnel must first find it.
const TIME_TO_DELIVER: Duration = Duration::from_mins(5);

pub struct BudgetTimer {
    path: PathBuf,
    last: Option<(Instant, BudgetDeadline)>,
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
        let last = read_json(&path).map(|saved: SavedDeadline| {
            let passed = saved.received_at.elapsed().unwrap_or_default();
            let min_end_in =
                if saved.has_ended_machine { TIME_TO_DELIVER } else { TIME_TO_CONNECT };
            let stop_in = saved.deadline.stop_in.saturating_sub(passed).max(TIME_TO_CONNECT);
            let end_in = saved.deadline.end_in.saturating_sub(passed).max(min_end_in);
            (Instant::now(), BudgetDeadline { stop_in, end_in })
        });
        Self { path, last }
    }

    pub fn set(&mut self, deadline: Option<BudgetDeadline>) {
        self.last = deadline.map(|deadline| (Instant::now(), deadline));
        if deadline.is_none() || self.save(false).is_err() {
            // An outdated file could end a machine that is still within its budget.
            let _ = fs::remove_file(&self.path);
        }
    }

    /// With `has_ended_machine`, the agent's next run gets time to deliver what this one could not.
    pub fn save(&self, has_ended_machine: bool) -> io::Result<()> {
        let Some((received_at, deadline)) = self.last else { return Ok(()) };
        let received_at = SystemTime::now() - received_at.elapsed();
        write_json(&self.path, &SavedDeadline { received_at, deadline, has_ended_machine })
            .inspect_err(|error| tracing::warn!("cannot write {}: {error}", self.path.display()))
    }

    pub fn must_stop_jobs(&self) -> bool {
        self.last.is_some_and(|(at, it)| at.elapsed() >= it.stop_in.min(it.end_in))
    }

    pub fn must_end_machine(&self) -> bool {
        self.last.is_some_and(|(at, it)| at.elapsed() >= it.end_in)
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
