//! Tells what has happened, from the vendors' books and the job API. It decides nothing.

use std::collections::BTreeSet;
use std::time::Instant;

use stado_core::{Money, Need};
use stado_model::{Preview, RankedOffer};
use stado_protocol::{CostReport, Status, Submitted};
use stado_sim::Operation;

use crate::scene::{BUDGET, Scene, Stall};

pub(crate) struct Story<'a, F> {
    tell: F,
    /// Each with its offer, in the order in which the coordinator would try them.
    stalls: Vec<(&'a Stall, &'a RankedOffer)>,
    started: Instant,
    told: BTreeSet<String>,
}

impl<'a, F: Fn(&str)> Story<'a, F> {
    pub fn new(tell: F, scene: &'a Scene, preview: &'a Preview) -> Self {
        let stall = |offer: &'a RankedOffer| {
            Some((scene.stalls.iter().find(|stall| stall.descriptor.id == offer.provider)?, offer))
        };
        let stalls = preview.offers.iter().filter_map(stall).collect();
        Self { tell, stalls, started: Instant::now(), told: BTreeSet::new() }
    }

    pub fn introduce(&self, sweep: &Submitted, need: &Need) {
        (self.tell)(&format!(
            "A sweep of {} short jobs, each needing {need},\nwith `--placement cheapest --budget \
             {}`. The vendors are simulated: nothing real is rented.\n",
            sweep.jobs,
            BUDGET.as_dollars()
        ));
        for (stall, RankedOffer { provider, offer, cost_per_job, .. }) in &self.stalls {
            (self.tell)(&format!(
                "  {provider:9}  {:12}  {} an hour by the {:6}  quota {}  ${:.4} a job",
                offer.quota_key(),
                offer.price.unwrap_or_default(),
                stall.increment(),
                stall.quota,
                cost_per_job.unwrap_or_default().as_dollars()
            ));
        }
        (self.tell)("");
    }

    /// Each line is told once.
    pub fn say(&mut self, line: &str) {
        self.say_once(line, line);
    }

    fn say_once(&mut self, subject: &str, line: &str) {
        if self.told.insert(subject.to_owned()) {
            (self.tell)(&format!("{:5.1}s  {line}", self.started.elapsed().as_secs_f64()));
        }
    }

    pub fn catch_up(&mut self, status: &Status) {
        (0..self.stalls.len()).for_each(|rank| self.tell_of_machines(rank));
        let reasons = status.batches.iter().flat_map(|batch| &batch.waits);
        for reason in reasons.filter(|it| it.kind == stado_model::WaitKind::Budget) {
            self.say(&reason.text);
        }
        for (job, attempt) in status.jobs.iter().flat_map(|j| j.history.iter().map(move |a| (j, a)))
        {
            let again = if attempt.id.number > 1 { " on its second attempt" } else { "" };
            match (&attempt.reason, attempt.log_bytes) {
                (Some(reason), None) => self.say(&format!("{} is put back: {reason}", job.id)),
                (_, Some(_)) => {
                    self.say(&format!(
                        "{} {}{again} on {}",
                        job.id,
                        job.state.word(),
                        attempt.machine
                    ));
                }
                (None, None) => {}
            }
        }
    }

    fn tell_of_machines(&mut self, rank: usize) {
        let Stall { descriptor, vendor, .. } = self.stalls[rank].0;
        let (id, calls, machines) = (descriptor.id, vendor.calls(), vendor.history());
        for launch in calls.iter().filter(|call| call.operation == Operation::Launch) {
            let name = &launch.subject;
            // Stock is the only ground on which these vendors refuse.
            let line = match machines.iter().any(|machine| machine.name == *name) {
                true => format!("{id} rents {name}: {}", self.why_chosen(rank)),
                false => format!("{id} refuses {name}: out of stock"),
            };
            self.say_once(name, &line);
        }
        for release in calls.iter().filter(|call| call.operation == Operation::Release) {
            if let Some(machine) = machines.iter().find(|m| m.id == release.subject && !m.exists())
            {
                self.say(&format!("{id} confirms that {} is gone", machine.name));
            }
        }
    }

    fn why_chosen(&self, rank: usize) -> String {
        let lack = |(stall, _): &(&Stall, _)| {
            let lack = if stall.has_refused() { "stock" } else { "quota" };
            format!("{} is out of {lack}", stall.descriptor.id)
        };
        match Vec::from_iter(self.stalls[..rank].iter().map(lack)).join(" and ") {
            lacks if lacks.is_empty() => "the cheapest for each job".to_owned(),
            lacks => format!("the next cheapest, as {lacks}"),
        }
    }

    pub fn conclude(&self, status: &Status, ledger: &CostReport) {
        let line =
            |name: &str, [rented, left]: [usize; 2], bill: Money, cost: stado_protocol::Cost| {
                let usd = cost.usd;
                let figures =
                    [bill.as_dollars(), cost.cost_usd, usd.work, usd.boot, usd.idle, usd.failed];
                let figures = figures.map(|usd| format!("  ${usd:.4}")).concat();
                (self.tell)(&format!("  {name:9}  {rented:6}  {left:4}{figures}"));
            };
        (self.tell)(&format!("\nJobs: {}.\n", status.counts));
        (self.tell)("             The vendors' own books  Stado's ledger");
        (self.tell)(
            "             rented  left     bill    total     work     boot     idle   failed",
        );
        let (mut machines, mut bill) = ([0, 0], Money::ZERO);
        for (Stall { descriptor, vendor, .. }, _) in &self.stalls {
            let row = ledger.rows.iter().find(|row| row.key.as_deref() == Some(descriptor.id));
            let own = [vendor.history().len(), vendor.machines().len()];
            line(descriptor.id, own, vendor.bill(), row.map(|row| row.cost).unwrap_or_default());
            machines = [machines[0] + own[0], machines[1] + own[1]];
            bill = bill.saturating_add(vendor.bill());
        }
        line("in all", machines, bill, ledger.total);
        (self.tell)(&format!("\nThe bill: {bill}, of a budget of {BUDGET}."));
    }
}
