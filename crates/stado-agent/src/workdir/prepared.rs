//! Working folders that a setup has run in. They outlast a run of the agent, at the same path,
//! since what a setup installs often names it.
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
use stado_model::{AttemptId, BatchId, Bundle, JobSpec, Outcome};
use tokio::sync::Mutex;

use crate::job::SetupVariables;
use crate::linux;
use crate::scratch::{Place, Scratch};

pub const FOLDER: &str = "folder";
const DONE: &str = "done";

/// Which template a job's folder comes from. A coordinator with a new database counts its batches from 1 again,
/// so the id is not enough.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TemplateId {
    pub batch: BatchId,
    pub bundle: Option<Bundle>,
    /// Where the working folder is in the template.
    pub workdir: PathBuf,
    /// A digest of the setup and its variables.
    pub setup: Option<String>,
}

/// The setup of one template.
pub struct Setup {
    /// Held by the job that is running it.
    pub turn: Mutex<Progress>,
    id: TemplateId,
    mark: PathBuf,
}

pub enum Progress {
    ToDo,
    Done { variables: Arc<SetupVariables>, _tmp: Option<Place> },
    Failed { outcome: Outcome, run_by: AttemptId },
}

#[derive(Serialize, Deserialize)]
struct Mark {
    id: TemplateId,
    /// Nothing in the folder was synced, so it is trusted only until the machine restarts.
    boot: String,
    variables: SetupVariables,
}

impl TemplateId {
    pub fn of(batch: BatchId, spec: &JobSpec) -> Self {
        let digest =
            |line| text::sha256_hex(serde_json::json!([line, spec.env]).to_string().as_bytes());
        // It keeps its name, which `python -m NAME.train` from the folder above depends on.
        let name = spec.source.as_ref().and_then(|source| source.path.file_name());
        let workdir = Path::new("parent").join(name.unwrap_or("work".as_ref()));
        Self { batch, workdir, bundle: spec.bundle.clone(), setup: spec.setup.as_ref().map(digest) }
    }
}

impl Setup {
    pub fn new(id: TemplateId, place: &Place, progress: Progress) -> Self {
        Self { turn: Mutex::new(progress), id, mark: place.path.join(DONE) }
    }

    /// If this fails, the worst is that a later run of the agent repeats the setup.
    pub fn mark_done(&self, variables: &SetupVariables) {
        let mark = Mark {
            id: self.id.clone(),
            boot: linux::boot_id().to_owned(),
            variables: variables.clone(),
        };
        if let Err(error) = serde_json::to_vec(&mark)
            .map_err(Into::into)
            .and_then(|json| fs::write(&self.mark, json))
        {
            tracing::warn!("cannot write {}: {error}", self.mark.display());
        }
    }

    pub fn finished_at(&self) -> Option<SystemTime> {
        self.mark.metadata().ok()?.modified().ok()
    }

    pub fn is_marked(&self) -> bool {
        self.mark.exists()
    }

    pub fn unmark(&self) {
        let _ = fs::remove_file(&self.mark);
    }
}

/// The templates under `root` whose setup an earlier run finished. The others are deleted.
pub fn restore(root: &Path, scratch: &Scratch) -> Vec<(TemplateId, Place, Progress)> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let finished = |place: Place| {
        let mark: Mark = serde_json::from_slice(&fs::read(place.path.join(DONE)).ok()?).ok()?;
        for copy in fs::read_dir(&place.path).ok()?.flatten() {
            if copy.file_name() != FOLDER && copy.file_name() != DONE {
                scratch.throw_away(&copy.path());
            }
        }
        let progress = Progress::Done { variables: Arc::new(mark.variables), _tmp: None };
        (mark.boot == linux::boot_id()).then_some((mark.id, place, progress))
    };
    entries.map(|entry| scratch.place_at(entry.path())).filter_map(finished).collect()
}
