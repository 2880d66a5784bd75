use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use stado_core::{Money, Offer, Stock};

use crate::books::Books;
use crate::{Api, Call, Clock, Event, Fault, Instance, Operation, Status};

/// A simulated vendor, as the test that owns it sees it. Clones are the same vendor.
///
/// It starts with no key, no delay, no fault and unlimited stock. A method that is given an id
/// or a type which the vendor does not have does nothing.
#[derive(Clone)]
pub struct Vendor {
    books: Arc<Mutex<Books>>,
    clock: Arc<dyn Clock>,
}

/// Setting it up.
impl Vendor {
    /// A vendor that sells `catalogue` at its prices. An offer marked as sold out has no stock.
    pub fn new(catalogue: Vec<Offer>, clock: impl Clock) -> Self {
        let mut books = Books::default();
        let sold_out = catalogue.iter().filter(|offer| offer.stock == Stock::SoldOut);
        books.stock = sold_out.map(|offer| (offer.instance_type.clone(), 0)).collect();
        books.catalogue = catalogue;
        Self { books: Arc::new(Mutex::new(books)), clock: Arc::new(clock) }
    }

    /// The calls that the holder of `key` can make, whether or not the key is valid.
    pub fn api(&self, key: &str) -> Api {
        Api { vendor: self.clone(), key: key.to_owned() }
    }

    /// Makes `key` valid. It sees the machines of `account` and no others.
    pub fn add_key(&self, key: &str, account: &str) {
        self.books().accounts_by_key.insert(key.to_owned(), account.to_owned());
    }

    /// Makes `key` invalid. The machines of its account go on.
    pub fn revoke_key(&self, key: &str) {
        self.books().accounts_by_key.remove(key);
    }

    /// Refuses a launch of this type while `machines` of it exist, planted ones aside.
    pub fn set_stock(&self, instance_type: &str, machines: usize) {
        self.books().stock.insert(instance_type.to_owned(), machines);
    }

    /// Sets the hourly price of a type, for the catalogue and for later launches.
    pub fn set_price(&self, instance_type: &str, price: Money) {
        let mut books = self.books();
        for offer in books.catalogue.iter_mut().filter(|o| o.instance_type == instance_type) {
            offer.price = Some(price);
        }
    }

    /// Sets how long later launches take to power on.
    pub fn set_boot_delay(&self, delay: Duration) {
        self.books().terms.boot_delay = delay;
    }

    /// Sets how long a machine goes on billing after a later release has powered it off.
    pub fn set_release_delay(&self, delay: Duration) {
        self.books().terms.release_delay = delay;
    }

    /// Sets how long later launches stay unknown to get, list and release.
    pub fn set_read_lag(&self, lag: Duration) {
        self.books().terms.read_lag = lag;
    }

    /// Sets how long reads go on showing a machine that has ended.
    pub fn set_ended_shown_for(&self, time: Duration) {
        self.books().terms.ended_shown_for = time;
    }

    /// Rounds the billed time of each machine and disk up to a multiple of `increment`.
    pub fn set_billing_increment(&self, increment: Duration) {
        self.books().terms.billing_increment = increment;
    }

    /// Gives each later machine a disk that bills `price` an hour until it is deleted. A launch
    /// then makes the disk and the machine in a step each, and a release deletes them likewise.
    pub fn set_separate_disks(&self, price: Money) {
        self.books().terms.disk_price = Some(price);
    }

    /// Sets what a [halted](Self::halt) machine bills an hour for its disk.
    pub fn set_halted_price(&self, price: Money) {
        self.books().terms.halted_price = price;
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
        self.books().plant(account, name, offer)
    }

    /// Sets the address that answers show for a machine.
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

    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        let mut books = self.books.lock().unwrap_or_else(PoisonError::into_inner);
        books.settle(self.clock.now());
        books
    }

    fn edit(&self, id: &str, edit: impl FnOnce(&mut Instance)) {
        let mut books = self.books();
        if let Some(index) = books.position(id) {
            edit(&mut books.records[index].instance);
        }
    }
}

