//! The time of the current step, and the timer for the next one.

use std::cell::Cell;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// Checking a deadline with [`reached`](Self::reached) also sets the timer for it, so the engine is
/// always woken for a deadline that it cares about.
pub(crate) struct Clock {
    pub now: Timestamp,
    /// When the coordinator last started, woke from sleep or had its clock changed.
    pub awake_since: Timestamp,
    uptime: Option<Duration>,
    wake_at: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, awake_since: now, uptime: None, wake_at: Cell::new(Some(now)) }
    }

    /// The time that has passed since the last step and that `now` does not show, because the wall
    /// clock was set back.
    pub fn hidden_time(&mut self, now: Timestamp, uptime: Duration) -> Option<SignedDuration> {
        let passed = uptime.saturating_sub(self.uptime.replace(uptime)?);
        let shown = now.duration_since(self.now).try_into().unwrap_or_default();
        // The two clocks are not read at the same instant, so less than a second is ignored.
        passed.checked_sub(shown).filter(|hidden| hidden.as_secs() > 0)?.try_into().ok()
    }

    pub fn reached(&self, deadline: Timestamp) -> bool {
        if deadline > self.now {
            self.wake_at
                .set(Some(self.wake_at.get().map_or(deadline, |other| other.min(deadline))));
        }
        deadline <= self.now
    }

    pub fn since(&self, moment: Timestamp) -> Duration {
        self.now.duration_since(moment).try_into().unwrap_or_default()
    }

    pub fn until(&self, moment: Timestamp) -> Duration {
        moment.duration_since(self.now).try_into().unwrap_or_default()
    }

    /// The start of a wait that began at `start`, or begins now. Time before the coordinator woke
    /// does not count.
    pub fn wait_start(&self, start: Option<Timestamp>) -> Timestamp {
        start.unwrap_or(self.now).max(self.awake_since).min(self.now)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at.get()
    }

    /// Call this only before a pass that checks every deadline again.
    pub fn clear_timer(&self) {
        self.wake_at.set(None);
    }
}
