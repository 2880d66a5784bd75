//! One attempt, from waiting for its working folder to its report.

mod collect;
mod command;
mod diagnosis;
mod entrance;
pub mod environment;
mod execute;
mod log;
mod mask;
mod setup;
pub mod shell;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use stado_content::Discard;
use stado_core::Size;
use stado_model::{AttemptId, JobSpec, Outcome, Report, ResultSummary, SecretValues, Stage};
use stado_protocol::link::EXEC_SCRIPT;
use tokio::sync::watch;

use self::command::Launch;
pub use self::environment::SetupVariables;
use self::environment::{Environment, Paths};
use self::execute::Execution;
pub use self::log::{Log, Progress};
use crate::boot::PythonInstall;
use crate::checkpoint::{Checkpoint, LastSave, Saver};
use crate::folder::AttemptFiles;
use crate::host::{self, Gpus};
use crate::process::Children;
use crate::results::{CHECKPOINT_FOLDER, CheckpointFiles, Origin, Sources, summary};
use crate::scratch::{Place, Scratch};
use crate::temp_dirs::TempDirs;
use crate::trouble;
use crate::workdir::{CLOCK_TICK, JobFolder, Workdir};

pub const OUTPUT_VARIABLE: &str = "STADO_OUTPUT_DIR";

/// What the agent wants of an attempt. It only ever moves down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    Run,
    /// End it, and keep what it left.
    Stop,
    /// The same, and whatever ended it meanwhile was no fault of its own.
    Interrupt,
    /// End it: nobody wants what it left.
    Abandon,
}

pub struct Job {
    pub id: AttemptId,
    pub spec: Arc<JobSpec>,
    pub gpus: Vec<u32>,
    /// What CUDA calls those.
    pub visible_devices: String,
    pub secrets: SecretValues,
    /// Those of the agent's variables that hold the machine's own key.
    pub hidden_variables: Vec<String>,
    pub max_result_bytes: u64,
    pub files: AttemptFiles,
    pub order: watch::Receiver<Order>,
    /// The batch's `--discard` patterns.
    pub discard: watch::Receiver<Vec<String>>,
    pub children: Children,
    pub python: PythonInstall,
    pub scratch: Scratch,
    pub temp_dirs: TempDirs,
    /// The script for `stado ssh`, which lasts while this is open.
    pub entrance: Mutex<Option<File>>,
}

pub struct Ended {
    pub report: Report,
    pub remains: Remains,
    /// The `--discard` patterns that the outputs were packed under.
    pub patterns: Vec<String>,
}

/// What `--keep-on-failure` keeps besides the attempt's own folder, until this is dropped.
#[derive(Default)]
pub struct Remains {
    _dirs: Option<JobDirs>,
    _entrance: Option<File>,
}

/// Dropping it deletes them.
struct JobDirs {
    folder: JobFolder,
    tmp: Place,
}

/// A job that is ready to start.
struct Ready {
    dirs: JobDirs,
    checkpoint_dir: PathBuf,
    environment: Environment,
}

impl Job {
    pub async fn run(
        mut self,
        mut workdir: Workdir,
        mut checkpoint: Checkpoint,
        mut log: Log,
        gpus: Gpus,
    ) -> Ended {
        log.hide(&self.secrets);
        let (mut report, kept) = match self.get_ready(&mut workdir, &mut checkpoint, &mut log).await
        {
            Ok(ready) => self.run_command(ready, checkpoint, &workdir, &mut log).await,
            Err(outcome) => {
                // A setup can write to `$STADO_OUTPUT_DIR` too.
                let sources =
                    self.sources(self.origin(Vec::new(), Vec::new()), &self.files.outputs());
                (self.report(outcome, sources, &log).await, None)
            }
        };
        let patterns = self.discard.borrow().clone();
        if !self.gpus.is_empty() && *self.order.borrow() != Order::Abandon {
            gpus.refresh().await;
        }
        log.finish();
        if let Some(failure) = log.failure() {
            report.outcome = Outcome::InfrastructureError(failure);
        }
        report.log_bytes = log.bytes();
        // The link must not outlast its descriptor, whose number will be used again.
        let entrance = self.entrance.get_mut().ok().and_then(Option::take);
        if entrance.is_some() && !self.is_kept(&report.outcome) {
            let _ = fs::remove_file(self.files.root().join(EXEC_SCRIPT));
        }
        Ended { report, remains: Remains { _dirs: kept, _entrance: entrance }, patterns }
    }

