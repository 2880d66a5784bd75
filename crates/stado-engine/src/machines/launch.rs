//! From the intent to rent a machine until the vendor's answer is known.

use std::time::Duration;

use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine};
use stado_core::{Error, ErrorKind, Offer, Result, Retry};
use stado_model::{
    BatchId, LaunchProgress, MachineId, MachineRecord, Meter, Phase, Rental, WorkerId,
};

use super::lifetime::vendor_lifetime;
use crate::startup::{self, Boot};
use crate::state::State;
use crate::{Call, secrets};

/// A change of the vendor's settings ends it sooner.
const UNUSABLE_MEMORY: Duration = Duration::from_hours(1);
const MAX_DOUBLINGS: u32 = 4;

impl State {
    /// Records the machine. The call goes out only after that record is committed.
    pub fn intend(&mut self, batch: BatchId, provider: &str, offer: Offer) -> Option<MachineId> {
        let (spec, vendor) = (self.queue.spec(batch)?, self.policy.vendor(provider)?);
        let (now, account) = (self.clock.now, vendor.account.as_ref().ok()?);
        let id = self.machines.next_id();
        let name = self.naming().name(&offer, now, id.0.into());
        tracing::info!(
            machine = name,
            "renting {} from {provider} for {batch}",
            offer.instance_type
        );
        self.vendors.of(provider).waits.next_launch =
            Some(now + vendor.launch_interval).filter(|moment| !self.clock.reached(*moment));
        let metering = vendor.descriptor.metering;
        let disk = self.disk_to_order(provider, &offer, &spec.need, spec.image.as_deref());
        let disk_gib = spec.need.disk_gib().max(disk.unwrap_or_default().as_mib().div_ceil(1024));
        self.machines.insert(MachineRecord {
            meter: Some(Meter {
                beside: metering.beside(disk_gib),
                rented_for: Some(batch),
                user: spec.user.clone(),
                ..Meter::new(metering, now)
            }),
            quota_key: Some(offer.quota_key().to_owned()),
            price: offer.price,
            rental: Some(Rental {
                offer,
                need: spec.need.clone(),
                image: spec.image.clone(),
                tunnelled: self.policy.route.as_ref().is_ok_and(|route| route.address.is_none()),
                batch,
                release_when_idle: spec.release_when_idle,
                expires_at: now + self.policy.limits.max_lifetime,
                may_overrun: !self.policy.limits.max_lifetime_is_set,
                budget_ends: None,
            }),
            ..MachineRecord::new(id, name, provider, account, now)
        });
        Some(id)
    }

    pub(super) fn launch_call(&self, record: &MachineRecord) -> Result<Call, String> {
        let route = self.policy.route.as_ref()?;
        let (rental, vendor) =
            (record.rental.as_ref().zip(self.policy.vendor(&record.provider)))
                .ok_or_else(|| format!("{} is no longer enabled", record.provider))?;
        let ssh_public_key =
            secrets::ssh_public_key(&self.secret, record.id).ok_or("no SSH key could be made")?;
        let boot = Boot {
            name: &record.name,
            token: &secrets::token(&self.secret, WorkerId::Machine(record.id)),
            ssh_user: &vendor.ssh_user,
            ssh_public_key: &ssh_public_key,
            vendor: vendor.descriptor,
            notices_at: vendor.metadata_service.as_deref().filter(|_| rental.need.spot),
            gpus: rental.offer.gpus,
            spot: rental.need.spot,
            tunnelled: rental.tunnelled,
            abandon_after: self.policy.limits.abandon_after,
            boot_timeout: self.policy.boot_timeout(&record.provider),
        };
        let mut request = LaunchRequest::new(&record.name, rental.offer.clone());
        request.min_cuda = rental.need.gpu.as_ref().and_then(|gpu| gpu.min_cuda);
        request.script = Some(startup::machine_script(&boot, route));
        request.ssh_public_key = Some(ssh_public_key);
        request.needs_ssh = rental.tunnelled;
        request.image.clone_from(&rental.image);
        let image = rental.image.as_deref();
        request.disk = self.disk_to_order(&record.provider, &rental.offer, &rental.need, image);
        request.spot = rental.need.spot;
        request.lifetime = vendor_lifetime(record, rental, vendor.descriptor);
        let resume = record.reference.clone();
        Ok(Call::Launch { machine: record.id, request: Box::new(request), resume })
    }

    pub fn launched(&mut self, id: MachineId, account: &str, result: Result<Launch>) {
        let Some(record) = self.answered(id) else { return };
        let now = self.clock.now;
        match result {
            Ok(Launch::Pending(reference)) => self.machines.update(id, |record| {
                // Once its release is ordered, no further step is taken.
                record.launch = if record.is_in_service() {
                    LaunchProgress::Pending
                } else {
                    LaunchProgress::Ended(now)
                };
                record.reference = Some(reference);
            }),
            Ok(Launch::Accepted(machine)) => {
                if let Some(Rental { offer, .. }) = &record.rental {
                    let waits = &mut self.vendors.of(&record.provider).waits;
                    waits.failed_launches.remove(&offer.instance_type);
                }
                self.machines.update(id, |record| {
                    record.launch = LaunchProgress::Ended(now);
                    record.trouble = None;
                    // A release waits for this answer, and must know all that the launch made.
                    take_reference(record, &machine);
                    adopt(record, &machine);
                });
            }
            Err(error) => self.launch_failed(&record, account, &error),
        }
    }

