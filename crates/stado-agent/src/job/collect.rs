//! Packs the results of an attempt that has ended.

use std::sync::Arc;

use stado_content::{Destination, Discard};

use super::{Job, Log, Order};
use crate::content::blocking;
use crate::results::{Packed, Sources};
use crate::trouble;

impl Job {
    /// An update of the batch's `--discard` patterns starts the work over.
    pub(super) async fn collect(&mut self, sources: Sources, log: &Log) -> Result<Packed, String> {
        let sources = Arc::new(sources);
        loop {
            let discard = Discard::new(&self.discard.borrow_and_update()).unwrap_or_default();
            let sources = sources.clone();
            let plan = blocking(move || Ok(sources.plan(&discard))).await?;
            log.set_largest(plan.summary.largest.clone());

            let (patterns, order) = (self.discard.clone(), self.order.clone());
            let (path, max_bytes) = (self.files.archive(), self.max_result_bytes);
            let packed = blocking(move || {
                let is_wanted = || {
                    !patterns.has_changed().unwrap_or(false) && *order.borrow() != Order::Abandon
                };
                let packed =
                    plan.pack(&Destination { path: &path, max_bytes, is_wanted: &is_wanted });
                packed.map_err(|error| trouble::with_archive("keep the job's outputs", &error))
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
