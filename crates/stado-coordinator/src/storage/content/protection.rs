//! The holders that requests are using, which the collector leaves alone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stado_store::Key;

/// For each key, how many requests use it, and until when it is protected after them.
#[derive(Default)]
pub(super) struct Protected(Mutex<HashMap<Key, (usize, Instant)>>);

pub(crate) struct Protection<'a> {
    all: &'a Protected,
    key: Key,
    linger: Duration,
}

impl Protected {
    /// Protects `key` until `linger` after the result is dropped.
    pub fn add(&self, key: &Key, linger: Duration) -> Protection<'_> {
        self.0.lock().entry(key.clone()).or_insert((0, Instant::now())).0 += 1;
        Protection { all: self, key: key.clone(), linger }
    }

    /// Forgets the protections that have ended. The collector calls this only before it finds out
    /// what is needed, since a request that ends after that may have made its key needed.
    pub fn forget_ended(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, (users, until)| *users > 0 || *until > now);
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.0.lock().contains_key(key)
    }
}

impl Drop for Protection<'_> {
    fn drop(&mut self) {
        if let Some((users, until)) = self.all.0.lock().get_mut(&self.key) {
            *users -= 1;
            *until = (*until).max(Instant::now() + self.linger);
        }
    }
}
