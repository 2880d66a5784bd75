//! Packs the results of an attempt that has ended, and builds its report.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use stado_content::{Destination, Discard};
use stado_model::{Outcome, Report};

use super::{Control, Job};
use crate::data::error::{DataError, Result, blocking};
use crate::data::results::Sources;

impl Job {
    /// Packs the results, and deletes the attempt's copies of them unless those are kept.
    pub(super) async fn report(&self, mut outcome: Outcome, sources: Sources) -> Report {
        // A job that fills the disk dies of its own error, which there may be no room to log.
        if matches!(outcome, Outcome::Exited(1..) | Outcome::Signalled(_)) && self.disk_is_full() {
            let reason = outcome.reason().unwrap_or_default();
            outcome =
                Outcome::InfrastructureError(format!("disk full, and the job ended with {reason}"));
        }
        let mut own = vec![self.files.outputs.clone(), self.files.checkpoint.clone()];
        own.retain(|dir| !is_empty(dir));
        let has_checkpoint = sources.checkpoint.as_ref().is_some_and(|it| it.stored.is_some());
        // A job that produced nothing needs no blocking thread.
        if own.is_empty() && sources.written.paths.is_empty() && !has_checkpoint {
            return Report::new(outcome);
        }
        let packed = self.pack_results(outcome, Arc::new(sources)).await;
        let report = packed.unwrap_or_else(|error| Report::new(error.into()));
        if !self.is_retained(&report.outcome) {
            for dir in &own {
                self.scratch.rename_and_delete(dir);
            }
        }
        report
    }

    /// An update of the batch's `--discard` patterns restarts the packing.
    async fn pack_results(&self, outcome: Outcome, sources: Arc<Sources>) -> Result<Report> {
        loop {
            let mut patterns = self.discard.clone();
            let discard = Discard::new(&patterns.borrow_and_update()).unwrap_or_default();
            let is_outdated = move || patterns.has_changed().unwrap_or(false);
            let sources = sources.clone();
            let plan = blocking(move || Ok(sources.plan(&discard))).await?;
            self.log.set_largest(plan.summary.largest.clone());

            let must_restart = is_outdated.clone();
            let control = self.control.clone();
            let is_wanted = move || !is_outdated() && *control.borrow() != Control::Abandon;
            let path = self.files.archive.clone();
            let max_bytes = self.order.max_result_bytes;
            let outcome = outcome.clone();
            let pack = move || {
                let to = Destination { path: &path, max_bytes, is_wanted: &is_wanted };
                plan.pack(outcome, &to).map_err(DataError::archive("keep the job's outputs"))
            };
            let report = blocking(pack).await;
            if !must_restart() {
                return report.inspect(|it| self.log.set_largest(it.summary.largest.clone()));
            }
        }
    }
}

/// A folder that does not exist counts as empty.
fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).map_or_else(|_| !dir.exists(), |mut entries| entries.next().is_none())
}
