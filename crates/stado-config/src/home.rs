use std::path::{Path, PathBuf};

/// `STADO_HOME`: the owner-only folder that holds everything for one profile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// `root` must be absolute.
    pub fn at(root: PathBuf) -> Self {
        Self(root)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("stado.db")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("stado.sock")
    }

    /// Locked by the coordinator for as long as it runs.
    pub fn coordinator_lock(&self) -> PathBuf {
        self.0.join("coordinator.lock")
    }

    /// Where a background coordinator logs.
    pub fn coordinator_log(&self) -> PathBuf {
        self.0.join("coordinator.log")
    }

    /// The folder of this host's agent.
    pub fn agent(&self) -> PathBuf {
        self.0.join("agent")
    }
}
