//! While the secret store or the object store fails, jobs wait and nothing is rented for them.
//!
//! None of this is stored. A new coordinator discovers an outage the same way as the last one did.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_model::{AttemptId, BatchId, WorkerId};

use super::Batches;
use crate::context::Context;
use crate::event::Effect;
use crate::reasons::{Dependency, Outage, PauseReason, RequeueReason, WaitReason};

const FIRST_PROBE_DELAY: Duration = Duration::from_secs(1);
const MAX_PROBE_DELAY: Duration = Duration::from_secs(15);
/// Without this limit, a store that passes its probe but fails each start would keep machines
/// billing.
const MAX_BLOCKS: u32 = 10;
/// While a failure lasts, a link reports it far more often than this.
const STORE_FAILURE_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Outages {
    /// The batches whose jobs could not be sent.
    blocked: BTreeMap<BatchId, Blocked>,
    /// How many times each batch has been blocked since one of its jobs last started.
    block_counts: BTreeMap<BatchId, u32>,
    /// The workers whose logs, checkpoints or results cannot be stored.
    store_failures: BTreeMap<WorkerId, StoreFailure>,
}

struct Blocked {
    outage: Outage,
    delay: Duration,
    /// `None` while a probe is in flight.
    probe_at: Option<Timestamp>,
}

struct StoreFailure {
    outage: Outage,
    since: Timestamp,
    reported_at: Timestamp,
}

impl Outages {
    pub fn blocks(&self, batch: BatchId) -> bool {
        !self.store_failures.is_empty() || self.blocked.contains_key(&batch)
    }

    /// The outage that keeps the batch from starting jobs.
    pub fn blocking(&self, batch: BatchId) -> Option<Outage> {
        let own = self.blocked.get(&batch).map(|blocked| &blocked.outage);
        own.or(self.store_failures.values().next().map(|failure| &failure.outage)).cloned()
    }

    pub fn job_started(&mut self, batch: BatchId) {
        self.block_counts.remove(&batch);
    }

    pub fn forget(&mut self, batch: BatchId) {
        self.blocked.remove(&batch);
        self.block_counts.remove(&batch);
    }
}

impl Batches {
    /// Since when the worker's logs, checkpoints or results cannot be stored.
    pub fn store_failing_since(&self, id: WorkerId) -> Option<Timestamp> {
        self.outages.store_failures.get(&id).map(|failure| failure.since)
    }

    /// The attempt never reached its agent, so its job is requeued as it was.
    pub fn on_not_sent(&mut self, cx: &Context, attempt: AttemptId, outage: Outage) {
        let batch = attempt.job.batch;
        self.queue.requeue_unsent(attempt, &RequeueReason::Outage(outage.clone()), cx.now());
        if self.outages.blocked.contains_key(&batch) {
            return;
        }
        let count = self.outages.block_counts.entry(batch).or_default();
        *count += 1;
        if *count > MAX_BLOCKS {
            return self.pause(batch, &PauseReason::Outage(outage));
        }
        let delay = MAX_PROBE_DELAY.min(FIRST_PROBE_DELAY * *count);
        let probe_at = Some(cx.now() + delay);
        self.outages.blocked.insert(batch, Blocked { outage, delay, probe_at });
    }

    pub fn on_probe(&mut self, cx: &Context, batch: BatchId, failure: Option<String>) {
        let Some(cause) = failure else {
            self.outages.blocked.remove(&batch);
            return;
        };
        if let Some(blocked) = self.outages.blocked.get_mut(&batch) {
            blocked.outage.cause = cause;
            blocked.delay = MAX_PROBE_DELAY.min(blocked.delay * 2);
            blocked.probe_at = Some(cx.now() + blocked.delay);
        }
    }

    pub fn on_store_status(&mut self, cx: &Context, id: WorkerId, failure: Option<String>) {
        let earlier = self.outages.store_failures.remove(&id);
        if let Some(cause) = failure {
            let outage = Outage { dependency: Dependency::ObjectStore, cause };
            let reported_at = cx.now();
            let since = earlier.map_or(reported_at, |earlier| earlier.since);
            self.outages.store_failures.insert(id, StoreFailure { outage, since, reported_at });
        }
    }

    /// Drops stale failures and sends the probes that are due. A probe needs no machine, so idle
    /// machines are released as usual.
    pub fn check_outages(&mut self, cx: &Context) {
        self.outages.store_failures.retain(|id, failure| {
            // The clock may have been set back.
            failure.reported_at = failure.reported_at.min(cx.now());
            self.queue.attempts_on(*id).next().is_some()
                && !cx.reached(failure.reported_at + STORE_FAILURE_TIMEOUT)
        });
        for (id, blocked) in &mut self.outages.blocked {
            blocked.probe_at = blocked.probe_at.map(|at| at.min(cx.now() + blocked.delay));
            if let Some(batch) = self.queue.batch(*id)
                && blocked.probe_at.take_if(|at| cx.reached(*at)).is_some()
            {
                cx.emit(Effect::Probe(*id, blocked.outage.dependency, batch.spec.clone()));
            }
        }
    }

    /// A batch with no queued job waits only if the output of its jobs cannot be stored.
    pub fn publish_outages(&mut self) {
        let mut reasons = BTreeMap::new();
        for (id, failure) in &self.outages.store_failures {
            for attempt in self.queue.attempts_on(*id) {
                let reason = || WaitReason::ResultsNotStored(failure.outage.clone());
                reasons.entry(attempt.id.job.batch).or_insert_with(reason);
            }
        }
        self.queue.set_wait_reasons_of_running(reasons);
    }
}
