//! Saves a running job's checkpoint folder whenever it appears to be complete.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stado_content::{ArchiveError, Destination, Output, Unreadable, pack_checkpoint};
use stado_core::Size;
use stado_model::{Bundle, LeftBehind};
use tokio::time::{Instant, sleep};

use super::Checkpoint;
use super::scan::{self, CheckpointDir, Scan};
use crate::data::error::{DataError, Result};
use crate::data::workdir::CLOCK_TICK;
use crate::data::{Log, RecordEntry};
use crate::runtime::Execution;

/// The time between polls of the folder, and so the least time that it must stay unchanged.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A small folder that changed in this many polls in a row need only stay unchanged briefly.
const MAX_BUSY_POLLS: u32 = 2;
const SMALL_BYTES: u64 = 16 << 20;
/// The pause after a save keeps uploads to about this rate, within `MIN_PAUSE` and `MAX_PAUSE`.
const BYTES_PER_SECOND: u64 = 4 << 20;
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_mins(15);
/// The job's log gets a warning when a folder that is in use has gone unsaved for this long.
const WARN_AFTER: Duration = Duration::from_mins(5);
/// Reading a larger checkpoint once more would delay the start of its job.
const MAX_COMPARED_BYTES: u64 = 1 << 30;
const ACTION: &str = "save the checkpoint";

type Packed = Result<(Bundle, Vec<Unreadable>), ArchiveError>;

pub struct Saver {
    pub checkpoint: Checkpoint,
    folder: CheckpointDir,
    /// The content of the checkpoint's archive, if there is one.
    stored: Option<Arc<Scan>>,
    /// The last content that needs no save: what the job started with, or what was last packed or
    /// found too large.
    last_handled: Option<Arc<Scan>>,
    /// The hash of the restored content, until a save differs from it. Writing the same state again
    /// must not count as progress, or a job that crashes its machine could rent many more.
    restored: Option<Bundle>,
    /// The last state that was seen unchanged, with no file open, while the job ran.
    settled: Option<u64>,
    /// A file that the job was writing when it was stopped.
    interrupted: Option<PathBuf>,
    /// Why the latest content is not saved.
    problem: Option<String>,
}

/// How a job exited, which decides whether its last changes can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success,
    Failure,
    /// The job was killed or ran out of disk.
    Abrupt,
}

pub struct LastSave {
    /// The files of the stored checkpoint, with their sizes.
    pub stored: Option<Vec<(PathBuf, u64)>>,
    /// Whether the folder differs from the stored checkpoint.
    pub has_unsaved_changes: bool,
    pub left_out: Vec<LeftBehind>,
    pub problem: Option<String>,
}

enum Poll {
    NothingNew,
    BeingWritten(PathBuf),
    Changed(Arc<Scan>),
}

impl Poll {
    fn has_state_of(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Changed(a), Self::Changed(b)) if a.state == b.state)
    }
}

impl Saver {
    /// `folder` must already contain the restored checkpoint.
    pub async fn new(checkpoint: Checkpoint, folder: CheckpointDir) -> Self {
        let mut saver = Self {
            checkpoint,
            folder,
            stored: None,
            last_handled: None,
            restored: None,
            settled: None,
            interrupted: None,
            problem: None,
        };
        if let Poll::Changed(scan) = saver.poll().await {
            saver.stored = saver.checkpoint.archive.as_ref().map(|_| scan.clone());
            if saver.stored.is_some() && scan.bytes <= MAX_COMPARED_BYTES {
                saver.restored = saver.content_hash(&scan).await;
            }
            saver.last_handled = Some(scan);
            sleep(CLOCK_TICK).await;
        }
        saver
    }

