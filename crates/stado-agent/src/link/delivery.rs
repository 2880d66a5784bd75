//! Sends each attempt's log, checkpoint, outputs and report, resuming after a disconnection.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stado_content::{Discard, Repacked};
use stado_model::{AttemptId, Outcome, Report, Transfer};
use stado_protocol::link::{Chunk, Received, Stream, ToCoordinator};

use crate::data::checkpoint::{Outbox, read_chunk};
use crate::data::error::DataError;
use crate::data::results::{SkipReason, summary};
use crate::data::{AttemptDir, RecordEntry};

#[derive(Default)]
pub struct PendingUploads {
    pub attempts: BTreeMap<AttemptId, PendingUpload>,
    /// Attempts take turns, so that one large output does not delay the others' logs.
    last_served: Option<AttemptId>,
}

#[derive(Default)]
pub struct PendingUpload {
    files: AttemptDir,
    log_bytes: Arc<AtomicU64>,
    checkpoint: Outbox,
    pub report: Option<Report>,
    /// Why the attempt's files could not be read.
    read_error: Option<DataError>,
    /// Whether the coordinator may have a part of an earlier archive of its outputs.
    is_repacked: bool,
    /// This is `None` while nothing is to be sent on this connection.
    sent: Option<Sent>,
}

#[derive(Default, Clone, Copy)]
struct Sent {
    log_bytes: u64,
    output_bytes: u64,
    /// Whether `RestartOutputs` has yet to be sent.
    must_restart: bool,
}

impl PendingUploads {
    /// Adds an attempt that was started on this connection. Returns the length of its log, which
    /// the writer increases, and the outbox for its checkpoints.
    pub fn add(&mut self, id: AttemptId, files: AttemptDir) -> (Arc<AtomicU64>, Outbox) {
        let delivery =
            PendingUpload { files, sent: Some(Sent::default()), ..PendingUpload::default() };
        let shared = (delivery.log_bytes.clone(), delivery.checkpoint.clone());
        self.attempts.insert(id, delivery);
        shared
    }

    /// Adds a result that an earlier run of the agent left.
    pub fn restore(&mut self, id: AttemptId, files: AttemptDir, report: Report) {
        let mut delivery = PendingUpload { files, ..PendingUpload::default() };
        for entry in delivery.files.read_record() {
            delivery.is_repacked |= matches!(entry, RecordEntry::Repacked);
            if let RecordEntry::Checkpointed(archive) = entry
                && let Ok(file) = File::open(&delivery.files.packed_checkpoint)
            {
                delivery.checkpoint.put(archive, file);
            }
        }
        delivery.log_bytes.store(report.log_bytes, Ordering::Relaxed);
        delivery.report = Some(report);
        self.attempts.insert(id, delivery);
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.attempts.contains_key(&id)
    }

    pub fn ids(&self) -> Vec<AttemptId> {
        self.attempts.keys().copied().collect()
    }

    pub fn has_results(&self) -> bool {
        self.attempts.values().any(|delivery| delivery.report.is_some())
    }

    /// The progress of the outputs and last checkpoints that are being sent.
    pub fn transfers(&self) -> impl Iterator<Item = (AttemptId, Transfer)> {
        self.attempts.iter().filter_map(|(id, PendingUpload { report, sent, checkpoint, .. })| {
            let mut transfer = checkpoint.transfer();
            transfer.done_bytes += (*sent)?.output_bytes;
            transfer.total_bytes += report.as_ref()?.output_bytes;
            Some((*id, transfer))
        })
    }

    /// The message that an attempt's outputs start over. It must be sent before the next chunk.
    pub fn next_restart(&mut self) -> Option<ToCoordinator> {
        self.attempts.iter_mut().find_map(|(id, delivery)| {
            let must_restart = std::mem::take(&mut delivery.sent.as_mut()?.must_restart);
            must_restart.then_some(ToCoordinator::RestartOutputs { attempt: *id })
        })
    }

    /// Continues from what the coordinator has received. An unlisted attempt is not wanted.
    pub fn resume(&mut self, received: &[Received]) {
        self.attempts.values_mut().for_each(|delivery| delivery.sent = None);
        for &Received { attempt, log_bytes, output_bytes, ref checkpoint } in received {
            if let Some(delivery) = self.attempts.get_mut(&attempt) {
                let must_restart = delivery.is_repacked;
                let output_bytes = if must_restart { 0 } else { output_bytes };
                delivery.sent = Some(Sent { log_bytes, output_bytes, must_restart });
                delivery.checkpoint.resume(checkpoint.as_ref());
            }
        }
    }

