//! Working folders: one template for all the jobs of a batch, with the inputs that go with it.

mod copies;
mod prepared;
mod relocate;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use stado_model::{BatchId, Bundle, JobSpec};
use tokio::sync::watch;

use self::copies::Copies;
pub use self::copies::JobFolder;
use self::prepared::{FOLDER, TemplateId};
pub use self::prepared::{Progress, Setup};
pub use self::relocate::Relocation;
pub use self::snapshot::{BYTECODE, CLOCK_TICK, is_environment};
use crate::content::{self, Content, blocking};
use crate::download::Downloads;
use crate::folder::{self, Folder};
use crate::inputs::Inputs;
use crate::scratch::{Place, Scratch};
use crate::trouble;

const BETWEEN_TIDYINGS: Duration = Duration::from_hours(1);
const WHILE_DISK_IS_SHORT: Duration = Duration::from_secs(3);

pub struct Workdirs {
    scratch: Scratch,
    content: Content,
    /// Where the templates that have a setup are.
    prepared: PathBuf,
    templates: BTreeMap<TemplateId, Workdir>,
    inputs_root: PathBuf,
    inputs: HashMap<PathBuf, Weak<Inputs>>,
    tidied_at: Option<Instant>,
}

/// A hold on a working folder, which is deleted when the last one is dropped.
#[derive(Clone)]
pub struct Workdir {
    place: Arc<Place>,
    path: PathBuf,
    pub setup: Option<Arc<Setup>>,
    copies: Arc<Copies>,
    is_retired: Arc<AtomicBool>,
    inputs: Option<Arc<Inputs>>,
    made: watch::Receiver<Option<Result<(), String>>>,
    /// Of the one attempt that this hold was given to.
    waiting: Option<(Downloads, Arc<AtomicBool>)>,
}

impl Workdirs {
    pub fn new(folder: &Folder, scratch: Scratch, downloads: Downloads) -> Self {
        let (prepared, inputs_root) = (folder.prepared(), folder.inputs());
        let left = fs::read_dir(&inputs_root).into_iter().flatten().flatten();
        left.for_each(|inputs| scratch.throw_away(&inputs.path()));
        let restored = prepared::restore(&prepared, &scratch).into_iter();
        let templates = restored.map(|(id, place, progress)| {
            let made = watch::channel(Some(Ok(()))).1;
            (id.clone(), Workdir::new(id, place, progress, made, &scratch))
        });
        Self {
            templates: templates.collect(),
            content: Content::new(folder.content(), downloads),
            scratch,
            prepared,
            inputs_root,
            inputs: HashMap::new(),
            tidied_at: None,
        }
    }

    pub fn get(&mut self, batch: BatchId, spec: &JobSpec) -> Workdir {
        let id = TemplateId::of(batch, spec);
        let template = self.templates.get(&id).filter(|template| template.is_usable()).cloned();
        let mut template = template.unwrap_or_else(|| {
            let place = match id.setup {
                Some(_) => self.scratch.place_in(&self.prepared, &batch.to_string()),
                None => self.scratch.place(&batch.to_string()),
            };
            Workdir::make(id.clone(), place, self.content.clone(), &self.scratch)
        });
        template.inputs = (!spec.inputs.is_empty()).then(|| self.inputs_of(spec));
        self.templates.insert(id, template.clone());
        let waiting = (self.content.downloads.clone(), Arc::new(AtomicBool::new(true)));
        Workdir { waiting: Some(waiting), ..template }
    }

    fn inputs_of(&mut self, spec: &JobSpec) -> Arc<Inputs> {
        self.inputs.retain(|_, inputs| inputs.strong_count() > 0);
        let dir = folder::inputs_in(&self.inputs_root, spec);
        let known = self.inputs.entry(dir.clone()).or_default();
        let inputs = known.upgrade().unwrap_or_else(|| {
            let (content, scratch) = (self.content.clone(), self.scratch.clone());
            Arc::new(Inputs::new(dir, spec.inputs.clone(), content, scratch))
        });
        *known = Arc::downgrade(&inputs);
        inputs
    }

    /// Evicts content now and then, and soon after the disk runs short.
    pub fn tidy(&mut self) {
        let is_due = |wait| self.tidied_at.is_none_or(|at| at.elapsed() >= wait);
        if is_due(BETWEEN_TIDYINGS)
            || (is_due(WHILE_DISK_IS_SHORT) && self.content.shortfall(0) > 0)
        {
            self.tidied_at = Some(Instant::now());
            let content = self.content.clone();
            tokio::task::spawn_blocking(move || content.tidy());
        }
    }

