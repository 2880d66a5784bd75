//! Prints logs: each job's attempts in order, and a batch's jobs in index order.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context as _, Result};
use stado_client::{Session, first_unstarted, routes};
use stado_model::{Activity, AttemptId, Stage, Target};
use stado_protocol::{AttemptStatus, JobStatus, Page, Status};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::describe;
use super::monitor::{Monitor, Notice};
use super::steps::Steps;
use crate::output;
use crate::progress::Progress;

/// Undoes what a job's progress bar may have left: colours, a hidden cursor, and bars below this
/// line.
const RESET_TERMINAL: &str = "\x1b[0m\x1b[?25h\x1b[J";

pub type Sink<'a> = &'a mut (dyn AsyncWrite + Unpin);

/// Prints logs. It keeps its position between calls, so a call that is dropped midway repeats and
/// loses nothing.
pub struct Follower<'a> {
    session: &'a Session,
    target: Target,
    /// Writes are asynchronous, so that a stalled reader cannot delay a signal.
    sink: Sink<'a>,
    /// Whether the log is redirected, so that the user sees only the notes.
    pub is_log_elsewhere: bool,
    /// Set by `run`, which reports each step, and keeps following after the output pipe is closed.
    pub steps: Option<Steps>,
    at: Position,
    pub monitor: Monitor<'a>,
    pub progress: Progress,
}

/// How far the logs have been printed.
#[derive(Default)]
struct Position {
    next_index: u32,
    /// The attempt being printed, and how many of its bytes have been printed.
    printing: Option<(AttemptId, u64)>,
    /// The last attempt that was printed to its end.
    printed: Option<AttemptId>,
    /// The last reported stage of the attempt being printed.
    stage: Option<Stage>,
    is_pipe_closed: bool,
    /// Whether the last byte printed, on either stream, was other than a line break.
    is_mid_line: bool,
    /// The same for the log alone. A note does not end the log's line.
    is_log_mid_line: bool,
    /// Whether an escape sequence has been printed since the last note.
    has_escapes: bool,
}

impl<'a> Follower<'a> {
    pub fn new(session: &'a Session, target: Target, sink: Sink<'a>) -> Self {
        let monitor = Monitor::new(session, target);
        let progress = Progress::new();
        let at = Position::default();
        Self { session, target, sink, is_log_elsewhere: false, steps: None, at, monitor, progress }
    }

    /// Prints what there is so far, and with `follow` continues until every job has ended.
    pub async fn print_logs(&mut self, follow: bool) -> Result<()> {
        while !self.print(follow).await? {
            let notices = self.monitor.next_change().await?;
            self.announce(notices).await;
        }
        let notices = self.monitor.finish();
        self.announce(notices).await;
        self.progress.clear();
        self.flush().await
    }

    /// Writes to standard error, on a line of its own where the two streams share a terminal.
    pub fn note(&mut self, message: impl Display) {
        self.progress.clear();
        if std::mem::take(&mut self.at.is_mid_line) {
            output::note("");
        }
        if std::mem::take(&mut self.at.has_escapes) && io::stderr().is_terminal() {
            let _ = io::stderr().write_all(RESET_TERMINAL.as_bytes());
        }
        output::note(message);
    }

    /// Returns whether everything has been printed.
    async fn print(&mut self, stop_at_unfinished: bool) -> Result<bool> {
        let mut limit = 16;
        loop {
            let page = Page { from: self.at.next_index, limit };
            let target = Some(self.target);
            let status = self.session.call(routes::progress(target), &page).await?;
            let is_sweep = status.counts.total() > 1;
            let steps = self.steps.as_mut().map(|steps| steps.new_machine_steps(&status));
            for step in steps.unwrap_or_default() {
                self.step(step).await;
            }
            for job in &status.jobs {
                for attempt in &job.history {
                    self.print_attempt(job, attempt, is_sweep).await?;
                }
                if self.at.is_pipe_closed && self.steps.is_none() {
                    return Ok(true);
                }
                if stop_at_unfinished && !job.state.is_final() {
                    let notices = self.monitor.observe(&status);
                    self.announce(notices).await;
                    self.show_progress(job, &status).await;
                    return Ok(false);
                }
                self.at.next_index = job.id.index + 1;
            }
            let may_start_more = stop_at_unfinished && status.counts.unfinished() > 0;
            let is_past_the_logs =
                self.at.next_index >= first_unstarted(&status) && !may_start_more;
            if status.jobs.len() < limit as usize || is_past_the_logs {
                return Ok(true);
            }
            limit = (limit * 4).min(Page::MAX_JOBS);
        }
    }

