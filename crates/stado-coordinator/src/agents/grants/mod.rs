//! Access control for one agent in the object store: it may read and write only the objects of
//! the attempts that are assigned to it.

mod buckets;
mod files;
mod mounts;
mod remote;
mod snapshots;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;
use stado_core::Size;
use stado_model::{Activity, AttemptId, BatchSpec, Bundle, JobState, Outcome, Report};
use stado_protocol::content::SnapshotState;
use stado_protocol::link::{Received, Segment, Stream};
use stado_store::Key;

use crate::state::AppState;
use crate::storage::Records;
use crate::storage::checkpoints::{Checkpoints, SavedCheckpoint};

const TRUNCATION_NOTICE: &[u8] = b"\nstado: the log is cut off here, at storage.max_log\n";

pub(crate) struct Grants {
    state: Arc<AppState>,
    records: Records,
    checkpoints: Checkpoints,
    attempts: Mutex<BTreeMap<AttemptId, Grant>>,
    /// Whether the agent is of release 0.1.0, and sends its outputs as an archive.
    sends_archives: bool,
}

struct Grant {
    spec: Arc<BatchSpec>,
    /// The attempt's working folder, inputs and mounts.
    content: Vec<Given>,
    checkpoint: Option<Given>,
    /// For each writable mount that is open, what the attempt started with and what it last saved.
    mounts: BTreeMap<u32, [Given; 2]>,
    /// The rest of its job's results, for `--output-to`.
    stored_results: Option<Given>,
    /// The latest that were asked for, by number.
    snapshots: Vec<(u32, SnapshotState)>,
    /// Whether something that it was given is missing from the store, or damaged there.
    has_damaged_files: bool,
    is_running: bool,
    is_finished: bool,
}

/// A manifest that an attempt may read, with its chunks.
#[derive(Clone)]
struct Given {
    root: Bundle,
    key: Key,
}

impl Given {
    fn root(records: &Records, root: &Bundle) -> Self {
        Self { root: root.clone(), key: records.content.root_key(root) }
    }
}

impl Grant {
    fn given(&self) -> impl Iterator<Item = &Given> {
        let mounts = self.mounts.values().flatten();
        self.checkpoint.iter().chain(&self.content).chain(mounts).chain(&self.stored_results)
    }
}

/// In bytes. `max_outputs` also applies to a checkpoint.
pub(crate) struct SizeLimits {
    max_log: u64,
    pub max_outputs: u64,
}

impl Grants {
    pub fn new(state: Arc<AppState>, sends_archives: bool) -> Self {
        let records = state.records.clone();
        let checkpoints = Checkpoints(records.clone());
        Self { state, records, checkpoints, attempts: Mutex::default(), sends_archives }
    }

    /// Grants an attempt that is about to be sent. Returns the checkpoint that it starts from.
    pub async fn start(
        &self,
        attempt: AttemptId,
        spec: &Arc<BatchSpec>,
    ) -> io::Result<Option<Bundle>> {
        let restored = self.checkpoints.claim(attempt, spec).await?;
        self.grant(attempt, spec, restored.as_ref());
        Ok(restored.map(|save| save.archive))
    }

    /// Grants an attempt that the agent already had when it connected.
    pub async fn resume(&self, attempt: AttemptId, spec: &Arc<BatchSpec>) -> io::Result<Received> {
        self.grant(attempt, spec, self.checkpoints.current(attempt.job).await.as_ref());
        self.resume_mounts(attempt).await?;
        let objects = &self.records.objects;
        let log_bytes = objects.size(&self.records.log_key(attempt)).await?;
        let output_bytes = match self.sends_archives {
            true => objects.size(&self.archive_key(attempt)).await?,
            false => 0,
        };
        Ok(Received { attempt, log_bytes, output_bytes })
    }

    fn grant(&self, attempt: AttemptId, spec: &Arc<BatchSpec>, save: Option<&SavedCheckpoint>) {
        let content = spec.content().map(|root| Given::root(&self.records, root)).collect();
        let checkpoint =
            save.map(|save| Given { root: save.archive.clone(), key: self.checkpoints.key(save) });
        let grant = Grant {
            spec: spec.clone(),
            content,
            checkpoint,
            mounts: BTreeMap::new(),
            stored_results: None,
            snapshots: Vec::new(),
            has_damaged_files: false,
            is_running: false,
            is_finished: false,
        };
        self.attempts.lock().insert(attempt, grant);
    }

    pub fn revoke(&self, attempt: AttemptId) {
        self.records.activities.retire(attempt);
        self.attempts.lock().remove(&attempt);
        self.close_buckets(attempt);
    }

    /// Called when the link ends. Requests that are still in flight then find nothing granted.
    pub fn revoke_all(&self) {
        for attempt in std::mem::take(&mut *self.attempts.lock()).into_keys() {
            self.records.activities.retire(attempt);
        }
    }

