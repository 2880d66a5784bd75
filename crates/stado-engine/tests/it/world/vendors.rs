//! The simulated vendors, and the delivery of calls and answers.

use std::ops::RangeInclusive;
use std::time::Duration;

use stado_core::quota::{Overlay, Reservation};
use stado_core::registry::Provider;
use stado_core::{Descriptor, Error, ErrorKind, Money, Retry};
use stado_driver::perform;
use stado_engine::{Answer, Call, Event};
use stado_sim::{Instance, SimProvider, Vendor, VirtualClock};

use super::setup::{self, ACCOUNT, KEY};
use super::{Crash, RESTART_DELAY, World, secs};

/// Machines that a person has named with our prefix.
const NAMED_BY_USERS: [&str; 3] =
    ["wisent-agent-runner-01", "wisent-agent-jenkins", "wisent-agent-notes-k7x2"];

pub type Tamper = Box<dyn FnMut(&Call, Answer) -> Answer>;

/// One simulated vendor, and the delays of the network to it.
pub struct SimVendor {
    pub descriptor: &'static Descriptor,
    pub sim: Vendor,
    /// The seconds before a call takes effect.
    pub call_delay: RangeInclusive<u64>,
    /// The seconds from then until its answer arrives.
    pub answer_delay: RangeInclusive<u64>,
    /// The ids of machines in our account that are not ours.
    pub foreign: Vec<String>,
}

impl SimVendor {
    pub fn new(descriptor: &'static Descriptor, clock: &VirtualClock) -> Self {
        let vendor = Vendor::new(descriptor.offers.clone(), clock.clone());
        vendor.add_key(KEY, ACCOUNT);
        vendor.set_boot_delay(secs(60));
        vendor.set_billing_increment(descriptor.metering.increment);
        let names = ["wisent-agent-a10-1700000000-1-z9z9", "wisent-agents-db", ""];
        let foreign = names
            .iter()
            .chain(&NAMED_BY_USERS)
            .map(|name| vendor.plant(ACCOUNT, name, &descriptor.offers[0]))
            .collect();
        Self { descriptor, sim: vendor, call_delay: 1..=1, answer_delay: 1..=1, foreign }
    }

    /// Every machine that a call ever created, oldest first.
    pub fn rented(&self) -> Vec<Instance> {
        self.sim.history().into_iter().filter(|machine| !machine.planted).collect()
    }

    pub fn rented_types(&self) -> Vec<String> {
        self.rented().into_iter().map(|machine| machine.offer.instance_type).collect()
    }

    /// The machines of ours that are being paid for.
    pub fn billing(&self) -> Vec<Instance> {
        let mut machines = self.sim.machines();
        machines.retain(|machine| !self.foreign.contains(&machine.id));
        machines
    }

    pub fn is_clear(&self) -> bool {
        self.billing().is_empty()
    }

    pub fn clear_faults(&self) {
        self.sim.lift_faults();
        for offer in &self.descriptor.offers {
            self.sim.set_stock(&offer.instance_type, usize::MAX);
        }
        for machine in self.sim.history() {
            self.sim.set_word(&machine.id, None);
        }
    }
}

impl World {
    pub fn vendors(&self) -> [&SimVendor; 2] {
        [&self.acme, &self.bolt]
    }

    pub fn vendor(&self, provider: &str) -> &SimVendor {
        self.vendors().into_iter().find(|vendor| vendor.descriptor.id == provider).unwrap()
    }

    /// What both vendors have billed.
    pub fn bill(&self) -> Money {
        self.vendors().iter().map(|vendor| vendor.sim.bill()).sum()
    }

    /// Changes the descriptor of Acme or Bolt. Call this before any time has passed.
    pub fn change_vendor(&mut self, provider: &str, change: impl FnOnce(&mut Descriptor)) {
        let mut descriptor = self.vendor(provider).descriptor.clone();
        change(&mut descriptor);
        let descriptor = &*Box::leak(Box::new(descriptor));
        let index = usize::from(provider == "bolt");
        self.policy.vendors[index] = setup::vendor_policy(descriptor);
        self.policy.descriptors[index] = descriptor;
        *[&mut self.acme, &mut self.bolt][index] = SimVendor::new(descriptor, &self.clock);
    }

    /// Makes Acme a vendor whose machines can stop themselves. Call this before any time has
    /// passed.
    pub fn enable_acme_restarts(&mut self) {
        self.change_vendor("acme", |acme| {
            acme.self_stop = Some("poweroff");
            acme.restarts = true;
            // A cent an hour for the 100 GiB of a machine.
            acme.stopped_disk_price = Money::micros(67_200);
        });
        self.acme.sim.set_halted_price(Money::cents(1));
    }

