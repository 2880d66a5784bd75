//! Batches: ranges of jobs that each run until they end.

mod attempts;
mod health;
mod outages;
mod prefetch;
mod queue;
mod retry;

use std::collections::BTreeMap;

use jiff::Timestamp;
use stado_core::Money;
use stado_model::{Batch, BatchId, Changes, LiveState, Target, Update, WorkerId};

use self::health::BatchHealth;
use self::outages::Outages;
use self::prefetch::RecentSuccesses;
pub(crate) use self::queue::Queue;
use super::demand::{Allowance, Availability, Demand, SpendingTerms};
use crate::context::Context;
use crate::event::{Order, Submission};
use crate::reasons::{Budget, PauseReason, Rejection, WaitReason};
use crate::workers::Workers;

#[derive(Default)]
pub(crate) struct Batches {
    queue: Queue,
    health: BTreeMap<BatchId, BatchHealth>,
    outages: Outages,
    /// For each host, the jobs that it has just finished.
    successes: BTreeMap<WorkerId, RecentSuccesses>,
}

/// Clients' requests.
impl Batches {
    pub(super) fn new(live: &mut LiveState) -> Self {
        Self { queue: Queue::new(live), ..Self::default() }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn submit(&mut self, submission: Submission, now: Timestamp) -> BatchId {
        self.queue.submit(submission, now)
    }

    pub fn update(
        &mut self,
        cx: &Context,
        workers: &Workers,
        id: BatchId,
        update: Update,
    ) -> Result<(), Rejection> {
        self.queue.batch(id).ok_or(Rejection::BatchEnded(id))?;
        let adds_patterns = !update.discard.is_empty();
        if update.resume {
            self.forget_failures(id);
        }
        self.queue.change_state(id, |state| state.apply(update));
        if adds_patterns {
            for worker in self.queue.workers_running(id) {
                self.send_discard_patterns(cx, workers, worker, id);
            }
        }
        Ok(())
    }

    pub fn cancel(&mut self, cx: &Context, workers: &Workers, target: Target) {
        for attempt in self.queue.cancel(target) {
            self.send_stop(cx, workers, attempt);
        }
    }

    pub fn pause(&mut self, id: BatchId, reason: &PauseReason) {
        self.queue.change_state(id, |state| {
            state.is_paused = true;
            state.pause_reason = Some(reason.to_string());
        });
    }

    /// Cancels the queued jobs of each batch that has passed its `--queue-timeout`.
    pub fn enforce_queue_timeouts(&mut self, cx: &Context) {
        self.queue.enforce_timeouts(&cx.clock);
    }

    /// Cleans up after the batches that have ended in this step.
    pub fn discard_ended(&mut self, cx: &Context, workers: &mut Workers) {
        for id in Vec::from_iter(self.queue.just_ended().map(|batch| batch.id)) {
            self.forget_failures(id);
            workers.discard_batch(cx, id);
        }
    }

    pub(super) fn collect_changes(&mut self, changes: &mut Changes, now: Timestamp) {
        self.queue.collect_changes(changes, now);
    }

    fn forget_failures(&mut self, id: BatchId) {
        self.health.remove(&id);
        self.outages.forget(id);
    }

    fn send_discard_patterns(&self, cx: &Context, workers: &Workers, to: WorkerId, id: BatchId) {
        if let Some(batch) = self.queue.batch(id).filter(|it| !it.state.discard.is_empty()) {
            workers.send(cx, to, Order::DiscardFiles(id, batch.discard_patterns()));
        }
    }
}

/// What the scheduler sees.
impl Batches {
    /// The batches whose queued jobs may be placed, oldest first.
    pub(super) fn startable(&self) -> impl Iterator<Item = &Batch> {
        let queued = self.queue.with_queued_jobs();
        queued.filter(|batch| !batch.state.is_paused && !self.outages.blocks(batch.id))
    }

    /// `batch` may be the [draft](Queue::draft) of a dry run.
    pub fn demand<'a>(
        &self,
        batch: &'a Batch,
        workers: &Workers,
        availability: &dyn Fn(WorkerId) -> Availability,
    ) -> Demand<'a> {
        let limits = batch.state.limits;
        let free = limits.parallel.map(|max| u64::from(max).saturating_sub(batch.counts.running));
        let count = batch.counts.queued.min(free.unwrap_or(u64::MAX));
        let binding_limit = limits.parallel.filter(|_| count < batch.counts.queued);
        let may_rent = !self.is_renting_stopped(batch, availability);
        Demand {
            workload: batch.id.into(),
            spec: &batch.spec,
            count,
            nodes: 1,
            priority: limits.priority,
            budget: self.allowance(batch),
            excluded: self.excluded(batch.id),
            may_rent,
            limit_reason: binding_limit.map(WaitReason::ParallelLimit),
            exclusion_reasons: self.exclusion_reasons(batch, workers, may_rent),
        }
    }

    pub(super) fn blocker(&self, id: BatchId) -> Option<WaitReason> {
        let state = &self.queue.batch(id)?.state;
        if !state.is_paused {
            return self.outages.blocking(id).map(WaitReason::Outage);
        }
        let first_jobs_failed = || PauseReason::FirstJobsFailed(id).to_string();
        let reason = state.pause_reason.clone().unwrap_or_else(first_jobs_failed);
        Some(WaitReason::BatchPaused { id, reason })
    }

    pub(super) fn set_wait_reasons(&mut self, id: BatchId, reasons: &[WaitReason]) {
        self.queue.set_wait_reasons(id, reasons);
    }

    pub(super) fn spending_terms(&self, id: BatchId) -> Option<SpendingTerms> {
        let batch = self.queue.batch(id)?;
        Some(SpendingTerms {
            budget: self.allowance(batch),
            max_price: batch.spec.max_price,
            has_ended: batch.counts.unfinished() == 0,
        })
    }

    pub(super) fn charge(&mut self, id: BatchId, cost: Money) {
        self.queue.change_state(id, |state| state.spent = state.spent.saturating_add(cost));
    }

    fn allowance(&self, batch: &Batch) -> Option<Allowance> {
        let limit = batch.state.limits.budget?;
        let name = match self.queue.batch(batch.id) {
            Some(_) => Budget::Workload(batch.id.into(), limit),
            None => Budget::DryRun(limit),
        };
        Some(Allowance { name, limit, spent: batch.state.spent })
    }
}
