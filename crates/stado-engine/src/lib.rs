//! Stado's decisions: planner, reaper and the startup script.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! The engine takes [`Event`]s and the time, and returns the changes to commit and the [`Effect`]s
//! to run after that commit. It does no I/O and reads no clock or random source.
#![doc(hidden)]

pub mod secrets;
pub mod startup;

mod admission;
mod agents;
mod budget;
mod call;
mod clock;
mod event;
mod failure;
mod health;
mod hosts;
mod lines;
mod machines;
mod notices;
mod outages;
mod planner;
mod policy;
mod presence;
mod preview;
mod queue;
mod schedule;
mod selling;
mod snapshot;
mod state;
mod tunnels;
mod upgrades;
mod users;
mod vendors;

use std::time::Duration;

use jiff::Timestamp;
use stado_core::names::Mark;
use stado_model::{Changes, Live, MachineRecord};

pub use admission::agent_sees_gpus_of;
pub use call::{Answer, Call, Quotation};
pub use event::{
    Caller, Dependency, Effect, Event, LinkId, Order, Rejection, Reply, Request, RequestId,
    Submission, TokenOrder, Tunnel,
};
pub use policy::{Limits, Notifying, Policy, VendorPolicy};
use state::State;

/// How far back the daily and monthly budgets look.
pub const BILLING_HISTORY: Duration = budget::LONGEST_WINDOW;

/// What the engine starts from.
pub struct StoredState {
    pub live: Live,
    /// The machines that were billed within [`BILLING_HISTORY`].
    pub recently_billed: Vec<MachineRecord>,
    pub mark: Mark,
    pub secret: String,
}

/// The result of a step. `effects` may run only after `changes` are committed.
#[must_use]
pub struct Step {
    pub changes: Changes,
    pub effects: Vec<Effect>,
}

pub struct Engine {
    state: State,
}

impl Engine {
    pub fn new(stored: StoredState, policy: Policy, now: Timestamp) -> Self {
        let mut state = State::new(stored.live, stored.mark, &stored.secret, policy, now);
        for record in stored.recently_billed.iter().filter(|record| !record.is_held()) {
            state.past_bills.add(record);
        }
        Self { state }
    }

    /// Applies `events`, of which there may be none, and whatever has fallen due by `now`.
    /// `uptime` is from a clock that cannot be set, and that goes on while the host sleeps.
    pub fn step(&mut self, now: Timestamp, uptime: Duration, events: Vec<Event>) -> Step {
        self.state.apply(now, uptime, events);
        let mut changes = Changes::default();
        self.state.collect_changes(&mut changes);
        Step { changes, effects: std::mem::take(&mut self.state.effects) }
    }

    /// When to step next if no event comes first.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.state.clock.wake_at()
    }

    /// Whether a machine may be billing.
    pub fn holds_machines(&self) -> bool {
        self.state.machines.held().next().is_some()
    }

    /// The machines that may be billing, and those whose name may yet turn up.
    pub fn open_machines(&self) -> impl Iterator<Item = &stado_model::MachineRecord> {
        self.state.machines.open()
    }

    /// Whether jobs were running on a coordinator's own host, this one or an earlier one's.
    pub fn has_jobs_on_this_host(&self) -> bool {
        self.state.is_working(stado_model::WorkerId::ThisHost)
    }

    /// Whether it holds no job, no machine and no name in its grace period, and has no host to
    /// start or to list.
    pub fn is_idle(&self) -> bool {
        self.state.queue.is_empty()
            && self.state.machines.is_empty()
            && !self.state.is_starting_a_host()
            && !self.state.is_auto_listing()
    }

    /// The providers and vendor ids for which `events` must be preceded by an
    /// [`Event::MachineHistory`].
    pub fn history_needed_for(&self, events: &[Event]) -> Vec<(String, String)> {
        let needed = self.state.perhaps_lingering(events).into_iter();
        needed.map(|(provider, id)| (provider.to_owned(), id.to_owned())).collect()
    }
}
