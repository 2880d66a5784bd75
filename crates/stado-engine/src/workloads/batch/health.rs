//! Which workers keep failing a batch, and when to stop looking for one that works.
//!
//! A worker on which a batch's setup fails, or which breaks its jobs, gets a second try and is then
//! excluded from that batch. The batch gives up only once no other worker exists or may be rented.
//! Only the count of failed machines is stored, so after a restart each worker is tried again.

use std::collections::{BTreeMap, BTreeSet};

use stado_model::{
    AttemptId, Batch, BatchId, BatchState, Failure, Fault, JobId, Outcome, WorkerId,
};

use super::Batches;
use crate::reasons::{JobEnd, Obstacle, PauseReason, WaitReason};
use crate::workers::Workers;
use crate::workloads::demand::{Availability, Review};

/// How many times in a row a worker may fail a batch.
const MAX_TRIES: u32 = 2;
/// Once this many rented machines have failed a batch, no more are rented for it.
const MAX_FAILED_MACHINES: u32 = 2;
/// Each machine that runs the batch well allows one more to fail, up to this many.
const MAX_EXTRA_FAILED_MACHINES: usize = 8;

#[derive(Default)]
pub(super) struct BatchHealth {
    workers: BTreeMap<WorkerId, WorkerHealth>,
    excluded: BTreeSet<WorkerId>,
    /// The failure that last excluded a worker, unless another worker has suited the batch since.
    last_exclusion: Option<Exclusion>,
    /// The tries that `--retries` has added since a job last ran to its end.
    extra_tries: u32,
    /// Whether a machine has broken a job. After that, a job's start proves nothing about a
    /// machine.
    has_machine_faults: bool,
}

#[derive(Default)]
struct WorkerHealth {
    failures: u32,
    /// The worker's other attempts at its last failure. If they fail too, that does not count
    /// again.
    concurrent: BTreeSet<AttemptId>,
    /// The job that the worker last broke.
    broken_job: Option<JobId>,
    has_started_a_job: bool,
    has_finished_a_job: bool,
}

#[derive(Clone)]
struct Exclusion {
    worker: WorkerId,
    attempt: AttemptId,
    outcome: Outcome,
}

impl Batches {
    pub fn is_excluded_by_any(&self, worker: WorkerId) -> bool {
        self.health.values().any(|health| health.excluded.contains(&worker))
    }

    pub(super) fn excluded(&self, batch: BatchId) -> BTreeSet<WorkerId> {
        self.health.get(&batch).map(|health| health.excluded.clone()).unwrap_or_default()
    }

    /// Whether the worker has run a job of the batch to its end, and has not failed since.
    pub(super) fn is_proven(&self, batch: BatchId, id: WorkerId) -> bool {
        self.worker_health(batch, id).is_some_and(|it| it.has_finished_a_job && it.failures == 0)
    }

    /// The worker's next try uses another job, to tell a bad job from a bad machine.
    pub(super) fn job_to_avoid(&self, batch: BatchId, id: WorkerId) -> Option<JobId> {
        self.worker_health(batch, id)?.broken_job
    }

    /// A job's command has started, so its files have arrived and its setup has passed.
    pub fn on_running(&mut self, id: WorkerId, batch: BatchId) {
        self.outages.job_started(batch);
        let health = self.health.entry(batch).or_default();
        let worker = health.workers.entry(id).or_default();
        let is_first = !std::mem::replace(&mut worker.has_started_a_job, true);
        if !health.has_machine_faults {
            worker.failures = 0;
            health.excluded.remove(&id);
            if is_first && id.machine().is_some() {
                self.set_failed_machines(batch, 0);
            }
        }
    }

    /// Records what the outcome of an attempt shows about its worker.
    pub(super) fn update_health(&mut self, id: WorkerId, attempt: AttemptId, outcome: &Outcome) {
        match Failure::from_outcome(outcome) {
            Some(Failure::Infrastructure(Fault::Machine | Fault::Setup)) => {
                self.count_fault(id, attempt, outcome);
            }
            Some(Failure::Infrastructure(Fault::Loss) | Failure::Job { is_retryable: false }) => {}
            None if *outcome == Outcome::Cancelled => {}
            None | Some(Failure::Job { is_retryable: true }) => {
                self.mark_proven(id, attempt.job.batch);
            }
        }
    }

    /// Whether so many machines have failed the batch that no more are rented for it.
    pub(super) fn is_renting_stopped(
        &self,
        batch: &Batch,
        availability: &dyn Fn(WorkerId) -> Availability,
    ) -> bool {
        let Some(excess) = batch.state.failed_machines.checked_sub(MAX_FAILED_MACHINES) else {
            return false;
        };
        let workers = self.health.get(&batch.id).into_iter().flat_map(|health| &health.workers);
        let good = workers.filter(|(id, worker)| {
            let is_rented = id.machine().is_some() && availability(**id) == Availability::Available;
            is_rented && worker.has_started_a_job && worker.failures == 0
        });
        excess as usize >= good.take(MAX_EXTRA_FAILED_MACHINES).count()
    }

    pub(super) fn exclusion_reasons(
        &self,
        batch: &Batch,
        workers: &Workers,
        may_rent: bool,
    ) -> Vec<WaitReason> {
        let hosts = self.excluded(batch.id).into_iter().filter(|id| id.machine().is_none());
        let names = Vec::from_iter(hosts.filter_map(|id| Some(workers.get(id)?.name.clone())));
        let mut reasons = Vec::new();
        if !names.is_empty() {
            reasons.push(Obstacle::FailsOn(names).at_local());
        }
        if !may_rent {
            reasons.push(WaitReason::TooManyFailedMachines(batch.state.failed_machines));
        }
        if let Some(last) = reasons.pop() {
            reasons.push(WaitReason::Resumable(batch.id, Box::new(last)));
        }
        reasons
    }

