use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use stado_client::{LaunchCheck, LaunchPlan};
use stado_protocol::{Check, Diagnosis, LaunchReport, Verdict};

use crate::context::Context;
use crate::input;
use crate::output::{self, counted, dollars, or_dash, or_unknown};
use crate::signals::{Signals, Stop};
use crate::submission::prospect;

#[derive(Args, Default)]
pub struct Command {
    /// Only this provider, which must be enabled
    #[arg(long)]
    provider: Option<String>,
    /// Instead, rent its cheapest machine, run a job there, release it and report; this is billed
    #[arg(long, requires = "provider")]
    launch: bool,
    /// With --launch: do not ask first
    #[arg(long, short, requires = "launch")]
    yes: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let provider = self.provider.as_deref();
        if let Some(provider) = provider.filter(|_| self.launch) {
            return launch(context, provider, self.yes).await;
        }
        let diagnosis = match context.home() {
            Err(error) if !context.is_remote() => stado_ops::diagnose_profile_error(&error),
            _ => context.session()?.operate(async |api| api.doctor(provider).await).await?,
        };
        context.output.report(&diagnosis, || text(&diagnosis))?;
        Ok(exit_code(&diagnosis).into())
    }
}

async fn launch(context: &Context, provider: &str, yes: bool) -> Result<ExitCode> {
    let session = context.session()?;
    let profile = context.client_profile()?;
    let provider = context.registry.canonical(provider)?;
    let mut stopped_by = None;
    let report = match LaunchCheck::plan(&session, provider, profile).await? {
        LaunchPlan::Unavailable(report) => *report,
        LaunchPlan::Ready(check) => {
            let rental = rental(&check);
            input::confirm(yes, &format!("Rent {rental}?"), &format!("rent {rental}")).await?;
            output::note(format!("Renting {rental}."));
            // Before the submit, so that no signal finds a job queued and nobody to cancel it.
            let mut signals = Signals::catch()?;
            let interrupted = async || _ = stopped_by.get_or_insert(signals.next().await);
            check.run(|step| output::note(step), interrupted).await?
        }
    };
    let sections = || format!("{}\n\n{}", facts(&report), text(&report.diagnosis));
    context.output.report(&report, sections)?;
    Ok(stopped_by.map_or(exit_code(&report.diagnosis), Stop::exit_code).into())
}

fn rental(check: &LaunchCheck) -> String {
    let offer = &check.offer;
    let gpus = if offer.offer.gpus > 0 { prospect::gpus(offer) } else { "no GPU".to_owned() };
    format!(
        "one {} ({gpus}) from {} at {} an hour, with a budget of at most {}",
        prospect::kind(offer),
        offer.provider,
        prospect::hourly(offer),
        check.max_cost()
    )
}

fn exit_code(diagnosis: &Diagnosis) -> u8 {
    (diagnosis.status == Verdict::Fail).into()
}

fn facts(report: &LaunchReport) -> String {
    let gpus = report.gpus.filter(|count| *count > 0).zip(report.accel.as_ref());
    let rows = [
        ("system", report.system.clone()),
        ("route", report.route.to_owned()),
        ("provider", report.provider.to_owned()),
        ("type", or_dash(report.instance_type.as_ref())),
        ("gpus", or_dash(gpus.map(|(count, accel)| format!("{count} × {accel}")))),
        ("location", or_dash(report.location.as_ref())),
        ("hourly", dollars(report.usd_per_hour)),
        ("cost", or_unknown(report.cost_usd.map(|usd| dollars(Some(usd))))),
    ];
    output::table(["stado", &report.version], rows.map(|(label, value)| [label.to_owned(), value]))
}

/// A remedy has a line to itself, so that it can be copied whole.
fn text(Diagnosis { checks, .. }: &Diagnosis) -> String {
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or_default();
    let lines = checks.iter().map(|Check { id, status, detail, remedy, seconds }| {
        let remedy = remedy.as_ref().map(|remedy| format!("      {remedy}\n")).unwrap_or_default();
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let time = time.map(|time| format!("[{}] ", output::time(time)));
        // No vendor's words may pass for a remedy.
        let detail = time.unwrap_or_default() + &detail.replace('\n', " ");
        format!("{}  {id:width$}  {detail}\n{remedy}", output::word(status))
    });
    let count = |verdict| checks.iter().filter(|check| check.status == verdict).count();
    let (failures, warnings) = (count(Verdict::Fail), count(Verdict::Warn));
    let sum = format!("{}, {}.", counted(failures, "failure"), counted(warnings, "warning"));
    format!("{}\n{sum}", String::from_iter(lines))
}
