//! Deciding whether a folder may take a batch's results. It holds one sweep and its reruns at a
//! time, so that no job's files are ever listed under another's parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use stado_client::Session;
use stado_model::{IndexRange, Lineage, Target};
use stado_protocol::{ApiError, ErrorCode, Status};

use super::folder::{self, ResultsFolder};
use super::index;
use super::record::{Entry, Files, Line, Owner, Record};
use crate::failure::refused;
use crate::jobs::read;

/// Opens `dir` for the jobs of `status`. Nothing is unpacked yet.
pub async fn open(
    session: &Session,
    dir: &Path,
    status: &Status,
    has_subfolders: bool,
) -> Result<ResultsFolder> {
    let lineage = super::batch_of(status)?.lineage;
    if let Some(Enclosing { dir: parent, number, record }) = enclosing_sweep(dir) {
        let is_own = record.owner.is_some_and(|owner| owner.lineage == lineage)
            && status.jobs.iter().all(|job| job.origin == number);
        return if is_own { Ok(ResultsFolder::new(parent, record)) } else { Err(of_a_job(dir)) };
    }
    let mut record = load(dir)?;
    let cannot_write = || format!("cannot write in {}", dir.display());
    match live_sweep(dir, &record) {
        Some(owner) if owner == lineage => return Ok(ResultsFolder::new(dir.to_owned(), record)),
        // One job's files go beside the sweep's folders, and its record stays.
        Some(_) if !has_subfolders => {
            return Ok(ResultsFolder::new(dir.to_owned(), Record::detached()));
        }
        Some(_) => {
            folder::move_sweep_aside(dir).with_context(cannot_write)?;
            record = Record::empty(dir);
        }
        None => {}
    }
    let owner = Owner { lineage, has_subfolders };
    let mut adopted = Vec::new();
    if has_subfolders {
        if let Ok(bytes) = fs::read(dir.join(index::FILE)) {
            match adopt(session, dir, &bytes, lineage).await? {
                Some(entries) => adopted = entries,
                None if index::parse(&bytes).is_some() => {
                    folder::move_sweep_aside(dir).with_context(cannot_write)?;
                    record = Record::empty(dir);
                }
                None => return Err(has_an_index(dir)),
            }
        }
        let known: BTreeSet<_> = adopted.iter().map(|entry| entry.number).collect();
        let numbers: BTreeSet<_> = status.jobs.iter().map(|job| job.origin).collect();
        check_subfolders(dir, |number| numbers.contains(&number) && !known.contains(&number))?;
    }
    let is_same_job = !has_subfolders
        && record.owner == Some(owner)
        && status.jobs.iter().all(|job| record.jobs.contains_key(&job.origin));
    if !is_same_job {
        record.delete().with_context(cannot_write)?;
        record.add(Line::Owner(owner))?;
    }
    for entry in adopted {
        record.add(Line::Job(entry))?;
    }
    Ok(ResultsFolder::new(dir.to_owned(), record))
}

/// Refuses, before its jobs are paid for, a folder that could not take a new batch.
pub fn check_free(dir: &Path, range: IndexRange) -> Result<()> {
    if enclosing_sweep(dir).is_some() {
        return Err(of_a_job(dir));
    }
    if range == IndexRange::default() || live_sweep(dir, &load(dir)?).is_some() {
        return Ok(());
    }
    match fs::read(dir.join(index::FILE)) {
        Ok(bytes) if index::parse(&bytes).is_some() => Ok(()),
        Ok(_) => Err(has_an_index(dir)),
        Err(_) => check_subfolders(dir, |number| range.indexes().contains(&number)),
    }
}

/// Whether `dir` holds results that were fetched for this batch or another of its lineage.
pub fn holds(dir: &Path, lineage: Lineage) -> bool {
    Record::load(dir).is_ok_and(|record| live_sweep(dir, &record) == Some(lineage))
}

/// A sweep's folder, seen from the folder of one of its jobs.
struct Enclosing {
    dir: PathBuf,
    number: u32,
    record: Record,
}

fn enclosing_sweep(dir: &Path) -> Option<Enclosing> {
    let dir = dir.canonicalize().or_else(|_| std::path::absolute(dir)).ok()?;
    let number = dir.file_name()?.to_str()?.parse().ok()?;
    let parent = dir.parent()?;
    let record = Record::load(parent).ok()?;
    live_sweep(parent, &record)?;
    Some(Enclosing { dir: parent.to_owned(), number, record })
}

fn load(dir: &Path) -> Result<Record> {
    Record::load(dir).with_context(|| format!("cannot read {}", dir.display()))
}

/// The sweep whose results are in `dir`. `rm -r DIR/*` leaves only the hidden record.
fn live_sweep(dir: &Path, record: &Record) -> Option<Lineage> {
    let owner = record.owner.filter(|owner| owner.has_subfolders)?;
    let has_folder =
        |entry: &Entry| entry.files.is_some() && dir.join(entry.number.to_string()).exists();
    let is_live = dir.join(index::FILE).exists() || record.jobs.values().any(has_folder);
    is_live.then_some(owner.lineage)
}

/// The entries of a folder that has an index and no record, as a copy without hidden files does.
/// None unless each row is a job of `lineage`.
async fn adopt(
    session: &Session,
    dir: &Path,
    index: &[u8],
    lineage: Lineage,
) -> Result<Option<Vec<Entry>>> {
    let Some(rows) = index::parse(index) else { return Ok(None) };
    let rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
    let batches: BTreeSet<_> = rows.keys().map(|id| id.batch).collect();
    let is_unknown = |error: &anyhow::Error| {
        error.downcast_ref::<ApiError>().is_some_and(|it| it.error_code == ErrorCode::NotFound)
    };
    let mut entries = Vec::new();
    for id in batches {
        let status = match read::started(session, Target::Batch(id)).await {
            Err(error) if is_unknown(&error) => return Ok(None),
            status => status?,
        };
        let batch = super::batch_of(&status)?;
        if batch.lineage != lineage {
            return Ok(None);
        }
        for job in status.jobs.iter().filter(|job| rows.contains_key(&job.id)) {
            if !rows[&job.id].describes(batch, job) {
                return Ok(None);
            }
            let has_files = dir.join(job.origin.to_string()).is_dir();
            let files = has_files.then(|| Files::AllExcept(BTreeSet::new()));
            entries.push(folder::entry(batch, job, files));
        }
    }
    Ok((entries.len() == rows.len()).then_some(entries))
}

/// Files that are already in a job's folder would pass for that job's.
fn check_subfolders(dir: &Path, is_wanted: impl Fn(u32) -> bool) -> Result<()> {
    for child in fs::read_dir(dir).into_iter().flatten().flatten() {
        let number = child.file_name().to_str().and_then(|name| name.parse().ok());
        let is_filled = || fs::read_dir(child.path()).is_ok_and(|mut it| it.next().is_some());
        if number.is_some_and(&is_wanted) && is_filled() {
            return Err(refused(format!(
                "{} already holds files, which would mix with those of the job with that number; \
                 name another folder, or move it",
                child.path().display()
            )));
        }
    }
    Ok(())
}

fn of_a_job(dir: &Path) -> anyhow::Error {
    refused(format!(
        "{} is the folder of another job of a sweep; name another folder",
        dir.display()
    ))
}

fn has_an_index(dir: &Path) -> anyhow::Error {
    refused(format!(
        "{} is not an index of jobs, and would be overwritten; name another folder, or move it",
        dir.join(index::FILE).display()
    ))
}
