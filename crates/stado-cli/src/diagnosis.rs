//! Runs and prints the checks of `doctor`, with which `setup` also ends.

use std::time::Duration;

use anyhow::Result;
use stado_client::routes;
use stado_protocol::{Check, Diagnosis, ProviderQuery, Verdict};

use crate::context::Context;
use crate::output::{self, counted};

/// Returns the exit code.
pub async fn run(context: &Context, provider: Option<String>) -> Result<u8> {
    let diagnosis = match context.home() {
        Err(error) if !context.is_remote() => stado_ops::diagnose_profile_error(&error),
        _ => context.session()?.call(routes::DOCTOR, &ProviderQuery { provider }).await?,
    };
    context.report(&diagnosis, || text(&diagnosis))?;
    Ok(exit_code(&diagnosis))
}

pub fn exit_code(diagnosis: &Diagnosis) -> u8 {
    (diagnosis.status == Verdict::Fail).into()
}

/// Each remedy is on its own line, so that it can be copied.
pub fn text(Diagnosis { checks, .. }: &Diagnosis) -> String {
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or_default();
    let lines = checks.iter().map(|Check { id, status, detail, remedy, seconds }| {
        let remedy = remedy.as_ref().map(|remedy| format!("      {remedy}\n")).unwrap_or_default();
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let time = time.map(|time| format!("[{}] ", output::time(time)));
        // A line break in a vendor's message could make the rest look like a remedy.
        let detail = time.unwrap_or_default() + &detail.replace('\n', " ");
        format!("{}  {id:width$}  {detail}\n{remedy}", output::variant_name(status))
    });
    let count = |verdict| checks.iter().filter(|check| check.status == verdict).count();
    let failures = counted(count(Verdict::Fail), "failure");
    let warnings = counted(count(Verdict::Warn), "warning");
    format!("{}\n{failures}, {warnings}.", String::from_iter(lines))
}
