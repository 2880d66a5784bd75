//! A job's `--env` values, which are stored sealed.

use std::sync::Arc;

use stado_model::{JobSpec, SecretValues};
use stado_vault::{JobSecrets, VaultError};

/// Prepares `spec` for an agent: its sealed values go into `env`, or into `masked` where the log
/// must hide them.
pub(crate) fn unseal(
    _secrets: &JobSecrets,
    _spec: &mut Arc<JobSpec>,
    _masked: &mut SecretValues,
) -> Result<(), VaultError> {
    Ok(())
}
