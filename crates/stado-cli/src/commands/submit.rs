//! `stado submit`: queues a job or a sweep, and returns.

use anyhow::Result;
use stado_client::Session;
use stado_options::{JobOptions, job_file};
use stado_protocol::{SubmitRequest, Submitted};

use crate::context::Context;
use crate::failure::refused;
use crate::jobs::unattended;
use crate::output;
use crate::submission::{dry_run, request};

pub async fn run(mut options: JobOptions, context: &Context) -> Result<()> {
    job_file::apply(&mut options, None).map_err(refused)?.iter().for_each(output::warn);
    let session = context.session()?;
    let dry_run = options.dry_run;
    let request = request::prepare(options, context, &session, None).await?;
    if dry_run {
        return dry_run::report(context, &session, &request).await;
    }
    let submitted = send(&session, &request).await?;
    report(context, &submitted)?;
    unattended::warn_of_sleep(context, &session, submitted.batch).await;
    Ok(())
}

pub fn report(context: &Context, submitted: &Submitted) -> Result<()> {
    let Submitted { batch, jobs, .. } = *submitted;
    let follow = if jobs > 1 { format!("wait {batch}") } else { format!("logs {batch} --follow") };
    let jobs = output::counted(jobs as usize, "job");
    output::note(format!("Queued {jobs}. Follow with `stado {follow}`."));
    context.output.report(submitted, || batch.to_string())
}

pub async fn send(session: &Session, request: &SubmitRequest) -> Result<Submitted> {
    let submitted = session.write(async |api| api.submit(request).await).await?;
    submitted.warnings.iter().for_each(output::warn);
    Ok(submitted)
}
