//! Follows a launch check from its submit until none of its machines is left.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::{Money, format_duration};
use stado_model::{BatchId, Change, JobState, MachineId, Phase, Target, Update};
use stado_protocol::{
    ApiError, CostQuery, ErrorCode, JobStatus, LaunchHistory, LaunchMachine, LaunchMachinesRequest,
    LaunchReport, LaunchRun, Page, ReleaseRequest,
};
use tokio::time::{sleep, timeout};

use super::LaunchCheck;
use crate::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RELEASE_TIMEOUT: Duration = Duration::from_mins(10);
const MAX_LOG_BYTES: usize = 64 << 10;

struct RunningCheck<'a> {
    check: &'a LaunchCheck<'a>,
    on_step: &'a dyn Fn(&str),
    batch: BatchId,
    budget: Money,
    /// Every machine that has been seen.
    machines: BTreeMap<MachineId, LaunchMachine>,
    job: Option<JobStatus>,
    /// What the job waited for, if the queue timeout has cancelled it.
    timed_out_on: Option<String>,
}

impl LaunchCheck<'_> {
    /// Returns once the release is confirmed. The first time that `interrupted` returns, the job is
    /// cancelled. The second time, the release is no longer waited for.
    pub async fn run(
        mut self,
        on_step: impl Fn(&str),
        mut interrupted: impl AsyncFnMut(),
    ) -> Result<LaunchReport> {
        let budget = self.cost_of(self.terms.min_billed);
        self.request.limits.budget = Some(budget);
        let batch = self.session.write(async |api| api.submit(&self.request).await).await?.batch;
        let mut running = RunningCheck {
            check: &self,
            on_step: &on_step,
            batch,
            budget,
            machines: BTreeMap::new(),
            job: None,
            timed_out_on: None,
        };
        let failure = tokio::select! {
            failure = running.follow() => failure.unwrap_or_else(|error| Some(error.message)),
            () = interrupted() => Some("the check was interrupted".to_owned()),
        };
        let stopped_at = Timestamp::now();
        // The order cannot be interrupted, since nothing else would end the bill soon.
        let release_error = match running.order_release().await {
            Ok(()) => tokio::select! {
                released = running.wait_for_release() => released.err().map(|error| error.message),
                () = interrupted() => Some("the wait for it was interrupted".to_owned()),
            },
            Err(error) => Some(format!("it could not be ordered: {error}")),
        };
        let history = LaunchHistory::Submitted(Box::new(LaunchRun {
            batch,
            offer: self.offer.offer.clone(),
            log: running.log().await,
            cost_usd: running.cost_usd().await,
            machines: running.machines.into_keys().collect(),
            job: running.job,
            failure,
            stopped_at,
            release_error,
        }));
        self.session.operate(async |api| api.launch_report(self.provider, &history).await).await
    }
}

