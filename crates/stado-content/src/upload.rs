//! Sends the chunks of a listing that a store lacks. A chunk is sent from the memory that it was
//! hashed in, so a file that changes meanwhile cannot make it wrong, and no copy is needed on disk.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::error::ContentError;
use crate::{
    BATCH_BYTES, CONCURRENT_BATCHES, Chunk, ChunkId, HashCache, Listing, MAX_BATCH_CHUNKS,
    MAX_QUERY_CHUNKS, Split, StoredChunk, blocking,
};

/// Where chunks go. It retries by itself after a cut, so that the upload continues.
pub trait ChunkSink: Sync {
    type Error: From<ContentError> + Send;

    /// Those of `chunks` that must be sent.
    fn missing(
        &self,
        chunks: &[ChunkId],
    ) -> impl Future<Output = Result<Vec<ChunkId>, Self::Error>> + Send;

    fn put(&self, chunks: &[StoredChunk]) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// So many more bytes of the files are stored, whether or not they had to be sent.
    fn on_progress(&self, _bytes: u64) {}
}

#[derive(Default)]
struct Batch {
    chunks: Vec<(ChunkId, Bytes)>,
    bytes: usize,
    /// The size of the chunks that need not be offered.
    skipped_bytes: u64,
}

/// The caller then stores the manifest. The files that `cache` knows are not read, unless the store
/// lacks a part of them.
pub async fn upload<S: ChunkSink>(
    listing: Arc<Listing>,
    mut cache: HashCache,
    sink: &S,
) -> Result<Split, S::Error> {
    let known: Vec<_> = cache.chunks.values().flatten().map(|chunk| chunk.id).collect();
    let mut stored: HashSet<_> = known.iter().copied().collect();
    for ids in known.chunks(MAX_QUERY_CHUNKS) {
        for id in sink.missing(ids).await? {
            stored.remove(&id);
        }
    }
    cache.chunks.retain(|_, chunks| chunks.iter().all(|chunk| stored.contains(&chunk.id)));

    let (batches, mut made) = mpsc::channel(1);
    let splitting = blocking(move || {
        let mut batch = Batch::default();
        let send = |batch| batches.blocking_send(batch).map_err(|_| ContentError::Cancelled);
        let split = listing.split(&cache, &mut |Chunk { id, bytes }, data| {
            match data.filter(|_| stored.insert(id)) {
                Some(data) => {
                    batch.bytes += data.len();
                    batch.chunks.push((id, data));
                }
                None => batch.skipped_bytes += u64::from(bytes),
            }
            // A chunk keeps its neighbours in memory, so skipped ones count too.
            let is_full = batch.bytes + batch.skipped_bytes as usize >= BATCH_BYTES
                || batch.chunks.len() == MAX_BATCH_CHUNKS;
            if is_full { send(std::mem::take(&mut batch)) } else { Ok(()) }
        })?;
        send(batch).map(|()| split)
    });
    let sending = stream::poll_fn(move |context| made.poll_recv(context))
        .map(|batch| send(batch, sink))
        .buffer_unordered(CONCURRENT_BATCHES)
        .try_collect::<()>();
    let splitting = async { Ok(splitting.await?) };
    Ok(tokio::try_join!(biased; sending, splitting)?.1)
}

async fn send<S: ChunkSink>(batch: Batch, sink: &S) -> Result<(), S::Error> {
    let Batch { mut chunks, bytes, skipped_bytes } = batch;
    if !chunks.is_empty() {
        let missing = sink.missing(&Vec::from_iter(chunks.iter().map(|(id, _)| *id))).await?;
        chunks.retain(|(id, _)| missing.contains(id));
    }
    if !chunks.is_empty() {
        let encode = |(id, bytes)| StoredChunk::encode(id, bytes);
        let encoded: Vec<_> =
            blocking(move || Ok(chunks.into_iter().map(encode).collect())).await?;
        sink.put(&encoded).await?;
    }
    sink.on_progress(bytes as u64 + skipped_bytes);
    Ok(())
}