    /// Returns false if the attempt was already marked.
    pub fn mark_running(&self, attempt: AttemptId) -> bool {
        self.with_grant(attempt, |grant| !std::mem::replace(&mut grant.is_running, true))
            == Some(true)
    }

    /// Stores a segment, unless its attempt is no longer granted or it exceeds a limit.
    pub async fn write(&self, segment: Segment) -> io::Result<()> {
        let Segment { stream, offset, mut bytes } = segment;
        let SizeLimits { max_log, max_outputs } = self.limits();
        let end = offset.saturating_add(bytes.len() as u64);
        let (attempt, key) = match stream {
            Stream::Log(_) if offset > max_log => return Ok(()),
            Stream::Log(attempt) => {
                if end > max_log {
                    let kept = &bytes[..(max_log - offset) as usize];
                    bytes = [kept, TRUNCATION_NOTICE].concat().into();
                }
                (attempt, self.records.log_key(attempt))
            }
            Stream::Outputs(_) if end > max_outputs || !self.sends_archives => return Ok(()),
            Stream::Outputs(attempt) => (attempt, self.archive_key(attempt)),
        };
        if self.is_open(attempt) {
            self.records.objects.write_at(&key, offset, bytes).await?;
            self.state.bump_revision();
        }
        Ok(())
    }

    pub fn limits(&self) -> SizeLimits {
        let profile = self.state.profile.borrow();
        let bytes = |size: Size| size.as_mib().saturating_mul(1 << 20);
        SizeLimits { max_log: bytes(profile.max_log), max_outputs: bytes(profile.max_outputs) }
    }

    pub fn update_activity(&self, attempt: AttemptId, change: impl FnOnce(&mut Activity)) {
        if self.with_grant(attempt, |_| self.records.activities.update(attempt, change)).is_some() {
            self.state.bump_revision();
        }
    }

    /// Syncs the attempt's log, refuses further writes, and returns the report adjusted
    /// for the size limits. None if the attempt is not granted.
    pub async fn finish(
        &self,
        attempt: AttemptId,
        mut report: Report,
    ) -> io::Result<Option<Report>> {
        if !self.is_open(attempt) {
            return Ok(None);
        }
        let is_damaged = |grant: &mut Grant| grant.has_damaged_files && !grant.is_running;
        if let Outcome::InfrastructureError(cause) = &report.outcome
            && self.with_grant(attempt, is_damaged) == Some(true)
        {
            report.outcome = Outcome::Rejected(cause.clone());
        }
        let objects = &self.records.objects;
        let SizeLimits { max_log, max_outputs } = self.limits();
        let log = self.records.log_key(attempt);
        if report.log_bytes > max_log {
            report.log_bytes = objects.size(&log).await?.max(max_log);
        }
        if report.output_bytes > max_outputs {
            objects.delete(&self.archive_key(attempt)).await?;
            let size = Size::bytes(std::mem::take(&mut report.output_bytes));
            if report.outcome.state() == JobState::Succeeded {
                let problem =
                    format!("its outputs come to {size}, which is over storage.max_outputs");
                report.outcome = Outcome::Rejected(problem);
            }
        }
        let has_outputs = match report.output_bytes {
            0 => true,
            bytes if self.sends_archives => {
                objects.sync(&self.archive_key(attempt)).await? >= bytes
            }
            _ => objects.size(&self.records.outputs_key(attempt)).await? > 0,
        };
        if !has_outputs || (report.log_bytes > 0 && objects.sync(&log).await? < report.log_bytes) {
            return Err(invalid("a result before all of its bytes"));
        }
        report.summary.warnings.extend(self.mount_warnings(attempt).await?);
        Ok(self.with_grant(attempt, |grant| grant.is_finished = true).map(|()| report))
    }

    fn archive_key(&self, attempt: AttemptId) -> Key {
        self.records.outputs_key(attempt).legacy_archive()
    }

    pub fn is_empty(&self) -> bool {
        self.attempts.lock().is_empty()
    }

    fn is_open(&self, attempt: AttemptId) -> bool {
        self.with_grant(attempt, |_| ()).is_some()
    }

    /// Does nothing if the attempt is not granted, or has finished.
    fn with_grant<T>(&self, attempt: AttemptId, then: impl FnOnce(&mut Grant) -> T) -> Option<T> {
        self.attempts.lock().get_mut(&attempt).filter(|grant| !grant.is_finished).map(then)
    }
}

pub(crate) fn invalid(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the agent sent {what}"))
}

/// Whether the object store itself failed, as opposed to a damaged object or an agent's bad data.
pub(crate) fn is_store_failure(error: &io::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, NotFound, Other, UnexpectedEof};
    !matches!(error.kind(), InvalidData | InvalidInput | NotFound | Other | UnexpectedEof)
}