/// Breaking it.
impl Vendor {
    /// Makes one call of `operation` meet all of `faults`: the next call for which none were
    /// injected before. An empty list lets that call pass.
    pub fn inject(&self, operation: Operation, faults: impl IntoIterator<Item = Fault>) {
        let faults = faults.into_iter().collect();
        self.books().faults.scripted.entry(operation).or_default().push_back(faults);
    }

    /// Makes every call of `operations` meet `fault` until [`lift_faults`](Self::lift_faults).
    /// An outage is [`Fault::Unreachable`] on [`Operation::ALL`].
    pub fn inject_until_lifted(&self, operations: &[Operation], fault: Fault) {
        let standing = operations.iter().map(|operation| (*operation, fault.clone()));
        self.books().faults.standing.extend(standing);
    }

    /// Withdraws every injected fault that calls have yet to meet.
    pub fn lift_faults(&self) {
        self.books().faults = Default::default();
    }

    /// Makes answers show `word` as a machine's state, or with `None` its true state again.
    pub fn set_word(&self, id: &str, word: Option<&str>) {
        self.edit(id, |instance| instance.word = word.map(str::to_owned));
    }

    /// Ends a machine at once, as if its host had died.
    pub fn lose(&self, id: &str) {
        self.interrupt(id, Status::Ended);
    }

    /// Powers a machine off and goes on billing for it.
    pub fn stop(&self, id: &str) {
        self.interrupt(id, Status::Stopped);
    }

    /// Powers a machine off and bills only its disk, as when it stops itself. It gives up its place
    /// in the stock and its address, and can be [started](Api::start) again.
    pub fn halt(&self, id: &str) {
        let mut books = self.books();
        if let Some(index) = books.position(id) {
            books.halt(index);
        }
    }

    /// Ends a machine at once, and shows it as preempted.
    pub fn preempt(&self, id: &str) {
        self.interrupt(id, Status::Preempted);
    }

    fn interrupt(&self, id: &str, status: Status) {
        let mut books = self.books();
        if let Some(index) = books.position(id)
            && let Status::Booting | Status::Running | Status::Stopped =
                books.records[index].instance.status
        {
            let now = books.now;
            books.change(index, status, now);
        }
    }
}

/// Reading its own books, which no fault or lag affects.
impl Vendor {
    /// The time on its clock.
    pub fn now(&self) -> Timestamp {
        self.books().now
    }

    /// What it sells, with the prices and stock of the moment.
    pub fn catalogue(&self) -> Vec<Offer> {
        self.books().offers()
    }

    /// The machines that [exist](Instance::exists), in every account, oldest first.
    pub fn machines(&self) -> Vec<Instance> {
        let books = self.books();
        books.records.iter().map(|r| &r.instance).filter(|i| i.exists()).cloned().collect()
    }

    /// Every machine that ever existed, oldest first.
    pub fn history(&self) -> Vec<Instance> {
        self.books().records.iter().map(|record| record.instance.clone()).collect()
    }

    /// What the machines that calls launched have cost so far, each from its launch to its end,
    /// with their disks and traffic.
    pub fn bill(&self) -> Money {
        let books = self.books();
        books.records.iter().filter(|r| !r.instance.planted).map(|r| books.bill(r)).sum()
    }

    /// The calls made so far, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.books().calls.clone()
    }

    /// How many calls of `operation` were made so far.
    pub fn call_count(&self, operation: Operation) -> usize {
        self.books().calls.iter().filter(|call| call.operation == operation).count()
    }

    /// Takes the events that have happened since it was last asked, oldest first.
    #[doc(hidden)]
    pub fn drain_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.books().events)
    }

    /// When the next boot or release under way will finish: where to move a virtual clock to.
    #[doc(hidden)]
    pub fn next_change(&self) -> Option<Timestamp> {
        self.books().records.iter().filter_map(|record| record.next.map(|(at, _)| at)).min()
    }
}
