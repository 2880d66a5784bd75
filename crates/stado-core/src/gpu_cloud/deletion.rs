//! Releases a machine that a single call deletes.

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
    let under_way = |read: &Result<Option<Machine>>| match read.as_ref().ok()? {
        None | Some(Machine { state: MachineState::Ended, .. }) => Some(Release::Gone),
        Some(Machine { state: MachineState::Ending, .. }) => Some(pending()),
        Some(_) => None,
    };
    if let Some(release) = under_way(&read) {
        return Ok(release);
    }
    let Some(error) = delete.await.err() else { return Ok(pending()) };
    match error.kind() {
        // The read has just shown it, so one not-found does not prove that it is gone.
        ErrorKind::NotFound if read.is_ok() => Ok(pending()),
        ErrorKind::NotFound => Ok(Release::Gone),
        // The failure may be that of a retry, after a first try whose answer was lost.
        ErrorKind::Unexpected => under_way(&cloud.get(machine).await).ok_or(error),
        _ => Err(error),
    }
}
