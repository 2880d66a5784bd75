//! The state of a folder before a job runs in it, and what has changed since. All of it blocks.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::util::hash;

/// Of an environment's files, the smallest are copied up to this much in all, so that a job can
/// edit them in place. Those under `MIN_SHARED_BYTES`, and Python sources, are always copied.
const COPIED_ENVIRONMENT_BYTES: u64 = 64 << 20;
const MIN_SHARED_BYTES: u64 = 32 << 10;
const MAX_COPIED_BYTES: u64 = 16 << 20;
/// Longer than a tick of the clock for file times, so that any later write gets a different time.
pub const CLOCK_TICK: Duration = Duration::from_millis(20);
pub const PYCACHE: &str = "__pycache__";

pub struct Snapshot {
    /// Each folder comes before its contents.
    pub entries: Vec<Entry>,
    /// The stamps of the folder that the snapshot was taken of.
    pub stamps: Stamps,
    indexes: HashMap<PathBuf, usize>,
}

pub struct Entry {
    pub name: PathBuf,
    pub metadata: Metadata,
    /// Whether the entry is, or is inside, a folder of installed packages.
    pub is_in_environment: bool,
    /// Whether the copies of the folder have a hard link to it in place of a copy.
    pub is_shared: bool,
}

/// For each entry of a snapshot, a number that any change to it in one folder alters.
pub type Stamps = Vec<u64>;

#[derive(Default)]
pub struct Changes {
    /// What is new or was written. The content of a new folder is not listed.
    pub written: Vec<PathBuf>,
    /// The entries that were written or are missing, in the snapshot's order.
    pub stale: Vec<usize>,
}

impl Entry {
    pub fn stamp(&self, now: &Metadata) -> u64 {
        if now.is_dir() {
            return hash(now.mode());
        }
        // Creating another hard link to a file changes its ctime too.
        let status = (!self.is_shared).then(|| (now.mode(), now.ctime(), now.ctime_nsec()));
        hash((now.ino(), now.len(), now.mtime(), now.mtime_nsec(), status))
    }
}

impl Snapshot {
    /// Files that changed after `until` are left out.
    pub fn take(root: &Path, until: Option<SystemTime>) -> io::Result<Self> {
        let mut entries = Vec::new();
        let mut folders = vec![(PathBuf::new(), false)];
        while let Some((folder, is_in_environment)) = folders.pop() {
            for child in fs::read_dir(root.join(&folder))? {
                let child = child?;
                let name = folder.join(child.file_name());
                let metadata = child.metadata()?;
                let is_in_environment =
                    is_in_environment || (metadata.is_dir() && is_environment(&child.path()));
                if metadata.is_dir() {
                    folders.push((name.clone(), is_in_environment));
                } else if until.is_some_and(|until| changed_at(&metadata) > until) {
                    continue;
                }
                entries.push(Entry { name, metadata, is_in_environment, is_shared: false });
            }
        }
        mark_shared(&mut entries);
        let is_recent = |entry: &Entry| {
            let age = entry.metadata.modified().ok().and_then(|time| time.elapsed().ok());
            !entry.metadata.is_dir() && age.is_some_and(|age| age < CLOCK_TICK)
        };
        if entries.iter().any(is_recent) {
            std::thread::sleep(CLOCK_TICK);
        }
        let indexes = entries.iter().enumerate().map(|(i, it)| (it.name.clone(), i)).collect();
        let stamps = entries.iter().map(|entry| entry.stamp(&entry.metadata)).collect();
        Ok(Self { entries, stamps, indexes })
    }

    pub fn entry(&self, name: &Path) -> Option<&Entry> {
        self.entries.get(*self.indexes.get(name)?)
    }

    /// Compares `root` with its `stamps`. It gives up once more than `limit` paths were written.
    pub fn changes(&self, root: &Path, stamps: &[u64], limit: usize) -> Changes {
        let mut written = Vec::new();
        let mut is_intact = vec![false; self.entries.len()];
        let mut folders = vec![(Path::new(""), false)];
        while let Some((folder, is_in_environment)) = folders.pop() {
            let children = fs::read_dir(root.join(folder));
            if children.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied) {
                written.push(folder.to_owned());
            }
            for child in children.into_iter().flatten().flatten() {
                let name = folder.join(child.file_name());
                // Compiling an environment's modules again for each job would take seconds.
                let is_bytecode = is_in_environment && child.file_name() == PYCACHE;
                match (self.indexes.get(&name), child.metadata()) {
                    (Some(&index), Ok(now)) => {
                        let entry = &self.entries[index];
                        is_intact[index] = entry.stamp(&now) == stamps[index];
                        if now.is_dir() && entry.metadata.is_dir() {
                            folders.push((&entry.name, entry.is_in_environment));
                        } else if !is_intact[index] {
                            written.push(name);
                        }
                    }
                    _ if is_bytecode || (is_in_environment && folder.ends_with(PYCACHE)) => {}
                    _ => written.push(name),
                }
                if written.len() > limit {
                    return Changes { written, stale: Vec::new() };
                }
            }
        }
        written.sort();
        let stale = (0..is_intact.len()).filter(|index| !is_intact[*index]).collect();
        Changes { written, stale }
    }
}

fn mark_shared(entries: &mut [Entry]) {
    let can_be_shared = |entry: &&mut Entry| {
        entry.is_in_environment
            && entry.metadata.is_file()
            && entry.metadata.len() >= MIN_SHARED_BYTES
            && entry.name.extension() != Some(OsStr::new("py"))
    };
    let mut files: Vec<_> = entries.iter_mut().filter(can_be_shared).collect();
    files.sort_by_key(|file| file.metadata.len());
    let mut bytes = 0;
    for file in files {
        bytes += file.metadata.len();
        file.is_shared = bytes > COPIED_ENVIRONMENT_BYTES || file.metadata.len() > MAX_COPIED_BYTES;
    }
}

fn changed_at(metadata: &Metadata) -> SystemTime {
    let seconds = Duration::from_secs(metadata.ctime().try_into().unwrap_or(0));
    UNIX_EPOCH + seconds + Duration::from_nanos(metadata.ctime_nsec().unsigned_abs())
}

/// Whether a folder contains installed packages: a virtual or conda environment, or Node's modules.
pub fn is_environment(folder: &Path) -> bool {
    ["site-packages", "node_modules"].iter().any(|name| folder.ends_with(name))
        || ["pyvenv.cfg", "conda-meta"].iter().any(|marker| folder.join(marker).exists())
}
