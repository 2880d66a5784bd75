//! Charges each machine's cost to the workload that pays for it, and keeps recent bills.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::Money;
use stado_model::{Bill, MachineId, MachineRecord, WorkloadId};

use super::{MachineController, Machines};

/// How far back the daily and monthly budgets look.
pub const BILLING_HISTORY: Duration = Duration::from_hours(32 * 24);

/// The bills of released machines that a daily or monthly budget may still count.
#[derive(Default)]
pub(super) struct PastBills {
    all: Vec<Bill>,
    by_user: BTreeMap<String, Vec<Bill>>,
}

impl PastBills {
    pub fn add(&mut self, released: &MachineRecord) {
        self.all.extend(released.bills());
        if let Some(user) = released.user() {
            self.by_user.entry(user.to_owned()).or_default().extend(released.bills());
        }
    }
}

impl Machines {
    /// The recent bills of released machines.
    pub fn past_bills(&self) -> &[Bill] {
        &self.past_bills.all
    }

    pub fn past_bills_for_user(&self, user: &str) -> &[Bill] {
        self.past_bills.by_user.get(user).map_or(&[], Vec::as_slice)
    }

    pub fn forget_old_bills(&mut self, now: Timestamp) {
        let oldest = now - BILLING_HISTORY;
        let PastBills { all, by_user } = &mut self.past_bills;
        for bills in by_user.values_mut().chain([all]) {
            bills.retain(|bill| bill.paid_until(oldest) > oldest);
        }
    }

    /// Records until when the budget of a workload that has ended pays for the machine.
    pub fn set_budget_end(&mut self, id: MachineId, until: Timestamp) {
        self.update(id, |record| {
            if let Some(rental) = &mut record.rental {
                rental.budget_ends = Some(until);
            }
        });
    }
}

impl MachineController<'_> {
    /// Makes `workload` the machine's payer, and charges the previous payer for the time so far.
    pub fn assign(&mut self, id: MachineId, workload: WorkloadId) {
        let Some((record, spec)) = self.machines.get(id).zip(self.workloads.spec(workload)) else {
            return;
        };
        let release_when_idle = spec.release_when_idle;
        let is_new_payer = record.payer() != Some(workload);
        if is_new_payer {
            let accrued = record.bill().map(|bill| bill.accrued(self.cx.now()));
            self.charge_payer(id, accrued.unwrap_or_default());
        }
        self.machines.update(id, |record| {
            if let Some(rental) = &mut record.rental {
                rental.workload = workload;
                rental.release_when_idle = release_when_idle;
                rental.budget_ends.take_if(|_| is_new_payer);
            }
        });
    }

    /// Makes the last charge for a machine whose release has just been confirmed.
    pub(super) fn settle_bill(&mut self, id: MachineId) {
        let Some(record) = self.machines.records.get(&id) else { return };
        self.machines.past_bills.add(record);
        if let Some(bill) = record.bill() {
            self.charge_payer(id, bill.through(self.cx.now()));
        }
    }

    /// `latest` is the cost of the machine's latest billing period, for all of its payers together.
    fn charge_payer(&mut self, id: MachineId, latest: Money) {
        let Some(payer) = self.machines.get(id).and_then(MachineRecord::payer) else { return };
        self.machines.update(id, |record| {
            if let Some(meter) = &mut record.meter {
                let total = latest.saturating_add(meter.closed_total());
                self.workloads.charge(payer, total.saturating_sub(meter.already_charged));
                meter.already_charged = total;
            }
        });
    }
}
