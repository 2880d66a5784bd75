//! When the machine's budget ends, as the coordinator last said. It outlasts a run of the agent.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stado_model::BudgetDeadline;
use tokio::time::Instant;

/// The budget may have been raised while the agent was not running, so it first tries to connect.
const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
/// A machine that stopped itself is started only to deliver, and a tunnel must first find it.
const TIME_TO_DELIVER: Duration = Duration::from_mins(5);

pub struct Funds {
    path: PathBuf,
    last: Option<(Instant, BudgetDeadline)>,
}

/// What the budget still allows.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Cover {
    Paid,
    StopJobs,
    EndMachine,
}

#[derive(Serialize, Deserialize)]
struct Record {
    told_at: SystemTime,
    funding: BudgetDeadline,
    #[serde(default)]
    has_ended_machine: bool,
}

impl Funds {
    pub fn load(path: PathBuf) -> Self {
        let record = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let last = record.map(|Record { told_at, funding, has_ended_machine }| {
            let passed = told_at.elapsed().unwrap_or_default();
            let least = if has_ended_machine { TIME_TO_DELIVER } else { TIME_TO_CONNECT };
            let stop_in = funding.stop_in.saturating_sub(passed).max(TIME_TO_CONNECT);
            let end_in = funding.end_in.saturating_sub(passed).max(least);
            (Instant::now(), BudgetDeadline { stop_in, end_in })
        });
        Self { path, last }
    }

    pub fn set(&mut self, funding: Option<BudgetDeadline>) {
        self.last = funding.map(|funding| (Instant::now(), funding));
        let kept = match funding {
            Some(funding) => self.write(&Record {
                told_at: SystemTime::now(),
                funding,
                has_ended_machine: false,
            }),
            None => fs::remove_file(&self.path),
        };
        if let Some(error) = kept.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
            // An outdated one could end a machine that is paid for.
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Gives the agent's next run the time to deliver what this one could not.
    pub fn note_machine_ended(&self) {
        if let Some((told_at, funding)) = self.last {
            let told_at = SystemTime::now() - told_at.elapsed();
            let _ = self.write(&Record { told_at, funding, has_ended_machine: true });
        }
    }

    pub fn cover(&self) -> Cover {
        match self.last {
            Some((told_at, funding)) if told_at.elapsed() >= funding.end_in => Cover::EndMachine,
            Some((told_at, funding)) if told_at.elapsed() >= funding.stop_in => Cover::StopJobs,
            _ => Cover::Paid,
        }
    }

    fn write(&self, record: &Record) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        File::create(&draft)?.write_all(&serde_json::to_vec(record)?)?;
        fs::rename(draft, &self.path)
    }
}
