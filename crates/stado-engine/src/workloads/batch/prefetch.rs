//! Sends very short jobs to a host ahead of time, so that it never waits for a commit between them.
//!
//! A rented machine gets no prefetched jobs, because it is not trusted.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use stado_model::{AttemptId, Batch, BatchId, WorkerId};

use super::Batches;
use crate::context::Context;
use crate::workers::Workers;

/// A host is sent as many jobs ahead as it has finished in this time.
const WINDOW: Duration = Duration::from_millis(250);
const MAX_PREFETCHED: usize = 128;
/// Long jobs that began together also end together, so one round says nothing of their length.
const MIN_ROUNDS: usize = 4;

/// The jobs that succeeded on a host within the last [`WINDOW`].
#[derive(Default)]
pub(super) struct RecentSuccesses(VecDeque<(BatchId, Timestamp)>);

impl RecentSuccesses {
    pub fn add(&mut self, batch: BatchId, now: Timestamp) {
        while self.0.pop_front_if(|(_, at)| !is_recent(*at, now)).is_some() {}
        self.0.push_back((batch, now));
    }

    fn count(&self, batch: BatchId, now: Timestamp) -> usize {
        self.0.iter().filter(|(id, at)| *id == batch && is_recent(*at, now)).count()
    }
}

fn is_recent(moment: Timestamp, now: Timestamp) -> bool {
    moment <= now && now < moment + WINDOW
}

/// GPUs, `--parallel` and `--max-failures` each need a decision between one job and the next.
fn allows_prefetch(batch: &Batch) -> bool {
    let limits = batch.state.limits;
    batch.spec.need.gpu.is_none() && limits.parallel.or(limits.max_failures).is_none()
}

impl Batches {
    pub(in crate::workloads) fn prefetch(
        &mut self,
        cx: &Context,
        workers: &mut Workers,
        batch: BatchId,
        host: WorkerId,
    ) {
        if !self.queue.batch(batch).is_some_and(allows_prefetch) {
            return;
        }
        let finished = self.successes.get(&host).map_or(0, |it| it.count(batch, cx.now()));
        let running = self.queue.running_on(host, batch);
        if running == 0 || finished < MIN_ROUNDS * running.max(2) {
            return;
        }
        for _ in self.queue.prefetched_on(host)..finished.min(MAX_PREFETCHED) {
            // A job that was lost may have crashed its agent, and must not take others with it.
            if !self.queue.next_is_untried(batch)
                || self.assign(cx, workers, batch, host, |it| it.is_prefetched = true).is_none()
            {
                break;
            }
        }
    }

    /// Requeues a prefetched attempt that `worker` did not start.
    pub fn on_handed_back(&mut self, cx: &Context, worker: WorkerId, attempt: AttemptId) {
        if worker.machine().is_none() {
            self.successes.remove(&worker);
            self.queue.requeue_unstarted(attempt, cx.now());
        }
    }
}
