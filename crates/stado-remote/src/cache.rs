//! Answers that are slow to get, and are needed for each of many files.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::Result;

pub(crate) struct Cache<K, V> {
    lifetime: Duration,
    entries: Mutex<HashMap<K, Entry<V>>>,
}

struct Entry<V> {
    created_at: Instant,
    value: Arc<OnceCell<Result<V>>>,
}

impl<K: Eq + Hash + Clone, V: Clone> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    /// Callers that ask at the same time share one `load`, and its failure. A failure is not kept.
    pub async fn get(&self, key: K, load: impl Future<Output = Result<V>>) -> Result<V> {
        let cell = {
            let mut entries = self.entries.lock();
            let is_fresh = |entry: &Entry<V>| entry.created_at.elapsed() < self.lifetime;
            if !entries.get(&key).is_some_and(is_fresh) {
                entries.retain(|_, entry| is_fresh(entry));
            }
            let new = || Entry { created_at: Instant::now(), value: Arc::default() };
            entries.entry(key.clone()).or_insert_with(new).value.clone()
        };
        let value = cell.get_or_init(|| load).await.clone();
        if value.is_err() {
            self.entries.lock().remove(&key);
        }
        value
    }
}
