//! One limit on spending, and how long it keeps its machines. This is arithmetic alone.

use std::time::Duration;

use jiff::Timestamp;
use stado_core::Money;
use stado_model::{Bill, MachineId};

/// Until `until`, the limit is on what has been spent since `from`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub from: Timestamp,
    pub until: Timestamp,
}

pub(super) struct Account<'a> {
    /// As in "budget.daily ($10.00)".
    pub name: String,
    /// The command that raises it.
    pub remedy: String,
    /// The one user whose jobs it limits.
    pub user: Option<&'a str>,
    pub limit: Money,
    /// One after another, from now on.
    pub windows: Vec<Window>,
    /// The machines that go on for as long as they are paid for.
    pub running: Vec<(MachineId, Bill)>,
    /// The machines that are being stopped, each until it is expected to be gone.
    pub ending: Vec<Bill>,
    pub past: &'a [Bill],
}

impl Account<'_> {
    /// What is left if its machines run until `moment`, which is soon.
    pub fn spare_at(&self, moment: Timestamp) -> Money {
        let from = self.windows.first().map_or(Timestamp::MIN, |window| window.from);
        self.limit.saturating_sub(self.settled(from).saturating_add(self.to_run(from, moment)))
    }

    /// Until when each running machine is paid for. Empty if the limit is never reached.
    pub fn deadlines(&self, now: Timestamp) -> Vec<(MachineId, Timestamp)> {
        let mut start = now;
        for &Window { from, until } in self.windows.iter().filter(|_| !self.running.is_empty()) {
            let free = self.limit.saturating_sub(self.settled(from));
            if self.to_run(from, until) > free {
                let horizon = last_second(start, until, |it| self.to_run(from, it) <= free);
                return self.share_out(horizon, free.saturating_sub(self.to_run(from, horizon)));
            }
            start = until;
        }
        Vec::new()
    }

    /// Every machine has the increment that it is in at `horizon`. What is spare then buys one
    /// more for as many as it can, so that they need not all stop when they cannot all go on.
    fn share_out(&self, horizon: Timestamp, mut spare: Money) -> Vec<(MachineId, Timestamp)> {
        let mut machines = Vec::from_iter(&self.running);
        machines.sort_by_key(|(id, bill)| (bill.paid_until(horizon), *id));
        let deadline = |(id, bill): &(MachineId, Bill)| {
            let paid = bill.paid_until(horizon);
            let longer = paid + bill.metering.increment;
            let extra = bill.through(longer).saturating_sub(bill.through(paid));
            if extra > spare {
                return (*id, paid);
            }
            spare = spare.saturating_sub(extra);
            (*id, longer)
        };
        machines.into_iter().filter(|(_, bill)| bill.rate > Money::ZERO).map(deadline).collect()
    }

    fn settled(&self, from: Timestamp) -> Money {
        let bills = self.past.iter().chain(&self.ending);
        bills.map(|bill| bill.through(from).saturating_sub(bill.before(from))).sum()
    }

    fn to_run(&self, from: Timestamp, until: Timestamp) -> Money {
        let bills = self.running.iter();
        bills.map(|(_, bill)| bill.through(until).saturating_sub(bill.before(from))).sum()
    }
}

/// The last whole second after `start`, and before `end`, at which `holds` still does; or `start`.
fn last_second(start: Timestamp, end: Timestamp, holds: impl Fn(Timestamp) -> bool) -> Timestamp {
    let at = |seconds| start + Duration::from_secs(seconds);
    let (mut good, mut bad) = (0, end.duration_since(start).as_secs().unsigned_abs());
    while bad > good + 1 {
        let middle = good.midpoint(bad);
        if holds(at(middle)) { good = middle } else { bad = middle }
    }
    at(good)
}
