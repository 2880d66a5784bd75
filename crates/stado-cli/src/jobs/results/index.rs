//! `index.csv`: a row for each job of a sweep, beside the jobs' folders.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stado_model::JobId;
use stado_protocol::{BatchStatus, JobStatus};

pub const FILE: &str = "index.csv";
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

/// A row as it was read back, by column name.
pub struct SavedRow {
    pub id: JobId,
    cells: BTreeMap<String, String>,
}

/// The cells of a job, less the last, which names its folder.
pub fn row(batch: &BatchStatus, job: &JobStatus) -> Vec<String> {
    let before: [_; BEFORE.len()] = [job.id.to_string(), job.index.to_string()];
    let values = batch.parameters.iter().map(|name| or_empty(job.parameters.get(name)));
    let after: [_; AFTER.len() - 1] = [
        job.command.as_ref().unwrap_or(&batch.command).clone(),
        job.state.word().to_owned(),
        or_empty(job.exit_code),
        or_empty(job.reason.as_ref()),
        job.attempts.to_string(),
        or_empty(job.provider.as_ref()),
        or_empty(seconds(job).map(|seconds| format!("{seconds:.3}"))),
        or_empty(job.cost_usd),
    ];
    before.into_iter().chain(values).chain(after).collect()
}

/// Each [`row`] comes with the number of its folder, if it has one.
pub fn render<'a>(
    batch: &BatchStatus,
    rows: impl Iterator<Item = (&'a [String], Option<u32>)>,
) -> csv::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let names = batch.parameters.iter().map(|name| column_of(name));
    let before = BEFORE.map(str::to_owned).into_iter();
    csv.write_record(before.chain(names).chain(AFTER.map(str::to_owned)))?;
    for (cells, folder) in rows {
        csv.write_record(cells.iter().cloned().chain([or_empty(folder)]).map(as_data))?;
    }
    csv.into_inner().map_err(|error| error.into_error().into())
}

/// Reads an index, also as a spreadsheet saves it. None if it is some other file.
pub fn parse(bytes: &[u8]) -> Option<Vec<SavedRow>> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    [b',', b';', b'\t'].into_iter().find_map(|delimiter| {
        let mut builder = csv::ReaderBuilder::new();
        let mut reader = builder.delimiter(delimiter).flexible(true).from_reader(text.as_bytes());
        let header = reader.headers().ok()?.clone();
        let mut rows = Vec::new();
        for record in reader.records() {
            let record = record.ok()?;
            if record.iter().all(str::is_empty) {
                continue;
            }
            let cells = header.iter().zip(&record);
            let cells: BTreeMap<_, _> =
                cells.map(|(name, cell)| (name.to_owned(), cell.to_owned())).collect();
            rows.push(SavedRow { id: cells.get("id")?.parse().ok()?, cells });
        }
        (!rows.is_empty()).then_some(rows)
    })
}

impl SavedRow {
    pub fn folder(&self) -> Option<u32> {
        self.cells.get("folder")?.parse().ok()
    }

    /// Whether it has the command and the parameters of `job`. Another home has the same ids.
    pub fn describes(&self, batch: &BatchStatus, job: &JobStatus) -> bool {
        let holds = |column: &str, value: &str| {
            self.cells.get(column).is_some_and(|cell| is_same_value(cell, value))
        };
        holds("command", job.command.as_ref().unwrap_or(&batch.command))
            && job.parameters.iter().all(|(name, value)| holds(&column_of(name), value))
    }
}

/// A spreadsheet writes `1e-3` as `0.001` or `1,00E-03`, and `true` as `TRUE`.
fn is_same_value(cell: &str, value: &str) -> bool {
    let plain = |text: &str| text.trim_start_matches('\'').trim().replace('\r', "").to_lowercase();
    let number = |text: &str| plain(text).replace(',', ".").parse::<f64>().ok();
    plain(cell) == plain(value) || number(cell).is_some_and(|cell| Some(cell) == number(value))
}

fn column_of(parameter: &str) -> String {
    let is_taken = BEFORE.contains(&parameter) || AFTER.contains(&parameter);
    if is_taken { format!("grid.{parameter}") } else { parameter.to_owned() }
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
