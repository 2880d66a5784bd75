//! From the submit until no machine of the check is left.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::{Money, format_duration};
use stado_model::{BatchId, Change, JobState, MachineId, MachineRecord, Target, Update};
use stado_protocol::{ApiError, CostQuery, ErrorCode, JobStatus, Page, ReleaseRequest};
use stado_store::Store;
use tokio::time::{sleep, timeout};

use super::report::History;
use super::{LaunchCheck, LaunchReport};
use crate::Result;

const PAUSE: Duration = Duration::from_millis(200);
const RELEASE_PATIENCE: Duration = Duration::from_mins(10);

struct Watch<'a> {
    check: &'a LaunchCheck<'a>,
    store: Store,
    tell: &'a dyn Fn(&str),
    batch: BatchId,
    budget: Money,
    /// Every machine that has been seen. One whose launch is refused stops being the batch's.
    machines: BTreeMap<MachineId, MachineRecord>,
    job: Option<JobStatus>,
    /// What the job waited for, if the queue timeout has cancelled it.
    overdue: Option<String>,
}

impl LaunchCheck<'_> {
    /// Returns once the release is confirmed, calling `tell` at each step. The first time that
    /// `interrupted` returns, the job is cancelled; the second time, the release is not waited for.
    pub async fn run(
        mut self,
        tell: impl Fn(&str),
        mut interrupted: impl AsyncFnMut(),
    ) -> Result<LaunchReport> {
        let (store, budget) =
            (self.operator.store().await?, self.cost_of(self.operator.least_rental()));
        self.request.steering.budget = Some(budget);
        let batch = self.session.write(async |api| api.submit(&self.request).await).await?.batch;
        let (machines, job, overdue) = Default::default();
        let mut watch =
            Watch { check: &self, store, tell: &tell, batch, budget, machines, job, overdue };

        let cause = tokio::select! {
            cause = watch.follow() => cause.unwrap_or_else(|error| Some(error.message)),
            () = interrupted() => Some("the check was interrupted".to_owned()),
        };
        let stopped_at = Timestamp::now();
        // Not to be interrupted: nothing else ends the bill soon.
        let released = match watch.order_release().await {
            Ok(()) => tokio::select! {
                released = watch.await_release() => released.map_err(|error| error.message),
                () = interrupted() => Err("the wait for it was interrupted".to_owned()),
            },
            Err(error) => Err(format!("it could not be ordered: {error}")),
        };
        let (log, cost_usd) = (watch.log().await, watch.cost_usd().await);
        let (machines, job) = (watch.machines.into_values().collect(), watch.job);
        let history = History { batch, machines, job, log, cause, stopped_at, released, cost_usd };
        Ok(self.report(&history).await)
    }
}

