//! The spend that counts against the hourly, daily and monthly budgets.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_model::{Bill, Budgets, MachineRecord};

const CURVE_POINTS: u32 = 96;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Spend {
    /// The price of the rented machines.
    pub hourly: Tally,
    /// The last 24 hours.
    pub daily: Tally,
    /// This month in UTC.
    pub monthly: Tally,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub usd: f64,
    pub budget_usd: Option<f64>,
    /// Whether it leaves out a machine whose price is not known.
    pub incomplete: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SpendReport {
    #[serde(flatten)]
    pub now: Spend,
    /// The spend over the last 24 hours.
    pub day: Vec<SpendPoint>,
    /// The spend over this month.
    pub month: Vec<SpendPoint>,
}

/// The total spend from the first point until this time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct SpendPoint {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub usd: f64,
}

impl SpendReport {
    /// The earliest time that a report covers.
    pub fn horizon(now: Timestamp) -> Timestamp {
        day_start(now).min(month_start(now))
    }

    pub fn new(machines: &[MachineRecord], budgets: Budgets, now: Timestamp) -> Self {
        let day = day_start(now);
        let month = month_start(now);
        let rate = |machine: &MachineRecord| {
            Some(machine.bill().filter(|_| machine.is_unreleased())?.rate)
        };
        let curve = |from: Timestamp| {
            let point = |step| {
                let at = from + now.duration_since(from).unsigned_abs() * step / CURVE_POINTS;
                let usd = machines.iter().filter_map(|machine| spent(machine, from, at));
                SpendPoint { at, usd: usd.sum::<Money>().as_dollars() }
            };
            (0..=CURVE_POINTS).map(point).collect()
        };
        Self {
            now: Spend {
                hourly: Tally::sum(machines, budgets.hourly, rate),
                daily: Tally::sum(machines, budgets.daily, |it| spent(it, day, now)),
                monthly: Tally::sum(machines, budgets.monthly, |it| spent(it, month, now)),
            },
            day: curve(day),
            month: curve(month),
        }
    }
}

impl Tally {
    /// `part` returns None for a machine that does not count.
    fn sum(
        machines: &[MachineRecord],
        budget: Option<Money>,
        part: impl Fn(&MachineRecord) -> Option<Money>,
    ) -> Self {
        Self {
            usd: machines.iter().filter_map(&part).sum::<Money>().as_dollars(),
            budget_usd: budget.map(Money::as_dollars),
            incomplete: machines.iter().any(|it| it.is_unpriced() && part(it).is_some()),
        }
    }
}

/// The cost in a period, as a budget counts it: a billing increment belongs to every period that it
/// touches.
fn spent(machine: &MachineRecord, from: Timestamp, until: Timestamp) -> Option<Money> {
    let part = |bill: Bill| {
        let bill = Bill { until: bill.until.map(|end| end.min(until)), ..bill };
        (bill.since <= until && bill.paid_until(until) > from)
            .then(|| bill.through(until).saturating_sub(bill.before(from)))
    };
    machine.bills().filter_map(part).reduce(Money::saturating_add)
}

fn day_start(now: Timestamp) -> Timestamp {
    now - Duration::from_hours(24)
}

fn month_start(now: Timestamp) -> Timestamp {
    let first = TimeZone::UTC.to_datetime(now).date().first_of_month();
    TimeZone::UTC.to_timestamp(first.into()).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use stado_core::Metering;
    use stado_model::{MachineId, Meter, Phase};

    use super::*;

    #[test]
    fn the_curve_rises_while_a_machine_is_billed_and_ends_at_the_tally() {
        let now: Timestamp = "2026-12-20T12:00:00Z".parse().unwrap();
        let ago = |hours| now - Duration::from_hours(hours);
        let machine = |since, until| MachineRecord {
            phase: Phase::Released,
            price: Some(Money::cents(200)),
            meter: Some(Meter::new(Metering::by(Duration::from_secs(1)), ago(since))),
            released_at: Some(ago(until)),
            ..MachineRecord::new(MachineId(1), "m".into(), "acme", "", ago(since))
        };
        let report = SpendReport::new(&[machine(26, 23), machine(12, 6)], Budgets::default(), now);
        let at_hours = [0, 1, 11, 15, 24].map(|hours| report.day[hours * 4].usd);
        assert_eq!(at_hours, [0.0, 2.0, 2.0, 8.0, 14.0]);
        assert_eq!((report.now.daily.usd, report.now.monthly.usd), (14.0, 18.0));
        assert_eq!(report.month.last().unwrap().usd, 18.0);
    }
}
