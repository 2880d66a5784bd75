//! Catches SIGINT and SIGTERM for the commands that must clean up first.

use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// How long a command that is blocked, as on a full pipe, has to clean up after a signal.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The value is the exit code that a shell reports for a process that the signal ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopSignal {
    Interrupt = 130,
    Terminate = 143,
}

/// Once this is created, SIGINT and SIGTERM no longer end the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) -> StopSignal {
        tokio::select! {
            _ = self.interrupt.recv() => StopSignal::Interrupt,
            _ = self.terminate.recv() => StopSignal::Terminate,
        }
    }
}

/// Runs `work`. On SIGINT or SIGTERM it is dropped, which removes its temporary files and folders,
/// and the process exits.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = Signals::catch()?;
    thread::Builder::new().spawn(exit_if_blocked).context("cannot catch signals")?;
    let stop = tokio::select! {
        result = work => return result,
        stop = signals.next() => stop,
    };
    process::exit(stop as i32)
}

fn exit_if_blocked() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let stop = runtime.block_on(async { anyhow::Ok(Signals::catch()?.next().await) })?;
    thread::sleep(CLEANUP_TIMEOUT);
    process::exit(stop as i32)
}
