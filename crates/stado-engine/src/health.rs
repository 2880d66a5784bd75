//! Which workers are bad for a batch, and when to stop looking for a good one.
//!
//! A worker on which a batch's setup fails, or which breaks its jobs, gets a second try and then no
//! more of that batch. The batch gives up only once no other worker exists or may be rented. Only
//! the count of failed machines is stored, so after a restart each worker is tried again.

use std::collections::{BTreeMap, BTreeSet};

use stado_model::{AttemptId, Batch, BatchId, BatchState, JobId, MachineId, Outcome, WorkerId};

use crate::LinkId;
use crate::failure::{Failure, Fault};
use crate::state::State;

/// How many times in a row a worker may fail a batch.
const MAX_TRIES: u32 = 2;
/// Once so many rented machines have failed a batch, no more are rented for it.
const MAX_FAILED_MACHINES: u32 = 2;
/// Each machine that runs the batch well allows one more to fail, up to this many.
const MAX_EXTRA_FAILED_MACHINES: usize = 8;

#[derive(Default)]
pub(crate) struct Health(BTreeMap<BatchId, BatchHealth>);

#[derive(Default)]
struct BatchHealth {
    workers: BTreeMap<WorkerId, WorkerHealth>,
    excluded: BTreeSet<WorkerId>,
    /// The failure that last excluded a worker, unless the batch has had somewhere to go since.
    last_exclusion: Option<Exclusion>,
    /// The tries that `--retries` has added since a job last ran to its end.
    extra_tries: u32,
    /// Whether a machine has broken a job. A job that starts then proves nothing of its machine.
    has_machine_faults: bool,
}

#[derive(Default)]
struct WorkerHealth {
    failures: u32,
    /// What it held at its last failure. These may fail for the same cause, which counts once.
    bystanders: BTreeSet<AttemptId>,
    /// The job that it last broke.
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

impl Health {
    pub fn excluded(&self, batch: BatchId) -> Option<&BTreeSet<WorkerId>> {
        self.0.get(&batch).map(|health| &health.excluded).filter(|workers| !workers.is_empty())
    }

    pub fn has_failed_a_batch(&self, machine: MachineId) -> bool {
        self.0.values().any(|health| health.excluded.contains(&WorkerId::Machine(machine)))
    }

    /// Whether the worker has run a job of the batch to its end, and has not failed since.
    pub fn is_proven(&self, batch: BatchId, id: WorkerId) -> bool {
        self.worker(batch, id).is_some_and(|it| it.has_finished_a_job && it.failures == 0)
    }

    /// The worker's next try is made with another job, to tell a bad job from a bad machine.
    pub fn job_to_avoid(&self, batch: BatchId, id: WorkerId) -> Option<JobId> {
        self.worker(batch, id)?.broken_job
    }

    pub fn forget(&mut self, batch: BatchId) {
        self.0.remove(&batch);
    }

    fn worker(&self, batch: BatchId, id: WorkerId) -> Option<&WorkerHealth> {
        self.0.get(&batch)?.workers.get(&id)
    }
}

impl State {
    /// The attempt's command has started, so its files have arrived and its setup has passed.
    pub fn note_running(&mut self, link: LinkId, attempt: AttemptId) {
        let Some(id) = self.holder(link, attempt) else { return };
        let batch = attempt.job.batch;
        self.outages.note_start(batch);
        let health = self.health.0.entry(batch).or_default();
        let worker = health.workers.entry(id).or_default();
        let is_first = !std::mem::replace(&mut worker.has_started_a_job, true);
        if !health.has_machine_faults {
            worker.failures = 0;
            health.excluded.remove(&id);
            if is_first && id.machine().is_some() {
                self.queue.set_failed_machines(batch, 0);
            }
        }
    }

    /// Takes in what the end of an attempt says about its worker.
    pub fn note_outcome(&mut self, id: WorkerId, attempt: AttemptId, outcome: &Outcome) {
        match Failure::of(outcome) {
            Some(Failure::Infrastructure(Fault::Machine | Fault::Setup)) => {
                self.note_fault(id, attempt, outcome);
            }
            Some(Failure::Infrastructure(Fault::Loss) | Failure::Job { is_retryable: false }) => {}
            None if *outcome == Outcome::Cancelled => {}
            None | Some(Failure::Job { is_retryable: true }) => {
                self.note_finished_job(id, attempt.job.batch);
            }
        }
    }

    fn note_finished_job(&mut self, id: WorkerId, batch: BatchId) {
        self.outages.note_start(batch);
        let health = self.health.0.entry(batch).or_default();
        let good = WorkerHealth {
            has_started_a_job: true,
            has_finished_a_job: true,
            ..Default::default()
        };
        let before = health.workers.insert(id, good);
        health.excluded.remove(&id);
        health.extra_tries = 0;
        if id.machine().is_some() && !before.is_some_and(|it| it.has_finished_a_job) {
            self.queue.set_failed_machines(batch, 0);
        }
    }

    fn note_fault(&mut self, id: WorkerId, attempt: AttemptId, outcome: &Outcome) {
        let batch = attempt.job.batch;
        let health = self.health.0.entry(batch).or_default();
        let worker = health.workers.entry(id).or_default();
        if worker.bystanders.remove(&attempt) {
            return;
        }
        worker.failures += 1;
        worker.bystanders = self.workers.get(&id).map(|it| it.attempts.clone()).unwrap_or_default();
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
        if let Some(record) = self.queue.batch(batch).filter(|_| id.machine().is_some()) {
            self.queue.set_failed_machines(batch, record.course.failed_machines + 1);
        }
    }

