//! `stado submit`, which queues a job, and `stado run`, which also follows its log and fetches its
//! results.

mod interrupt;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;
use stado_client::Session;
use stado_client::results::{self, Content, NewFolders};
use stado_model::{JobState, Target};
use stado_options::{JobOptions, RunOptions, job_file};
use stado_protocol::{JobStatus, Status};

use self::interrupt::InterruptHandler;
use crate::context::Context;
use crate::failure::{exit_with, refused};
use crate::jobs::follow::{Follower, Sink};
use crate::jobs::steps::{self, Steps};
use crate::jobs::{describe, failed, fetch, result_notes};
use crate::output;
use crate::signals::Signals;
use crate::submission::{dry_run, request};

#[derive(Args)]
#[group(skip)]
pub struct Command {
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    job: JobOptions,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self { mut options, mut job } = self;
        let warnings = job_file::apply(&mut job, Some(&mut options)).map_err(refused)?;
        warnings.iter().for_each(output::warn);
        let session = context.session()?;
        let dry_run = job.dry_run;
        let mut request =
            request::prepare(job, context, &session, options.output.as_deref()).await?;
        if dry_run {
            return dry_run::report(context, &session, &request).await;
        }
        request.spec.release_when_idle = options.rm;
        // Check the folder now, rather than after the job has been paid for.
        let mut new_folders = NewFolders::default();
        if let Some(dir) = &options.output {
            results::check_free(dir, request.range)?;
            new_folders = NewFolders::create(dir)?;
        }
        // Catch signals before the submit, so that an interrupt cannot leave a job queued.
        let mut signals = Signals::catch()?;
        let batch = request::send(&session, &request).await?.batch;
        new_folders.keep();
        let target = Target::Batch(batch);

        let sink: Sink =
            if context.json { &mut tokio::io::stderr() } else { &mut tokio::io::stdout() };
        let mut follower = Follower::new(&session, target, sink);
        follower.steps = Some(Steps::new(target));
        follower.is_log_elsewhere =
            !context.json && !io::stdout().is_terminal() && io::stderr().is_terminal();
        let mut interrupts = InterruptHandler::new(context, &session, batch, options.rm);
        let cannot_follow =
            || format!("cannot follow {batch}, which continues until `stado cancel {batch}`");
        loop {
            let signal = tokio::select! {
                ended = follower.print_logs(true) => break ended.with_context(cannot_follow)?,
                signal = interrupts.next_signal(&mut signals) => signal,
            };
            follower.progress.clear();
            let note = |line| follower.note(line);
            if let Some(code) = interrupts.handle(signal, &mut signals, note).await? {
                return exit_with(code);
            }
        }
        let collect = collect(&session, target, options.output.as_deref());
        let (status, outputs) = match interrupts.release_during(collect, &mut signals).await? {
            Ok(collected) => collected,
            Err(signal) => {
                follower.note(format!(
                    "Interrupted; {batch} has ended, and `stado results {batch}` fetches all of its \
                     results."
                ));
                context.report(&json!({"batch": batch, "detached": true}), String::new)?;
                return exit_with(signal as u8);
            }
        };

        let notes = result_notes::read(&session, target, None).await;
        let largest =
            result_notes::largest(&notes).filter(|_| !follower.monitor.has_shown_a_transfer());
        let failures = failed::report(&session, target, &status).await?;
        // A single job's last lines are just above, unless its log was sent elsewhere.
        let last_lines =
            failures.text.filter(|_| status.counts.total() > 1 || follower.is_log_elsewhere);
        let time = follower.steps.as_ref().map(Steps::elapsed).unwrap_or_default();
        let cost = steps::cost_of(&session, target).await;
        let outcome = match status.jobs.as_slice() {
            [job] => describe::outcome(job),
            _ => format!("{batch}: {}", status.counts),
        };
        let place = outputs.as_ref().map(|folder| format!("outputs are in {}", folder.display()));
        let place = place.as_deref().unwrap_or("no outputs");
        let closing = [
            last_lines,
            largest,
            result_notes::text(target, &notes),
            failed::kept(&status),
            Some(format!("{outcome}; {time} and {cost} in all; {place}")),
            failures.hint,
        ];
        for text in closing.into_iter().flatten() {
            follower.note(text);
        }
        failed::check_queue_timeout(&status)?;
        let outputs = outputs.as_deref().map(Path::to_string_lossy);
        let mut document = json!({
            "batch": batch, "counts": status.counts, "jobs": status.jobs, "outputs": outputs,
        });
        result_notes::add_to(&mut document, &notes);
        context.report(&document, String::new)?;
        exit_with(interrupts.cancelled_by.map_or_else(|| exit_code(&status), |signal| signal as u8))
    }
}

/// Returns the status, and the results folder if anything was written.
async fn collect(
    session: &Session,
    batch: Target,
    dir: Option<&Path>,
) -> Result<(Status, Option<PathBuf>)> {
    let status = session.started_jobs(batch).await?;
    if !results::has_results(&status)? {
        return Ok((status, None));
    }
    let advice =
        || format!("cannot fetch the outputs, which are kept for `stado results {batch} DIR`");
    let fetched = fetch::save(session, batch, &status, Content::Results, None, dir).await;
    Ok((status, Some(fetched.with_context(advice)?.dir)))
}

/// The exit code of the first job that did not succeed.
fn exit_code(Status { counts, jobs, .. }: &Status) -> u8 {
    if counts.succeeded == counts.total() {
        return 0;
    }
    let code = |job: &JobStatus| job.exit_code?.try_into().ok().filter(|code| *code != 0);
    jobs.iter().find(|job| job.state != JobState::Succeeded).and_then(code).unwrap_or(1)
}

pub async fn submit(mut options: JobOptions, context: &Context) -> Result<()> {
    job_file::apply(&mut options, None).map_err(refused)?.iter().for_each(output::warn);
    let session = context.session()?;
    let dry_run = options.dry_run;
    let request = request::prepare(options, context, &session, None).await?;
    if dry_run {
        return dry_run::report(context, &session, &request).await;
    }
    let submitted = request::send(&session, &request).await?;
    request::report(context, &session, &submitted).await
}
