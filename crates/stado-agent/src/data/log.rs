//! An attempt's log file, and the progress that is reported with it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use stado_model::{Activity, PathSize, SecretValues, Stage};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::data::error::DataError;
use crate::data::redactor::Redactor;
use crate::util::lock;

const READ_BYTES: usize = 64 << 10;
/// The largest capacity of a pipe.
const PIPE_BYTES: usize = 1 << 20;

/// A log that is being written. Its file is created when the first byte is written.
#[derive(Default)]
pub struct Log {
    path: PathBuf,
    bytes: Arc<AtomicU64>,
    wake: Arc<Notify>,
    writer: Mutex<Writer>,
    /// What is reported about the running attempt, besides its log and its GPUs.
    pub progress: watch::Sender<Activity>,
}

#[derive(Default)]
struct Writer {
    file: Option<File>,
    redactor: Option<Redactor>,
    /// The error that stopped the log from being written.
    failure: Option<DataError>,
}

impl Log {
    pub fn new(path: PathBuf, bytes: Arc<AtomicU64>, wake: Arc<Notify>) -> Self {
        Self { path, bytes, wake, ..Self::default() }
    }

    /// Redacts these values from now on. If that is not possible, nothing more is written.
    pub fn redact_secrets(&self, secrets: &SecretValues) {
        let mut writer = lock(&self.writer);
        match Redactor::new(secrets).map_err(io::Error::other) {
            Ok(redactor) => writer.redactor = redactor,
            Err(error) => writer.failure = Some(DataError::io("mask the job's secrets")(error)),
        }
    }

    /// Writes the last bytes, which were buffered since they could have been the start of a secret.
    /// Returns the error that stopped the log, if any.
    pub fn finish(&self) -> Option<DataError> {
        let redactor = lock(&self.writer).redactor.take();
        if let Some(mut redactor) = redactor {
            self.append(&redactor.finish());
        }
        self.failure()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn set_stage(&self, stage: Stage) {
        self.update(|progress| {
            progress.stage = stage;
            progress.log_offset = self.bytes();
        });
    }

    pub fn set_largest(&self, largest: Vec<PathSize>) {
        self.update(|progress| progress.largest = largest);
    }

    /// A new warning also goes into the log.
    pub fn set_checkpoint_warning(&self, warning: Option<String>) {
        if self.progress.borrow().checkpoint_warning == warning {
            return;
        }
        if let Some(warning) = &warning {
            self.write_notice(warning);
        }
        self.update(|progress| progress.checkpoint_warning = warning);
    }

    fn update(&self, change: impl FnOnce(&mut Activity)) {
        self.progress.send_modify(change);
        self.wake.notify_one();
    }

    /// The log from `offset` on, or an empty string if it cannot be read.
    pub fn read_from(&self, offset: u64) -> String {
        let mut end = Vec::new();
        let _ = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.read_to_end(&mut end)
        });
        String::from_utf8_lossy(&end).into_owned()
    }

    /// Returns `limit` once the log has not grown for that long. Without a limit it never returns.
    pub async fn stall(&self, limit: Option<Duration>) -> Duration {
        let Some(limit) = limit else { return std::future::pending().await };
        let mut seen = self.bytes();
        let mut since = Instant::now();
        while since.elapsed() < limit {
            sleep((limit / 10).min(Duration::from_secs(1))).await;
            if self.bytes() != seen {
                seen = self.bytes();
                since = Instant::now();
            }
        }
        limit
    }

    /// Adds a line from the agent.
    pub fn write_notice(&self, line: &str) {
        self.append(format!("stado: {line}\n").as_bytes());
    }

    /// Copies from the pipe as the job prints, and returns only when writing the log first fails.
    /// If it is called again, it keeps emptying the pipe so that the job can exit.
    pub async fn copy_from(&self, pipe: &mut Receiver) -> DataError {
        let was_ok = self.failure().is_none();
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while let Ok(1..) = pipe.read_buf(&mut buffer).await {
            self.append(&buffer);
            buffer.clear();
            if let Some(failure) = self.failure().filter(|_| was_ok) {
                return failure;
            }
        }
        std::future::pending().await
    }

    /// Copies what is in the pipe now, without waiting for writers that still have it open.
    pub fn drain(&self, pipe: &Receiver) {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        for _ in 0..PIPE_BYTES / READ_BYTES {
            let Ok(1..) = rustix::io::read(pipe, spare_capacity(&mut buffer)) else {
                return;
            };
            self.append(&buffer);
            buffer.clear();
        }
    }

    fn failure(&self) -> Option<DataError> {
        lock(&self.writer).failure.clone()
    }

    fn append(&self, bytes: &[u8]) {
        let Writer { file, redactor, failure } = &mut *lock(&self.writer);
        let masked = redactor.as_mut().map(|redactor| redactor.redact(bytes));
        let bytes = masked.as_deref().unwrap_or(bytes);
        if failure.is_none() && !bytes.is_empty() {
            *failure = self.write(file, bytes).err().map(DataError::io("keep the job's log"));
        }
    }

    fn write(&self, file: &mut Option<File>, bytes: &[u8]) -> io::Result<()> {
        let file = match file {
            Some(file) => file,
            None => file.insert(File::create(&self.path)?),
        };
        file.write_all(bytes)?;
        self.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.wake.notify_one();
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_does_not_fit_names_the_full_disk_and_counts_nothing() {
        let log = Log::new("/dev/full".into(), Arc::default(), Arc::default());
        log.write_notice("anything");
        assert_eq!(log.finish().unwrap().to_string(), "disk full: cannot keep the job's log");
        assert_eq!(log.bytes(), 0);
    }
}
