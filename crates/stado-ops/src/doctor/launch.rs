//! The coordinator's part of `doctor --launch`: the check's limits, its machines and its report.
//! The client submits and follows the job.

use std::env::consts::{ARCH, OS};

use jiff::Timestamp;
use stado_core::registry::LOCAL;
use stado_core::{Descriptor, Money};
use stado_model::{JobState, LaunchProgress, MachineId, MachineRecord};
use stado_protocol::{
    ApiError, Check, Diagnosis, LaunchHistory, LaunchMachine, LaunchMachinesRequest, LaunchReport,
    LaunchRun, LaunchTerms,
};

use crate::doctor::providers::value_texts;
use crate::doctor::redaction::redact;
use crate::{Operator, Result, shell_quote};

const MAX_DETAIL_CHARS: usize = 2000;

/// A check that was submitted, with the records of its machines, oldest first.
struct History {
    run: LaunchRun,
    machines: Vec<MachineRecord>,
}

impl Operator {
    pub fn launch_terms(&self, provider: &str) -> Result<LaunchTerms> {
        if self.registry.canonical(provider)? == LOCAL {
            return Err(ApiError::refused(
                "local rents no machine; try it with `stado run --provider local --no-workdir -- \
                 uname -a`",
            ));
        }
        let vendor = self.registry.descriptor(self.job_provider(provider)?)?;
        // A budget rents a machine only if it can pay for this long.
        let min_rental = self.profile.machines.launch_grace + self.profile.budgets.wind_down;
        let boot = self.profile.machines.boot_timeout.unwrap_or(vendor.boot_timeout);
        let timeout = boot + LaunchTerms::JOB_TIMEOUT + min_rental;
        Ok(LaunchTerms {
            timeout,
            min_billed: vendor.metering.billed(min_rental),
            max_billed: vendor.metering.billed(timeout),
        })
    }

    pub async fn launch_machines(
        &self,
        request: &LaunchMachinesRequest,
    ) -> Result<Vec<LaunchMachine>> {
        let store = self.store().await?;
        let mut records = store.machines_of(request.batch).await.map_err(ApiError::internal)?;
        let mut others = request.known.clone();
        others.retain(|id| records.iter().all(|record| record.id != *id));
        records.extend(self.machine_records(&others).await?);
        let margin = self.profile.budgets.wind_down + self.profile.machines.launch_grace / 2;
        let until = Timestamp::now() + margin;
        let describe = |record: MachineRecord| LaunchMachine {
            is_paid_by_batch: record.payer() == Some(request.batch.into()),
            budget_needed: record.bill().map_or(Money::ZERO, |bill| bill.through(until)),
            status: record.into(),
        };
        Ok(records.into_iter().map(describe).collect())
    }

    /// The report contains no private value, so that it can be pasted into a bug report.
    pub async fn launch_report(
        &self,
        provider: &str,
        history: LaunchHistory,
    ) -> Result<LaunchReport> {
        // The fence is not checked: a check that has rented a machine must still be reported.
        let vendor = self.registry.descriptor(provider)?;
        let run = match history {
            LaunchHistory::Submitted(run) => *run,
            LaunchHistory::NoOffer(reasons) => {
                let remedy = format!("stado offers --provider {}", vendor.id);
                let checks = vec![Check::fail("offer", reasons, remedy), nothing_rented()];
                return Ok(self.base_report(vendor, checks, &[]).await);
            }
        };
        let history = History { machines: self.machine_records(&run.machines).await?, run };
        let machine = history.machine().filter(|machine| !history.is_borrowed(machine));
        let rental = machine.and_then(|machine| machine.rental.as_ref());
        let offer = rental.map_or(&history.run.offer, |rental| &rental.offer);
        let chosen = format!("{} is the cheapest with quota and stock", offer.instance_type);
        let mut checks = vec![Check::pass("offer", chosen)];
        checks.extend(history.stage_checks(vendor.id));
        checks.push(history.release_check());

        let report = self.base_report(vendor, checks, &history.machines).await;
        let price = machine.and_then(|machine| machine.price).or(offer.price);
        Ok(LaunchReport {
            instance_type: Some(offer.instance_type.clone()),
            location: offer.location.clone().or(report.location),
            accel: Some(offer.quota_key().to_owned()),
            gpus: Some(offer.gpus),
            usd_per_hour: price.map(Money::as_dollars),
            batch: Some(history.run.batch),
            cost_usd: history.run.cost_usd,
            ..report
        })
    }

    async fn machine_records(&self, ids: &[MachineId]) -> Result<Vec<MachineRecord>> {
        let store = self.store().await?;
        let mut records = Vec::new();
        for id in ids {
            records.extend(store.machine(*id).await.map_err(ApiError::internal)?);
        }
        Ok(records)
    }

    async fn base_report(
        &self,
        vendor: &'static Descriptor,
        mut checks: Vec<Check>,
        machines: &[MachineRecord],
    ) -> LaunchReport {
        let private = self.private_values(vendor, machines).await;
        for check in &mut checks {
            // Truncation comes second, since half of a secret would not be recognised.
            check.detail = redact(&check.detail, &private).chars().take(MAX_DETAIL_CHARS).collect();
        }
        let has_address = self.profile.coordinator.public_address.is_some();
        LaunchReport {
            diagnosis: Diagnosis::new(checks),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            system: format!("{OS} {ARCH}"),
            route: if has_address { "public_url" } else { "tunnel" }.to_owned(),
            provider: vendor.id.to_owned(),
            location: self.configured_location(vendor),
            cost_usd: Some(0.0),
            machines_left: machines.iter().filter(|machine| machine.is_unreleased()).count(),
            ..LaunchReport::default()
        }
    }

