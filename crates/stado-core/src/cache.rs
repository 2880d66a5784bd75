//! A memory for answers that change slowly, such as prices, zones and images.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Result;

/// The last answer to one question, for a while. A failure is not remembered.
pub struct Cached<T> {
    life: Duration,
    last: Mutex<Option<(Instant, T)>>,
}

impl<T: Clone> Cached<T> {
    /// Keeps each answer for `life`.
    pub fn new(life: Duration) -> Self {
        Self { life, last: Mutex::new(None) }
    }

    /// The remembered answer, or else that of `read`. Callers wait for a read that is under way.
    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let mut last = self.last.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(at, _)| at.elapsed() < self.life) {
            return Ok(answer.clone());
        }
        let answer = read.await?;
        *last = Some((Instant::now(), answer.clone()));
        Ok(answer)
    }
}

/// The answer to a read that offers can do without, such as a price, unless it fails or is slow.
/// Dispatch does not wait long for one vendor's offers.
pub async fn if_prompt<T>(read: impl Future<Output = Result<T>>) -> Option<T> {
    tokio::time::timeout(Duration::from_millis(1500), read).await.ok()?.ok()
}
