//! A copy of the chunks that a save adds, so that the job can go on writing while they are sent.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use stado_content::{
    BATCH_BYTES, ChunkId, ChunkSink, ContentError, HashCache, Listing, MAX_BATCH_CHUNKS, Split,
    StoredChunk,
};
use stado_protocol::content::{MAX_CONCURRENCY, SaveNumber};
use tokio::task::spawn_blocking;

use crate::data::transfer::{TransferError, Uploader};

const MANIFEST: &str = "manifest";

/// A folder with the manifest, and a file for each new chunk.
#[derive(Clone)]
pub struct Spool(pub PathBuf);

impl Spool {
    /// Copies the chunks that are not `stored`, until `is_wanted` returns false. It blocks.
    pub fn fill(
        &self,
        listing: &Listing,
        cache: &HashCache,
        stored: &HashSet<ChunkId>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Split, ContentError> {
        let failed = |cause| ContentError::Write { path: self.0.clone(), cause };
        fs::create_dir(&self.0).map_err(failed)?;
        let split = listing.split(cache, &mut |chunk, bytes| match bytes {
            _ if !is_wanted() => Err(ContentError::Cancelled),
            Some(bytes) if !stored.contains(&chunk.id) => {
                fs::write(self.path(chunk.id), StoredChunk::encode(chunk.id, bytes).data)
                    .map_err(failed)
            }
            _ => Ok(()),
        })?;
        fs::write(self.0.join(MANIFEST), split.manifest.encode()?).map_err(failed)?;
        Ok(split)
    }

    /// The first try to store the manifest says which chunks to send.
    pub async fn send(&self, uploader: &Uploader, number: SaveNumber) -> Result<(), TransferError> {
        let manifest = read(self.0.join(MANIFEST)).await?;
        let missing = uploader.commit(manifest.clone(), number).await?;
        if missing.is_empty() {
            return Ok(());
        }
        let send = async |batch: Vec<ChunkId>| {
            let mut chunks = Vec::new();
            for id in batch {
                chunks.push(StoredChunk { id, data: read(self.path(id)).await? });
            }
            uploader.put(&chunks).await
        };
        let spool = self.clone();
        let batches = spawn_blocking(move || spool.batches(missing)).await.ok().flatten();
        let batches = stream::iter(batches.ok_or(TransferError::NotKept)?);
        batches.map(send).buffer_unordered(MAX_CONCURRENCY).try_collect::<()>().await?;
        uploader
            .commit(manifest, number)
            .await?
            .is_empty()
            .then_some(())
            .ok_or(TransferError::NotKept)
    }

    /// `None` if the store has lost a chunk that was not copied.
    fn batches(&self, ids: Vec<ChunkId>) -> Option<Vec<Vec<ChunkId>>> {
        let mut batches: Vec<Vec<_>> = Vec::new();
        let mut bytes = BATCH_BYTES;
        for id in ids {
            if bytes >= BATCH_BYTES || batches.last()?.len() == MAX_BATCH_CHUNKS {
                batches.push(Vec::new());
                bytes = 0;
            }
            bytes += self.path(id).metadata().ok()?.len() as usize;
            batches.last_mut()?.push(id);
        }
        Some(batches)
    }

    fn path(&self, id: ChunkId) -> PathBuf {
        self.0.join(id.to_string())
    }
}

async fn read(path: impl AsRef<Path>) -> Result<Bytes, ContentError> {
    let path = path.as_ref();
    tokio::fs::read(path)
        .await
        .map(Bytes::from)
        .map_err(|cause| ContentError::Read { path: path.to_owned(), cause })
}
