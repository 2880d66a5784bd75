//! Packs the results of an attempt that has ended, and builds its report.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use stado_content::{Destination, Discard};
use stado_model::{Outcome, Report, ResultSummary};

use super::{Control, Job};
use crate::data::Log;
use crate::data::results::{Packed, Sources};
use crate::error::{DataError, blocking};

impl Job {
    /// Packs the results, and deletes the attempt's copies of them unless those are kept.
    pub(super) async fn report(
        &mut self,
        mut outcome: Outcome,
        sources: Sources,
        log: &Log,
    ) -> Report {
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
        let (output_bytes, summary) = match self.pack_results(sources, log).await {
            Ok(packed) => {
                if let Some(overflow) = packed.overflow.filter(|_| outcome == Outcome::Exited(0)) {
                    outcome = Outcome::Rejected(overflow);
                }
                (packed.bytes, packed.summary)
            }
            Err(error) => {
                outcome = error.into();
                (0, ResultSummary::default())
            }
        };
        if !self.is_retained(&outcome) {
            for dir in &own {
                self.scratch.rename_and_delete(dir);
            }
        }
        Report { output_bytes, summary, ..Report::new(outcome) }
    }

    /// An update of the batch's `--discard` patterns restarts the packing.
    async fn pack_results(&mut self, sources: Sources, log: &Log) -> Result<Packed, DataError> {
        let sources = Arc::new(sources);
        loop {
            let discard = Discard::new(&self.discard.borrow_and_update()).unwrap_or_default();
            let sources = sources.clone();
            let plan = blocking(move || Ok(sources.plan(&discard))).await?;
            log.set_largest(plan.summary.largest.clone());

            let patterns = self.discard.clone();
            let control = self.control.clone();
            let path = self.files.archive.clone();
            let max_bytes = self.order.max_result_bytes;
            let packed = blocking(move || {
                let is_wanted = || {
                    !patterns.has_changed().unwrap_or(false)
                        && *control.borrow() != Control::Abandon
                };
                let packed =
                    plan.pack(&Destination { path: &path, max_bytes, is_wanted: &is_wanted });
                packed.map_err(DataError::archive("keep the job's outputs"))
            })
            .await;
            if !self.discard.has_changed().unwrap_or(false) {
                if let Ok(packed) = &packed {
                    log.set_largest(packed.summary.largest.clone());
                }
                return packed;
            }
        }
    }
}

/// A folder that does not exist counts as empty.
fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).map_or_else(|_| !dir.exists(), |mut entries| entries.next().is_none())
}
