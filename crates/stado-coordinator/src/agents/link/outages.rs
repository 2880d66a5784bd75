//! Handles a failure of the secret store or the object store. The engine receives the cause, and no
//! attempt fails because of it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use stado_engine::{Dependency, Event};
use stado_model::{BatchId, BatchSpec};
use stado_vault::VaultError;
use tokio::time::{Instant, sleep, timeout};

use super::Link;
use super::starts::read_secrets;
use crate::agents::grants::is_store_failure;
use crate::state::AppState;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// The link is closed after this long, since a dead connection is noticed only by reading it.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

impl Link {
    /// Retries `write` while the store fails. The agent gets no answer meanwhile, so it keeps its
    /// unsent data.
    pub async fn retry_store<T, F>(&self, write: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .with_jitter()
            .without_max_times()
            .build();
        let mut is_first = true;
        let value = loop {
            let error = match write().await {
                Err(error) if is_store_failure(&error) => error,
                written => break written?,
            };
            self.report_store_failure(&error, std::mem::take(&mut is_first)).await;
            if Instant::now() >= deadline || self.state.stop.is_cancelled() {
                return Err(error);
            }
            let delay = delays.next().unwrap_or(MAX_RETRY_DELAY);
            self.state.stop.run_until_cancelled(sleep(delay)).await;
        };
        if self.store_error_reported.swap(false, Ordering::Relaxed) {
            self.state.send_event(Event::ObjectStore { link: self.id, failure: None }).await;
        }
        Ok(value)
    }

    /// Reports a failed read, which cannot be retried without delaying the heartbeats. The link
    /// ends after a pause, and the agent repeats its request when it reconnects.
    pub(super) async fn check_read<T>(&self, result: io::Result<T>) -> io::Result<T> {
        if let Err(error) = &result
            && is_store_failure(error)
        {
            self.report_store_failure(error, true).await;
            self.state.stop.run_until_cancelled(sleep(MAX_RETRY_DELAY)).await;
        }
        result
    }

    async fn report_store_failure(&self, error: &io::Error, is_first: bool) {
        if is_first {
            tracing::error!("an agent's work must wait for the object store: {error}");
        }
        self.store_error_reported.store(true, Ordering::Relaxed);
        let failure = Some(error.to_string());
        self.state.send_event(Event::ObjectStore { link: self.id, failure }).await;
    }
}

/// Checks whether an outage is over. A secret that is refused counts as success, so that the job is
/// sent and fails with that cause.
pub(crate) async fn probe(
    state: Arc<AppState>,
    batch: BatchId,
    dependency: Dependency,
    spec: Arc<BatchSpec>,
) {
    let check = async {
        match dependency {
            Dependency::SecretStore => {
                let secrets = state.job_secrets();
                match read_secrets(&secrets, &spec).await {
                    Err(VaultError::Unavailable(cause)) => Some(cause.to_string()),
                    _ => None,
                }
            }
            Dependency::ObjectStore => {
                let timed_out = |_| Err(io::Error::new(ErrorKind::TimedOut, "it does not answer"));
                let checked = timeout(PROBE_TIMEOUT, state.records.objects.check()).await;
                checked.unwrap_or_else(timed_out).err().map(|error| error.to_string())
            }
        }
    };
    if let Some(failure) = state.stop.run_until_cancelled(check).await {
        if let Some(cause) = &failure {
            tracing::warn!("{batch} must wait: {cause}");
        }
        state.send_event(Event::Probed { batch, failure }).await;
    }
}
