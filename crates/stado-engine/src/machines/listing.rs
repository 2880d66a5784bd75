//! When each vendor is asked for its list: once a tick, and sooner while an address is awaited.

use std::time::Duration;

use stado_model::{LaunchProgress, MachineRecord};

use crate::Call;
use crate::state::State;
use crate::vendors::LastList;

/// Just over five seconds, so that no minute holds more than twelve lists.
const MIN_LIST_INTERVAL: Duration = Duration::from_millis(5250);

impl State {
    /// Where no agent can boot, every machine is a person's, and none is reaped.
    pub fn want_lists(&mut self) {
        for policy in self.policy.dispatchers() {
            let id = policy.descriptor.id;
            self.vendors.of(id).is_list_due = self.policy.account(id).is_ok();
        }
    }

    pub fn make_due_lists(&mut self) {
        let ids = Vec::from_iter(self.policy.dispatchers().map(|vendor| vendor.descriptor.id));
        for id in ids {
            if self.is_time_to_list(id) && self.call(id, Call::List).is_ok() {
                let vendor = self.vendors.of(id);
                vendor.listing_since = Some(self.clock.now);
                vendor.just_released.clear();
            }
        }
    }

    fn is_time_to_list(&self, provider: &str) -> bool {
        let vendor = self.vendors.get(provider).filter(|vendor| vendor.listing_since.is_none());
        let Some(vendor) = vendor else { return false };
        let Some(LastList { asked_at, took, has_failed }) = vendor.waits.last_list else {
            return vendor.is_list_due;
        };
        if vendor.is_list_due {
            return self.clock.reached(asked_at + MIN_LIST_INTERVAL.min(self.policy.tick));
        }
        // A list of many paced calls must leave the vendor's other calls their turn.
        !has_failed
            && self.machines.held().any(|it| it.provider == provider && awaits_address(it))
            && self.clock.reached(asked_at + MIN_LIST_INTERVAL.max(took * 2))
    }
}

/// Only a tunnel needs the address.
fn awaits_address(record: &MachineRecord) -> bool {
    record.is_in_service()
        && record.ssh.is_none()
        && record.rental.as_ref().is_some_and(|rental| rental.tunnelled)
        && matches!(record.launch, LaunchProgress::Ended(_))
        && !record.is_stopped()
}
