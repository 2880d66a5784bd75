//! What came of the check, in words that can be pasted into a bug report.

use std::env::consts::{ARCH, OS};

use jiff::Timestamp;
use serde::Serialize;
use stado_core::{Descriptor, Money, Offer};
use stado_model::{BatchId, JobState, LaunchProgress, MachineRecord};
use stado_protocol::JobStatus;

use super::LaunchCheck;
use crate::Operator;
use crate::doctor::{Check, Diagnosis, quoted};

const LONGEST_DETAIL: usize = 2000;

#[derive(Debug, Serialize)]
pub struct LaunchReport {
    /// A check for each stage that was reached.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// Stado's.
    pub version: &'static str,
    /// This host's operating system and processor.
    pub system: String,
    /// `tunnel` or `public_url`.
    pub route: &'static str,
    pub provider: &'static str,
    pub instance_type: Option<String>,
    pub location: Option<String>,
    pub accel: Option<String>,
    pub gpus: Option<u32>,
    pub usd_per_hour: Option<f64>,
    pub batch: Option<BatchId>,
    /// None if the ledger could not be read.
    pub cost_usd: Option<f64>,
    /// Those that may still be billing.
    pub machines_left: usize,
}

/// All that was seen of a check that was submitted.
pub(super) struct History {
    pub batch: BatchId,
    /// Oldest first.
    pub machines: Vec<MachineRecord>,
    pub job: Option<JobStatus>,
    pub log: String,
    /// Why the job did not succeed.
    pub cause: Option<String>,
    pub stopped_at: Timestamp,
    /// Or why the release is not known to be confirmed.
    pub released: Result<(), String>,
    pub cost_usd: Option<f64>,
}

impl Operator<'_> {
    pub(super) async fn report_without_offer(
        &self,
        vendor: &'static Descriptor,
        reasons: &str,
    ) -> LaunchReport {
        let offer = Check::fail("offer", reasons, format!("stado offers --provider {}", vendor.id));
        self.launch_report(vendor, vec![offer, nothing_rented()], &[]).await
    }

    async fn launch_report(
        &self,
        vendor: &'static Descriptor,
        mut checks: Vec<Check>,
        machines: &[MachineRecord],
    ) -> LaunchReport {
        let private = self.private_words(vendor, machines).await;
        for check in &mut checks {
            // Cut afterwards, since half of a secret would not be recognised.
            check.detail = private.hide(&check.detail).chars().take(LONGEST_DETAIL).collect();
        }
        let has_address = self.profile.coordinator.public_address.is_some();
        LaunchReport {
            diagnosis: Diagnosis::of(checks),
            version: env!("CARGO_PKG_VERSION"),
            system: format!("{OS} {ARCH}"),
            route: if has_address { "public_url" } else { "tunnel" },
            provider: vendor.id,
            instance_type: None,
            location: self.configured_location(vendor),
            accel: None,
            gpus: None,
            usd_per_hour: None,
            batch: None,
            cost_usd: Some(0.0),
            machines_left: machines.iter().filter(|machine| machine.is_held()).count(),
        }
    }
}

impl LaunchCheck<'_> {
    pub(super) async fn report(&self, history: &History) -> LaunchReport {
        let machine = history.machine().filter(|machine| !history.has_borrowed(machine));
        let rental = machine.and_then(|machine| machine.rental.as_ref());
        let offer: &Offer = rental.map_or(&self.prospect.offer, |rental| &rental.offer);
        let chosen = format!("{} is the cheapest with quota and stock", offer.instance_type);
        let mut checks = vec![Check::pass("offer", chosen)];
        checks.extend(history.up_to_the_result(self.vendor.id));
        checks.push(history.release());

        let report = self.operator.launch_report(self.vendor, checks, &history.machines).await;
        let price = machine.and_then(|machine| machine.price).or(offer.price);
        LaunchReport {
            instance_type: Some(offer.instance_type.clone()),
            location: offer.location.clone().or(report.location),
            accel: Some(offer.quota_key().to_owned()),
            gpus: Some(offer.gpus),
            usd_per_hour: price.map(Money::as_dollars),
            batch: Some(history.batch),
            cost_usd: history.cost_usd,
            ..report
        }
    }
}

