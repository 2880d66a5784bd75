//! An attempt's checkpoint folder: filled before the job starts, and packed whenever there is
//! reason to think that it is whole.

mod outbox;
mod survey;

use std::convert::Infallible;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use stado_api::archive::{PackedCheckpoint, pack_checkpoint, unpack_outputs};
use stado_model::{Bundle, Outcome};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

pub use self::outbox::Outbox;
use self::survey::Survey;
use crate::download::{Download, Downloads};
use crate::folder::{AttemptFiles, Note};
use crate::job::Log;
use crate::process::Tree;
use crate::scratch::Scratch;
use crate::trouble;

/// Between looks at the folder, and so the least time for which it must be left alone.
const QUIET: Duration = Duration::from_secs(1);
/// Longer than a tick of the clock that stamps files, so that any later write shows.
const MOMENT: Duration = Duration::from_millis(20);
/// A small folder that has changed at so many looks in a row need only be quiet for a moment.
const RESTLESS_LOOKS: u32 = 2;
const SMALL: u64 = 16 << 20;
/// The pause after a save keeps the uploads to about this, within the two bounds.
const BYTES_A_SECOND: u64 = 4 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(15);
/// When changes have gone unsaved for so long because it is in use, the job's log says so.
const PATIENCE: Duration = Duration::from_mins(5);
const SAVING: &str = "save the checkpoint";

pub struct Checkpoint {
    files: AttemptFiles,
    scratch: Scratch,
    outbox: Outbox,
    packed: Arc<Notify>,
    to_restore: Option<Arc<Download>>,
    /// The last that was restored or put in the outbox.
    archive: Option<Bundle>,
    /// The state that was last restored or packed.
    saved: Option<Survey>,
    /// The last state that was seen quiet and closed while the job ran.
    settled: Option<Survey>,
    /// A file that the job was writing when it was told to stop.
    interrupted: Option<PathBuf>,
    remarks: Remarks,
}

/// Lines on their way to the job's log.
struct Remarks {
    last: String,
    unsaid: Vec<String>,
}

impl Checkpoint {
    pub fn new(files: AttemptFiles, scratch: Scratch, outbox: Outbox, packed: Arc<Notify>) -> Self {
        let remarks = Remarks { last: String::new(), unsaid: Vec::new() };
        let (archive, saved, settled, interrupted) = (None, None, None, None);
        Self {
            files,
            scratch,
            outbox,
            packed,
            to_restore: None,
            archive,
            saved,
            settled,
            interrupted,
            remarks,
        }
    }

    pub fn start_from(&mut self, archive: Bundle, downloads: &Downloads) -> Weak<Download> {
        let download = self.to_restore.insert(downloads.get_checkpoint(&archive));
        self.archive = Some(archive);
        Arc::downgrade(download)
    }

    /// The folder appears whole or not at all.
    pub async fn restore(&mut self) -> Result<(), String> {
        const DOING: &str = "restore the checkpoint";
        let Some(download) = self.to_restore.take() else { return Ok(()) };
        let packed = download.arrived().await?.to_owned();
        let draft = self.scratch.place("checkpoint");
        // The disk is this job's own, and bounds it.
        let unpack = move || {
            unpack_outputs(&packed, &draft.path, stado_core::Size::mib(u64::MAX)).map(|_| draft)
        };
        let draft = blocking(unpack).await.ok_or("the checkpoint was not unpacked")?;
        let draft = draft.map_err(|error| trouble::with_archive(DOING, &error))?;
        if self.files.checkpoint().exists() {
            self.scratch.throw_away(&self.files.checkpoint());
        }
        fs::create_dir_all(self.files.root())
            .and_then(|()| fs::rename(&draft.path, self.files.checkpoint()))
            .map_err(|error| trouble::with_file(DOING, &error))?;
        self.saved = self.look(Survey::of).await;
        sleep(MOMENT).await;
        Ok(())
    }

    /// Saves as the job runs, beside [`Log::follow`], and returns when that does.
    pub async fn follow(&mut self, log: &mut Log, pipe: &mut Receiver) -> String {
        let (remarks, mut made) = mpsc::unbounded_channel();
        let mut saving = std::pin::pin!(self.keep_saving(remarks));
        loop {
            tokio::select! {
                reason = log.follow(pipe) => return reason,
                Some(remark) = made.recv() => log.say(&remark),
                never = &mut saving => match never {},
            }
        }
    }

