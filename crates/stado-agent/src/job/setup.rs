//! A batch's setup, run by the first of its jobs to reach this machine while the others wait.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join};
use stado_model::{Command, Outcome, Stage};

use super::Job;
use super::environment::Paths;
use crate::data::AttemptDir;
use crate::data::error::DataError;
use crate::data::workdir::{Setup, SetupState, SetupVariables};
use crate::environment::contains_any;

impl Job {
    /// Waits for the batch's folder, and for its setup to have succeeded.
    pub(super) async fn prepare(&self) -> Result<Arc<SetupVariables>, Outcome> {
        let Self { workdir, log, .. } = self;
        let setup = workdir.setup.as_deref();
        // Jobs queue for the lock as they start, so the setup prints in the first job's log, which
        // is the one being watched.
        let state_lock = OptionFuture::from(setup.map(|setup| setup.state.lock()));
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
        let AttemptDir { root, outputs, checkpoint, cache, .. } = &self.files;
        for dir in [root, outputs, checkpoint, cache] {
            fs::create_dir_all(dir).map_err(DataError::io("make the job's folders"))?;
        }
        let Some((setup, mut state)) = setup.zip(state) else {
            return Ok(Arc::default());
        };
        match &*state {
            SetupState::Done { variables, .. } => Ok(variables.clone()),
            SetupState::Failed { outcome, run_by } => {
                log.write_notice(&format!("setup failed; its output is in the log of {run_by}"));
                Err(outcome.clone())
            }
            SetupState::Pending => self.run_setup(setup, &mut state, &folder).await,
        }
    }

    async fn run_setup(
        &self,
        setup: &Setup,
        state: &mut SetupState,
        workdir: &Path,
    ) -> Result<Arc<SetupVariables>, Outcome> {
        self.unless_stopped(self.open_mounts()).await?;
        let tmp = self.temp_dirs.take().map_err(DataError::io("make $TMPDIR"))?;
        let paths = Paths { workdir, tmp: &tmp.path, checkpoint: &self.files.checkpoint };
        let command = Command::Shell(self.order.spec.setup.clone().unwrap_or_default());
        let saved = self.files.root.join("setup-variables");
        let mut launch = self.launch(command, workdir, self.setup_environment(&paths));
        launch.shell.variables_file = Some(saved.clone());
        let outcome = self.execute(&launch, None).await.outcome;
        let after = fs::read(&saved).unwrap_or_default();
        // The file contains the secrets too.
        let _ = fs::remove_file(&saved);
        match outcome {
            Outcome::Exited(0) => {
                // The batch's other jobs then start with what the setup wrote to its mounts.
                self.unless_stopped(self.mounts.save(None)).await?;
                let variables = Arc::new(SetupVariables::diff(&launch.environment, &after));
                // These values are never written to disk, so if a variable contains one, a
                // restarted agent repeats the setup.
                let confidential =
                    self.order.secrets.0.values().chain(self.order.spec.env.values());
                if !variables.values().any(|value| contains_any(value, confidential.clone())) {
                    setup.mark_done(&variables);
                }
                *state = SetupState::Done { variables: variables.clone(), _tmp: Some(tmp) };
                Ok(variables)
            }
            // The setup was stopped, so the next job runs it.
            Outcome::Cancelled | Outcome::Interrupted(_) | Outcome::InfrastructureError(_) => {
                Err(outcome)
            }
            _ => {
                if self.order.spec.keep_on_failure.is_some() {
                    self.write_exec_script(&launch);
                }
                let failed = Outcome::SetupFailed(Box::new(outcome));
                let run_by = self.order.attempt.job;
                *state = SetupState::Failed { outcome: failed.clone(), run_by };
                self.workdir.retire();
                Err(failed)
            }
        }
    }
}
