//! Starts attempts, collects their results, and deletes their files.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use stado_content::{Discard, Manifest, legacy};
use stado_core::Size;
use stado_model::{Activity, AttemptId, BatchId, Outcome, Report};
use stado_protocol::link::{EXEC_SCRIPT, SnapshotOrder, StartOrder};
use tokio::sync::{mpsc, watch};
use tokio::task::{self, JoinError};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::Agent;
use crate::data::mounts::Mounts;
use crate::data::results::summary::size_of;
use crate::data::transfer::Downloads;
use crate::data::workdir::Workdir;
use crate::data::{AgentDir, AttemptDir, Guard, Log, RecordEntry, Scratch};
use crate::error::AgentError;
use crate::job::{Control, Ended, Job};
use crate::link::PendingUploads;
use crate::runtime::Runtime;

/// A sweep whose every job fails must not fill the disk.
const MAX_RETAINED: usize = 20;
/// Smaller results are quickly downloaded again by a job that takes them as its input.
const MIN_KEPT_RESULT_BYTES: u64 = 4 << 20;

/// A failed job whose folders `--keep-on-failure` leaves in place for `stado ssh`.
pub struct RetainedJob {
    id: AttemptId,
    until: Instant,
    /// Keeps the job's folders, and its batch's base working folder after that batch has ended.
    _files: (Guard, Workdir),
}

pub struct RunningAttempt {
    task: task::Id,
    pub control: watch::Sender<Control>,
    workdir: Workdir,
    fetches: TaskTracker,
    /// Why the agent itself is stopping the attempt.
    pub interruption: Option<&'static str>,
    pub started_at: Instant,
    pub gpus: Vec<u32>,
    pub progress: watch::Receiver<Activity>,
    /// The `--discard` patterns, which an update can extend while the job runs.
    pub discard_patterns: watch::Sender<Vec<String>>,
    pub snapshot_orders: mpsc::UnboundedSender<SnapshotOrder>,
    /// The activity that was last reported on this connection.
    pub reported: Option<Activity>,
    keep_on_failure: Option<Duration>,
    /// Whether a new attempt with the same id arrived while this one was being abandoned.
    blocks_new_attempt: bool,
}

impl RunningAttempt {
    pub fn awaits_download(&self, downloads: &Downloads) -> bool {
        (self.workdir.is_pending() || !self.fetches.is_empty()) && downloads.is_busy()
    }
}

