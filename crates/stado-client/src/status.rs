//! Reads the status of jobs, machines and hosts in as many pages as needed.

use bytes::Bytes;
use stado_model::{AttemptId, BatchId, JobState, MachineId, Target};
use stado_protocol::{
    ApiError, Cost, CostQuery, ErrorCode, Host, JobStatus, Page, ReleaseRequest, Status,
    check_host_name,
};

use crate::session::Session;
use crate::{Result, routes};

/// Limits the search for failed jobs in a large sweep.
const MAX_SEARCHED_PAGES: usize = 20;
const LOG_TAIL_BYTES: usize = 16 << 10;

impl Session {
    /// The counts and the machines of `target`, without a list of jobs.
    pub async fn summary(&self, target: Option<Target>) -> Result<Status> {
        self.call(routes::status(target), &Page::default()).await
    }

    /// The status with one page of jobs, without their costs.
    pub async fn page(&self, target: Target, from: u32) -> Result<Status> {
        let page = Page { from, limit: Page::MAX_JOBS };
        self.call(routes::progress(Some(target)), &page).await
    }

    /// The status with at least the first job and every job that has started. In a cancelled sweep
    /// those may be a few out of a million.
    pub async fn started_jobs(&self, target: Target) -> Result<Status> {
        self.jobs_before(target, first_unstarted).await
    }

    pub async fn all_jobs(&self, target: Target) -> Result<Status> {
        self.jobs_before(target, |_| u32::MAX).await
    }

    async fn jobs_before(&self, target: Target, end: fn(&Status) -> u32) -> Result<Status> {
        let page = async |from| {
            let page = Page { from, limit: Page::MAX_JOBS };
            self.call(routes::status(Some(target)), &page).await
        };
        let mut status = page(0).await?;
        while (status.jobs.len() as u64) < status.counts.total()
            && let Some(from) = status.jobs.last().map(|last| last.id.index + 1)
            && from < end(&status)
        {
            let more = page(from).await?.jobs;
            if more.is_empty() {
                let problem = format!("the coordinator left out jobs of {target}");
                return Err(ApiError::new(ErrorCode::Unknown, problem));
            }
            status.jobs.extend(more);
        }
        Ok(status)
    }

    /// Up to `limit` failed jobs, from `status` and then from the pages after it.
    pub async fn failed_jobs(
        &self,
        target: Target,
        status: &Status,
        limit: u64,
    ) -> Result<Vec<JobStatus>> {
        let wanted = limit.min(status.counts.failed) as usize;
        let has_failed = |job: &&JobStatus| job.state == JobState::Failed;
        let mut jobs = Vec::from_iter(status.jobs.iter().filter(has_failed).take(wanted).cloned());
        let mut from = status.jobs.last().map_or(0, |job| job.id.index + 1);
        for _ in 0..MAX_SEARCHED_PAGES {
            if jobs.len() >= wanted {
                break;
            }
            let more = self.page(target, from).await?.jobs;
            let Some(last) = more.last() else { break };
            from = last.id.index + 1;
            jobs.extend(more.iter().filter(has_failed).take(wanted - jobs.len()).cloned());
        }
        Ok(jobs)
    }

    /// The part of an attempt's log that starts at `offset`. It is empty at the log's current end.
    pub async fn log(&self, attempt: AttemptId, offset: u64) -> Result<Bytes> {
        self.call(routes::LOG.at(attempt).at(offset), &()).await
    }

    pub async fn cost(&self, target: Target) -> Result<Cost> {
        let query = CostQuery { id: Some(target), ..CostQuery::default() };
        Ok(self.call(routes::COST, &query).await?.total)
    }

    /// Orders the release of the machines that `batch` has left, and returns them.
    pub async fn release_machines(&self, batch: BatchId) -> Result<Vec<MachineId>> {
        let request = ReleaseRequest { left_by: Some(batch), ..ReleaseRequest::default() };
        Ok(self.call(routes::RELEASE, &request).await?.machines)
    }

    /// The end of the log of the job's last attempt.
    pub async fn log_tail(&self, job: &JobStatus) -> Result<String> {
        let Some(attempt) = job.history.last() else { return Ok(String::new()) };
        // The size of a lost attempt's log is unknown, so that log is read from its start.
        let mut offset = attempt.log_bytes.unwrap_or(0).saturating_sub(LOG_TAIL_BYTES as u64);
        let mut tail = Vec::new();
        loop {
            let part = self.log(attempt.id, offset).await?;
            if part.is_empty() {
                return Ok(String::from_utf8_lossy(&tail).into_owned());
            }
            offset += part.len() as u64;
            tail.extend(part);
            tail.drain(..tail.len().saturating_sub(LOG_TAIL_BYTES));
        }
    }

    pub async fn host(&self, name: &str) -> Result<Host> {
        check_host_name(name)?;
        let hosts = self.call(routes::HOSTS, &()).await?.hosts;
        hosts.into_iter().find(|host| host.name == name).ok_or_else(|| {
            let problem = format!("no host is registered as `{name}`; see `stado fleet ls`");
            ApiError::new(ErrorCode::NotFound, problem)
        })
    }
}

/// No job from this index on has started.
pub fn first_unstarted(status: &Status) -> u32 {
    status.batches.first().map_or(0, |batch| batch.next_index)
}
