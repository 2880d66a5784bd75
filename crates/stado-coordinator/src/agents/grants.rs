//! Access control for one agent in the object store: it may read and write only the objects of
//! the attempts that are assigned to it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use axum::body::Bytes;
use parking_lot::Mutex;
use stado_core::Size;
use stado_model::{Activity, AttemptId, BatchSpec, Bundle, JobState, Outcome, Report};
use stado_protocol::link::{CHUNK_BYTES, Chunk, Received, Stream};
use stado_store::Key;

use crate::state::AppState;
use crate::storage::Records;
use crate::storage::checkpoints::{Checkpoints, SavedCheckpoint};
use crate::storage::content;

const TRUNCATION_NOTICE: &[u8] = b"\nstado: the log is cut off here, at storage.max_log\n";

pub(crate) struct Grants {
    state: Arc<AppState>,
    records: Records,
    checkpoints: Checkpoints,
    attempts: Mutex<BTreeMap<AttemptId, Grant>>,
    /// A cache of the parts of each working folder and input.
    parts: tokio::sync::Mutex<HashMap<Bundle, HashSet<Bundle>>>,
}

#[derive(Default)]
struct Grant {
    /// The roots of the attempt's working folder and inputs. Their parts may be read too.
    content: Vec<Bundle>,
    checkpoint: Option<(Bundle, Key)>,
    /// The checkpoint that is being uploaded, and whether its bytes are stored.
    upload: Option<(Bundle, bool)>,
    /// Whether a part of the working folder or inputs is missing from the store.
    is_content_missing: bool,
    is_running: bool,
    is_finished: bool,
}

/// In bytes. `max_outputs` also applies to a checkpoint.
pub(crate) struct SizeLimits {
    max_log: u64,
    pub max_outputs: u64,
}

impl Grants {
    pub fn new(state: Arc<AppState>) -> Self {
        let records = state.records.clone();
        let checkpoints = Checkpoints(records.clone());
        Self { state, records, checkpoints, attempts: Mutex::default(), parts: Default::default() }
    }

    /// Grants an attempt that is about to be sent. Returns the checkpoint that it starts from.
    pub async fn start(&self, attempt: AttemptId, spec: &BatchSpec) -> io::Result<Option<Bundle>> {
        let restored = self.checkpoints.claim(attempt, spec).await?;
        self.grant(attempt, spec, restored.as_ref());
        Ok(restored.map(|save| save.archive))
    }

    /// Grants an attempt that the agent already had when it connected.
    pub async fn resume(&self, attempt: AttemptId, spec: &BatchSpec) -> io::Result<Received> {
        let (complete, checkpoint) = self.checkpoints.progress(attempt).await;
        self.grant(attempt, spec, complete.as_ref());
        let size = async |key| self.records.objects.size(&key).await;
        Ok(Received {
            attempt,
            log_bytes: size(self.records.log_key(attempt)).await?,
            output_bytes: size(self.records.outputs_key(attempt)).await?,
            checkpoint,
        })
    }

    fn grant(&self, attempt: AttemptId, spec: &BatchSpec, save: Option<&SavedCheckpoint>) {
        let content = spec.content().cloned().collect();
        let checkpoint = save.map(|save| (save.archive.clone(), self.checkpoints.key(save)));
        let grant = Grant { content, checkpoint, ..Grant::default() };
        self.attempts.lock().insert(attempt, grant);
    }

    pub fn revoke(&self, attempt: AttemptId) {
        self.records.activities.retire(attempt);
        self.attempts.lock().remove(&attempt);
    }

    pub async fn restart_outputs(&self, attempt: AttemptId) -> io::Result<()> {
        if self.is_open(attempt) {
            self.records.objects.delete(&self.records.outputs_key(attempt)).await?;
        }
        Ok(())
    }

