//! The controls with which a test sets up, breaks and inspects the simulated vendor.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use stado_core::{Money, Offer, Stock};

use crate::state::State;
use crate::{Call, Clock, Event, Fault, Instance, Operation, Status};

/// A simulated vendor, with the controls for a test. Clones share the same vendor.
///
/// It starts with no key, no delay, no fault and unlimited stock. A method that is given an id
/// or a type which the vendor does not have does nothing.
#[derive(Clone)]
pub struct Vendor {
    state: Arc<Mutex<State>>,
    clock: Arc<dyn Clock>,
}

/// Setup.
impl Vendor {
    /// A vendor that sells `catalogue` at its prices. An offer marked as sold out has no stock.
    pub fn new(catalogue: Vec<Offer>, clock: impl Clock) -> Self {
        let mut state = State::default();
        let sold_out = catalogue.iter().filter(|offer| offer.stock == Stock::SoldOut);
        state.stock = sold_out.map(|offer| (offer.instance_type.clone(), 0)).collect();
        state.catalogue = catalogue;
        Self { state: Arc::new(Mutex::new(state)), clock: Arc::new(clock) }
    }

    /// Makes `key` valid. It sees the machines of `account` and no others.
    pub fn add_key(&self, key: &str, account: &str) {
        self.state().accounts_by_key.insert(key.to_owned(), account.to_owned());
    }

    /// Makes `key` invalid. The machines of its account keep running.
    pub fn revoke_key(&self, key: &str) {
        self.state().accounts_by_key.remove(key);
    }

    /// Refuses a launch of this type while `machines` of it exist, planted ones aside.
    pub fn set_stock(&self, instance_type: &str, machines: usize) {
        self.state().stock.insert(instance_type.to_owned(), machines);
    }

    /// Sets the hourly price of a type, for the catalogue and for later launches.
    pub fn set_price(&self, instance_type: &str, price: Money) {
        let mut state = self.state();
        for offer in state.catalogue.iter_mut().filter(|o| o.instance_type == instance_type) {
            offer.price = Some(price);
        }
    }

    /// Sets how long later launches take to power on.
    pub fn set_boot_delay(&self, delay: Duration) {
        self.state().settings.boot_delay = delay;
    }

    /// Sets how long a machine keeps billing after a later release has powered it off.
    pub fn set_release_delay(&self, delay: Duration) {
        self.state().settings.release_delay = delay;
    }

    /// Sets how long later launches stay unknown to get, list and release.
    pub fn set_read_lag(&self, lag: Duration) {
        self.state().settings.read_lag = lag;
    }

    /// Sets how long reads keep showing a machine that has ended.
    pub fn set_ended_shown_for(&self, time: Duration) {
        self.state().settings.ended_shown_for = time;
    }

    /// Rounds the billed time of each machine and disk up to a multiple of `increment`.
    pub fn set_billing_increment(&self, increment: Duration) {
        self.state().settings.billing_increment = increment;
    }

    /// Gives each later machine a disk that bills `price` an hour until it is deleted. A launch
    /// then makes the disk and the machine in a step each, and a release deletes them likewise.
    pub fn set_separate_disks(&self, price: Money) {
        self.state().settings.disk_price = Some(price);
    }

    /// Sets what a [halted](Self::halt) machine bills an hour for its disk.
    pub fn set_halted_price(&self, price: Money) {
        self.state().settings.halted_price = price;
    }

    /// Meters network traffic of this cost for a machine.
    pub fn add_traffic(&self, id: &str, cost: Money) {
        self.edit(id, |instance| {
            instance.traffic_cost =
                Some(cost.saturating_add(instance.traffic_cost.unwrap_or_default()));
        });
    }

    /// Adds a running machine that no call launched, and returns its id.
    pub fn plant(&self, account: &str, name: &str, offer: &Offer) -> String {
        self.state().plant(account, name, offer)
    }

    /// Sets the address that responses show for a machine.
    pub fn set_address(&self, id: &str, address: IpAddr) {
        self.edit(id, |instance| instance.address = Some(address));
    }

    /// Sets the script of a machine, for a vendor that takes it after the order.
    #[doc(hidden)]
    pub fn set_script(&self, id: &str, script: &str) {
        self.edit(id, |instance| instance.script = Some(script.to_owned()));
    }

    /// Sets the user data of a machine, for a vendor that takes it after the order.
    #[doc(hidden)]
    pub fn set_user_data(&self, id: &str, user_data: &str) {
        self.edit(id, |instance| instance.user_data = Some(user_data.to_owned()));
    }

