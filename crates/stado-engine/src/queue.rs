//! The books on batches, jobs and attempts. Every change of a job's state passes through here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use stado_model::{
    Attempt, AttemptId, Batch, BatchId, Counts, Job, JobId, JobSpec, JobState, Report, Target,
};
use stado_store::Changes;

use crate::Submission;

/// A job that takes its machine down with it must not go on renting for ever.
const MOST_LOSSES: u32 = 5;

#[derive(Default)]
pub(crate) struct Queue {
    batches: BTreeMap<BatchId, Open>,
    attempts: BTreeMap<AttemptId, Attempt>,
    last_batch: u32,
    dirty: Dirty,
}

struct Open {
    batch: Batch,
    /// Jobs that lost their machine. They run before those never claimed.
    put_back: BTreeMap<u32, Job>,
    /// Indexes from `next_index` on that were cancelled alone.
    cancelled_ahead: BTreeSet<u32>,
}

#[derive(Default)]
struct Dirty {
    new_batches: Vec<Batch>,
    batches: BTreeSet<BatchId>,
    jobs: BTreeMap<JobId, Job>,
    attempts: BTreeMap<AttemptId, Attempt>,
}

impl Open {
    fn new(batch: Batch) -> Self {
        Self { batch, put_back: BTreeMap::new(), cancelled_ahead: BTreeSet::new() }
    }

    fn next_job(&mut self) -> Option<Job> {
        if let Some((_, job)) = self.put_back.pop_first() {
            return Some(job);
        }
        let index = (self.batch.next_index..=*self.batch.range.indexes().end())
            .find(|index| !self.cancelled_ahead.remove(index))?;
        self.batch.next_index = index + 1;
        Some(self.batch.unrecorded_job(index))
    }

    /// Takes the job at `index` out of the line, if it is queued.
    fn withdraw(&mut self, index: u32) -> Option<Job> {
        let unclaimed = index >= self.batch.next_index
            && self.batch.range.indexes().contains(&index)
            && !self.batch.cancelled
            && self.cancelled_ahead.insert(index);
        if unclaimed {
            Some(self.batch.unrecorded_job(index))
        } else {
            self.put_back.remove(&index)
        }
    }
}

impl Queue {
    pub fn new(batches: Vec<Batch>, jobs: Vec<Job>, attempts: Vec<Attempt>, last: u32) -> Self {
        let mut batches: BTreeMap<_, _> =
            batches.into_iter().map(|batch| (batch.id, Open::new(batch))).collect();
        for job in jobs {
            let Some(open) = batches.get_mut(&job.id.batch) else { continue };
            if job.state == JobState::Queued {
                open.put_back.insert(job.id.index, job);
            } else if job.state.is_final() {
                open.cancelled_ahead.insert(job.id.index);
            }
        }
        let attempts = attempts.into_iter().map(|attempt| (attempt.id, attempt)).collect();
        Self { batches, attempts, last_batch: last, dirty: Dirty::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_queued(&self) -> bool {
        self.with_queued_jobs().next().is_some()
    }

    /// Oldest first.
    pub fn with_queued_jobs(&self) -> impl Iterator<Item = &Batch> {
        self.batches.values().map(|open| &open.batch).filter(|batch| batch.counts.queued > 0)
    }

    pub fn has_queued_in(&self, batch: BatchId) -> bool {
        self.batches.get(&batch).is_some_and(|open| open.batch.counts.queued > 0)
    }

    pub fn is_unfinished(&self, batch: BatchId) -> bool {
        self.batches.get(&batch).is_some_and(|open| open.batch.counts.unfinished() > 0)
    }

    /// The batches that have ended in this step.
    pub fn just_ended(&self) -> Vec<BatchId> {
        self.dirty.batches.iter().copied().filter(|id| !self.is_unfinished(*id)).collect()
    }

    pub fn batch_of_request(&self, request_key: &str) -> Option<BatchId> {
        let mut batches = self.batches.values().map(|open| &open.batch);
        batches.find(|batch| batch.request_key == request_key).map(|batch| batch.id)
    }

    pub fn spec(&self, batch: BatchId) -> Option<&Arc<JobSpec>> {
        self.batches.get(&batch).map(|open| &open.batch.spec)
    }

    /// An attempt that has not ended.
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    pub fn submit(&mut self, submission: Submission, now: Timestamp) -> BatchId {
        let Submission { request_key, spec, range } = submission;
        self.last_batch += 1;
        let id = BatchId(self.last_batch);
        let batch = Batch {
            id,
            request_key,
            spec,
            range,
            submitted_at: now,
            next_index: range.first(),
            counts: Counts { queued: range.count().into(), ..Counts::default() },
            cancelled: false,
            waiting: None,
        };
        self.dirty.new_batches.push(batch.clone());
        self.batches.insert(id, Open::new(batch));
        id
    }

    pub fn set_waiting(&mut self, batch: BatchId, reason: Option<String>) {
        if let Some(open) = self.batches.get_mut(&batch).filter(|o| o.batch.waiting != reason) {
            open.batch.waiting = reason;
            self.dirty.batches.insert(batch);
        }
    }

    /// Starts the batch's next job, as the attempt that `describe` makes of its id.
    pub fn claim(
        &mut self,
        batch: BatchId,
        describe: impl FnOnce(AttemptId) -> Attempt,
    ) -> Option<AttemptId> {
        let job = self.batches.get_mut(&batch)?.next_job()?;
        let id = AttemptId { job: job.id, number: job.attempts + 1 };
        self.record(JobState::Queued, Job { state: JobState::Running, attempts: id.number, ..job });
        let attempt = describe(id);
        self.dirty.attempts.insert(id, attempt.clone());
        self.attempts.insert(id, attempt);
        Some(id)
    }

    pub fn finish(&mut self, id: AttemptId, report: Report, now: Timestamp) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        let outcome = &report.outcome;
        let job = Job {
            id: id.job,
            state: outcome.state(),
            attempts: id.number,
            exit_code: outcome.exit_code(),
            reason: outcome.reason(),
        };
        self.record(JobState::Running, job);
        let ended = Attempt { ended_at: Some(now), report: Some(report), ..attempt };
        self.dirty.attempts.insert(id, ended);
    }

    /// Ends an attempt without a result, and puts its job back.
    pub fn lose(&mut self, id: AttemptId, cause: &str, now: Timestamp) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        let (state, reason) = if attempt.stopping {
            (JobState::Cancelled, format!("cancelled; {cause}"))
        } else if id.number >= MOST_LOSSES {
            (JobState::Failed, format!("lost its machine {MOST_LOSSES} times; last: {cause}"))
        } else {
            (JobState::Queued, cause.to_owned())
        };
        let job =
            Job { id: id.job, state, attempts: id.number, exit_code: None, reason: Some(reason) };
        self.record(JobState::Running, job);
        let ended = Attempt { ended_at: Some(now), lost: Some(cause.to_owned()), ..attempt };
        self.dirty.attempts.insert(id, ended);
    }

