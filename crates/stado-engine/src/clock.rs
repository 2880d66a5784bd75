use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;

/// The time of the present step. Asking whether a moment has come also sets the timer for it, so
/// no deadline can be checked without being woken for.
pub(crate) struct Clock {
    pub now: Timestamp,
    /// Since when the coordinator has been running without a break.
    pub awake_since: Timestamp,
    wake_at: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, awake_since: now, wake_at: Cell::new(Some(now)) }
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
