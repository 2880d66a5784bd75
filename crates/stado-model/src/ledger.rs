//! Attributes a machine's bill to batches and jobs. It is computed from records, and not stored.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attempt, BatchId, Bill, BillItem, JobId, MachineRecord, ReleaseKind, WorkloadId};

const DAY_SECONDS: i64 = 24 * 3600;

/// Dollars, or seconds of a whole machine, by what they were spent on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Split {
    /// Attempts that have not failed, and network traffic.
    pub work: f64,
    /// The time until the agent connected.
    pub boot: f64,
    /// GPUs without a job, the release, the unused rest of a billing increment, and the disk of a
    /// stopped machine.
    pub idle: f64,
    /// Attempts that failed or were lost, and machines that failed before they took a job.
    pub failed: f64,
}

impl Split {
    pub fn total(&self) -> f64 {
        self.work + self.boot + self.idle + self.failed
    }

    /// Adds `other`, multiplied by `factor`.
    pub fn add(&mut self, other: Self, factor: f64) {
        self.work += other.work * factor;
        self.boot += other.boot * factor;
        self.idle += other.idle * factor;
        self.failed += other.failed * factor;
    }
}

/// The batch, job and day that a part of a machine's time is charged to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Charge {
    pub batch: Option<BatchId>,
    /// `None` if the batch ran no job on the machine.
    pub job: Option<JobId>,
    /// The number of days since 1970, in UTC.
    pub day: i64,
}

/// The amount of a charge.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub usd: Split,
    /// The time for which the machine was not stopped.
    pub seconds: Split,
}

/// The charges for `machine` from `since` on. `attempts` must be all the attempts that it ran.
///
/// A running attempt is charged its share of the machine. The rest goes to the batch that last
/// started a job on it, or that it was rented for, and is spread over that batch's jobs there.
pub fn charges(
    machine: &MachineRecord,
    attempts: &[Attempt],
    since: Option<Timestamp>,
    now: Timestamp,
) -> BTreeMap<Charge, Usage> {
    let mut usd = BTreeMap::<_, Split>::new();
    let mut seconds = BTreeMap::<_, Split>::new();
    for bill in machine.bills() {
        for (charge, split) in billed_seconds(machine, bill, attempts, since, now) {
            usd.entry(charge).or_default().add(split, bill.rate.as_dollars() / 3600.0);
            if bill.item == BillItem::Machine {
                seconds.entry(charge).or_default().add(split, 1.0);
            }
        }
    }
    let mut usage = BTreeMap::<Charge, Usage>::new();
    for (charge, split) in spread_over_jobs(usd) {
        usage.entry(charge).or_default().usd = split;
    }
    for (charge, split) in spread_over_jobs(seconds) {
        usage.entry(charge).or_default().seconds = split;
    }
    usage
}

