//! Spend limits: what may still be rented, and when what is held must stop.
//!
//! A batch pays for the machines that it was rented or last started a job on. A batch with a budget
//! shares none of them at the same time with another, so the sum is all that the ledger charges it.
//! A machine runs one user's jobs alone, so a user pays for whole machines.

mod account;
mod past;
mod stopping;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use stado_core::Money;
use stado_model::{Batch, BatchId, Bill, MachineId, MachineRecord, User};

use self::account::{Account, Window};
pub(crate) use self::past::PastBills;
use crate::planner::{Outlay, Purse, Runway};
use crate::state::State;

pub(crate) const LONGEST_WINDOW: Duration = Duration::from_hours(32 * 24);
const HOUR: Duration = Duration::from_hours(1);
/// A further machine is rented only if all can then be kept this long, or a tight budget would go
/// on boots. It is under an hour, so that a fleet billed by the hour is asked for just one.
const WORTHWHILE_RUN: Duration = Duration::from_mins(45);

impl State {
    pub fn runway(&self) -> Runway {
        // A machine whose launch goes unanswered may not be found before its grace is over.
        let brief = self.policy.limits.launch_grace + self.policy.budgets.wind_down;
        Runway { brief, lasting: brief.max(WORTHWHILE_RUN) }
    }

    /// What the budgets that several batches share have to spare: the deployment's, and each user's.
    pub fn shared_purses(&self) -> Vec<Purse> {
        let hourly = self.policy.budgets.hourly.map(|limit| {
            // A stopped machine keeps its share, since it is about to be started again.
            let rates = self.machines.held().filter_map(MachineRecord::running_rate);
            let (name, remedy) = setting("hourly", limit);
            Purse::on_rate(&name, &remedy, limit.saturating_sub(rates.sum()))
        });
        let accounts = self.shared_accounts();
        hourly.into_iter().chain(accounts.iter().map(|account| self.purse(account))).collect()
    }

    pub fn purse_of(&self, batch: &Batch) -> Option<Purse> {
        let machines = self.machines.held().filter(|record| record.payer() == Some(batch.id));
        Some(self.purse(&self.account_of(batch, machines)?))
    }

    /// What a batch takes on by starting a job on a machine that another has paid for so far.
    pub fn takeover(&self, record: &MachineRecord) -> Option<Outlay> {
        let (bill, now) = (record.bill().filter(|_| !record.is_unpriced())?, self.clock.now);
        let cost = |time| bill.through(now + time).saturating_sub(bill.accrued(now));
        let Runway { brief, lasting } = self.runway();
        Some(Outlay { hourly: bill.rate, brief: cost(brief), lasting: cost(lasting) })
    }

    /// Charges the batch that has paid for the machine so far, and makes `batch` its payer.
    pub fn hand_over(&mut self, id: MachineId, batch: BatchId) {
        let Some(record) = self.machines.get(id).filter(|it| it.payer() != Some(batch)) else {
            return;
        };
        let accrued = record.bill().map(|bill| bill.accrued(self.clock.now)).unwrap_or_default();
        self.charge_payer(id, accrued);
        self.machines.update(id, |record| {
            if let Some(rental) = &mut record.rental {
                (rental.batch, rental.budget_ends) = (batch, None);
            }
        });
    }

    /// For a machine whose release has just been confirmed.
    pub fn settle_bill(&mut self, id: MachineId) {
        let Some(record) = self.machines.get(id) else { return };
        self.past_bills.add(record);
        if let Some(bill) = record.bill() {
            self.charge_payer(id, bill.through(self.clock.now));
        }
    }

    /// The vendors' clocks have not been set back with ours, so no billed time may be lost.
    pub fn set_meters_back(&mut self, by: SignedDuration) {
        for id in Vec::from_iter(self.machines.held().map(|record| record.id)) {
            self.machines.update(id, |record| {
                let Some(meter) = &mut record.meter else { return };
                let budget_ends = record.rental.as_mut().and_then(|it| it.budget_ends.as_mut());
                for moment in
                    [&mut meter.since].into_iter().chain(&mut meter.ends_by).chain(budget_ends)
                {
                    *moment -= by;
                }
            });
        }
    }

    /// `latest` is what the machine's latest period has cost all of its payers.
    fn charge_payer(&mut self, id: MachineId, latest: Money) {
        let Some(payer) = self.machines.get(id).and_then(MachineRecord::payer) else { return };
        self.machines.update(id, |record| {
            if let Some(meter) = &mut record.meter {
                let total = latest.saturating_add(meter.closed_total());
                self.queue.charge(payer, total.saturating_sub(meter.passed_on));
                meter.passed_on = total;
            }
        });
    }

    fn purse(&self, account: &Account) -> Purse {
        let spare = account.spare_at(self.clock.now + self.runway().lasting);
        Purse::on_sum(&account.name, &account.remedy, spare, !account.running.is_empty())
            .of_user(account.user)
    }

