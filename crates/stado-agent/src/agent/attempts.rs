//! Starts attempts, collects their results, and deletes their files.

use std::fs;
use std::sync::{Arc, Weak};
use std::time::Duration;

use stado_content::Discard;
use stado_model::{Activity, AttemptId, Outcome, Report};
use stado_protocol::link::{EXEC_SCRIPT, StartOrder};
use tokio::sync::watch;
use tokio::task::{self, JoinError};
use tokio::time::Instant;

use super::Agent;
use crate::data::checkpoint::Checkpoint;
use crate::data::workdir::Workdir;
use crate::data::{AgentDir, AttemptDir, Download, Downloads, Guard, Log, RecordEntry, Scratch};
use crate::error::AgentError;
use crate::job::{Control, Ended, Job};
use crate::link::PendingUploads;
use crate::runtime::Runtime;

/// A sweep whose every job fails must not fill the disk.
const MAX_RETAINED: usize = 20;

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
    checkpoint: Weak<Download>,
    /// Why the agent itself is stopping the attempt.
    pub interruption: Option<&'static str>,
    pub started_at: Instant,
    pub gpus: Vec<u32>,
    pub progress: watch::Receiver<Activity>,
    /// The `--discard` patterns, which an update can extend while the job runs.
    pub discard_patterns: watch::Sender<Vec<String>>,
    /// The activity that was last reported on this connection.
    pub reported: Option<Activity>,
    keep_on_failure: Option<Duration>,
    /// Whether a new attempt with the same id arrived while this one was being abandoned.
    blocks_new_attempt: bool,
}

impl RunningAttempt {
    pub fn awaits_download(&self, downloads: &Downloads) -> bool {
        (self.workdir.is_pending() && downloads.is_busy())
            || self.checkpoint.upgrade().is_some_and(|download| download.is_in_progress())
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
        let (log_bytes, outbox) = self.pending_uploads.add(id, files.clone());
        let log = Log::new(files.log.clone(), log_bytes, self.wake.clone());
        let checkpoint = Checkpoint {
            files: files.clone(),
            scratch: self.scratch.clone(),
            outbox,
            wake: self.wake.clone(),
            max_bytes: order.max_result_bytes,
            to_restore: order.checkpoint.as_ref().map(|it| self.downloads.get_checkpoint(it)),
            archive: order.checkpoint.clone(),
        };
        let interruption = self.shutdown_reason;
        let control = watch::Sender::new(interruption.map_or(Control::Run, |_| Control::Interrupt));
        let discard = watch::Sender::new(spec.discard.clone());
        let hidden = self.endpoint.enrolment.as_ref().map(|it| it.secret_variables.clone());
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
            temp_dirs: self.temp_dirs.clone(),
            exec_script: Default::default(),
        };
        let running = RunningAttempt {
            control,
            workdir: job.workdir.clone(),
            checkpoint: checkpoint.to_restore.as_ref().map(Arc::downgrade).unwrap_or_default(),
            interruption,
            started_at: Instant::now(),
            gpus: job.order.gpus.clone(),
            progress: job.log.progress.subscribe(),
            discard_patterns: discard,
            reported: None,
            keep_on_failure: spec.keep_on_failure,
            blocks_new_attempt: false,
            task: self.tasks.spawn(job.run(checkpoint)).id(),
        };
        self.running.insert(id, running);
    }

    pub(super) fn finish_attempt(&mut self, ended: Result<(task::Id, Ended), JoinError>) {
        let (task, ended) = ended.unwrap_or_else(|error| (error.id(), Ended::from_panic(&error)));
        let Ended { mut report, retained_files, discard_patterns } = ended;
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
            self.pending_uploads.attempts.entry(id).and_modify(|it| it.report = Some(report));
            let latest = running.discard_patterns.borrow().clone();
            if latest != discard_patterns
                && let Ok(discard) = Discard::new(&latest)
            {
                self.repack(id, discard);
            }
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

    /// The coordinator has stored the result or does not want it.
    pub(super) fn acknowledge(&mut self, id: AttemptId) {
        self.prefetch_queue.remove(id);
        let was_present = self.pending_uploads.attempts.remove(&id).is_some();
        if let Some(running) = self.running.get(&id) {
            running.control.send_replace(Control::Abandon);
        } else if was_present && self.retained.iter().all(|job| job.id != id) {
            let files = self.dir.attempt(id);
            if self.prefetch_queue.is_empty()
                || self.dir_pool.put(id.job.batch, &files, &self.scratch).is_err()
            {
                self.scratch.rename_and_delete(&files.root);
            }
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
) -> Result<PendingUploads, AgentError> {
    let entries = fs::read_dir(&dir.attempts).map_err(AgentError::file(&dir.attempts))?.flatten();
    let mut pending_uploads = PendingUploads::default();
    let mut unfinished = Vec::new();
    let mut handles = Vec::new();
    for id in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let files = dir.attempt(id);
        match files.read_record().pop() {
            Some(RecordEntry::Ended(report)) if is_complete(&files, &report) => {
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
fn is_complete(files: &AttemptDir, report: &Report) -> bool {
    let bytes = |path| fs::metadata(path).map_or(0, |file| file.len());
    bytes(&files.log) >= report.log_bytes && bytes(&files.archive) >= report.output_bytes
}