    /// Whether so many machines have failed the batch that no more are rented for it.
    pub fn is_renting_stopped(&self, batch: &Batch) -> bool {
        let Some(excess) = batch.course.failed_machines.checked_sub(MAX_FAILED_MACHINES) else {
            return false;
        };
        let workers = self.health.0.get(&batch.id).into_iter().flat_map(|health| &health.workers);
        let good = workers.filter(|(id, worker)| {
            let is_rented = id.machine().is_some() && self.is_available(**id);
            is_rented && worker.has_started_a_job && worker.failures == 0
        });
        excess as usize >= good.take(MAX_EXTRA_FAILED_MACHINES).count()
    }

    /// What keeps the batch off workers that it could otherwise have.
    pub fn exclusion_reasons(&self, batch: &Batch) -> Vec<String> {
        let id = batch.id;
        let excluded = self.health.excluded(id).into_iter().flatten();
        let hosts = excluded.filter(|worker| worker.machine().is_none());
        let names = Vec::from_iter(hosts.filter_map(|it| Some(&*self.workers.get(it)?.name)));
        let mut reasons = Vec::new();
        if !names.is_empty() {
            reasons
                .push(format!("local: its setup or its jobs keep failing on {}", names.join(", ")));
        }
        if self.is_renting_stopped(batch) {
            let count = batch.course.failed_machines;
            reasons.push(format!("no more machines are rented, since {count} have failed it"));
        }
        if let Some(last) = reasons.last_mut() {
            last.push_str(&format!(" (`stado update {id} --resume` tries again)"));
        }
        reasons
    }

    /// `has_supply` says whether the plan found any worker, present or to be rented, that suits the
    /// batch. Returns whether the plan is out of date.
    pub fn review_health(&mut self, id: BatchId, has_supply: bool) -> bool {
        let Some(batch) = self.queue.batch(id) else { return false };
        let is_renting_stopped = self.is_renting_stopped(batch);
        let excluded = self.health.excluded(id).cloned().unwrap_or_default();
        if excluded.is_empty() && !is_renting_stopped {
            return false;
        }
        let runs_elsewhere = || {
            let mut others = self.workers.iter().filter(|(other, _)| !excluded.contains(other));
            others.any(|(_, worker)| worker.holds_a_job_of(id))
        };
        if has_supply || runs_elsewhere() {
            self.health.0.entry(id).or_default().last_exclusion = None;
            return false;
        }
        // A bad machine's quota and budget come back only with its release.
        let mut machines = excluded.iter().filter_map(|it| self.machines.get(it.machine()?));
        let may_be_replaced = machines.any(|record| record.is_held())
            || !excluded.iter().any(|worker| self.is_available(*worker));
        if may_be_replaced && !is_renting_stopped {
            return false;
        }
        let retries = batch.spec.retries;
        let health = self.health.0.entry(id).or_default();
        match health.last_exclusion.clone() {
            Some(exclusion) if health.extra_tries >= retries => self.give_up(id, &exclusion),
            Some(_) => {
                health.extra_tries += 1;
                self.try_once_more(id);
            }
            // The failures are from before its last good worker went away.
            None => self.try_once_more(id),
        }
        true
    }

    fn try_once_more(&mut self, batch: BatchId) {
        let excluded = self.health.excluded(batch).into_iter().flatten().copied();
        let available = Vec::from_iter(excluded.filter(|id| self.is_available(*id)));
        let health = self.health.0.entry(batch).or_default();
        health.last_exclusion = None;
        for id in &available {
            health.excluded.remove(id);
            health.workers.entry(*id).or_default().failures = MAX_TRIES - 1;
        }
        if available.is_empty() {
            self.queue.set_failed_machines(batch, MAX_FAILED_MACHINES - 1);
        }
    }

    /// A few jobs fail with the cause. A sweep pauses, so that it can go on after a fix.
    fn give_up(&mut self, id: BatchId, Exclusion { worker, attempt, outcome }: &Exclusion) {
        let Some(batch) = self.queue.batch(id) else { return };
        let few = BatchState::FIRST_FAILURES;
        let is_near_max_failures = (batch.course.steering.max_failures)
            .is_some_and(|most| u64::from(most) <= batch.counts.failed + few);
        let is_sweep = batch.counts.unfinished() > few && !is_near_max_failures;
        let cause = outcome.reason().unwrap_or_default();
        self.keep_for_debugging(*worker, id);
        if is_sweep {
            let job = attempt.job;
            let reason = format!("no machine can run its jobs: {cause}; see `stado logs {job}`");
            self.queue.pause(id, reason);
        } else if matches!(outcome, Outcome::SetupFailed(_)) {
            self.queue.fail_queued(attempt.job, outcome.exit_code(), &cause);
            let cause = format!("{cause}; its output is in the log of {}", attempt.job);
            self.queue.fail_all_queued(id, outcome.exit_code(), &cause);
        } else {
            self.queue.fail_queued(attempt.job, outcome.exit_code(), &cause);
            self.try_once_more(id);
        }
    }

    fn is_available(&self, id: WorkerId) -> bool {
        match id.machine() {
            Some(machine) => self.machines.get(machine).is_some_and(|record| record.takes_jobs()),
            None => self.absent_since(id).is_none() && self.open_hosts().any(|host| host == id),
        }
    }
}
