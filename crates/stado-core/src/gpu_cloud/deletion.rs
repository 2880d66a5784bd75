//! The release of a machine that one call deletes.

use super::{GpuCloud, Machine, MachineRef, MachineState, Release};
use crate::{ErrorKind, Result};

/// One step of [`GpuCloud::release`], where `delete` removes the machine with all that was made
/// for it. It is awaited only if a read does not show the machine as ending or gone, since many
/// vendors refuse a second deletion. A read that fails does not hold it up.
pub async fn release_by<T>(
    cloud: &(impl GpuCloud + ?Sized),
    machine: &MachineRef,
    delete: impl Future<Output = Result<T>>,
) -> Result<Release> {
    let read = cloud.get(machine).await;
    // What the read tells may be needed once the machine no longer can.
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
        // The read has just shown it, so one not-found does not settle the matter.
        ErrorKind::NotFound if read.is_ok() => Ok(pending()),
        ErrorKind::NotFound => Ok(Release::Gone),
        // The failure may be that of a retry, after a first try whose answer was lost.
        ErrorKind::Unexpected => under_way(&cloud.get(machine).await).ok_or(error),
        _ => Err(error),
    }
}
