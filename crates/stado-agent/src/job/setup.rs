//! A batch's setup, run by the first of its jobs to reach this machine while the others wait.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use stado_model::{Command, JobSpec, Outcome, Stage};

use super::{Job, Log};
use crate::prepared::{Progress, Setup};
use crate::process::Children;

impl Job {
    /// Returns once the job may start, or else with its outcome.
    pub(super) async fn set_up(
        &mut self,
        setup: Option<Arc<Setup>>,
        workdir: &Path,
        log: &mut Log,
        children: &Children,
    ) -> Result<(), Outcome> {
        let (Some(setup), Some(line)) = (setup, self.spec.setup.clone()) else { return Ok(()) };
        log.begin(Stage::Setup);
        let mut progress = tokio::select! {
            biased;
            () = self.told_to_end() => return Err(Outcome::Cancelled),
            progress = setup.turn.lock() => progress,
        };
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
