//! `stado submit`: queues a job or a sweep, and returns.

use anyhow::Result;
use stado_options::{JobOptions, job_file};

use crate::context::Context;
use crate::failure::refused;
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
    let submitted = request::send(&session, &request).await?;
    request::report(context, &session, &submitted).await
}
