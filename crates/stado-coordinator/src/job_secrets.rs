//! A job's secrets become values only here, on their way in at a submit and on their way out to an
//! agent. The engine and the database hold nothing but what is sealed or named.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use stado_api::ApiError;
use stado_api::link::{AGENT_VARIABLES, ToAgent};
use stado_model::{AttemptId, BatchId, Bundle, JobSpec, SecretValues};
use stado_vault::{JobSecrets, VaultError};
use tokio::time::{sleep, timeout};

use crate::Result;

/// How long a submit waits to hear that a stored secret exists.
const PATIENCE: Duration = Duration::from_secs(2);
/// Between tries at a store that is down, before an attempt fails.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

/// Adds the submitter's `values` to `spec`, sealed, and refuses a secret that no attempt could be
/// given. Returns a warning if the store does not say.
pub(crate) async fn accept(
    secrets: &JobSecrets,
    spec: &mut JobSpec,
    values: &SecretValues,
) -> Result<Option<String>> {
    for name in spec.secrets.keys().chain(values.0.keys()) {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(ApiError::refused("a secret's name is empty or holds `=`"));
        } else if AGENT_VARIABLES.contains(&name.as_str()) {
            return Err(ApiError::refused(format!(
                "Stado sets {name} for each job, so --secret cannot"
            )));
        } else if spec.env.contains_key(name) {
            return Err(ApiError::refused(format!(
                "{name} is given with --env and --secret; keep one"
            )));
        }
    }
    secrets.admit(&spec.secrets).map_err(ApiError::refused)?;
    spec.secrets.extend(secrets.seal(values).map_err(ApiError::refused)?);
    spec.host_env.retain(|name, _| !spec.secrets.contains_key(name));
    let doubt = match timeout(PATIENCE, secrets.resolve(&spec.secrets)).await {
        Ok(Ok(_)) => return Ok(None),
        Ok(Err(VaultError::Unavailable(problem))) => problem,
        Ok(Err(error)) => return Err(ApiError::refused(error)),
        Err(_) => "the credential store is slow to give the job's secrets".to_owned(),
    };
    Ok(Some(format!("{doubt}; an attempt fails if they cannot be read when it starts")))
}

/// The attempts of one link whose secrets are being read. Those of a batch share one reading.
#[derive(Default)]
pub(crate) struct Starts {
    waiting: BTreeMap<BatchId, Vec<Start>>,
    readings: FuturesUnordered<BoxFuture<'static, (BatchId, Result<SecretValues, VaultError>)>>,
}

pub(crate) struct Start {
    pub attempt: AttemptId,
    pub spec: Arc<JobSpec>,
    pub gpus: Vec<u32>,
    pub among: Option<u32>,
}

impl Start {
    pub fn with(self, secrets: SecretValues, checkpoint: Option<Bundle>) -> ToAgent {
        let Self { attempt, spec, gpus, among } = self;
        ToAgent::Start { attempt, spec, gpus, secrets, checkpoint, among }
    }
}

impl Starts {
    pub fn add(&mut self, start: Start, secrets: Arc<JobSecrets>) {
        let (batch, spec) = (start.attempt.job.batch, start.spec.clone());
        if !self.waiting.contains_key(&batch) {
            self.readings.push(Box::pin(async move { (batch, resolve(&secrets, &spec).await) }));
        }
        self.waiting.entry(batch).or_default().push(start);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Says whether it was waiting.
    pub fn withdraw(&mut self, attempt: AttemptId) -> bool {
        let starts = self.waiting.get_mut(&attempt.job.batch);
        starts.is_some_and(|starts| starts.extract_if(.., |it| it.attempt == attempt).count() > 0)
    }

    /// None at once if nothing is being read.
    pub async fn next(&mut self) -> Option<(Vec<Start>, Result<SecretValues, VaultError>)> {
        let (batch, values) = self.readings.next().await?;
        Some((self.waiting.remove(&batch).unwrap_or_default(), values))
    }
}

async fn resolve(secrets: &JobSecrets, spec: &JobSpec) -> Result<SecretValues, VaultError> {
    for pause in PAUSES {
        match secrets.resolve(&spec.secrets).await {
            Err(VaultError::Unavailable(_)) => sleep(pause).await,
            answer => return answer,
        }
    }
    secrets.resolve(&spec.secrets).await
}
