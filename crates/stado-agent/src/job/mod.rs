//! One attempt, from waiting for its working folder to its report.

mod environment;
mod execute;
mod report;
mod setup;
mod snapshot;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use stado_content::{Discard, Manifest};
use stado_core::Size;
use stado_model::{Bundle, Command, Outcome, Report, Stage};
use stado_protocol::content::Target;
use stado_protocol::link::{EXEC_SCRIPT, SnapshotOrder, StartOrder};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinError;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::environment::Paths;
use self::execute::Executed;
use crate::boot::PythonInstall;
use crate::data::cache::Cache;
use crate::data::checkpoint::{CheckpointDir, LastSave, Restore, Saver, Sender};
use crate::data::error::{DataError, blocking, joined};
use crate::data::mounts::Mounts;
use crate::data::results::{
    CHECKPOINT_FOLDER, CheckpointFiles, Provenance, Sources, WrittenFiles, summary,
};
use crate::data::transfer::{Client, Downloads, Progress, Uploader};
use crate::data::workdir::{CLOCK_TICK, JobFolder, Workdir};
use crate::data::{AttemptDir, Guard, Log, Scratch, TempDirs, TempPath, output_to};
use crate::environment::Environment;
use crate::gpu::Gpus;
use crate::os;
use crate::runtime::{Launch, Runtime, shell};
use crate::util::lock;

/// The main loop's order to an attempt. It only ever moves down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Control {
    Run,
    /// Stop the job, and deliver its results.
    Stop,
    /// As `Stop`, but a failure meanwhile is not the job's fault.
    Interrupt,
    /// Stop the job, and discard its results.
    Abandon,
}

pub struct Job {
    pub order: StartOrder,
    /// The variables that limit the job to its GPUs.
    pub gpu_variables: Vec<(&'static str, String)>,
    /// The agent's variables that contain the machine's own key, which jobs must not see.
    pub hidden_variables: Vec<String>,
    pub files: AttemptDir,
    pub workdir: Workdir,
    pub log: Log,
    pub control: watch::Receiver<Control>,
    /// The batch's `--discard` patterns.
    pub discard: watch::Receiver<Vec<String>>,
    pub runtime: Arc<dyn Runtime>,
    pub gpus: Gpus,
    pub python: PythonInstall,
    pub scratch: Scratch,
    pub cache: Cache,
    pub client: Client,
    pub downloads: Downloads,
    /// The downloads that are the attempt's own.
    pub fetches: TaskTracker,
    pub mounts: Mounts,
    pub temp_dirs: TempDirs,
    pub snapshot_orders: tokio::sync::Mutex<mpsc::UnboundedReceiver<SnapshotOrder>>,
    /// The script for `stado ssh`, once it has been written.
    pub exec_script: Mutex<Option<fs::File>>,
}

pub struct Ended {
    pub report: Report,
    /// What `--keep-on-failure` keeps besides the attempt's own folder.
    pub retained_files: Guard,
}

impl Ended {
    pub fn from_panic(error: &JoinError) -> Self {
        let outcome = Outcome::InfrastructureError(format!("the agent failed: {error}"));
        let report = Report::new(outcome);
        Self { report, retained_files: Arc::new(()) }
    }
}

/// A job that is ready to start.
struct Ready {
    folder: JobFolder,
    tmp: TempPath,
    checkpoint_dir: PathBuf,
    restored: Option<Arc<Manifest>>,
    environment: Environment,
}

impl Job {
    pub async fn run(self) -> Ended {
        self.log.redact_secrets(&self.order.secrets);
        let (mut report, retained) = match self.prepare_files().await {
            Ok(ready) => self.run_command(ready).await,
            Err(outcome) => {
                // A setup can write to `$STADO_OUTPUT_DIR` too.
                let provenance = self.provenance(Vec::new(), Vec::new());
                let outputs = self.files.outputs.clone();
                let written = WrittenFiles { root: outputs.clone(), ..WrittenFiles::default() };
                let sources = Sources { provenance, outputs, written, checkpoint: None };
                (self.report(outcome, sources).await, None)
            }
        };
        match self.mounts.finish(&self.files).await {
            Ok(warnings) => report.summary.warnings.extend(warnings),
            Err(error) if report.outcome == Outcome::Exited(0) => report.outcome = error.into(),
            Err(error) => report.summary.warnings.push(error.to_string()),
        }
        if !self.order.gpus.is_empty() && *self.control.borrow() != Control::Abandon {
            self.gpus.refresh().await;
        }
        if let Some(failure) = self.log.finish() {
            report.outcome = failure.into();
        }
        report.log_bytes = self.log.bytes();
        // The script's symlink must not outlive its descriptor, whose number will be reused.
        let exec_script = lock(&self.exec_script).take();
        if exec_script.is_some() && !self.is_retained(&report.outcome) {
            let _ = fs::remove_file(self.files.root.join(EXEC_SCRIPT));
        }
        Ended { report, retained_files: Arc::new((retained, exec_script)) }
    }