    /// The report of an attempt whose chunks have all been sent.
    pub fn next_finished(&mut self) -> Option<ToCoordinator> {
        self.attempts.iter_mut().find_map(|(id, delivery)| {
            Some(ToCoordinator::Finished { attempt: *id, report: delivery.take_report()? })
        })
    }

    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let after = self.last_served.map_or(Bound::Unbounded, Bound::Excluded);
        let next =
            |(id, delivery): (&AttemptId, &mut PendingUpload)| Some((*id, delivery.chunk(*id)?));
        let in_turn = self.attempts.range_mut((after, Bound::Unbounded)).find_map(next);
        let (id, chunk) = in_turn.or_else(|| self.attempts.iter_mut().find_map(next))?;
        self.last_served = Some(id);
        Some(chunk)
    }
}

impl PendingUpload {
    /// The size of the archive of outputs, while the result has yet to be sent.
    pub fn output_bytes(&self) -> Option<u64> {
        self.sent.and(self.report.as_ref()).map(|report| report.output_bytes)
    }

    /// Leaves the checkpoint out of the results if `discard` matches its folder. Its upload
    /// is cancelled only if the job succeeded, since a retry would need it.
    pub fn discard_checkpoint(&mut self, discard: &Discard) {
        let Some(Report { outcome, summary, .. }) = &mut self.report else { return };
        let is_discarded = |path: &mut String| discard.matches(Path::new(path), true);
        if let Some(path) = summary.checkpoint_path.take_if(is_discarded) {
            let bytes = self.checkpoint.transfer().total_bytes;
            let left = summary::left_behind(Path::new(&path), true, bytes, SkipReason::Discarded);
            summary::add_left_behind(summary, [left]);
            if *outcome == Outcome::Exited(0) {
                self.checkpoint.clear();
            }
        }
    }

    /// Sends the archive at `draft` in place of the attempt's, unless that would take longer.
    pub fn replace_outputs(&mut self, draft: &Path, repacked: &Repacked, discard: &Discard) {
        let (Some(report), Some(sent)) = (&mut self.report, &mut self.sent) else { return };
        if repacked.bytes >= report.output_bytes.saturating_sub(sent.output_bytes) {
            return;
        }
        self.files.append_record(&RecordEntry::Repacked);
        if fs::rename(draft, &self.files.archive).is_ok() {
            self.is_repacked = true;
            *sent = Sent { output_bytes: 0, must_restart: true, ..*sent };
            report.output_bytes = repacked.bytes;
            let discarded = summary::discarded(&repacked.discarded, discard);
            summary::add_left_behind(&mut report.summary, discarded);
            let kept = repacked.kept.iter().map(|(name, bytes)| (name.as_path(), *bytes));
            report.summary.largest = summary::largest(kept);
        }
        self.files.append_record(&RecordEntry::Ended(report.clone()));
    }

    fn take_report(&mut self) -> Option<Report> {
        let report = self.report.as_ref()?;
        let sent = self.sent?;
        let is_sent = sent.log_bytes >= report.log_bytes
            && sent.output_bytes >= report.output_bytes
            && self.checkpoint.is_sent();
        let report = match self.read_error.clone() {
            Some(error) => Report { log_bytes: sent.log_bytes, ..Report::new(error.into()) },
            None if is_sent => report.clone(),
            None => return None,
        };
        self.sent = None;
        Some(report)
    }

    fn chunk(&mut self, id: AttemptId) -> Option<Chunk> {
        let log_bytes = self.log_bytes.load(Ordering::Relaxed);
        let output_bytes = self.report.as_ref().map_or(0, |report| report.output_bytes);
        let sent = self.sent.as_mut().filter(|_| self.read_error.is_none())?;
        let (stream, path, sent, end) = if sent.log_bytes < log_bytes {
            (Stream::Log(id), &self.files.log, &mut sent.log_bytes, log_bytes)
        } else if let Some(chunk) = self.checkpoint.next_chunk(id) {
            return Some(chunk);
        } else if sent.output_bytes < output_bytes {
            (Stream::Outputs(id), &self.files.archive, &mut sent.output_bytes, output_bytes)
        } else {
            return None;
        };
        let chunk = File::open(path).and_then(|file| read_chunk(stream, &file, sent, end));
        let failed = |error| DataError::io(&format!("read {}", path.display()))(error);
        chunk.map_err(|error| self.read_error = Some(failed(error))).ok()
    }
}
