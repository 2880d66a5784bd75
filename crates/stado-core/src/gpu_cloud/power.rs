//! Starts and stops a machine in a way that is safe to repeat.

use super::{GpuCloud, MachineRef, MachineState};
use crate::{ErrorKind, Result};

/// A [`GpuCloud::start`] that is safe to repeat: `start` is awaited only if a read shows the
/// machine as stopped, since many vendors refuse to start one that runs.
pub async fn start_by<T>(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    start: impl Future<Output = Result<T>>,
) -> Result<()> {
    use MachineState::{Running, Starting, Stopped};
    if expect_state(cloud, machine, &[Starting, Running, Stopped], "started").await? == Stopped {
        start.await?;
    }
    Ok(())
}

/// A [`GpuCloud::stop`] that is safe to repeat: `stop` is awaited only if a read shows the machine
/// as running.
pub async fn stop_by<T>(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    stop: impl Future<Output = Result<T>>,
) -> Result<()> {
    use MachineState::{Running, Stopped};
    if expect_state(cloud, machine, &[Running, Stopped], "stopped").await? == Running {
        stop.await?;
    }
    Ok(())
}

/// Reads the machine's state, and fails unless it is `allowed`. `verb` completes "cannot be".
async fn expect_state(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    allowed: &[MachineState],
    verb: &str,
) -> Result<MachineState> {
    let (kind, reason) = match cloud.get(machine).await? {
        Some(found) if allowed.contains(&found.state) => return Ok(found.state),
        Some(found) => (ErrorKind::Unexpected, format!("its state is `{}`", found.word)),
        None => (ErrorKind::NotFound, "it does not exist".to_owned()),
    };
    Err(cloud.descriptor().error(kind, format!("{} cannot be {verb}: {reason}", machine.id)))
}
