//! Templates that a setup has run in. They survive a restart of the agent at the same path, since
//! what a setup installs often contains that path.
//!
//! ```text
//! prepared/b7-…/folder   the template
//! prepared/b7-…/000001   a job's copy of it
//! prepared/b7-…/done     there once the setup has succeeded
//! ```

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use stado_core::text;
use stado_model::{BatchId, Bundle, JobId, Outcome};
use stado_protocol::link::AgentJob;
use tokio::sync::Mutex;

use crate::data::{Scratch, TempPath};
use crate::environment::{CHECKPOINT_VARIABLE, Environment, OUTPUT_VARIABLE, parse_listing};
use crate::os;
use crate::util::{dir_entries, read_json, warn_if_unwritten, write_json};

pub const TEMPLATE_FOLDER: &str = "folder";
const DONE_FILE: &str = "done";
/// Every shell sets these itself.
const SHELL_VARIABLES: [&str; 3] = ["_", "OLDPWD", "SHLVL"];

/// Identifies a template. The batch's id is not enough, since a coordinator with a new database
/// numbers its batches from 1 again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TemplateId {
    pub batch: BatchId,
    pub bundle: Option<Bundle>,
    /// The working folder's path within the template.
    pub workdir: PathBuf,
    /// A digest of the setup and its variables.
    pub setup: Option<String>,
}

pub struct Setup {
    /// Locked by the job that is running the setup.
    pub state: Mutex<SetupState>,
    id: TemplateId,
    marker: PathBuf,
}

/// A setup's temporary folder is kept, since its variables may contain that path.
pub enum SetupState {
    Pending,
    Done { variables: Arc<SetupVariables>, _tmp: Option<TempPath> },
    Failed { outcome: Outcome, run_by: JobId },
}

#[derive(Serialize, Deserialize)]
struct DoneMarker {
    id: TemplateId,
    /// Nothing in the folder was synced, so it is trusted only until the machine restarts.
    boot: String,
    variables: SetupVariables,
}

impl TemplateId {
    pub fn new(batch: BatchId, spec: &AgentJob) -> Self {
        let digest =
            |line| text::sha256_hex(serde_json::json!([line, spec.env]).to_string().as_bytes());
        // The folder keeps its name, which `python -m NAME.train` from the folder above depends on.
        let name = spec.source.as_ref().and_then(|source| source.path.file_name());
        let workdir = Path::new("parent").join(name.unwrap_or("work".as_ref()));
        Self { batch, workdir, bundle: spec.bundle.clone(), setup: spec.setup.as_ref().map(digest) }
    }
}

impl Setup {
    pub fn new(id: TemplateId, root: &TempPath, state: SetupState) -> Self {
        Self { state: Mutex::new(state), id, marker: root.path.join(DONE_FILE) }
    }

    /// If this fails, the worst is that a later run of the agent repeats the setup.
    pub fn mark_done(&self, variables: &SetupVariables) {
        let boot = os::boot_id().to_owned();
        let marker = DoneMarker { id: self.id.clone(), boot, variables: variables.clone() };
        warn_if_unwritten(&self.marker, write_json(&self.marker, &marker));
    }

    pub fn finished_at(&self) -> Option<SystemTime> {
        self.marker.metadata().ok()?.modified().ok()
    }

    pub fn unmark(&self) {
        let _ = fs::remove_file(&self.marker);
    }
}

/// The templates under `root` whose setup an earlier run finished. The others are deleted.
pub fn restore(root: &Path, scratch: &Scratch) -> Vec<(TemplateId, TempPath, SetupState)> {
    let finished = |root: TempPath| {
        let marker: DoneMarker = read_json(&root.path.join(DONE_FILE))?;
        for copy in fs::read_dir(&root.path).ok()?.flatten() {
            if copy.file_name() != TEMPLATE_FOLDER && copy.file_name() != DONE_FILE {
                scratch.rename_and_delete(&copy.path());
            }
        }
        let state = SetupState::Done { variables: Arc::new(marker.variables), _tmp: None };
        (marker.boot == os::boot_id()).then_some((marker.id, root, state))
    };
    let folders = dir_entries(root).map(|entry| scratch.delete_on_drop(entry.path()));
    folders.filter_map(finished).collect()
}

/// The variables that a setup exported or unset, which its batch's jobs inherit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SetupVariables {
    /// The value is `None` for a variable that the setup unset.
    pub changes: Vec<(OsString, Option<OsString>)>,
    /// The folders of the attempt that ran the setup. The values may contain these paths.
    pub outputs: PathBuf,
    pub checkpoint: PathBuf,
}

impl SetupVariables {
    /// `after` is the output of `env -0`. It is empty if the setup left no such list.
    pub fn diff(before: &Environment, after: &[u8]) -> Self {
        let after = parse_listing(after);
        // Some shells drop a variable whose name is not an identifier.
        let is_plain =
            |name: &OsStr| name.as_bytes().iter().all(|c| c.is_ascii_alphanumeric() || *c == b'_');
        let unset = before.keys().filter(|name| !after.is_empty() && !after.contains_key(*name));
        let unset = unset.filter(|name| is_plain(name)).map(|name| (name.clone(), None));
        let set = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
        let set = set.map(|(name, value)| (name.clone(), Some(value.clone())));
        let mut changes: Vec<_> = unset.chain(set).collect();
        changes.retain(|(name, _)| !SHELL_VARIABLES.iter().any(|it| name == it));
        let path = |name| before.get(OsStr::new(name)).map(PathBuf::from).unwrap_or_default();
        Self { changes, outputs: path(OUTPUT_VARIABLE), checkpoint: path(CHECKPOINT_VARIABLE) }
    }

    pub fn values(&self) -> impl Iterator<Item = &OsStr> {
        self.changes.iter().filter_map(|(_, value)| value.as_deref())
    }
}
