use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use stado_content::{DEFAULT_MAX_WORKDIR, MAX_WORKDIR};
use stado_core::{Money, Size, parse_duration};
use stado_model::{Change, JobSpec, JobState, Target, WorkdirSource};
use stado_protocol::{BatchStatus, NewWorkdir, Overrides, Page, RerunRequest, Status};

use super::{submit, update};
use crate::context::Context;
use crate::jobs::{results, unattended};
use crate::output;
use crate::submission::data;
use crate::submission::resources;
use stado_options::ResourceOptions;

/// How many jobs are looked at for a checkpoint that is about to go unused.
const JOBS_TO_CHECK: u32 = 100;

#[derive(Args)]
#[command(mut_arg("cpus", |cpus| cpus.help("Processor cores")))]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
    /// Only the jobs that failed or were cancelled
    #[arg(long)]
    failed: bool,
    /// Start each job from its last checkpoint
    #[arg(long)]
    resume: bool,
    /// Send this folder, in place of the copy that was first sent
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The most that the working folder may hold, in place of 1 GB
    #[arg(long, value_name = "SIZE", requires = "workdir")]
    max_workdir: Option<Size>,
    #[command(flatten)]
    need: ResourceOptions,
    /// Also leave behind the files that match this .gitignore pattern; repeat for more
    #[arg(long, value_name = "PATTERN", value_parser = update::pattern)]
    discard: Vec<String>,
    /// Cancel the queued jobs once none has been running for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    queue_timeout: Option<Duration>,
    /// Stop a job that has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stall_timeout: Option<Duration>,
    /// Keep a failed job's folders and machine for `stado ssh` this long, up to 24h; it is billed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_on_failure: Option<Duration>,
    /// The new batch's budget, in place of one as large as the old batch's
    #[arg(long, value_name = "DOLLARS|none", value_parser = update::budget)]
    budget: Option<Change<Money>>,
    /// A batch with a higher one is served first
    #[arg(long, value_name = "N", value_parser = stado_options::values::priority, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Run at most this many jobs at once
    #[arg(long, value_name = "N|none", value_parser = update::job_count)]
    parallel: Option<Change<u32>>,
    /// Cancel the queued jobs once this many have failed
    #[arg(long, value_name = "N|none", value_parser = update::job_count)]
    max_failures: Option<Change<u32>>,
    /// Run a job that fails up to this many more times
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(0..=i64::from(JobSpec::MAX_RETRIES)))]
    retries: Option<u32>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (session, id) = (context.session()?, self.id);
        // A mistyped id needs no coordinator to refuse it.
        let page = Page { from: 0, limit: JOBS_TO_CHECK };
        let status = session.read(async |api| api.status(Some(id), page).await).await?;
        let source = source_without_results(results::batch_of(&status)?);
        let mut request = RerunRequest {
            request_key: stado_protocol::random_key()?,
            target: id,
            failed: self.failed,
            resume: self.resume,
            workdir: None,
            budget: self.budget.unwrap_or_default(),
            overrides: Overrides {
                discard: self.discard,
                queue_timeout: self.queue_timeout,
                stall_timeout: self.stall_timeout,
                keep_on_failure: self.keep_on_failure,
                priority: self.priority,
                parallel: self.parallel.unwrap_or_default(),
                max_failures: self.max_failures.unwrap_or_default(),
                retries: self.retries,
                ..resources::to_overrides(self.need, context)?
            },
            profile: context.client_profile()?,
        };
        let mut changed = None;
        if let Some(folder) = &self.workdir {
            let limit = self.max_workdir.unwrap_or(DEFAULT_MAX_WORKDIR).min(MAX_WORKDIR);
            let (bundle, source) =
                data::send_workdir(context, &session, folder, limit, source.as_ref()).await?;
            request.workdir = Some(NewWorkdir { bundle, source });
        } else if let Some(source) = source
            && data::has_changed(&source).await
        {
            changed = Some(source.path);
        }

        let submitted = session.write(async |api| api.rerun(&request).await).await?;
        submitted.warnings.iter().for_each(output::warn);
        if let Some(folder) = changed {
            output::warn(format!(
                "{} has changed since {id} was submitted, and {new} runs the old copy; for the new \
                 one, run `stado cancel {new}` and rerun with `--workdir {}`",
                folder.display(),
                as_typed(&folder),
                new = submitted.batch,
            ));
        }
        if !self.resume && has_unused_checkpoint(&status) {
            output::note(format!(
                "{} starts from the beginning; `rerun --resume` starts from the last checkpoints.",
                submitted.batch
            ));
        }
        submit::report(context, &submitted)?;
        unattended::warn_of_sleep(context, &session, submitted.batch).await;
        Ok(())
    }
}

/// Results that were fetched into the working folder are no change to it, and are not sent.
fn source_without_results(batch: &BatchStatus) -> Option<WorkdirSource> {
    let mut source = batch.source.clone()?;
    let children = fs::read_dir(&source.path).into_iter().flatten().flatten();
    let fetched = children.map(|child| child.path()).filter(|it| results::holds(it, batch.lineage));
    source.excluded.extend(fetched);
    Some(source)
}

fn has_unused_checkpoint(status: &Status) -> bool {
    status.jobs.iter().any(|job| job.checkpoint.is_some() && job.state != JobState::Succeeded)
}

fn as_typed(folder: &Path) -> String {
    let is_current = std::env::current_dir().is_ok_and(|current| current == folder);
    if is_current { ".".to_owned() } else { folder.display().to_string() }
}
