//! An operator's order to release machines. It is meant to stop the bill, so their jobs save a
//! checkpoint, and the batches that would rent replacements are paused.

use std::collections::BTreeSet;

use stado_model::{Batch, BatchId, MachineId, MachineRecord, ReleaseRequest, WorkerId};

use crate::admission::beyond_vendor;
use crate::state::State;
use crate::{Rejection, Reply, VendorPolicy};

pub(super) const BY_OPERATOR: &str = "released by an operator";
const PAUSE_REASON: &str = "an operator released its machines; decide whether it should go on";

impl State {
    /// Either all of the machines are ordered released, or none.
    pub fn release_on_order(&mut self, order: ReleaseRequest) -> Result<Reply, Rejection> {
        let chosen = self.chosen_machines(&order)?;
        let is_left = |m: &MachineRecord| order.left_by.is_some_and(|it| self.is_left_by(m, it));
        let left = self.machines.ids(|record| record.is_held() && is_left(record));
        let mut machines = Vec::from_iter(chosen.iter().map(|(id, _)| *id));
        let paused =
            if order.requeue { Vec::new() } else { self.pause_batches(&machines, order.all) };
        for (id, account) in chosen {
            if order.same_account {
                self.machines.update(id, |record| record.account = account);
            }
            self.checkpoint_and_release(id);
        }
        for id in left {
            self.order_release(id, "its run was cancelled");
            machines.push(id);
        }
        Ok(Reply::Releasing { machines, paused })
    }

    /// Each with the account that its vendor is called with. Strays are recorded here.
    fn chosen_machines(
        &mut self,
        order: &ReleaseRequest,
    ) -> Result<Vec<(MachineId, String)>, Rejection> {
        let account = |provider: &str| match self.policy.account(provider) {
            Ok((_, account)) => Ok(account.to_owned()),
            Err(obstacle) => Err(Rejection::Refused(obstacle)),
        };
        // A machine may have been rented since the operator looked.
        let is_chosen = |record: &&MachineRecord| {
            order.recorded.contains(&record.id)
                || (order.all && record.is_in_service() && account(&record.provider).is_ok())
        };
        let records = self.machines.open().filter(is_chosen);
        let mut machines: Vec<(MachineId, String)> =
            records.map(|m| Ok((m.id, account(&m.provider)?))).collect::<Result<_, _>>()?;
        let strays: Vec<_> = order
            .strays
            .iter()
            .map(|m| Ok((m, account(&m.provider)?)))
            .collect::<Result<_, _>>()?;
        for (stray, account) in strays {
            // The reaper may have recorded it since the operator looked.
            let same = |m: &&MachineRecord| {
                m.provider == stray.provider && m.vendor_id() == Some(&stray.reference.id)
            };
            let known = self.machines.held().find(same).map(|record| record.id);
            let record = || {
                // The operator's command may hold another account's key than ours, so ours counts
                // only once it has shown the machine.
                let unproven = format!("unproven:{}", stray.reference.id);
                self.record_stray(&stray.provider, &unproven, &stray.name, &stray.reference)
            };
            machines.push((known.unwrap_or_else(record), account));
        }
        Ok(machines)
    }

    /// Whether `record` runs only cancelled jobs of `batch`, or is on its way out after serving it.
    fn is_left_by(&self, record: &MachineRecord, batch: BatchId) -> bool {
        let worker = self.workers.get(&WorkerId::Machine(record.id));
        match worker.map(|worker| &worker.attempts).filter(|attempts| !attempts.is_empty()) {
            Some(attempts) => attempts.iter().all(|id| {
                id.job.batch == batch && self.queue.attempt(*id).is_some_and(|it| it.stopping)
            }),
            None => !record.is_in_service() && record.payer() == Some(batch),
        }
    }

    /// Pauses the batches that run on `machines` or wait for them, and returns those.
    fn pause_batches(&mut self, machines: &[MachineId], is_all: bool) -> Vec<BatchId> {
        let workers = machines.iter().filter_map(|id| self.workers.get(&WorkerId::Machine(*id)));
        let attempts = workers.flat_map(|worker| &worker.attempts);
        let running = attempts.filter_map(|id| self.queue.attempt(*id)).filter(|it| !it.stopping);
        let waiting = self.queue.with_queued_jobs().filter(|batch| {
            if is_all {
                self.policy.dispatchers().any(|vendor| self.could_rent(batch, vendor))
            } else {
                self.waits_for(batch, machines)
            }
        });
        let batches = running.map(|it| it.id.job.batch).chain(waiting.map(|batch| batch.id));
        let batches = Vec::from_iter(BTreeSet::from_iter(batches));
        for &id in &batches {
            if self.queue.batch(id).is_some_and(|batch| !batch.course.is_paused) {
                self.queue.pause(id, PAUSE_REASON.to_owned());
            }
        }
        batches
    }

    /// Whether one of `machines` is the batch's own, or suits it while it has nothing else.
    fn waits_for(&self, batch: &Batch, machines: &[MachineId]) -> bool {
        let rented = self.machines.held().filter(|it| it.is_in_service() && it.rental.is_some());
        let (going, staying): (Vec<_>, Vec<_>) = rented.partition(|it| machines.contains(&it.id));
        let is_its_own = |record: &&MachineRecord| record.payer() == Some(batch.id);
        let suits = |record: &&MachineRecord| {
            record.rental.as_ref().is_some_and(|rental| rental.offer.covers(&batch.spec.need))
                && self.policy.vendor(&record.provider).is_some_and(|it| self.could_rent(batch, it))
        };
        let has_others = batch.counts.running > 0 || staying.iter().any(is_its_own);
        going.iter().any(is_its_own) || (!has_others && going.iter().any(suits))
    }

    fn could_rent(&self, batch: &Batch, vendor: &VendorPolicy) -> bool {
        batch.spec.allows(vendor.descriptor.id)
            && beyond_vendor(&self.policy, vendor, &batch.spec).is_none()
    }

    /// Its jobs get `budget.wind_down` to deliver a checkpoint, as far as it is paid for.
    fn checkpoint_and_release(&mut self, id: MachineId) {
        let worker = self.workers.get(&WorkerId::Machine(id));
        let attempts = worker.map(|worker| worker.attempts.clone()).unwrap_or_default();
        let can_save = !attempts.is_empty()
            && worker.is_some_and(|worker| worker.link.is_some())
            && self.machines.get(id).is_some_and(|record| record.recovery.is_none());
        if can_save {
            // The last half of a wind-down is for the release itself.
            let end = self.clock.now + self.policy.budgets.wind_down * 3 / 2;
            let paid_until = worker.and_then(|worker| worker.paid_until);
            self.wind_down(id, BY_OPERATOR, paid_until.map_or(end, |until| until.min(end)));
            self.machines.update(id, |record| record.release_reason = Some(BY_OPERATOR.to_owned()));
        } else {
            for attempt in attempts {
                self.queue.suspend(attempt, BY_OPERATOR);
            }
            self.order_release(id, BY_OPERATOR);
        }
    }
}
