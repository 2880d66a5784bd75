//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Debug, Clone, Copy)]
pub struct Output {
    /// `--json`.
    pub json: bool,
}

impl Output {
    /// Prints a command's one result: `document` under `--json`, else what `text` returns.
    pub fn report(self, document: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text =
            if self.json { serde_json::to_string_pretty(document)? } else { escape_lines(&text()) };
        if text.is_empty() { Ok(()) } else { print(&format!("{text}\n")) }
    }
}

/// Writes to standard output. A reader that has gone, as `head` does, is not an error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_lines(&message.to_string()));
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Aligned columns, one line a row whatever the cells hold.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Text from a file, a vendor or a job must not be able to drive the terminal.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

fn escape_lines(text: &str) -> String {
    text.split('\n').map(escape).collect::<Vec<_>>().join("\n")
}
