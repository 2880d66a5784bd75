//! Inspects a checkpoint folder from outside the job that writes it.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stado_content::{Output, Source, is_inner_link};
use stado_model::LeftBehind;
use walkdir::WalkDir;

use crate::data::results::summary::left_behind;
use crate::data::results::{Provenance, SkipReason};
use crate::runtime::Runtime;
use crate::util::hash;

/// A file that stays open for so long, and grows by less than this, is not a save in progress.
const IDLE_TIME: Duration = Duration::from_secs(8);
const IDLE_GROWTH_BYTES: u64 = 1 << 20;
const LOG_EXTENSIONS: [&str; 5] = ["log", "out", "err", "wandb", "lock"];
const TEXT_EXTENSIONS: [&str; 4] = ["csv", "tsv", "jsonl", "txt"];

/// A folder's content. Any write, rename or deletion in it changes one of the two digests.
#[derive(Debug, Default)]
pub struct Scan {
    /// A digest of the files that are useful only when complete, or `None` if there are none.
    pub state: Option<u64>,
    /// A digest of the logs, any prefix of which is useful.
    pub logs: Option<u64>,
    pub bytes: u64,
    pub outputs: Vec<Output>,
    pub left_out: Vec<LeftBehind>,
}

/// A job's checkpoint folder, with the files in it that the job keeps open for writing. Its methods
/// block, so they are called through [`inspect`](Self::inspect).
#[derive(Clone)]
pub struct CheckpointDir {
    pub path: PathBuf,
    provenance: Provenance,
    runtime: Arc<dyn Runtime>,
    /// When each open file last grew much, and its size then.
    since: HashMap<PathBuf, (SystemTime, u64)>,
    /// The open files that no longer delay a save.
    idle: HashMap<PathBuf, Idle>,
}

#[derive(Clone, Copy, PartialEq)]
enum Idle {
    /// The file is saved as far as it has been written, as a log is.
    Saved,
    LeftOut,
}

impl CheckpointDir {
    pub fn new(path: PathBuf, provenance: Provenance, runtime: Arc<dyn Runtime>) -> Self {
        Self { path, provenance, runtime, since: HashMap::new(), idle: HashMap::new() }
    }