    /// Reads the next bytes of an object. The result is empty if it is missing or not granted.
    pub async fn read(&self, bundle: &Bundle, offset: u64) -> io::Result<Vec<u8>> {
        // Two jobs can have the same checkpoint, and one of them may since have replaced its copy.
        let copies: Vec<_> = (self.attempts.lock().values().flat_map(|grant| &grant.checkpoint))
            .filter(|(granted, _)| granted == bundle)
            .map(|(_, key)| key.clone())
            .collect();
        let part = self.is_granted_content(bundle).await?.then(|| Key::bundle(bundle));
        for key in copies.into_iter().chain(part) {
            let objects = &self.records.objects;
            let bytes = objects.read(&key, offset, objects.read_ahead(CHUNK_BYTES)).await?;
            if !bytes.is_empty() {
                return Ok(bytes);
            }
        }
        Ok(Vec::new())
    }

    /// Marks the attempts that need `bundle`, since they would fail on any other machine too.
    pub async fn note_missing(&self, bundle: &Bundle) {
        let parts = self.parts.lock().await;
        let needs_it =
            |root: &Bundle| root == bundle || parts.get(root).is_some_and(|it| it.contains(bundle));
        for grant in self.attempts.lock().values_mut() {
            grant.is_content_missing |= grant.content.iter().any(needs_it);
        }
    }

    /// Returns false if the attempt was already marked.
    pub fn mark_running(&self, attempt: AttemptId) -> bool {
        self.with_grant(attempt, |grant| !std::mem::replace(&mut grant.is_running, true))
            == Some(true)
    }

    /// Whether `bundle` belongs to the working folder or an input of a granted attempt.
    async fn is_granted_content(&self, bundle: &Bundle) -> io::Result<bool> {
        let roots: HashSet<_> =
            self.attempts.lock().values().flat_map(|it| it.content.clone()).collect();
        if roots.contains(bundle) {
            return Ok(true);
        }
        let mut parts = self.parts.lock().await;
        parts.retain(|root, _| roots.contains(root));
        for root in roots {
            if let Entry::Vacant(unread) = parts.entry(root) {
                match content::parts_of(&self.records.objects, unread.key()).await {
                    Ok(named) => _ = unread.insert(named.into_iter().collect()),
                    Err(error) if is_store_failure(&error) => return Err(error),
                    Err(error) => tracing::warn!("cannot read a manifest: {error}"),
                }
            }
        }
        Ok(parts.values().any(|named| named.contains(bundle)))
    }

