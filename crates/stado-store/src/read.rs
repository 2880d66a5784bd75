//! Queries that read the database.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::query;
use sqlx::query::Query;
use stado_model::{
    Attempt, Batch, BatchId, Controls, Counts, HostRecord, Job, LiveState, MachineId,
    MachineRecord, Notice, Pipeline, ProviderRecord, Target, User,
};

use crate::database::Statement;
use crate::{Result, Store, rows};

type Decode<T> = fn(&AnyRow) -> Result<T>;

impl Store {
    pub async fn live(&self) -> Result<LiveState> {
        let last = query(
            "SELECT (SELECT COALESCE(MAX(id), 0) FROM batches) AS batch, \
                    (SELECT COALESCE(MAX(id), 0) FROM machines) AS machine",
        );
        let last = last.fetch_one(&self.pool).await?;
        let jobs = query(
            "SELECT jobs.* FROM batches JOIN jobs ON jobs.batch = batches.id \
             WHERE queued + running > 0 \
               AND (state IN ('queued', 'running') OR job_index >= next_index) \
             ORDER BY batch, job_index",
        );
        let batches = query("SELECT * FROM batches WHERE queued + running > 0 ORDER BY id");
        let attempts = query("SELECT record FROM attempts WHERE is_open = 1");
        Ok(LiveState {
            batches: self.all(batches, rows::batch).await?,
            jobs: self.all(jobs, rows::job).await?,
            attempts: self.all(attempts, rows::record).await?,
            machines: self.open_machines().await?,
            providers: self.providers().await?,
            hosts: self.hosts().await?,
            controls: self.controls().await?,
            users: self.users().await?,
            last_batch: rows::number(&last, "batch")?,
            last_machine: rows::number(&last, "machine")?,
        })
    }

    /// The number of jobs in each state, over all jobs ever submitted.
    pub async fn counts(&self) -> Result<Counts> {
        let sums = query(
            "SELECT CAST(COALESCE(SUM(queued), 0) AS BIGINT) AS queued, \
                    CAST(COALESCE(SUM(running), 0) AS BIGINT) AS running, \
                    CAST(COALESCE(SUM(succeeded), 0) AS BIGINT) AS succeeded, \
                    CAST(COALESCE(SUM(failed), 0) AS BIGINT) AS failed, \
                    CAST(COALESCE(SUM(cancelled), 0) AS BIGINT) AS cancelled \
             FROM (SELECT queued, running, succeeded, failed, cancelled FROM batches \
                   WHERE queued + running > 0 \
                   UNION ALL SELECT 0, 0, succeeded, failed, cancelled FROM totals) AS counted",
        );
        rows::counts(&sums.fetch_one(&self.pool).await?)
    }

    pub async fn batch(&self, id: BatchId) -> Result<Option<Batch>> {
        let one = query("SELECT * FROM batches WHERE id = $1").bind(i64::from(id.0));
        Ok(self.all(one, rows::batch).await?.pop())
    }

    pub async fn batch_of_request(&self, request_key: &str) -> Result<Option<Batch>> {
        let one = query("SELECT * FROM batches WHERE request_key = $1").bind(request_key);
        Ok(self.all(one, rows::batch).await?.pop())
    }

    /// The counts of a batch, or of one job. None if there is no such batch or job.
    pub async fn counts_of(&self, target: Target) -> Result<Option<Counts>> {
        let Some(batch) = self.batch(target.batch()).await? else { return Ok(None) };
        let Target::Job(job) = target else { return Ok(Some(batch.counts)) };
        if !batch.range.indexes().contains(&job.index) {
            return Ok(None);
        }
        let found = self.jobs(&batch, job.index..=job.index).await?.pop();
        Ok(found.map(|(job, _)| Counts::of_one(job.state)))
    }

    /// The stages of a pipeline, in order.
    pub async fn stages(&self, pipeline: Pipeline) -> Result<Vec<Batch>> {
        let stages = query("SELECT * FROM batches WHERE id BETWEEN $1 AND $2 ORDER BY id");
        let bounds = [pipeline.first.0, pipeline.last.0].map(i64::from);
        self.all(bounds.into_iter().fold(stages, Query::bind), rows::batch).await
    }

    /// The batches that have `id` or one of its jobs as a prerequisite, oldest first. This scans
    /// every later batch, which only a rerun needs.
    pub async fn dependants(&self, id: BatchId) -> Result<Vec<Batch>> {
        // The patterns only spare decoding the specs that cannot match.
        let candidates = query(
            "SELECT * FROM batches WHERE id > $1 AND (spec LIKE $2 OR spec LIKE $3) ORDER BY id",
        );
        let candidates =
            candidates.bind(i64::from(id.0)).bind(format!("%{id}\"%")).bind(format!("%{id}.%"));
        let mut batches = self.all(candidates, rows::batch).await?;
        batches.retain(|it| it.spec.prerequisites().iter().any(|it| it.target.batch() == id));
        Ok(batches)
    }

    /// The latest `limit` batches and the oldest `limit` unfinished ones, newest first.
    pub async fn recent_batches(&self, limit: u32) -> Result<Vec<Batch>> {
        let recent = query(
            "SELECT * FROM (SELECT * FROM batches ORDER BY id DESC LIMIT $1) AS latest UNION \
             SELECT * FROM (SELECT * FROM batches WHERE queued + running > 0 ORDER BY id LIMIT $1) \
             AS unfinished ORDER BY id DESC",
        );
        self.all(recent.bind(i64::from(limit)), rows::batch).await
    }