    /// Runs `work` on a blocking thread, with a copy of this, unless the folder is empty.
    pub async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let folder = (!self.is_empty()).then(|| self.clone())?;
        tokio::task::spawn_blocking(move || work(folder)).await.ok()?
    }

    /// Fast enough to call outside a blocking thread.
    pub fn is_empty(&self) -> bool {
        match fs::read_dir(&self.path) {
            Ok(mut entries) => entries.next().is_none(),
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }

    /// Returns a file that is being written now. `saved` is the last checkpoint.
    pub fn being_written(&mut self, saved: Option<&Scan>) -> Option<PathBuf> {
        let dir = &self.path;
        let open = open_for_writing(&*self.runtime, dir);
        self.since.retain(|name, _| open.contains(name));
        self.idle.retain(|name, _| open.contains(name));
        for name in &open {
            let bytes = dir.join(name).metadata().map_or(0, |file| file.len());
            let now = SystemTime::now();
            let (since, earlier) = self.since.entry(name.clone()).or_insert((now, bytes));
            if self.idle.contains_key(name) || since.elapsed().is_ok_and(|it| it < IDLE_TIME) {
                continue;
            } else if bytes.abs_diff(*earlier) >= IDLE_GROWTH_BYTES {
                *since = now;
                *earlier = bytes;
                continue;
            }
            // A stalled rewrite of a saved file must not replace the checkpoint that has it
            // complete. A job that has since finished other files is not stalled.
            let was_saved =
                saved.is_some_and(|it| it.outputs.iter().any(|file| file.name == *name));
            if is_text(name)
                || (was_saved && has_finished_a_file(dir, &open, *since + IDLE_TIME / 4))
            {
                self.idle.insert(name.clone(), Idle::Saved);
            } else if !was_saved {
                self.idle.insert(name.clone(), Idle::LeftOut);
            }
        }
        open.into_iter().find(|name| !self.idle.contains_key(name))
    }

    pub fn leaves_any_out(&self) -> bool {
        self.idle.values().any(|idle| *idle == Idle::LeftOut)
    }

    /// Treats every file as complete from now on.
    pub fn forget_open_files(&mut self) {
        self.since.clear();
        self.idle.clear();
    }

    /// Returns `None` if the folder contains no file.
    pub fn scan(&self) -> Option<Scan> {
        let dir = self.path.canonicalize().ok()?;
        let mut scan = Scan::default();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let children = fs::read_dir(dir.join(&folder));
            if children.is_err() {
                scan.left_out.push(left_behind(&folder, true, 0, SkipReason::Unreadable));
            }
            for child in children.into_iter().flatten().flatten() {
                let name = folder.join(child.file_name());
                let idle = self.idle.get(&name).copied();
                let inspected = match idle {
                    Some(Idle::LeftOut) => Err(SkipReason::StillOpen),
                    _ => self.source(&dir, &name),
                };
                match inspected {
                    Ok((source, metadata)) => {
                        if metadata.is_dir() {
                            folders.push(name.clone());
                        } else {
                            scan.count(&name, &metadata, is_log(&name) || idle.is_some());
                        }
                        scan.outputs.push(Output { name, source });
                    }
                    Err(reason) => scan.left_out.push(left_behind(&name, false, 0, reason)),
                }
            }
        }
        scan.bytes = scan.outputs.iter().map(Output::bytes).sum();
        scan.state.or(scan.logs).map(|_| scan)
    }

    /// A symlink within the folder is kept, since scripts often point one at their latest step.
    fn source(&self, dir: &Path, name: &Path) -> Result<(Source, Metadata), SkipReason> {
        let mut path = dir.join(name);
        let mut metadata = path.symlink_metadata().map_err(|_| SkipReason::Unreadable)?;
        if metadata.is_symlink() {
            let real = path.canonicalize().map_err(|_| SkipReason::DeadLink)?;
            if let Ok(inside) = real.strip_prefix(dir) {
                let up = name.iter().skip(1).map(|_| "..".as_ref());
                let computed = Path::new(".").iter().chain(up).chain(inside).collect();
                let own = path.read_link().ok().filter(|target| is_inner_link(name, target));
                return Ok((Source::Link { path, target: own.unwrap_or(computed) }, metadata));
            }
            metadata = real.metadata().map_err(|_| SkipReason::Unreadable)?;
            self.provenance.check_target(&real, &metadata)?;
            if metadata.is_dir() {
                return Err(SkipReason::LinkOutsideCheckpoint);
            }
            path = real;
        }
        if metadata.is_dir() {
            Ok((Source::Folder(path), metadata))
        } else if metadata.is_file() {
            Ok((Source::File { path, bytes: metadata.len() }, metadata))
        } else {
            Err(SkipReason::SpecialFile)
        }
    }
}

fn has_finished_a_file(dir: &Path, open: &BTreeSet<PathBuf>, after: SystemTime) -> bool {
    WalkDir::new(dir).min_depth(1).into_iter().flatten().any(|entry| {
        let name = entry.path().strip_prefix(dir).unwrap_or(entry.path());
        let is_finished = !entry.file_type().is_dir() && !open.contains(name) && !is_log(name);
        is_finished && entry.metadata().is_ok_and(|it| it.modified().is_ok_and(|time| time > after))
    })
}

impl Scan {
    pub fn is_same(&self, other: &Self) -> bool {
        (self.state, self.logs) == (other.state, other.logs)
    }

    fn count(&mut self, name: &Path, file: &Metadata, is_log: bool) {
        // A program can set the mtime, but not the ctime.
        let stamp = hash((name, file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        let digest = if is_log { &mut self.logs } else { &mut self.state };
        // A sum, since entries come in no set order.
        *digest = Some(digest.unwrap_or(0).wrapping_add(stamp));
    }
}

fn is_log(name: &Path) -> bool {
    let file_name = name.file_name().unwrap_or_default().to_string_lossy();
    has_extension(name, &LOG_EXTENSIONS)
        || matches!(&*file_name, "log" | "log.txt" | "stdout" | "stderr")
        || file_name.contains(".tfevents.")
        || (is_text(name) && name.iter().any(|part| part == "logs"))
}

pub fn is_text(name: &Path) -> bool {
    has_extension(name, &TEXT_EXTENSIONS)
}

fn has_extension(name: &Path, extensions: &[&str]) -> bool {
    name.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

/// The files in `dir`, other than logs, that a job has open for writing, by their names there.
fn open_for_writing(runtime: &dyn Runtime, dir: &Path) -> BTreeSet<PathBuf> {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    let files = runtime.files_open_for_writing().into_iter();
    // A deleted file is still listed, and is no part of the folder.
    let name =
        |file: PathBuf| Some(file.strip_prefix(&dir).ok().filter(|_| file.is_file())?.to_owned());
    files.filter_map(name).filter(|name| !is_log(name)).collect()
}
