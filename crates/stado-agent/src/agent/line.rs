//! The small jobs that were handed over before there was room for them. They are not held until
//! they start: a greeting leaves them out, and the coordinator sends them again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use stado_model::{AttemptId, Bundle, JobSpec, SecretValues};
use stado_protocol::link::ToCoordinator;
use tokio::time::Instant;

use super::Agent;

/// A job that has waited so long is behind ones that were not small, and may fit elsewhere.
const PATIENCE: Duration = Duration::from_millis(500);
/// While jobs wait, no result is needed to get the next, so results go in groups that share a commit.
const GROUPING: Duration = Duration::from_millis(50);

pub(super) struct Start {
    pub id: AttemptId,
    pub spec: Arc<JobSpec>,
    pub gpus: Vec<u32>,
    pub secrets: SecretValues,
    pub saved: Option<Bundle>,
    pub max_result_bytes: u64,
}

struct Waiting {
    start: Start,
    among: u32,
    since: Instant,
}

#[derive(Default)]
pub(super) struct Line {
    waiting: VecDeque<Waiting>,
    to_hand_back: VecDeque<AttemptId>,
    results_sent_at: Option<Instant>,
}

impl Line {
    pub fn join(&mut self, start: Start, among: u32) {
        if self.waiting.iter().all(|other| other.start.id != start.id) {
            self.waiting.push_back(Waiting { start, among, since: Instant::now() });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.to_hand_back.is_empty()
    }

    /// Says whether it was waiting.
    pub fn remove(&mut self, id: AttemptId) -> bool {
        let place = self.waiting.iter().position(|it| it.start.id == id);
        place.and_then(|place| self.waiting.remove(place)).is_some()
    }

    pub fn hand_back(&mut self, id: AttemptId) {
        if self.remove(id) {
            self.to_hand_back.push_back(id);
        }
    }

    pub fn next_hand_back(&mut self) -> Option<ToCoordinator> {
        Some(ToCoordinator::HandBack { attempt: self.to_hand_back.pop_front()? })
    }

    pub fn holds_results_until(&self) -> Option<Instant> {
        let until = self.results_sent_at? + GROUPING;
        (!self.waiting.is_empty() && Instant::now() < until).then_some(until)
    }

    pub fn note_results_sent(&mut self) {
        self.results_sent_at = Some(Instant::now());
    }
}

impl Agent<'_> {
    pub(super) fn advance_line(&mut self) {
        let Line { waiting, to_hand_back, .. } = &mut self.line;
        if self.leaving.is_some() || waiting.front().is_some_and(|it| it.since.elapsed() > PATIENCE)
        {
            to_hand_back.extend(waiting.drain(..).map(|it| it.start.id));
        }
        while let Some(Waiting { start, .. }) = self.line.waiting.pop_front_if(|next| {
            let running = self.running.keys().filter(|id| id.job.batch == next.start.id.job.batch);
            running.count() < next.among as usize
        }) {
            self.spares.give(start.id.job.batch, &self.folder.attempt(start.id));
            self.start(start);
        }
    }
}
