use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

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

    pub(super) async fn turn(&self) {
        let _first_in_line = self.queue.lock().await;
        while let Some(wait) = self.held_for() {
            sleep_until(Instant::now() + wait).await;
        }
        self.restart_interval();
    }

    pub(super) fn restart_interval(&self) {
        self.hold(self.interval);
    }

    /// Lets nobody through for `wait`.
    pub(super) fn hold(&self, wait: Duration) {
        let mut next = self.next();
        *next = (*next).max(Instant::now() + wait);
    }

    pub(super) fn held_for(&self) -> Option<Duration> {
        self.next().checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())
    }

    fn next(&self) -> MutexGuard<'_, Instant> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
