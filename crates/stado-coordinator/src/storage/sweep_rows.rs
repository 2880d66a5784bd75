//! Reads one job's row of a sweep: its parameters and its command.

use std::io;
use std::ops::RangeInclusive;

use stado_content::table::{self, NUMBER_BYTES};
use stado_model::{Command, JobId, Row, Sweep, Table};
use stado_protocol::link::AgentJob;
use stado_store::{Key, Objects};

pub(crate) struct JobRow {
    pub combination: u32,
    pub row: Row,
    /// The job's line of a batch file.
    pub command: Option<String>,
}

/// Gives `job` its own parameters and command, so that its machine sees no other job's.
pub(crate) async fn apply_row(
    objects: &Objects,
    sweep: &Sweep,
    id: JobId,
    job: &mut AgentJob,
) -> io::Result<()> {
    if !sweep.is_empty()
        && let Some(JobRow { row, command, .. }) =
            read_rows(objects, sweep, id.index..=id.index).await?.pop()
    {
        job.row = Some(row);
        if let Some(line) = command {
            job.command = Command::Shell(line);
        }
    }
    Ok(())
}

/// Reads the row of each of `jobs`.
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
    let line = match *numbers(objects, commands, position, 2).await? {
        [start, end] if start < end && (end - start) as usize <= Command::MAX_BYTES => {
            String::from_utf8(read(objects, commands, start.into(), (end - start) as usize).await?)
                .ok()
        }
        _ => None,
    };
    line.ok_or_else(|| damaged(objects, commands))
}

async fn numbers(objects: &Objects, of: &Table, first: u32, count: usize) -> io::Result<Vec<u32>> {
    let offset = u64::from(first) * NUMBER_BYTES as u64;
    Ok(table::numbers(&read(objects, of, offset, count * NUMBER_BYTES).await?))
}

async fn read(objects: &Objects, of: &Table, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let bytes = objects.read(&Key::table(&of.object), offset, length).await?;
    if bytes.len() == length { Ok(bytes) } else { Err(damaged(objects, of)) }
}

fn damaged(objects: &Objects, table: &Table) -> io::Error {
    let position = objects.location(&Key::table(&table.object));
    io::Error::other(format!("{position} is missing or damaged; submit the jobs again"))
}