    /// A batch's only job needs no copy, unless a retry would then have to repeat the setup.
    fn runs_in_template(&self) -> bool {
        let spec = &self.order.spec;
        spec.is_single_job && (spec.retries == 0 || spec.setup.is_none())
    }

    async fn prepare_files(&self) -> Result<Ready, Outcome> {
        // The checkpoint is downloaded beside the other files and the setup.
        let fetch = self.order.checkpoint.clone().map(|root| self.start_restore(root));
        let variables = self.prepare().await?;
        let ready = async {
            let restore = match fetch {
                Some(task) => Some(joined(task.await)?),
                None => None,
            };
            self.open_mounts().await?;
            let folder = self.workdir.take_folder(self.runs_in_template()).await?;
            let path = folder.workdir();
            let checkpoint_dir = match &self.order.spec.checkpoint {
                Some(name) => path.join(name),
                None => self.files.checkpoint.clone(),
            };
            let restored = restore.map(|restore| restore.place(&checkpoint_dir)).transpose()?;
            let failed = DataError::io("make the job's folders");
            if self.order.spec.has_output_to {
                fs::create_dir_all(&self.files.output_to).map_err(failed)?;
            }
            let tmp = self.temp_dirs.take().map_err(failed)?;
            let paths = Paths { workdir: &path, tmp: &tmp.path, checkpoint: &checkpoint_dir };
            let environment = self.environment(&paths, &folder, &variables).map_err(failed)?;
            Ok(Ready { folder, tmp, checkpoint_dir, restored, environment })
        };
        self.unless_stopped(ready).await
    }

    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, DataError>>,
    ) -> Result<T, Outcome> {
        tokio::select! {
            biased;
            () = self.wait_for_stop() => Err(Outcome::Cancelled),
            done = work => done.map_err(DataError::into),
        }
    }

    async fn open_mounts(&self) -> Result<(), DataError> {
        let _fetching = self.fetches.token();
        self.mounts.open(&self.order.spec.mounts).await
    }

