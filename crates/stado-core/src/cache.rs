//! A cache for values that change slowly, such as prices, zones and images.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Result;

/// One cached value with a time to live. Errors are not cached.
pub struct Cached<T> {
    ttl: Duration,
    last: Mutex<Option<(Instant, T)>>,
}

impl<T: Clone> Cached<T> {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, last: Mutex::new(None) }
    }

    /// Returns the cached value, or else awaits `read`. Concurrent callers wait for the same read.
    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let mut last = self.last.lock().await;
        if let Some((_, value)) = last.as_ref().filter(|(at, _)| at.elapsed() < self.ttl) {
            return Ok(value.clone());
        }
        let value = read.await?;
        *last = Some((Instant::now(), value.clone()));
        Ok(value)
    }
}

impl<T> std::fmt::Debug for Cached<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cached").finish_non_exhaustive()
    }
}

/// Awaits an optional read, such as a price. Returns `None` if it fails or is slow, so that one
/// vendor cannot delay dispatch.
pub async fn best_effort<T>(read: impl Future<Output = Result<T>>) -> Option<T> {
    tokio::time::timeout(Duration::from_millis(1500), read).await.ok()?.ok()
}