    async fn print_attempt(
        &mut self,
        job: &JobStatus,
        attempt: &AttemptStatus,
        is_sweep: bool,
    ) -> Result<()> {
        let id = attempt.id;
        if Some(id) <= self.at.printed {
            return Ok(());
        }
        let started = self.at.printing.filter(|(printing, _)| *printing == id);
        let mut offset = started.map_or(0, |(_, offset)| offset);
        if started.is_none() {
            if id.number > 1 {
                self.end_line().await?;
                let earlier = job.history.iter().find(|earlier| earlier.id.number + 1 == id.number);
                // A lost attempt has been reported already.
                let reported = earlier.filter(|earlier| earlier.log_bytes.is_some());
                if let Some(reason) = reported.and_then(|earlier| earlier.reason.as_ref()) {
                    self.note(format!("{}: attempt {} ended: {reason}", job.id, id.number - 1));
                }
            }
            let reports_stages = !is_sweep && (self.steps.is_some() || id.number > 1);
            self.at.stage = (!reports_stages).then_some(Stage::Running);
            if reports_stages {
                self.monitor.reset_waiting();
            }
        }
        self.at.printing = Some((id, offset));
        let mut activity = attempt.activity.clone();
        while !self.at.is_pipe_closed && attempt.log_bytes.is_none_or(|end| offset < end) {
            let mut part = self.session.log(id, offset).await?;
            if part.is_empty() {
                break;
            }
            if self.at.stage != Some(Stage::Running) {
                // Read the activity after the log, so that a stage that began within this part is
                // not missed.
                activity = self.activity_of(id).await?;
                let stage = match &activity {
                    Some(Activity { log_offset, .. }) if *log_offset > offset => {
                        part.truncate(usize::try_from(log_offset - offset).unwrap_or(usize::MAX));
                        Stage::Setup
                    }
                    activity => activity.as_ref().map_or(Stage::Running, |activity| activity.stage),
                };
                self.report_stage(attempt, stage).await;
            }
            if offset == 0 && is_sweep {
                self.note(heading(job, id));
            }
            self.progress.clear();
            self.at.has_escapes |= part.contains(&0x1b);
            while !self.at.is_pipe_closed && !part.is_empty() {
                let written = self.write(&part).await?;
                self.at.is_mid_line = !part.split_to(written).ends_with(b"\n");
                self.at.is_log_mid_line = self.at.is_mid_line;
                offset += written as u64;
                self.at.printing = Some((id, offset));
            }
            self.flush().await?;
        }
        match activity {
            Some(activity) if activity.log_offset <= offset => {
                self.report_stage(attempt, activity.stage).await
            }
            None if attempt.log_bytes.is_some() && self.at.stage.is_none() => {
                self.report_stage(attempt, Stage::Running).await;
            }
            _ => {}
        }
        if attempt.ended_at.is_some() {
            self.at.printed = Some(id);
            // Two jobs must not share a line.
            if is_sweep {
                self.end_line().await?;
            }
            if let (None, Some(reason)) = (attempt.log_bytes, &attempt.reason) {
                self.note(format!("{}: attempt {} was lost: {reason}", job.id, id.number));
            }
        }
        Ok(())
    }

    /// Ends the log's last line, so that the next log starts on its own.
    pub async fn end_line(&mut self) -> Result<()> {
        if self.at.is_log_mid_line {
            self.write(b"\n").await?;
            self.at.is_mid_line = false;
            self.at.is_log_mid_line = false;
            self.flush().await?;
        }
        Ok(())
    }

    /// Returns how many bytes were written. A dropped call has written none.
    async fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let written = self.sink.write(bytes).await;
        Ok(self.unless_closed(written)?.unwrap_or(bytes.len()))
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.at.is_pipe_closed {
            let flushed = self.sink.flush().await;
            self.unless_closed(flushed)?;
        }
        Ok(())
    }

    /// A closed pipe, as after `head`, is not an error.
    fn unless_closed<T>(&mut self, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.at.is_pipe_closed = true;
                Ok(None)
            }
            result => result.map(Some).context("cannot write to standard output"),
        }
    }

    async fn activity_of(&self, id: AttemptId) -> Result<Option<Activity>> {
        let job = Some(Target::Job(id.job));
        let status = self.session.call(routes::progress(job), &Page::default()).await?;
        let mut attempts = status.jobs.into_iter().flat_map(|job| job.history);
        Ok(attempts.find(|attempt| attempt.id == id).and_then(|attempt| attempt.activity))
    }

    async fn report_stage(&mut self, attempt: &AttemptStatus, stage: Stage) {
        if Some(stage) <= self.at.stage {
            return;
        }
        let doing = match stage {
            Stage::Uploading => "uploading to",
            Stage::Setup => "setup on",
            Stage::Running if attempt.id.number > 1 => "running again on",
            Stage::Running => "running on",
        };
        let AttemptStatus { id, machine, provider, .. } = attempt;
        self.step(format!("{}: {doing} {machine} ({provider})", id.job)).await;
        self.at.stage = Some(stage);
    }

    async fn step(&mut self, mut step: String) {
        if let Some(steps) = &mut self.steps {
            step = steps.stamp(self.session, &step).await;
        }
        self.note(step);
    }

    async fn show_progress(&mut self, job: &JobStatus, status: &Status) {
        // A bar would overwrite a partial line that the job has printed.
        let Some(steps) = self.steps.as_mut().filter(|_| !self.at.is_mid_line) else { return };
        let is_before_output =
            status.counts.running == 0 || self.at.stage <= Some(Stage::Uploading);
        if let Some((what, transfer)) = describe::transfer_of(job) {
            self.progress.transfer(what, transfer);
        } else if status.counts.total() > 1 {
            self.progress.show(status.counts);
        } else if is_before_output && io::stderr().is_terminal() {
            self.progress.spin(format!("in this step, {} so far", steps.cost(self.session).await));
        }
    }

    async fn announce(&mut self, notices: Vec<Notice>) {
        for notice in notices {
            let is_shown = !self.at.is_pipe_closed && !self.is_log_elsewhere;
            let shown = self.at.printing.map(|(attempt, _)| attempt.job).filter(|_| is_shown);
            match notice {
                Notice::Checkpoint(job, _) if Some(job) == shown => {}
                Notice::Waiting(_) | Notice::Machine(_) => self.step(notice.into_line()).await,
                _ => self.note(notice.into_line()),
            }
        }
    }
}

fn heading(job: &JobStatus, attempt: AttemptId) -> String {
    let again = (attempt.number > 1).then(|| format!("(attempt {})", attempt.number));
    let parts = [Some(job.id.to_string()), describe::parameters(job, false), again];
    format!("==> {} <==", parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
}
