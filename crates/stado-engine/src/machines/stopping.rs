//! Stops an unreachable machine and keeps its disk, where a release could lose a result.
//!
//! The machine is then recovered like one that stopped itself.

use std::time::Duration;

use stado_core::{ErrorKind, Result};
use stado_model::MachineId;

use super::MachineController;
use crate::reasons::ReleaseReason;

/// A machine that the vendor will not stop must not bill for ever.
const STOP_TIMEOUT: Duration = Duration::from_mins(10);

impl MachineController<'_> {
    /// Ends a machine's billing because of one of our limits.
    pub(super) fn stop_or_release(&mut self, id: MachineId, reason: ReleaseReason) {
        let Some(record) = self.machines.get(id).filter(|it| it.stop_ordered_at.is_none()) else {
            return;
        };
        let vendor = self.recovery_vendor(record);
        let keeps_disk = vendor.is_some_and(|vendor| vendor.stop_keeps_disk(record.is_spot()));
        if !keeps_disk || self.is_connected(id) {
            return self.release(id, reason);
        }
        tracing::warn!(machine = record.name, "stopping it and keeping its disk: {reason}");
        self.machines.update(id, |record| {
            record.stop_ordered_at = Some(self.cx.now());
            reason.store_in(record);
        });
    }

    pub fn on_stop(&mut self, id: MachineId, result: Result<()>) {
        let Some(record) = self.end_call(id).filter(|it| it.stop_ordered_at.is_some()) else {
            return;
        };
        match result {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.release(id, ReleaseReason::from_record(&record));
            }
            // The key may be another account's, so this restarts the timeout. If the machine is
            // gone, the reaper will find that.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.machines.update(id, |record| record.stop_ordered_at = Some(self.cx.now()));
            }
            Err(error) => self.machines.set_error(id, &error),
        }
    }

    /// Only a list can show that the stop has failed.
    pub(super) fn release_if_not_stopped(&mut self, id: MachineId) {
        let Some(record) = self.machines.get(id) else { return };
        let Some(ordered_at) = record.stop_ordered_at else { return };
        let blocked_at = self.machines.timers.get(&id).and_then(|timers| timers.stop_blocked_at);
        let since = self.cx.clock.wait_start(blocked_at.max(Some(ordered_at)));
        let has_failed = self.has_listed_since(&record.provider, since + STOP_TIMEOUT);
        if has_failed || self.recovery_vendor(record).is_none() {
            self.release(id, ReleaseReason::from_record(record));
        } else if self.cx.policy.account(&record.provider).is_err() {
            self.machines.timers.entry(id).or_default().stop_blocked_at = Some(self.cx.now());
        }
    }
}