    /// A batch's only job needs no copy, unless a retry would then have to repeat the setup.
    fn runs_in_template(&self) -> bool {
        self.spec.is_single_job && (self.spec.retries == 0 || self.spec.setup.is_none())
    }

    async fn get_ready(
        &self,
        workdir: &mut Workdir,
        checkpoint: &mut Checkpoint,
        log: &mut Log,
    ) -> Result<Ready, Outcome> {
        let variables = self.prepare(workdir, log).await?;
        let ready = async {
            let folder = match self.runs_in_template() {
                true => workdir.take_template().await?,
                false => workdir.take_copy().await?,
            };
            let path = folder.workdir();
            let checkpoint_dir = match &self.spec.checkpoint {
                Some(name) => path.join(name),
                None => self.files.checkpoint(),
            };
            checkpoint.restore(&checkpoint_dir).await?;
            let broke = |error| trouble::with_file("make the job's folders", &error);
            let tmp = self.temp_dirs.take().map_err(broke)?;
            let paths = Paths { workdir: &path, tmp: &tmp.path, checkpoint: &checkpoint_dir };
            let environment = self.environment(&paths, &folder, &variables).map_err(broke)?;
            Ok(Ready { dirs: JobDirs { folder, tmp }, checkpoint_dir, environment })
        };
        tokio::select! {
            biased;
            () = self.told_to_end() => Err(Outcome::Cancelled),
            ready = ready => ready.map_err(Outcome::InfrastructureError),
        }
    }

    async fn run_command(
        &mut self,
        Ready { dirs: JobDirs { folder, tmp }, checkpoint_dir, environment }: Ready,
        checkpoint: Checkpoint,
        workdir: &Workdir,
        log: &mut Log,
    ) -> (Report, Option<JobDirs>) {
        let (spec, path) = (self.spec.clone(), folder.workdir());
        let origin = self.origin(self.caches(&environment, &path), vec![tmp.path.clone()]);
        let mut saver = Saver::new(checkpoint, checkpoint_dir.clone(), origin.clone()).await;
        log.begin(Stage::Running);
        let launch = Launch {
            line: &spec.command,
            workdir: &path,
            environment: &environment,
            variables: None,
        };
        let Execution { mut outcome, exit, left_running } =
            self.execute(&launch, Some(&mut saver), log).await;
        if *self.order.borrow() == Order::Abandon {
            saver.discard();
            return (Report::new(outcome), None);
        }
        let is_wanted = outcome != Outcome::Exited(0) || !self.discards_checkpoint();
        let last_save = saver.finish(exit, is_wanted, log).await;
        let (folder, shared_write) = match folder.compare().await {
            Ok(compared) => compared,
            Err(reason) => return (Report::new(Outcome::InfrastructureError(reason)), None),
        };
        if let Some(name) = shared_write {
            workdir.retire();
            if outcome == Outcome::Exited(0) {
                outcome = Outcome::Rejected(format!(
                    "a job changed {name:?} in the folder that the setup ran in, which other jobs \
                     may have seen; write by a path relative to the job's own folder, and replace \
                     an installed file instead of editing it"
                ));
            }
        }

        let LastSave { stored, has_unsaved_changes, left_out, problem } = last_save;
        // An interrupted job goes on from its checkpoint, and has little time to send more.
        let stands_for_folder = !has_unsaved_changes || *self.order.borrow() == Order::Interrupt;
        let stored = stored.filter(|_| stands_for_folder);
        let sources = Sources {
            inside: folder.inside().to_owned(),
            written: folder.written().to_vec(),
            checkpoint: Some(CheckpointFiles {
                dir: checkpoint_dir,
                name: spec.checkpoint.clone(),
                stored,
            }),
            ..self.sources(origin, folder.path())
        };
        let mut report = self.report(outcome, sources, log).await;
        if let Some(folder) = report.summary.checkpoint_path.clone() {
            let mut left_out = left_out;
            for entry in &mut left_out {
                entry.path = format!("{folder}/{}", entry.path);
            }
            summary::add_left_behind(&mut report.summary, left_out);
        }
        report.summary.warnings.extend(problem);
        if !left_running.is_empty() {
            report.summary.warnings.push(format!(
                "the job ended while {} still ran, which was stopped; to let it finish, end the \
                 command with `wait`",
                left_running.join(", ")
            ));
        }

        if self.is_kept(&report.outcome) {
            self.write_entrance(&launch);
            return (report, Some(JobDirs { folder, tmp }));
        }
        folder.give_back();
        self.temp_dirs.give_back(tmp);
        (report, None)
    }

