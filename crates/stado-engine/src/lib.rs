//! Stado's decisions: planner, reaper and the startup script.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! The engine takes [`Event`]s and the time, commits what they change in one transaction, and only
//! then hands out [`Effect`]s. It spawns nothing, never sleeps, and reads no clock or random
//! source, so the same events at the same times always give the same result.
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
use stado_store::{Changes, Lease, Store, StoreError};

pub use admission::agent_sees_gpus_of;
pub use call::{Answer, Call, Quotation, perform};
pub use event::{
    Caller, Dependency, Effect, Event, LinkId, Order, Rejection, Reply, Request, RequestId,
    Submission, TokenOrder, Tunnel,
};
pub use policy::{Limits, Notifying, Policy, VendorPolicy};
use state::State;

pub struct Engine {
    store: Store,
    lease: Lease,
    state: State,
    uncommitted: Changes,
    commits: u64,
}

impl Engine {
    /// Picks up whatever an earlier coordinator left, however it ended.
    pub async fn start(
        store: Store,
        lease: Lease,
        policy: Policy,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        let mark = lease.deployment.mark()?;
        let mut state =
            State::new(store.live().await?, mark, &lease.deployment.secret, policy, now);
        let billed = store.machines_billed_after(now - budget::LONGEST_WINDOW).await?;
        billed.iter().filter(|record| !record.is_held()).for_each(|it| state.past_bills.add(it));
        Ok(Self { store, lease, state, uncommitted: Changes::default(), commits: 0 })
    }

    /// Applies `events`, of which there may be none, and whatever has fallen due by `now`.
    /// `uptime` is from a clock that cannot be set, and that goes on while the host sleeps.
    ///
    /// After an error nothing has been handed out and nothing is lost: call
    /// [`commit`](Self::commit) until it succeeds, or drop the engine and start another.
    pub async fn step(
        &mut self,
        now: Timestamp,
        uptime: Duration,
        events: Vec<Event>,
    ) -> Result<Vec<Effect>, StoreError> {
        self.recall_releases(&events).await;
        self.state.apply(now, uptime, events);
        self.state.collect_changes(&mut self.uncommitted);
        self.commit().await
    }

    pub async fn commit(&mut self) -> Result<Vec<Effect>, StoreError> {
        if self.uncommitted != Changes::default() {
            self.store.commit(&self.lease, &self.uncommitted).await?;
            self.uncommitted = Changes::default();
            self.commits += 1;
        }
        Ok(std::mem::take(&mut self.state.effects))
    }

    /// How many transactions it has written. Most steps change nothing that is stored.
    pub fn commits(&self) -> u64 {
        self.commits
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

    /// Some vendors list a machine for hours after it has ended, and only the store knows which
    /// of those an earlier coordinator released. If it cannot say, one is merely released again.
    async fn recall_releases(&mut self, events: &[Event]) {
        for (provider, id) in self.state.perhaps_lingering(events) {
            let records = self.store.machines_named(id).await.unwrap_or_default();
            if records.iter().any(|m| m.provider == provider && m.seen && !m.is_held()) {
                self.state.vendors.of(provider).lingering.insert(id.to_owned());
            }
        }
    }
}
