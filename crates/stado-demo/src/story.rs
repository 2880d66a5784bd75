//! Tells what has happened, from the vendors' books and the job API. It decides nothing.

use std::collections::BTreeSet;
use std::time::Instant;

use stado_api::{Status, Submitted};
use stado_core::{Money, Need, Offer, ladder};
use stado_sim::Operation;

use crate::scene::{self, Scene, Stall};

pub(crate) struct Story<F> {
    tell: F,
    started: Instant,
    told: BTreeSet<String>,
}

impl<F: Fn(&str)> Story<F> {
    pub fn new(tell: F) -> Self {
        Self { tell, started: Instant::now(), told: BTreeSet::new() }
    }

    pub fn introduce(&self, scene: &Scene, sweep: &Submitted, need: &Need) {
        (self.tell)("Two simulated vendors, in order of preference. Nothing real is rented.");
        for Stall { descriptor, quotas, .. } in &scene.stalls {
            for (offer, quota) in descriptor.offers.iter().zip(*quotas) {
                (self.tell)(&format!("  {}: {}, quota {quota}", descriptor.id, describe(offer)));
            }
        }
        (self.tell)(&format!("\nA sweep of {} jobs, each needing {need}:", sweep.jobs));
    }

    /// Each line is told once.
    pub fn say(&mut self, line: &str) {
        if self.told.insert(line.to_owned()) {
            (self.tell)(&format!("{:5.1}s  {line}", self.started.elapsed().as_secs_f64()));
        }
    }

    pub fn catch_up(&mut self, scene: &Scene, status: &Status) {
        for stall in &scene.stalls {
            self.tell_of_machines(stall);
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

    fn tell_of_machines(&mut self, Stall { descriptor, vendor, .. }: &Stall) {
        let (id, machines) = (descriptor.id, vendor.history());
        let lowest = ladder::rungs(&descriptor.offers, &Need::vram(scene::VRAM)).first().copied();
        for launch in vendor.calls().iter().filter(|call| call.operation == Operation::Launch) {
            // Stock is the only ground on which these vendors refuse.
            let Some(machine) = machines.iter().find(|machine| machine.name == launch.subject)
            else {
                self.say(&format!("{id} refuses {}: out of stock", launch.subject));
                continue;
            };
            let is_lowest = lowest.is_some_and(|o| o.instance_type == machine.offer.instance_type);
            let rung = if is_lowest { "" } else { ", one rung up the ladder" };
            self.say(&format!("{id} rents {}{rung}: {}", machine.name, describe(&machine.offer)));
        }
        for release in vendor.calls().iter().filter(|call| call.operation == Operation::Release) {
            if let Some(machine) = machines.iter().find(|m| m.id == release.subject && !m.exists())
            {
                self.say(&format!("{id} confirms that {} is gone", machine.name));
            }
        }
    }

    pub fn conclude(&self, scene: &Scene, status: &Status) {
        (self.tell)(&format!("\nJobs: {}. The vendors' own books, by the minute:", status.counts));
        for Stall { descriptor, vendor, .. } in &scene.stalls {
            let (rented, left) = (vendor.history().len(), vendor.machines().len());
            (self.tell)(&format!(
                "  {}: {rented} rented, {left} left, {}",
                descriptor.id,
                vendor.bill()
            ));
        }
        let bill: Money = scene.stalls.iter().map(|stall| stall.vendor.bill()).sum();
        (self.tell)(&format!("The bill: {bill}"));
    }
}

fn describe(offer: &Offer) -> String {
    let memory = offer.accelerator.as_ref().map(|gpu| gpu.memory).unwrap_or_default();
    format!("{} ({memory}) at {} an hour", offer.quota_key(), offer.price.unwrap_or_default())
}
