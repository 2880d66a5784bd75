//! An attempt's latest packed checkpoint, between the job that makes it and the link that sends it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stado_model::{AttemptId, Bundle, Transfer};
use stado_protocol::link::{CHUNK_BYTES, Chunk, Stream};

#[derive(Default, Clone)]
pub struct Outbox(Arc<Mutex<Option<Parcel>>>);

struct Parcel {
    archive: Bundle,
    file: File,
    sent: u64,
}

impl Outbox {
    /// It takes the place of any other, however much of that has been sent.
    pub fn put(&self, archive: Bundle, file: File) {
        *self.lock() = Some(Parcel { archive, file, sent: 0 });
    }

    pub fn clear(&self) {
        *self.lock() = None;
    }

    pub fn archive(&self) -> Option<Bundle> {
        self.lock().as_ref().map(|parcel| parcel.archive.clone())
    }

    pub fn transfer(&self) -> Transfer {
        let of = |parcel: &Parcel| Transfer {
            done_bytes: parcel.sent,
            total_bytes: parcel.archive.bytes,
        };
        self.lock().as_ref().map(of).unwrap_or_default()
    }

    pub fn is_sent(&self) -> bool {
        self.lock().as_ref().is_none_or(|parcel| parcel.sent >= parcel.archive.bytes)
    }

    /// Goes on from what a welcome says.
    pub fn resume(&self, received: Option<&(Bundle, u64)>) {
        if let Some(parcel) = &mut *self.lock() {
            let same = received.filter(|(archive, _)| *archive == parcel.archive);
            parcel.sent = same.map_or(0, |(_, bytes)| *bytes);
        }
    }

    pub fn next_chunk(&self, attempt: AttemptId) -> Option<Chunk> {
        let mut held = self.lock();
        let parcel = held.as_mut().filter(|parcel| parcel.sent < parcel.archive.bytes)?;
        let offset = parcel.sent;
        let mut bytes = vec![0; (parcel.archive.bytes - offset).min(CHUNK_BYTES as u64) as usize];
        if let Err(error) = parcel.file.read_exact_at(&mut bytes, offset) {
            tracing::warn!("cannot read the checkpoint of {attempt}: {error}");
            *held = None;
            return None;
        }
        parcel.sent += bytes.len() as u64;
        let stream = Stream::Checkpoint(attempt, parcel.archive.clone());
        Some(Chunk { stream, offset, bytes: bytes.into() })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Parcel>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
