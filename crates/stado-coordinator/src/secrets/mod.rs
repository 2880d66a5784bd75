//! A job's secrets and `--env` values. The engine and the database have them only encrypted or by
//! name.

pub(crate) mod shared_key;
mod tokens;

use std::collections::BTreeMap;
use std::time::Duration;

use stado_model::{BatchSpec, JobSpec, SecretValues};
use stado_protocol::{ApiError, ErrorCode};
use stado_vault::{JobSecrets, VaultError};
use tokio::time::timeout;

use crate::Result;

/// How long a submit waits to learn whether a stored secret exists.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";

/// Encrypts the submitter's `values` into `spec`, and refuses a secret that no attempt could be
/// given. Returns a warning if the store does not answer.
pub(crate) async fn accept(
    secrets: &JobSecrets,
    spec: &mut JobSpec,
    values: &SecretValues,
) -> Result<Option<String>> {
    secrets.check_allowed(&spec.secrets).map_err(ApiError::refused)?;
    spec.secrets.extend(secrets.encrypt(values).map_err(ApiError::refused)?);
    spec.host_env.retain(|name, _| !spec.secrets.contains_key(name));
    let problem = match timeout(CHECK_TIMEOUT, secrets.resolve(&spec.secrets)).await {
        Ok(Ok(_)) => return Ok(None),
        Ok(Err(VaultError::Unavailable(problem))) => problem.to_string(),
        Ok(Err(error)) => return Err(ApiError::refused(error)),
        Err(_) => "the credential store is slow to give the job's secrets".to_owned(),
    };
    Ok(Some(format!("{problem}; the jobs wait until they can be read")))
}

/// Prepares `spec` for the database: its `env` goes into `sealed_env`.
pub(crate) fn encrypt_env(secrets: &JobSecrets, spec: &mut BatchSpec) -> Result<()> {
    let env = std::mem::take(&mut spec.env);
    if env.is_empty() {
        return Ok(());
    }
    // `--env PYTHONPATH` would otherwise leave its value there.
    spec.host_env.retain(|name, value| env.get(name) != Some(value));
    spec.sealed_env = Some(secrets.encrypt_env(&env).map_err(|error| match error {
        VaultError::Unavailable(_) => ApiError::new(ErrorCode::InfraDown, error),
        _ => ApiError::refused(error),
    })?);
    Ok(())
}

/// Decrypts the spec's variables into `env`, or into `masked` if the log must hide them.
pub(crate) fn decrypt_env(
    secrets: &JobSecrets,
    spec: &BatchSpec,
    env: &mut BTreeMap<String, String>,
    masked: &mut SecretValues,
) -> Result<(), VaultError> {
    if let Some(sealed) = &spec.sealed_env {
        *env = secrets.decrypt_env(sealed)?;
    }
    masked.0.extend(env.extract_if(.., |name, value| tokens::is_token(name, value)));
    // Jobs that are packed onto cores must not each start a thread for every core, as OpenMP would.
    if spec.shares_cores && spec.need.gpu.is_none() && !masked.0.contains_key(THREADS_VARIABLE) {
        env.entry(THREADS_VARIABLE.to_owned()).or_insert_with(|| spec.need.cpus.to_string());
    }
    Ok(())
}
