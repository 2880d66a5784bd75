//! Chooses and creates the folder for a batch's results. A folder contains one sweep and its reruns
//! at a time, so that a job's files are never listed under another job's parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use stado_model::{IndexRange, Lineage, Target};
use stado_protocol::{ApiError, BatchStatus, ErrorCode};

use super::record::{Entry, Files, Line, Owner, Record};
use super::report::{FolderRefusal, Notice, Result, cannot};
use super::{Fetch, folder, index};
use crate::session::Session;

impl Fetch<'_> {
    /// Prepares `dir` for the jobs. Returns the folder to use, which is the parent if `dir` is one
    /// job's subfolder, and its record.
    pub(super) async fn claim(
        &self,
        dir: &Path,
        has_subfolders: bool,
    ) -> Result<(PathBuf, Record)> {
        let jobs = &self.status.jobs;
        let lineage = super::batch_of(self.status)?.lineage;
        if let Some((parent, record, number)) = enclosing_sweep(dir) {
            let is_own = record.owner.is_some_and(|owner| owner.lineage == lineage)
                && jobs.iter().all(|job| job.origin == number);
            if !is_own {
                return Err(FolderRefusal::BelongsToAnotherJob(dir.into()).into());
            }
            return Ok((parent, record));
        }
        let replace_sweep = || -> Result<Record> {
            let to = folder::move_sweep_aside(dir).map_err(cannot("write in", dir))?;
            self.notify(Notice::SweepMoved { from: dir.into(), to });
            Ok(Record::empty(dir))
        };
        let mut record = Record::load(dir).map_err(cannot("read", dir))?;
        match sweep_in(dir, &record) {
            Some(owner) if owner == lineage => return Ok((dir.into(), record)),
            // A single job's files go beside the sweep's folders, and the sweep keeps its record.
            Some(_) if !has_subfolders => return Ok((dir.into(), Record::default())),
            Some(_) => record = replace_sweep()?,
            None => {}
        }
        let owner = Owner { lineage, has_subfolders };
        let mut recovered = Vec::new();
        if has_subfolders {
            if let Some(rows) = read_index(dir)? {
                match recover_entries(self.session, dir, rows, lineage).await? {
                    Some(entries) => recovered = entries,
                    None => record = replace_sweep()?,
                }
            }
            let known: BTreeSet<_> = recovered.iter().map(|entry| entry.number).collect();
            let numbers: BTreeSet<_> = jobs.iter().map(|job| job.origin).collect();
            check_subfolders(dir, |number| numbers.contains(&number) && !known.contains(&number))?;
        }
        let is_same_job = !has_subfolders
            && record.owner == Some(owner)
            && jobs.iter().all(|job| record.jobs.contains_key(&job.origin));
        if !is_same_job {
            record.delete().map_err(cannot("write in", dir))?;
            record.add(Line::Owner(owner))?;
        }
        for entry in recovered {
            record.add(Line::Job(entry))?;
        }
        Ok((dir.into(), record))
    }
}

/// Refuses a folder that could not take a new batch, before any of its jobs is paid for.
pub fn check_free(dir: &Path, range: IndexRange) -> Result<()> {
    if enclosing_sweep(dir).is_some() {
        return Err(FolderRefusal::BelongsToAnotherJob(dir.into()).into());
    }
    if range == IndexRange::default()
        || sweep_in(dir, &Record::load(dir).map_err(cannot("read", dir))?).is_some()
        || read_index(dir)?.is_some()
    {
        return Ok(());
    }
    check_subfolders(dir, |number| range.indexes().contains(&number))
}

/// Whether `dir` contains results that were fetched for this batch or another of its lineage.
pub fn has_results_of(dir: &Path, lineage: Lineage) -> bool {
    Record::load(dir).is_ok_and(|record| sweep_in(dir, &record) == Some(lineage))
}

