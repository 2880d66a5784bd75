//! Stopping the machines that a limit no longer pays for, in time for their release to fit in it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::Money;
use stado_model::{BudgetDeadline, MachineId, MachineRecord, User, WorkerId};

use super::setting;
use crate::Order;
use crate::state::State;

/// How long a price that was higher than its quote stands in for later quotes of that type.
const SURCHARGE_MEMORY: Duration = Duration::from_hours(24);

/// Until when each machine is paid for, and the limit that ends then.
type Deadlines = BTreeMap<MachineId, (Timestamp, String)>;

impl State {
    /// This comes before planning, which would otherwise replace such a machine with its like.
    pub fn enforce_prices(&mut self) {
        for (id, reason) in self.priced_out() {
            self.wind_down(id, &reason, self.clock.now);
        }
    }

    /// This comes after planning, since each launch shortens what the others are paid for.
    pub fn enforce_budgets(&mut self) {
        let wind_down = self.policy.budgets.wind_down;
        let deadlines = self.deadlines();
        for (id, (paid_until, limit)) in &deadlines {
            if self.clock.reached(*paid_until - wind_down) {
                self.wind_down(*id, &format!("{limit} is spent"), *paid_until);
                self.notify_of_budget(limit);
            }
        }
        for id in Vec::from_iter(self.machines.held().map(|record| record.id)) {
            let Some(record) = self.machines.get(id).filter(|it| it.is_in_service()) else {
                continue;
            };
            let (worker, ends_by) =
                (WorkerId::Machine(id), record.meter.as_ref().and_then(|it| it.ends_by));
            if ends_by.is_some_and(|end| {
                let due = end - wind_down / 2;
                !self.is_working(worker)
                    || (self.clock.reached(due) && !self.may_be_stopping_itself(record, due))
            }) {
                let reason = record.release_reason.clone().unwrap_or_default();
                self.stop_or_release(id, &reason);
            } else {
                let paid_until = ends_by
                    .or(self.recovery_deadline(record).map(|deadline| deadline + wind_down / 2))
                    .or(deadlines.get(&id).map(|(until, _)| *until));
                self.tell_funding(worker, paid_until);
            }
        }
    }

    /// The machines that a limit on prices rules out, however much money is left.
    fn priced_out(&self) -> Vec<(MachineId, String)> {
        let budgets = self.policy.budgets;
        let is_limited = budgets.hourly.or(budgets.daily).or(budgets.monthly).is_some();
        let mut hourly = Money::ZERO;
        let mut objection = |record: &MachineRecord| {
            let batch = record.payer().and_then(|payer| self.queue.batch(payer));
            let is_theirs = |user: &&User| Some(&*user.name) == record.user();
            let has_budget = batch.is_some_and(|batch| batch.course.steering.budget.is_some())
                || self.users.all().find(is_theirs).is_some_and(|it| it.daily_budget.is_some());
            let Some(price) = record.price else {
                return (is_limited || has_budget)
                    .then(|| "its price is not known, so a budget cannot count it".to_owned());
            };
            if let Some(most) = batch.and_then(|it| it.spec.max_price).filter(|most| price > *most)
            {
                return Some(format!(
                    "{} bills {price} an hour for it, which is over --max-price {most}",
                    record.provider
                ));
            }
            let with_it = hourly.saturating_add(record.bill()?.rate);
            if let Some(limit) = budgets.hourly.filter(|limit| with_it > *limit) {
                return Some(format!(
                    "at {price} an hour it is over {}",
                    setting("hourly", limit).0
                ));
            }
            hourly = with_it;
            None
        };
        let oldest_first = self.machines.held().filter(|record| record.takes_jobs());
        oldest_first.filter_map(|record| Some((record.id, objection(record)?))).collect()
    }

    /// A batch that has just ended is about to be forgotten, so its machines keep their deadline.
    fn deadlines(&mut self) -> Deadlines {
        let (mut deadlines, mut to_keep) = (Deadlines::new(), Vec::new());
        let mut note = |id, until, limit: &str| {
            if deadlines.get(&id).is_none_or(|(other, _)| until < *other) {
                deadlines.insert(id, (until, limit.to_owned()));
            }
        };
        let shared = self.shared_accounts().into_iter().map(|account| (false, account));
        let batches = self.batch_accounts().into_iter();
        let batches = batches.map(|(batch, account)| (batch.counts.unfinished() == 0, account));
        for (has_ended, account) in shared.chain(batches) {
            for (id, until) in account.deadlines(self.clock.now) {
                note(id, until, &account.name);
                to_keep.extend(has_ended.then_some((id, until)));
            }
        }
        for record in self.machines.held().filter(|record| record.takes_jobs()) {
            if let Some(rental) = &record.rental
                && let Some(until) = rental.budget_ends
            {
                note(record.id, until, &format!("the budget of {}", rental.batch));
            }
        }
        for (id, until) in to_keep {
            self.machines.update(id, |record| {
                record.rental.iter_mut().for_each(|rental| rental.budget_ends = Some(until));
            });
        }
        deadlines
    }

    /// Its jobs are told to stop, which saves their checkpoints, and are then put back.
    pub fn wind_down(&mut self, id: MachineId, reason: &str, paid_until: Timestamp) {
        let Some(record) = self.machines.get(id).filter(|it| it.takes_jobs()) else { return };
        tracing::warn!(machine = record.name, "stopping: {reason}");
        let (now, time) = (self.clock.now, self.policy.budgets.wind_down);
        // Or the next machine would be rented at the same quote, and stopped for the same reason.
        if let Some((rental, price)) = record.rental.as_ref().zip(record.price)
            && rental.offer.price.is_some_and(|quoted| price > quoted)
        {
            self.vendors.of(&record.provider).surcharge(
                &rental.offer,
                price,
                now + SURCHARGE_MEMORY,
            );
        }
        // Where the limit is already past, a job still gets the time to save its work.
        let ends_by = if paid_until >= now + time * 3 / 4 { paid_until } else { now + time };
        self.machines.update(id, |record| {
            record.release_reason = Some(reason.to_owned());
            record.meter.iter_mut().for_each(|meter| meter.ends_by = Some(ends_by));
        });
        let worker = WorkerId::Machine(id);
        for attempt in self.workers.get(&worker).map(|it| it.attempts.clone()).unwrap_or_default() {
            self.queue.suspend(attempt, reason);
            self.tell(worker, Order::Stop(attempt));
        }
    }

    /// Every launch and release moves the deadline of all machines, so small moves are not told.
    fn tell_funding(&mut self, id: WorkerId, paid_until: Option<Timestamp>) {
        let (now, wind_down) = (self.clock.now, self.policy.budgets.wind_down);
        let Some(worker) = self.workers.get_mut(&id).filter(|it| it.link.is_some()) else { return };
        let left =
            |until: Timestamp| until.duration_since(now).try_into().unwrap_or(Duration::ZERO);
        // What it is told is a little early, and holds until the truth is earlier still.
        let slack = |until: Timestamp| left(until).saturating_sub(wind_down) / 50;
        let still_holds = match (worker.paid_until, paid_until) {
            (Some(told), Some(until)) => {
                told <= until && until <= told + slack(until) * 2 + wind_down / 8
            }
            (told, until) => told == until,
        };
        if !still_holds {
            worker.paid_until = paid_until.map(|until| until - slack(until));
            let funding = worker.paid_until.map(|until| BudgetDeadline {
                stop_in: left(until - wind_down),
                end_in: left(until - wind_down / 2),
            });
            self.tell(id, Order::BudgetDeadline(funding));
        }
    }
}