    /// The location from the settings, for a vendor whose offers name none.
    fn configured_location(&self, vendor: &Descriptor) -> Option<String> {
        let keys = vendor.settings.iter().map(|setting| setting.key).filter(|key| is_location(key));
        let places = Vec::from_iter(keys.flat_map(|key| self.setting_texts(vendor, key)));
        (!places.is_empty()).then(|| places.join(", "))
    }

    pub(super) fn setting_texts(&self, vendor: &Descriptor, key: &str) -> Vec<String> {
        let settings = self.settings(vendor.id).ok();
        settings.and_then(|it| it.values.get(key).map(value_texts)).unwrap_or_default()
    }
}

impl History {
    /// The machine that was given the job, or else the first one.
    fn machine(&self) -> Option<&MachineRecord> {
        let name = self.run.job.as_ref().and_then(|job| job.machine.as_ref());
        self.machines.iter().find(|it| Some(&it.name) == name).or(self.machines.first())
    }

    /// Whether the machine was rented for another batch.
    fn is_borrowed(&self, machine: &MachineRecord) -> bool {
        machine.meter.as_ref().is_some_and(|meter| meter.rented_for != Some(self.run.batch.into()))
    }

    /// The checks of the launch, the boot and the job, up to the first that failed.
    fn stage_checks(&self, provider: &str) -> Vec<Check> {
        let cause = self.run.failure.as_deref().unwrap_or("its end was not seen");
        let failed = |id| Check::fail(id, cause, format!("stado doctor --provider {provider}"));
        let Some(machine) = self.machine() else { return vec![failed("launch")] };
        let name = &machine.name;
        if self.is_borrowed(machine) {
            let detail = format!("the job went to {name}, which was rented for another batch");
            let remedy = format!("stado doctor --launch --provider {provider}");
            return vec![Check::fail("launch", detail, remedy)];
        }
        let stopped_at =
            machine.releasing_since.unwrap_or(self.run.stopped_at).min(self.run.stopped_at);

        let Some(launched_at) = launched_at(machine) else {
            return vec![failed("launch").with_duration(machine.intended_at, stopped_at)];
        };
        let launch = Check::pass("launch", format!("the vendor accepted {name}"))
            .with_duration(machine.intended_at, launched_at);
        let attempt = self.run.job.as_ref().and_then(|job| job.history.last());
        // An agent that connects from a machine without its GPUs is a failed boot too.
        let (Some(ready_at), Some(attempt)) = (machine.ready_at, attempt) else {
            return vec![launch, failed("boot").with_duration(launched_at, stopped_at)];
        };
        let boot = Check::pass("boot", "its agent connected").with_duration(launched_at, ready_at);

        let printed = Vec::from_iter(self.run.log.lines().filter(|it| !it.is_empty())).join("; ");
        let job = match &self.run.job {
            Some(job) if job.state == JobState::Succeeded => Check::pass("job", printed),
            _ => {
                let printed = if printed.is_empty() { "nothing" } else { &printed };
                let remedy = format!("stado logs {}", self.run.batch);
                Check::fail("job", format!("{cause}; it printed {printed}"), remedy)
            }
        };
        let ended_at = attempt.ended_at.unwrap_or(stopped_at);
        vec![launch, boot, job.with_duration(attempt.started_at, ended_at)]
    }

    fn release_check(&self) -> Check {
        const ID: &str = "release";
        let billing =
            Vec::from_iter(self.machines.iter().filter(|machine| machine.is_unreleased()));
        let names = Vec::from_iter(billing.iter().map(|machine| shell_quote(&machine.name)));
        if let Some(problem) = &self.run.release_error {
            let mut detail = format!("not confirmed, so a machine may still be billing: {problem}");
            detail
                .extend(billing.iter().flat_map(|it| &it.status_note).map(|it| format!("; {it}")));
            let remedy = match names.is_empty() {
                true => format!("stado cancel {}", self.run.batch),
                false => format!("stado instances release {}", names.join(" ")),
            };
            return Check::fail(ID, detail, remedy);
        }
        if let Some(MachineRecord { name, .. }) = billing.first() {
            let detail = format!("{name} keeps billing, for another batch's jobs");
            return Check::warn(ID, detail, format!("stado instances show {}", shell_quote(name)));
        }
        let rented = self.machines.iter().filter(|machine| machine.reference.is_some());
        let times = rented.filter_map(|machine| machine.releasing_since.zip(machine.released_at));
        times.max().map_or_else(nothing_rented, |(ordered_at, confirmed_at)| {
            Check::pass(ID, "the vendor confirmed it, and nothing is left rented")
                .with_duration(ordered_at, confirmed_at)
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
    // An agent can connect before the vendor has answered.
    answered_at.into_iter().chain(machine.ready_at).min()
}

pub(super) fn is_location(key: &str) -> bool {
    ["region", "zone", "location"].iter().any(|word| key.contains(word))
}
