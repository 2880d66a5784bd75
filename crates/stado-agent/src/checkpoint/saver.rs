//! Saves a running job's checkpoint folder whenever there is reason to think that it is whole.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stado_content::{ArchiveError, Destination, Unreadable, pack_checkpoint};
use stado_core::Size;
use stado_model::{Bundle, LeftBehind};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Checkpoint;
use super::survey::{self, OpenFiles, Survey};
use crate::folder::Note;
use crate::job::Log;
use crate::process::Tree;
use crate::results::Origin;
use crate::trouble;
use crate::workdir::CLOCK_TICK;

/// Between looks at the folder, and so the least time for which it must be left alone.
const QUIET: Duration = Duration::from_secs(1);
/// A small folder that has changed at so many looks in a row need only be quiet for a moment.
const MAX_BUSY_LOOKS: u32 = 2;
const SMALL_BYTES: u64 = 16 << 20;
/// The pause after a save keeps the uploads to about this, within the two bounds.
const BYTES_PER_SECOND: u64 = 4 << 20;
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_mins(15);
/// When changes have gone unsaved for so long because the folder is in use, the job's log says so.
const WARN_AFTER: Duration = Duration::from_mins(5);
/// Reading a larger checkpoint once more would hold up the start of its job.
const MAX_COMPARED_BYTES: u64 = 1 << 30;
const SAVING: &str = "save the checkpoint";

pub struct Saver {
    checkpoint: Checkpoint,
    pub dir: PathBuf,
    origin: Origin,
    open: OpenFiles,
    /// What the checkpoint's archive holds, if there is one.
    stored: Option<Arc<Survey>>,
    /// The last content that needs no save: what the job started with, or what was last packed or
    /// found too large.
    handled: Option<Arc<Survey>>,
    /// The content of the restored state, until a save differs from it. Writing the same state again
    /// must not count as progress, or a job that crashes its machine could rent many more.
    restored: Option<Bundle>,
    /// The last state that was seen quiet and closed while the job ran.
    settled: Option<u64>,
    /// A file that the job was writing when it was told to stop.
    interrupted: Option<PathBuf>,
    /// Why the latest content is not saved.
    problem: Option<String>,
}

/// How a job's first process, and the rest of it, came to an end.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success,
    Failure,
    /// It was killed or ran out of disk.
    Abrupt,
}

pub struct LastSave {
    /// The files of the stored checkpoint, with their sizes.
    pub stored: Option<Vec<(PathBuf, u64)>>,
    /// Whether the folder holds anything else.
    pub has_unsaved_changes: bool,
    pub left_out: Vec<LeftBehind>,
    pub problem: Option<String>,
}

enum Look {
    NothingNew,
    BeingWritten(PathBuf),
    Changed(Arc<Survey>),
}

impl Look {
    fn state(&self) -> Option<Option<u64>> {
        if let Self::Changed(survey) = self { Some(survey.state) } else { None }
    }
}

impl Saver {
    /// `dir` must be as the job will find it.
    pub async fn new(checkpoint: Checkpoint, dir: PathBuf, origin: Origin) -> Self {
        let mut saver = Self {
            checkpoint,
            dir,
            origin,
            open: OpenFiles::default(),
            stored: None,
            handled: None,
            restored: None,
            settled: None,
            interrupted: None,
            problem: None,
        };
        if let Look::Changed(survey) = saver.look().await {
            saver.stored = saver.checkpoint.archive.as_ref().map(|_| survey.clone());
            if saver.stored.is_some() && survey.bytes <= MAX_COMPARED_BYTES {
                saver.restored = saver.content_of(&survey).await;
            }
            saver.handled = Some(survey);
            sleep(CLOCK_TICK).await;
        }
        saver
    }

    /// Saves as the job runs, beside [`Log::follow`], and returns when that does.
    pub async fn follow(&mut self, log: &mut Log, pipe: &mut Receiver) -> String {
        let (problems, mut reported) = mpsc::unbounded_channel();
        let mut saving = std::pin::pin!(self.keep_saving(problems));
        loop {
            tokio::select! {
                reason = log.follow(pipe) => return reason,
                Some(problem) = reported.recv() => log.set_checkpoint_warning(problem),
                never = &mut saving => match never {},
            }
        }
    }

