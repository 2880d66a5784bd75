//! A folder that contains the results of a batch and its reruns, with one run of each job.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use stado_core::text::sha256_hex;
use stado_model::{JobId, JobState};
use stado_protocol::{BatchStatus, JobStatus};

use super::record::{self, Entry, Files, Line, Record};
use super::report::{FetchError, Notice, Result, cannot};
use super::{Fetch, index};

/// Where the files of a job go when its rerun takes their place.
const REPLACED_FOLDER: &str = ".stado-replaced";
/// A single job's results can go to a huge folder, such as a home, which is too slow to list.
const MAX_LISTED_ENTRIES: usize = 20_000;

pub struct ResultsFolder<'a> {
    pub dir: PathBuf,
    pub record: Record,
    pub batch: &'a BatchStatus,
    pub fetch: &'a Fetch<'a>,
    /// The jobs whose files were moved aside.
    pub replaced: Vec<JobId>,
}

/// A job's folder that is ready for its files.
pub struct JobFolder {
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

impl ResultsFolder<'_> {
    fn has_subfolders(&self) -> bool {
        self.record.owner.is_some_and(|owner| owner.has_subfolders)
    }

    /// Another run of the same job whose results stay in the folder. The later run is preferred,
    /// unless it has no results yet.
    pub fn preferred_run(&self, job: &JobStatus, has_files: bool) -> Option<JobId> {
        let existing =
            self.record.jobs.get(&job.origin).filter(|existing| existing.id != job.id)?;
        let was_deleted = existing.files.is_some() && !self.path_of(job).exists();
        let existing_rank = (existing.has_results && !was_deleted, existing.id.batch);
        (existing_rank > (has_files || has_run(job), job.id.batch)).then_some(existing.id)
    }

    /// Lists a job that has no files to fetch.
    pub fn add_row(&mut self, job: &JobStatus) -> Result<()> {
        let files = self.move_other_run_aside(job)?;
        if self.is_recorded(job) {
            self.record.add(Line::Job(entry(self.batch, job, files)))?;
        }
        Ok(())
    }

    pub fn begin(&mut self, job: &JobStatus) -> Result<JobFolder> {
        let own = self.move_other_run_aside(job)?;
        let path = self.path_of(job);
        let limit = if self.has_subfolders() { usize::MAX } else { MAX_LISTED_ENTRIES };
        let present = if self.is_recorded(job) { list_files(&path, limit) } else { None };
        let is_other = |name: &String| !own.as_ref().is_some_and(|own| own.contains(name));
        let others: Option<BTreeSet<_>> =
            present.map(|present| present.into_keys().filter(is_other).collect());
        if let Some(others) = others.clone().filter(|_| self.has_subfolders()) {
            self.record.add(Line::Job(entry(self.batch, job, Some(Files::AllExcept(others)))))?;
            self.save()?;
        }
        Ok(JobFolder { path, others })
    }

    pub fn end(&mut self, job: &JobStatus, job_folder: JobFolder) -> Result<()> {
        let Some(others) = job_folder.others else { return Ok(()) };
        let present = list_files(&job_folder.path, usize::MAX).unwrap_or_default();
        let own = present.into_keys().filter(|name| !others.contains(name)).collect();
        self.record.add(Line::Job(entry(self.batch, job, Some(Files::Only(own)))))?;
        self.save()
    }

    /// Returns the path of the index, where there is one.
    pub fn close(mut self) -> Result<Option<PathBuf>> {
        if let [first, rest @ ..] = &self.replaced[..] {
            let to = self.dir.join(REPLACED_FOLDER);
            self.fetch.notify(Notice::JobsMoved { first: *first, others: rest.len(), to });
        }
        if !self.has_subfolders() {
            let has_files = self.record.jobs.values().any(|entry| entry.files.is_some());
            if has_files || !self.replaced.is_empty() {
                self.save()?;
            }
            return Ok(None);
        }
        let path = self.dir.join(index::FILE);
        self.write_index(&path).map_err(cannot("write", &path))?;
        Ok(Some(path))
    }

    fn write_index(&mut self, path: &Path) -> io::Result<()> {
        self.record.save()?;
        // Another fetch into this folder may have added rows meanwhile.
        let mut record = Record::load(&self.dir)?;
        let rows = record.jobs.values();
        let rows = rows.map(|entry| (&entry.row[..], entry.files.as_ref().map(|_| entry.number)));
        let bytes = index::render(self.batch, rows)?;
        record.add(Line::Index(sha256_hex(&bytes)))?;
        record.save()?;

        let mut temporary = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.dir)?;
        temporary.write_all(&bytes)?;
        if fs::read(path).is_ok_and(|found| !record.indexes.contains(&sha256_hex(&found))) {
            let copy = unused_path(|suffix| self.dir.join(format!("index.old{suffix}.csv")));
            fs::rename(path, &copy)?;
            self.fetch.notify(Notice::EditedIndexKept { path: path.to_owned(), copy });
        }
        temporary.persist(path)?;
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
    fn move_other_run_aside(&mut self, job: &JobStatus) -> Result<Option<Files>> {
        let Some(Entry { id, files: Some(files), .. }) = self.record.jobs.get(&job.origin) else {
            return Ok(None);
        };
        if *id == job.id {
            return Ok(Some(files.clone()));
        }
        let id = *id;
        let from = self.path_of(job);
        let mut stale = list_files(&from, usize::MAX).unwrap_or_default();
        stale.retain(|name, _| files.contains(name));
        if !stale.is_empty() {
            self.move_aside(id, &from, stale.into_values().collect())
                .map_err(|error| FetchError::MoveAside(id, from.clone(), error))?;
            self.replaced.push(id);
        }
        Ok(None)
    }

    fn move_aside(&self, id: JobId, from: &Path, names: Vec<PathBuf>) -> io::Result<()> {
        let to = new_aside_path(&self.dir, &id.to_string())?;
        for name in names {
            let source = from.join(&name);
            let target = to.join(&name);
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
        self.record.save().map_err(cannot("write in", &self.dir))
    }
}

/// Moves a sweep's results aside, and returns where they went. The index moves last, so that an
/// interrupted move is repeated.
pub(super) fn move_sweep_aside(dir: &Path) -> io::Result<PathBuf> {
    let to = new_aside_path(dir, "sweep")?;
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
    Ok(to)
}

pub(super) fn new_aside_path(dir: &Path, name: &str) -> io::Result<PathBuf> {
    let root = dir.join(REPLACED_FOLDER);
    fs::create_dir_all(&root)?;
    fs::write(root.join(".gitignore"), "*\n")?;
    Ok(unused_path(|suffix| root.join(format!("{name}{suffix}"))))
}

fn unused_path(with_suffix: impl Fn(&str) -> PathBuf) -> PathBuf {
    let mut path = with_suffix("");
    let mut number = 1;
    while path.symlink_metadata().is_ok() {
        number += 1;
        path = with_suffix(&format!("-{number}"));
    }
    path
}

/// The files below `dir`, keyed by their names in a record. Symlinks are not followed. None if there
/// are more than `limit` files and folders.
pub(super) fn list_files(dir: &Path, mut limit: usize) -> Option<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for child in fs::read_dir(dir.join(&folder)).into_iter().flatten().flatten() {
            limit = limit.checked_sub(1)?;
            let name = folder.join(child.file_name());
            if name == Path::new(REPLACED_FOLDER) || name == Path::new(record::FILE) {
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
