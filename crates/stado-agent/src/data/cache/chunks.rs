//! The chunks of working folders, as files named by their hashes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use stado_content::{ChunkId, ChunkSource, MAX_CHUNK_BYTES, StoredChunk};
use tokio::task::spawn_blocking;

use crate::data::transfer::{Given, TransferError};
use crate::util::dir_entries;

/// Its methods block.
#[derive(Clone)]
pub(super) struct ChunkCache(pub Arc<Path>);

impl ChunkCache {
    fn read(&self, id: ChunkId) -> io::Result<StoredChunk> {
        let file = File::open(self.0.join(id.to_string()))?;
        file.set_modified(SystemTime::now())?;
        let mut data = Vec::new();
        file.take(MAX_CHUNK_BYTES as u64).read_to_end(&mut data)?;
        Ok(StoredChunk { id, data: data.into() })
    }

    /// Deletes at least `bytes`, least recently used first, and every chunk last used `before`.
    pub fn evict(&self, mut bytes: u64, before: SystemTime) {
        let describe = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        };
        let mut files: Vec<_> = dir_entries(&self.0).filter_map(describe).collect();
        files.sort();
        for (used_at, length, path) in files {
            if bytes == 0 && used_at >= before {
                break;
            }
            if fs::remove_file(path).is_ok() {
                bytes = bytes.saturating_sub(length);
            }
        }
    }
}

/// A chunk that is damaged here fails its hash, and is then read again past the cache.
pub(super) struct CachedSource<'a> {
    pub cache: ChunkCache,
    pub given: &'a Given,
    /// Whether what is downloaded goes into the cache.
    pub keeps: bool,
}

impl ChunkSource for CachedSource<'_> {
    type Error = TransferError;

    async fn read(
        &self,
        chunks: &[ChunkId],
        is_retry: bool,
    ) -> Result<Vec<StoredChunk>, TransferError> {
        let cache = self.cache.clone();
        let ids = if is_retry { Vec::new() } else { chunks.to_vec() };
        let read = move || Vec::from_iter(ids.into_iter().flat_map(|id| cache.read(id)));
        let mut found = spawn_blocking(read).await.unwrap_or_default();
        let is_wanted = |id: &ChunkId| found.iter().all(|chunk| chunk.id != *id);
        let wanted: Vec<_> = chunks.iter().copied().filter(is_wanted).collect();
        if wanted.is_empty() {
            return Ok(found);
        }
        let fetched = self.given.read(&wanted, is_retry).await?;
        found.extend_from_slice(&fetched);
        if self.keeps {
            let folder = self.cache.0.clone();
            let keep =
                move |chunk: StoredChunk| fs::write(folder.join(chunk.id.to_string()), chunk.data);
            let _ = spawn_blocking(move || fetched.into_iter().try_for_each(keep)).await;
        }
        Ok(found)
    }

    fn on_progress(&self, bytes: u64) {
        self.given.on_progress(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn eviction_frees_enough_and_starts_with_what_was_used_longest_ago() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ChunkCache(folder.path().into());
        let ids = [1, 2, 3].map(|byte| ChunkId([byte; 32]));
        let path = |id: ChunkId| folder.path().join(id.to_string());
        for (id, seconds) in ids.into_iter().zip(1..) {
            fs::write(path(id), "1234").unwrap();
            File::open(path(id))
                .unwrap()
                .set_modified(UNIX_EPOCH + Duration::from_secs(seconds))
                .unwrap();
        }
        let kept = || ids.map(|id| path(id).exists());

        assert_eq!(cache.read(ids[0]).unwrap().data, "1234");
        cache.evict(0, UNIX_EPOCH);
        assert_eq!(kept(), [true; 3]);
        cache.evict(3, UNIX_EPOCH);
        assert_eq!(kept(), [true, false, true]);
        cache.evict(0, SystemTime::now() - Duration::from_hours(1));
        assert_eq!(kept(), [true, false, false]);
    }
}