/// If `dir` is the folder of one job of a sweep: the sweep's folder and record, and the job's number.
fn enclosing_sweep(dir: &Path) -> Option<(PathBuf, Record, u32)> {
    let dir = dir.canonicalize().or_else(|_| std::path::absolute(dir)).ok()?;
    let number = dir.file_name()?.to_str()?.parse().ok()?;
    let parent = dir.parent()?;
    let record = Record::load(parent).ok()?;
    sweep_in(parent, &record)?;
    Some((parent.to_owned(), record, number))
}

/// None if `dir` has no index file. Any other file of that name is refused.
fn read_index(dir: &Path) -> Result<Option<Vec<index::SavedRow>>> {
    let path = dir.join(index::FILE);
    let Ok(bytes) = fs::read(&path) else { return Ok(None) };
    Ok(Some(index::parse(&bytes).ok_or(FolderRefusal::ForeignIndex(path))?))
}

/// The sweep whose results are in `dir`. `rm -r DIR/*` leaves only the hidden record.
fn sweep_in(dir: &Path, record: &Record) -> Option<Lineage> {
    let owner = record.owner.filter(|owner| owner.has_subfolders)?;
    let has_folder =
        |entry: &Entry| entry.files.is_some() && dir.join(entry.number.to_string()).exists();
    let has_results = dir.join(index::FILE).exists() || record.jobs.values().any(has_folder);
    has_results.then_some(owner.lineage)
}

/// Rebuilds the entries of a folder that has an index but no record, such as a copy made without
/// hidden files. None unless every row is a job of `lineage`.
async fn recover_entries(
    session: &Session,
    dir: &Path,
    rows: Vec<index::SavedRow>,
    lineage: Lineage,
) -> Result<Option<Vec<Entry>>> {
    let rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
    let batches: BTreeSet<_> = rows.keys().map(|id| id.batch).collect();
    let mut entries = Vec::new();
    for id in batches {
        let status = match session.started_jobs(Target::Batch(id)).await {
            Err(ApiError { error_code: ErrorCode::NotFound, .. }) => return Ok(None),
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

/// Files that are already in a job's folder would be mistaken for that job's results.
fn check_subfolders(dir: &Path, is_wanted: impl Fn(u32) -> bool) -> Result<()> {
    for child in fs::read_dir(dir).into_iter().flatten().flatten() {
        let number = child.file_name().to_str().and_then(|name| name.parse().ok());
        let has_files = || fs::read_dir(child.path()).is_ok_and(|mut it| it.next().is_some());
        if number.is_some_and(&is_wanted) && has_files() {
            return Err(FolderRefusal::SubfolderNotEmpty(child.path()).into());
        }
    }
    Ok(())
}

pub const DEFAULT_ROOT: &str = "stado-results";

/// The folders that were made for results. Dropping it removes those that are still empty.
#[derive(Default)]
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn create(dir: &Path) -> Result<Self> {
        let is_missing = |folder: &&Path| *folder != Path::new("") && !folder.exists();
        let made = Self(dir.ancestors().take_while(is_missing).map(Path::to_owned).collect());
        let is_writable = fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
        is_writable.map_err(|error| FolderRefusal::CannotCreate(dir.into(), error))?;
        Ok(made)
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// `stado-results/<batch>`. The root has a .gitignore, so that results are not sent with later
/// jobs.
pub fn default_folder(batch: &BatchStatus) -> Result<PathBuf> {
    let root = Path::new(DEFAULT_ROOT);
    let cannot_make = cannot("make", root);
    fs::create_dir_all(root).map_err(&cannot_make)?;
    let rules = root.join(".gitignore");
    if !rules.exists() {
        fs::write(rules, "*\n").map_err(&cannot_make)?;
    }
    // Batch numbers repeat across homes, so a file beside each folder records when its batch was
    // submitted.
    let stamp = batch.submitted_at.to_string();
    let mut name = batch.id.to_string();
    for number in 2_u64.. {
        let stamp_file = root.join(format!(".{name}.submitted"));
        if !root.join(&name).exists() {
            fs::write(stamp_file, &stamp).map_err(&cannot_make)?;
            break;
        }
        if fs::read_to_string(stamp_file).is_ok_and(|found| found == stamp) {
            break;
        }
        name = format!("{}-{number}", batch.id);
    }
    Ok(root.join(name))
}
