//! A machine that we cannot reach may hold the only copy of a result. When its time is up, it is
//! stopped and not deleted, wherever the vendor can keep its disk. It is then recovered like one
//! that stopped itself.

use std::time::Duration;

use stado_core::{ErrorKind, Result};
use stado_model::{MachineId, WorkerId};

use crate::state::State;

/// A machine that the vendor will not stop must not bill without end.
const STOP_TIMEOUT: Duration = Duration::from_mins(10);

impl State {
    /// Ends a machine's bill for a limit of ours.
    pub fn stop_or_release(&mut self, id: MachineId, reason: &str) {
        let Some(record) = self.machines.get(id).filter(|it| it.stop_ordered_at.is_none()) else {
            return;
        };
        let is_spot = record.rental.as_ref().is_some_and(|rental| rental.need.spot);
        let vendor = self.vendor_of_undelivered(record);
        let keeps_disk = vendor.is_some_and(|vendor| !(is_spot && vendor.stopping_deletes_spot));
        if !keeps_disk || self.absent_since(WorkerId::Machine(id)).is_none() {
            return self.order_release(id, reason);
        }
        tracing::warn!(machine = record.name, "stopping it and keeping its disk: {reason}");
        let now = self.clock.now;
        self.machines.update(id, |record| {
            record.stop_ordered_at = Some(now);
            record.release_reason = Some(reason.to_owned());
        });
    }

    pub fn stop_answered(&mut self, id: MachineId, result: Result<()>) {
        let Some(record) = self.answered(id).filter(|it| it.stop_ordered_at.is_some()) else {
            return;
        };
        match result {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.order_release(id, &record.release_reason.unwrap_or_default());
            }
            // The key may be another account's. If the machine is gone, the reaper will find that.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let now = self.clock.now;
                self.machines.update(id, |record| record.stop_ordered_at = Some(now));
            }
            Err(error) => self.set_trouble(id, Some(error.to_string())),
        }
    }

    /// Only a list can show that the stop has failed.
    pub(super) fn release_if_not_stopped(&mut self, id: MachineId) {
        let Some(record) = self.machines.get(id) else { return };
        let Some(ordered_at) = record.stop_ordered_at else { return };
        let due = ordered_at.max(self.clock.awake_since) + STOP_TIMEOUT;
        let last_list = self.vendors.get(&record.provider).and_then(|it| it.waits.last_list);
        if self.vendor_of_undelivered(record).is_none()
            || last_list.is_some_and(|list| !list.has_failed && list.asked_at >= due)
        {
            let reason = record.release_reason.clone().unwrap_or_default();
            self.order_release(id, &reason);
        }
    }
}
