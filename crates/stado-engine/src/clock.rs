use std::cell::Cell;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// The time of the present step. Asking whether a moment has come also sets the timer for it, so
/// no deadline can be checked without being woken for.
pub(crate) struct Clock {
    pub now: Timestamp,
    /// Since when the coordinator has been running without a break.
    pub awake_since: Timestamp,
    uptime: Option<Duration>,
    wake_at: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, awake_since: now, uptime: None, wake_at: Cell::new(Some(now)) }
    }

    /// The time that has passed since the last step, and that `now` hides by having been set back.
    pub fn hidden_time(&mut self, now: Timestamp, uptime: Duration) -> Option<SignedDuration> {
        let passed = uptime.saturating_sub(self.uptime.replace(uptime)?);
        let shown = now.duration_since(self.now).try_into().unwrap_or_default();
        // The two clocks are not read at the same instant.
        passed.checked_sub(shown).filter(|hidden| hidden.as_secs() > 0)?.try_into().ok()
    }

    pub fn reached(&self, moment: Timestamp) -> bool {
        if moment > self.now {
            self.wake_at.set(Some(self.wake_at.get().map_or(moment, |other| other.min(moment))));
        }
        moment <= self.now
    }

    pub fn since(&self, moment: Timestamp) -> Duration {
        self.now.duration_since(moment).try_into().unwrap_or_default()
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at.get()
    }

    /// Before a pass that asks again about every deadline.
    pub fn clear_timer(&self) {
        self.wake_at.set(None);
    }
}
