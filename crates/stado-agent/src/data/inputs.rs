//! `$STADO_INPUT_DIR`: one read-only folder for all the jobs that have the same inputs.
//!
//! File modes do not stop root, so the folder is checked before each job, and repaired if it has
//! changed.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stado_content::check_input_name;
use stado_model::Bundle;
use stado_protocol::link::AgentJob;
use tokio::sync::{Mutex, oneshot};

use crate::data::Scratch;
use crate::data::cache::{Cache, Replica, Request};
use crate::data::error::{DataError, Result, joined};
use crate::util::dir_entries;

const WHAT: &str = "input";

/// When this is dropped, the inputs go back to the cache.
pub struct Inputs {
    /// This folder is read-only, so its parent is what gets deleted.
    dir: PathBuf,
    roots: BTreeMap<String, Bundle>,
    cache: Cache,
    scratch: Scratch,
    placed: Mutex<BTreeMap<String, Replica>>,
}

impl Inputs {
    pub fn new(dir: PathBuf, spec: &AgentJob, cache: Cache, scratch: Scratch) -> Self {
        Self { dir, roots: spec.inputs.clone(), cache, scratch, placed: Mutex::default() }
    }

    /// Returns once the folder contains what was submitted, and nothing else.
    pub async fn ready(self: &Arc<Self>) -> Result<()> {
        // In its own task: a job that is cancelled meanwhile must not take an input from the others.
        let inputs = self.clone();
        let (_waiting, abandoned) = oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            let mut placed = inputs.placed.lock().await;
            let is_new = placed.len() < inputs.roots.len();
            tokio::select! {
                biased;
                _ = abandoned, if is_new => Ok(()),
                done = inputs.place(&mut placed) => done,
            }
        });
        joined(task.await)
    }

    async fn place(&self, placed: &mut BTreeMap<String, Replica>) -> Result<()> {
        let failed = DataError::io("make the inputs");
        self.remove_others(placed).map_err(failed)?;
        for (name, root) in &self.roots {
            check_input_name(name)?;
            let replica = match placed.remove(name) {
                Some(replica) => replica.restored(WHAT).await?,
                None => {
                    let request = Request {
                        root: root.clone(),
                        origin: format!("input {name}"),
                        is_read_only: true,
                    };
                    let mut replica = self.cache.replica(request, WHAT).await?;
                    replica.move_to(&self.dir.join(name)).map_err(failed)?;
                    replica
                }
            };
            placed.insert(name.clone(), replica);
        }
        fs::set_permissions(&self.dir, Permissions::from_mode(0o555)).map_err(failed)
    }

    /// Leaves the folder writable, with only the inputs that are `placed`.
    fn remove_others(&self, placed: &BTreeMap<String, Replica>) -> io::Result<()> {
        if self.dir.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            self.scratch.rename_and_delete(&self.dir);
        }
        fs::create_dir_all(&self.dir)?;
        fs::set_permissions(&self.dir, Permissions::from_mode(0o755))?;
        let is_input = |entry: &fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|it| placed.contains_key(it))
        };
        for other in dir_entries(&self.dir).filter(|entry| !is_input(entry)) {
            self.scratch.rename_and_delete(&other.path());
        }
        Ok(())
    }

    fn parent(&self) -> &Path {
        self.dir.parent().unwrap_or(&self.dir)
    }
}

impl Drop for Inputs {
    fn drop(&mut self) {
        self.placed.get_mut().clear();
        self.scratch.rename_and_delete(self.parent());
    }
}
