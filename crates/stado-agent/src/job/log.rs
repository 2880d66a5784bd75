use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use stado_model::{PathSize, SecretValues, Stage};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::mask::Mask;
use crate::trouble;

const READ_BYTES: usize = 64 << 10;
/// The most that a pipe can hold.
const PIPE_BYTES: usize = 1 << 20;

/// An attempt's log as it is written. There is no file until there is a byte.
pub struct Log {
    path: PathBuf,
    file: Option<File>,
    bytes: Arc<AtomicU64>,
    grown: Arc<Notify>,
    failure: Option<String>,
    mask: Option<Mask>,
    progress: watch::Sender<Progress>,
}

/// What the coordinator is told of an attempt beside its log.
#[derive(Clone, Default)]
pub struct Progress {
    pub stage: Stage,
    /// The size of the log as the stage began.
    pub log_offset: u64,
    pub checkpoint_warning: Option<String>,
    pub largest: Vec<PathSize>,
}

impl Log {
    pub fn new(path: PathBuf, bytes: Arc<AtomicU64>, grown: Arc<Notify>) -> Self {
        Self {
            path,
            file: None,
            bytes,
            grown,
            failure: None,
            mask: None,
            progress: Default::default(),
        }
    }

    /// Masks these values from now on. A log that cannot mask them takes nothing.
    pub fn hide(&mut self, secrets: &SecretValues) {
        match Mask::of(secrets) {
            Ok(mask) => self.mask = mask,
            Err(error) => self.failure = Some(format!("cannot mask the job's secrets: {error}")),
        }
    }

    /// Adds what was held back because a secret could have begun with it.
    pub fn finish(&mut self) {
        if let Some(rest) = self.mask.as_mut().map(Mask::finish) {
            self.keep(&rest);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub fn begin(&self, stage: Stage) {
        self.update(|progress| (progress.stage, progress.log_offset) = (stage, self.bytes()));
    }

    pub fn set_largest(&self, largest: Vec<PathSize>) {
        self.update(|progress| progress.largest = largest);
    }

    /// A new warning also goes into the log.
    pub fn set_checkpoint_warning(&mut self, warning: Option<String>) {
        if self.progress.borrow().checkpoint_warning == warning {
            return;
        }
        if let Some(warning) = &warning {
            self.say(warning);
        }
        self.update(|progress| progress.checkpoint_warning = warning);
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_modify(change);
        self.grown.notify_one();
    }

    /// Empty if it cannot be read.
    pub fn read_from(&self, offset: u64) -> String {
        let mut end = Vec::new();
        let _ = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.read_to_end(&mut end)
        });
        String::from_utf8_lossy(&end).into_owned()
    }

    /// Returns the limit once the log has not grown for that long, and never if there is none.
    pub fn silence(&self, limit: Option<Duration>) -> impl Future<Output = Duration> + use<> {
        let bytes = self.bytes.clone();
        async move {
            let Some(limit) = limit else { return std::future::pending().await };
            let (mut seen, mut since) = (bytes.load(Ordering::Relaxed), Instant::now());
            while since.elapsed() < limit {
                sleep((limit / 10).min(Duration::from_secs(1))).await;
                let now = bytes.load(Ordering::Relaxed);
                if now != seen {
                    (seen, since) = (now, Instant::now());
                }
            }
            limit
        }
    }

    /// Why the log is cut short, if it is.
    pub fn failure(&self) -> Option<String> {
        self.failure.clone()
    }

    /// Adds a line of the agent's own.
    pub fn say(&mut self, line: &str) {
        self.append(format!("stado: {line}\n").as_bytes());
    }

    /// Copies from the pipe as the job prints. It returns only when the log fails, with the
    /// reason; called again, it goes on emptying the pipe so that the job can wind up.
    pub async fn follow(&mut self, pipe: &mut Receiver) -> String {
        let was_sound = self.failure.is_none();
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while let Ok(1..) = pipe.read_buf(&mut buffer).await {
            self.append(&buffer);
            buffer.clear();
            if let Some(failure) = self.failure().filter(|_| was_sound) {
                return failure;
            }
        }
        std::future::pending().await
    }

    /// Takes what is in the pipe now, without waiting for whoever may still hold it open.
    pub fn drain(&mut self, pipe: &Receiver) {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        for _ in 0..PIPE_BYTES / READ_BYTES {
            let Ok(1..) = rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut buffer))
            else {
                return;
            };
            self.append(&buffer);
            buffer.clear();
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        let masked = self.mask.as_mut().map(|mask| mask.pass(bytes));
        self.keep(masked.as_deref().unwrap_or(bytes));
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.failure.is_none()
            && !bytes.is_empty()
            && let Err(error) = self.write(bytes)
        {
            self.failure = Some(trouble::with_file("keep the job's log", &error));
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create(&self.path)?),
        };
        file.write_all(bytes)?;
        self.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.grown.notify_one();
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_does_not_fit_names_the_full_disk_and_counts_nothing() {
        let mut log = Log::new("/dev/full".into(), Arc::default(), Arc::default());
        log.say("anything");
        assert_eq!(log.failure().unwrap(), "disk full: cannot keep the job's log");
        assert_eq!(log.bytes(), 0);
    }
}
