//! Keeps the results of an attempt that has ended, and builds its report.

use std::fs;
use std::path::Path;

use stado_content::Discard;
use stado_model::{Outcome, Report};

use super::Job;
use crate::data::error::{DataError, blocking};
use crate::data::results::Sources;

impl Job {
    /// Gathers the results in the attempt's folder, and deletes what is not returned unless the
    /// job's folders are kept.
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
        let discard = Discard::new(&self.discard.borrow()).unwrap_or_default();
        let (to, max_bytes) = (self.files.results.clone(), self.order.max_result_bytes);
        let may_move = self.order.spec.keep_on_failure.is_none();
        let keep = move || {
            let mut plan = sources.plan(&discard);
            let outcome = plan.limit(outcome, max_bytes);
            let kept = plan.keep(outcome, &sources.outputs, may_move, &to);
            kept.map_err(DataError::io("keep the job's outputs"))
        };
        let report = blocking(keep).await.unwrap_or_else(|error| Report::new(error.into()));
        self.log.set_largest(report.summary.largest.clone());
        if !self.is_retained(&report.outcome) {
            for dir in own.iter().filter(|dir| dir.symlink_metadata().is_ok()) {
                self.scratch.rename_and_delete(dir);
            }
        }
        report
    }
}

/// A folder that does not exist counts as empty.
fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).map_or_else(|_| !dir.exists(), |mut entries| entries.next().is_none())
}
