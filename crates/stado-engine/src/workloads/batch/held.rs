//! Holds a batch back until its prerequisites are met and its sources have been looked up.
//!
//! A held batch has no demand, so nothing is rented or reserved for it. What it still waits for is
//! stored with the batch. The progress of a lookup is not, so a new coordinator repeats the lookup.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stado_model::{Batch, BatchId, BatchSpec, Counts, Prerequisite, Progress, Target};

use super::Batches;
use crate::context::Context;
use crate::event::Effect;
use crate::reasons::{CannotStart, LookupFailure, NamedTarget, WaitReason};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Held {
    batches: BTreeMap<BatchId, Lookup>,
    /// The counts of prerequisites that have left the queue, as the database has them.
    outcomes: BTreeMap<Target, Counts>,
}

enum Lookup {
    NotStarted,
    /// With the last failure, if this is a retry.
    Running(Option<Retry>),
    Failed(Retry),
}

#[derive(Clone)]
struct Retry {
    failure: LookupFailure,
    delay: Duration,
    due: Timestamp,
}

impl Held {
    pub fn add(&mut self, batch: &Batch) {
        if batch.is_held() {
            self.batches.insert(batch.id, Lookup::NotStarted);
        }
    }
}

impl Batches {
    /// What the held batches wait for.
    pub fn awaited_targets(&self) -> impl Iterator<Item = Target> {
        let held = self.held.batches.keys().filter_map(|id| self.queue.batch(*id));
        held.flat_map(|batch| &batch.state.awaited).map(|prerequisite| prerequisite.target)
    }

    /// Whether a stage of the pipeline of `id` waits only for the first try at its lookup.
    pub fn is_next_stage_imminent(&self, id: BatchId) -> bool {
        self.queue.pipeline_of(id).is_some_and(|pipeline| {
            let mut stages = self.held.batches.range(pipeline.first..=pipeline.last);
            stages.any(|(_, lookup)| matches!(lookup, Lookup::Running(None)))
        })
    }

    pub fn on_outcome(&mut self, target: Target, counts: Counts) {
        self.held.outcomes.insert(target, counts);
    }

    pub fn on_lookup(
        &mut self,
        cx: &Context,
        id: BatchId,
        result: Result<Arc<BatchSpec>, LookupFailure>,
    ) {
        let lookup = self.held.batches.get_mut(&id).filter(|_| self.queue.has_queued_in(id));
        let Some(lookup) = lookup else { return };
        match result {
            Ok(mut spec) => {
                Arc::make_mut(&mut spec).needs_lookup = false;
                self.queue.replace_spec(id, spec);
            }
            Err(failure) if failure.is_retryable => {
                let delay = match lookup {
                    Lookup::Running(Some(last)) => MAX_RETRY_DELAY.min(last.delay * 2),
                    _ => FIRST_RETRY_DELAY,
                };
                *lookup = Lookup::Failed(Retry { failure, delay, due: cx.now() + delay });
            }
            Err(refusal) => self.queue.cancel_unstarted(id, &CannotStart::Source(refusal)),
        }
    }

    /// Lets each held batch go on, or cancels it, as its prerequisites allow. Returns whether any
    /// can now start jobs. A batch waits only for earlier ones, so one pass cancels a whole chain.
    pub fn advance_held(&mut self, cx: &Context) -> bool {
        let mut has_released = false;
        for id in Vec::from_iter(self.held.batches.keys().copied()) {
            self.check_prerequisites(id);
            let Some(batch) = self.queue.batch(id).filter(|batch| batch.counts.queued > 0) else {
                self.held.batches.remove(&id);
                continue;
            };
            let mut reasons = Vec::from_iter(batch.state.awaited.iter().map(|it| self.reason(*it)));
            if reasons.is_empty() && batch.spec.needs_lookup {
                let lookup = self.held.batches.get_mut(&id);
                reasons.extend(lookup.map(|lookup| lookup.advance(cx, batch)));
            }
            if reasons.is_empty() {
                self.held.batches.remove(&id);
                has_released = true;
            } else if batch.state.is_paused {
                reasons.extend(self.blocker(id));
            }
            self.queue.set_wait_reasons(id, &reasons);
        }
        self.held.outcomes.clear();
        has_released
    }

    fn check_prerequisites(&mut self, id: BatchId) {
        let Some(batch) = self.queue.batch(id).filter(|it| it.counts.queued > 0) else { return };
        let mut pending = Vec::new();
        for &prerequisite in &batch.state.awaited {
            let target = prerequisite.target;
            let stored = self.held.outcomes.get(&target).copied();
            // If the database could not be read, it is read again for the next step.
            let Some(counts) = self.queue.counts_of(target).or(stored) else {
                pending.push(prerequisite);
                continue;
            };
            match Progress::of(prerequisite, counts) {
                Progress::Met => {}
                Progress::Pending => pending.push(prerequisite),
                Progress::Impossible => {
                    let reason = CannotStart::Prerequisite { target: self.named(target), counts };
                    return self.queue.cancel_unstarted(id, &reason);
                }
            }
        }
        if pending.len() < batch.state.awaited.len() {
            self.queue.change_state(id, |state| state.awaited = pending);
        }
    }

    fn reason(&self, Prerequisite { target, must_succeed }: Prerequisite) -> WaitReason {
        WaitReason::Prerequisite { target: self.named(target), must_succeed }
    }

    fn named(&self, target: Target) -> NamedTarget {
        let stage = self.queue.batch(target.batch()).and_then(Batch::stage_name);
        NamedTarget { target, stage: stage.map(str::to_owned) }
    }
}

impl Lookup {
    /// Starts the lookup if it is due, and returns why the batch waits.
    fn advance(&mut self, cx: &Context, batch: &Batch) -> WaitReason {
        let (is_due, retry) = match self {
            Self::NotStarted => (true, None),
            Self::Running(retry) => (false, retry.clone()),
            Self::Failed(retry) => {
                // The clock may have been set back.
                retry.due = retry.due.min(cx.now() + retry.delay);
                (cx.reached(retry.due), Some(retry.clone()))
            }
        };
        if is_due {
            cx.emit(Effect::LookUp(batch.id, batch.spec.clone()));
            *self = Self::Running(retry.clone());
        }
        retry.map_or(WaitReason::LookingUp, |retry| WaitReason::LookupFailed(retry.failure))
    }
}
