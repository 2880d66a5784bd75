mod custody;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;
use stado_api::{JobStatus, Status};
use stado_coordinator::Session;
use stado_model::{BatchId, JobState, Target};

use self::custody::Custody;
use super::{submit, wait};
use crate::context::Context;
use crate::jobs::follow::Follower;
use crate::jobs::steps::{self, Steps};
use crate::jobs::{describe, failed, outputs, read};
use crate::signals::{Signals, Stop};
use crate::submission::dry_run;

const RESULTS_FOLDER: &str = "stado-results";

#[derive(Args)]
#[group(skip)]
pub struct Command {
    /// Where the outputs go, in place of stado-results/<batch>; not sent with the working folder
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Release the machines at once, and return when that is confirmed
    #[arg(long)]
    rm: bool,
    #[command(flatten)]
    job: submit::Command,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let session = context.session()?;
        let dry_run = self.job.dry_run;
        let mut request = self.job.prepare(context, &session, self.output.as_deref()).await?;
        if dry_run {
            return dry_run::report(context, &session, &request).await.map(|()| ExitCode::SUCCESS);
        }
        request.spec.release_when_idle = self.rm;
        // Now, and not once the job has been paid for.
        self.output.as_deref().map(outputs::make_folder).transpose()?;
        // Before the submit, so that no signal finds a job queued and nobody to cancel it.
        let mut signals = Signals::catch()?;
        let batch = submit::send(&session, &request).await?.batch;
        let target = Target::Batch(batch);

        let sink: Box<dyn Write> =
            if context.output.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        let mut follower = Follower::for_run(&session, target, sink);
        let mut custody = Custody::new(context, &session, batch, self.rm);
        let ending = Ending { session: &session, batch, folder: self.output };
        let goes_on =
            || format!("cannot follow {batch}, which goes on until `stado cancel {batch}`");
        let (status, outputs) = loop {
            let to_the_end = async {
                follower.follow().await.with_context(goes_on)?;
                let collected = ending.collect().await;
                custody.release().await.and(collected)
            };
            let stop = tokio::select! {
                ended = to_the_end => break ended?,
                stop = custody.next_stop(&mut signals) => stop,
            };
            follower.clear_progress();
            if let Some(code) = custody.obey(stop, &mut signals, |line| follower.note(line)).await?
            {
                return Ok(code);
            }
        };

        // A single job's last lines are just above, unless its log was sent elsewhere.
        let is_log_elsewhere =
            !context.output.json && !io::stdout().is_terminal() && io::stderr().is_terminal();
        if status.counts.total() > 1 || is_log_elsewhere {
            failed::report(&session, target, &status).await?.inspect(|it| follower.note(it));
        }
        failed::kept(&status).inspect(|kept| follower.note(kept));
        let time = follower.steps.as_ref().map(Steps::elapsed).unwrap_or_default();
        let cost = steps::cost_of(&session, target).await;
        follower.note(last_line(batch, &status, &time, &cost, outputs.as_deref()));
        wait::check_queue_timeout(&status)?;
        let document = json!({"batch": batch, "counts": status.counts, "jobs": status.jobs, "outputs": outputs});
        context.output.report(&document, String::new)?;
        Ok(custody.cancelled_by.map_or_else(|| exit_code(&status), Stop::exit_code).into())
    }
}

fn last_line(batch: BatchId, status: &Status, time: &str, cost: &str, to: Option<&Path>) -> String {
    let outcome = match status.jobs.as_slice() {
        [job] => describe::outcome(job),
        _ => format!("{batch}: {}", status.counts),
    };
    let place = to.map(|folder| format!("outputs are in {}", folder.display()));
    format!("{outcome}; {time} and {cost} in all; {}", place.as_deref().unwrap_or("no outputs"))
}

/// What is left to do once every job has ended.
struct Ending<'a> {
    session: &'a Session,
    batch: BatchId,
    folder: Option<PathBuf>,
}

impl Ending<'_> {
    /// Returns the jobs, and the folder that their outputs went to if they left any or are a sweep.
    async fn collect(&self) -> Result<(Status, Option<PathBuf>)> {
        let (session, batch) = (self.session, self.batch);
        let status = read::started(session, Target::Batch(batch)).await?;
        let mut outputs = None;
        let has_outputs = status.jobs.iter().any(|job| outputs::of_job(job).is_some());
        if has_outputs || outputs::is_sweep(Target::Batch(batch), &status) {
            let fetch = async || -> Result<_> {
                let folder = self.folder.clone().map_or_else(|| default_folder(batch), Ok)?;
                outputs::fetch(session, Target::Batch(batch), &status, &folder, None).await?;
                Ok(folder)
            };
            let advice = || {
                format!("cannot fetch the outputs, which are kept for `stado results {batch} DIR`")
            };
            outputs = Some(fetch().await.with_context(advice)?);
        }
        Ok((status, outputs))
    }
}

/// It ignores itself, so that one job's outputs are not sent along with the next.
fn default_folder(batch: BatchId) -> Result<PathBuf> {
    let root = Path::new(RESULTS_FOLDER);
    let made = fs::create_dir_all(root).and_then(|()| fs::write(root.join(".gitignore"), "*\n"));
    made.with_context(|| format!("cannot make {RESULTS_FOLDER}"))?;
    // Another home's batch of the same number may have been here before.
    let names =
        std::iter::once(batch.to_string()).chain((2..).map(|n: u64| format!("{batch}-{n}")));
    names.map(|name| root.join(name)).find(|folder| !folder.exists()).context("no name is free")
}

/// That of the first job that did not succeed.
fn exit_code(Status { counts, jobs, .. }: &Status) -> u8 {
    if counts.succeeded == counts.total() {
        return 0;
    }
    let code = |job: &JobStatus| job.exit_code?.try_into().ok().filter(|code| *code != 0);
    jobs.iter().find(|job| job.state != JobState::Succeeded).and_then(code).unwrap_or(1)
}