impl Watch<'_> {
    /// Returns why the job will not succeed, or nothing once it has.
    async fn follow(&mut self) -> Result<Option<String>> {
        let mut obstacle = None;
        loop {
            self.look().await?;
            match &self.job {
                Some(job) if job.state == JobState::Succeeded => return Ok(None),
                Some(job) if job.state.is_final() => {
                    let reason = self.overdue.clone().or(job.reason.clone());
                    return Ok(Some(reason.unwrap_or_else(|| "the job was cancelled".to_owned())));
                }
                _ => {}
            }
            if let Some(machine) = self.machines.values().find(|it| !it.is_in_service()) {
                return Ok(Some(machine.release_reason.clone().unwrap_or_default()));
            }
            if self.machines.is_empty() {
                // Twice, since our own launch, between two looks, also uses up quota.
                let before = std::mem::replace(&mut obstacle, self.obstacle().await?);
                if obstacle.is_some() && obstacle == before {
                    return Ok(obstacle);
                }
            }
            self.top_up().await;
            sleep(PAUSE).await;
        }
    }

    /// The machines are read first, so that a job's end is never seen later than its release.
    async fn look(&mut self) -> Result<()> {
        let mut records = self.store.machines_of(self.batch).await.map_err(ApiError::broken)?;
        for id in self.machines.keys() {
            if records.iter().all(|record| record.id != *id) {
                records.extend(self.store.machine(*id).await.map_err(ApiError::broken)?);
            }
        }
        for record in records {
            if self.machines.get(&record.id).is_none_or(|known| known.phase != record.phase) {
                (self.tell)(&format!("{}: {}", record.name, record.phase.word()));
            }
            self.machines.insert(record.id, record);
        }
        let (batch, page) = (Some(Target::Batch(self.batch)), Page { from: 0, limit: 1 });
        // As a write, so that a coordinator that has died is replaced.
        let mut status =
            self.check.session.write(async |api| api.progress(batch, page).await).await?;
        self.job = status.jobs.pop();
        self.overdue = status.batches.pop().filter(|it| it.timed_out).and_then(|it| it.waiting);
        Ok(())
    }

    /// Why the offer that was agreed to can no longer be rented, such as a launch that was refused.
    async fn obstacle(&self) -> Result<Option<String>> {
        let LaunchCheck { session, request, prospect, .. } = self.check;
        let preview = session.write(async |api| api.preview(request).await).await?;
        let (name, location) = (&prospect.offer.instance_type, &prospect.offer.location);
        let mut offers = preview.offers.into_iter();
        Ok(
            match offers
                .find(|it| it.offer.instance_type == *name && it.offer.location == *location)
            {
                Some(prospect) => prospect.passed_over,
                None => Some(format!("{name} is no longer offered")),
            },
        )
    }

    /// Keeps the budget ahead of the machine's bill by less than a second machine would need. So the
    /// coordinator rents none after a failed boot, and ends this one within minutes if we are killed.
    async fn top_up(&mut self) {
        let profile = self.check.operator.profile;
        let ahead = profile.budgets.wind_down + profile.machines.launch_grace / 2;
        let bills = self.machines.values().filter_map(MachineRecord::bill);
        let wanted: Money = bills.map(|bill| bill.through(Timestamp::now() + ahead)).sum();
        let (batch, wanted) = (self.batch, wanted.min(self.check.most_cost()));
        let update = || Update { budget: Change::Set(wanted), ..Update::default() };
        // If it cannot be raised, the budget stops the machine and the report says so.
        if wanted > self.budget
            && self.check.session.write(async |api| api.update(batch, update()).await).await.is_ok()
        {
            self.budget = wanted;
        }
    }

    async fn order_release(&self) -> Result<()> {
        let (session, batch) = (self.check.session, self.batch);
        session.write(async |api| api.cancel(Target::Batch(batch)).await).await?;
        let request = ReleaseRequest { left_by: Some(batch), ..ReleaseRequest::default() };
        session.write(async |api| api.release(&request).await).await.map(drop)
    }

    /// A machine that another batch has taken over is that batch's to release.
    async fn await_release(&mut self) -> Result<()> {
        let released = async {
            loop {
                self.look().await?;
                if !self
                    .machines
                    .values()
                    .any(|it| it.is_held() && it.payer() == Some(self.batch.into()))
                {
                    return Ok(());
                }
                sleep(PAUSE).await;
            }
        };
        timeout(RELEASE_PATIENCE, released).await.map_err(|_| {
            let waited = format_duration(RELEASE_PATIENCE);
            ApiError::new(ErrorCode::Timeout, format!("the vendor has had {waited} for it"))
        })?
    }

    /// Its start, which is all of it unless something is wrong.
    async fn log(&self) -> String {
        let Some(attempt) = self.job.as_ref().and_then(|job| job.history.last()) else {
            return String::new();
        };
        let log = self.check.session.read(async |api| api.log(attempt.id, 0).await).await;
        String::from_utf8_lossy(&log.unwrap_or_default()).into_owned()
    }

    async fn cost_usd(&self) -> Option<f64> {
        let query = CostQuery { id: Some(Target::Batch(self.batch)), ..CostQuery::default() };
        let ledger = self.check.session.read(async |api| api.cost(query).await).await;
        Some(ledger.ok()?.total.cost_usd)
    }
}
