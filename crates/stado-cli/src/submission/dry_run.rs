//! `--dry-run`: what a submission would start, rent and wait for.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use stado_client::{Session, routes};
use stado_core::Money;
use stado_model::{BatchLimits, Placement, PlannedRental, Preview, RankedOffer, RemoteDownload};
use stado_protocol::{PipelineRequest, StageRequest, SubmitRequest};

use super::offers;
use crate::context::Context;
use crate::output::{self, counted};

/// How many reasons are shown for skipping the offers before the chosen one.
const MAX_SKIP_REASONS: usize = 3;
const CONCLUSION: &str = "This was a dry run: nothing is queued or rented.";

/// Refuses what a submit would refuse. The request needs no working folder.
pub async fn report(context: &Context, session: &Session, request: &SubmitRequest) -> Result<()> {
    session.query(routes::CHECK, request).await?;
    let (document, text) = describe(session, request).await?;
    context.report(&document, || format!("{text}\n\n{CONCLUSION}"))
}

/// Shows each stage as if it were the only one to start now. `request` must have been checked.
pub async fn report_pipeline(
    context: &Context,
    session: &Session,
    request: PipelineRequest,
) -> Result<()> {
    let PipelineRequest { request_key, stages, budget, profile } = request;
    let mut documents = Vec::new();
    let mut parts = Vec::new();
    for StageRequest { name, mut spec, references, secrets, range, limits } in stages {
        let after = BTreeSet::from_iter(references.into_iter().map(|reference| reference.stage));
        // An earlier stage may create this one's data, so that cannot be looked up yet.
        if !after.is_empty() {
            spec.input_sources.clear();
            spec.mounts.clear();
        }
        let request_key = request_key.clone();
        let limits = BatchLimits { budget, ..limits };
        let request =
            SubmitRequest { request_key, spec, secrets, range, limits, profile: profile.clone() };
        let described = describe(session, &request).await;
        let (mut document, text) = described.with_context(|| format!("stage {name}"))?;
        document["name"] = json!(name);
        document["after"] = json!(after);
        documents.push(document);
        let after = output::join(after, ", ").map(|names| format!(", after {names}"));
        parts.push(format!("Stage {name}{}\n{text}", after.unwrap_or_default()));
    }
    parts.push(CONCLUSION.to_owned());
    context.report(&json!({"dry_run": true, "stages": documents}), || parts.join("\n\n"))
}

/// The preview as JSON and as text.
async fn describe(session: &Session, request: &SubmitRequest) -> Result<(Value, String)> {
    let preview = session.query(routes::PREVIEW, request).await?;
    let jobs = u64::from(request.range.count());
    let rental = |(index, rental): (usize, &PlannedRental)| {
        let mut document = offers::to_json(&rental.ranked);
        document["machines"] = rental.machines.into();
        document["reason"] = reason(&preview, index).into();
        document
    };
    let document = json!({
        "dry_run": true,
        "placement": preview.placement,
        "jobs": jobs,
        "jobs_starting_now": preview.jobs_starting_now,
        "jobs_after_boot": after_boot(&preview, jobs),
        "jobs_waiting": preview.jobs_waiting,
        "waiting": preview.waiting,
        "rent": Vec::from_iter(preview.rentals.iter().enumerate().map(rental)),
        "machines": machines(&preview),
        "usd_per_hour": hourly_total(&preview).map(Money::as_dollars),
        "cheaper": preview.cheaper.as_ref().map(offers::to_json),
        "downloads": preview.downloads,
        "download_bytes_per_machine": download_bytes(&preview),
    });
    let count = counted(jobs as usize, "job");
    let need = &request.spec.need;
    let mut parts = vec![format!("Of {count} needing {need}:\n{}", outcomes(&preview, jobs))];
    parts.extend(rentals(&preview));
    parts.extend(preview.cheaper.as_ref().map(cheaper));
    let shown = preview.rentals.iter().map(|it| &it.ranked).chain(&preview.cheaper);
    parts.extend(output::join(offers::legend(shown), "\n"));
    parts.extend(downloads(&preview));
    Ok((document, parts.join("\n\n")))
}

/// The jobs that would start on newly rented machines, or on those that are already booting.
fn after_boot(preview: &Preview, jobs: u64) -> u64 {
    jobs.saturating_sub(preview.jobs_starting_now + preview.jobs_waiting)
}

fn machines(preview: &Preview) -> u32 {
    preview.rentals.iter().map(|it| it.machines).sum()
}

