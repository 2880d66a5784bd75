//! A host that gets through a batch's jobs quickly is handed the next ones before it has room for
//! them, so that it never waits for a commit. A rented machine is not, since it is not trusted.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use stado_model::{AttemptId, BatchId, WorkerId};

use crate::LinkId;
use crate::state::State;

/// A line holds as many jobs as the host has finished in this time.
const WINDOW: Duration = Duration::from_millis(250);
const LONGEST_LINE: usize = 128;
/// Long jobs that began together also end together, so one round says nothing of their length.
const FEWEST_ROUNDS: usize = 4;

/// A host's latest successes.
#[derive(Default)]
pub(crate) struct Pace(VecDeque<(BatchId, Timestamp)>);

impl Pace {
    pub fn note(&mut self, batch: BatchId, now: Timestamp) {
        while self.0.pop_front_if(|(_, at)| !is_recent(*at, now)).is_some() {}
        self.0.push_back((batch, now));
    }

    fn of(&self, batch: BatchId, now: Timestamp) -> usize {
        self.0.iter().filter(|(of, at)| *of == batch && is_recent(*at, now)).count()
    }
}

fn is_recent(moment: Timestamp, now: Timestamp) -> bool {
    moment <= now && now < moment + WINDOW
}

impl State {
    /// The batch's next job lacks only a core on this host.
    pub fn fill_line(&mut self, id: WorkerId, batch: BatchId) -> Option<()> {
        let steering = self.queue.batch(batch)?.course.steering;
        // Each of these needs a decision between one job and the next.
        if self.queue.spec(batch)?.need.gpu.is_some()
            || steering.parallel.or(steering.max_failures).is_some()
        {
            return None;
        }
        let (pace, at_once) =
            (self.workers.get(&id)?.pace.of(batch, self.clock.now), self.runs_at_once(id, batch));
        if at_once == 0 || pace < FEWEST_ROUNDS * at_once.max(2) {
            return None;
        }
        for _ in self.queue.line_length(id)..pace.min(LONGEST_LINE) {
            // One that was lost may have taken its agent down, and must not take a line with it.
            self.queue.next_is_untried(batch).then_some(())?;
            let attempt = self.assign(batch, id, Vec::new(), true)?;
            self.send_start(attempt);
        }
        Some(())
    }

    /// How many of the batch's jobs have room on the worker.
    pub fn runs_at_once(&self, id: WorkerId, batch: BatchId) -> usize {
        let attempts = self.workers.get(&id).into_iter().flat_map(|worker| &worker.attempts);
        let attempts = attempts.filter_map(|attempt| self.queue.attempt(*attempt));
        attempts.filter(|attempt| attempt.id.job.batch == batch && !attempt.is_in_line).count()
    }

    pub fn take_back(&mut self, link: LinkId, attempt: AttemptId) {
        let host = self.links.get(&link).filter(|id| id.machine().is_none());
        if let Some(worker) = host.and_then(|id| self.workers.get_mut(id))
            && worker.attempts.remove(&attempt)
        {
            worker.pace = Pace::default();
            self.queue.take_back(attempt, self.clock.now);
        }
    }
}
