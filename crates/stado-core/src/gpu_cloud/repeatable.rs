//! Makes a vendor's delete, start and stop calls safe to repeat, by reading the machine first.

use super::{GpuCloud, Machine, MachineRef, MachineState, Release};
use crate::{ErrorKind, Result};

/// One step of [`GpuCloud::release`], where `delete` removes the machine and all its resources.
/// `delete` is skipped if a read shows the machine as ending or gone, since many vendors refuse a
/// second deletion. A failed read does not prevent the deletion.
pub async fn release_by<T>(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    delete: impl Future<Output = Result<T>>,
) -> Result<Release> {
    let read = cloud.get(machine).await;
    // Keep the notes from the read, since they cannot be read once the machine is gone.
    let mut next = machine.clone();
    next.notes.extend(read.iter().flatten().flat_map(|found| found.reference.notes.clone()));
    let pending = || Release::Pending(next.clone());
    let in_progress = |read: &Result<Option<Machine>>| match read.as_ref().ok()? {
        None | Some(Machine { state: MachineState::Ended, .. }) => Some(Release::Gone),
        Some(Machine { state: MachineState::Ending, .. }) => Some(pending()),
        Some(_) => None,
    };
    if let Some(release) = in_progress(&read) {
        return Ok(release);
    }
    let Some(error) = delete.await.err() else { return Ok(pending()) };
    match error.kind() {
        // The read has just shown it, so one not-found does not prove that it is gone.
        ErrorKind::NotFound if read.is_ok() => Ok(pending()),
        ErrorKind::NotFound => Ok(Release::Gone),
        // The failure may be that of a retry, after a first try whose response was lost.
        ErrorKind::Unexpected => in_progress(&cloud.get(machine).await).ok_or(error),
        _ => Err(error),
    }
}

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
