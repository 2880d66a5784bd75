//! Sends each attempt's log, files and report, resuming after a disconnection.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stado_content::{Discard, Manifest};
use stado_model::{AttemptId, Report, Transfer};
use stado_protocol::link::{Received, SEGMENT_BYTES, Segment, Stream, ToCoordinator};
use tokio::task::{self, AbortHandle, JoinError, JoinSet};

use crate::data::AttemptDir;
use crate::data::cache::Cache;
use crate::data::delivery::{Delivered, Delivery};
use crate::data::error::DataError;
use crate::data::transfer::{Client, Progress};

pub struct PendingUploads {
    attempts: BTreeMap<AttemptId, PendingUpload>,
    /// Attempts take turns, so that one large log does not delay the others.
    last_served: Option<AttemptId>,
    client: Client,
    cache: Cache,
    pub deliveries: JoinSet<Delivered>,
}

#[derive(Default)]
struct PendingUpload {
    files: AttemptDir,
    log_bytes: Arc<AtomicU64>,
    /// The report as the job left it.
    report: Option<Report>,
    discard: Discard,
    delivery: DeliveryState,
    /// Why the log could not be read.
    read_error: Option<DataError>,
    /// How much of the log has been sent. This is `None` while nothing is to be sent on this
    /// connection.
    sent: Option<u64>,
}

#[derive(Default)]
enum DeliveryState {
    #[default]
    NotStarted,
    /// It continues across disconnections.
    Running(AbortHandle, Progress),
    Done(Box<Delivered>),
}

impl PendingUploads {
    pub fn new(client: Client, cache: Cache) -> Self {
        Self {
            attempts: BTreeMap::new(),
            last_served: None,
            client,
            cache,
            deliveries: JoinSet::new(),
        }
    }

    /// Adds an attempt that was started on this connection. Returns the length of its log, which
    /// the writer increases.
    pub fn add(&mut self, id: AttemptId, files: AttemptDir) -> Arc<AtomicU64> {
        let upload = PendingUpload { files, sent: Some(0), ..PendingUpload::default() };
        let log_bytes = upload.log_bytes.clone();
        self.attempts.insert(id, upload);
        log_bytes
    }

    /// Adds a result that an earlier run of the agent left.
    pub fn restore(&mut self, id: AttemptId, files: AttemptDir, report: Report) {
        let log_bytes = Arc::new(report.log_bytes.into());
        self.attempts.insert(
            id,
            PendingUpload { files, log_bytes, report: Some(report), ..PendingUpload::default() },
        );
    }

    /// The attempt has ended.
    pub fn finish(&mut self, id: AttemptId, report: Report, discard: Discard) {
        if let Some(upload) = self.attempts.get_mut(&id) {
            upload.report = Some(report);
            upload.discard = discard;
            self.deliver(id);
        }
    }

    /// Starts the delivery over, without the files that match. What was sent is not sent again.
    pub fn discard(&mut self, id: AttemptId, discard: Discard) {
        if let Some(upload) = self.attempts.get_mut(&id) {
            upload.discard = discard;
            if matches!(upload.delivery, DeliveryState::Running(..)) {
                upload.stop_delivery();
                self.deliver(id);
            }
        }
    }

    /// Returns `None` if the attempt is unknown, or else the manifest of its delivered results.
    pub fn remove(&mut self, id: AttemptId) -> Option<Option<Arc<Manifest>>> {
        Some(self.attempts.remove(&id)?.stop_delivery().and_then(|delivered| delivered.results))
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.attempts.contains_key(&id)
    }

    pub fn ids(&self) -> Vec<AttemptId> {
        self.attempts.keys().copied().collect()
    }

    pub fn has_results(&self) -> bool {
        self.attempts.values().any(|upload| upload.report.is_some())
    }

    /// The progress of the outputs and last checkpoints that are being sent.
    pub fn transfers(&self) -> impl Iterator<Item = (AttemptId, Transfer)> {
        self.attempts.iter().filter_map(|(id, upload)| match &upload.delivery {
            DeliveryState::Running(_, progress) => Some((*id, progress.get())),
            _ => None,
        })
    }

    /// Continues from what the coordinator has received. An unlisted attempt is not wanted.
    pub fn resume(&mut self, received: &[Received]) {
        for upload in self.attempts.values_mut() {
            // A report that was sent and not acknowledged may have been refused for missing files.
            if upload.sent.take().is_none() && matches!(upload.delivery, DeliveryState::Done(_)) {
                upload.stop_delivery();
            }
        }
        for &Received { attempt, log_bytes, .. } in received {
            if let Some(upload) = self.attempts.get_mut(&attempt) {
                upload.sent = Some(log_bytes);
                self.deliver(attempt);
            }
        }
    }