    /// Adds to what a machine's main process has printed.
    #[doc(hidden)]
    pub fn append_log(&self, id: &str, text: &str) {
        self.edit(id, |instance| instance.log.push_str(text));
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.advance_to(self.clock.now());
        state
    }

    fn edit(&self, id: &str, edit: impl FnOnce(&mut Instance)) {
        let mut state = self.state();
        if let Some(index) = state.position(id) {
            edit(&mut state.records[index].instance);
        }
    }
}

/// Fault injection.
impl Vendor {
    /// Injects `faults` into the next call of `operation` that has none injected yet. An empty list
    /// lets that call succeed.
    pub fn inject(&self, operation: Operation, faults: impl IntoIterator<Item = Fault>) {
        let faults = faults.into_iter().collect();
        self.state().faults.scripted.entry(operation).or_default().push_back(faults);
    }

    /// Injects `fault` into every call of `operations` until [`lift_faults`](Self::lift_faults). An
    /// outage is [`Fault::Unreachable`] on [`Operation::ALL`].
    pub fn inject_until_lifted(&self, operations: &[Operation], fault: Fault) {
        let persistent = operations.iter().map(|operation| (*operation, fault.clone()));
        self.state().faults.persistent.extend(persistent);
    }

    /// Removes all pending faults.
    pub fn lift_faults(&self) {
        self.state().faults = Default::default();
    }

    /// Makes responses show `word` as a machine's state, or with `None` its true state again.
    pub fn set_word(&self, id: &str, word: Option<&str>) {
        self.edit(id, |instance| instance.word = word.map(str::to_owned));
    }

    /// Ends a machine immediately, as if its host had died.
    pub fn lose(&self, id: &str) {
        self.interrupt(id, Status::Ended);
    }

    /// Powers a machine off and keeps billing for it.
    pub fn stop(&self, id: &str) {
        self.interrupt(id, Status::Stopped);
    }

    /// Powers a machine off and bills only its disk, as when it stops itself. It returns to stock,
    /// loses its address, and can be [started](crate::Api::start) again.
    pub fn halt(&self, id: &str) {
        let mut state = self.state();
        if let Some(index) = state.position(id) {
            state.halt(index);
        }
    }

    /// Ends a machine immediately, and shows it as preempted.
    pub fn preempt(&self, id: &str) {
        self.interrupt(id, Status::Preempted);
    }

    fn interrupt(&self, id: &str, status: Status) {
        let mut state = self.state();
        if let Some(index) = state.position(id)
            && let Status::Booting | Status::Running | Status::Stopped =
                state.records[index].instance.status
        {
            let now = state.now;
            state.change(index, status, now);
        }
    }
}

/// Inspection of the true state, which no fault or lag affects.
impl Vendor {
    /// The time on its clock.
    pub fn now(&self) -> Timestamp {
        self.state().now
    }

    /// The catalogue, with current prices and stock.
    pub fn catalogue(&self) -> Vec<Offer> {
        self.state().offers()
    }

    /// The machines that [exist](Instance::exists), in every account, oldest first.
    pub fn machines(&self) -> Vec<Instance> {
        let state = self.state();
        state.records.iter().map(|r| &r.instance).filter(|i| i.exists()).cloned().collect()
    }

    /// Every machine that ever existed, oldest first.
    pub fn history(&self) -> Vec<Instance> {
        self.state().records.iter().map(|record| record.instance.clone()).collect()
    }

    /// What the machines that calls launched have cost so far, each from its launch to its end,
    /// with their disks and traffic.
    pub fn bill(&self) -> Money {
        let state = self.state();
        state.records.iter().filter(|r| !r.instance.planted).map(|r| state.bill(r)).sum()
    }

    /// The calls made so far, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.state().calls.clone()
    }

    /// How many calls of `operation` were made so far.
    pub fn call_count(&self, operation: Operation) -> usize {
        self.state().calls.iter().filter(|call| call.operation == operation).count()
    }

    /// Takes the events that have happened since the previous call, oldest first.
    #[doc(hidden)]
    pub fn drain_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.state().events)
    }

    /// When the next boot or release will finish, so that a test can advance a virtual clock to it.
    #[doc(hidden)]
    pub fn next_change(&self) -> Option<Timestamp> {
        self.state().records.iter().filter_map(|record| record.next.map(|(at, _)| at)).min()
    }
}
