//! The start of a stopped machine.

use super::{GpuCloud, MachineRef, MachineState};
use crate::{ErrorKind, Result};

/// A [`GpuCloud::start`] that is safe to repeat: `start` is awaited only if a read shows the
/// machine as stopped, since many vendors refuse to start one that runs.
pub async fn start_by<T>(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    start: impl Future<Output = Result<T>>,
) -> Result<()> {
    let refusal = |kind, reason: &str| {
        cloud.descriptor().error(kind, format!("{} cannot be started: {reason}", machine.id))
    };
    let Some(found) = cloud.get(machine).await? else {
        return Err(refusal(ErrorKind::NotFound, "it does not exist"));
    };
    match found.state {
        MachineState::Starting | MachineState::Running => Ok(()),
        MachineState::Stopped => start.await.map(drop),
        _ => Err(refusal(ErrorKind::Unexpected, &format!("its state is `{}`", found.word))),
    }
}

/// A [`GpuCloud::stop`] that is safe to repeat: `stop` is awaited only if a read shows the machine
/// as running.
pub async fn stop_by<T>(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    stop: impl Future<Output = Result<T>>,
) -> Result<()> {
    let refusal = |kind, reason: &str| {
        cloud.descriptor().error(kind, format!("{} cannot be stopped: {reason}", machine.id))
    };
    let Some(found) = cloud.get(machine).await? else {
        return Err(refusal(ErrorKind::NotFound, "it does not exist"));
    };
    match found.state {
        MachineState::Stopped => Ok(()),
        MachineState::Running => stop.await.map(drop),
        _ => Err(refusal(ErrorKind::Unexpected, &format!("its state is `{}`", found.word))),
    }
}