    /// Packs the results, and deletes the attempt's copies of them unless those are kept.
    async fn report(&mut self, mut outcome: Outcome, sources: Sources, log: &Log) -> Report {
        // A job that fills the disk dies of its own error, which there may be no room to log.
        if matches!(outcome, Outcome::Exited(1..) | Outcome::Signalled(_)) && self.disk_is_full() {
            let reason = outcome.reason().unwrap_or_default();
            outcome =
                Outcome::InfrastructureError(format!("disk full, and the job ended with {reason}"));
        }
        let mut own = vec![self.files.outputs(), self.files.checkpoint()];
        own.retain(|dir| !is_empty(dir));
        let has_checkpoint = sources.checkpoint.as_ref().is_some_and(|it| it.stored.is_some());
        // A job that left nothing needs no other thread.
        if own.is_empty() && sources.written.is_empty() && !has_checkpoint {
            return Report::new(outcome);
        }
        let (output_bytes, summary) = match self.collect(sources, log).await {
            Ok(packed) => {
                if let Some(shortfall) = packed.shortfall.filter(|_| outcome == Outcome::Exited(0))
                {
                    outcome = Outcome::Rejected(shortfall);
                }
                (packed.bytes, packed.summary)
            }
            Err(reason) => {
                outcome = Outcome::InfrastructureError(reason);
                (0, ResultSummary::default())
            }
        };
        if !self.is_kept(&outcome) {
            own.iter().for_each(|dir| self.scratch.throw_away(dir));
        }
        Report { output_bytes, summary, ..Report::new(outcome) }
    }

    fn origin(&self, caches: Vec<PathBuf>, mut own: Vec<PathBuf>) -> Origin {
        own.extend([self.files.outputs(), self.files.checkpoint()]);
        let started = SystemTime::now() - CLOCK_TICK;
        Origin { started, inputs: self.files.all_inputs(), caches, own }
    }

    fn sources(&self, origin: Origin, root: &Path) -> Sources {
        let (outputs, root) = (self.files.outputs(), root.to_owned());
        Sources {
            origin,
            outputs,
            root,
            inside: PathBuf::new(),
            written: Vec::new(),
            checkpoint: None,
        }
    }

    fn make_folders(&self) -> Result<(), Outcome> {
        let files = &self.files;
        let folders = [files.root().to_owned(), files.outputs(), files.checkpoint(), files.cache()];
        let made = folders.iter().try_for_each(fs::create_dir_all);
        made.map_err(|error| {
            Outcome::InfrastructureError(trouble::with_file("make the job's folders", &error))
        })
    }

    fn discards_checkpoint(&self) -> bool {
        let name = Path::new(self.spec.checkpoint.as_deref().unwrap_or(CHECKPOINT_FOLDER));
        let patterns = self.discard.borrow();
        !patterns.is_empty() && Discard::new(&patterns).is_ok_and(|it| it.matches(name, true))
    }

    fn is_kept(&self, outcome: &Outcome) -> bool {
        self.spec.keep_on_failure.is_some() && outcome.is_failure()
    }

    fn disk_is_full(&self) -> bool {
        host::disk(self.files.root()).is_some_and(|(_, free)| free == Size::ZERO)
    }

    async fn told_to_end(&self) {
        let _ = self.order.clone().wait_for(|order| *order != Order::Run).await;
    }
}

/// Also true of what does not exist.
fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).map_or_else(|_| !dir.exists(), |mut entries| entries.next().is_none())
}
