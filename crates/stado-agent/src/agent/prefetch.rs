//! Short jobs that the coordinator sent before there was room for them. The agent does not own them
//! until they start: its greeting leaves them out, and the coordinator sends them again.

use std::collections::VecDeque;
use std::time::Duration;
use std::{fs, io};

use stado_model::{AttemptId, BatchId};
use stado_protocol::link::{StartOrder, ToCoordinator};
use tokio::time::Instant;

use super::Agent;
use crate::data::{AttemptDir, Scratch, TempPath};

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
        let PrefetchQueue { queued, to_hand_back, .. } = &mut self.prefetched;
        let is_overdue = queued.front().is_some_and(|(_, since)| since.elapsed() > MAX_WAIT);
        if is_overdue || self.shutdown_reason.is_some() {
            to_hand_back.extend(queued.drain(..).map(|(order, _)| order.attempt));
        }
        while let Some((order, _)) = self.prefetched.queued.pop_front_if(|(next, _)| {
            let running = self.running.keys().filter(|id| id.job.batch == next.attempt.job.batch);
            next.max_running.is_none_or(|max| running.count() < max as usize)
        }) {
            self.dir_pool.reuse(order.attempt.job.batch, &self.dir.attempt(order.attempt));
            self.start_attempt(order);
        }
    }
}

/// Reuses the empty folders of short jobs within a batch, since creating and deleting one takes
/// about as long as such a job runs.
#[derive(Default)]
pub struct DirPool(Vec<(BatchId, TempPath)>);

impl DirPool {
    /// Moves the attempt's folder into the pool, if its job left it unchanged.
    pub fn put(&mut self, batch: BatchId, files: &AttemptDir, scratch: &Scratch) -> io::Result<()> {
        fs::remove_file(&files.record)?;
        let expected = [&files.outputs, &files.checkpoint];
        let original_mode = fs::metadata(&files.root)?.permissions();
        for entry in fs::read_dir(&files.root)? {
            let entry = entry?;
            let path = entry.path();
            // The permissions include the file type.
            let is_untouched = expected.contains(&&path)
                && entry.metadata()?.permissions() == original_mode
                && fs::read_dir(path)?.next().is_none();
            if !is_untouched {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
        }
        let pooled = scratch.temp_path("pooled");
        fs::rename(&files.root, &pooled.path)?;
        self.0.push((batch, pooled));
        Ok(())
    }

    /// Moves a pooled folder into place for an attempt. If there is none, the job creates its own.
    pub fn reuse(&mut self, batch: BatchId, files: &AttemptDir) {
        if let Some((pooled_batch, pooled)) = self.0.pop()
            && pooled_batch == batch
            && fs::rename(&pooled.path, &files.root).is_ok()
        {
            pooled.keep();
        }
    }
}
