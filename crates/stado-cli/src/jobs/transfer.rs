//! Describes the transfer of large results, during which their machine still bills.

use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use stado_model::{AttemptId, PathSize, Transfer};
use stado_protocol::{JobStatus, Status, is_returning_large_results};

use crate::output::{self, dollars};

const MAX_PATHS: usize = 5;

/// A large transfer at one moment.
#[derive(Clone)]
pub struct Sample {
    pub attempt: AttemptId,
    pub taken_at: Instant,
    /// None while the results are being packed.
    pub transfer: Option<Transfer>,
    pub largest: Vec<PathSize>,
    /// None on the user's own hosts, and if the price is unknown.
    usd_per_hour: Option<f64>,
}

impl Sample {
    pub fn all_in(status: &Status) -> Vec<Self> {
        status.jobs.iter().filter_map(|job| Self::new(job, status)).collect()
    }

    fn new(job: &JobStatus, status: &Status) -> Option<Self> {
        let attempt = job.history.last().filter(|attempt| attempt.ended_at.is_none())?;
        let activity = attempt.activity.as_ref().filter(|it| is_returning_large_results(it))?;
        let machine = status.machines.iter().find(|machine| machine.name == attempt.machine);
        Some(Self {
            attempt: attempt.id,
            taken_at: Instant::now(),
            transfer: activity.transfer,
            largest: activity.largest.clone(),
            usd_per_hour: machine.and_then(|machine| machine.usd_per_hour),
        })
    }

    /// Lists which files are large, and what to do about it.
    pub fn introduction(&self) -> String {
        let job = self.attempt.job;
        let mut text = format!("{job} is returning large results");
        if self.usd_per_hour.is_some() {
            text += &format!(" while its machine bills {} an hour", dollars(self.usd_per_hour));
        }
        if !self.largest.is_empty() {
            text += &format!(": {}", sizes(&self.largest));
        }
        format!(
            "{text}.\n`stado update {} --discard PATTERN` leaves files behind now. Keep downloads \
             in $STADO_CACHE_DIR, which is not returned.",
            job.batch
        )
    }

    /// The progress, with the remaining time and cost at the rate since `earlier`.
    pub fn progress_since(&self, earlier: &Self) -> String {
        let job = self.attempt.job;
        let Some(Transfer { done_bytes, total_bytes }) = self.transfer else {
            return format!("{job}: packing its results");
        };
        let before = earlier.transfer.filter(|it| it.total_bytes == total_bytes);
        let sent = before.map_or(0, |before| done_bytes.saturating_sub(before.done_bytes));
        let elapsed = self.taken_at.duration_since(earlier.taken_at).as_secs_f64();
        let seconds = total_bytes.saturating_sub(done_bytes) as f64 * elapsed / sent as f64;
        // With nothing sent there is no rate, and the division gives no duration.
        let rest = match Duration::try_from_secs_f64(seconds.ceil()) {
            Ok(time) => format!("about {} more{}", output::time(time), self.cost_of(time)),
            Err(_) => "the time left is not known yet".to_owned(),
        };
        format!("{job}: {} of {} returned; {rest}", HumanBytes(done_bytes), HumanBytes(total_bytes))
    }

    /// The total time and cost. Call it on the first sample of a transfer that has ended.
    pub fn conclusion(&self) -> String {
        let time = self.taken_at.elapsed();
        let job = self.attempt.job;
        let cost = self.cost_of(time);
        format!("{job}: the transfer ended after {}{cost}", output::time(time))
    }

    fn cost_of(&self, time: Duration) -> String {
        match self.usd_per_hour {
            Some(price) => format!(", for {}", dollars(Some(price * time.as_secs_f64() / 3600.0))),
            None => String::new(),
        }
    }
}

pub fn sizes(paths: &[PathSize]) -> String {
    let with_size =
        |it: &PathSize| format!("{} ({})", it.path.escape_debug(), HumanBytes(it.bytes));
    paths.iter().take(MAX_PATHS).map(with_size).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remaining_time_and_cost_follow_the_rate_so_far() {
        let start = Instant::now();
        let sample = |seconds, done_gib: u64, total_gib: u64| Sample {
            attempt: "b1.0.1".parse().unwrap(),
            taken_at: start + Duration::from_secs(seconds),
            transfer: Some(Transfer { done_bytes: done_gib << 30, total_bytes: total_gib << 30 }),
            largest: Vec::new(),
            usd_per_hour: Some(12.0),
        };
        let first = sample(0, 1, 12);
        assert_eq!(
            sample(60, 2, 12).progress_since(&first),
            "b1.0: 2.00 GiB of 12.00 GiB returned; about 10m more, for $2.00"
        );
        for stalled_or_restarted in [sample(60, 1, 12), sample(60, 2, 3)] {
            assert!(stalled_or_restarted.progress_since(&first).ends_with("not known yet"));
        }
    }
}
