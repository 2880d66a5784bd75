//! What a link does when the secret store or the object store fails. The engine is told the cause,
//! and no attempt ends for it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use stado_engine::{Dependency, Event};
use stado_model::{BatchId, JobSpec};
use stado_vault::VaultError;
use tokio::time::{Instant, sleep, timeout};

use super::Link;
use super::starts::read_secrets;
use crate::agents::grants::is_store_failure;
use crate::state::{AppState, Input};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// The link is closed after this long, since one that is not read cannot be seen to have died.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

impl Link {
    /// Repeats a write while the store fails. Nothing more is read from the agent meanwhile, so it
    /// keeps what it has yet to send.
    pub(super) async fn store<T, F>(&self, write: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            match write().await {
                Ok(value) => {
                    if self.store_is_in_doubt.swap(false, Ordering::Relaxed) {
                        self.send_event(Event::ObjectStore { link: self.id, failure: None }).await;
                    }
                    return Ok(value);
                }
                Err(error) if !is_store_failure(&error) => return Err(error),
                Err(error) => {
                    self.report_store_failure(&error, delay == FIRST_RETRY_DELAY).await;
                    if Instant::now() >= deadline || self.state.stop.is_cancelled() {
                        return Err(error);
                    }
                }
            }
            self.state.stop.run_until_cancelled(sleep(delay)).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }

    /// For a read, which cannot be repeated without holding up the heartbeats. The link ends after
    /// a pause, and the agent asks again on the next.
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
        self.store_is_in_doubt.store(true, Ordering::Relaxed);
        let failure = Some(error.to_string());
        self.send_event(Event::ObjectStore { link: self.id, failure }).await;
    }
}

/// A secret that is refused passes, so that the job is sent and fails with that cause.
pub(crate) async fn probe(
    state: Arc<AppState>,
    batch: BatchId,
    dependency: Dependency,
    spec: Arc<JobSpec>,
) {
    let check = async {
        match dependency {
            Dependency::SecretStore => {
                let secrets = state.job_secrets();
                match read_secrets(&secrets, &spec).await {
                    Err(VaultError::Unavailable(cause)) => Some(cause),
                    _ => None,
                }
            }
            Dependency::ObjectStore => {
                let silent = |_| Err(io::Error::new(ErrorKind::TimedOut, "it does not answer"));
                let checked = timeout(PROBE_TIMEOUT, state.records.objects.check()).await;
                checked.unwrap_or_else(silent).err().map(|error| error.to_string())
            }
        }
    };
    if let Some(failure) = state.stop.run_until_cancelled(check).await {
        if let Some(cause) = &failure {
            tracing::warn!("{batch} must wait: {cause}");
        }
        state.send(Input::Event(Event::Probed { batch, failure })).await;
    }
}
