//! The agent's folder.
//!
//! ```text
//! agent.lock, agent.key, enrolment.json, funding.json
//! attempts/b7.3.1/   until its result is stored: record, log, two archives, the job's folders
//! cache/             the jobs' own, for as long as the machine lasts
//! content/           until the disk runs short: the parts of working folders and inputs, by hash
//! inputs/            until their batches end: inputs as jobs see them
//! prepared/          until their batch ends: working folders that have a setup
//! tmp                a link to the folder that holds the jobs' temporary folders
//! work/              for one run of the agent: working folders, checkpoints, what is being deleted
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stado_core::text;
use stado_model::{AttemptId, Bundle, JobSpec, Report};

use crate::AgentError;

const CACHE: &str = "cache";
const INPUTS: &str = "inputs";

pub struct Folder {
    root: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, AgentError> {
        let make = |path: &Path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.and_then(|()| path.canonicalize()).map_err(AgentError::file(path))
        };
        let root = make(dir)?;
        let path = root.join("agent.lock");
        let lock = File::options().create(true).append(true).open(&path);
        let mut lock = lock.map_err(AgentError::file(&path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => AgentError::AlreadyRunning,
            TryLockError::Error(cause) => AgentError::file(&path)(cause),
        })?;
        // On a full disk the agent must still start: delivering its results is what frees space.
        let pid = format!("{}\n", std::process::id());
        if let Err(error) = lock.set_len(0).and_then(|()| lock.write_all(pid.as_bytes())) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        let folder = Self { root, _lock: lock };
        make(&folder.attempts())?;
        make(&folder.root.join(CACHE))?;
        make(&folder.content())?;
        make(&folder.inputs())?;
        make(&folder.prepared())?;
        make(&folder.work())?;
        Ok(folder)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn attempts(&self) -> PathBuf {
        self.root.join("attempts")
    }

    pub fn attempt(&self, id: AttemptId) -> AttemptFiles {
        AttemptFiles(self.attempts().join(id.to_string()))
    }

    pub fn content(&self) -> PathBuf {
        self.root.join("content")
    }

    pub fn inputs(&self) -> PathBuf {
        self.root.join(INPUTS)
    }

    pub fn prepared(&self) -> PathBuf {
        self.root.join("prepared")
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn funding(&self) -> PathBuf {
        self.root.join("funding.json")
    }

    /// The secret that a machine's token is bound to. It is on disk before it is returned, since a
    /// machine that comes back without it is released.
    pub fn key(&self) -> Result<String, AgentError> {
        let path = self.root.join("agent.key");
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.make_key(&path),
            read => read,
        }
        .map_err(AgentError::file(&path))
    }

    fn make_key(&self, path: &Path) -> io::Result<String> {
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

/// Where a job's inputs are, below `root`. It follows from them alone, since what a setup makes
/// may name it.
pub fn inputs_in(root: &Path, spec: &JobSpec) -> PathBuf {
    let mut name = text::sha256_hex(serde_json::json!(spec.inputs).to_string().as_bytes());
    name.truncate(32);
    root.join(name).join("in")
}

pub fn random_hex<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex::encode(bytes))
}

#[derive(Clone)]
pub struct AttemptFiles(PathBuf);

/// A line of an attempt's record, which is for a later run of the agent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Started {
        pid: i32,
        started: u64,
        boot: String,
    },
    /// What its packed checkpoint is.
    Checkpointed(Bundle),
    /// Its outputs were packed a second time.
    Repacked,
    Ended(Report),
}

impl AttemptFiles {
    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn archive(&self) -> PathBuf {
        self.0.join("outputs.tar.zst")
    }

    pub fn outputs(&self) -> PathBuf {
        self.0.join("outputs")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    pub fn packed_checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint.tar.zst")
    }

    pub fn cache(&self) -> PathBuf {
        self.beside_attempts(CACHE)
    }

    pub fn inputs(&self, spec: &JobSpec) -> PathBuf {
        inputs_in(&self.all_inputs(), spec)
    }

    /// Holds the inputs of every batch.
    pub fn all_inputs(&self) -> PathBuf {
        self.beside_attempts(INPUTS)
    }

    fn beside_attempts(&self, name: &str) -> PathBuf {
        self.0.ancestors().nth(2).unwrap_or(&self.0).join(name)
    }

    /// A shell line that is too long to be an argument.
    pub fn script(&self) -> PathBuf {
        self.0.join("script")
    }

    pub fn setup_variables(&self) -> PathBuf {
        self.0.join("setup-variables")
    }

    /// The record is not synced, and an attempt goes on without it: at worst, after a crash, its
    /// job runs again.
    pub fn note(&self, note: &Note) {
        let append = || {
            let line = serde_json::to_string(note)? + "\n";
            File::options()
                .create(true)
                .append(true)
                .open(self.record())?
                .write_all(line.as_bytes())
        };
        if let Err(error) = append() {
            tracing::warn!("cannot write {}: {error}", self.record().display());
        }
    }

    pub fn notes(&self) -> Vec<Note> {
        let record = fs::read_to_string(self.record()).unwrap_or_default();
        record.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// It bears its attempt's id, since the folder can pass to another.
    pub fn record(&self) -> PathBuf {
        self.0.join(self.0.file_name().unwrap_or_default()).with_added_extension("record")
    }
}
