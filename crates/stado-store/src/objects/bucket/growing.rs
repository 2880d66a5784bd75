//! A bucket cannot append, so a growing object is a folder of segments, and its last bytes wait in
//! memory to be the next. A segment is named by the offset of its end.
//!
//! Segments overlap where a deposed coordinator wrote too. They then hold the same bytes, and each
//! starts where another ends, so the first that ends after an offset always holds it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::time::Instant;

use super::{AT_ONCE, Bucket, Key, PART_BYTES};

/// Beyond this much in all, each part is stored as it comes.
const MOST_HELD: usize = 64 << 20;
const MOST_SEGMENTS_A_READ: usize = 256;
/// How long the size of an object that has stopped growing is remembered.
const MEMORY: Duration = Duration::from_mins(10);

type SharedTail = Arc<tokio::sync::Mutex<Tail>>;

#[derive(Default)]
pub(super) struct Tails {
    open: Mutex<HashMap<Key, SharedTail>>,
    held: Arc<AtomicUsize>,
}

struct Tail {
    /// How much is in segments. None until that has been looked up.
    stored: Option<u64>,
    pending: Vec<u8>,
    /// When `pending` began.
    since: Instant,
    held: Arc<AtomicUsize>,
}

impl Tail {
    fn clear(&mut self) {
        self.held.fetch_sub(std::mem::take(&mut self.pending).len(), Ordering::Relaxed);
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Tails {
    pub fn forget_below(&self, prefix: &Key) {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with('/');
        self.open().retain(|key, _| !key.0.strip_prefix(&prefix.0).is_some_and(is_below));
    }

    fn get(&self, key: &Key) -> Option<SharedTail> {
        self.open().get(key).cloned()
    }

    fn get_or_begin(&self, key: &Key) -> SharedTail {
        let (since, held) = (Instant::now(), self.held.clone());
        let begin = || Arc::new(Tail { stored: None, pending: Vec::new(), since, held }.into());
        self.open().entry(key.clone()).or_insert_with(begin).clone()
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
        let tail = self.tails.get_or_begin(key);
        let mut tail = tail.lock().await;
        let stored = match tail.stored {
            Some(stored) => stored,
            None if offset == 0 => 0,
            None => self.stored_size(key).await?,
        };
        tail.stored = Some(stored);
        let repeated =
            (stored + tail.pending.len() as u64).checked_sub(offset).ok_or_else(|| {
                io::Error::new(
                    ErrorKind::InvalidInput,
                    format!("{}: a part is missing", self.place(key)),
                )
            })?;
        // Before the new part is taken, so that a bucket that is down does not fill the memory.
        if tail.pending.len() as u64 >= PART_BYTES || tail.held.load(Ordering::Relaxed) >= MOST_HELD
        {
            self.store_pending(key, &mut tail).await?;
        }
        if tail.pending.is_empty() {
            tail.since = Instant::now();
        }
        let new = bytes.as_ref().get(repeated as usize..).unwrap_or_default();
        tail.pending.extend_from_slice(new);
        tail.held.fetch_add(new.len(), Ordering::Relaxed);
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
            let is_done = |tail: &Tail| tail.pending.is_empty() && tail.since.elapsed() > MEMORY;
            !Arc::get_mut(tail).is_some_and(|unused| is_done(unused.get_mut()))
        });
        let open = self.tails.open().clone();
        let flush = |(key, tail): (Key, SharedTail)| async move {
            let mut tail = tail.lock().await;
            if tail.since.elapsed() < age {
                Ok(())
            } else {
                self.store_pending(&key, &mut tail).await
            }
        };
        let results: Vec<_> =
            stream::iter(open).map(flush).buffer_unordered(AT_ONCE).collect().await;
        results.into_iter().collect()
    }

    pub(super) async fn size_of_growing(&self, key: &Key) -> io::Result<u64> {
        if let Some(tail) = self.tails.get(key)
            && let Tail { stored: Some(stored), pending, .. } = &*tail.lock().await
        {
            return Ok(stored + pending.len() as u64);
        }
        self.stored_size(key).await
    }

    pub(super) async fn read_growing(
        &self,
        key: &Key,
        offset: u64,
        limit: usize,
    ) -> io::Result<Vec<u8>> {
        if let Some(tail) = self.tails.get(key)
            && let Tail { stored: Some(stored), pending, .. } = &*tail.lock().await
            && let Some(into_pending) = offset.checked_sub(*stored)
        {
            let rest = pending.get(into_pending as usize..).unwrap_or_default();
            return Ok(rest[..rest.len().min(limit)].to_vec());
        }
        let (client, end) = (self.client(key).await?, offset.saturating_add(limit as u64));
        let after = self.path(&segment(key, offset));
        let mut segments = client.list_with_offset(Some(&self.path(key)), &after);
        let (mut at, mut ranges) = (offset, Vec::new());
        while at < end
            && ranges.len() < MOST_SEGMENTS_A_READ
            && let Some(object) = segments.try_next().await.map_err(self.naming(key))?
        {
            let Some(until) = end_of(&object).filter(|until| *until > at) else { continue };
            let start = until.checked_sub(object.size).filter(|start| *start <= at);
            let start = start.ok_or_else(|| self.blame(key, "a part of it has been deleted"))?;
            ranges.push((object.location, at - start..until.min(end) - start));
            at = until;
        }
        let read = |(path, range)| {
            let client = client.clone();
            async move { client.get_range(&path, range).await }
        };
        let parts: Result<Vec<_>, _> =
            stream::iter(ranges).map(read).buffered(AT_ONCE).try_collect().await;
        Ok(parts.map_err(self.naming(key))?.concat())
    }

    async fn stored_size(&self, key: &Key) -> io::Result<u64> {
        let segments = self.client(key).await?.list(Some(&self.path(key)));
        let last =
            segments.try_fold(None, |last, object| async move { Ok(last.max(end_of(&object))) });
        Ok(last.await.map_err(self.naming(key))?.unwrap_or_default())
    }

    async fn store_pending(&self, key: &Key, tail: &mut Tail) -> io::Result<()> {
        let Some(stored) = tail.stored.filter(|_| !tail.pending.is_empty()) else { return Ok(()) };
        let end = stored + tail.pending.len() as u64;
        let (client, path) = (self.client(key).await?, self.path(&segment(key, end)));
        client.put(&path, tail.pending.clone().into()).await.map_err(self.naming(key))?;
        tail.stored = Some(end);
        tail.clear();
        Ok(())
    }
}

fn segment(key: &Key, end: u64) -> Key {
    Key(format!("{}/{end:020}", key.0))
}

fn end_of(segment: &ObjectMeta) -> Option<u64> {
    segment.location.filename()?.parse().ok()
}
