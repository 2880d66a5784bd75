//! What the planner is shown of the queue, the fleet and the vendors.

use std::time::Duration;

use stado_core::registry::LOCAL;
use stado_model::{Batch, MachineRecord, Phase, QueueState, WorkerId};

use crate::VendorPolicy;
use crate::admission::beyond_vendor;
use crate::planner::{
    Demand, Distrust, Market, Presence, Quota, Quoted, Room, Serves, Snapshot, Supply, Tenure,
};
use crate::state::State;
use crate::vendors::Quote;

/// How long a preferred vendor may take to say what it has before the next one is tried.
pub(crate) const QUOTE_PATIENCE: Duration = Duration::from_secs(3);
const MOST_ABSENCES: usize = 3;

impl State {
    /// With `draft` as if it had been submitted.
    pub fn snapshot<'a>(&'a self, draft: Option<&'a Batch>) -> Snapshot<'a> {
        let mut batches = Vec::from_iter(self.startable());
        batches.extend(draft);
        batches.sort_by_key(|batch| std::cmp::Reverse(batch.course.steering.priority));
        Snapshot {
            demands: batches.into_iter().map(|batch| self.demand(batch)).collect(),
            supplies: self.supplies().collect(),
            markets: self.policy.dispatchers().filter_map(|vendor| self.market(vendor)).collect(),
            purses: self.shared_purses(),
            runway: self.runway(),
        }
    }

    /// The batches whose queued jobs may be placed now, oldest first.
    pub fn startable(&self) -> impl Iterator<Item = &Batch> {
        let is_open = self.controls.queue == QueueState::Open;
        self.queue.with_queued_jobs().filter(move |batch| {
            is_open && !batch.course.is_paused && !self.outages.blocks(batch.id)
        })
    }

    pub fn demand<'a>(&self, batch: &'a Batch) -> Demand<'a> {
        let (policy, spec) = (&self.policy, &*batch.spec);
        let is_allowed = |id: &WorkerId| spec.user.is_none() || self.kept_for_owner(*id).is_none();
        let takes_hosts = spec.allows(LOCAL) && spec.image.is_none();
        let hosts = || self.open_hosts().filter(|_| takes_hosts).filter(is_allowed);
        let withheld = hosts()
            .filter_map(|id| self.gpus_withheld(id).filter(|_| self.wants_gpus_of(spec, id)));
        let withheld = Vec::from_iter(withheld);
        let a_host_is_awaited =
            hosts().any(|id| self.is_awaited(id)) || withheld.iter().any(|host| host.is_brief);
        let absences = hosts().filter_map(|id| self.absence(id)).take(MOST_ABSENCES);
        let may_rent = !a_host_is_awaited && !self.is_renting_stopped(batch);
        let vendors = policy.dispatchers().filter(|vendor| {
            may_rent
                && spec.allows(vendor.descriptor.id)
                && beyond_vendor(policy, vendor, spec).is_none()
        });
        let steering = batch.course.steering;
        let room =
            steering.parallel.map(|most| u64::from(most).saturating_sub(batch.counts.running));
        let queued = batch.counts.queued.min(room.unwrap_or(u64::MAX));
        let limit = steering.parallel.filter(|_| queued < batch.counts.queued);
        let limit = limit.map(|most| format!("--parallel lets {most} run at once"));
        let reasons = absences
            .chain(withheld.into_iter().map(|host| host.reason))
            .chain(hosts().filter_map(|id| self.upgrade_reason(id)).take(MOST_ABSENCES))
            .chain(self.exclusion_reasons(batch));
        Demand {
            batch: batch.id,
            spec,
            queued,
            priority: steering.priority,
            placement: spec.placement.unwrap_or(policy.placement),
            purse: self.purse_of(batch),
            life_needed: policy.life_needed(spec.timeout),
            vendors: vendors.map(|vendor| vendor.descriptor.id).collect(),
            excluded: self.health.excluded(batch.id).cloned().unwrap_or_default(),
            has_supply: a_host_is_awaited,
            reasons: limit.into_iter().chain(reasons).collect(),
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
            record.takes_jobs()
                && self.policy.selection.check(&record.provider).is_ok()
                && !self.policy.retained.contains(&record.provider.as_str())
        });
        let machines =
            machines.map(|record| self.supply(WorkerId::Machine(record.id), Some(record)));
        hosts.chain(machines).flatten()
    }

    fn supply<'a>(&'a self, id: WorkerId, record: Option<&'a MachineRecord>) -> Option<Supply<'a>> {
        let is_rebooting = record.is_some_and(|record| self.is_expected_back(record));
        let presence = match self.absent_since(id) {
            _ if is_rebooting => Presence::Reconnecting,
            None => Presence::Connected,
            Some(_) if record.is_some_and(|record| record.phase < Phase::Ready) => {
                Presence::Booting
            }
            Some(_) if self.allowance_is_spent(id) => return None,
            Some(_) if record.is_none() && self.dial_failure(id).is_some() => return None,
            Some(_) => Presence::Reconnecting,
        };
        let (worker, rental) = (self.workers.get(&id), record.and_then(|m| m.rental.as_ref()));
        // The last figures of an agent that shuts down still count its jobs' memory.
        let mut room = match self.capacity_of(id).filter(|_| !is_rebooting) {
            Some(capacity) if capacity.is_leaving => return None,
            Some(capacity) => Room::of_host(capacity, rental.map(|rental| &rental.offer)),
            None => Room::of_offer(&rental?.offer, &rental?.need),
        };
        for attempt in worker.into_iter().flat_map(|worker| &worker.attempts) {
            let record = self.queue.attempt(*attempt)?;
            if !record.is_in_line {
                room.reserve(&self.queue.spec(attempt.job.batch)?.need, &record.gpus);
            }
        }
        if record.is_none() && self.gpus_withheld(id).is_some() {
            room.withhold_gpus();
        }
        Some(Supply {
            worker: Some(id),
            provider: record.map_or(LOCAL, |record| &record.provider),
            room,
            presence,
            batch: rental.map(|rental| rental.batch),
            life_left: rental.map_or(Duration::MAX, |rental| self.life_left(rental)),
            spot: rental.is_some_and(|rental| rental.need.spot),
            image: rental.and_then(|rental| rental.image.as_deref()),
            serves: match record {
                Some(record) => Serves::Only(record.user()),
                None if self.kept_for_owner(id).is_some() => Serves::Only(None),
                None => Serves::Anyone,
            },
            tenure: record.map(|record| self.tenure(record)),
        })
    }

    fn tenure(&self, record: &MachineRecord) -> Tenure {
        let payer = record.payer().and_then(|payer| self.queue.batch(payer));
        Tenure {
            payer: record.payer(),
            is_reserved: payer.is_some_and(|batch| batch.course.steering.budget.is_some()),
            price: record.price,
            takeover: self.takeover(record),
        }
    }

    pub fn market<'a>(&'a self, policy: &'a VendorPolicy) -> Option<Market<'a>> {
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
            metering: policy.descriptor.metering,
            quotes: vendor.waits.quotes.iter().map(|(need, quote)| (need, quoted(quote))).collect(),
            stock_outs: stock_outs.collect(),
            misfits: misfits.collect(),
            quota,
            distrusted: distrusted.collect(),
            launches,
        })
    }
}
