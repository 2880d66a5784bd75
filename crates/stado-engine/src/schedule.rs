//! Carries out the planner's plan.

use std::collections::{BTreeMap, BTreeSet};

use stado_core::Need;
use stado_core::registry::LOCAL;
use stado_model::{
    Attempt, AttemptId, Batch, BatchId, BatchState, MachineId, MachineRecord, WorkerId,
};

use crate::planner::{Purse, Room, Wait, plan};
use crate::snapshot::QUOTE_PATIENCE;
use crate::state::State;
use crate::vendors::Quote;
use crate::{Call, Rejection};

impl State {
    /// Returns the machines that queued jobs count on.
    pub fn schedule(&mut self) -> BTreeSet<MachineId> {
        if !self.queue.has_queued() {
            return BTreeSet::new();
        }
        let snapshot = self.snapshot(None);
        let purses = snapshot.demands.iter().flat_map(|it| &it.purse).chain(&snapshot.purses);
        let purses = purses.filter(|_| self.policy.notifies.is_some());
        let limits = Vec::from_iter(purses.filter_map(Purse::if_used_up));
        let mut plan = plan(snapshot);
        for (limit, refusal) in limits {
            let is_refused = |wait: &Wait| wait.reasons.iter().any(|it| it.contains(&refusal));
            if plan.launches.is_empty() && plan.waiting.iter().any(is_refused) {
                self.notify_of_budget(&limit);
            }
        }
        for (batch, worker, gpus) in plan.starts {
            if let Some(attempt) = self.assign(batch, worker, gpus, false) {
                self.send_start(attempt);
            }
        }
        for (host, (batch, lacking)) in plan.next_on_hosts {
            if lacking == Room::CPU {
                self.fill_line(host, batch);
            }
        }
        for (batch, provider, offer) in plan.launches {
            plan.awaited.extend(self.intend(batch, provider, offer));
        }
        for (provider, need) in plan.asks {
            self.ask_for_offers(provider, need);
        }
        let mut waiting: BTreeMap<_, _> =
            plan.waiting.into_iter().map(|wait| (wait.batch, wait.reasons.join("; "))).collect();
        // Quotes are renewed every minute, which is no news to a batch that already has a reason.
        let reasons: Vec<_> = (self.queue.with_queued_jobs())
            .filter(|batch| batch.waiting.is_none() || !plan.undecided.contains(&batch.id))
            .map(|batch| (batch.id, waiting.remove(&batch.id).or_else(|| self.stranded(batch))))
            .collect();
        for (batch, reason) in reasons {
            self.queue.set_waiting(batch, reason);
        }
        let mut is_out_of_date = false;
        for (batch, has_supply) in plan.has_supply {
            is_out_of_date |= self.review_health(batch, has_supply);
        }
        if is_out_of_date { self.schedule() } else { plan.awaited }
    }

    pub fn ask_for_offers(&mut self, provider: &str, need: Need) {
        if self.call(provider, Call::Offers(need.clone())).is_ok() {
            let at = self.clock.now;
            self.vendors.of(provider).waits.quotes.insert(need, Quote { at, answer: None });
            self.clock.reached(at + QUOTE_PATIENCE);
        }
    }

    /// Why a job that was admitted has nowhere to go: there is a pause or an outage, or the profile
    /// has changed.
    fn stranded(&self, batch: &Batch) -> Option<String> {
        if let Some(hindrance) = self.controls.queue.hindrance() {
            return Some(hindrance.to_owned());
        }
        if batch.course.is_paused {
            let id = batch.id;
            let reason = batch.course.pause_reason.clone().unwrap_or_else(|| {
                let count = BatchState::FIRST_FAILURES;
                format!("its first {count} jobs all failed; see `stado logs {id}`")
            });
            return Some(format!(
                "it is paused, since {reason}, then run `stado cancel {id}` or `stado update {id} \
                 --resume`"
            ));
        }
        if let Some(reason) = self.outages.reason(batch.id) {
            return Some(reason);
        }
        match self.admit(&batch.spec) {
            Err(Rejection::Refused(reason) | Rejection::Misconfigured(reason)) => Some(reason),
            Ok(()) => {
                let draining = self.hosts.registered().any(|host| host.draining);
                draining.then(|| "local: the hosts that fit are draining".to_owned())
            }
        }
    }

    /// Gives the batch's next job to the worker, whose agent has yet to be told.
    pub fn assign(
        &mut self,
        batch: BatchId,
        id: WorkerId,
        gpus: Vec<u32>,
        is_in_line: bool,
    ) -> Option<AttemptId> {
        let spec = self.queue.spec(batch)?.clone();
        if let Some(machine) = id.machine() {
            self.hand_over(machine, batch);
            self.machines.update(machine, |record| {
                record
                    .rental
                    .iter_mut()
                    .for_each(|it| it.release_when_idle = spec.release_when_idle);
            });
        }
        let record = id.machine().and_then(|machine| self.machines.get(machine));
        let worker = self.workers.get_mut(&id)?;
        let avoided = self.health.job_to_avoid(batch, id);
        let attempt = self.queue.claim(batch, avoided, |attempt| Attempt {
            provider: record.map_or(LOCAL, |record| &record.provider).to_owned(),
            machine: record.map_or(&worker.name, |record| &record.name).clone(),
            agent_run: worker.run.clone(),
            share: record.and_then(|record| share_of(record, &spec.need)).unwrap_or_default(),
            gpus,
            is_in_line,
            ..Attempt::new(attempt, id, self.clock.now)
        })?;
        worker.attempts.insert(attempt);
        worker.batches.insert(batch);
        Some(attempt)
    }
}

fn share_of(machine: &MachineRecord, need: &Need) -> Option<f64> {
    let offer = &machine.rental.as_ref()?.offer;
    let (used, whole) = match &need.gpu {
        Some(gpu) => (gpu.count, offer.gpus),
        None => (need.cpus, offer.cpus.unwrap_or(need.cpus)),
    };
    Some(f64::from(used) / f64::from(whole.max(used).max(1)))
}