    pub fn on_delivered(&mut self, ended: Result<(task::Id, Delivered), JoinError>) {
        let task = ended.as_ref().map_or_else(JoinError::id, |(task, _)| *task);
        let is_it = |upload: &&mut PendingUpload| matches!(&upload.delivery, DeliveryState::Running(it, _) if it.id() == task);
        let Some(upload) = self.attempts.values_mut().find(is_it) else { return };
        let delivered = ended.map(|(_, delivered)| delivered).unwrap_or_else(|error| {
            let report = upload.failure(DataError::io("return the job's outputs")(error.into()));
            Delivered { report, results: None }
        });
        upload.delivery = DeliveryState::Done(delivered.into());
    }

    /// The report of an attempt whose log and files have all been sent.
    pub fn next_finished(&mut self) -> Option<ToCoordinator> {
        self.attempts.iter_mut().find_map(|(id, upload)| {
            Some(ToCoordinator::Finished { attempt: *id, report: upload.take_report()? })
        })
    }

    pub fn next_segment(&mut self) -> Option<Segment> {
        let after = self.last_served.map_or(Bound::Unbounded, Bound::Excluded);
        let next =
            |(id, upload): (&AttemptId, &mut PendingUpload)| Some((*id, upload.segment(*id)?));
        let in_turn = self.attempts.range_mut((after, Bound::Unbounded)).find_map(next);
        let (id, segment) = in_turn.or_else(|| self.attempts.iter_mut().find_map(next))?;
        self.last_served = Some(id);
        Some(segment)
    }

    fn deliver(&mut self, attempt: AttemptId) {
        let Some(upload) = self.attempts.get_mut(&attempt) else { return };
        let (Some(report), DeliveryState::NotStarted) = (upload.report.clone(), &upload.delivery)
        else {
            return;
        };
        let files = upload.files.clone();
        upload.delivery = if report.output_bytes == 0
            && report.summary.checkpoint_path.is_none()
            && !files.has_unsent_saves()
        {
            DeliveryState::Done(Delivered { report, results: None }.into())
        } else {
            let progress = Progress::default();
            let (client, discard) = (self.client.clone(), upload.discard.clone());
            let delivery = Delivery {
                attempt,
                files,
                client,
                cache: self.cache.clone(),
                progress: progress.clone(),
                discard,
            };
            DeliveryState::Running(self.deliveries.spawn(delivery.run(report)), progress)
        };
    }
}

impl PendingUpload {
    fn stop_delivery(&mut self) -> Option<Delivered> {
        match std::mem::take(&mut self.delivery) {
            DeliveryState::NotStarted => {}
            DeliveryState::Running(task, _) => task.abort(),
            DeliveryState::Done(delivered) => return Some(*delivered),
        }
        None
    }

    fn failure(&self, error: DataError) -> Report {
        Report { log_bytes: self.sent.unwrap_or(0), ..Report::new(error.into()) }
    }

    fn take_report(&mut self) -> Option<Report> {
        let (DeliveryState::Done(delivered), Some(sent)) = (&self.delivery, self.sent) else {
            return None;
        };
        let report = match self.read_error.clone() {
            Some(error) => self.failure(error),
            None if sent >= delivered.report.log_bytes => delivered.report.clone(),
            None => return None,
        };
        self.sent = None;
        Some(report)
    }

    fn segment(&mut self, id: AttemptId) -> Option<Segment> {
        let offset = self.sent.filter(|_| self.read_error.is_none())?;
        let length =
            self.log_bytes.load(Ordering::Relaxed).saturating_sub(offset).min(SEGMENT_BYTES as u64);
        if length == 0 {
            return None;
        }
        let path = &self.files.log;
        let read = || -> io::Result<Segment> {
            let mut bytes = vec![0; length as usize];
            File::open(path)?.read_exact_at(&mut bytes, offset)?;
            Ok(Segment { stream: Stream::Log(id), offset, bytes: bytes.into() })
        };
        match read() {
            Ok(segment) => {
                self.sent = Some(offset + length);
                return Some(segment);
            }
            Err(error) => {
                self.read_error = Some(DataError::io(&format!("read {}", path.display()))(error))
            }
        }
        None
    }
}
