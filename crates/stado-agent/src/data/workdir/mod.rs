//! Working folders: each batch has a template, which is the base folder that its jobs get copies
//! of, and the inputs that go with it.

mod pool;
mod relocate;
mod setup;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use stado_model::BatchId;
use stado_protocol::link::AgentJob;
use tokio::sync::watch;

use self::pool::CopyPool;
pub use self::pool::JobFolder;
pub use self::relocate::Relocation;
use self::setup::TemplateId;
pub use self::setup::{Setup, SetupState, SetupVariables};
pub use self::snapshot::{CLOCK_TICK, PYCACHE, is_environment};
use crate::data::cache::Cache;
use crate::data::error::{DataError, Result};
use crate::data::inputs::Inputs;
use crate::data::{AgentDir, Scratch, TempPath, agent_dir};
use crate::util::dir_entries;

const EVICTION_INTERVAL: Duration = Duration::from_hours(1);
const LOW_DISK_EVICTION_INTERVAL: Duration = Duration::from_secs(3);

pub struct Workdirs {
    scratch: Scratch,
    cache: Cache,
    /// The folder for templates that have a setup.
    prepared: PathBuf,
    templates: BTreeMap<TemplateId, Workdir>,
    inputs_root: PathBuf,
    inputs: HashMap<PathBuf, Weak<Inputs>>,
    evicted_at: Option<Instant>,
}

/// The outcome of filling a template, once that has ended.
type Filled = watch::Receiver<Option<Result<()>>>;

/// A reference to a template, which is deleted when the last one is dropped.
#[derive(Clone)]
pub struct Workdir {
    pub setup: Option<Arc<Setup>>,
    pool: Arc<CopyPool>,
    is_retired: Arc<AtomicBool>,
    inputs: Option<Arc<Inputs>>,
    filled: Filled,
    /// Whether the attempt that got this reference still waits for its files.
    is_pending: Arc<AtomicBool>,
}

impl Workdirs {
    pub fn new(folder: &AgentDir, scratch: Scratch, cache: Cache) -> Self {
        for inputs in dir_entries(&folder.inputs) {
            scratch.rename_and_delete(&inputs.path());
        }
        let restored = setup::restore(&folder.prepared, &scratch).into_iter();
        let templates = restored.map(|(id, root, state)| {
            let filled = watch::channel(Some(Ok(()))).1;
            (id.clone(), Workdir::new(id, root, state, filled))
        });
        Self {
            templates: templates.collect(),
            cache,
            scratch,
            prepared: folder.prepared.clone(),
            inputs_root: folder.inputs.clone(),
            inputs: HashMap::new(),
            evicted_at: None,
        }
    }

    pub fn get(&mut self, batch: BatchId, spec: &AgentJob) -> Workdir {
        let id = TemplateId::new(batch, spec);
        let template = self.templates.get(&id).filter(|template| template.is_usable()).cloned();
        let mut template = template.unwrap_or_else(|| {
            let root = match id.setup {
                Some(_) => self.scratch.temp_path_in(&self.prepared, &batch.to_string()),
                None => self.scratch.temp_path(&batch.to_string()),
            };
            Workdir::create(id.clone(), root, self.cache.clone())
        });
        template.inputs = (!spec.inputs.is_empty()).then(|| self.inputs_of(spec));
        self.templates.insert(id, template.clone());
        Workdir { is_pending: Arc::new(AtomicBool::new(true)), ..template }
    }

    fn inputs_of(&mut self, spec: &AgentJob) -> Arc<Inputs> {
        self.inputs.retain(|_, inputs| inputs.strong_count() > 0);
        let dir = agent_dir::inputs_in(&self.inputs_root, spec);
        let known = self.inputs.entry(dir.clone()).or_default();
        let inputs = known.upgrade().unwrap_or_else(|| {
            Arc::new(Inputs::new(dir, spec, self.cache.clone(), self.scratch.clone()))
        });
        *known = Arc::downgrade(&inputs);
        inputs
    }

