//! `index.csv`: a row for each job of a sweep, beside the jobs' folders.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use stado_api::{JobStatus, Status};

const BEFORE: [&str; 2] = ["id", "index"];
const AFTER: [&str; 9] = [
    "command",
    "state",
    "exit_code",
    "reason",
    "attempts",
    "provider",
    "seconds",
    "cost_usd",
    "folder",
];

/// `folder_of` names the folder that a job's outputs went to, if it left any.
pub fn write(
    status: &Status,
    dir: &Path,
    folder_of: impl Fn(&JobStatus) -> Option<String>,
) -> Result<PathBuf> {
    let path = dir.join("index.csv");
    let batch = status.batches.first().context("the coordinator left out the batch")?;
    let write = || -> csv::Result<()> {
        let mut csv = csv::Writer::from_path(&path)?;
        let names = batch.parameters.iter().map(|name| {
            let is_taken = BEFORE.iter().chain(&AFTER).any(|column| column == name);
            if is_taken { format!("grid.{name}") } else { name.clone() }
        });
        let (before, after) = (BEFORE.map(str::to_owned), AFTER.map(str::to_owned));
        csv.write_record(before.into_iter().chain(names).chain(after))?;
        for job in &status.jobs {
            let before: [_; BEFORE.len()] = [job.id.to_string(), job.index.to_string()];
            let values = batch.parameters.iter().map(|name| or_empty(job.parameters.get(name)));
            let after: [_; AFTER.len()] = [
                job.command.as_ref().unwrap_or(&batch.command).clone(),
                job.state.word().to_owned(),
                or_empty(job.exit_code),
                or_empty(job.reason.as_ref()),
                job.attempts.to_string(),
                or_empty(job.provider.as_ref()),
                or_empty(seconds(job).map(|seconds| format!("{seconds:.3}"))),
                or_empty(job.cost_usd),
                or_empty(folder_of(job)),
            ];
            csv.write_record(before.into_iter().chain(values).chain(after).map(as_data))?;
        }
        Ok(csv.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Of all its attempts, as its cost is.
fn seconds(job: &JobStatus) -> Option<f64> {
    let times = job.history.iter().map(|attempt| {
        let end = attempt.ended_at.unwrap_or_else(Timestamp::now);
        end.duration_since(attempt.started_at).as_secs_f64().max(0.0)
    });
    times.reduce(|sum, time| sum + time)
}

/// An apostrophe keeps a spreadsheet from taking the cell for a formula.
fn as_data(cell: String) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    if (is_formula && !is_number) || cell.starts_with(['\t', '\r']) {
        format!("'{cell}")
    } else {
        cell
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_formula_is_marked_as_text_and_a_number_is_not() {
        for cell in ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t1", "-inf", "--amp"] {
            assert_eq!(super::as_data(cell.to_owned()), format!("'{cell}"));
        }
        for cell in ["-1", "+2.5", "1e-3", "-1E+3", "a=b", ""] {
            assert_eq!(super::as_data(cell.to_owned()), cell);
        }
    }
}