    /// Saves as the job runs, and writes any problem to its log.
    pub async fn run(&mut self, log: &Log) -> Infallible {
        let mut previous = Poll::NothingNew;
        let mut busy_polls = 0;
        let mut due = Instant::now();
        let mut unblocked_at = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            let mut now = self.poll().await;
            let is_small = matches!(&now, Poll::Changed(scan) if scan.bytes <= SMALL_BYTES);
            if is_small && !now.has_state_of(&previous) && busy_polls >= MAX_BUSY_POLLS {
                sleep(CLOCK_TICK).await;
                previous = now;
                now = self.poll().await;
            }
            match &now {
                Poll::NothingNew => {
                    busy_polls = 0;
                    unblocked_at = Instant::now();
                }
                Poll::Changed(scan) if now.has_state_of(&previous) => {
                    self.settled = scan.state;
                    let began = Instant::now();
                    let is_worth_saving = is_small || self.has_new_state(scan);
                    if began < due || !is_worth_saving || !self.checkpoint.outbox.is_sent() {
                        unblocked_at = began;
                    } else if self.save(scan.clone()).await {
                        let pause = Duration::from_secs(scan.bytes / BYTES_PER_SECOND);
                        unblocked_at = Instant::now();
                        due = unblocked_at + pause.clamp(MIN_PAUSE, MAX_PAUSE);
                    } else {
                        // Repeatedly wasted packing must not occupy a full core.
                        sleep(began.elapsed()).await;
                    }
                }
                _ => busy_polls = MAX_BUSY_POLLS.min(busy_polls + 1),
            }
            if unblocked_at.elapsed() >= WARN_AFTER {
                let cause = match &now {
                    Poll::BeingWritten(file) => format!("{file:?} is open for writing"),
                    _ => "its folder keeps changing".to_owned(),
                };
                self.problem = Some(format!("the checkpoint is not being saved: {cause}"));
            }
            log.set_checkpoint_warning(self.problem.clone());
            previous = now;
        }
    }

    /// Freezes the job, and records whether it is mid-write. The caller must stop it next.
    pub async fn before_stop(&mut self, execution: &dyn Execution) {
        if !self.folder.is_empty() {
            execution.freeze();
            if let Poll::BeingWritten(file) = self.poll().await {
                // Any prefix of a text file is useful.
                self.interrupted = Some(file).filter(|file| !scan::is_text(file));
            }
        }
    }

    /// The last save, after all of the job's processes have exited. With `save` false, it only
    /// scans the folder.
    pub async fn finish(mut self, exit: Exit, save: bool, log: &Log) -> LastSave {
        // After a successful exit, every file is complete.
        if exit == Exit::Success {
            self.folder.forget_open_files();
        }
        let now = self.folder.inspect(|folder| folder.scan()).await.map(Arc::new);
        if let Some(scan) = now.clone().filter(|scan| save && self.is_new(scan)) {
            if let Some(reason) = self.why_incomplete(&scan, exit) {
                let problem =
                    "the checkpoint's last changes are not saved, as they may be incomplete";
                self.problem = Some(format!("{problem}: {reason}"));
            } else {
                self.save(scan).await;
            }
        }
        log.set_checkpoint_warning(self.problem.clone());
        if let Some(archive) = self.checkpoint.outbox.archive() {
            self.checkpoint.files.append_record(&RecordEntry::Checkpointed(archive));
        }
        let stored = self.stored.filter(|_| now.is_some());
        let is_current = stored.as_ref().zip(now.as_ref()).is_some_and(|(a, b)| a.is_same(b));
        let file = |output: &Output| (output.name.clone(), output.bytes());
        LastSave {
            has_unsaved_changes: self.folder.leaves_any_out() || !is_current,
            stored: stored.map(|stored| stored.outputs.iter().map(file).collect()),
            left_out: now.map(|now| now.left_out.clone()).unwrap_or_default(),
            problem: self.problem,
        }
    }

    fn why_incomplete(&self, scan: &Scan, exit: Exit) -> Option<String> {
        if self.settled == scan.state || !self.has_new_state(scan) {
            return None;
        }
        match (exit, &self.interrupted) {
            (Exit::Abrupt, _) => Some("the job was killed or ran out of disk".to_owned()),
            (Exit::Failure, Some(file)) if self.folder.path.join(file).exists() => {
                Some(format!("the job was stopped while it was writing {file:?}"))
            }
            _ => None,
        }
    }

    fn has_new_state(&self, scan: &Scan) -> bool {
        self.last_handled.as_ref().is_none_or(|last| last.state != scan.state)
    }

    fn is_new(&self, scan: &Scan) -> bool {
        // Logs alone must not replace a checkpoint whose files the job has deleted.
        let loses_state =
            scan.state.is_none() && self.stored.as_ref().is_some_and(|it| it.state.is_some());
        !loses_state && self.last_handled.as_ref().is_none_or(|last| !last.is_same(scan))
    }

    async fn poll(&mut self) -> Poll {
        let stored = self.stored.clone();
        let poll = move |mut folder: CheckpointDir| {
            Some((folder.being_written(stored.as_deref()), folder.scan(), folder))
        };
        let Some((written, scan, folder)) = self.folder.inspect(poll).await else {
            return Poll::NothingNew;
        };
        self.folder = folder;
        match (scan.filter(|scan| self.is_new(scan)), written) {
            (None, _) => Poll::NothingNew,
            (Some(_), Some(file)) => Poll::BeingWritten(file),
            (Some(scan), None) => Poll::Changed(Arc::new(scan)),
        }
    }

    /// Packs the folder, and returns whether it stayed as `scan` found it meanwhile.
    async fn save(&mut self, scan: Arc<Scan>) -> bool {
        if self.restored.is_some() && self.content_hash(&scan).await == self.restored {
            self.last_handled = Some(scan);
            return true;
        }
        self.restored = None;
        // The packing ends when this future is dropped.
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        let draft = self.checkpoint.scratch.temp_path("checkpoint");
        let max_bytes = self.checkpoint.max_bytes;
        let before = scan.clone();
        let packed = self.folder.inspect(move |folder| {
            let is_wanted = || waiter.strong_count() > 0;
            let to = Destination { path: &draft.path, max_bytes, is_wanted: &is_wanted };
            let packed = pack_checkpoint(&before.outputs, &to);
            let is_untouched = folder.clone().being_written(Some(&before)).is_none()
                && folder.scan().is_some_and(|now| now.state == before.state);
            is_untouched.then_some((packed, draft))
        });
        let Some((packed, draft)) = packed.await else { return false };
        if packed.as_ref().is_err_and(|it| it.write_failure() == Some(ErrorKind::FileTooLarge)) {
            let size = Size::bytes(scan.bytes);
            let limit = Size::bytes(max_bytes);
            self.problem = Some(format!(
                "the checkpoint is not saved: its {size} are over storage.max_outputs ({limit})"
            ));
        } else if let Err(error) = self.enqueue(packed, &draft.path) {
            self.problem = Some(error.to_string());
            return true;
        } else {
            self.problem = None;
            self.stored = Some(scan.clone());
        }
        self.last_handled = Some(scan);
        true
    }

    fn enqueue(&mut self, packed: Packed, draft: &Path) -> Result<()> {
        let (archive, unreadable) = packed.map_err(DataError::archive(ACTION))?;
        if let Some((output, error)) = unreadable.into_iter().next() {
            let action = format!("{ACTION}: {:?}", output.name);
            return Err(DataError::Failed { action, cause: Arc::new(error) });
        }
        let checkpoint = &mut self.checkpoint;
        if checkpoint.archive.as_ref() != Some(&archive) {
            let path = &checkpoint.files.packed_checkpoint;
            let file = fs::rename(draft, path).and_then(|()| File::open(path));
            checkpoint.outbox.put(archive.clone(), file.map_err(DataError::io(ACTION))?);
            checkpoint.archive = Some(archive);
            checkpoint.wake.notify_one();
        }
        Ok(())
    }

    async fn content_hash(&self, scan: &Arc<Scan>) -> Option<Bundle> {
        let scan = scan.clone();
        self.folder.inspect(move |_| scan.content_hash().ok()).await
    }
}
