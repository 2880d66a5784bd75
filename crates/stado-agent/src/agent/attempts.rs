//! Starts attempts, takes their results, and deletes their files.

use std::sync::Weak;
use std::time::Duration;

use stado_model::{Activity, AttemptId, Outcome};
use tokio::sync::watch;
use tokio::task::{self, JoinError};
use tokio::time::Instant;

use super::Agent;
use crate::data::checkpoint::Checkpoint;
use crate::data::workdir::Workdir;
use crate::data::{Download, Downloads, Log, Progress, RecordEntry};
use crate::job::{Control, Ended, Job};
use stado_protocol::link::StartOrder;

/// An attempt whose task is still running.
pub struct RunningAttempt {
    task: task::Id,
    pub control: watch::Sender<Control>,
    workdir: Workdir,
    checkpoint: Weak<Download>,
    /// Why the agent itself is stopping the attempt.
    pub interruption: Option<&'static str>,
    pub started_at: Instant,
    pub gpus: Vec<u32>,
    pub progress: watch::Receiver<Progress>,
    pub discard: watch::Sender<Vec<String>>,
    /// The activity that was last reported on this connection.
    pub reported: Option<Activity>,
    keep_on_failure: Option<Duration>,
    /// Whether a new attempt with the same id arrived while this one was being abandoned.
    blocks_new_attempt: bool,
}

impl RunningAttempt {
    pub fn awaits_download(&self, downloads: &Downloads) -> bool {
        (self.workdir.is_awaited() && downloads.is_busy())
            || self.checkpoint.upgrade().is_some_and(|download| download.is_in_progress())
    }
}

impl Agent<'_> {
    pub(super) fn start_attempt(&mut self, order: StartOrder) {
        let id = order.attempt;
        let spec = order.spec.clone();
        if self.deliveries.contains(id) {
            return;
        }
        if let Some(abandoned) = self.running.get_mut(&id) {
            abandoned.blocks_new_attempt = true;
            return;
        }
        // A coordinator with a new database reuses ids.
        self.release_retained(|retained| retained == id);
        let files = self.dir.attempt(id);
        let workdir = self.workdirs.get(id.job.batch, &spec);
        let (log_bytes, outbox) = self.deliveries.add(id, files.clone());
        let log = Log::new(files.log(), log_bytes, self.wake.clone());
        let mut checkpoint = Checkpoint::new(
            files.clone(),
            self.scratch.clone(),
            outbox,
            self.wake.clone(),
            order.max_result_bytes,
        );
        let download =
            order.checkpoint.clone().map(|archive| checkpoint.start_from(archive, &self.downloads));
        let interruption = self.shutdown_reason;
        let control = watch::Sender::new(interruption.map_or(Control::Run, |_| Control::Interrupt));
        let gpus = order.gpus.clone();
        let progress = log.progress();
        let discard = watch::Sender::new(spec.discard.clone());
        let hidden = self.endpoint.enrolment().map(|it| it.secret_variables.clone());
        let job = Job {
            order,
            gpu_variables: self.host.gpus.job_variables(&gpus),
            hidden_variables: hidden.unwrap_or_default(),
            files,
            control: control.subscribe(),
            discard: discard.subscribe(),
            runtime: self.runtimes.select(),
            gpus: self.host.gpus.clone(),
            python: self.python.clone(),
            scratch: self.scratch.clone(),
            temp_dirs: self.temp_dirs.clone(),
            exec_script: Default::default(),
        };
        let running = RunningAttempt {
            task: self.tasks.spawn(job.run(workdir.clone(), checkpoint, log)).id(),
            control,
            workdir,
            checkpoint: download.unwrap_or_default(),
            interruption,
            started_at: Instant::now(),
            gpus,
            progress,
            discard,
            reported: None,
            keep_on_failure: spec.keep_on_failure,
            blocks_new_attempt: false,
        };
        self.running.insert(id, running);
    }

    pub(super) fn attempt_ended(&mut self, ended: Result<(task::Id, Ended), JoinError>) {
        let (task, ended) = ended.unwrap_or_else(|error| (error.id(), Ended::panicked(&error)));
        let Ended { mut report, retained_files, discard_patterns } = ended;
        let Some((id, running)) = self.running.extract_if(|_, job| job.task == task).next() else {
            return;
        };
        if let (Some(reason), Outcome::Cancelled) = (running.interruption, &report.outcome) {
            report.outcome = Outcome::Interrupted(reason.to_owned());
        }
        let files = self.dir.attempt(id);
        if *running.control.borrow() == Control::Abandon {
            self.scratch.rename_and_delete(files.root());
        } else {
            if files.root().exists() {
                files.append_record(&RecordEntry::Ended(report.clone()));
            }
            if let Some(time) = running.keep_on_failure.filter(|_| report.outcome.is_failure()) {
                self.retained.add(id, running.workdir, retained_files, time);
            }
            self.deliveries.set_report(id, report);
            let latest = running.discard.borrow().clone();
            if latest != discard_patterns {
                self.repack(id, latest);
            }
        }
        // The last measurement may include what this job used, and the next job is placed by it.
        if !running.gpus.is_empty() || running.started_at <= self.measured_at {
            self.host.measure_memory_and_disk();
            self.force_capacity_report();
        }
        if running.blocks_new_attempt {
            // The next greeting omits the new attempt, so the coordinator sends it again.
            self.disconnect();
        }
    }

    /// The coordinator has stored the result or does not want it.
    pub(super) fn acknowledge(&mut self, id: AttemptId) {
        self.prefetched.remove(id);
        let was_present = self.deliveries.remove(id);
        if let Some(running) = self.running.get(&id) {
            running.control.send_replace(Control::Abandon);
        } else if was_present && !self.retained.contains(id) {
            let files = self.dir.attempt(id);
            if self.prefetched.is_empty()
                || self.dir_pool.put(id.job.batch, &files, &self.scratch).is_err()
            {
                self.scratch.rename_and_delete(files.root());
            }
        }
    }

    /// Releases retained jobs. A folder stays until its result is acknowledged.
    pub(super) fn release_retained(&mut self, is_unwanted: impl Fn(AttemptId) -> bool) {
        for id in self.retained.release(is_unwanted) {
            if !self.deliveries.contains(id) {
                self.scratch.rename_and_delete(self.dir.attempt(id).root());
            }
        }
    }
}
