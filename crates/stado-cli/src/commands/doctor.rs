use std::process::ExitCode;

use anyhow::Result;
use stado_ops::{Check, Diagnosis, Verdict};

use crate::context::Context;
use crate::output::{self, counted};

pub async fn run(context: &Context) -> Result<ExitCode> {
    let diagnosis = match context.operator() {
        Ok(operator) => operator.diagnose(context.session()?.is_attended().await).await,
        Err(error) => Diagnosis::without_profile(&error),
    };
    context.output.report(&diagnosis, || text(&diagnosis))?;
    Ok(if diagnosis.status == Verdict::Fail { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A remedy has a line to itself, so that it can be copied whole.
fn text(Diagnosis { checks, .. }: &Diagnosis) -> String {
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or_default();
    let lines = checks.iter().map(|Check { id, status, detail, remedy }| {
        let remedy = remedy.as_ref().map(|remedy| format!("      {remedy}\n")).unwrap_or_default();
        // No vendor's words may pass for a remedy.
        let detail = detail.replace('\n', " ");
        format!("{}  {id:width$}  {detail}\n{remedy}", output::word(status))
    });
    let count = |verdict| checks.iter().filter(|check| check.status == verdict).count();
    let (failures, warnings) = (count(Verdict::Fail), count(Verdict::Warn));
    let sum = format!("{}, {}.", counted(failures, "failure"), counted(warnings, "warning"));
    format!("{}\n{sum}", String::from_iter(lines))
}
