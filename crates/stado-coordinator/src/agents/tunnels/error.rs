//! Why a tunnel is down. Each message is about the machine or the host.

use std::time::Duration;

use stado_engine::ConfigError;
use stado_tunnel::SshError;
use stado_vault::VaultError;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// Servers ban an address that fails to log in too often.
const MAX_DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum TunnelError {
    #[error(transparent)]
    Ssh(#[from] SshError),
    #[error(transparent)]
    Provider(#[from] stado_core::Error),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("its SSH connection was cut")]
    Cut,
    #[error("the coordinator is stopping")]
    Stopping,
    #[error("it is no rented machine")]
    NotRented,
    #[error("its provider cannot be called")]
    NoAdapter,
    #[error("{item} lacks its keys; add the host again with `stado fleet add`")]
    MissingKeys { item: String },
    #[error(
        "{cause}; if the host was reinstalled, check that fingerprint on it and give it to \
         `stado fleet add {host} USER@HOST --host-key FINGERPRINT`"
    )]
    HostKeyChanged { host: String, cause: SshError },
    #[error("{cause}; see `stado fleet key check {host}`")]
    HostRefusedLogin { host: String, cause: SshError },
    #[error("its agent cannot be started: {output}")]
    AgentNotStarted { output: String },
}

impl TunnelError {
    pub fn max_retry_delay(&self) -> Duration {
        match self {
            Self::HostKeyChanged { .. }
            | Self::HostRefusedLogin { .. }
            | Self::AgentNotStarted { .. } => MAX_DELAY_AFTER_REFUSAL,
            _ => MAX_RETRY_DELAY,
        }
    }
}
