//! The attempts that the agent holds, and how much of each the coordinator has.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stado_api::link::{CHUNK_BYTES, Chunk, Received, Stream, ToCoordinator};
use stado_model::{AttemptId, Outcome, Report, Transfer};

use crate::checkpoint::Outbox;
use crate::folder::{AttemptFiles, Note};
use crate::trouble;

#[derive(Default)]
pub struct Deliveries {
    held: BTreeMap<AttemptId, Delivery>,
    /// Attempts take turns, so that one large output does not hold up the others' logs.
    last_served: Option<AttemptId>,
}

struct Delivery {
    files: AttemptFiles,
    log_bytes: Arc<AtomicU64>,
    checkpoint: Outbox,
    report: Option<Report>,
    /// Why its files could not be read back.
    fault: Option<String>,
    /// None while nothing is to be sent on this connection.
    sent: Option<Sent>,
}

#[derive(Default, Clone, Copy)]
struct Sent {
    log_bytes: u64,
    output_bytes: u64,
}

impl Deliveries {
    /// Holds an attempt that was started on this connection, and returns its log's length for the
    /// writer to raise, and the place for its checkpoints.
    pub fn begin(&mut self, id: AttemptId, files: AttemptFiles) -> (Arc<AtomicU64>, Outbox) {
        let (log_bytes, checkpoint) = (Arc::<AtomicU64>::default(), Outbox::default());
        let shared = (log_bytes.clone(), checkpoint.clone());
        let (report, fault, sent) = (None, None, Some(Sent::default()));
        self.held.insert(id, Delivery { files, log_bytes, checkpoint, report, fault, sent });
        shared
    }

    /// Holds a result of an earlier run.
    pub fn restore(&mut self, id: AttemptId, files: AttemptFiles, report: Report) {
        let log_bytes = Arc::new(report.log_bytes.into());
        let checkpoint = Outbox::default();
        for note in files.notes() {
            if let Note::Checkpointed(archive) = note
                && let Ok(file) = File::open(files.packed_checkpoint())
            {
                checkpoint.put(archive, file);
            }
        }
        let (report, fault, sent) = (Some(report), None, None);
        self.held.insert(id, Delivery { files, log_bytes, checkpoint, report, fault, sent });
    }

    pub fn end(&mut self, id: AttemptId, report: Report) {
        if let Some(delivery) = self.held.get_mut(&id) {
            delivery.report = Some(report);
        }
    }

    /// Returns whether it was held.
    pub fn remove(&mut self, id: AttemptId) -> bool {
        self.held.remove(&id).is_some()
    }

    pub fn holds(&self, id: AttemptId) -> bool {
        self.held.contains_key(&id)
    }

    pub fn ids(&self) -> Vec<AttemptId> {
        self.held.keys().copied().collect()
    }

    pub fn has_results(&self) -> bool {
        self.held.values().any(|delivery| delivery.report.is_some())
    }

    /// The outputs that are on their way back.
    pub fn transfers(&self) -> impl Iterator<Item = (AttemptId, Transfer)> {
        self.held.iter().filter_map(|(id, Delivery { report, sent, .. })| {
            let (done_bytes, total_bytes) = ((*sent)?.output_bytes, report.as_ref()?.output_bytes);
            Some((*id, Transfer { done_bytes, total_bytes }))
        })
    }

    /// Goes on from what a welcome says. An attempt that it leaves out is not wanted.
    pub fn resume(&mut self, received: &[Received]) {
        self.held.values_mut().for_each(|delivery| delivery.sent = None);
        for &Received { attempt, log_bytes, output_bytes, ref checkpoint } in received {
            if let Some(delivery) = self.held.get_mut(&attempt) {
                delivery.sent = Some(Sent { log_bytes, output_bytes });
                delivery.checkpoint.resume(checkpoint.as_ref());
            }
        }
    }

    /// The report of an attempt whose chunks have all been sent.
    pub fn next_finished(&mut self) -> Option<ToCoordinator> {
        self.held.iter_mut().find_map(|(id, delivery)| {
            Some(ToCoordinator::Finished { attempt: *id, report: delivery.take_report()? })
        })
    }

    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let after = self.last_served.map_or(Bound::Unbounded, Bound::Excluded);
        let next = |(id, delivery): (&AttemptId, &mut Delivery)| Some((*id, delivery.chunk(*id)?));
        let in_turn = self.held.range_mut((after, Bound::Unbounded)).find_map(next);
        let (id, chunk) = in_turn.or_else(|| self.held.iter_mut().find_map(next))?;
        self.last_served = Some(id);
        Some(chunk)
    }
}

impl Delivery {
    fn output_bytes(&self) -> u64 {
        self.report.as_ref().map_or(0, |report| report.output_bytes)
    }

    fn take_report(&mut self) -> Option<Report> {
        let (report, sent) = (self.report.as_ref()?, self.sent?);
        if self.fault.is_none() && !self.checkpoint.is_sent() {
            return None;
        }
        let report = if let Some(fault) = &self.fault {
            let outcome = Outcome::Broke(fault.clone());
            Report { log_bytes: sent.log_bytes, ..Report::new(outcome) }
        } else if sent.log_bytes >= report.log_bytes && sent.output_bytes >= report.output_bytes {
            report.clone()
        } else {
            return None;
        };
        self.sent = None;
        Some(report)
    }

    fn chunk(&mut self, id: AttemptId) -> Option<Chunk> {
        let (log_bytes, output_bytes) =
            (self.log_bytes.load(Ordering::Relaxed), self.output_bytes());
        let sent = self.sent.as_mut().filter(|_| self.fault.is_none())?;
        let (stream, path, sent, end) = if sent.log_bytes < log_bytes {
            (Stream::Log(id), self.files.log(), &mut sent.log_bytes, log_bytes)
        } else if let Some(chunk) = self.checkpoint.next_chunk(id) {
            return Some(chunk);
        } else if sent.output_bytes < output_bytes {
            (Stream::Outputs(id), self.files.archive(), &mut sent.output_bytes, output_bytes)
        } else {
            return None;
        };
        let offset = *sent;
        match read(&path, offset, end) {
            Ok(bytes) => {
                *sent += bytes.len() as u64;
                Some(Chunk { stream, offset, bytes: bytes.into() })
            }
            Err(error) => {
                self.fault = Some(trouble::with_file(&format!("read {}", path.display()), &error));
                None
            }
        }
    }
}

fn read(path: &Path, offset: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - offset).min(CHUNK_BYTES as u64) as usize];
    File::open(path)?.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