fn billed_seconds(
    machine: &MachineRecord,
    bill: Bill,
    attempts: &[Attempt],
    since: Option<Timestamp>,
    now: Timestamp,
) -> BTreeMap<Charge, Split> {
    let end = bill.until.unwrap_or(now).max(bill.since);
    let within = |moment: Timestamp| moment.clamp(bill.since, end);
    let end_of = |attempt: &Attempt| within(attempt.ended_at.unwrap_or(end));
    let ready_at = within(machine.ready_at.unwrap_or(end));

    let midnights = (day_of(bill.since) + 1..=day_of(end))
        .filter_map(|day| Timestamp::from_second(day * DAY_SECONDS).ok());
    let mut cuts = BTreeSet::from_iter(midnights.chain([bill.since, ready_at, end]));
    cuts.extend(since.map(within));
    cuts.extend(attempts.iter().flat_map(|it| [within(it.started_at), end_of(it)]));

    let mut to_start = Vec::from_iter(attempts.iter().filter(|it| it.started_at <= end));
    to_start.sort_by_key(|attempt| std::cmp::Reverse((attempt.started_at, attempt.id)));
    let mut running = Vec::<&Attempt>::new();
    let mut payer = machine.meter.as_ref().and_then(|it| it.rented_for).and_then(WorkloadId::batch);
    let mut charged = BTreeMap::<Charge, Split>::new();
    // The time added by rounding up to a billing increment is charged at the end.
    let ends = cuts.iter().skip(1).copied().chain([bill.paid_until(end)]);
    for (from, until) in cuts.iter().copied().zip(ends) {
        while let Some(attempt) = to_start.pop_if(|attempt| within(attempt.started_at) <= from) {
            payer = Some(attempt.id.job.batch);
            running.push(attempt);
        }
        running.retain(|attempt| bill.item == BillItem::Machine && end_of(attempt) > from);
        if since.is_some_and(|since| from < since) {
            continue;
        }
        let seconds = until.duration_since(from).as_secs_f64().max(0.0);
        let day = day_of(from);
        let used: f64 = running.iter().map(|attempt| attempt.share).sum();
        for attempt in &running {
            let job = attempt.id.job;
            let split = charged.entry(Charge { batch: Some(job.batch), job: Some(job), day });
            let split = split.or_default();
            *(if has_failed(attempt) { &mut split.failed } else { &mut split.work }) +=
                seconds * attempt.share / used.max(1.0);
        }
        let split = charged.entry(Charge { batch: payer, job: None, day }).or_default();
        *match machine.ready_at {
            _ if bill.item == BillItem::Traffic => &mut split.work,
            None if never_worked(machine) => &mut split.failed,
            Some(_) if from >= ready_at => &mut split.idle,
            _ => &mut split.boot,
        } += seconds * (1.0 - used).max(0.0);
    }
    charged
}

fn spread_over_jobs(charged: BTreeMap<Charge, Split>) -> BTreeMap<Charge, Split> {
    let (mut spread, overheads): (BTreeMap<_, _>, BTreeMap<_, _>) =
        charged.into_iter().partition(|(charge, _)| charge.job.is_some());
    let mut weights = BTreeMap::<Option<BatchId>, Vec<(Option<JobId>, f64)>>::new();
    for (charge, split) in spread.iter().filter(|(_, split)| split.total() > 0.0) {
        weights.entry(charge.batch).or_default().push((charge.job, split.total()));
    }
    for (charge, overhead) in overheads.into_iter().filter(|(_, split)| split.total() > 0.0) {
        let jobs = weights.get(&charge.batch).map_or(&[(None, 1.0)][..], Vec::as_slice);
        let whole: f64 = jobs.iter().map(|(_, weight)| weight).sum();
        for &(job, weight) in jobs {
            spread.entry(Charge { job, ..charge }).or_default().add(overhead, weight / whole);
        }
    }
    spread
}

fn day_of(moment: Timestamp) -> i64 {
    moment.as_second().div_euclid(DAY_SECONDS)
}

fn has_failed(attempt: &Attempt) -> bool {
    attempt.lost.is_some() || attempt.report.as_ref().is_some_and(|it| it.outcome.is_failure())
}

