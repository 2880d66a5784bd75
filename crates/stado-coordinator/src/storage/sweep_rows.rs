//! Reads one job's row of a sweep: its parameters and its command.

use std::io;
use std::ops::RangeInclusive;

use stado_content::table::{self, NUMBER_BYTES, PackedTable};
use stado_model::{Command, Row, Sweep, Table};
use stado_store::{Key, Objects};

pub(crate) struct JobRow {
    pub combination: u32,
    pub row: Row,
    /// The job's line of a batch file.
    pub command: Option<String>,
}

/// Stores a table of numbers, such as the picks of a rerun.
pub(crate) async fn store_numbers(objects: &Objects, numbers: &[u32]) -> io::Result<Table> {
    let PackedTable { table, bytes } = PackedTable::from_picks(numbers);
    objects.put(&Key::table(&table.object), move |to| to.write_all(&bytes)).await?;
    Ok(table)
}

pub(crate) async fn read_rows(
    objects: &Objects,
    sweep: &Sweep,
    jobs: RangeInclusive<u32>,
) -> io::Result<Vec<JobRow>> {
    let mut rows = Vec::new();
    for combination in combinations(objects, sweep, jobs).await? {
        let (row, position) = sweep.row(combination);
        let command = match &sweep.commands {
            Some(commands) => Some(command(objects, commands, position).await?),
            None => None,
        };
        rows.push(JobRow { combination, row, command });
    }
    Ok(rows)
}

/// The combination that each of the `jobs` stands for.
pub(crate) async fn combinations(
    objects: &Objects,
    sweep: &Sweep,
    jobs: RangeInclusive<u32>,
) -> io::Result<Vec<u32>> {
    match &sweep.picks {
        Some(picks) => numbers(objects, picks, jobs.start().saturating_sub(1), jobs.count()).await,
        None => Ok(jobs.collect()),
    }
}

async fn command(objects: &Objects, commands: &Table, position: u32) -> io::Result<String> {
    match *numbers(objects, commands, position, 2).await? {
        [start, end] if start < end && (end - start) as usize <= Command::MAX_BYTES => {
            let line = read(objects, commands, start.into(), (end - start) as usize).await?;
            String::from_utf8(line).map_err(|_| damaged(objects, commands))
        }
        _ => Err(damaged(objects, commands)),
    }
}

async fn numbers(
    objects: &Objects,
    from: &Table,
    first: u32,
    count: usize,
) -> io::Result<Vec<u32>> {
    let offset = u64::from(first) * NUMBER_BYTES as u64;
    Ok(table::numbers(&read(objects, from, offset, count * NUMBER_BYTES).await?))
}

async fn read(objects: &Objects, from: &Table, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let bytes = objects.read(&Key::table(&from.object), offset, length).await?;
    if bytes.len() == length { Ok(bytes) } else { Err(damaged(objects, from)) }
}

fn damaged(objects: &Objects, table: &Table) -> io::Error {
    let location = objects.location(&Key::table(&table.object));
    io::Error::other(format!("{location} is missing or damaged; submit the jobs again"))
}
