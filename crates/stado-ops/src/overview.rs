//! A summary of jobs, fleet, quota and spend, from the stores and the enabled vendors.

use futures_util::future::join;
use jiff::Timestamp;
use stado_protocol::{
    ApiError, FleetOverview, JobsOverview, Overview, Partial, SpendReport, WaitingBatch,
};

use crate::inventory::Access;
use crate::{Operator, Result};

impl Operator {
    pub async fn overview(&self, coordinator_running: bool) -> Result<Partial<Overview>> {
        let (listing, quota) = join(self.listing(None, Access::Normal), self.quota(None)).await;
        let listing = listing?;
        let fleet = FleetOverview {
            providers: self.compute_rows(&listing, None),
            hosts: self.hosts(coordinator_running).await?.hosts,
        };
        let (quota, warnings, quota_error) = match quota {
            Ok(mut report) => {
                report.quotas.retain(|row| self.profile.selection.check(&row.provider).is_ok());
                (Some(report.quotas), report.warnings, None)
            }
            Err(error) => (None, vec![error.message.clone()], Some(error)),
        };
        let store = self.store().await?;
        let live = store.live().await.map_err(ApiError::internal)?;
        let counts = store.counts().await.map_err(ApiError::internal)?;
        let batches = live.batches.into_iter();
        let waiting =
            batches.filter_map(|it| Some(WaitingBatch { batch: it.id, reason: it.waiting? }));
        let jobs = JobsOverview { counts, queue: live.controls.queue, waiting: waiting.collect() };
        let now = Timestamp::now();
        let horizon = SpendReport::horizon(now);
        let billed = store.machines_billed_after(horizon).await.map_err(ApiError::internal)?;
        let spend = SpendReport::new(&billed, self.profile.budgets, now).now;
        let overview = Overview { coordinator_running, jobs, fleet, quota, spend, warnings };
        Ok(Partial::new(overview, listing.first_error().or(quota_error)))
    }
}