    async fn keep_saving(&mut self, problems: mpsc::UnboundedSender<Option<String>>) -> Infallible {
        let mut previous = None;
        let mut busy_looks = 0;
        let mut due = Instant::now();
        let mut unhindered_at = Instant::now();
        loop {
            sleep(QUIET).await;
            let mut now = self.look().await;
            let is_small = matches!(&now, Look::Changed(survey) if survey.bytes <= SMALL_BYTES);
            if is_small && now.state() != previous && busy_looks >= MAX_BUSY_LOOKS {
                sleep(CLOCK_TICK).await;
                previous = now.state();
                now = self.look().await;
            }
            match &now {
                Look::NothingNew => (busy_looks, unhindered_at) = (0, Instant::now()),
                Look::Changed(survey) if now.state() == previous => {
                    self.settled = survey.state;
                    let began = Instant::now();
                    let is_worth_saving = is_small || self.has_new_state(survey);
                    if began < due || !is_worth_saving || !self.checkpoint.outbox.is_sent() {
                        unhindered_at = began;
                    } else if self.save(survey.clone()).await {
                        let pause = Duration::from_secs(survey.bytes / BYTES_PER_SECOND);
                        unhindered_at = Instant::now();
                        due = unhindered_at + pause.clamp(MIN_PAUSE, MAX_PAUSE);
                    } else {
                        // Packing in vain must not take a core from the job for good.
                        sleep(began.elapsed()).await;
                    }
                }
                _ => busy_looks = MAX_BUSY_LOOKS.min(busy_looks + 1),
            }
            if unhindered_at.elapsed() >= WARN_AFTER {
                let cause = match &now {
                    Look::BeingWritten(file) => format!("{file:?} is open for writing"),
                    _ => "its folder keeps changing".to_owned(),
                };
                self.problem = Some(format!("the checkpoint is not being saved: {cause}"));
            }
            let _ = problems.send(self.problem.clone());
            previous = now.state();
        }
    }

    /// Holds the job still and notes whether it is in the middle of a write. It must be stopped next.
    pub async fn before_stop(&mut self, tree: &Tree) {
        if !survey::is_empty(&self.dir) {
            tree.freeze();
            if let Look::BeingWritten(file) = self.look().await {
                // Any first part of a table is of use.
                self.interrupted = Some(file).filter(|file| !survey::is_text(file));
            }
        }
    }

    /// The last save, once nothing of the job is left. With `save` false, it only takes stock.
    pub async fn finish(mut self, exit: Exit, save: bool, log: &mut Log) -> LastSave {
        // What the job closed by ending well is whole.
        if exit == Exit::Success {
            self.open = OpenFiles::default();
        }
        let open = self.open.clone();
        let now = self.in_folder(move |dir, origin| Survey::of(dir, &open, origin)).await;
        let now = now.map(Arc::new);
        if let Some(survey) = now.clone().filter(|survey| save && self.is_new(survey)) {
            match self.doubt(&survey, exit) {
                None => _ = self.save(survey).await,
                Some(doubt) => {
                    self.problem = Some(format!(
                        "the checkpoint's last changes are not saved, as they may be incomplete: \
                         {doubt}"
                    ));
                }
            }
        }
        log.set_checkpoint_warning(self.problem.clone());
        if let Some(archive) = self.checkpoint.outbox.archive() {
            self.checkpoint.files.note(&Note::Checkpointed(archive));
        }
        let stored = self.stored.filter(|_| now.is_some());
        let is_current = |stored: &Arc<Survey>| now.as_ref().is_some_and(|it| it.is_same(stored));
        let files = |stored: &Arc<Survey>| {
            stored.outputs.iter().map(|output| (output.name.clone(), output.bytes())).collect()
        };
        LastSave {
            has_unsaved_changes: self.open.leaves_any_out()
                || !stored.as_ref().is_some_and(is_current),
            stored: stored.as_ref().map(files),
            left_out: now.map(|now| now.left_out.clone()).unwrap_or_default(),
            problem: self.problem,
        }
    }

    /// Nothing more of it is sent.
    pub fn discard(self) {
        self.checkpoint.outbox.clear();
    }

    fn doubt(&self, survey: &Survey, exit: Exit) -> Option<String> {
        if self.settled == survey.state || !self.has_new_state(survey) {
            return None;
        }
        match (exit, &self.interrupted) {
            (Exit::Abrupt, _) => Some("the job was killed or ran out of disk".to_owned()),
            (Exit::Failure, Some(file)) if self.dir.join(file).exists() => {
                Some(format!("the job was stopped while it was writing {file:?}"))
            }
            _ => None,
        }
    }

