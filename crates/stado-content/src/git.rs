//! Queries git for the files that a repository tracks.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Debug, thiserror::Error)]
pub(super) enum GitError {
    #[error("cannot run git: {0}")]
    Spawn(std::io::Error),
    /// The first line of git's own message.
    #[error("{0}")]
    Failed(String),
}

pub(super) struct Repository {
    pub root: PathBuf,
    git_dir: PathBuf,
    /// Git is queried only about this folder, and only once a rule ignores something.
    scope: PathBuf,
    tracked: OnceCell<Result<BTreeSet<PathBuf>, GitError>>,
}

impl Repository {
    /// The repository whose top folder is `root`, for questions about `scope`.
    pub fn open(root: &Path, scope: &Path) -> Option<Self> {
        let marker = root.join(".git");
        // In a submodule or a worktree it is a file that names the real folder.
        let git_dir = match marker.metadata().ok()? {
            found if found.is_file() => root.join(read_path(&marker, "gitdir:")?),
            _ => marker,
        };
        Some(Self { root: root.into(), git_dir, scope: scope.into(), tracked: OnceCell::new() })
    }

    /// The path of `info/exclude`, which worktrees share with the main repository.
    pub fn exclude_file(&self) -> PathBuf {
        let common = read_path(&self.git_dir.join("commondir"), "").unwrap_or_default();
        self.git_dir.join(common).join("info/exclude")
    }

    /// Whether git tracks `path` or anything below it.
    pub fn tracks(&self, path: &Path) -> Result<bool, &GitError> {
        let tracked = self.tracked.get_or_init(|| self.list_tracked()).as_ref()?;
        let mut from_path = tracked.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        Ok(from_path.next().is_some_and(|next| next.starts_with(path)))
    }

    fn list_tracked(&self) -> Result<BTreeSet<PathBuf>, GitError> {
        if !self.git_dir.join("index").exists() {
            return Ok(BTreeSet::new());
        }
        // The repository may be another user's, so nothing that its config names may run: no file
        // monitor, no hook, and no transport for a lazy fetch. Naming its folders outright also
        // makes `safe.directory` unnecessary.
        let output = Command::new("git")
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ALLOW_PROTOCOL", "none")
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_WORK_TREE", &self.root)
            .arg("-C")
            .arg(&self.scope)
            .args(["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", "ls-files", "-z"])
            .output()
            .map_err(GitError::Spawn)?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            return Err(GitError::Failed(message.lines().next().unwrap_or("git failed").into()));
        }
        let names = output.stdout.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| self.scope.join(OsStr::from_bytes(name))).collect())
    }
}

fn read_path(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = fs::read(file).ok()?;
    Some(OsStr::from_bytes(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii()).into())
}
