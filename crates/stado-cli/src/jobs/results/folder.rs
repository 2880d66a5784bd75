//! A folder that takes the results of a batch and of its reruns, with one run of each job in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use stado_core::text::sha256_hex;
use stado_model::{JobId, JobState};
use stado_protocol::{BatchStatus, JobStatus};

use super::index;
use super::record::{self, Entry, Files, Line, Record};
use crate::output;

/// Where the files of a job go when its rerun takes their place.
const REPLACED: &str = ".stado-replaced";
/// One job's results can go to a folder as large as a home, which is not worth listing.
const MAX_LISTED_AROUND_ONE_JOB: usize = 20_000;

pub struct ResultsFolder {
    pub dir: PathBuf,
    record: Record,
    /// The jobs whose files were moved out of the way.
    replaced: Vec<JobId>,
}

/// A job's folder that is ready for its files.
pub struct Slot {
    pub path: PathBuf,
    /// The files in it that are not the job's. None if the job's files are not recorded.
    others: Option<BTreeSet<String>>,
}

pub fn entry(batch: &BatchStatus, job: &JobStatus, files: Option<Files>) -> Entry {
    let has_results = files.is_some() || has_run(job);
    Entry { number: job.origin, id: job.id, has_results, row: index::row(batch, job), files }
}

pub fn has_run(job: &JobStatus) -> bool {
    job.state.is_final() && !job.history.is_empty()
}

impl ResultsFolder {
    pub(super) fn new(dir: PathBuf, record: Record) -> Self {
        Self { dir, record, replaced: Vec::new() }
    }

    pub fn has_subfolders(&self) -> bool {
        self.record.owner.is_some_and(|owner| owner.has_subfolders)
    }

    /// The other run of the same job that keeps its place here. A later run wins, unless it has no
    /// results yet.
    pub fn kept_instead_of(&self, job: &JobStatus, has_files: bool) -> Option<JobId> {
        let held = self.record.jobs.get(&job.origin).filter(|held| held.id != job.id)?;
        let was_deleted = held.files.is_some() && !self.path_of(job).exists();
        let held_rank = (held.has_results && !was_deleted, held.id.batch);
        (held_rank > (has_files || has_run(job), job.id.batch)).then_some(held.id)
    }

    /// Lists a job that has no files to fetch.
    pub fn add_row(&mut self, batch: &BatchStatus, job: &JobStatus) -> Result<()> {
        let files = self.make_way(job)?;
        if self.is_recorded(job) {
            self.record.add(Line::Job(entry(batch, job, files)))?;
        }
        Ok(())
    }

    pub fn begin(&mut self, batch: &BatchStatus, job: &JobStatus) -> Result<Slot> {
        let own = self.make_way(job)?;
        let path = self.path_of(job);
        let limit = if self.has_subfolders() { usize::MAX } else { MAX_LISTED_AROUND_ONE_JOB };
        let present = if self.is_recorded(job) { list(&path, limit) } else { None };
        let is_other = |name: &String| !own.as_ref().is_some_and(|own| own.contains(name));
        let others: Option<BTreeSet<_>> =
            present.map(|present| present.into_keys().filter(is_other).collect());
        if let Some(others) = others.clone().filter(|_| self.has_subfolders()) {
            self.record.add(Line::Job(entry(batch, job, Some(Files::AllExcept(others)))))?;
            self.save()?;
        }
        Ok(Slot { path, others })
    }

    pub fn end(&mut self, batch: &BatchStatus, job: &JobStatus, slot: Slot) -> Result<()> {
        let Some(others) = slot.others else { return Ok(()) };
        let present = list(&slot.path, usize::MAX).unwrap_or_default();
        let own = present.into_keys().filter(|name| !others.contains(name)).collect();
        self.record.add(Line::Job(entry(batch, job, Some(Files::Only(own)))))?;
        self.save()
    }

    /// Returns the path of the index, where there is one.
    pub fn close(mut self, batch: &BatchStatus) -> Result<Option<PathBuf>> {
        if let [first, rest @ ..] = &self.replaced[..] {
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            let place = self.dir.join(REPLACED);
            output::note(format!(
                "Moved the earlier files of {first}{more} to {}.",
                place.display()
            ));
        }
        if !self.has_subfolders() {
            if self.record.jobs.values().any(|entry| entry.files.is_some())
                || !self.replaced.is_empty()
            {
                self.save()?;
            }
            return Ok(None);
        }
        let path = self.dir.join(index::FILE);
        self.write_index(batch, &path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Some(path))
    }

