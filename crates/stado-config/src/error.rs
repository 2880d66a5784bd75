use std::path::{Path, PathBuf};

/// Why the profile cannot be read or changed. The message names the setting and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("environment variable {name}: {problem}")]
    Variable { name: String, problem: String },
    /// A name or value that was just typed, or settings that do not fit together.
    #[error("{0}")]
    Setting(String),
}

impl ConfigError {
    pub(crate) fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn variable(name: &str, problem: impl ToString) -> Self {
        Self::Variable { name: name.to_owned(), problem: problem.to_string() }
    }
}