    fn shared_accounts(&self) -> Vec<Account<'_>> {
        let (budgets, now) = (self.policy.budgets, self.clock.now);
        let daily = budgets.daily.map(|limit| (setting("daily", limit), limit, days_from(now)));
        let monthly =
            budgets.monthly.map(|limit| (setting("monthly", limit), limit, months_from(now)));
        let account = |((name, remedy), limit, windows)| {
            let (running, ending) = self.bills(self.machines.held());
            let past = self.past_bills.all();
            Account { name, remedy, user: None, limit, windows, running, ending, past }
        };
        daily.into_iter().chain(monthly).map(account).chain(self.user_accounts()).collect()
    }

    fn user_accounts(&self) -> impl Iterator<Item = Account<'_>> {
        self.users.all().filter_map(|User { name, daily_budget, .. }| {
            let (limit, user) = ((*daily_budget)?, Some(name.as_str()));
            let (running, ending) = self.bills(self.machines.held().filter(|it| it.user() == user));
            Some(Account {
                name: format!("the daily budget of {name} ({limit})"),
                remedy: format!("stado token budget {name} DOLLARS"),
                user,
                limit,
                windows: days_from(self.clock.now),
                running,
                ending,
                past: self.past_bills.of(name),
            })
        })
    }

    /// The accounts of the batches that have a budget and pay for a machine.
    fn batch_accounts(&self) -> Vec<(&Batch, Account<'_>)> {
        let mut by_payer = BTreeMap::<BatchId, Vec<&MachineRecord>>::new();
        for record in self.machines.held() {
            if let Some(payer) = record.payer() {
                by_payer.entry(payer).or_default().push(record);
            }
        }
        let account = |(id, machines): (BatchId, Vec<_>)| {
            let batch = self.queue.batch(id)?;
            Some((batch, self.account_of(batch, machines.into_iter())?))
        };
        by_payer.into_iter().filter_map(account).collect()
    }

    fn account_of<'a>(
        &self,
        batch: &Batch,
        machines: impl Iterator<Item = &'a MachineRecord>,
    ) -> Option<Account<'_>> {
        let (id, budget) = (batch.id, batch.course.steering.budget?);
        let machines = Vec::from_iter(machines);
        let paid_by_others = machines.iter().filter_map(|it| Some(it.meter.as_ref()?.passed_on));
        let (running, ending) = self.bills(machines.iter().copied());
        let until = self.clock.now + self.policy.limits.max_lifetime;
        // The batch of a dry run has no id that a person could use.
        let (name, update) = match self.queue.batch(id) {
            Some(_) => (format!("the budget of {id}"), format!("stado update {id} ")),
            None => ("its budget".to_owned(), String::new()),
        };
        Some(Account {
            name: format!("{name} ({budget})"),
            remedy: format!("{update}--budget DOLLARS"),
            user: None,
            limit: budget.saturating_add(paid_by_others.sum()).saturating_sub(batch.course.spent),
            windows: vec![Window { from: Timestamp::MIN, until }],
            running,
            ending,
            past: &[],
        })
    }

    /// Those of the machines that go on, and those that are being stopped.
    fn bills<'a>(
        &self,
        machines: impl Iterator<Item = &'a MachineRecord>,
    ) -> (Vec<(MachineId, Bill)>, Vec<Bill>) {
        let (mut running, mut ending) = (Vec::new(), Vec::new());
        for (record, bill) in machines.filter_map(|record| Some((record, record.bill()?))) {
            ending.extend(record.meter.iter().flat_map(|meter| &meter.closed));
            // No budget stops a machine that is delivering its results, so it counts as it goes.
            let recovery_end =
                record.recovery.map(|_| self.clock.now + self.policy.budgets.wind_down);
            match record.meter.as_ref().and_then(|meter| meter.ends_by).or(recovery_end) {
                None => running.push((record.id, bill)),
                Some(end) => ending.push(Bill { until: Some(end.max(self.clock.now)), ..bill }),
            }
        }
        (running, ending)
    }
}

/// The name of a shared budget, and the command that raises it.
fn setting(period: &str, limit: Money) -> (String, String) {
    (format!("budget.{period} ({limit})"), format!("stado config set budget.{period} DOLLARS"))
}

/// Each stands for all the 24-hour spans that end within one hour, and so is 25 hours long. After
/// the last, nothing of the past counts any more and each day is like the one before.
fn days_from(now: Timestamp) -> Vec<Window> {
    let window =
        |hours| Window { from: now + HOUR * hours - HOUR * 24, until: now + HOUR * (hours + 1) };
    (0..=24).map(window).collect()
}

/// This month and the next, in UTC.
fn months_from(now: Timestamp) -> Vec<Window> {
    let first = TimeZone::UTC.to_datetime(now).date().first_of_month();
    let starts = first.series(jiff::Span::new().months(1)).take(3);
    let starts =
        Vec::from_iter(starts.filter_map(|day| TimeZone::UTC.to_timestamp(day.into()).ok()));
    starts.iter().zip(starts.iter().skip(1)).map(|(&from, &until)| Window { from, until }).collect()
}
