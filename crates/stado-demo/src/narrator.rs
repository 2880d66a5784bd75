//! Prints what happens in the demo, from the vendors' records and the job API.

use std::collections::BTreeSet;
use std::time::Instant;

use stado_core::{Money, Need};
use stado_model::{Preview, RankedOffer};
use stado_protocol::{Cost, CostReport, Status, Submitted};
use stado_sim::Operation;

use crate::vendors::{BUDGET, DemoVendor};

pub(crate) struct Narrator<'a, F> {
    print: F,
    /// Each vendor with its offer, in the order in which the coordinator would try them.
    vendors: Vec<(&'a DemoVendor, &'a RankedOffer)>,
    started: Instant,
    printed: BTreeSet<String>,
}

impl<'a, F: Fn(&str)> Narrator<'a, F> {
    pub fn new(print: F, vendors: &'a [DemoVendor], preview: &'a Preview) -> Self {
        let vendor = |offer: &'a RankedOffer| {
            Some((vendors.iter().find(|vendor| vendor.descriptor.id == offer.provider)?, offer))
        };
        let vendors = preview.offers.iter().filter_map(vendor).collect();
        Self { print, vendors, started: Instant::now(), printed: BTreeSet::new() }
    }

    pub fn introduce(&self, sweep: &Submitted, need: &Need) {
        (self.print)(&format!(
            "A sweep of {} short jobs, each needing {need},\nwith `--placement cheapest --budget \
             {}`. The vendors are simulated: nothing real is rented.\n",
            sweep.jobs,
            BUDGET.as_dollars()
        ));
        for (vendor, RankedOffer { provider, offer, cost_per_job, .. }) in &self.vendors {
            (self.print)(&format!(
                "  {provider:9}  {:12}  {} an hour by the {:6}  quota {}  ${:.4} a job",
                offer.quota_key(),
                offer.price.unwrap_or_default(),
                vendor.increment(),
                vendor.quota,
                cost_per_job.unwrap_or_default().as_dollars()
            ));
        }
        (self.print)("");
    }

    /// Prints a line, unless it has been printed before.
    pub fn report(&mut self, line: &str) {
        self.report_once(line, line);
    }

    fn report_once(&mut self, subject: &str, line: &str) {
        if self.printed.insert(subject.to_owned()) {
            (self.print)(&format!("{:5.1}s  {line}", self.started.elapsed().as_secs_f64()));
        }
    }

    pub fn report_changes(&mut self, status: &Status) {
        for rank in 0..self.vendors.len() {
            self.report_machines(rank);
        }
        let waits = status.batches.iter().flat_map(|batch| &batch.waits);
        for wait in waits.filter(|wait| wait.kind == stado_model::WaitKind::Budget) {
            self.report(&wait.text);
        }
        for (job, attempt) in status.jobs.iter().flat_map(|j| j.history.iter().map(move |a| (j, a)))
        {
            let again = if attempt.id.number > 1 { " on its second attempt" } else { "" };
            match (&attempt.reason, attempt.log_bytes) {
                (Some(reason), None) => self.report(&format!("{} is requeued: {reason}", job.id)),
                (_, Some(_)) => {
                    let state = job.state.as_str();
                    self.report(&format!("{} {state}{again} on {}", job.id, attempt.machine));
                }
                (None, None) => {}
            }
        }
    }

    fn report_machines(&mut self, rank: usize) {
        let DemoVendor { descriptor, sim: vendor, .. } = self.vendors[rank].0;
        let id = descriptor.id;
        let calls = vendor.calls();
        let machines = vendor.history();
        for launch in calls.iter().filter(|call| call.operation == Operation::Launch) {
            let name = &launch.subject;
            // These vendors refuse a launch only when they are out of stock.
            let line = match machines.iter().any(|machine| machine.name == *name) {
                true => format!("{id} rents {name}: {}", self.why_chosen(rank)),
                false => format!("{id} refuses {name}: out of stock"),
            };
            self.report_once(name, &line);
        }
        for release in calls.iter().filter(|call| call.operation == Operation::Release) {
            if let Some(machine) = machines.iter().find(|m| m.id == release.subject && !m.exists())
            {
                self.report(&format!("{id} confirms that {} is gone", machine.name));
            }
        }
    }

    fn why_chosen(&self, rank: usize) -> String {
        let reason = |(vendor, _): &(&DemoVendor, _)| {
            let resource = if vendor.has_refused() { "stock" } else { "quota" };
            format!("{} is out of {resource}", vendor.descriptor.id)
        };
        match Vec::from_iter(self.vendors[..rank].iter().map(reason)).join(" and ") {
            reasons if reasons.is_empty() => "the cheapest for each job".to_owned(),
            reasons => format!("the next cheapest, as {reasons}"),
        }
    }

    pub fn conclude(&self, status: &Status, ledger: &CostReport) {
        let line = |name: &str, [rented, left]: [usize; 2], bill: Money, cost: Cost| {
            let usd = cost.usd;
            let figures =
                [bill.as_dollars(), cost.cost_usd, usd.work, usd.boot, usd.idle, usd.failed];
            let figures = figures.map(|usd| format!("  ${usd:.4}")).concat();
            (self.print)(&format!("  {name:9}  {rented:6}  {left:4}{figures}"));
        };
        (self.print)(&format!("\nJobs: {}.\n", status.counts));
        (self.print)("             The vendors' own books  Stado's ledger");
        (self.print)(
            "             rented  left     bill    total     work     boot     idle   failed",
        );
        let mut machines = [0, 0];
        let mut bill = Money::ZERO;
        for (DemoVendor { descriptor, sim: vendor, .. }, _) in &self.vendors {
            let row = ledger.rows.iter().find(|row| row.key.as_deref() == Some(descriptor.id));
            let own = [vendor.history().len(), vendor.machines().len()];
            line(descriptor.id, own, vendor.bill(), row.map(|row| row.cost).unwrap_or_default());
            machines = [machines[0] + own[0], machines[1] + own[1]];
            bill = bill.saturating_add(vendor.bill());
        }
        line("in all", machines, bill, ledger.total);
        (self.print)(&format!("\nThe bill: {bill}, of a budget of {BUDGET}."));
    }
}
