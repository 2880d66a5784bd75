//! Encrypts a job's `--env` values for the database, and decrypts them for its agent.

use std::collections::BTreeMap;

use stado_model::{BatchSpec, SecretValues};
use stado_protocol::{ApiError, ErrorCode};
use stado_vault::{JobSecrets, VaultError};

use super::tokens;

const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";

/// Prepares `spec` for the database: its `env` goes into `sealed_env`.
pub(crate) fn encrypt(secrets: &JobSecrets, spec: &mut BatchSpec) -> Result<(), ApiError> {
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
pub(crate) fn decrypt(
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