    fn launch_failed(&mut self, record: &MachineRecord, account: &str, error: &Error) {
        let (id, now, reason) = (record.id, self.clock.now, error.to_string());
        let resumed = record.reference.is_some();
        if resumed && error.retry() != Retry::Never {
            return self.set_trouble(id, Some(reason));
        }
        self.machines.update(id, |record| record.launch = LaunchProgress::Ended(now));
        match (error.kind(), error.retry()) {
            (ErrorKind::NoCapacity | ErrorKind::QuotaExceeded, _) => {
                self.stock_out(record, &reason)
            }
            (ErrorKind::OfferUnusable, _) => self.skip_type(record, &reason, UNUSABLE_MEMORY),
            (ErrorKind::RateLimited, Retry::After(wait)) => {
                self.vendors.of(&record.provider).waits.next_launch = Some(now + wait);
            }
            _ => self.pass_over(&record.provider, account, error),
        }
        // An agent that has called in proves that the machine exists, whatever the vendor says.
        if !resumed && (error.retry() == Retry::OutcomeUnknown || record.agent_key.is_some()) {
            self.set_trouble(id, Some(format!("{reason}; looking for it by name")));
            self.machines.contacts.entry(id).or_default().launch_error = Some(reason);
            return;
        }
        let is_refusal = matches!(
            error.kind(),
            ErrorKind::NoCapacity | ErrorKind::QuotaExceeded | ErrorKind::OfferUnusable
        );
        if resumed && is_refusal {
            self.machines.update(id, never_ran);
        }
        self.order_release(id, &reason);
        if !resumed {
            self.close_unbilled(id, None);
        }
    }

    /// For a launch that made nothing. Should it turn up after all, it is billed as a stray.
    fn close_unbilled(&mut self, id: MachineId, watch: Option<Duration>) {
        self.machines.update(id, |record| _ = record.meter.take_if(|_| record.ready_at.is_none()));
        self.close(id, watch);
    }

    /// The last look for a machine whose launch was never answered, once its grace is over.
    pub fn found(&mut self, id: MachineId, account: &str, result: Result<Vec<Machine>>) {
        let Some(record) = self.answered(id).filter(|m| m.reference.is_none()) else { return };
        match result.as_deref() {
            Err(error) => self.set_trouble(id, Some(error.to_string())),
            // The next list finds any twin.
            Ok([machine, ..]) => self.observe(id, account, machine),
            Ok([])
                if self.agent_may_be_alive(&record) || !self.account_counts(&record, account) => {}
            Ok([]) => {
                self.skip_failing_type(&record);
                self.order_release(id, "its launch was never answered, and it did not appear");
                self.close_unbilled(id, Some(self.policy.limits.launch_grace));
            }
        }
    }

    /// Nothing was made or billed, so this is no failed boot, and the vendor's other types may work.
    /// The time doubles with each failure, so that every rung gets its turn.
    fn skip_failing_type(&mut self, record: &MachineRecord) {
        let contact = self.machines.contacts.get_mut(&record.id);
        let error = contact.and_then(|contact| contact.launch_error.take());
        let Some((error, rental)) = error.zip(record.rental.as_ref()) else { return };
        let waits = &mut self.vendors.of(&record.provider).waits;
        let failures = waits.failed_launches.entry(rental.offer.instance_type.clone()).or_default();
        let first = self.policy.limits.launch_grace.max(self.policy.stock_out_memory());
        let time = first * 2_u32.pow(*failures);
        *failures = MAX_DOUBLINGS.min(*failures + 1);
        self.skip_type(record, &error, time);
    }

    fn skip_type(&mut self, record: &MachineRecord, cause: &str, time: Duration) {
        let Some(Rental { offer, .. }) = &record.rental else { return };
        let (provider, until) = (&record.provider, self.clock.now + time);
        let reason = format!(
            "{provider}: {} is skipped until {until:.0}, since its launch failed: {cause}",
            offer.instance_type
        );
        tracing::warn!("{reason}");
        self.vendors.of(provider).skip_type(offer, &reason, until);
    }

    pub(super) fn stock_out(&mut self, record: &MachineRecord, reason: &str) {
        // Where a vendor takes minutes to say so, the first rung must not be open again before
        // the others have had their turn.
        const RUNGS: u32 = 8;
        let took = self.clock.since(record.intended_at);
        let until = self.clock.now + self.policy.stock_out_memory().max(took * RUNGS);
        if let Some(Rental { offer, .. }) = &record.rental {
            self.vendors.of(&record.provider).stock_out(offer, reason.to_owned(), until);
        }
    }
}

/// Takes what the vendor says of the machine into its record.
pub(super) fn adopt(record: &mut MachineRecord, machine: &Machine) {
    // While a release is under way, its notes are the ones to keep.
    if record.phase != Phase::Releasing || record.reference.is_none() {
        take_reference(record, machine);
    }
    record.phase = record.phase.max(Phase::Booting);
    record.price = machine.price.or(record.price);
    record.ssh = machine.ssh.clone().or(record.ssh.take());
}

pub(super) fn never_ran(record: &mut MachineRecord) {
    if let Some(meter) = &mut record.meter {
        meter.never_ran = record.ready_at.is_none();
    }
}

fn take_reference(record: &mut MachineRecord, machine: &Machine) {
    let notes = record.reference.take().map(|known| known.notes).unwrap_or_default();
    let reference = record.reference.insert(machine.reference.clone());
    for (key, note) in notes {
        reference.notes.entry(key).or_insert(note);
    }
}
