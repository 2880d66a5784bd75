//! The books on batches, jobs and attempts. Every change of a job's state passes through here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use stado_core::Money;
use stado_model::Changes;
use stado_model::{
    Attempt, AttemptId, Batch, BatchId, BatchState, Counts, Job, JobId, JobSpec, JobState, Report,
    Target, Update, WorkerId,
};

use crate::clock::Clock;
use crate::{Rejection, Submission, failure};

#[derive(Default)]
pub(crate) struct Queue {
    batches: BTreeMap<BatchId, Open>,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// The attempts that wait on a host, in the order in which they were sent there.
    lines: BTreeMap<WorkerId, VecDeque<AttemptId>>,
    last_batch: u32,
    dirty: Dirty,
}

struct Open {
    batch: Batch,
    /// Jobs that are to be tried again. They run before those never claimed.
    put_back: BTreeMap<u32, Job>,
    /// Indexes from `next_index` on that were cancelled alone.
    cancelled_ahead: BTreeSet<u32>,
    /// Since when none of its jobs has been running, as far as this coordinator has seen.
    stalled_since: Option<Timestamp>,
}

#[derive(Default)]
struct Dirty {
    new_batches: Vec<Batch>,
    batches: BTreeSet<BatchId>,
    jobs: BTreeMap<JobId, Job>,
    attempts: BTreeMap<AttemptId, Attempt>,
    unstarted: Vec<AttemptId>,
}

impl Open {
    fn new(batch: Batch) -> Self {
        Self {
            batch,
            put_back: BTreeMap::new(),
            cancelled_ahead: BTreeSet::new(),
            stalled_since: None,
        }
    }

