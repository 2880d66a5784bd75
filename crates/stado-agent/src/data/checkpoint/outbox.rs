//! An attempt's latest packed checkpoint, on its way from the job to the link.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use stado_model::{AttemptId, Bundle, Transfer};
use stado_protocol::link::{CHUNK_BYTES, Chunk, Stream};

use crate::util::lock;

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