impl RunningCheck<'_> {
    /// Returns why the job will not succeed, or None once it has.
    async fn follow(&mut self) -> Result<Option<String>> {
        let mut obstacle = None;
        loop {
            self.poll().await?;
            match &self.job {
                Some(job) if job.state == JobState::Succeeded => return Ok(None),
                Some(job) if job.state.is_final() => {
                    let reason = self.timed_out_on.clone().or(job.reason.clone());
                    return Ok(Some(reason.unwrap_or_else(|| "the job was cancelled".to_owned())));
                }
                _ => {}
            }
            if let Some(machine) = self.machines.values().find(|it| it.status.state > Phase::Ready)
            {
                return Ok(Some(machine.status.release_reason.clone().unwrap_or_default()));
            }
            if self.machines.is_empty() {
                // An obstacle must be seen twice, since our own launch also uses up quota.
                let previous = std::mem::replace(&mut obstacle, self.obstacle().await?);
                if obstacle.is_some() && obstacle == previous {
                    return Ok(obstacle);
                }
            }
            self.raise_budget().await;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The machines are read first, so that a job's end is never seen later than its release.
    async fn poll(&mut self) -> Result<()> {
        let session = self.check.session;
        let known = self.machines.keys().copied().collect();
        let request = LaunchMachinesRequest { batch: self.batch, known };
        for machine in session.operate(async |api| api.launch_machines(&request).await).await? {
            let status = &machine.status;
            if self.machines.get(&status.number).is_none_or(|it| it.status.state != status.state) {
                (self.on_step)(&format!("{}: {}", status.name, status.state.as_str()));
            }
            self.machines.insert(status.number, machine);
        }
        let batch = Some(Target::Batch(self.batch));
        // `write` replaces a coordinator that has died.
        let mut status = session
            .write(async |api| api.progress(batch, Page { from: 0, limit: 1 }).await)
            .await?;
        self.job = status.jobs.pop();
        self.timed_out_on =
            status.batches.pop().filter(|it| it.timed_out).and_then(|it| it.waiting);
        Ok(())
    }

    /// Why the agreed offer can no longer be rented, such as a launch that was refused.
    async fn obstacle(&self) -> Result<Option<String>> {
        let LaunchCheck { session, request, offer, .. } = self.check;
        let preview = session.write(async |api| api.preview(request).await).await?;
        let agreed = &offer.offer;
        let current = preview.offers.into_iter().find(|it| {
            it.offer.instance_type == agreed.instance_type && it.offer.location == agreed.location
        });
        Ok(match current {
            Some(current) => current.skip_reason,
            None => Some(format!("{} is no longer offered", agreed.instance_type)),
        })
    }

    /// Keeps the budget just ahead of the bill. The coordinator then rents no second machine after a
    /// failed boot, and releases this one within minutes if this process is killed.
    async fn raise_budget(&mut self) {
        let needed: Money = self.machines.values().map(|machine| machine.budget_needed).sum();
        let needed = needed.min(self.check.max_cost());
        let batch = self.batch;
        let update = || Update { budget: Change::Set(needed), ..Update::default() };
        // If the update fails, the budget stops the machine and the report says so.
        if needed > self.budget
            && self.check.session.write(async |api| api.update(batch, update()).await).await.is_ok()
        {
            self.budget = needed;
        }
    }

    async fn order_release(&self) -> Result<()> {
        let session = self.check.session;
        session.write(async |api| api.cancel(Target::Batch(self.batch)).await).await?;
        let request = ReleaseRequest { left_by: Some(self.batch), ..ReleaseRequest::default() };
        session.write(async |api| api.release(&request).await).await?;
        Ok(())
    }

    /// A machine that another batch has taken over is not waited for.
    async fn wait_for_release(&mut self) -> Result<()> {
        let is_billing =
            |it: &LaunchMachine| it.status.state != Phase::Released && it.is_paid_by_batch;
        let released = async {
            loop {
                self.poll().await?;
                if !self.machines.values().any(is_billing) {
                    return Ok(());
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(RELEASE_TIMEOUT, released).await.map_err(|_| {
            let waited = format_duration(RELEASE_TIMEOUT);
            ApiError::new(ErrorCode::Timeout, format!("the vendor has had {waited} for it"))
        })?
    }

    /// The start of the log, which is all of it unless something is wrong.
    async fn log(&self) -> String {
        let Some(attempt) = self.job.as_ref().and_then(|job| job.history.last()) else {
            return String::new();
        };
        let log = self.check.session.read(async |api| api.log(attempt.id, 0).await).await;
        let mut log = log.unwrap_or_default();
        log.truncate(MAX_LOG_BYTES);
        String::from_utf8_lossy(&log).into_owned()
    }

    async fn cost_usd(&self) -> Option<f64> {
        let query = CostQuery { id: Some(Target::Batch(self.batch)), ..CostQuery::default() };
        let ledger = self.check.session.read(async |api| api.cost(query).await).await;
        Some(ledger.ok()?.total.cost_usd)
    }
}
