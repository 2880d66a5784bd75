//! Templates that a setup has run in. They survive a restart of the agent at the same path, since
//! what a setup installs often contains that path.
//!
//! ```text
//! prepared/b7-…/folder   the template
//! prepared/b7-…/000001   a job's copy of it
//! prepared/b7-…/done     there once the setup has succeeded
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use stado_core::text;
use stado_model::{AttemptId, BatchId, Bundle, Outcome};
use stado_protocol::link::AgentJob;
use tokio::sync::Mutex;

use crate::data::scratch::{Scratch, TempPath};
use crate::data::workdir::SetupVariables;
use crate::os;
use crate::util::{dir_entries, warn_if_unwritten};

pub const TEMPLATE_FOLDER: &str = "folder";
const DONE_FILE: &str = "done";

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

/// The setup of one template.
pub struct Setup {
    /// Locked by the job that is running the setup.
    pub state: Mutex<SetupState>,
    id: TemplateId,
    marker: PathBuf,
}

pub enum SetupState {
    Pending,
    Done { variables: Arc<SetupVariables>, _tmp: Option<TempPath> },
    Failed { outcome: Outcome, run_by: AttemptId },
}

#[derive(Serialize, Deserialize)]
struct DoneMarker {
    id: TemplateId,
    /// Nothing in the folder was synced, so it is trusted only until the machine restarts.
    boot: String,
    variables: SetupVariables,
}

impl TemplateId {
    pub fn of(batch: BatchId, spec: &AgentJob) -> Self {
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
        let marker = DoneMarker {
            id: self.id.clone(),
            boot: os::boot_id().to_owned(),
            variables: variables.clone(),
        };
        let json = serde_json::to_vec(&marker).map_err(Into::into);
        warn_if_unwritten(&self.marker, json.and_then(|json| fs::write(&self.marker, json)));
    }

    pub fn finished_at(&self) -> Option<SystemTime> {
        self.marker.metadata().ok()?.modified().ok()
    }

    pub fn is_marked(&self) -> bool {
        self.marker.exists()
    }

    pub fn unmark(&self) {
        let _ = fs::remove_file(&self.marker);
    }
}

/// The templates under `root` whose setup an earlier run finished. The others are deleted.
pub fn restore(root: &Path, scratch: &Scratch) -> Vec<(TemplateId, TempPath, SetupState)> {
    let entries = dir_entries(root);
    let finished = |root: TempPath| {
        let marker: DoneMarker =
            serde_json::from_slice(&fs::read(root.path.join(DONE_FILE)).ok()?).ok()?;
        for copy in fs::read_dir(&root.path).ok()?.flatten() {
            if copy.file_name() != TEMPLATE_FOLDER && copy.file_name() != DONE_FILE {
                scratch.rename_and_delete(&copy.path());
            }
        }
        let state = SetupState::Done { variables: Arc::new(marker.variables), _tmp: None };
        (marker.boot == os::boot_id()).then_some((marker.id, root, state))
    };
    entries.map(|entry| scratch.delete_on_drop(entry.path())).filter_map(finished).collect()
}
