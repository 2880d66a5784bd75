//! Printing and formatting. Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use stado_core::{Money, format_duration};

/// Prints a command's one result: `document` under `--json`, else what `text` returns.
pub fn report(json: bool, document: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(document)? } else { escape_lines(&text()) };
    if text.is_empty() { Ok(()) } else { print(&format!("{text}\n")) }
}

/// Writes to standard output. A closed pipe, as after `head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Joins the parts, or returns None if there are none.
pub fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> Option<String> {
    parts.into_iter().reduce(|all, part| all + separator + &part)
}

/// Cuts `text` after `max` characters, and marks the cut.
pub fn truncate(text: &str, max: usize) -> String {
    text.char_indices().nth(max).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// The name that a unit variant has in JSON.
pub fn variant_name(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| "unknown".to_owned(), |value| value.to_string())
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Rounds down to whole seconds, but shows milliseconds under one second.
pub fn time(time: Duration) -> String {
    format_duration(if time.as_secs() == 0 { time } else { Duration::from_secs(time.as_secs()) })
}

pub fn time_between(start: Timestamp, end: Timestamp) -> String {
    time(end.duration_since(start).try_into().unwrap_or_default())
}

pub fn dollars(amount: impl Into<Option<f64>>) -> String {
    or_dash(amount.into().map(|amount| Money::micros((amount * 1e6).round() as u64)))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes a line to standard error. If that fails, there is nowhere to report it.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_lines(&message.to_string()));
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Aligned columns, with one line for each row whatever the cells contain.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_with_optional(header, &[], rows)
}

/// A [`table`] without those of the `optional` columns that are empty in every row.
pub fn table_with_optional<const N: usize>(
    header: [&str; N],
    optional: &[&str],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter(rows);
    let is_shown = |column: &usize| {
        !optional.contains(&header[*column]) || rows.iter().any(|row| !row[*column].is_empty())
    };
    let columns: Vec<_> = (0..N).filter(is_shown).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| header[*column]));
    table.add_rows(rows.iter().map(|row| columns.iter().map(|column| escape(&row[*column]))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Text from a file, a vendor or a job must not be able to control the terminal.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

pub fn escape_lines(text: &str) -> String {
    text.split('\n').map(escape).collect::<Vec<_>>().join("\n")
}