    async fn keep_saving(&mut self, log: mpsc::UnboundedSender<String>) -> Infallible {
        let (mut previous, mut busy_looks) = (Ok(None), 0);
        let (mut due, mut unhindered_at) = (Instant::now(), Instant::now());
        loop {
            self.remarks.unsaid.drain(..).for_each(|remark| drop(log.send(remark)));
            sleep(QUIET).await;
            let mut now = self.closed_survey().await;
            let is_small = matches!(now, Ok(Some(Survey { bytes: ..=SMALL, .. })));
            if is_small && now != previous && busy_looks >= RESTLESS_LOOKS {
                sleep(MOMENT).await;
                previous = std::mem::replace(&mut now, self.closed_survey().await);
            }
            match now {
                Ok(None) => (busy_looks, unhindered_at) = (0, Instant::now()),
                Ok(Some(survey)) if now == previous => {
                    self.settled = Some(survey);
                    let began = Instant::now();
                    if began < due || !self.outbox.is_sent() {
                        unhindered_at = began;
                    } else if self.save(survey).await {
                        let pause = Duration::from_secs(survey.bytes / BYTES_A_SECOND);
                        unhindered_at = Instant::now();
                        due = unhindered_at + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                    } else {
                        // Packing in vain must not take a core from the job for good.
                        sleep(began.elapsed()).await;
                    }
                }
                _ => busy_looks = RESTLESS_LOOKS.min(busy_looks + 1),
            }
            if unhindered_at.elapsed() >= PATIENCE {
                let cause = now.as_ref().err().map(|file| format!("{file:?} is open for writing"));
                let cause = cause.unwrap_or_else(|| "its folder keeps changing".to_owned());
                self.remarks.add(format!("the checkpoint is not being saved: {cause}"));
                unhindered_at = Instant::now();
            }
            previous = now;
        }
    }

    /// None if there is nothing new. The error is a file that is open for writing.
    async fn closed_survey(&self) -> Result<Option<Survey>, PathBuf> {
        let survey = self.look(Survey::of).await.filter(|now| self.saved != Some(*now));
        let Some(survey) = survey else { return Ok(None) };
        self.look(survey::open_for_writing).await.map_or(Ok(Some(survey)), Err)
    }

    /// Holds the job still and notes whether it is in the middle of a write. It must be stopped next.
    pub async fn before_stop(&mut self, tree: &Tree) {
        if !survey::is_empty(&self.files.checkpoint()) {
            tree.freeze();
            self.interrupted = self.look(survey::open_for_writing).await;
        }
    }

    /// The last save, once nothing of the job is left. `own_end` is how its first process ended.
    pub async fn finish(&mut self, own_end: Option<Outcome>, was_cut_short: bool, log: &mut Log) {
        if let Ok(Some(survey)) = self.closed_survey().await {
            let doubt = match (&self.interrupted, own_end) {
                _ if self.settled == Some(survey) => None,
                _ if was_cut_short => Some("the job was killed or ran out of disk".to_owned()),
                (Some(file), end) if end != Some(Outcome::Exited(0)) => {
                    let is_left = self.files.checkpoint().join(file).exists();
                    is_left.then(|| format!("the job was stopped while it was writing {file:?}"))
                }
                _ => None,
            };
            match doubt {
                None => drop(self.save(survey).await),
                Some(doubt) => self.remarks.add(format!(
                    "the checkpoint's last changes are not saved, as they may be incomplete: {doubt}"
                )),
            }
        }
        self.remarks.unsaid.drain(..).for_each(|remark| log.say(&remark));
        if let Some(archive) = self.outbox.archive() {
            self.files.note(&Note::Checkpointed(archive));
        }
    }

    /// Nothing more of it is sent.
    pub fn discard(&self) {
        self.outbox.clear();
    }

    /// Packs the folder, if it stays as `survey` found it. Says whether it did stay so.
    async fn save(&mut self, survey: Survey) -> bool {
        // The packing ends when this future is dropped.
        let waiting = Arc::new(());
        let (waiter, draft) = (Arc::downgrade(&waiting), self.scratch.place("checkpoint"));
        let packed = self.look(move |dir| {
            let packed = pack_checkpoint(dir, &draft.path, &|| waiter.strong_count() > 0);
            let is_untouched =
                survey::open_for_writing(dir).is_none() && Survey::of(dir) == Some(survey);
            is_untouched.then_some((packed, draft))
        });
        let Some((packed, draft)) = packed.await else { return false };
        let packed = packed.map_err(|error| trouble::with_archive(SAVING, &error));
        match packed.and_then(|packed| self.send(packed, &draft.path)) {
            Ok(()) => self.saved = Some(survey),
            Err(reason) => self.remarks.add(reason),
        }
        true
    }

    fn send(&mut self, packed: PackedCheckpoint, draft: &Path) -> Result<(), String> {
        let PackedCheckpoint { archive, skipped } = packed;
        if let Some(first) = skipped.first() {
            let more = (skipped.len() > 1).then(|| format!(", and {} more", skipped.len() - 1));
            let more = more.unwrap_or_default();
            self.remarks.add(format!("left out of the checkpoint: {first}{more}"));
        }
        if self.archive.as_ref() != Some(&archive) {
            let path = self.files.packed_checkpoint();
            let file = fs::rename(draft, &path).and_then(|()| File::open(&path));
            let file = file.map_err(|error| trouble::with_file(SAVING, &error))?;
            self.outbox.put(archive.clone(), file);
            self.archive = Some(archive);
            self.packed.notify_one();
        }
        Ok(())
    }

    /// An empty folder has nothing to show, and needs no other thread.
    async fn look<T, F>(&self, at: F) -> Option<T>
    where
        T: Send + 'static,
        F: FnOnce(&Path) -> Option<T> + Send + 'static,
    {
        let dir = self.files.checkpoint();
        if survey::is_empty(&dir) { None } else { blocking(move || at(&dir)).await? }
    }
}

impl Remarks {
    /// One that only repeats the last is left out.
    fn add(&mut self, remark: String) {
        if remark != self.last {
            self.last.clone_from(&remark);
            self.unsaid.push(remark);
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::task::spawn_blocking(work).await.ok()
}
