mod custody;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;
use stado_client::Session;
use stado_model::{BatchId, JobState, Target};
use stado_options::{JobOptions, RunOptions, job_file};
use stado_protocol::{JobStatus, Status};
use tokio::io::AsyncWrite;

use self::custody::Custody;
use super::{submit, wait};
use crate::context::Context;
use crate::failure::refused;
use crate::jobs::follow::Follower;
use crate::jobs::results::{self, Content, Fetch, NewFolders};
use crate::jobs::steps::{self, Steps};
use crate::jobs::{describe, failed, notes, read};
use crate::output;
use crate::signals::{Signals, Stop};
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
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self { mut options, mut job } = self;
        job_file::apply(&mut job, Some(&mut options))
            .map_err(refused)?
            .iter()
            .for_each(output::warn);
        let session = context.session()?;
        let dry_run = job.dry_run;
        let mut request =
            request::prepare(job, context, &session, options.output.as_deref()).await?;
        if dry_run {
            return dry_run::report(context, &session, &request).await.map(|()| ExitCode::SUCCESS);
        }
        request.spec.release_when_idle = options.rm;
        // Now, and not once the job has been paid for.
        let mut new_folders = None;
        if let Some(dir) = &options.output {
            results::check_free(dir, request.range)?;
            new_folders = Some(NewFolders::make(dir)?);
        }
        // Before the submit, so that no signal finds a job queued and nobody to cancel it.
        let mut signals = Signals::catch()?;
        let batch = submit::send(&session, &request).await?.batch;
        if let Some(folders) = new_folders {
            folders.keep();
        }
        let target = Target::Batch(batch);

        let sink: Box<dyn AsyncWrite + Unpin> = if context.output.json {
            Box::new(tokio::io::stderr())
        } else {
            Box::new(tokio::io::stdout())
        };
        let mut follower = Follower::for_run(&session, target, sink);
        follower.is_log_elsewhere =
            !context.output.json && !io::stdout().is_terminal() && io::stderr().is_terminal();
        let mut custody = Custody::new(context, &session, batch, options.rm);
        let goes_on =
            || format!("cannot follow {batch}, which goes on until `stado cancel {batch}`");
        loop {
            let stop = tokio::select! {
                ended = follower.follow() => break ended.with_context(goes_on)?,
                stop = custody.next_stop(&mut signals) => stop,
            };
            follower.clear_progress();
            if let Some(code) = custody.obey(stop, &mut signals, |line| follower.note(line)).await?
            {
                return Ok(code);
            }
        }
        let collect = collect(&session, batch, options.output.as_deref());
        let (status, outputs) = match custody.release_during(collect, &mut signals).await? {
            Ok(collected) => collected,
            Err(stop) => {
                follower.note(format!(
                    "Interrupted; {batch} has ended, and `stado results {batch}` fetches all of its \
                     results."
                ));
                context.output.report(&json!({"batch": batch, "detached": true}), String::new)?;
                return Ok(stop.exit_code().into());
            }
        };

        let notes = notes::read(&session, target, None).await;
        let largest = notes::largest(&notes).filter(|_| !follower.monitor.has_shown_a_transfer());
        let failures = failed::report(&session, target, &status).await?;
        // A single job's last lines are just above, unless its log was sent elsewhere.
        let last_lines =
            failures.text.filter(|_| status.counts.total() > 1 || follower.is_log_elsewhere);
        let time = follower.steps.as_ref().map(Steps::elapsed).unwrap_or_default();
        let cost = steps::cost_of(&session, target).await;
        let closing = [
            last_lines,
            largest,
            notes::text(target, &notes),
            failed::kept(&status),
            Some(last_line(batch, &status, &time, &cost, outputs.as_deref())),
            failures.hint,
        ];
        for text in closing.into_iter().flatten() {
            follower.note(text);
        }
        wait::check_queue_timeout(&status)?;
        let outputs = outputs.as_deref().map(Path::to_string_lossy);
        let mut document = json!({"batch": batch, "counts": status.counts, "jobs": status.jobs, "outputs": outputs});
        notes::add_to(&mut document, &notes);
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

/// Returns the jobs, and the folder that their results went to if they left any or are a sweep.
async fn collect(
    session: &Session,
    batch: BatchId,
    dir: Option<&Path>,
) -> Result<(Status, Option<PathBuf>)> {
    let target = Target::Batch(batch);
    let status = read::started(session, target).await?;
    let fetch = Fetch { session, target, status: &status, content: Content::Results, limit: None };
    if !fetch.has_anything()? {
        return Ok((status, None));
    }
    let advice =
        || format!("cannot fetch the outputs, which are kept for `stado results {batch} DIR`");
    let fetched = fetch.save_in(dir).await.with_context(advice)?;
    Ok((status, Some(fetched.dir)))
}

/// That of the first job that did not succeed.
fn exit_code(Status { counts, jobs, .. }: &Status) -> u8 {
    if counts.succeeded == counts.total() {
        return 0;
    }
    let code = |job: &JobStatus| job.exit_code?.try_into().ok().filter(|code| *code != 0);
    jobs.iter().find(|job| job.state != JobState::Succeeded).and_then(code).unwrap_or(1)
}
