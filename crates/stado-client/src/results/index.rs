//! `index.csv`: a row for each job of a sweep, beside the jobs' folders.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stado_model::JobId;
use stado_protocol::{BatchStatus, JobStatus};

pub const FILE: &str = "index.csv";
const LEADING_COLUMNS: [&str; 2] = ["id", "index"];
const TRAILING_COLUMNS: [&str; 9] = [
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

/// The cells of a job, except for the last column, which names its folder.
pub fn row(batch: &BatchStatus, job: &JobStatus) -> Vec<String> {
    let before: [_; LEADING_COLUMNS.len()] = [job.id.to_string(), job.index.to_string()];
    let values = batch.parameters.iter().map(|name| or_empty(job.parameters.get(name)));
    let after: [_; TRAILING_COLUMNS.len() - 1] = [
        job.command.as_ref().unwrap_or(&batch.command).clone(),
        job.state.as_str().to_owned(),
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
    let before = LEADING_COLUMNS.map(str::to_owned).into_iter();
    csv.write_record(before.chain(names).chain(TRAILING_COLUMNS.map(str::to_owned)))?;
    for (cells, folder) in rows {
        csv.write_record(cells.iter().cloned().chain([or_empty(folder)]).map(escape_formula))?;
    }
    csv.into_inner().map_err(|error| error.into_error().into())
}

/// Parses an index, even one that a spreadsheet has saved. None if it is some other file.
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

    /// Whether the row has the command and parameters of `job`. Ids alone repeat across homes.
    pub fn describes(&self, batch: &BatchStatus, job: &JobStatus) -> bool {
        let has_value = |column: &str, value: &str| {
            self.cells.get(column).is_some_and(|cell| is_same_value(cell, value))
        };
        has_value("command", job.command.as_ref().unwrap_or(&batch.command))
            && job.parameters.iter().all(|(name, value)| has_value(&column_of(name), value))
    }
}

/// A spreadsheet writes `1e-3` as `0.001` or `1,00E-03`, and `true` as `TRUE`.
fn is_same_value(cell: &str, value: &str) -> bool {
    let plain = |text: &str| text.trim_start_matches('\'').trim().replace('\r', "").to_lowercase();
    let number = |text: &str| plain(text).replace(',', ".").parse::<f64>().ok();
    plain(cell) == plain(value) || number(cell).is_some_and(|cell| Some(cell) == number(value))
}

fn column_of(parameter: &str) -> String {
    let is_taken = LEADING_COLUMNS.contains(&parameter) || TRAILING_COLUMNS.contains(&parameter);
    if is_taken { format!("grid.{parameter}") } else { parameter.to_owned() }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The running time of all the job's attempts, to match its cost.
fn seconds(job: &JobStatus) -> Option<f64> {
    let times = job.history.iter().map(|attempt| {
        let end = attempt.ended_at.unwrap_or_else(Timestamp::now);
        end.duration_since(attempt.started_at).as_secs_f64().max(0.0)
    });
    times.reduce(|sum, time| sum + time)
}

/// An apostrophe keeps a spreadsheet from taking the cell for a formula.
fn escape_formula(cell: String) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let needs_escape = (is_formula && !is_number) || cell.starts_with(['\t', '\r']);
    if needs_escape { format!("'{cell}") } else { cell }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_formula_is_marked_as_text_and_a_number_is_not() {
        for cell in ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t1", "-inf", "--amp"] {
            assert_eq!(super::escape_formula(cell.to_owned()), format!("'{cell}"));
        }
        for cell in ["-1", "+2.5", "1e-3", "-1E+3", "a=b", ""] {
            assert_eq!(super::escape_formula(cell.to_owned()), cell);
        }
    }
}