    /// Stores a chunk, unless its attempt is no longer granted or it exceeds a limit. Returns the
    /// attempt if the chunk completes a new checkpoint.
    pub async fn write(&self, chunk: Chunk) -> io::Result<Option<AttemptId>> {
        let Chunk { stream, offset, mut bytes } = chunk;
        let SizeLimits { max_log, max_outputs } = self.limits();
        let end = offset.saturating_add(bytes.len() as u64);
        let (attempt, key) = match stream {
            Stream::Log(_) if offset > max_log => return Ok(None),
            Stream::Log(attempt) => {
                if end > max_log {
                    let kept = &bytes[..(max_log - offset) as usize];
                    bytes = [kept, TRUNCATION_NOTICE].concat().into();
                }
                (attempt, self.records.log_key(attempt))
            }
            Stream::Outputs(_) if end > max_outputs => return Ok(None),
            Stream::Outputs(attempt) => (attempt, self.records.outputs_key(attempt)),
            Stream::Checkpoint(attempt, archive) if archive.bytes > max_outputs => {
                if offset == 0 && self.is_open(attempt) {
                    tracing::warn!(
                        "a checkpoint of {attempt} is over storage.max_outputs; dropped"
                    );
                }
                return Ok(None);
            }
            Stream::Checkpoint(_, archive) if archive.sha256.len() != 64 => {
                return Err(invalid("a checkpoint without a hash"));
            }
            Stream::Checkpoint(attempt, archive) => {
                let save = SavedCheckpoint { attempt, archive };
                return Ok(self.write_checkpoint(save, offset, bytes).await?.then_some(attempt));
            }
            Stream::Bundle(_) => return Err(invalid("a chunk of a bundle")),
        };
        if self.is_open(attempt) {
            self.records.objects.write_at(&key, offset, bytes).await?;
            self.state.bump_revision();
        }
        Ok(None)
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

    async fn write_checkpoint(
        &self,
        save: SavedCheckpoint,
        offset: u64,
        bytes: Bytes,
    ) -> io::Result<bool> {
        let end = offset.saturating_add(bytes.len() as u64);
        if end > save.archive.bytes {
            return Err(invalid("more of a checkpoint than there is"));
        }
        let upload = self.with_grant(save.attempt, |grant| {
            grant.upload.take().filter(|(archive, _)| *archive == save.archive)
        });
        let is_wanted = match upload {
            None => return Ok(false),
            Some(Some((_, is_wanted))) => is_wanted,
            Some(None) => self.checkpoints.begin_upload(&save).await?,
        };
        if is_wanted {
            self.records.objects.write_at(&self.checkpoints.key(&save), offset, bytes).await?;
        }
        if end < save.archive.bytes {
            self.with_grant(save.attempt, |grant| grant.upload = Some((save.archive, is_wanted)));
        } else if is_wanted {
            let is_newer = self.checkpoints.finish_upload(&save).await?;
            // The checkpoint that it started from may have been deleted, and is no longer needed.
            self.with_grant(save.attempt, |grant| grant.checkpoint = None);
            return Ok(is_newer);
        }
        Ok(false)
    }

    /// Syncs the attempt's log and outputs, refuses further writes, and returns the report adjusted
    /// for the size limits. None if the attempt is not granted.
    pub async fn finish(
        &self,
        attempt: AttemptId,
        mut report: Report,
    ) -> io::Result<Option<Report>> {
        if !self.is_open(attempt) {
            return Ok(None);
        }
        if let Outcome::InfrastructureError(cause) = &report.outcome
            && self.has_damaged_files(attempt).await?
        {
            report.outcome = Outcome::Rejected(cause.clone());
        }
        let objects = &self.records.objects;
        let SizeLimits { max_log, max_outputs } = self.limits();
        let log = self.records.log_key(attempt);
        let outputs = self.records.outputs_key(attempt);
        if report.log_bytes > max_log {
            report.log_bytes = objects.size(&log).await?.max(max_log);
        }
        if report.output_bytes > max_outputs {
            objects.delete(&outputs).await?;
            let size = Size::bytes(std::mem::take(&mut report.output_bytes));
            if report.outcome.state() == JobState::Succeeded {
                let problem =
                    format!("its outputs come to {size}, which is over storage.max_outputs");
                report.outcome = Outcome::Rejected(problem);
            }
        }
        for (key, bytes) in [(log, report.log_bytes), (outputs, report.output_bytes)] {
            if bytes > 0 && objects.sync(&key).await? < bytes {
                return Err(invalid("a result before all of its bytes"));
            }
        }
        Ok(self.with_grant(attempt, |grant| grant.is_finished = true).map(|()| report))
    }

    /// Whether the attempt's files are missing or damaged in the store, so that it would fail on
    /// every machine.
    async fn has_damaged_files(&self, attempt: AttemptId) -> io::Result<bool> {
        let unstarted = self.with_grant(attempt, |grant| {
            (!grant.is_running).then(|| (grant.is_content_missing, grant.checkpoint.clone()))
        });
        let (archive, key) = match unstarted.flatten() {
            Some((true, _)) => return Ok(true),
            Some((false, Some(checkpoint))) => checkpoint,
            Some((false, None)) | None => return Ok(false),
        };
        Ok(content::sha256_of(&self.records.objects, &key).await? != archive.sha256)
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

impl Drop for Grants {
    fn drop(&mut self) {
        for attempt in self.attempts.get_mut().keys() {
            self.records.activities.retire(*attempt);
        }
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
