//! Takes the planner's snapshot, and carries out its plan.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_core::Money;
use stado_core::registry::LOCAL;
use stado_model::{
    Attempt, Batch, BatchId, MachineId, MachineRecord, Phase, QueueState, Rental, WorkerId,
};

use crate::admission::beyond_vendor;
use crate::planner::{
    Demand, Distrust, Market, Presence, Quota, Quoted, Room, Snapshot, Supply, plan,
};
use crate::state::State;
use crate::vendors::Quote;
use crate::{Call, Rejection, VendorPolicy};

/// How long a preferred vendor may take to say what it has before the next one is tried.
const QUOTE_PATIENCE: Duration = Duration::from_secs(3);
const MOST_ABSENCES: usize = 3;

impl State {
    /// Returns the machines that queued jobs count on.
    pub fn schedule(&mut self) -> BTreeSet<MachineId> {
        if !self.queue.has_queued() {
            return BTreeSet::new();
        }
        let mut plan = plan(Snapshot {
            demands: self.startable().map(|batch| self.demand(batch)).collect(),
            supplies: self.supplies().collect(),
            markets: self.policy.dispatchers().filter_map(|vendor| self.market(vendor)).collect(),
        });
        for (batch, worker, gpus) in plan.starts {
            self.start(batch, worker, gpus);
        }
        for (batch, provider, offer) in plan.launches {
            plan.awaited.extend(self.intend(batch, provider, offer));
        }
        for (provider, need) in plan.asks {
            if self.call(provider, Call::Offers(need.clone())).is_ok() {
                let at = self.clock.now;
                self.vendors.of(provider).waits.quotes.insert(need, Quote { at, answer: None });
                self.clock.reached(at + QUOTE_PATIENCE);
            }
        }
        let mut waiting = BTreeMap::from_iter(plan.waiting);
        let reasons: Vec<_> = (self.queue.with_queued_jobs())
            .map(|batch| (batch.id, waiting.remove(&batch.id).or_else(|| self.stranded(batch))))
            .collect();
        for (batch, reason) in reasons {
            self.queue.set_waiting(batch, reason);
        }
        plan.awaited
    }

    /// The batches whose queued jobs may be placed now.
    pub fn startable(&self) -> impl Iterator<Item = &Batch> {
        self.queue.with_queued_jobs().filter(|_| self.controls.queue == QueueState::Open)
    }

    /// Why a job that was admitted has nowhere to go: the queue or the profile has changed since.
    fn stranded(&self, batch: &Batch) -> Option<String> {
        if let Some(hindrance) = self.controls.queue.hindrance() {
            return Some(hindrance.to_owned());
        }
        match self.admit(&batch.spec) {
            Err(Rejection::Refused(reason) | Rejection::Misconfigured(reason)) => Some(reason),
            Ok(()) => {
                let draining = self.hosts.registered().any(|host| host.draining);
                draining.then(|| "local: the hosts that fit are draining".to_owned())
            }
        }
    }

