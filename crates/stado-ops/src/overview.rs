//! Jobs, fleet, quota and spend at a glance, from the configured stores and the enabled adapters alone.

use futures_util::future::join;
use jiff::Timestamp;
use serde::Serialize;
use stado_model::{BatchId, Counts, QueueState};
use stado_protocol::{ApiError, Spend, SpendReport};

use crate::{ComputeRow, Host, Operator, QuotaRow, Result};

#[derive(Debug, Serialize)]
pub struct Overview {
    pub coordinator_running: bool,
    pub jobs: JobsOverview,
    pub fleet: FleetOverview,
    /// Of the active vendors; unknown while the overlay cannot be read.
    pub quota: Option<Vec<QuotaRow>>,
    pub spend: Spend,
    pub warnings: Vec<String>,
    /// Why a part is unknown.
    #[serde(skip)]
    pub first_error: Option<ApiError>,
}

#[derive(Debug, Serialize)]
pub struct JobsOverview {
    pub counts: Counts,
    pub queue: QueueState,
    pub waiting: Vec<WaitingBatch>,
}

#[derive(Debug, Serialize)]
pub struct WaitingBatch {
    pub batch: BatchId,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct FleetOverview {
    pub providers: Vec<ComputeRow>,
    pub hosts: Vec<Host>,
}

impl Operator<'_> {
    pub async fn overview(&self, coordinator_running: bool) -> Result<Overview> {
        let (inventory, quota) = join(self.inventory(None), self.quota(None)).await;
        let inventory = inventory?;
        let fleet = FleetOverview {
            providers: self.compute_rows(&inventory, None),
            hosts: self.hosts(coordinator_running).await?,
        };
        let (quota, warnings, quota_error) = match quota {
            Ok(mut report) => {
                report.quotas.retain(|row| self.profile.selection.check(&row.provider).is_ok());
                (Some(report.quotas), report.warnings, None)
            }
            Err(error) => (None, vec![error.message.clone()], Some(error)),
        };
        let (jobs, first_error) =
            (self.jobs_overview().await?, inventory.first_error.or(quota_error));
        let spend = self.spend().await?;
        Ok(Overview { coordinator_running, jobs, fleet, quota, spend, warnings, first_error })
    }

    /// What counts against each of the budgets that all jobs share.
    async fn spend(&self) -> Result<Spend> {
        let now = Timestamp::now();
        let machines = self.store().await?.machines_billed_after(SpendReport::horizon(now)).await;
        Ok(SpendReport::of(&machines.map_err(ApiError::broken)?, self.profile.budgets, now).now)
    }

    async fn jobs_overview(&self) -> Result<JobsOverview> {
        let store = self.store().await?;
        let live = store.live().await.map_err(ApiError::broken)?;
        let batches = live.batches.into_iter();
        let waiting =
            batches.filter_map(|it| Some(WaitingBatch { batch: it.id, reason: it.waiting? }));
        let counts = store.counts().await.map_err(ApiError::broken)?;
        Ok(JobsOverview { counts, queue: live.controls.queue, waiting: waiting.collect() })
    }
}