impl History {
    /// The one that was given the job, or else the first.
    fn machine(&self) -> Option<&MachineRecord> {
        let name = self.job.as_ref().and_then(|job| job.machine.as_ref());
        self.machines.iter().find(|it| Some(&it.name) == name).or(self.machines.first())
    }

    fn has_borrowed(&self, machine: &MachineRecord) -> bool {
        machine.meter.as_ref().is_some_and(|meter| meter.rented_for != Some(self.batch.into()))
    }

    /// The launch, the boot and the job, as far as the first that failed.
    fn up_to_the_result(&self, provider: &str) -> Vec<Check> {
        let cause = self.cause.as_deref().unwrap_or("its end was not seen");
        let failed = |id| Check::fail(id, cause, format!("stado doctor --provider {provider}"));
        let Some(machine) = self.machine() else { return vec![failed("launch")] };
        let name = &machine.name;
        if self.has_borrowed(machine) {
            let detail = format!("the job went to {name}, which was rented for another batch");
            let remedy = format!("stado doctor --launch --provider {provider}");
            return vec![Check::fail("launch", detail, remedy)];
        }
        let stopped_at = machine.releasing_since.unwrap_or(self.stopped_at).min(self.stopped_at);

        let Some(launched_at) = launched_at(machine) else {
            return vec![failed("launch").timed(machine.intended_at, stopped_at)];
        };
        let launch = Check::pass("launch", format!("the vendor accepted {name}"))
            .timed(machine.intended_at, launched_at);
        let attempt = self.job.as_ref().and_then(|job| job.history.last());
        // An agent that calls in from a machine without its GPUs is a failed boot too.
        let (Some(ready_at), Some(attempt)) = (machine.ready_at, attempt) else {
            return vec![launch, failed("boot").timed(launched_at, stopped_at)];
        };
        let boot = Check::pass("boot", "its agent called in").timed(launched_at, ready_at);

        let printed = Vec::from_iter(self.log.lines().filter(|it| !it.is_empty())).join("; ");
        let job = match &self.job {
            Some(job) if job.state == JobState::Succeeded => Check::pass("job", printed),
            _ => {
                let printed = if printed.is_empty() { "nothing" } else { &printed };
                let remedy = format!("stado logs {}", self.batch);
                Check::fail("job", format!("{cause}; it printed {printed}"), remedy)
            }
        };
        vec![launch, boot, job.timed(attempt.started_at, attempt.ended_at.unwrap_or(stopped_at))]
    }

    fn release(&self) -> Check {
        const ID: &str = "release";
        let held = self.machines.iter().filter(|machine| machine.is_held());
        if let Err(problem) = &self.released {
            let names = Vec::from_iter(held.clone().map(|machine| quoted(&machine.name))).join(" ");
            let troubles =
                held.filter_map(|machine| Some(format!("; {}", machine.trouble.as_ref()?)));
            let detail = format!(
                "not confirmed, so a machine may still be billing: {problem}{}",
                String::from_iter(troubles)
            );
            let remedy = match names.is_empty() {
                true => format!("stado cancel {}", self.batch),
                false => format!("stado instances release {names}"),
            };
            return Check::fail(ID, detail, remedy);
        }
        if let Some(MachineRecord { name, .. }) = held.clone().next() {
            let detail = format!("{name} goes on billing, for another batch's jobs");
            return Check::warn(ID, detail, format!("stado instances show {}", quoted(name)));
        }
        let rented = self.machines.iter().filter(|machine| machine.reference.is_some());
        let times = rented.filter_map(|machine| machine.releasing_since.zip(machine.released_at));
        times.max().map_or_else(nothing_rented, |(ordered_at, confirmed_at)| {
            Check::pass(ID, "the vendor confirmed it, and nothing is left rented")
                .timed(ordered_at, confirmed_at)
        })
    }
}

fn nothing_rented() -> Check {
    Check::pass("release", "nothing was rented")
}

/// None unless the vendor made a machine.
fn launched_at(machine: &MachineRecord) -> Option<Timestamp> {
    let is_made =
        machine.reference.is_some() && machine.meter.as_ref().is_some_and(|it| !it.never_ran);
    let answered_at = match machine.launch {
        LaunchProgress::Ended(at) if is_made => Some(at),
        _ => None,
    };
    // An agent can call in before the vendor has answered.
    answered_at.into_iter().chain(machine.ready_at).min()
}
