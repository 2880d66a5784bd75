//! The layout of the agent's folder. The names must not change, since an upgraded agent delivers
//! the results that an older one left.
//!
//! ```text
//! agent.lock, agent.key, enrolment.json, funding.json, mount-points.json
//! attempts/b7.3.1/   until its result is stored: record, log, results, the job's folders
//! cache/             the jobs' own, for as long as the machine lasts
//! content/           until the disk runs short: the chunks of working folders, by hash
//! inputs/            until their batches end: inputs as jobs see them
//! prepared/          until their batch ends: working folders that have a setup
//! replicas/          until the disk runs short: inputs, mounts and results that no job is using
//! tmp                a symlink to the folder that contains the jobs' temporary folders
//! work/              for one run of the agent: working folders, checkpoints, what is being deleted
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stado_core::text;
use stado_model::{AttemptId, Report};
use stado_protocol::link::AgentJob;

use crate::error::AgentError;
use crate::runtime::Handle;
use crate::util::{random_hex, warn_if_unwritten};

pub struct AgentDir {
    pub root: PathBuf,
    pub attempts: PathBuf,
    cache: PathBuf,
    pub content: PathBuf,
    pub inputs: PathBuf,
    pub prepared: PathBuf,
    pub replicas: PathBuf,
    pub work: PathBuf,
    _lock: File,
}

impl AgentDir {
    pub fn lock(dir: &Path) -> Result<Self, AgentError> {
        let create_dir = |path: &Path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.and_then(|()| path.canonicalize()).map_err(AgentError::file(path))
        };
        let root = create_dir(dir)?;
        let path = root.join("agent.lock");
        let lock = File::options().create(true).append(true).open(&path);
        let mut lock = lock.map_err(AgentError::file(&path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => AgentError::AlreadyRunning,
            TryLockError::Error(cause) => AgentError::file(&path)(cause),
        })?;
        // On a full disk the agent must still start: delivering its results is what frees space.
        let pid = format!("{}\n", std::process::id());
        warn_if_unwritten(&path, lock.set_len(0).and_then(|()| lock.write_all(pid.as_bytes())));
        let subfolder = |name| create_dir(&root.join(name)).map(|_| root.join(name));
        Ok(Self {
            attempts: subfolder("attempts")?,
            cache: subfolder("cache")?,
            content: subfolder("content")?,
            inputs: subfolder("inputs")?,
            prepared: subfolder("prepared")?,
            replicas: subfolder("replicas")?,
            work: subfolder("work")?,
            root,
            _lock: lock,
        })
    }

    pub fn attempt(&self, id: AttemptId) -> AttemptDir {
        let root = self.attempts.join(id.to_string());
        AttemptDir {
            record: root.join(format!("{id}.record")),
            log: root.join("log"),
            outputs: root.join("outputs"),
            results: root.join("results"),
            checkpoint: root.join("checkpoint"),
            last_checkpoint: root.join("last-checkpoint"),
            spooled_checkpoint: root.join("spooled-checkpoint"),
            unsaved_mounts: root.join("mounts"),
            output_to: root.join("output-to"),
            cache: self.cache.clone(),
            all_inputs: self.inputs.clone(),
            root,
        }
    }

    /// The secret that a machine's token is bound to. It is on disk before it is returned, since a
    /// machine that comes back without it is released.
    pub fn key(&self) -> Result<String, AgentError> {
        let path = self.root.join("agent.key");
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create_key(&path),
            read => read,
        }
        .map_err(AgentError::file(&path))
    }

    fn create_key(&self, path: &Path) -> io::Result<String> {
        let key = random_hex::<32>()?;
        let draft = path.with_extension("new");
        let mut file =
            File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(key.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(&self.root)?.sync_all()?;
        Ok(key)
    }
}

/// The folder below `root` for a job's inputs. The path depends only on the inputs, since files
/// that a setup creates may contain it.
pub fn inputs_in(root: &Path, spec: &AgentJob) -> PathBuf {
    let mut name = text::sha256_hex(serde_json::json!(spec.inputs).to_string().as_bytes());
    name.truncate(32);
    root.join(name).join("in")
}

/// The paths that one attempt uses.
#[derive(Clone, Default)]
pub struct AttemptDir {
    pub root: PathBuf,
    /// The name contains the attempt's id, since another attempt can reuse the folder.
    pub record: PathBuf,
    pub log: PathBuf,
    pub outputs: PathBuf,
    /// All that the job returns, once it has ended.
    pub results: PathBuf,
    pub checkpoint: PathBuf,
    /// A checkpoint that is still to be sent when the job has ended: its files, or its new chunks.
    pub last_checkpoint: PathBuf,
    pub spooled_checkpoint: PathBuf,
    /// The mounts that have changes left to save when the job has ended.
    pub unsaved_mounts: PathBuf,
    /// It exists if the results are to be copied to a bucket.
    pub output_to: PathBuf,
    /// The machine's cache, and the parent of every batch's inputs. All attempts share them.
    pub cache: PathBuf,
    pub all_inputs: PathBuf,
}

/// A line of an attempt's record, which a later run of the agent reads to recover the attempt.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordEntry {
    Started(Handle),
    Ended(Report),
}

impl AttemptDir {
    pub fn has_unsent_saves(&self) -> bool {
        [&self.last_checkpoint, &self.spooled_checkpoint, &self.unsaved_mounts, &self.output_to]
            .iter()
            .any(|it| it.exists())
    }

    /// The record is not synced, and a write may fail: at worst, the job runs again after a crash.
    pub fn append_record(&self, entry: &RecordEntry) {
        let append = || {
            let line = serde_json::to_string(entry)? + "\n";
            let mut file = File::options().create(true).append(true).open(&self.record)?;
            file.write_all(line.as_bytes())
        };
        warn_if_unwritten(&self.record, append());
    }

    pub fn read_record(&self) -> Vec<RecordEntry> {
        let record = fs::read_to_string(&self.record).unwrap_or_default();
        record.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_started_entry_keeps_its_stored_format() {
        let stored = r#"{"started":{"pid":7,"started":555,"boot":"id"}}"#;
        let entry: RecordEntry = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&entry).unwrap(), stored);
    }
}