/// The hourly price of all the rentals, with their disks and addresses. None if a price is unknown.
fn hourly_total(preview: &Preview) -> Option<Money> {
    let price = |PlannedRental { ranked: it, machines }: &PlannedRental| {
        let each = it.offer.price?.saturating_add(it.extra_price);
        Some(Money::micros(each.as_micros().saturating_mul((*machines).into())))
    };
    preview.rentals.iter().map(price).sum()
}

fn outcomes(preview: &Preview, jobs: u64) -> String {
    let outcomes = [
        (preview.jobs_starting_now, "would start at once, on hosts and machines that you have"),
        (after_boot(preview, jobs), "would start when a machine has booted"),
        (preview.jobs_waiting, "would wait:"),
    ];
    let outcomes = outcomes.iter().filter(|(count, _)| *count > 0);
    let mut lines = Vec::from_iter(outcomes.map(|(count, outcome)| format!("  {count} {outcome}")));
    // A paused queue delays even the jobs that have a machine.
    let indent = if preview.jobs_waiting > 0 { "    " } else { "  but " };
    lines.extend(preview.waiting.iter().map(|reason| format!("{indent}{reason}")));
    lines.join("\n")
}

fn rentals(preview: &Preview) -> Option<String> {
    let rows = preview.rentals.iter().enumerate().map(|(index, rental)| {
        let offer = &rental.ranked;
        [
            rental.machines.to_string(),
            offer.provider.clone(),
            offers::kind(offer),
            offers::gpus(offer),
            offers::hourly(offer),
            reason(preview, index),
        ]
    });
    let table = output::table(["RENT", "PROVIDER", "TYPE", "GPUS", "HOURLY", "REASON"], rows);
    let is_estimate = preview.rentals.iter().any(|it| it.ranked.offer.price_date.is_some());
    let total = hourly_total(preview).map_or("an unknown price".to_owned(), |total| {
        format!("{}{total} an hour", if is_estimate { "~" } else { "" })
    });
    let machines = counted(machines(preview) as usize, "machine");
    (!preview.rentals.is_empty()).then(|| format!("{table}\nIn all, {machines} at {total}."))
}

/// Why the rental at `index` is chosen, and why the offers before it are skipped.
fn reason(preview: &Preview, index: usize) -> String {
    let chosen = &preview.rentals[index].ranked;
    let rank = match (preview.placement, index) {
        (Placement::Ladder, 0) => "first on the ladder",
        (Placement::Ladder, _) => "next on the ladder",
        (Placement::Cheapest, _) if chosen.cost_per_job.is_none() => "no priced offer can be had",
        (Placement::Cheapest, 0) => "cheapest for each job",
        (Placement::Cheapest, _) => "next cheapest",
    };
    let is_other =
        |it: &&RankedOffer| (&it.provider, &it.offer) != (&chosen.provider, &chosen.offer);
    let mut causes = Vec::new();
    // Most offers in a catalogue have no quota, and the user does not expect those to be chosen.
    for offer in preview.offers.iter().take_while(is_other).filter(|it| it.quota_left.is_some()) {
        causes.extend(offer.skip_reason.as_deref().filter(|cause| !causes.contains(cause)));
    }
    causes.truncate(MAX_SKIP_REASONS);
    match (index, causes.as_slice()) {
        (0, []) => format!("{rank} among those with quota"),
        (0, causes) => format!("{rank} that can be had ({})", causes.join("; ")),
        _ => rank.to_owned(),
    }
}

fn download_bytes(preview: &Preview) -> u64 {
    preview.downloads.iter().filter_map(|it| it.bytes).fold(0, u64::saturating_add)
}

fn downloads(preview: &Preview) -> Option<String> {
    let line = |RemoteDownload { source, bytes }: &RemoteDownload| match bytes {
        Some(bytes) => format!("  {} from {source}", HumanBytes(*bytes)),
        None => format!("  a file of unknown size from {source}"),
    };
    let lines = output::join(preview.downloads.iter().map(line), "\n")?;
    let mut text = format!("Each machine would download this, unless it has it already:\n{lines}");
    if let machines @ 2.. = machines(preview) {
        let total = download_bytes(preview).saturating_mul(machines.into());
        text += &format!("\nThat is {} for the {machines} new machines.", HumanBytes(total));
    }
    Some(text + "\nA bucket's provider may charge for data that leaves it.")
}

fn cheaper(offer: &RankedOffer) -> String {
    format!(
        "Cheaper for each job: {} {} ({}) at {} an hour. Add `--placement cheapest` to take it.",
        offer.provider,
        offers::kind(offer),
        offers::gpus(offer),
        offers::hourly(offer)
    )
}
