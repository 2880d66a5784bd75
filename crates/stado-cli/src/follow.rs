//! Prints logs: a job's attempts in turn, and a batch's jobs in the order of their indexes.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use stado_api::{AttemptStatus, JobStatus, Page};
use stado_coordinator::{Changes, Session};
use stado_model::{AttemptId, Target};

use crate::commands::status::{self, first_unstarted};
use crate::output;
use crate::progress::Progress;

/// Its place is kept between calls, so a call that is dropped midway repeats and loses nothing.
pub struct Follower<'a, W> {
    session: &'a Session,
    target: Target,
    pub sink: W,
    /// Whether to say where each attempt runs and why a job waits.
    narrate: bool,
    /// Whether to go on once nobody reads, for a caller that needs the end.
    outlast_reader: bool,
    has_reader: bool,
    /// Whether the last byte printed was other than a line break.
    is_mid_line: bool,
    next_index: u32,
    /// The attempt being printed, and how much of it has been.
    printing: Option<(AttemptId, u64)>,
    /// The last attempt that was printed to its end.
    printed: Option<AttemptId>,
    last_waiting: Option<String>,
    changes: Changes,
    progress: Progress,
}

impl<'a, W: Write> Follower<'a, W> {
    pub fn new(session: &'a Session, target: Target, sink: W) -> Self {
        Self {
            session,
            target,
            sink,
            narrate: false,
            outlast_reader: false,
            has_reader: true,
            is_mid_line: false,
            next_index: 0,
            printing: None,
            printed: None,
            last_waiting: None,
            changes: Changes::default(),
            progress: Progress::new(),
        }
    }

    pub fn for_run(session: &'a Session, target: Target, sink: W) -> Self {
        Self { narrate: true, outlast_reader: true, ..Self::new(session, target, sink) }
    }

    /// Prints until every job has ended.
    pub async fn follow(&mut self) -> Result<()> {
        while !self.print(true).await? {
            self.session.next_change(&mut self.changes).await?;
        }
        self.clear_progress();
        Ok(())
    }

    /// Prints what there is so far.
    pub async fn print_all(&mut self) -> Result<()> {
        self.print(false).await.map(drop)
    }

    /// Writes to standard error, on a line of its own where the two streams share a terminal.
    pub fn note(&mut self, message: impl Display) {
        self.clear_progress();
        if std::mem::take(&mut self.is_mid_line) {
            output::note("");
        }
        output::note(message);
    }

    pub fn clear_progress(&mut self) {
        self.progress.clear();
    }

    /// Returns whether it has come to the end.
    async fn print(&mut self, stop_at_unfinished: bool) -> Result<bool> {
        let mut limit = 16;
        loop {
            let (target, page) = (self.target, Page { from: self.next_index, limit });
            let status =
                self.session.read(async |api| api.progress(Some(target), page).await).await?;
            let of_several = status.counts.total() > 1;
            for job in &status.jobs {
                for attempt in &job.history {
                    self.print_attempt(job, attempt, of_several).await?;
                }
                if !self.has_reader && !self.outlast_reader {
                    return Ok(true);
                }
                if stop_at_unfinished && !job.state.is_final() {
                    self.tell_waiting(job.waiting.as_ref());
                    // It would be drawn over the part of a line that a job has printed.
                    if self.narrate && !self.is_mid_line {
                        self.progress.show(status.counts);
                    }
                    return Ok(false);
                }
                self.next_index = job.id.index + 1;
            }
            let may_start_more = stop_at_unfinished && status.counts.unfinished() > 0;
            let is_past_the_logs = self.next_index >= first_unstarted(&status) && !may_start_more;
            if status.jobs.len() < limit as usize || is_past_the_logs {
                return Ok(true);
            }
            limit = (limit * 4).min(Page::MOST_JOBS);
        }
    }

    async fn print_attempt(
        &mut self,
        job: &JobStatus,
        attempt: &AttemptStatus,
        of_several: bool,
    ) -> Result<()> {
        let id = attempt.id;
        if Some(id) <= self.printed {
            return Ok(());
        }
        let started = self.printing.filter(|(printing, _)| *printing == id);
        let mut offset = started.map_or(0, |(_, offset)| offset);
        if started.is_none() && id.number > 1 {
            self.end_line()?;
            let earlier = job.history.iter().find(|earlier| earlier.id.number + 1 == id.number);
            // One that was lost has been told of already.
            if let Some(AttemptStatus { log_bytes: Some(_), reason: Some(reason), .. }) = earlier {
                self.note(format!("{}: attempt {} ended: {reason}", job.id, id.number - 1));
            }
        }
        if started.is_none() && !of_several && (self.narrate || id.number > 1) {
            let again = if id.number > 1 { " again" } else { "" };
            self.note(format!(
                "{}: running{again} on {} ({})",
                job.id, attempt.machine, attempt.provider
            ));
            self.last_waiting = None;
        }
        self.printing = Some((id, offset));
        while self.has_reader && attempt.log_bytes.is_none_or(|end| offset < end) {
            let part = self.session.read(async |api| api.log(id, offset).await).await?;
            if part.is_empty() {
                break;
            }
            if offset == 0 && of_several {
                self.note(heading(job, id));
            }
            self.clear_progress();
            self.has_reader = output::pass_on(&mut self.sink, &part)?;
            self.is_mid_line = !part.ends_with(b"\n");
            offset += part.len() as u64;
            self.printing = Some((id, offset));
        }
        if attempt.ended_at.is_some() {
            self.printed = Some(id);
            // Two jobs must not share a line.
            if of_several {
                self.end_line()?;
            }
            if let (None, Some(reason)) = (attempt.log_bytes, &attempt.reason) {
                self.note(format!("{}: attempt {} was lost: {reason}", job.id, id.number));
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_mid_line) {
            self.has_reader = output::pass_on(&mut self.sink, b"\n")?;
        }
        Ok(())
    }

    fn tell_waiting(&mut self, waiting: Option<&String>) {
        if let Some(reason) = waiting.filter(|_| waiting != self.last_waiting.as_ref()) {
            self.note(format!("waiting: {reason}"));
            self.last_waiting = Some(reason.clone());
        }
    }
}

fn heading(job: &JobStatus, attempt: AttemptId) -> String {
    let again = (attempt.number > 1).then(|| format!("(attempt {})", attempt.number));
    let parts = [Some(job.id.to_string()), status::particulars(job, false), again];
    format!("==> {} <==", parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
}
