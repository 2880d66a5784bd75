//! While the secret store or the object store fails, jobs wait and nothing is rented for them.
//!
//! None of this is stored. A new coordinator finds an outage as the last one did.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_model::{AttemptId, BatchId, WorkerId};

use crate::state::State;
use crate::{Dependency, Effect, LinkId};

const FIRST_PROBE_DELAY: Duration = Duration::from_secs(1);
const MAX_PROBE_DELAY: Duration = Duration::from_secs(15);
/// A store that passes its probe and still fails each start would keep machines billing.
const MAX_RELAPSES: u32 = 10;
/// A link reports a failure far more often than this, for as long as it lasts.
const STORE_FAILURE_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Outages {
    /// The batches whose jobs could not be sent.
    blocked: BTreeMap<BatchId, Blocked>,
    /// How many times each batch has been blocked since one of its jobs last started.
    relapses: BTreeMap<BatchId, u32>,
    /// The workers whose logs, checkpoints or results cannot be stored.
    store_failures: BTreeMap<WorkerId, StoreFailure>,
}

struct Blocked {
    dependency: Dependency,
    cause: String,
    delay: Duration,
    /// None while a probe is under way.
    probe_at: Option<Timestamp>,
}

struct StoreFailure {
    cause: String,
    since: Timestamp,
    reported_at: Timestamp,
}

impl Outages {
    pub fn blocks(&self, batch: BatchId) -> bool {
        !self.store_failures.is_empty() || self.blocked.contains_key(&batch)
    }

    /// Why the batch starts no job.
    pub fn reason(&self, batch: BatchId) -> Option<String> {
        let own = self.blocked.get(&batch).map(|it| describe(it.dependency, &it.cause));
        let shared = self.store_failures.values().next();
        own.or_else(|| shared.map(|it| describe(Dependency::ObjectStore, &it.cause)))
    }

    pub fn store_has_failed_since(&self, id: WorkerId) -> Option<Timestamp> {
        self.store_failures.get(&id).map(|failure| failure.since)
    }

    pub fn note_start(&mut self, batch: BatchId) {
        self.relapses.remove(&batch);
    }

    pub fn forget(&mut self, batch: BatchId) {
        self.blocked.remove(&batch);
        self.relapses.remove(&batch);
    }
}

fn describe(dependency: Dependency, cause: &str) -> String {
    match dependency {
        Dependency::SecretStore => format!("its secrets cannot be read: {cause}"),
        Dependency::ObjectStore => format!("the object store fails: {cause}"),
    }
}

impl State {
    /// The attempt never reached its agent, so its job is requeued as it was.
    pub fn block(
        &mut self,
        link: LinkId,
        attempt: AttemptId,
        dependency: Dependency,
        cause: String,
    ) {
        let Some(id) = self.holder(link, attempt) else { return };
        let batch = attempt.job.batch;
        let reason = describe(dependency, &cause);
        self.withdraw(id, attempt, &reason);
        if self.outages.blocked.contains_key(&batch) {
            return;
        }
        let relapses = self.outages.relapses.entry(batch).or_default();
        *relapses += 1;
        if *relapses > MAX_RELAPSES {
            return self.queue.pause(batch, format!("{reason}; fix that"));
        }
        let delay = MAX_PROBE_DELAY.min(FIRST_PROBE_DELAY * *relapses);
        let probe_at = Some(self.clock.now + delay);
        self.outages.blocked.insert(batch, Blocked { dependency, cause, delay, probe_at });
    }

    pub fn probed(&mut self, batch: BatchId, failure: Option<String>) {
        let Some(cause) = failure else {
            self.outages.blocked.remove(&batch);
            return;
        };
        if let Some(blocked) = self.outages.blocked.get_mut(&batch) {
            blocked.cause = cause;
            blocked.delay = MAX_PROBE_DELAY.min(blocked.delay * 2);
            blocked.probe_at = Some(self.clock.now + blocked.delay);
        }
    }

    pub fn note_store(&mut self, link: LinkId, failure: Option<String>) {
        let Some(&id) = self.links.get(&link) else { return };
        let earlier = self.outages.store_failures.remove(&id);
        if let Some(cause) = failure {
            let reported_at = self.clock.now;
            let since = earlier.map_or(reported_at, |earlier| earlier.since);
            self.outages.store_failures.insert(id, StoreFailure { cause, since, reported_at });
        }
    }

    /// Sends the probes that are due. A probe needs no machine, so idle ones are released as usual.
    pub fn watch_outages(&mut self) {
        let now = self.clock.now;
        self.outages.store_failures.retain(|id, failure| {
            // The clock may have been set back.
            failure.reported_at = failure.reported_at.min(now);
            self.workers.get(id).is_some_and(|worker| !worker.attempts.is_empty())
                && !self.clock.reached(failure.reported_at + STORE_FAILURE_TIMEOUT)
        });
        for (batch, blocked) in &mut self.outages.blocked {
            blocked.probe_at = blocked.probe_at.map(|at| at.min(now + blocked.delay));
            if let Some(spec) = self.queue.spec(*batch)
                && blocked.probe_at.take_if(|at| self.clock.reached(*at)).is_some()
            {
                self.effects.push(Effect::Probe(*batch, blocked.dependency, spec.clone()));
            }
        }
    }

    /// A batch with no queued job waits only if what its jobs write cannot be stored.
    pub fn publish_outages(&mut self) {
        let mut reasons = BTreeMap::new();
        for (id, failure) in &self.outages.store_failures {
            for attempt in self.workers.get(id).into_iter().flat_map(|worker| &worker.attempts) {
                reasons.entry(attempt.job.batch).or_insert_with(|| {
                    let cause = describe(Dependency::ObjectStore, &failure.cause);
                    format!("{cause}; logs and results are kept on their machines until it works")
                });
            }
        }
        self.queue.set_waiting_of_running(reasons);
    }
}