    /// It is `avoided` only if no other is queued.
    fn next_job(&mut self, avoided: Option<JobId>) -> Option<Job> {
        let avoided = avoided.filter(|_| self.batch.counts.queued > 1);
        if let Some((_, job)) =
            self.put_back.extract_if(.., |_, job| Some(job.id) != avoided).next()
        {
            return Some(job);
        }
        let index = (self.batch.next_index..=self.batch.range.last())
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
        let attempts =
            BTreeMap::from_iter(attempts.into_iter().map(|attempt| (attempt.id, attempt)));
        let mut lines = BTreeMap::<_, VecDeque<_>>::new();
        for attempt in attempts.values().filter(|attempt| attempt.is_in_line) {
            lines.entry(attempt.worker).or_default().push_back(attempt.id);
        }
        Self { batches, attempts, lines, last_batch: last, dirty: Dirty::default() }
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

    /// Until the end of the step in which it ends.
    pub fn batch(&self, id: BatchId) -> Option<&Batch> {
        self.batches.get(&id).map(|open| &open.batch)
    }

    pub fn spec(&self, batch: BatchId) -> Option<&Arc<JobSpec>> {
        self.batches.get(&batch).map(|open| &open.batch.spec)
    }

    /// An attempt that has not ended.
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    pub fn line_length(&self, worker: WorkerId) -> usize {
        self.lines.get(&worker).map_or(0, VecDeque::len)
    }

    pub fn next_is_untried(&self, batch: BatchId) -> bool {
        let put_back = self.batches.get(&batch).and_then(|open| open.put_back.values().next());
        put_back.is_none_or(|job| job.attempts == 0)
    }

    /// The batch that `submission` would be.
    pub fn draft(&self, submission: Submission, now: Timestamp) -> Batch {
        let Submission { request_key, spec, range, steering } = submission;
        Batch {
            id: BatchId(self.last_batch + 1),
            request_key,
            spec,
            range,
            submitted_at: now,
            next_index: range.first(),
            counts: Counts { queued: range.count().into(), ..Counts::default() },
            cancelled: false,
            waiting: None,
            course: BatchState { steering, ..BatchState::default() },
        }
    }

    pub fn submit(&mut self, submission: Submission, now: Timestamp) -> BatchId {
        let batch = self.draft(submission, now);
        let id = batch.id;
        self.last_batch = id.0;
        self.dirty.new_batches.push(batch.clone());
        self.batches.insert(id, Open::new(batch));
        id
    }

    pub fn update(&mut self, id: BatchId, update: Update) -> Result<(), Rejection> {
        let ended =
            || Rejection::Refused(format!("{id} has ended; `stado rerun {id}` runs it again"));
        self.batches.get_mut(&id).ok_or_else(ended)?.batch.course.apply(update);
        self.dirty.batches.insert(id);
        Ok(())
    }

    /// Adds the cost of a machine that the batch no longer pays for.
    pub fn charge(&mut self, id: BatchId, cost: Money) {
        if let Some(Open { batch, .. }) = self.batches.get_mut(&id).filter(|_| cost > Money::ZERO) {
            batch.course.spent = batch.course.spent.saturating_add(cost);
            self.dirty.batches.insert(id);
        }
    }

    pub fn set_waiting(&mut self, batch: BatchId, reason: Option<String>) {
        if let Some(open) = self.batches.get_mut(&batch).filter(|o| o.batch.waiting != reason) {
            open.batch.waiting = reason;
            self.dirty.batches.insert(batch);
        }
    }

    /// Sets why each batch with no queued job waits. Those not in `reasons` do not.
    pub fn set_waiting_of_running(&mut self, mut reasons: BTreeMap<BatchId, String>) {
        for (id, Open { batch, .. }) in &mut self.batches {
            let reason = reasons.remove(id).filter(|_| batch.counts.running > 0);
            if batch.counts.queued == 0 && !batch.course.has_given_up && batch.waiting != reason {
                batch.waiting = reason;
                self.dirty.batches.insert(*id);
            }
        }
    }

    pub fn set_failed_machines(&mut self, id: BatchId, count: u32) {
        if let Some(Open { batch, .. }) = self.batches.get_mut(&id)
            && batch.course.failed_machines != count
        {
            batch.course.failed_machines = count;
            self.dirty.batches.insert(id);
        }
    }

    pub fn pause(&mut self, id: BatchId, reason: String) {
        if let Some(Open { batch, .. }) = self.batches.get_mut(&id) {
            batch.course.is_paused = true;
            batch.course.pause_reason = Some(reason);
            self.dirty.batches.insert(id);
        }
    }

    /// Starts the batch's next job, as the attempt that `describe` makes of its id.
    pub fn claim(
        &mut self,
        batch: BatchId,
        avoided: Option<JobId>,
        describe: impl FnOnce(AttemptId) -> Attempt,
    ) -> Option<AttemptId> {
        let job = self.batches.get_mut(&batch)?.next_job(avoided)?;
        let id = AttemptId { job: job.id, number: job.attempts + 1 };
        let attempt = Attempt { setbacks: job.setbacks, ..describe(id) };
        self.record(JobState::Queued, Job { state: JobState::Running, attempts: id.number, ..job });
        if attempt.is_in_line {
            self.lines.entry(attempt.worker).or_default().push_back(id);
        }
        self.dirty.attempts.insert(id, attempt.clone());
        self.attempts.insert(id, attempt);
        Some(id)
    }

    /// Returns the state that its job is left in.
    pub fn finish(
        &mut self,
        id: AttemptId,
        report: Report,
        machine_is_proven: bool,
        now: Timestamp,
    ) -> Option<JobState> {
        let attempt = Attempt { ended_at: Some(now), report: Some(report), ..self.close(id, now)? };
        Some(self.end(attempt, machine_is_proven))
    }

    /// Fails a queued job that has nowhere left to run.
    pub fn fail_queued(&mut self, id: JobId, exit_code: Option<i32>, reason: &str) {
        let open = self.batches.get_mut(&id.batch);
        if let Some(job) = open.and_then(|open| open.put_back.remove(&id.index)) {
            self.fail(job, exit_code, reason);
        }
    }

    pub fn fail_all_queued(&mut self, id: BatchId, exit_code: Option<i32>, reason: &str) {
        while self.has_queued_in(id)
            && let Some(job) = self.batches.get_mut(&id).and_then(|open| open.next_job(None))
        {
            self.fail(job, exit_code, reason);
        }
    }

    /// Ends an attempt without a result, and puts its job back.
    pub fn lose(&mut self, id: AttemptId, cause: &str, now: Timestamp) {
        if let Some(attempt) = self.close(id, now) {
            self.end(
                Attempt { ended_at: Some(now), lost: Some(cause.to_owned()), ..attempt },
                false,
            );
        }
    }

    /// Its agent never started it, so it leaves no trace.
    pub fn take_back(&mut self, id: AttemptId, now: Timestamp) {
        if id.number > 1 || self.attempt(id).is_some_and(Attempt::is_told_to_stop) {
            return self.lose(id, "it had not started", now);
        }
        if self.close(id, now).is_some()
            && let Some(job) = self.batch(id.job.batch).map(|it| it.unrecorded_job(id.job.index))
        {
            self.record(JobState::Running, job);
            self.dirty.attempts.remove(&id);
            self.dirty.unstarted.push(id);
        }
    }

    /// Its agent never had it, which is not held against its job.
    pub fn withdraw(&mut self, id: AttemptId, cause: &str, now: Timestamp) {
        if id.number == 1 {
            return self.take_back(id, now);
        }
        self.suspend(id, cause);
        self.lose(id, cause, now);
    }

    /// Marks an attempt as stopped by a limit, which is not held against its job.
    pub fn suspend(&mut self, id: AttemptId, reason: &str) {
        self.change_attempt(id, |attempt| attempt.suspended = Some(reason.to_owned()));
    }

    pub fn change_attempt(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt)) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let before = attempt.clone();
        change(attempt);
        if *attempt != before {
            self.dirty.attempts.insert(id, attempt.clone());
        }
    }

    /// Cancels what is queued, and returns the attempts that must now be stopped. Their jobs
    /// count as running until their agent has delivered what they left.
    pub fn cancel(&mut self, target: Target) -> Vec<AttemptId> {
        self.cancel_queued(target);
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

    /// Our own absence does not count, since nothing could have started in it.
    pub fn enforce_timeouts(&mut self, clock: &Clock) {
        let mut overdue = Vec::new();
        for Open { batch, stalled_since, .. } in self.batches.values_mut() {
            let Some(timeout) = batch.spec.queue_timeout else { continue };
            let since = stalled_since.unwrap_or(clock.now).max(clock.awake_since).min(clock.now);
            *stalled_since =
                (batch.counts.running == 0 && batch.counts.queued > 0).then_some(since);
            if stalled_since.is_some_and(|since| clock.reached(since + timeout)) {
                batch.course.has_given_up = true;
                overdue.push(batch.id);
            }
        }
        overdue.into_iter().for_each(|id| self.cancel_queued(Target::Batch(id)));
    }

    pub fn collect_changes(&mut self, changes: &mut Changes, now: Timestamp) {
        let dirty = std::mem::take(&mut self.dirty);
        changes.new_batches.extend(dirty.new_batches);
        changes.jobs.extend(dirty.jobs.into_values());
        changes.unstarted.extend(dirty.unstarted);
        changes.attempts.extend(dirty.attempts.into_values());
        for id in dirty.batches {
            let Some(Open { batch, .. }) = self.batches.get_mut(&id) else { continue };
            batch.course.is_paused &= batch.counts.unfinished() > 0;
            batch.course.ended_at = (batch.counts.unfinished() == 0).then_some(now);
            changes.batches.push(batch.clone());
            if batch.counts.unfinished() == 0 {
                self.batches.remove(&id);
            }
        }
    }

    /// The room that it leaves passes to the next of its batch in the line, as it does on the agent.
    fn close(&mut self, id: AttemptId, now: Timestamp) -> Option<Attempt> {
        let closed = self.attempts.remove(&id)?;
        if let Some(line) = self.lines.get_mut(&closed.worker)
            && let Some(place) = line.iter().position(|other| match closed.is_in_line {
                true => *other == id,
                false => other.job.batch == id.job.batch,
            })
            && let Some(next) = line.remove(place).and_then(|next| self.attempts.get_mut(&next))
        {
            (next.is_in_line, next.started_at) = (false, now);
            self.dirty.attempts.insert(next.id, next.clone());
        }
        Some(Attempt { is_in_line: false, ..closed })
    }

    fn end(&mut self, attempt: Attempt, machine_is_proven: bool) -> JobState {
        let id = attempt.id.job.batch;
        let retries = self.spec(id).map_or(0, |spec| spec.retries);
        let job = failure::job_after(&attempt, retries, machine_is_proven);
        let state = job.state;
        self.record(JobState::Running, job);
        self.dirty.attempts.insert(attempt.id, attempt);
        self.enforce_failure_limits(id, state == JobState::Failed);
        state
    }

    fn fail(&mut self, job: Job, exit_code: Option<i32>, reason: &str) {
        let batch = job.id.batch;
        let reason = Some(reason.to_owned());
        self.record(JobState::Queued, Job { state: JobState::Failed, exit_code, reason, ..job });
        self.enforce_failure_limits(batch, true);
    }

    fn enforce_failure_limits(&mut self, id: BatchId, has_failed: bool) {
        let Some(Open { batch, .. }) = self.batches.get_mut(&id) else { return };
        let Counts { failed, succeeded, queued, .. } = batch.counts;
        if batch.has_failed_too_often() {
            self.cancel_queued(Target::Batch(id));
        } else if has_failed && (failed, succeeded) == (BatchState::FIRST_FAILURES, 0) && queued > 0
        {
            batch.course.is_paused = true;
        }
    }

    fn cancel_queued(&mut self, target: Target) {
        let Some(open) = self.batches.get_mut(&target.batch()) else { return };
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
