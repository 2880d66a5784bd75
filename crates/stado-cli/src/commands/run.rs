use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;
use stado_api::{JobStatus, MachineStatus, Status};
use stado_coordinator::Session;
use stado_model::{BatchId, JobState, Target};

use super::{instances, results, status, submit};
use crate::context::Context;
use crate::daemon::{Signals, Stop};
use crate::follow::Follower;
use crate::output;

const RESULTS_FOLDER: &str = "stado-results";

#[derive(Args)]
#[group(skip)]
pub struct Command {
    /// Where the outputs go, in place of stado-results/<batch>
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
        let mut request = self.job.prepare(context, &session, self.output.as_deref()).await?;
        request.spec.release_when_idle = self.rm;
        // Before the submit, so that no signal finds a job queued and nobody to cancel it.
        let mut signals = Signals::catch()?;
        let batch = submit::send(&session, &request).await?.batch;
        let target = Target::Batch(batch);

        let sink: Box<dyn Write> =
            if context.output.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        let mut follower = Follower::for_run(&session, target, sink);
        let mut cancelled_by = None;
        let ending = Ending { session: &session, batch, folder: self.output, release: self.rm };
        let (status, outputs) = loop {
            let stop = tokio::select! {
                ended = async { follower.follow().await?; ending.collect().await } => break ended?,
                stop = signals.next() => stop,
            };
            if cancelled_by.is_some() || wants_to_detach(stop, batch, &mut signals).await {
                output::note(format!("Detached. `stado status {batch}` shows how it goes on."));
                context.output.report(&json!({"batch": batch, "detached": true}), String::new)?;
                return Ok(stop.exit_code().into());
            }
            session.write(async |api| api.cancel(target).await).await?;
            output::note(format!("Cancelling {batch}."));
            cancelled_by = Some(stop);
        };

        let outcome = match status.jobs.as_slice() {
            [job] => status::outcome(job),
            _ => format!("{batch}: {}", status.counts),
        };
        let place = outputs.as_ref().map(|folder| format!("; outputs are in {}", folder.display()));
        output::note(outcome + &place.unwrap_or_default());
        let document = json!({"batch": batch, "counts": status.counts, "jobs": status.jobs, "outputs": outputs});
        context.output.report(&document, String::new)?;
        Ok(cancelled_by.map_or_else(|| exit_code(&status.jobs), Stop::exit_code).into())
    }
}

/// Without a terminal to ask on, an interrupt cancels: nobody is there to stop the bill later.
async fn wants_to_detach(stop: Stop, batch: BatchId, signals: &mut Signals) -> bool {
    let question = format!("\nCancel {batch}, or detach and leave it running? [C/d]");
    stop == Stop::Interrupt
        && tokio::select! {
            answer = output::ask(&question) => answer.is_some_and(|answer| answer.starts_with('d')),
            _ = signals.next() => false,
        }
}

/// What is left to do once every job has ended.
struct Ending<'a> {
    session: &'a Session,
    batch: BatchId,
    folder: Option<PathBuf>,
    release: bool,
}

impl Ending<'_> {
    /// Returns the jobs, and the folder that their outputs went to if they left any.
    async fn collect(&self) -> Result<(Status, Option<PathBuf>)> {
        let (session, batch) = (self.session, self.batch);
        let status = status::whole(session, Target::Batch(batch)).await?;
        let mut outputs = None;
        if status.jobs.iter().any(|job| results::outputs_of(job).is_some()) {
            let fetch = async || -> Result<_> {
                let folder = self.folder.clone().map_or_else(|| default_folder(batch), Ok)?;
                results::fetch(session, Target::Batch(batch), &status, &folder).await?;
                Ok(folder)
            };
            let advice =
                || format!("the outputs are kept; fetch them with `stado results {batch} DIR`");
            outputs = Some(fetch().await.with_context(advice)?);
        }
        if self.release {
            let is_ours = |machine: &MachineStatus| machine.batch == Some(batch);
            instances::await_release(session, is_ours).await?;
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
fn exit_code(jobs: &[JobStatus]) -> u8 {
    let code = |job: &JobStatus| job.exit_code?.try_into().ok().filter(|code| *code != 0);
    jobs.iter().find(|job| job.state != JobState::Succeeded).map_or(0, |job| code(job).unwrap_or(1))
}
