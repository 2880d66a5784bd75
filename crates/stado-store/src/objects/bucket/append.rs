//! Appending to objects in a bucket. A bucket cannot append, so such an object is a folder of
//! segments, and its *tail* is buffered in memory until it becomes the next segment.
//! A segment is named by the offset of its end.
//!
//! Segments overlap where a former leader wrote too. They then contain the same bytes, and each
//! starts where another ends, so the first that ends after an offset always contains it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::time::Instant;

use super::{Bucket, Key, MAX_CONCURRENT_REQUESTS, PART_BYTES};

/// Above this total, each part is stored as it arrives.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const MAX_SEGMENTS_PER_READ: usize = 256;
/// How long the size of an object that has stopped growing is remembered.
const IDLE_TAIL_TTL: Duration = Duration::from_mins(10);

type SharedTail = Arc<tokio::sync::Mutex<Tail>>;

#[derive(Default)]
pub(super) struct Tails {
    open: Mutex<HashMap<Key, SharedTail>>,
    buffered_bytes: Arc<AtomicUsize>,
}

struct Tail {
    /// The number of bytes in segments, or none until it has been looked up.
    stored: Option<u64>,
    pending: Vec<u8>,
    /// When the first byte of `pending` arrived.
    since: Instant,
    buffered_bytes: Arc<AtomicUsize>,
}

impl Tail {
    fn clear(&mut self) {
        self.buffered_bytes.fetch_sub(std::mem::take(&mut self.pending).len(), Ordering::Relaxed);
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Tails {
    pub fn remove_below(&self, prefix: &Key) {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with('/');
        self.open().retain(|key, _| !key.0.strip_prefix(&prefix.0).is_some_and(is_below));
    }

    fn get(&self, key: &Key) -> Option<SharedTail> {
        self.open().get(key).cloned()
    }

    fn get_or_create(&self, key: &Key) -> SharedTail {
        let since = Instant::now();
        let buffered_bytes = self.buffered_bytes.clone();
        let create =
            || Arc::new(Tail { stored: None, pending: Vec::new(), since, buffered_bytes }.into());
        self.open().entry(key.clone()).or_insert_with(create).clone()
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Key, SharedTail>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Bucket {
    pub async fn write_at(
        &self,
        key: &Key,
        offset: u64,
        bytes: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let tail = self.tails.get_or_create(key);
        let mut tail = tail.lock().await;
        let stored = match tail.stored {
            Some(stored) => stored,
            None if offset == 0 => 0,
            None => self.stored_size(key).await?,
        };
        tail.stored = Some(stored);
        let Some(repeated) = (stored + tail.pending.len() as u64).checked_sub(offset) else {
            let problem = format!("{}: a part is missing", self.location(key));
            return Err(io::Error::new(ErrorKind::InvalidInput, problem));
        };
        // Flush before accepting the part, so that a bucket that is down does not fill the memory.
        if tail.pending.len() as u64 >= PART_BYTES
            || tail.buffered_bytes.load(Ordering::Relaxed) >= MAX_BUFFERED_BYTES
        {
            self.store_pending(key, &mut tail).await?;
        }
        if tail.pending.is_empty() {
            tail.since = Instant::now();
        }
        let new = bytes.as_ref().get(repeated as usize..).unwrap_or_default();
        tail.pending.extend_from_slice(new);
        tail.buffered_bytes.fetch_add(new.len(), Ordering::Relaxed);
        Ok(())
    }

    pub async fn sync(&self, key: &Key) -> io::Result<u64> {
        if let Some(tail) = self.tails.get(key) {
            let mut tail = tail.lock().await;
            self.store_pending(key, &mut tail).await?;
            if let Some(stored) = tail.stored {
                return Ok(stored);
            }
        }
        self.stored_size(key).await
    }

    pub async fn flush(&self, age: Duration) -> io::Result<()> {
        self.tails.open().retain(|_, tail| {
            let is_done =
                |tail: &Tail| tail.pending.is_empty() && tail.since.elapsed() > IDLE_TAIL_TTL;
            !Arc::get_mut(tail).is_some_and(|unused| is_done(unused.get_mut()))
        });
        let open = self.tails.open().clone();
        let flush = |(key, tail): (Key, SharedTail)| async move {
            let mut tail = tail.lock().await;
            let is_due = tail.since.elapsed() >= age;
            if is_due { self.store_pending(&key, &mut tail).await } else { Ok(()) }
        };
        let results: Vec<_> =
            stream::iter(open).map(flush).buffer_unordered(MAX_CONCURRENT_REQUESTS).collect().await;
        results.into_iter().collect()
    }

    pub(super) async fn appended_size(&self, key: &Key) -> io::Result<u64> {
        if let Some(tail) = self.tails.get(key)
            && let Tail { stored: Some(stored), pending, .. } = &*tail.lock().await
        {
            return Ok(stored + pending.len() as u64);
        }
        self.stored_size(key).await
    }

    pub async fn read_appended(&self, key: &Key, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        if let Some(tail) = self.tails.get(key)
            && let Tail { stored: Some(stored), pending, .. } = &*tail.lock().await
            && let Some(into_pending) = offset.checked_sub(*stored)
        {
            let rest = pending.get(into_pending as usize..).unwrap_or_default();
            return Ok(rest[..rest.len().min(limit)].to_vec());
        }
        let client = self.client(key).await?;
        let end = offset.saturating_add(limit as u64);
        let after = self.path(&segment(key, offset));
        let mut segments = client.list_with_offset(Some(&self.path(key)), &after);
        let mut at = offset;
        let mut ranges = Vec::new();
        while at < end
            && ranges.len() < MAX_SEGMENTS_PER_READ
            && let Some(object) = segments.try_next().await.map_err(self.map_error(key))?
        {
            let Some(until) = end_of(&object).filter(|until| *until > at) else { continue };
            let start = until.checked_sub(object.size).filter(|start| *start <= at);
            let start = start.ok_or_else(|| self.error(key, "a part of it has been deleted"))?;
            ranges.push((object.location, at - start..until.min(end) - start));
            at = until;
        }
        let read = |(path, range)| {
            let client = client.clone();
            async move { client.get_range(&path, range).await }
        };
        let parts: Result<Vec<_>, _> =
            stream::iter(ranges).map(read).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await;
        Ok(parts.map_err(self.map_error(key))?.concat())
    }

    async fn stored_size(&self, key: &Key) -> io::Result<u64> {
        let segments = self.client(key).await?.list(Some(&self.path(key)));
        let last =
            segments.try_fold(None, |last, object| async move { Ok(last.max(end_of(&object))) });
        Ok(last.await.map_err(self.map_error(key))?.unwrap_or_default())
    }

    async fn store_pending(&self, key: &Key, tail: &mut Tail) -> io::Result<()> {
        let Some(stored) = tail.stored.filter(|_| !tail.pending.is_empty()) else { return Ok(()) };
        let end = stored + tail.pending.len() as u64;
        let client = self.client(key).await?;
        let path = self.path(&segment(key, end));
        client.put(&path, tail.pending.clone().into()).await.map_err(self.map_error(key))?;
        tail.stored = Some(end);
        tail.clear();
        Ok(())
    }
}

fn segment(key: &Key, end: u64) -> Key {
    key.join(format!("{end:020}"))
}

fn end_of(segment: &ObjectMeta) -> Option<u64> {
    segment.location.filename()?.parse().ok()
}