    pub fn discard(&mut self, batch: BatchId) {
        let discarded = self.templates.extract_if(.., |id, _| id.batch == batch);
        discarded.filter_map(|(_, template)| template.setup).for_each(|setup| setup.unmark());
    }

    /// For an agent that will not be back. The rest goes with the scratch folder.
    pub fn discard_prepared(&mut self) {
        let with_setup = self.templates.values().filter(|template| template.setup.is_some());
        with_setup.for_each(|template| self.scratch.throw_away(&template.place.path));
    }

    pub fn batches(&self) -> Vec<BatchId> {
        self.templates.keys().map(|id| id.batch).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The next run of the agent takes over the templates that are set up.
impl Drop for Workdirs {
    fn drop(&mut self) {
        let is_set_up =
            |template: &&Workdir| template.setup.as_ref().is_some_and(|it| it.is_marked());
        self.templates.values().filter(is_set_up).for_each(|template| template.place.spare());
    }
}

impl Workdir {
    fn new(
        id: TemplateId,
        place: Place,
        progress: Progress,
        made: watch::Receiver<Option<Result<(), String>>>,
        scratch: &Scratch,
    ) -> Self {
        let inside = id.workdir.clone();
        let setup = id.setup.is_some().then(|| Arc::new(Setup::new(id, &place, progress)));
        let template = place.path.join(FOLDER);
        let path = template.join(&inside);
        let place = Arc::new(place);
        let copies = Copies::new(place.clone(), template, inside, setup.is_some(), scratch.clone());
        let (copies, is_retired) = (Arc::new(copies), Arc::default());
        Self { place, path, setup, copies, is_retired, inputs: None, made, waiting: None }
    }

    fn make(id: TemplateId, place: Place, content: Content, scratch: &Scratch) -> Self {
        let ((sender, made), bundle) = (watch::channel(None), id.bundle.clone());
        let workdir = Self::new(id, place, Progress::ToDo, made, scratch);
        let Self { place, path, .. } = workdir.clone();
        tokio::spawn(async move {
            tokio::select! {
                outcome = fill(place, path, bundle, content) => drop(sender.send(Some(outcome))),
                () = sender.closed() => {}
            }
        });
        workdir
    }

    pub async fn ready(&mut self) -> Result<&Path, String> {
        let made = self.made.wait_for(Option::is_some).await.ok().and_then(|made| made.clone());
        made.unwrap_or_else(|| Err("the working folder was not made".to_owned()))?;
        if let Some(inputs) = &self.inputs {
            inputs.ready().await?;
        }
        self.waiting.iter().for_each(|(_, waits)| waits.store(false, Ordering::Relaxed));
        Ok(&self.path)
    }

    pub fn awaits_download(&self) -> bool {
        let waiting = self.waiting.as_ref();
        waiting
            .is_some_and(|(downloads, waits)| waits.load(Ordering::Relaxed) && downloads.is_busy())
    }

    /// For a batch's only job, which runs in the template itself. After a restart of the agent it
    /// goes on there, with what it has written.
    pub async fn take_template(&self) -> Result<JobFolder, String> {
        self.is_retired.store(true, Ordering::Relaxed);
        self.copies.take_template(self.setup.as_ref().and_then(|setup| setup.finished_at())).await
    }

    pub async fn take_copy(&self) -> Result<JobFolder, String> {
        self.copies.take_copy().await
    }

    /// Makes the batch's later jobs start from a new template, and a new run of the setup.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
        if let Some(setup) = &self.setup {
            setup.unmark();
        }
    }

    fn is_usable(&self) -> bool {
        !self.is_retired.load(Ordering::Relaxed)
            && self.made.borrow().as_ref().is_none_or(|made| made.is_ok() && self.path.is_dir())
    }
}

async fn fill(
    place: Arc<Place>,
    path: PathBuf,
    bundle: Option<Bundle>,
    content: Content,
) -> Result<(), String> {
    const DOING: &str = "make the working folder";
    let Some(bundle) = bundle else {
        return fs::create_dir_all(path).map_err(|error| trouble::with_file(DOING, &error));
    };
    let fetched = content.fetch(&bundle, "working folder").await?;
    blocking(move || {
        // Neither may be deleted while the folder is being filled.
        let (_held, fetched) = (place, fetched);
        let unpacked = content::unpack_workdir(&content, &fetched.manifest, &path);
        unpacked.map_err(|error| trouble::with_archive(DOING, &error))
    })
    .await
}