    /// The batch's jobs at `indexes`, with or without a record, each with its attempts in order.
    pub async fn jobs(
        &self,
        batch: &Batch,
        indexes: RangeInclusive<u32>,
    ) -> Result<Vec<(Job, Vec<Attempt>)>> {
        // One statement, so that a job and its attempts are consistent.
        let recorded = query(
            "SELECT jobs.*, attempts.record FROM jobs LEFT JOIN attempts USING (batch, job_index) \
             WHERE jobs.batch = $1 AND jobs.job_index BETWEEN $2 AND $3 \
             ORDER BY jobs.job_index, attempts.number",
        );
        let bounds = [batch.id.0, *indexes.start(), *indexes.end()].map(i64::from);
        let recorded = bounds.into_iter().fold(recorded, Query::bind);
        let mut jobs: BTreeMap<_, _> =
            indexes.map(|index| (index, (batch.unrecorded_job(index), Vec::new()))).collect();
        for (job, attempt) in self.all(recorded, rows::job_and_attempt).await? {
            if let Some(entry) = jobs.get_mut(&job.id.index) {
                entry.0 = job;
                entry.1.extend(attempt);
            }
        }
        Ok(jobs.into_values().collect())
    }

    /// The machines that are unreleased, or whose name is still watched.
    pub async fn open_machines(&self) -> Result<Vec<MachineRecord>> {
        let open = query("SELECT record FROM machines WHERE is_open = 1 ORDER BY id");
        self.all(open, rows::record).await
    }

    /// The machines, including released ones, with this name or vendor's id.
    pub async fn machines_named(&self, name_or_id: &str) -> Result<Vec<MachineRecord>> {
        let named =
            query("SELECT record FROM machines WHERE name = $1 OR vendor_id = $1 ORDER BY id");
        self.all(named.bind(name_or_id), rows::record).await
    }

    pub async fn machine(&self, id: MachineId) -> Result<Option<MachineRecord>> {
        let one = query("SELECT record FROM machines WHERE id = $1").bind(i64::from(id.0));
        Ok(self.all(one, rows::record).await?.pop())
    }

    /// The machines, released or not, that are billed for any time after `moment`.
    pub async fn machines_billed_after(&self, moment: Timestamp) -> Result<Vec<MachineRecord>> {
        let billed = query("SELECT record FROM machines WHERE billed_until > $1");
        self.all(billed.bind(moment.as_millisecond()), rows::record).await
    }

    /// The machines that were last rented for the batch, newest first.
    pub async fn last_rented_for(&self, batch: BatchId, limit: u32) -> Result<Vec<MachineRecord>> {
        let last =
            query("SELECT record FROM machines WHERE rented_for = $1 ORDER BY id DESC LIMIT $2");
        self.all(last.bind(i64::from(batch.0)).bind(i64::from(limit)), rows::record).await
    }

    /// The machines that were rented for the batch or ran a job of it.
    pub async fn machines_of(&self, batch: BatchId) -> Result<Vec<MachineRecord>> {
        let used = query(
            "SELECT record FROM machines \
             WHERE rented_for = $1 OR id IN (SELECT machine FROM attempts WHERE batch = $1)",
        );
        self.all(used.bind(i64::from(batch.0)), rows::record).await
    }

    pub async fn attempts_on(&self, machine: MachineId) -> Result<Vec<Attempt>> {
        let run = query("SELECT record FROM attempts WHERE machine = $1");
        self.all(run.bind(i64::from(machine.0)), rows::record).await
    }

    pub async fn providers(&self) -> Result<Vec<ProviderRecord>> {
        self.all(query("SELECT record FROM providers ORDER BY id"), rows::record).await
    }

    /// All hosts, including removed ones.
    pub async fn hosts(&self) -> Result<Vec<HostRecord>> {
        self.all(query("SELECT record FROM hosts ORDER BY id"), rows::record).await
    }

    pub async fn controls(&self) -> Result<Controls> {
        let stored = self.all(query("SELECT record FROM controls"), rows::record).await?.pop();
        Ok(stored.unwrap_or_default())
    }

    /// All users, including those whose token is revoked.
    pub async fn users(&self) -> Result<Vec<User>> {
        self.all(query("SELECT record FROM users ORDER BY name"), rows::record).await
    }

    pub async fn user_with_token(&self, digest: &str) -> Result<Option<User>> {
        let one = query("SELECT record FROM users WHERE token_digest = $1").bind(digest);
        Ok(self.all(one, rows::record).await?.pop())
    }

    /// The oldest notices that the webhook has yet to be sent.
    pub async fn due_notices(&self) -> Result<Vec<Notice>> {
        let due = query("SELECT record FROM notices WHERE is_due = 1 ORDER BY made_at LIMIT 100");
        self.all(due, rows::record).await
    }

    pub(crate) async fn all<T>(&self, query: Statement, decode: Decode<T>) -> Result<Vec<T>> {
        query.fetch_all(&self.pool).await?.iter().map(decode).collect()
    }
}
