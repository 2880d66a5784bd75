//! A batch's setup, run by the first of its jobs to reach this machine while the others wait.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join};
use stado_model::{Command, Outcome, Stage};

use super::command::Launch;
use super::environment::{Paths, SetupVariables, holds_any};
use super::{Job, Log};
use crate::scratch::Place;
use crate::trouble;
use crate::workdir::{Progress, Setup, Workdir};

impl Job {
    /// Waits for the batch's folder, and for its setup to have succeeded.
    pub(super) async fn prepare(
        &self,
        workdir: &mut Workdir,
        log: &mut Log,
    ) -> Result<Arc<SetupVariables>, Outcome> {
        let setup = workdir.setup.clone();
        // Jobs line up as they start, so the setup prints in the log that is being watched.
        let turn = OptionFuture::from(setup.as_ref().map(|setup| setup.turn.lock()));
        let made = async {
            let made = workdir.ready().await.map(Path::to_owned);
            if made.is_ok() && setup.is_some() {
                log.begin(Stage::Setup);
            }
            self.python.wait_if_needed_by(&self.spec).await;
            made
        };
        let (made, progress) = tokio::select! {
            biased;
            () = self.told_to_end() => return Err(Outcome::Cancelled),
            both = join(made, turn) => both,
        };
        let folder = made.map_err(Outcome::InfrastructureError)?;
        self.make_folders()?;
        let Some((setup, mut progress)) = setup.as_deref().zip(progress) else {
            return Ok(Arc::default());
        };
        match &*progress {
            Progress::Done { variables, .. } => Ok(variables.clone()),
            Progress::Failed { outcome, run_by } => {
                log.say(&format!("setup failed; its output is in the log of {}", run_by.job));
                Err(outcome.clone())
            }
            Progress::ToDo => match self.run_setup(setup, &folder, log).await {
                Ok((variables, tmp)) => {
                    let variables = Arc::new(variables);
                    *progress = Progress::Done { variables: variables.clone(), _tmp: Some(tmp) };
                    Ok(variables)
                }
                Err(outcome @ Outcome::SetupFailed(_)) => {
                    *progress = Progress::Failed { outcome: outcome.clone(), run_by: self.id };
                    workdir.retire();
                    Err(outcome)
                }
                // It was stopped, and falls to the next job.
                Err(outcome) => Err(outcome),
            },
        }
    }

    /// Also returns its temporary folder, which its variables may name.
    async fn run_setup(
        &self,
        setup: &Setup,
        workdir: &Path,
        log: &mut Log,
    ) -> Result<(SetupVariables, Place), Outcome> {
        let tmp = self.temp_dirs.take();
        let tmp = tmp.map_err(|error| {
            Outcome::InfrastructureError(trouble::with_file("make $TMPDIR", &error))
        })?;
        let checkpoint = self.files.checkpoint();
        let environment =
            self.setup_environment(&Paths { workdir, tmp: &tmp.path, checkpoint: &checkpoint });
        let line = Command::Shell(self.spec.setup.clone().unwrap_or_default());
        let saved = self.files.setup_variables();
        let launch =
            Launch { line: &line, workdir, environment: &environment, variables: Some(&saved) };
        let outcome = self.execute(&launch, None, log).await.outcome;
        let after = fs::read(&saved).unwrap_or_default();
        // It holds the secrets too.
        let _ = fs::remove_file(&saved);
        match outcome {
            Outcome::Exited(0) => {
                let variables = SetupVariables::between(&environment, &after);
                // These are never written to disk, so a restarted agent then repeats the setup.
                let sealed = || self.secrets.0.values().chain(self.spec.env.values());
                if !variables.values().any(|value| holds_any(value, sealed())) {
                    setup.mark_done(&variables);
                }
                Ok((variables, tmp))
            }
            Outcome::Cancelled | Outcome::Interrupted(_) | Outcome::InfrastructureError(_) => {
                Err(outcome)
            }
            _ => {
                if self.spec.keep_on_failure.is_some() {
                    self.write_entrance(&launch);
                }
                Err(Outcome::SetupFailed(Box::new(outcome)))
            }
        }
    }
}