impl Agent<'_> {
    pub(super) fn start_attempt(&mut self, order: StartOrder) {
        let id = order.attempt;
        let spec = order.spec.clone();
        if self.pending_uploads.contains(id) {
            return;
        }
        if let Some(abandoned) = self.running.get_mut(&id) {
            abandoned.blocks_new_attempt = true;
            return;
        }
        // A coordinator with a new database reuses ids.
        self.release_retained(|retained| retained == id);
        let files = self.dir.attempt(id);
        let log_bytes = self.pending_uploads.add(id, files.clone());
        let log = Log::new(files.log.clone(), log_bytes, self.wake.clone());
        let interruption = self.shutdown_reason;
        let control = watch::Sender::new(interruption.map_or(Control::Run, |_| Control::Interrupt));
        let discard = watch::Sender::new(spec.discard.clone());
        let hidden = self.endpoint.enrolment.as_ref().map(|it| it.secret_variables.clone());
        let (snapshot_orders, snapshot_queue) = mpsc::unbounded_channel();
        let job = Job {
            gpu_variables: self.host.gpus.job_variables(&order.gpus),
            order,
            hidden_variables: hidden.unwrap_or_default(),
            files,
            workdir: self.workdirs.get(id.job.batch, &spec),
            log,
            control: control.subscribe(),
            discard: discard.subscribe(),
            runtime: self.runtime.clone(),
            gpus: self.host.gpus.clone(),
            python: self.python.clone(),
            scratch: self.scratch.clone(),
            cache: self.cache.clone(),
            client: self.client.clone(),
            downloads: self.downloads.clone(),
            fetches: TaskTracker::new(),
            mounts: Mounts::new(
                id,
                self.client.clone(),
                self.cache.clone(),
                self.mount_points.clone(),
            ),
            temp_dirs: self.temp_dirs.clone(),
            snapshot_orders: snapshot_queue.into(),
            exec_script: Default::default(),
        };
        let running = RunningAttempt {
            control,
            workdir: job.workdir.clone(),
            fetches: job.fetches.clone(),
            interruption,
            started_at: Instant::now(),
            gpus: job.order.gpus.clone(),
            progress: job.log.progress.subscribe(),
            discard_patterns: discard,
            snapshot_orders,
            reported: None,
            keep_on_failure: spec.keep_on_failure,
            blocks_new_attempt: false,
            task: self.tasks.spawn(job.run()).id(),
        };
        self.running.insert(id, running);
    }

    pub(super) fn finish_attempt(&mut self, ended: Result<(task::Id, Ended), JoinError>) {
        let (task, ended) = ended.unwrap_or_else(|error| (error.id(), Ended::from_panic(&error)));
        let Ended { mut report, retained_files } = ended;
        let Some((id, running)) = self.running.extract_if(|_, job| job.task == task).next() else {
            return;
        };
        if let (Some(reason), Outcome::Cancelled) = (running.interruption, &report.outcome) {
            report.outcome = Outcome::Interrupted(reason.to_owned());
        }
        let files = self.dir.attempt(id);
        if *running.control.borrow() == Control::Abandon {
            self.scratch.rename_and_delete(&files.root);
        } else {
            if files.root.exists() {
                files.append_record(&RecordEntry::Ended(report.clone()));
            }
            if let Some(time) = running.keep_on_failure.filter(|_| report.outcome.is_failure()) {
                let _files = (retained_files, running.workdir);
                self.retained.push(RetainedJob { id, until: Instant::now() + time, _files });
            }
            let discard = Discard::new(&running.discard_patterns.borrow()).unwrap_or_default();
            self.pending_uploads.finish(id, report, discard);
        }
        // The last measurement may include what this job used, and the next job is scheduled using it.
        if !running.gpus.is_empty() || running.started_at <= self.measured_at {
            self.host.measure_memory_and_disk();
            self.force_capacity_report();
        }
        if running.blocks_new_attempt {
            // The next `Hello` message omits the new attempt, so the coordinator sends it again.
            self.disconnect();
        }
    }

    /// Applies `update --discard` to running attempts, and to outputs that are being sent.
    pub(super) fn discard_files(&mut self, batch: BatchId, patterns: &[String]) {
        for (_, running) in self.running.iter().filter(|(id, _)| id.job.batch == batch) {
            running.discard_patterns.send_replace(patterns.to_vec());
        }
        let Ok(discard) = Discard::new(patterns) else { return };
        for id in self.pending_uploads.ids().into_iter().filter(|id| id.job.batch == batch) {
            self.pending_uploads.discard(id, discard.clone());
        }
    }

    /// The coordinator has stored the result or does not want it.
    pub(super) fn acknowledge(&mut self, id: AttemptId) {
        self.prefetch_queue.remove(id);
        let delivered = self.pending_uploads.remove(id);
        if let Some(running) = self.running.get(&id) {
            running.control.send_replace(Control::Abandon);
        } else if let Some(results) =
            delivered.filter(|_| self.retained.iter().all(|job| job.id != id))
        {
            let files = self.dir.attempt(id);
            if let Some(manifest) = results.filter(|it| it.bytes() >= MIN_KEPT_RESULT_BYTES) {
                self.keep_results(&files, manifest);
            }
            if self.prefetch_queue.is_empty()
                || files.unsaved_mounts.exists()
                || self.dir_pool.put(id.job.batch, &files, &self.scratch).is_err()
            {
                self.scratch.rename_and_delete(&files.root);
            }
        }
    }

    fn keep_results(&self, files: &AttemptDir, manifest: Arc<Manifest>) {
        let results = self.scratch.temp_path("results");
        if self.cache.has_room_for_results() && fs::rename(&files.results, &results.path).is_ok() {
            let cache = self.cache.clone();
            task::spawn_blocking(move || {
                let results = results;
                cache.keep_results(&results.path, &manifest)
            });
        }
    }

    /// Releases the retained jobs that are unwanted, expired or over the limit. A folder stays
    /// until its result is acknowledged.
    pub(super) fn release_retained(&mut self, is_unwanted: impl Fn(AttemptId) -> bool) {
        let excess = self.retained.len().saturating_sub(MAX_RETAINED);
        for (position, job) in std::mem::take(&mut self.retained).into_iter().enumerate() {
            if position >= excess && job.until > Instant::now() && !is_unwanted(job.id) {
                self.retained.push(job);
            } else if !self.pending_uploads.contains(job.id) {
                self.scratch.rename_and_delete(&self.dir.attempt(job.id).root);
            }
        }
    }
}

/// Returns the complete results that an earlier run of the agent left. Its other attempts are
/// stopped and deleted.
pub async fn recover(
    dir: &AgentDir,
    scratch: &Scratch,
    runtime: &dyn Runtime,
    mut pending_uploads: PendingUploads,
) -> Result<PendingUploads, AgentError> {
    let entries = fs::read_dir(&dir.attempts).map_err(AgentError::file(&dir.attempts))?.flatten();
    let mut unfinished = Vec::new();
    let mut handles = Vec::new();
    for id in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let files = dir.attempt(id);
        match files.read_record().pop() {
            Some(RecordEntry::Ended(report)) if has_whole_result(&files, &report) => {
                let _ = fs::remove_file(files.root.join(EXEC_SCRIPT));
                pending_uploads.restore(id, files, report);
                continue;
            }
            Some(RecordEntry::Started(handle)) => handles.push(handle),
            _ => {}
        }
        unfinished.push(files);
    }
    if !unfinished.is_empty() {
        runtime.stop_leftovers(&handles, &dir.attempts).await;
    }
    for files in unfinished {
        scratch.rename_and_delete(&files.root);
    }
    Ok(pending_uploads)
}

/// After a power cut the record can be there without the bytes that it counts.
fn has_whole_result(files: &AttemptDir, report: &Report) -> bool {
    // An agent of release 0.1.0 left its outputs in an archive, which has a checksum.
    let has_outputs = match File::open(files.root.join("outputs.tar.zst")) {
        _ if report.output_bytes == 0 => true,
        Ok(archive) => legacy::unpack_archive(archive, &files.results, Size::mib(u64::MAX)).is_ok(),
        Err(_) => files.results.exists() && size_of(&files.results).max(1) >= report.output_bytes,
    };
    has_outputs && size_of(&files.log) >= report.log_bytes
}
