//! Spaces out calls to respect a vendor's rate limit.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Lets callers through in order of arrival, a fixed interval apart.
pub(super) struct Pacer {
    interval: Duration,
    queue: tokio::sync::Mutex<()>,
    next: Mutex<Instant>,
}

impl Pacer {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, queue: tokio::sync::Mutex::new(()), next: Mutex::new(Instant::now()) }
    }

    pub(super) async fn wait(&self) {
        let _queue = self.queue.lock().await;
        while let Some(wait) = self.remaining_wait() {
            sleep_until(Instant::now() + wait).await;
        }
        self.restart_interval();
    }

    pub(super) fn restart_interval(&self) {
        self.pause(self.interval);
    }

    /// Blocks all callers for `wait`.
    pub(super) fn pause(&self, wait: Duration) {
        let mut next = self.next.lock();
        *next = (*next).max(Instant::now() + wait);
    }

    pub(super) fn remaining_wait(&self) -> Option<Duration> {
        self.next.lock().checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())
    }
}