    /// If failures have left the batch with no worker, retries it or gives up.
    pub(in crate::workloads) fn review_health(
        &mut self,
        id: BatchId,
        has_supply: bool,
        availability: &dyn Fn(WorkerId) -> Availability,
    ) -> Review {
        let Some(batch) = self.queue.batch(id) else { return Review::Accepted };
        let is_renting_stopped = self.is_renting_stopped(batch, availability);
        let excluded = self.excluded(id);
        if excluded.is_empty() && !is_renting_stopped {
            return Review::Accepted;
        }
        let health = self.health.entry(id).or_default();
        if has_supply || self.queue.workers_running(id).any(|worker| !excluded.contains(&worker)) {
            health.last_exclusion = None;
            return Review::Accepted;
        }
        let is_available = |worker: &WorkerId| availability(*worker) == Availability::Available;
        let is_unreleased = |worker: &WorkerId| {
            worker.machine().is_some() && availability(*worker) != Availability::Unavailable
        };
        let available = Vec::from_iter(excluded.iter().copied().filter(is_available));
        // A bad machine's quota and budget become free only when it is released.
        let may_be_replaced = excluded.iter().any(is_unreleased) || available.is_empty();
        if may_be_replaced && !is_renting_stopped {
            return Review::Accepted;
        }
        match health.last_exclusion.clone() {
            Some(exclusion) if health.extra_tries >= batch.spec.retries => {
                self.give_up(id, &exclusion, &available);
                return Review::GaveUp(exclusion.worker);
            }
            Some(_) => health.extra_tries += 1,
            // The failures date from before the batch's last good worker went away.
            None => {}
        }
        self.try_once_more(id, &available);
        Review::Replan
    }

    fn worker_health(&self, batch: BatchId, id: WorkerId) -> Option<&WorkerHealth> {
        self.health.get(&batch)?.workers.get(&id)
    }

    fn set_failed_machines(&mut self, batch: BatchId, count: u32) {
        self.queue.change_state(batch, |state| state.failed_machines = count);
    }

    fn mark_proven(&mut self, id: WorkerId, batch: BatchId) {
        self.outages.job_started(batch);
        let health = self.health.entry(batch).or_default();
        let proven = WorkerHealth {
            has_started_a_job: true,
            has_finished_a_job: true,
            ..Default::default()
        };
        let before = health.workers.insert(id, proven);
        health.excluded.remove(&id);
        health.extra_tries = 0;
        if id.machine().is_some() && !before.is_some_and(|it| it.has_finished_a_job) {
            self.set_failed_machines(batch, 0);
        }
    }

    fn count_fault(&mut self, id: WorkerId, attempt: AttemptId, outcome: &Outcome) {
        let batch = attempt.job.batch;
        let health = self.health.entry(batch).or_default();
        let worker = health.workers.entry(id).or_default();
        if worker.concurrent.remove(&attempt) {
            return;
        }
        worker.failures += 1;
        let attempts = self.queue.attempts_on(id).map(|other| other.id);
        worker.concurrent = attempts.filter(|other| *other != attempt).collect();
        if matches!(outcome, Outcome::InfrastructureError(_)) {
            worker.broken_job = Some(attempt.job);
            health.has_machine_faults = true;
        }
        if worker.failures < MAX_TRIES || !health.excluded.insert(id) {
            return;
        }
        let cause = outcome.reason().unwrap_or_default();
        tracing::warn!(worker = ?id, "it gets no more jobs of {batch}: {cause}");
        health.last_exclusion = Some(Exclusion { worker: id, attempt, outcome: outcome.clone() });
        if id.machine().is_some() {
            self.queue.change_state(batch, |state| state.failed_machines += 1);
        }
    }

    /// Gives each of the excluded workers that is `available` one more try. If there is none, one
    /// more machine may be rented.
    fn try_once_more(&mut self, batch: BatchId, available: &[WorkerId]) {
        let health = self.health.entry(batch).or_default();
        health.last_exclusion = None;
        for id in available {
            health.excluded.remove(id);
            health.workers.entry(*id).or_default().failures = MAX_TRIES - 1;
        }
        if available.is_empty() {
            self.set_failed_machines(batch, MAX_FAILED_MACHINES - 1);
        }
    }

    /// A small batch fails with the cause. A sweep pauses, so that it can continue after a fix.
    fn give_up(&mut self, id: BatchId, exclusion: &Exclusion, available: &[WorkerId]) {
        let Some(batch) = self.queue.batch(id) else { return };
        let few = BatchState::MAX_INITIAL_FAILURES;
        let is_near_max_failures = (batch.state.limits.max_failures)
            .is_some_and(|max| u64::from(max) <= batch.counts.failed + few);
        let job = exclusion.attempt.job;
        let cause = exclusion.outcome.reason().unwrap_or_default();
        if batch.counts.unfinished() > few && !is_near_max_failures {
            return self.pause(id, &PauseReason::NoMachineWorks { cause, job });
        }
        let exit_code = exclusion.outcome.exit_code();
        self.queue.fail_queued(job, exit_code, &cause);
        if matches!(exclusion.outcome, Outcome::SetupFailed(_)) {
            let reason = JobEnd::SetupFailedIn { cause: &cause, job };
            self.queue.fail_all_queued(id, exit_code, &reason.to_string());
        } else {
            self.try_once_more(id, available);
        }
    }
}
