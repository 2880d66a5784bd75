//! Saves a running job's checkpoint folder whenever it appears to be complete.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stado_content::{Manifest, Output};
use stado_core::Size;
use stado_model::LeftBehind;
use tokio::time::{Instant, sleep};

use super::Sender;
use super::scan::{self, CheckpointDir, Scan};
use crate::data::Log;
use crate::data::error::{DataError, Result};
use crate::data::workdir::CLOCK_TICK;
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

pub struct Saver {
    sender: Sender,
    folder: CheckpointDir,
    /// The content of the checkpoint that is stored or being sent, if there is one.
    stored: Option<Arc<Scan>>,
    /// The last content that needs no save: what the job started with, or what was last saved or
    /// found too large.
    last_handled: Option<Arc<Scan>>,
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
    /// `folder` must already contain the `restored` checkpoint.
    pub async fn new(
        mut sender: Sender,
        folder: CheckpointDir,
        restored: Option<&Manifest>,
    ) -> Self {
        if let Some(manifest) = restored {
            sender.set_stored(manifest);
        }
        let mut saver = Self {
            sender,
            folder,
            stored: None,
            last_handled: None,
            settled: None,
            interrupted: None,
            problem: None,
        };
        if let Poll::Changed(scan) = saver.poll().await {
            saver.stored = restored.map(|_| scan.clone());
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
            self.check_sending().await;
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
                    if began < due || !is_worth_saving || self.sender.is_sending() {
                        unblocked_at = began;
                    } else if self.save(scan.clone(), false).await {
                        let pause = Duration::from_secs(scan.bytes / BYTES_PER_SECOND);
                        unblocked_at = Instant::now();
                        due = unblocked_at + pause.clamp(MIN_PAUSE, MAX_PAUSE);
                    } else {
                        // Repeatedly wasted hashing must not occupy a full core.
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
        self.check_sending().await;
        let now = self.folder.inspect(|folder| folder.scan()).await.map(Arc::new);
        if let Some(scan) = now.clone().filter(|scan| save && self.is_new(scan)) {
            if let Some(reason) = self.why_incomplete(&scan, exit) {
                let problem =
                    "the checkpoint's last changes are not saved, as they may be incomplete";
                self.problem = Some(format!("{problem}: {reason}"));
            } else {
                self.save(scan, true).await;
            }
        }
        if let Err(error) = self.sender.finish() {
            self.problem = Some(DataError::io("keep the checkpoint")(error).to_string());
            self.stored = None;
        }
        log.set_checkpoint_warning(self.problem.clone());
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

    /// Returns whether the folder stayed as `scan` found it meanwhile.
    async fn save(&mut self, scan: Arc<Scan>, is_last: bool) -> bool {
        if scan.bytes > self.sender.max_bytes {
            let size = Size::bytes(scan.bytes);
            let limit = Size::bytes(self.sender.max_bytes);
            self.problem = Some(format!(
                "the checkpoint is not saved: its {size} are over storage.max_outputs ({limit})"
            ));
            self.last_handled = Some(scan);
            return true;
        }
        let saved: Result<bool> = match is_last {
            true => self.sender.save_last(&scan).await.map(|()| true),
            false => self.sender.save(&self.folder, &scan).await,
        };
        match saved {
            Ok(false) => return false,
            Ok(true) => {
                self.problem = None;
                self.stored = Some(scan.clone());
                self.last_handled = Some(scan);
            }
            Err(error) => self.problem = Some(error.to_string()),
        }
        true
    }

    /// After a save has failed on its way, the folder counts as unsaved.
    async fn check_sending(&mut self) {
        if let Some(error) = self.sender.take_failure().await {
            self.problem = Some(error.to_string());
            self.stored = None;
            self.last_handled = None;
        }
    }
}