    /// Cancels what is queued, and returns the attempts that must now be stopped. Their jobs
    /// count as running until their agent has delivered what they left.
    pub fn cancel(&mut self, target: Target) -> Vec<AttemptId> {
        let Some(open) = self.batches.get_mut(&target.batch()) else { return Vec::new() };
        let withdrawn: Vec<Job> = match target {
            Target::Job(job) => open.withdraw(job.index).into_iter().collect(),
            Target::Batch(id) => {
                let unclaimed = open.batch.counts.queued - open.put_back.len() as u64;
                open.batch.counts.queued -= unclaimed;
                open.batch.counts.cancelled += unclaimed;
                open.batch.cancelled = true;
                self.dirty.batches.insert(id);
                std::mem::take(&mut open.put_back).into_values().collect()
            }
        };
        for job in withdrawn {
            self.record(JobState::Queued, Job { state: JobState::Cancelled, ..job });
        }
        let is_target =
            |job: JobId| target == Target::Job(job) || target == Target::Batch(job.batch);
        let running = self.attempts.values_mut().filter(|a| is_target(a.id.job) && !a.stopping);
        running
            .map(|attempt| {
                attempt.stopping = true;
                self.dirty.attempts.insert(attempt.id, attempt.clone());
                attempt.id
            })
            .collect()
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        let dirty = std::mem::take(&mut self.dirty);
        changes.new_batches.extend(dirty.new_batches);
        changes.jobs.extend(dirty.jobs.into_values());
        changes.attempts.extend(dirty.attempts.into_values());
        for id in dirty.batches {
            let Some(Open { batch, .. }) = self.batches.get_mut(&id) else { continue };
            batch.waiting.take_if(|_| batch.counts.queued == 0);
            changes.batches.push(batch.clone());
            if batch.counts.unfinished() == 0 {
                self.batches.remove(&id);
            }
        }
    }

    fn record(&mut self, was: JobState, job: Job) {
        let Some(open) = self.batches.get_mut(&job.id.batch) else { return };
        *open.batch.counts.of(was) -= 1;
        *open.batch.counts.of(job.state) += 1;
        if job.state == JobState::Queued {
            open.put_back.insert(job.id.index, job.clone());
        }
        self.dirty.batches.insert(job.id.batch);
        self.dirty.jobs.insert(job.id, job);
    }
}
