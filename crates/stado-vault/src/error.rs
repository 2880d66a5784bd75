use std::path::PathBuf;

use stado_config::ConfigError;

/// No message holds a stored value, or one that was offered for storing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VaultError {
    /// A role, type or JSON object that cannot be stored.
    #[error("{0}")]
    Refused(String),
    #[error("the vault has no item with the role {role}{hint}")]
    NotFound { role: String, hint: String },
    /// The vault or its key cannot be read or written.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error(transparent)]
    Home(#[from] ConfigError),
}