    fn write_index(&mut self, batch: &BatchStatus, path: &Path) -> Result<()> {
        self.record.save()?;
        // Another fetch into this folder may have added rows meanwhile.
        let mut record = Record::load(&self.dir)?;
        let rows = record.jobs.values();
        let rows = rows.map(|entry| (&entry.row[..], entry.files.as_ref().map(|_| entry.number)));
        let bytes = index::render(batch, rows)?;
        record.add(Line::Index(sha256_hex(&bytes)))?;
        record.save()?;

        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.dir)?;
        draft.write_all(&bytes)?;
        if fs::read(path).is_ok_and(|found| !record.indexes.contains(&sha256_hex(&found))) {
            let copy = free_name(|suffix| self.dir.join(format!("index.old{suffix}.csv")));
            fs::rename(path, &copy)?;
            let (path, copy) = (path.display(), copy.display());
            output::note(format!("{path} may hold edits of yours, so it is kept as {copy}."));
        }
        draft.persist(path)?;
        Ok(())
    }

    /// One job's folder gets a record only if a rerun is likely to follow.
    fn is_recorded(&self, job: &JobStatus) -> bool {
        self.has_subfolders()
            || !self.record.jobs.is_empty()
            || matches!(job.state, JobState::Failed | JobState::Cancelled)
    }

    fn path_of(&self, job: &JobStatus) -> PathBuf {
        if self.has_subfolders() { self.dir.join(job.origin.to_string()) } else { self.dir.clone() }
    }

    /// Moves the files of another run of `job` aside. Returns those that `job` itself has here.
    fn make_way(&mut self, job: &JobStatus) -> Result<Option<Files>> {
        let Some(Entry { id, files: Some(files), .. }) = self.record.jobs.get(&job.origin) else {
            return Ok(None);
        };
        if *id == job.id {
            return Ok(Some(files.clone()));
        }
        let (id, from) = (*id, self.path_of(job));
        let mut stale = list(&from, usize::MAX).unwrap_or_default();
        stale.retain(|name, _| files.contains(name));
        if !stale.is_empty() {
            self.move_aside(id, &from, stale.into_values()).with_context(|| {
                format!("cannot move the files of {id} out of {}", from.display())
            })?;
            self.replaced.push(id);
        }
        Ok(None)
    }

    fn move_aside(
        &self,
        id: JobId,
        from: &Path,
        names: impl Iterator<Item = PathBuf>,
    ) -> io::Result<()> {
        let to = place_aside(&self.dir, &id.to_string())?;
        for name in names {
            let (source, target) = (from.join(&name), to.join(&name));
            fs::create_dir_all(target.parent().unwrap_or(&to))?;
            fs::rename(&source, target)?;
            // This removes only the folders that are now empty.
            for folder in source.ancestors().skip(1).take_while(|folder| *folder != self.dir) {
                if fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.record.save().with_context(|| format!("cannot write in {}", self.dir.display()))
    }
}

/// Makes way for another sweep. The index moves last, so that an interrupted move is done again.
pub(super) fn move_sweep_aside(dir: &Path) -> io::Result<()> {
    let to = place_aside(dir, "sweep")?;
    fs::create_dir(&to)?;
    // Only the sweep's own folders move: the user may keep others here.
    let record = Record::load(dir)?;
    let recorded = record.jobs.values().filter(|entry| entry.files.is_some());
    let rows = index::parse(&fs::read(dir.join(index::FILE)).unwrap_or_default());
    let listed = rows.into_iter().flatten().filter_map(|row| row.folder());
    let numbers: BTreeSet<_> = recorded.map(|entry| entry.number).chain(listed).collect();
    let mut names: Vec<_> = numbers.iter().map(u32::to_string).collect();
    names.extend([record::FILE, index::FILE].map(str::to_owned));
    for name in names.iter().filter(|name| dir.join(name).exists()) {
        fs::rename(dir.join(name), to.join(name))?;
    }
    output::note(format!("Moved the sweep that was in {} to {}.", dir.display(), to.display()));
    Ok(())
}

pub(super) fn place_aside(dir: &Path, name: &str) -> io::Result<PathBuf> {
    let root = dir.join(REPLACED);
    fs::create_dir_all(&root)?;
    fs::write(root.join(".gitignore"), "*\n")?;
    Ok(free_name(|suffix| root.join(format!("{name}{suffix}"))))
}

fn free_name(with_suffix: impl Fn(&str) -> PathBuf) -> PathBuf {
    let mut path = with_suffix("");
    let mut number = 1;
    while path.symlink_metadata().is_ok() {
        number += 1;
        path = with_suffix(&format!("-{number}"));
    }
    path
}

/// The files below `dir`, by their names as a record writes them. No link is followed. None if
/// there are more than `limit` files and folders.
pub(super) fn list(dir: &Path, mut limit: usize) -> Option<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for child in fs::read_dir(dir.join(&folder)).into_iter().flatten().flatten() {
            limit = limit.checked_sub(1)?;
            let name = folder.join(child.file_name());
            if name == Path::new(REPLACED) || name == Path::new(record::FILE) {
                continue;
            }
            if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(name);
            } else {
                files.insert(name.as_os_str().as_encoded_bytes().escape_ascii().to_string(), name);
            }
        }
    }
    Some(files)
}
