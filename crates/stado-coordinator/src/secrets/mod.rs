//! A job's secrets. The engine and the database hold them only encrypted or by name.

pub(crate) mod env;
pub(crate) mod shared_key;
mod tokens;

use std::time::Duration;

use stado_model::{JobSpec, SecretValues};
use stado_protocol::ApiError;
use stado_vault::{JobSecrets, VaultError};
use tokio::time::timeout;

use crate::Result;

/// How long a submit waits to learn whether a stored secret exists.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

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
        Ok(Err(VaultError::Unavailable(problem))) => problem,
        Ok(Err(error)) => return Err(ApiError::refused(error)),
        Err(_) => "the credential store is slow to give the job's secrets".to_owned(),
    };
    Ok(Some(format!("{problem}; the jobs wait until they can be read")))
}