    /// Declares this many machines of each accelerator, and none of any other.
    pub fn set_quota(&mut self, totals: &[(&'static str, &str, u32)]) {
        let mut overlay = Overlay::default();
        for &(provider, key, total) in totals {
            overlay.set(provider, key, Reservation::new(Some(total), 0));
        }
        self.change_policy(|policy| policy.overlay = Ok(overlay));
    }

    pub fn fence(&mut self, provider: &'static str) {
        self.trace.note(format!("{provider} is fenced"));
        self.change_policy(|policy| {
            policy.selection.disabled.push(provider);
            policy.vendors.retain(|vendor| vendor.descriptor.id != provider);
        });
    }

    /// The vendor returns last in the order of preference.
    pub fn lift_fence(&mut self, provider: &'static str) {
        self.policy.selection.disabled.retain(|id| *id != provider);
        self.restore_vendors();
    }

    /// Gives the policy each vendor that passes the fence again.
    pub(super) fn restore_vendors(&mut self) {
        let vendors = self.vendors().map(|vendor| vendor.descriptor);
        self.change_policy(|policy| {
            for vendor in vendors.into_iter().filter(|it| policy.selection.check(it.id).is_ok()) {
                if policy.vendors.iter().all(|it| it.descriptor.id != vendor.id) {
                    policy.vendors.push(setup::vendor_policy(vendor));
                }
            }
        });
    }

    /// Calls Acme with `key` from now on. The key belongs to `account`.
    pub fn use_acme_key(&mut self, key: &str, account: &str) {
        self.acme.sim.add_key(key, account);
        self.change_policy(|policy| {
            let acme = policy.vendors.iter_mut().filter(|vendor| vendor.descriptor.id == "acme");
            for acme in acme {
                acme.account = Ok(key.to_owned());
            }
        });
    }

    pub(super) fn call(&mut self, provider: &'static str, call: Call) {
        let policy = self.policy.vendors.iter().find(|vendor| vendor.descriptor.id == provider);
        let account = policy.unwrap().account.clone().unwrap();
        let vendor = self.vendor(provider);
        let delays = [vendor.call_delay.clone(), vendor.answer_delay.clone()];
        let [call_delay, answer_delay] = delays.map(|seconds| secs(self.rng.u64(seconds)));
        let generation = self.generation;
        self.after(call_delay, move |world| {
            // A call that had left before a crash may still arrive.
            if world.generation == generation {
                world.answer(provider, account, &call, answer_delay);
            } else if world.rng.bool() {
                world.perform(provider, &account, &call);
            }
        });
    }

    fn answer(&mut self, provider: &'static str, account: String, call: &Call, delay: Duration) {
        let mut answer = self.perform(provider, &account, call);
        if self.is_up() && self.is_time_to_crash(Crash::AfterCall) {
            self.trace.note("the answer to that call is lost");
            return self.crash(RESTART_DELAY);
        }
        if let (true, Answer::Listed(Ok(listed))) = (self.lists_are_partial, &mut answer) {
            // Only a list can reveal a twin, so none is hidden.
            let rented = self.vendor(provider).rented();
            let is_twin = |name: &str| rented.iter().filter(|it| it.name == name).count() > 1;
            listed.retain(|machine| is_twin(&machine.name) || self.rng.bool());
            self.trace.note(format!("{provider}'s list is partial"));
        }
        if let Some(tamper) = &mut self.tamper {
            answer = tamper(call, answer);
        }
        self.deliver_after(delay, Event::Answer { provider: provider.to_owned(), account, answer });
    }

    fn perform(&mut self, provider: &str, key: &str, call: &Call) -> Answer {
        let vendor = self.vendor(provider);
        // The fence withdraws the calls that are waiting for their turn.
        if self.policy.selection.check(provider).is_err() {
            let error = Error::new(vendor.descriptor, ErrorKind::Unexpected, "cut short");
            return call.failed(error.with_retry(Retry::OutcomeUnknown));
        }
        let cloud = SimProvider::new(vendor.descriptor, &vendor.sim, key);
        let answer = self.runtime.block_on(perform(&Provider::new(cloud), call));
        if let Answer::Listed(Ok(listed)) = &answer
            && vendor
                .billing()
                .iter()
                .any(|m| listed.iter().all(|shown| shown.reference.id != m.id))
        {
            self.trace.note(format!("{provider}'s list leaves out a machine"));
        }
        answer
    }
}