    fn start_restore(&self, root: Bundle) -> AbortOnDropHandle<Result<Restore, DataError>> {
        let (downloads, cache, scratch) =
            (self.downloads.clone(), self.cache.clone(), self.scratch.clone());
        let fetching = self.fetches.token();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _fetching = fetching;
            Restore::fetch(&root, &downloads, cache, &scratch).await
        }))
    }

    fn checkpoint_sender(&self) -> Sender {
        let StartOrder { attempt, max_result_bytes, .. } = self.order;
        let uploader =
            Uploader::new(self.client.clone(), attempt, Target::Checkpoint, Progress::default());
        Sender::new(
            self.files.clone(),
            self.scratch.clone(),
            self.cache.clone(),
            uploader,
            max_result_bytes,
        )
    }

    async fn run_command(&self, ready: Ready) -> (Report, Option<Guard>) {
        let Ready { folder, tmp, checkpoint_dir, restored, environment } = ready;
        let path = folder.workdir();
        let provenance = self.provenance(self.caches(&environment, &path), vec![tmp.path.clone()]);
        let runtime = self.runtime.clone();
        let watched = CheckpointDir::new(checkpoint_dir.clone(), provenance.clone(), runtime);
        let mut saver = Saver::new(self.checkpoint_sender(), watched, restored.as_deref()).await;
        drop(restored);
        self.log.set_stage(Stage::Running);
        let launch = self.launch(self.order.spec.command.clone(), &path, environment);
        let Executed { mut outcome, exit, left_running } = tokio::select! {
            biased;
            executed = self.execute(&launch, Some(&mut saver)) => executed,
            never = self.send_snapshots(&folder, &checkpoint_dir, &provenance) => match never {},
        };
        if *self.control.borrow() == Control::Abandon {
            return (Report::new(outcome), None);
        }
        let is_wanted = outcome != Outcome::Exited(0) || !self.discards_checkpoint();
        let last_save = saver.finish(exit, is_wanted, &self.log).await;
        let (folder, changed_in_template) = match folder.find_changes().await {
            Ok(changes) => changes,
            Err(error) => return (Report::new(error.into()), None),
        };
        if let Some(name) = changed_in_template {
            self.workdir.retire();
            if outcome == Outcome::Exited(0) {
                outcome = Outcome::Rejected(format!(
                    "a job changed {name:?} in the folder that the setup ran in, which other jobs \
                     may have seen; write by a path relative to the job's own folder, and replace \
                     an installed file instead of editing it"
                ));
            }
        }

        if self.order.spec.has_output_to {
            let (files, dir) = (self.files.clone(), checkpoint_dir.clone());
            let keep = move || {
                output_to::keep_checkpoint(&files, &dir);
                Ok(())
            };
            let _ = blocking(keep).await;
        }

        let LastSave { stored, has_unsaved_changes, mut left_out, problem } = last_save;
        // An interrupted job continues from its checkpoint, and has little time to send more.
        let replaces_folder = !has_unsaved_changes || *self.control.borrow() == Control::Interrupt;
        let stored = stored.filter(|_| replaces_folder);
        let written = folder.written();
        let name = self.order.spec.checkpoint.clone();
        let checkpoint = Some(CheckpointFiles { dir: checkpoint_dir, name, stored });
        let outputs = self.files.outputs.clone();
        let sources = Sources { provenance, outputs, written, checkpoint };
        let mut report = self.report(outcome, sources).await;
        if let Some(folder) = report.summary.checkpoint_path.clone() {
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

        if self.is_retained(&report.outcome) {
            self.write_exec_script(&launch);
            return (report, Some(Arc::new((folder, tmp))));
        }
        folder.release();
        self.temp_dirs.release(tmp);
        (report, None)
    }

    fn provenance(&self, caches: Vec<PathBuf>, mut own: Vec<PathBuf>) -> Provenance {
        own.extend([self.files.outputs.clone(), self.files.checkpoint.clone()]);
        let started = SystemTime::now() - CLOCK_TICK;
        Provenance { started, inputs: self.files.all_inputs.clone(), caches, own }
    }

    fn launch(&self, command: Command, workdir: &Path, environment: Environment) -> Launch {
        let shell = shell::Options {
            program: self.order.spec.shell.clone(),
            log: self.files.log.clone(),
            script_file: self.files.root.join("script"),
            variables_file: None,
        };
        Launch { command, workdir: workdir.to_owned(), environment, shell }
    }

    fn discards_checkpoint(&self) -> bool {
        let name = Path::new(self.order.spec.checkpoint.as_deref().unwrap_or(CHECKPOINT_FOLDER));
        let patterns = self.discard.borrow();
        !patterns.is_empty() && Discard::new(&patterns).is_ok_and(|it| it.matches(name, true))
    }

    fn is_retained(&self, outcome: &Outcome) -> bool {
        self.order.spec.keep_on_failure.is_some() && outcome.is_failure()
    }

    fn disk_is_full(&self) -> bool {
        os::disk_space(&self.files.root).is_some_and(|disk| disk.free == Size::ZERO)
    }

    async fn wait_for_stop(&self) {
        let _ = self.control.clone().wait_for(|control| *control != Control::Run).await;
    }
}
