//! A batch's setup, run by the first of its jobs to reach this machine while the others wait.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join};
use stado_model::{Command, Outcome, Stage};

use super::Job;
use super::environment::Paths;
use crate::data::workdir::{Setup, SetupState, SetupVariables, Workdir};
use crate::data::{Log, TempPath};
use crate::environment::contains_any;
use crate::error::DataError;

impl Job {
    /// Waits for the batch's folder, and for its setup to have succeeded.
    pub(super) async fn prepare(
        &self,
        workdir: &mut Workdir,
        log: &mut Log,
    ) -> Result<Arc<SetupVariables>, Outcome> {
        let setup = workdir.setup.clone();
        // Jobs queue for the lock as they start, so the setup prints in the first job's log, which
        // is the one being watched.
        let state_lock = OptionFuture::from(setup.as_ref().map(|setup| setup.state.lock()));
        let ready = async {
            let ready = workdir.ready().await;
            if ready.is_ok() && setup.is_some() {
                log.set_stage(Stage::Setup);
            }
            self.python.wait_if_needed_by(&self.order.spec).await;
            ready
        };
        let (ready, state) = tokio::select! {
            biased;
            () = self.wait_for_stop() => return Err(Outcome::Cancelled),
            both = join(ready, state_lock) => both,
        };
        let folder = ready?;
        self.make_folders()?;
        let Some((setup, mut state)) = setup.as_deref().zip(state) else {
            return Ok(Arc::default());
        };
        match &*state {
            SetupState::Done { variables, .. } => Ok(variables.clone()),
            SetupState::Failed { outcome, run_by } => {
                let job = run_by.job;
                log.write_notice(&format!("setup failed; its output is in the log of {job}"));
                Err(outcome.clone())
            }
            SetupState::Pending => match self.run_setup(setup, &folder, log).await {
                Ok((variables, tmp)) => {
                    let variables = Arc::new(variables);
                    *state = SetupState::Done { variables: variables.clone(), _tmp: Some(tmp) };
                    Ok(variables)
                }
                Err(outcome @ Outcome::SetupFailed(_)) => {
                    *state =
                        SetupState::Failed { outcome: outcome.clone(), run_by: self.order.attempt };
                    workdir.retire();
                    Err(outcome)
                }
                // The setup was stopped, so the next job runs it.
                Err(outcome) => Err(outcome),
            },
        }
    }

    /// Also returns the setup's temporary folder, since its variables may contain that path.
    async fn run_setup(
        &self,
        setup: &Setup,
        workdir: &Path,
        log: &mut Log,
    ) -> Result<(SetupVariables, TempPath), Outcome> {
        let tmp = self.temp_dirs.take().map_err(DataError::io("make $TMPDIR"))?;
        let paths = Paths { workdir, tmp: &tmp.path, checkpoint: &self.files.checkpoint };
        let environment = self.setup_environment(&paths);
        let command = Command::Shell(self.order.spec.setup.clone().unwrap_or_default());
        let saved = self.files.root.join("setup-variables");
        let mut launch = self.launch(&command, workdir, &environment);
        launch.shell.variables_file = Some(saved.clone());
        let outcome = self.execute(&launch, None, log).await.outcome;
        let after = fs::read(&saved).unwrap_or_default();
        // The file contains the secrets too.
        let _ = fs::remove_file(&saved);
        match outcome {
            Outcome::Exited(0) => {
                let variables = SetupVariables::diff(&environment, &after);
                // These values are never written to disk, so if a variable contains one, a
                // restarted agent repeats the setup.
                let confidential =
                    || self.order.secrets.0.values().chain(self.order.spec.env.values());
                if !variables.values().any(|value| contains_any(value, confidential())) {
                    setup.mark_done(&variables);
                }
                Ok((variables, tmp))
            }
            Outcome::Cancelled | Outcome::Interrupted(_) | Outcome::InfrastructureError(_) => {
                Err(outcome)
            }
            _ => {
                if self.order.spec.keep_on_failure.is_some() {
                    self.write_exec_script(&launch);
                }
                Err(Outcome::SetupFailed(Box::new(outcome)))
            }
        }
    }
}
