//! From the order to release a machine until the vendor confirms that it is gone.

use std::time::Duration;

use jiff::Timestamp;
use stado_core::Result;
use stado_core::gpu_cloud::{MachineRef, Release};
use stado_model::{LaunchProgress, MachineId, MachineRecord, Phase, WorkerId};

use crate::state::State;

impl State {
    /// Its jobs are put back in the same transaction, so none runs elsewhere before this order is
    /// on record.
    pub fn order_release(&mut self, id: MachineId, reason: &str) {
        let Some(record) = self.machines.get(id).filter(|m| m.is_in_service()) else { return };
        tracing::info!(machine = record.name, "releasing: {reason}");
        let (now, allowance) = (self.clock.now, self.policy.budgets.wind_down / 2);
        self.machines.update(id, |record| {
            (record.phase, record.releasing_since) = (Phase::Releasing, Some(now));
            if let Some(meter) = &mut record.meter {
                meter.ends_by = Some(meter.ends_by.unwrap_or(Timestamp::MAX).min(now + allowance));
            }
            record.release_reason = Some(reason.to_owned());
            if record.launch == LaunchProgress::Pending {
                record.launch = LaunchProgress::Ended(now);
            }
        });
        if !self.machines.is_being_called(id) {
            self.machines.contacts.remove(&id);
        }
        self.dismiss(WorkerId::Machine(id), reason);
    }

    /// Records a machine that the vendor lists, so that it is shown and retried until it is gone.
    pub(super) fn record_stray(
        &mut self,
        provider: &str,
        account: &str,
        name: &str,
        reference: &MachineRef,
    ) -> MachineId {
        let (id, now) = (self.machines.next_id(), self.clock.now);
        self.machines.insert(MachineRecord {
            launch: LaunchProgress::Ended(now),
            reference: Some(reference.clone()),
            seen: true,
            ..MachineRecord::new(id, name.to_owned(), provider, account, now)
        });
        id
    }

    pub fn released(&mut self, id: MachineId, account: &str, result: Result<Release>) {
        let Some(record) = self.answered(id) else { return };
        match result {
            Err(error) => self.set_trouble(id, Some(error.to_string())),
            Ok(Release::Pending(reference)) => {
                self.vouch(id, account);
                self.machines.update(id, |record| record.reference = Some(reference));
                self.set_trouble(id, None);
            }
            Ok(Release::Gone) if !self.account_counts(&record, account) => {}
            Ok(Release::Gone) if self.not_found_may_lag(&record) => {
                let trouble = "the vendor has not shown it yet, and may be lagging".to_owned();
                self.set_trouble(id, Some(trouble));
            }
            // It may have a twin that no list has shown yet.
            Ok(Release::Gone) if record.seen => {
                self.close(id, record.rental.map(|_| Duration::ZERO));
            }
            Ok(Release::Gone) => self.close(id, Some(self.policy.limits.launch_grace)),
        }
    }

    /// Ends the record. A name that may yet turn up keeps a coordinator listing for `watch`, and
    /// then until a list has been read.
    pub(super) fn close(&mut self, id: MachineId, watch: Option<Duration>) {
        let Some(record) = self.machines.get(id) else { return };
        tracing::info!(machine = record.name, "released");
        let vendor = self.vendors.of(&record.provider);
        vendor.just_released.extend(record.vendor_id().map(str::to_owned));
        let now = self.clock.now;
        self.machines.update(id, |record| {
            record.phase = Phase::Released;
            record.released_at = Some(now);
            record.trouble = None;
            record.watch_until = watch.map(|watch| now + watch);
        });
        self.settle_bill(id);
    }
}
