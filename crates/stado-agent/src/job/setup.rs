//! A batch's setup, run by the first of its jobs to reach this machine while the others wait.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::{OptionFuture, join};
use stado_model::{Command, JobSpec, Outcome, Stage};

use super::{Job, Log};
use crate::prepared::{Progress, Setup};
use crate::process::Children;
use crate::workdir::Workdir;

impl Job {
    /// Returns the working folder, if it was made, and whether the job may start in it.
    pub(super) async fn prepare(
        &mut self,
        workdir: &mut Workdir,
        log: &mut Log,
        children: &Children,
    ) -> (Option<PathBuf>, Result<(), Outcome>) {
        let setup = workdir.setup.clone();
        // Jobs line up as they start, so the setup prints in the log that is being watched.
        let turn = OptionFuture::from(setup.as_ref().map(|setup| setup.turn.lock()));
        let made = async {
            let made = workdir.ready().await.map(Path::to_owned);
            setup.iter().filter(|_| made.is_ok()).for_each(|_| log.begin(Stage::Setup));
            made
        };
        let (made, progress) = tokio::select! {
            biased;
            () = self.told_to_end() => return (None, Err(Outcome::Cancelled)),
            both = join(made, turn) => both,
        };
        let folder = match made {
            Ok(folder) => folder,
            Err(reason) => return (None, Err(Outcome::Broke(reason))),
        };
        let outcome = match setup.as_deref().zip(progress) {
            Some((setup, mut progress)) => {
                self.set_up(setup, &mut progress, &folder, log, children).await
            }
            None => Ok(()),
        };
        (Some(folder), outcome)
    }

    async fn set_up(
        &mut self,
        setup: &Setup,
        progress: &mut Progress,
        workdir: &Path,
        log: &mut Log,
        children: &Children,
    ) -> Result<(), Outcome> {
        let Some(line) = self.spec.setup.clone() else { return Ok(()) };
        match &*progress {
            Progress::Done => return Ok(()),
            // Only a retry or a resumed batch tries again, for a setup that can recover.
            Progress::Failed { outcome, run_by, resumes }
                if self.id.number <= run_by.number && self.spec.resumes <= *resumes =>
            {
                // The log's folder is otherwise made only as a process starts.
                if fs::create_dir_all(self.files.root()).is_ok() {
                    log.say(&format!("setup failed; its output is in the log of {}", run_by.job));
                }
                return Err(outcome.clone());
            }
            Progress::ToDo | Progress::Failed { .. } => {}
        }

        // It serves every job, so it must not come to depend on this one's parameters.
        let spec = JobSpec { command: Command::Shell(line), row: None, ..(*self.spec).clone() };
        let own = std::mem::replace(&mut self.spec, Arc::new(spec));
        let outcome = self.execute(workdir, None, log, children).await;
        self.spec = own;
        match outcome {
            Outcome::Exited(0) => {
                setup.mark_done();
                *progress = Progress::Done;
                Ok(())
            }
            // It was stopped, and falls to the next job.
            Outcome::Cancelled | Outcome::Interrupted(_) | Outcome::Broke(_) => Err(outcome),
            _ => {
                let outcome = Outcome::SetupFailed(Box::new(outcome));
                let (run_by, resumes) = (self.id, self.spec.resumes);
                *progress = Progress::Failed { outcome: outcome.clone(), run_by, resumes };
                Err(outcome)
            }
        }
    }
}
