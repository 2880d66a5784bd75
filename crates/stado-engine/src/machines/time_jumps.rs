//! Keeps the times in machine records right when the coordinator's clock jumps.

use jiff::{SignedDuration, Timestamp};
use stado_model::LaunchProgress;

use super::Machines;
use crate::context::Context;

impl Machines {
    /// The clock has gone back from `before`. No billed time may be lost, and no wait may last
    /// longer than if it began now.
    pub fn clock_went_back(&mut self, cx: &Context, before: Timestamp) {
        let now = cx.now();
        self.shift_meters_back(before.duration_since(now));
        for calls in self.calls.values_mut() {
            calls.next_at = None;
        }
        self.update_all(|record| {
            if let Some(rental) = record.rental.as_mut().filter(|_| record.intended_at > now) {
                rental.expires_at = now + rental.expires_at.duration_since(record.intended_at);
            }
            let launched_at = match &mut record.launch {
                LaunchProgress::Ended(at) => Some(at),
                LaunchProgress::Sent | LaunchProgress::Pending => None,
            };
            let past_times = [
                Some(&mut record.intended_at),
                launched_at,
                record.meter.as_mut().map(|meter| &mut meter.since),
                record.reported.as_mut().map(|reported| &mut reported.at),
                record.recovery.as_mut().map(|recovery| &mut recovery.since),
                record.ready_at.as_mut(),
                record.idle_since.as_mut(),
                record.silent_since.as_mut(),
                record.shutdown_at.as_mut(),
                record.stop_ordered_at.as_mut(),
            ];
            for at in past_times.into_iter().flatten() {
                *at = now.min(*at);
            }
            let latest_watch = now + cx.policy.limits.launch_grace;
            record.watch_until = record.watch_until.map(|at| at.min(latest_watch));
        });
    }

    /// The clock has jumped forward from `before`. That looks like a sleep, but the vendor's reads
    /// may have had no time to catch up, so the gap counts towards no grace period and no watch.
    pub fn clock_jumped_forward(&mut self, cx: &Context, before: Timestamp) {
        let gap = cx.now().duration_since(before);
        self.update_all(|record| {
            if let LaunchProgress::Ended(at) = &mut record.launch
                && *at + cx.policy.limits.launch_grace > before
            {
                *at += gap;
            }
            if let Some(until) = record.watch_until.as_mut().filter(|until| **until > before) {
                *until += gap;
            }
        });
    }

    /// Counts time that our clock has lost. The vendors' clocks were not set back with ours.
    pub fn shift_meters_back(&mut self, by: SignedDuration) {
        self.update_all(|record| {
            let is_unreleased = record.is_unreleased();
            let Some(meter) = record.meter.as_mut().filter(|_| is_unreleased) else { return };
            let budget_ends = record.rental.as_mut().and_then(|it| it.budget_ends.as_mut());
            for at in [&mut meter.since].into_iter().chain(&mut meter.ends_by).chain(budget_ends) {
                *at -= by;
            }
        });
    }
}
