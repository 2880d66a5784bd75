//! Rebuilds a manifest's files as their chunks arrive. No chunk is kept once it is written.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use stado_core::Size;
use tokio::sync::mpsc;

use crate::error::ContentError;
use crate::unpack::{Modes, Unpacker};
use crate::{
    BATCH_BYTES, CONCURRENT_BATCHES, Chunk, ChunkId, Entry, Kind, LocalChunks, MAX_BATCH_CHUNKS,
    Manifest, StoredChunk, blocking,
};

pub const DEFAULT_MAX_OUTPUTS: Size = Size::gib(200);

/// Where chunks come from. It retries by itself after a cut, so that the download continues.
pub trait ChunkSource: Sync {
    type Error: From<ContentError> + Send;

    /// Returns those of `chunks` that it has. `is_retry` means that they came damaged or not at
    /// all, so they are to be read from the store itself and verified there.
    fn read(
        &self,
        chunks: &[ChunkId],
        is_retry: bool,
    ) -> impl Future<Output = Result<Vec<StoredChunk>, Self::Error>> + Send;

    /// So many more bytes of chunks have been obtained.
    fn on_progress(&self, _bytes: u64) {}
}

/// Writes the entries of a manifest, except for its remote files. It replaces files of the same
/// name, and follows no symlink below `root`.
pub struct Download {
    pub manifest: Arc<Manifest>,
    /// The folder to fill, or the path of a single file.
    pub root: PathBuf,
    pub modes: Modes,
    /// Whether each file appears complete or not at all. Otherwise none of them may exist yet, and
    /// an interrupted download leaves a part of one, which the next can take chunks from.
    pub is_atomic: bool,
    pub local: Arc<LocalChunks>,
}

impl Download {
    pub fn new(manifest: Arc<Manifest>, root: PathBuf, modes: Modes) -> Self {
        Self { manifest, root, modes, is_atomic: true, local: Arc::default() }
    }

    /// The size of the chunks that it needs, which is the total of its progress.
    pub fn bytes(&self) -> u64 {
        chunks_in_order(&self.manifest).iter().map(|chunk| u64::from(chunk.bytes)).sum()
    }

    /// Returns the number of files. If the future is dropped, writing stops within a few chunks.
    pub async fn run<S: ChunkSource>(self, source: &S) -> Result<u64, S::Error> {
        let Self { manifest, root, modes, is_atomic, local } = self;
        let (sender, mut arrived) = mpsc::channel::<Bytes>(1);
        let files = manifest.clone();
        let writing = blocking(move || {
            let next_chunk = || arrived.blocking_recv().ok_or(ContentError::Cancelled);
            Unpacker::new(&root, modes, is_atomic).unpack(&files, next_chunk)
        });
        let fetching = async {
            let sender = sender;
            let batches = stream::iter(batches(chunks_in_order(&manifest)));
            let fetch = |batch| fetch(batch, &manifest, &local, source);
            let mut fetched = batches.map(fetch).buffered(CONCURRENT_BATCHES);
            while let Some(chunks) = fetched.next().await {
                for chunk in chunks? {
                    if sender.send(chunk).await.is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        // The writer is waited for, so that nothing is written after this returns an error.
        let (fetched, written): (Result<(), S::Error>, _) = tokio::join!(fetching, writing);
        fetched?;
        Ok(written?)
    }
}

/// The files in the order of their content, in which each chunk is needed once.
pub(crate) fn files_in_order(manifest: &Manifest) -> Vec<&Entry> {
    let start = |entry: &Entry| match entry.kind {
        Kind::File { start, .. } => Some(start),
        _ => None,
    };
    let mut files: Vec<_> = manifest.entries().iter().filter(|it| start(it).is_some()).collect();
    files.sort_by_key(|entry| start(entry));
    files
}

/// A chunk that the next piece needs again is not repeated.
fn chunks_in_order(manifest: &Manifest) -> Vec<Chunk> {
    let pieces = files_in_order(manifest).into_iter().flat_map(|entry| manifest.pieces(entry));
    let mut chunks: Vec<_> = pieces.map(|(chunk, _)| chunk).collect();
    chunks.dedup();
    chunks
}

fn batches(chunks: Vec<Chunk>) -> Vec<Vec<Chunk>> {
    let mut bytes = 0;
    let mut count = 0;
    let ends_batch = |chunk: &Chunk| {
        bytes += chunk.bytes as usize;
        count += 1;
        let is_full = bytes >= BATCH_BYTES || count == MAX_BATCH_CHUNKS;
        if is_full {
            (bytes, count) = (0, 0);
        }
        is_full
    };
    chunks.split_inclusive(ends_batch).map(<[Chunk]>::to_vec).collect()
}

/// The bytes of each of `batch`, verified.
async fn fetch<S: ChunkSource>(
    batch: Vec<Chunk>,
    manifest: &Manifest,
    local: &Arc<LocalChunks>,
    source: &S,
) -> Result<Vec<Bytes>, S::Error> {
    let inline = |chunk: &Chunk| Some((chunk.id, manifest.inline_chunk(&chunk.id)?.clone()));
    let mut found: HashMap<_, _> = batch.iter().filter_map(inline).collect();
    let nearby: Vec<_> = batch.iter().copied().filter(|it| local.contains(&it.id)).collect();
    if !nearby.is_empty() {
        let local = local.clone();
        let read = move |chunk: Chunk| Some((chunk.id, local.read(chunk)?));
        found.extend(
            blocking(move || Ok(Vec::from_iter(nearby.into_iter().filter_map(read)))).await?,
        );
    }
    for is_retry in [false, true] {
        let wanted: HashSet<_> =
            batch.iter().map(|it| it.id).filter(|id| !found.contains_key(id)).collect();
        if wanted.is_empty() {
            break;
        }
        let stored = source.read(&Vec::from_iter(wanted), is_retry).await?;
        let decode = |chunk: StoredChunk| Some((chunk.id, chunk.decode()?));
        found.extend(
            blocking(move || Ok(Vec::from_iter(stored.into_iter().filter_map(decode)))).await?,
        );
    }
    source.on_progress(batch.iter().map(|chunk| u64::from(chunk.bytes)).sum());
    let bytes_of =
        |chunk: &Chunk| found.get(&chunk.id).filter(|it| it.len() == chunk.bytes as usize).cloned();
    Ok(batch.iter().map(bytes_of).collect::<Option<_>>().ok_or(ContentError::MissingChunk)?)
}
