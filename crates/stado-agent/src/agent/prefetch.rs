//! Short jobs that the coordinator sent before there was room for them. The agent does not own them
//! until they start: its `Hello` leaves them out, and the coordinator sends them again.

use std::collections::VecDeque;
use std::time::Duration;

use stado_model::AttemptId;
use stado_protocol::link::{StartOrder, ToCoordinator};
use tokio::time::Instant;

use super::Agent;

/// A job that waits this long is queued behind a long job, and may fit elsewhere.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// While jobs are queued, no result is needed to get the next one, so results are sent in groups
/// that share a commit.
const RESULT_GROUPING_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct PrefetchQueue {
    /// Each order, with the time at which it arrived.
    queued: VecDeque<(StartOrder, Instant)>,
    to_hand_back: VecDeque<AttemptId>,
    pub results_sent_at: Option<Instant>,
}

impl PrefetchQueue {
    pub fn push(&mut self, order: StartOrder) {
        if self.queued.iter().all(|(other, _)| other.attempt != order.attempt) {
            self.queued.push_back((order, Instant::now()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.to_hand_back.is_empty()
    }

    /// Returns whether the attempt was queued.
    pub fn remove(&mut self, id: AttemptId) -> bool {
        let index = self.queued.iter().position(|(order, _)| order.attempt == id);
        index.and_then(|index| self.queued.remove(index)).is_some()
    }

    pub fn hand_back(&mut self, id: AttemptId) {
        if self.remove(id) {
            self.to_hand_back.push_back(id);
        }
    }

    pub fn next_hand_back(&mut self) -> Option<ToCoordinator> {
        Some(ToCoordinator::HandBack { attempt: self.to_hand_back.pop_front()? })
    }

    pub fn delay_results_until(&self) -> Option<Instant> {
        let until = self.results_sent_at? + RESULT_GROUPING_INTERVAL;
        (!self.queued.is_empty() && Instant::now() < until).then_some(until)
    }
}

impl Agent<'_> {
    pub(super) fn start_prefetched(&mut self) {
        let PrefetchQueue { queued, to_hand_back, .. } = &mut self.prefetch_queue;
        let is_overdue = queued.front().is_some_and(|(_, since)| since.elapsed() > MAX_WAIT);
        if is_overdue || self.shutdown_reason.is_some() {
            to_hand_back.extend(queued.drain(..).map(|(order, _)| order.attempt));
        }
        while let Some((order, _)) = self.prefetch_queue.queued.pop_front_if(|(next, _)| {
            let running = self.running.keys().filter(|id| id.job.batch == next.attempt.job.batch);
            next.max_running.is_none_or(|max| running.count() < max as usize)
        }) {
            self.dir_pool.reuse(order.attempt.job.batch, &self.dir.attempt(order.attempt));
            self.start_attempt(order);
        }
    }
}