    /// Evicts from the content cache periodically, and soon after the disk runs low.
    pub fn evict_if_needed(&mut self) {
        let is_due = |wait| self.evicted_at.is_none_or(|at| at.elapsed() >= wait);
        if is_due(EVICTION_INTERVAL)
            || (is_due(LOW_DISK_EVICTION_INTERVAL) && self.cache.is_short_of(0))
        {
            self.evicted_at = Some(Instant::now());
            let cache = self.cache.clone();
            tokio::task::spawn_blocking(move || cache.evict_if_needed());
        }
    }

    pub fn discard(&mut self, batch: BatchId) {
        for (_, template) in self.templates.extract_if(.., |id, _| id.batch == batch) {
            template.retire();
        }
    }

    /// Deletes the templates that have a setup, for an agent that will not be restarted.
    pub fn discard_prepared(&mut self) {
        for template in self.templates.values().filter(|template| template.setup.is_some()) {
            self.scratch.rename_and_delete(&template.pool.root.path);
        }
    }

    pub fn batches(&self) -> Vec<BatchId> {
        self.templates.keys().map(|id| id.batch).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The next run of the agent takes over the templates that are set up.
impl Drop for Workdirs {
    fn drop(&mut self) {
        for template in self.templates.values() {
            if template.setup.as_ref().is_some_and(|setup| setup.finished_at().is_some()) {
                template.pool.root.keep();
            }
        }
    }
}

impl Workdir {
    fn new(id: TemplateId, root: TempPath, state: SetupState, filled: Filled) -> Self {
        Self {
            setup: id.setup.is_some().then(|| Arc::new(Setup::new(id.clone(), &root, state))),
            pool: Arc::new(CopyPool::new(root, id)),
            is_retired: Arc::default(),
            inputs: None,
            filled,
            is_pending: Arc::default(),
        }
    }

    fn create(id: TemplateId, root: TempPath, cache: Cache) -> Self {
        let (sender, filled) = watch::channel(None);
        let workdir = Self::new(id, root, SetupState::Pending, filled);
        let fill = fill_template(workdir.pool.clone(), cache);
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = fill => outcome,
                () = sender.closed() => return,
            };
            sender.send_replace(Some(outcome));
        });
        workdir
    }

    pub async fn ready(&self) -> Result<PathBuf> {
        let folder = async {
            let mut filled = self.filled.clone();
            let filled = filled.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            filled.unwrap_or(Err(DataError::WorkdirNotMade))
        };
        let inputs =
            async { if let Some(inputs) = &self.inputs { inputs.ready().await } else { Ok(()) } };
        tokio::try_join!(biased; folder, inputs)?;
        self.is_pending.store(false, Ordering::Relaxed);
        Ok(self.pool.template_workdir())
    }

    pub fn is_pending(&self) -> bool {
        self.is_pending.load(Ordering::Relaxed)
    }

    /// Lends a copy or, to a batch's only job, the template itself. After a restart of the agent,
    /// that job continues there with what it has written.
    pub async fn take_folder(&self, in_template: bool) -> Result<JobFolder> {
        if !in_template {
            return self.pool.take_copy().await;
        }
        self.is_retired.store(true, Ordering::Relaxed);
        self.pool.take_template(self.setup.as_ref().and_then(|setup| setup.finished_at())).await
    }

    /// Makes the batch's later jobs start from a new template, and a new run of the setup.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
        if let Some(setup) = &self.setup {
            setup.unmark();
        }
    }

    fn is_usable(&self) -> bool {
        let is_there =
            |filled: &Result<_, _>| filled.is_ok() && self.pool.template_workdir().is_dir();
        !self.is_retired.load(Ordering::Relaxed)
            && self.filled.borrow().as_ref().is_none_or(is_there)
    }
}

async fn fill_template(pool: Arc<CopyPool>, cache: Cache) -> Result<()> {
    const ACTION: &str = "make the working folder";
    let Some(bundle) = &pool.id.bundle else {
        return fs::create_dir_all(pool.template_workdir()).map_err(DataError::io(ACTION));
    };
    cache.unpack_workdir(bundle, pool.template_workdir()).await
}
