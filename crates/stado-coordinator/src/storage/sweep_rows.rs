//! Each job's own part of a sweep, read when it is wanted.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use stado_content::table::{self, NUMBER_BYTES};
use stado_model::{Command, JobId, JobSpec, Row, Sweep, Table};
use stado_store::{Key, Objects};

pub(crate) struct Part {
    pub combination: u32,
    pub row: Row,
    /// Its line of a batch file.
    pub command: Option<String>,
}

/// Leaves in `spec` only what is `job`'s own, which is all that its machine is told.
pub(crate) async fn narrow(
    objects: &Objects,
    job: JobId,
    spec: &mut Arc<JobSpec>,
) -> io::Result<()> {
    if spec.sweep.is_empty() {
        return Ok(());
    }
    let parts = parts(objects, &spec.sweep, job.index..=job.index).await?;
    let spec = Arc::make_mut(spec);
    spec.sweep = Sweep::default();
    for Part { row, command, .. } in parts {
        spec.row = Some(row);
        if let Some(line) = command {
            spec.command = Command::Shell(line);
        }
    }
    Ok(())
}

/// One for each of the `jobs`.
pub(crate) async fn parts(
    objects: &Objects,
    sweep: &Sweep,
    jobs: RangeInclusive<u32>,
) -> io::Result<Vec<Part>> {
    let mut parts = Vec::new();
    for combination in combinations(objects, sweep, jobs).await? {
        let (row, place) = sweep.row(combination);
        let command = match &sweep.commands {
            Some(commands) => Some(command(objects, commands, place).await?),
            None => None,
        };
        parts.push(Part { combination, row, command });
    }
    Ok(parts)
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

async fn command(objects: &Objects, commands: &Table, place: u32) -> io::Result<String> {
    let line = match *numbers(objects, commands, place, 2).await? {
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
    let place = objects.location(&Key::table(&table.object));
    io::Error::other(format!("{place} is missing or damaged; submit the jobs anew"))
}