/// Whether a machine whose agent never connected was at fault, and not merely no longer needed.
fn never_worked(machine: &MachineRecord) -> bool {
    machine.release_kind().is_some_and(|kind| kind != ReleaseKind::Idle)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stado_core::{Metering, Money};

    use super::*;
    use crate::{MachineId, Meter, Outcome, Report, WorkerId};

    /// The time `minutes` after 23:00.
    fn at(minutes: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_mins(23 * 60 + minutes)
    }

    fn machine(ready: Option<u64>, released: u64) -> MachineRecord {
        let meter = Meter::new(Metering::by(Duration::from_hours(1)), at(0));
        MachineRecord {
            meter: Some(Meter { rented_for: Some(BatchId(1).into()), ..meter }),
            ready_at: ready.map(at),
            released_at: Some(at(released)),
            release_reason: Some("no agent connected".to_owned()),
            ..MachineRecord::new(MachineId(1), String::new(), "acme", "", at(0))
        }
    }

    /// An attempt on one of the machine's two GPUs.
    fn attempt(id: &str, from: u64, until: u64, code: i32) -> Attempt {
        Attempt {
            share: 0.5,
            ended_at: Some(at(until)),
            report: Some(Report::new(Outcome::Exited(code))),
            ..Attempt::new(id.parse().unwrap(), WorkerId::Machine(MachineId(1)), at(from))
        }
    }

    /// Each charge's job and day, and its minutes of work, boot, idle and failed time.
    fn minutes(machine: &MachineRecord, attempts: &[Attempt], since: Option<u64>) -> Vec<String> {
        let line = |(charge, Usage { seconds: split, .. }): (Charge, Usage)| {
            let job = charge.job.map_or("no job".to_owned(), |job| job.to_string());
            let minutes = [split.work, split.boot, split.idle, split.failed];
            format!("{job} day {} {:?}", charge.day, minutes.map(|it| (it / 60.0).round() as u32))
        };
        charges(machine, attempts, since.map(at), at(999)).into_iter().map(line).collect()
    }

    #[test]
    fn every_billed_minute_is_charged_once() {
        let attempts = [
            attempt("b1.1.1", 6, 46, 0),
            attempt("b1.2.1", 6, 26, 1),
            attempt("b2.0.1", 52, 72, 0),
        ];
        let machine = machine(Some(6), 80);
        let expected = [
            "b1.1 day 0 [20, 4, 11, 0]",
            "b1.2 day 0 [0, 2, 5, 10]",
            "b2.0 day 0 [4, 0, 4, 0]",
            "b2.0 day 1 [6, 0, 54, 0]",
        ];
        assert_eq!(minutes(&machine, &attempts, None), expected);
        assert_eq!(minutes(&machine, &attempts, Some(70)), ["b2.0 day 1 [1, 0, 49, 0]"]);
    }

    #[test]
    fn a_stopped_machine_costs_its_disk_and_traffic_is_charged_once() {
        let mut machine = MachineRecord { price: Some(Money::cents(200)), ..machine(Some(0), 700) };
        machine.start_period(Some(Money::cents(1)), at(60));
        machine.start_period(None, at(660));
        for (cents, minute) in [(10, 5), (30, 20), (30, 90), (50, 670)] {
            machine.meter.as_mut().unwrap().count_traffic(Money::cents(cents), at(minute));
        }
        let attempts = [Attempt { share: 1.0, ..attempt("b1.0.1", 0, 690, 0) }];
        let mut total = Usage::default();
        for (charge, usage) in charges(&machine, &attempts, None, at(999)) {
            assert_eq!(charge.job, Some(attempts[0].id.job));
            total.usd.add(usage.usd, 100.0);
            total.seconds.add(usage.seconds, 1.0 / 60.0);
        }
        let figures = [total.usd.work, total.usd.idle, total.seconds.total()].map(f64::round);
        assert_eq!(figures, [300.0 + 50.0, 100.0 + 10.0, 120.0]);
    }

    #[test]
    fn a_machine_released_as_idle_while_booting_is_boot_time_with_or_without_a_stored_category() {
        let released = |reason: &str, release_kind| MachineRecord {
            release_reason: Some(reason.to_owned()),
            release_kind,
            ..machine(None, 20)
        };
        for machine in [released("idle", None), released("reworded", Some(ReleaseKind::Idle))] {
            assert_eq!(minutes(&machine, &[], None), ["no job day 0 [0, 60, 0, 0]"]);
        }
    }

    #[test]
    fn a_failed_boot_is_charged_to_its_batch_and_to_no_job() {
        assert_eq!(minutes(&machine(None, 20), &[], None), ["no job day 0 [0, 0, 0, 60]"]);
    }
}