    fn demand<'a>(&self, batch: &'a Batch) -> Demand<'a> {
        let (policy, spec) = (&self.policy, &*batch.spec);
        let hosts = || self.open_hosts().filter(|_| spec.allows(LOCAL) && spec.image.is_none());
        let withheld = hosts()
            .filter_map(|id| self.gpus_withheld(id).filter(|_| self.wants_gpus_of(spec, id)));
        let withheld = Vec::from_iter(withheld);
        let a_host_is_awaited =
            hosts().any(|id| self.is_awaited(id)) || withheld.iter().any(|host| host.is_brief);
        let absences = hosts().filter_map(|id| self.absence(id)).take(MOST_ABSENCES);
        let vendors = policy.dispatchers().filter(|vendor| {
            !a_host_is_awaited
                && spec.allows(vendor.descriptor.id)
                && beyond_vendor(policy, vendor, spec).is_none()
        });
        Demand {
            batch: batch.id,
            spec,
            queued: batch.counts.queued,
            life_needed: policy.life_needed(spec.timeout),
            vendors: vendors.map(|vendor| vendor.descriptor.id).collect(),
            reasons: absences.chain(withheld.into_iter().map(|host| host.reason)).collect(),
        }
    }

    fn absence(&self, host: WorkerId) -> Option<String> {
        self.absent_since(host)?;
        let WorkerId::Host(id) = host else {
            return Some("local: its agent is not connected".to_owned());
        };
        let cause = self.dial_failure(host).map(|cause| format!(": {cause}")).unwrap_or_default();
        Some(format!("local: {} is not connected{cause}", self.hosts.get(id)?.name))
    }

    /// A provider that is fenced or no longer enabled is given no new jobs.
    fn supplies(&self) -> impl Iterator<Item = Supply<'_>> {
        let hosts = self.open_hosts().map(|id| self.supply(id, None));
        let machines = self.machines.held().filter(|record| {
            record.is_in_service() && self.policy.selection.check(&record.provider).is_ok()
        });
        let machines =
            machines.map(|record| self.supply(WorkerId::Machine(record.id), Some(record)));
        hosts.chain(machines).flatten()
    }

    fn supply<'a>(&'a self, id: WorkerId, record: Option<&'a MachineRecord>) -> Option<Supply<'a>> {
        let presence = match self.absent_since(id) {
            None => Presence::Connected,
            Some(_) if record.is_some_and(|record| record.phase < Phase::Ready) => {
                Presence::Booting
            }
            Some(_) if self.allowance_is_spent(id) => return None,
            Some(_) if record.is_none() && self.dial_failure(id).is_some() => return None,
            Some(_) => Presence::Reconnecting,
        };
        let (worker, rental) = (self.workers.get(&id), record.and_then(|m| m.rental.as_ref()));
        let mut room = match self.capacity_of(id) {
            Some(capacity) => Room::of_host(capacity, rental.map(|rental| &rental.offer)),
            None => Room::of_offer(&rental?.offer, &rental?.need),
        };
        for attempt in worker.into_iter().flat_map(|worker| &worker.attempts) {
            let spec = self.queue.spec(attempt.job.batch)?;
            room.reserve(&spec.need, &self.queue.attempt(*attempt)?.gpus);
        }
        if record.is_none() && self.gpus_withheld(id).is_some() {
            room.withhold_gpus();
        }
        let life_left = |rental: &Rental| {
            rental.expires_at.duration_since(self.clock.now).try_into().unwrap_or_default()
        };
        Some(Supply {
            worker: Some(id),
            provider: record.map_or(LOCAL, |record| &record.provider),
            room,
            presence,
            batch: rental.map(|rental| rental.batch),
            life_left: rental.map_or(Duration::MAX, life_left),
            spot: rental.is_some_and(|rental| rental.need.spot),
            image: rental.and_then(|rental| rental.image.as_deref()),
        })
    }

    fn market<'a>(&'a self, policy: &'a VendorPolicy) -> Option<Market<'a>> {
        let provider = policy.descriptor.id;
        let vendor = self.vendors.get(provider)?;
        let held = || self.machines.held().filter(|record| record.provider == provider);
        let declared = self.policy.overlay.iter().flat_map(|overlay| overlay.entries());
        let declared = declared.filter(|(id, ..)| *id == provider).map(|(_, key, it)| (key, it));
        let mut quota = Quota::new(policy.descriptor.ceiling, declared.collect());
        held().filter_map(|record| record.quota_key.as_deref()).for_each(|key| quota.take(key));
        // Offers that took no call say nothing of whether a launch would be answered.
        let is_silent = self.is_silent(provider);
        let answers = !is_silent && (vendor.has_answered_a_list || vendor.listing_since.is_none());
        let quoted = |quote: &'a Quote| match quote.answer.as_ref().filter(|_| answers) {
            Some(answer) => Quoted::Offers(&answer.offers, &answer.limits),
            None if self.clock.reached(quote.at + QUOTE_PATIENCE) => Quoted::Overdue,
            None => Quoted::Awaited,
        };
        let stock_outs = vendor.waits.stock_outs.iter().map(|((instance_type, location), hold)| {
            ((instance_type.as_str(), location.as_deref()), hold.reason.as_str())
        });
        let misfits = vendor.waits.misfits.iter().map(|((need, instance_type), hold)| {
            ((need, instance_type.as_str()), hold.reason.as_str())
        });
        let distrusted = vendor.distrusted_images().map(|(image, pause)| {
            let on_trial =
                held().any(|record| record.phase < Phase::Ready && record.image_key() == image);
            let unpaused =
                if on_trial { Distrust::awaiting_trial(provider) } else { Distrust::OneTrial };
            (image, pause.map_or(unpaused, Distrust::Barred))
        });
        let launches = if vendor.waits.next_launch.is_some() {
            0
        } else if policy.launch_interval.is_zero() {
            u32::MAX
        } else {
            1
        };
        Some(Market {
            provider,
            closed: self.closed(policy),
            is_silent,
            arch: self.policy.route.as_ref().ok().map(|route| route.agent_arch),
            declared: &policy.offers,
            quotes: vendor.waits.quotes.iter().map(|(need, quote)| (need, quoted(quote))).collect(),
            stock_outs: stock_outs.collect(),
            misfits: misfits.collect(),
            quota,
            distrusted: distrusted.collect(),
            launches,
        })
    }

    fn start(&mut self, batch: BatchId, id: WorkerId, gpus: Vec<u32>) -> Option<()> {
        let (spec, worker) = (self.queue.spec(batch)?.clone(), self.workers.get_mut(&id)?);
        let record = match id {
            WorkerId::ThisHost | WorkerId::Host(_) => None,
            WorkerId::Machine(machine) => {
                self.machines.update(machine, |record| {
                    if let Some(rental) = &mut record.rental {
                        (rental.batch, rental.release_when_idle) = (batch, spec.release_when_idle);
                    }
                });
                self.machines.get(machine)
            }
        };
        let share = |record: &MachineRecord| {
            let offer = &record.rental.as_ref()?.offer;
            let (used, of) = match offer.gpus {
                0 => (spec.need.cpus.into(), offer.cpus.unwrap_or(spec.need.cpus)),
                whole => (gpus.len() as u64, whole),
            };
            record.price?.as_micros().checked_mul(used)?.checked_div(of.into()).map(Money::micros)
        };
        let price = record.map_or(Some(Money::ZERO), share);
        let attempt = self.queue.claim(batch, |attempt| Attempt {
            id: attempt,
            worker: id,
            provider: record.map_or(LOCAL, |record| &record.provider).to_owned(),
            machine: record.map_or(&worker.name, |record| &record.name).clone(),
            agent_run: worker.run.clone(),
            gpus,
            price,
            started_at: self.clock.now,
            stopping: false,
            ended_at: None,
            report: None,
            lost: None,
        })?;
        worker.attempts.insert(attempt);
        worker.batches.insert(batch);
        self.send_start(attempt);
        Some(())
    }
}
