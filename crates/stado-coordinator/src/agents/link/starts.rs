//! Attempts that wait to be sent while their secrets are read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use stado_model::{AttemptId, BatchId, BatchSpec, SecretValues};
use stado_vault::{JobSecrets, VaultError};
use tokio::time::timeout;

const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The attempts of one link whose secrets are being read. The attempts of a batch share one read.
#[derive(Default)]
pub(crate) struct PendingStarts {
    waiting: BTreeMap<BatchId, Vec<Start>>,
    reads: FuturesUnordered<BoxFuture<'static, (BatchId, Result<SecretValues, VaultError>)>>,
}

pub(crate) struct Start {
    pub attempt: AttemptId,
    pub spec: Arc<BatchSpec>,
    pub gpus: Vec<u32>,
    pub max_running: Option<u32>,
}

impl PendingStarts {
    pub fn add(&mut self, start: Start, secrets: Arc<JobSecrets>) {
        let (batch, spec) = (start.attempt.job.batch, start.spec.clone());
        if !self.waiting.contains_key(&batch) {
            self.reads.push(Box::pin(async move { (batch, read_secrets(&secrets, &spec).await) }));
        }
        self.waiting.entry(batch).or_default().push(start);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn set_discard(&mut self, batch: BatchId, patterns: &[String]) {
        for start in self.waiting.get_mut(&batch).into_iter().flatten() {
            Arc::make_mut(&mut start.spec).discard = patterns.to_vec();
        }
    }

    /// Removes an attempt, and returns whether it was waiting.
    pub fn withdraw(&mut self, attempt: AttemptId) -> bool {
        let starts = self.waiting.get_mut(&attempt.job.batch);
        starts.is_some_and(|starts| starts.extract_if(.., |it| it.attempt == attempt).count() > 0)
    }

    /// The attempts whose read finishes next. Returns None immediately if nothing is being read.
    pub async fn next(&mut self) -> Option<(Vec<Start>, Result<SecretValues, VaultError>)> {
        let (batch, values) = self.reads.next().await?;
        Some((self.waiting.remove(&batch).unwrap_or_default(), values))
    }
}

pub(super) async fn read_secrets(
    secrets: &JobSecrets,
    spec: &BatchSpec,
) -> Result<SecretValues, VaultError> {
    let timed_out =
        |_| Err(VaultError::unavailable(std::io::Error::other("the secret store does not answer")));
    timeout(READ_TIMEOUT, secrets.resolve(&spec.secrets)).await.unwrap_or_else(timed_out)
}
