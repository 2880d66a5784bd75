//! An attempt's checkpoint: restored before the job starts, and saved as it runs.

mod saver;
mod scan;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use stado_content::unpack_checkpoint;
use stado_core::Size;
use stado_model::{AttemptId, Bundle, Transfer};
use stado_protocol::link::{CHUNK_BYTES, Chunk, Stream};
use tokio::sync::Notify;

pub use self::saver::{Exit, LastSave, Saver};
pub use self::scan::CheckpointDir;
use crate::data::{AttemptDir, Download, Scratch};
use crate::error::{DataError, Result, blocking};
use crate::util::lock;

pub struct Checkpoint {
    pub files: AttemptDir,
    pub scratch: Scratch,
    pub outbox: Outbox,
    /// Notified when the outbox has a new archive.
    pub wake: Arc<Notify>,
    pub max_bytes: u64,
    pub to_restore: Option<Arc<Download>>,
    /// The last archive that was restored or put in the outbox.
    pub archive: Option<Bundle>,
}

impl Checkpoint {
    /// Atomically replaces `dir` with the checkpoint to start from, if there is one.
    pub async fn restore(&mut self, dir: &Path) -> Result<()> {
        const ACTION: &str = "restore the checkpoint";
        let Some(download) = self.to_restore.take() else { return Ok(()) };
        let packed = download.wait().await?.to_owned();
        let draft = self.scratch.temp_path("checkpoint");
        let draft = blocking(move || {
            let packed = fs::File::open(packed).map_err(DataError::io(ACTION))?;
            // No size limit is needed: the checkpoint is the job's own, and the disk bounds it.
            unpack_checkpoint(packed, &draft.path, Path::new(""), Size::mib(u64::MAX))
                .map_err(DataError::archive(ACTION))?;
            Ok(draft)
        })
        .await?;
        if dir.symlink_metadata().is_ok() {
            self.scratch.rename_and_delete(dir);
        }
        fs::create_dir_all(dir.parent().unwrap_or(dir))
            .and_then(|()| fs::rename(&draft.path, dir))
            .map_err(DataError::io(ACTION))
    }
}

/// An attempt's latest packed checkpoint, shared by the job and the link that sends it.
#[derive(Default, Clone)]
pub struct Outbox(Arc<Mutex<Option<Upload>>>);

struct Upload {
    archive: Bundle,
    file: File,
    sent: u64,
}

impl Outbox {
    /// Replaces any earlier archive, even one that is partly sent.
    pub fn put(&self, archive: Bundle, file: File) {
        *lock(&self.0) = Some(Upload { archive, file, sent: 0 });
    }

    pub fn clear(&self) {
        *lock(&self.0) = None;
    }

    pub fn archive(&self) -> Option<Bundle> {
        lock(&self.0).as_ref().map(|upload| upload.archive.clone())
    }

    pub fn transfer(&self) -> Transfer {
        lock(&self.0).as_ref().map_or_else(Transfer::default, |upload| Transfer {
            done_bytes: upload.sent,
            total_bytes: upload.archive.bytes,
        })
    }

    pub fn is_sent(&self) -> bool {
        lock(&self.0).as_ref().is_none_or(|upload| upload.sent >= upload.archive.bytes)
    }

    /// Continues from what the coordinator has received.
    pub fn resume(&self, received: Option<&(Bundle, u64)>) {
        if let Some(upload) = &mut *lock(&self.0) {
            let same = received.filter(|(archive, _)| *archive == upload.archive);
            upload.sent = same.map_or(0, |(_, bytes)| *bytes);
        }
    }

    pub fn next_chunk(&self, attempt: AttemptId) -> Option<Chunk> {
        let mut slot = lock(&self.0);
        let upload = slot.as_mut().filter(|upload| upload.sent < upload.archive.bytes)?;
        let stream = Stream::Checkpoint(attempt, upload.archive.clone());
        let chunk = read_chunk(stream, &upload.file, &mut upload.sent, upload.archive.bytes);
        if let Err(error) = &chunk {
            tracing::warn!("cannot read the checkpoint of {attempt}: {error}");
            *slot = None;
        }
        chunk.ok()
    }
}

/// Reads the next chunk of a file, from `sent` up to `end`, and advances `sent`.
pub fn read_chunk(stream: Stream, file: &File, sent: &mut u64, end: u64) -> io::Result<Chunk> {
    let offset = *sent;
    let mut bytes = vec![0; (end - offset).min(CHUNK_BYTES as u64) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    *sent += bytes.len() as u64;
    Ok(Chunk { stream, offset, bytes: bytes.into() })
}
