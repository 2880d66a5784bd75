//! What counts against each of the budgets that all jobs share.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use stado_api::ApiError;
use stado_core::Money;
use stado_model::MachineRecord;

use crate::{Operator, Result};

#[derive(Debug, Serialize)]
pub struct Spend {
    /// The price of the machines held.
    pub hourly: Tally,
    /// The last 24 hours.
    pub daily: Tally,
    /// This month in UTC.
    pub monthly: Tally,
}

#[derive(Debug, Serialize)]
pub struct Tally {
    pub usd: f64,
    pub budget_usd: Option<f64>,
    /// Whether it leaves out a machine whose price is not known.
    pub incomplete: bool,
}

impl Operator<'_> {
    pub async fn spend(&self) -> Result<Spend> {
        let (now, budgets) = (Timestamp::now(), self.profile.budgets);
        let day = now - Duration::from_hours(24);
        let first = TimeZone::UTC.to_datetime(now).date().first_of_month();
        let month = TimeZone::UTC.to_timestamp(first.into()).map_err(ApiError::broken)?;
        let machines = self.store().await?.machines_billed_after(day.min(month)).await;
        let machines = machines.map_err(ApiError::broken)?;

        // As a budget counts it: a billing increment belongs to every period that it touches.
        let since = |from| {
            move |machine: &MachineRecord| {
                let bill = machine.bill().filter(|bill| bill.paid_until(now) > from)?;
                Some(bill.through(now).saturating_sub(bill.before(from)))
            }
        };
        let rate =
            |machine: &MachineRecord| Some(machine.bill().filter(|_| machine.is_held())?.rate);
        Ok(Spend {
            hourly: Tally::of(&machines, budgets.hourly, rate),
            daily: Tally::of(&machines, budgets.daily, since(day)),
            monthly: Tally::of(&machines, budgets.monthly, since(month)),
        })
    }
}

impl Tally {
    /// `part` is none for a machine that does not count.
    fn of(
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