    fn has_new_state(&self, survey: &Survey) -> bool {
        self.handled.as_ref().is_none_or(|handled| handled.state != survey.state)
    }

    fn is_new(&self, survey: &Survey) -> bool {
        // Logs alone must not replace a checkpoint whose files the job has deleted.
        let loses_state =
            survey.state.is_none() && self.stored.as_ref().is_some_and(|it| it.state.is_some());
        !loses_state && self.handled.as_ref().is_none_or(|handled| !handled.is_same(survey))
    }

    async fn look(&mut self) -> Look {
        let (mut open, stored) = (self.open.clone(), self.stored.clone());
        let look = move |dir: &Path, origin: &Origin| {
            let written = open.being_written(dir, stored.as_deref());
            Some((written, Survey::of(dir, &open, origin), open))
        };
        let Some((written, survey, open)) = self.in_folder(look).await else {
            return Look::NothingNew;
        };
        self.open = open;
        match (survey.filter(|survey| self.is_new(survey)), written) {
            (None, _) => Look::NothingNew,
            (Some(_), Some(file)) => Look::BeingWritten(file),
            (Some(survey), None) => Look::Changed(Arc::new(survey)),
        }
    }

    /// Packs the folder, if it stays as `survey` found it. Says whether it did stay so.
    async fn save(&mut self, survey: Arc<Survey>) -> bool {
        if self.restored.is_some() && self.content_of(&survey).await == self.restored {
            self.handled = Some(survey);
            return true;
        }
        self.restored = None;
        // The packing ends when this future is dropped.
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        let draft = self.checkpoint.scratch.place("checkpoint");
        let (max_bytes, open, before) =
            (self.checkpoint.max_bytes, self.open.clone(), survey.clone());
        let packed = self.in_folder(move |dir, origin| {
            let is_wanted = || waiter.strong_count() > 0;
            let to = Destination { path: &draft.path, max_bytes, is_wanted: &is_wanted };
            let packed = pack_checkpoint(&before.outputs, &to);
            let is_untouched = open.clone().being_written(dir, Some(&before)).is_none()
                && Survey::of(dir, &open, origin).is_some_and(|now| now.state == before.state);
            is_untouched.then_some((packed, draft))
        });
        let Some((packed, draft)) = packed.await else { return false };
        let is_too_large =
            packed.as_ref().is_err_and(|it| it.write_failure() == Some(ErrorKind::FileTooLarge));
        if is_too_large {
            let (size, limit) = (Size::bytes(survey.bytes), Size::bytes(max_bytes));
            self.problem = Some(format!(
                "the checkpoint is not saved: its {size} are over storage.max_outputs ({limit})"
            ));
            self.handled = Some(survey);
            return true;
        }
        self.problem = self.send(packed, &draft.path).err();
        if self.problem.is_none() {
            self.stored = Some(survey.clone());
            self.handled = Some(survey);
        }
        true
    }

    fn send(
        &mut self,
        packed: Result<(Bundle, Vec<Unreadable>), ArchiveError>,
        draft: &Path,
    ) -> Result<(), String> {
        let (archive, unreadable) =
            packed.map_err(|error| trouble::with_archive(SAVING, &error))?;
        if let Some((output, error)) = unreadable.first() {
            return Err(format!("cannot {SAVING}: {:?}: {error}", output.name));
        }
        let checkpoint = &mut self.checkpoint;
        if checkpoint.archive.as_ref() != Some(&archive) {
            let path = checkpoint.files.packed_checkpoint();
            let file = fs::rename(draft, &path).and_then(|()| File::open(&path));
            let file = file.map_err(|error| trouble::with_file(SAVING, &error))?;
            checkpoint.outbox.put(archive.clone(), file);
            checkpoint.archive = Some(archive);
            checkpoint.packed.notify_one();
        }
        Ok(())
    }

    async fn content_of(&self, survey: &Arc<Survey>) -> Option<Bundle> {
        let survey = survey.clone();
        self.in_folder(move |_, _| survey.content().ok()).await
    }

    /// An empty folder has nothing to show, and needs no other thread.
    async fn in_folder<T, F>(&self, work: F) -> Option<T>
    where
        T: Send + 'static,
        F: FnOnce(&Path, &Origin) -> Option<T> + Send + 'static,
    {
        if survey::is_empty(&self.dir) {
            return None;
        }
        let (dir, origin) = (self.dir.clone(), self.origin.clone());
        tokio::task::spawn_blocking(move || work(&dir, &origin)).await.ok()?
    }
}
