//! What a vendor lists and no held record accounts for: orphans, twins and leftovers.

use jiff::Timestamp;
use stado_core::gpu_cloud::{Machine, MachineState};
use stado_core::names::{self, Owner};
use stado_core::{Need, Offer};
use stado_model::{MachineId, MachineRecord, Meter};

use super::launch::adopt;
use crate::state::State;
use crate::{Answer, Event};

pub(super) struct Stray<'a> {
    pub machine: &'a Machine,
    /// Whether a record has its name, which proves that it is nobody else's launch under way.
    pub bears_our_name: bool,
}

impl State {
    /// Releases twins at once, whatever their state, and orphans once they are older than the launch
    /// grace. One that has ended is released too, since its disks may not have.
    pub(super) fn reap_strays(&mut self, provider: &str, account: &str, strays: &[Stray]) {
        let (now, grace) = (self.clock.now, self.policy.limits.launch_grace);
        let vendor = self.vendors.of(provider);
        let earlier = std::mem::take(&mut vendor.first_listed);
        for &Stray { machine, bears_our_name } in strays {
            let (vendor, id) = (self.vendors.of(provider), &machine.reference.id);
            let first_listed = earlier.get(id).copied().unwrap_or(now);
            vendor.first_listed.insert(id.clone(), first_listed);
            let born = [machine.created_at, names::launched_at(&machine.name)]
                .into_iter()
                .flatten()
                .fold(first_listed, Timestamp::min);
            let has_ended = machine.state == MachineState::Ended;
            if (machine.state == MachineState::Unknown && !bears_our_name)
                || vendor.just_released.contains(id)
                || (has_ended && !machine.is_leftover && vendor.lingering.contains(id))
                || !(bears_our_name || self.clock.since(born) >= grace)
            {
                continue;
            }
            let id = self.record_stray(provider, account, &machine.name, &machine.reference);
            if !has_ended {
                self.meter_stray(id, machine, born);
            }
            self.order_release(
                id,
                if bears_our_name { "a twin of another machine" } else { "an orphan" },
            );
        }
        let vendor = self.vendors.of(provider);
        vendor.lingering.retain(|id| vendor.first_listed.contains_key(id));
    }

    /// A twin is charged to the batch that its sibling was rented for.
    fn meter_stray(&mut self, id: MachineId, machine: &Machine, born: Timestamp) {
        let Some(vendor) = self.machines.get(id).and_then(|it| self.policy.vendor(&it.provider))
        else {
            return;
        };
        let is_its_type =
            |offer: &&Offer| Some(&offer.instance_type) == machine.instance_type.as_ref();
        let (offer, metering) =
            (vendor.offers.iter().find(is_its_type), vendor.descriptor.metering);
        let mut siblings = self.machines.records.values().filter(|it| it.name == machine.name);
        let sibling = siblings.find(|it| it.rental.is_some());
        let rented_for = sibling.and_then(MachineRecord::payer);
        let user = sibling.and_then(MachineRecord::user).map(str::to_owned);
        self.machines.update(id, |record| {
            record.price = offer.and_then(|offer| offer.price);
            adopt(record, machine);
            record.quota_key = offer.map(|offer| offer.quota_key().to_owned());
            let beside = metering.beside(Need::default().disk_gib());
            record.meter = Some(Meter { beside, rented_for, user, ..Meter::new(metering, born) });
        });
    }

    /// A watch ends with a list that was asked for after it.
    pub(super) fn end_watches(&mut self, provider: &str, asked_at: Timestamp) {
        let over = self.machines.watched(provider).filter(|it| it.watch_until <= Some(asked_at));
        for id in Vec::from_iter(over.map(|record| record.id)) {
            self.machines.update(id, |record| record.watch_until = None);
        }
    }

    /// The provider and id of each ended machine in these lists that we may have released already.
    pub fn perhaps_lingering<'a>(&self, events: &'a [Event]) -> Vec<(&'a str, &'a str)> {
        let mut found = Vec::new();
        for event in events {
            let Event::Answer { provider, answer: Answer::Listed(Ok(listed)), .. } = event else {
                continue;
            };
            let is_known =
                |id| self.vendors.get(provider).is_some_and(|vendor| vendor.lingering.contains(id));
            let ended = listed.iter().filter(|machine| {
                machine.state == MachineState::Ended
                    && !machine.is_leftover
                    && !is_known(&machine.reference.id)
                    && (self.naming().owner(&machine.name) == Owner::Ours
                        || self.machines.watched(provider).any(|m| m.name == machine.name))
            });
            found.extend(ended.map(|machine| (provider.as_str(), machine.reference.id.as_str())));
        }
        found
    }
}
