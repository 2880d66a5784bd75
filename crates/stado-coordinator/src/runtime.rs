//! The one task that owns the engine: it gathers what is waiting, steps, and routes the effects.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use stado_driver::Driver;
use stado_engine::{Effect, Event, LinkId, Order, Rejection, Reply, RequestId};
use stado_model::MachineRecord;
use stado_protocol::ApiError;
use stado_store::StoreError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use crate::arms::Arms;
use crate::hub::{Hub, Input};
use crate::tunnels::Tunnels;
use crate::{Lifetime, Result};

/// How long a background coordinator stays once it is idle, for the next command's sake.
const LINGER: Duration = Duration::from_secs(10);
const LARGEST_STEP: usize = 4096;

pub(crate) struct Runtime {
    driver: Driver,
    arms: Arms,
    tunnels: Tunnels,
    hub: Arc<Hub>,
    inputs: mpsc::Receiver<Input>,
    links: HashMap<LinkId, mpsc::UnboundedSender<Order>>,
    replies: HashMap<RequestId, oneshot::Sender<Result<Reply, Rejection>>>,
    last_request: u64,
    last_busy: Instant,
    has_ticked: bool,
    pub holds_machines: watch::Sender<bool>,
    /// The providers at which a machine is held, or may yet turn up.
    held: watch::Sender<BTreeSet<String>>,
}

impl Runtime {
    pub fn new(
        driver: Driver,
        arms: Arms,
        hub: Arc<Hub>,
        inputs: mpsc::Receiver<Input>,
        held: watch::Sender<BTreeSet<String>>,
    ) -> Self {
        Self {
            driver,
            arms,
            tunnels: Tunnels::new(hub.clone()),
            hub,
            inputs,
            links: HashMap::new(),
            replies: HashMap::new(),
            last_request: 0,
            last_busy: Instant::now(),
            has_ticked: false,
            holds_machines: watch::Sender::new(false),
            held,
        }
    }

    /// Calls that are under way at the end are dropped: the next coordinator treats them as it
    /// would after a crash.
    pub async fn run(&mut self, lifetime: Lifetime) -> Result<()> {
        let mut published_at = None;
        while let Some(events) = self.gather().await {
            let effects = self.step(events).await?;
            self.hub.note_change();
            // It reads every machine, and most steps are heartbeats that change none.
            if published_at.replace(self.driver.commits()) != Some(self.driver.commits()) {
                self.publish_holdings();
            }
            effects.into_iter().for_each(|effect| self.route(effect));
            if self.is_done(lifetime) {
                break;
            }
        }
        if self.driver.engine().is_idle() {
            for link in self.links.values() {
                let _ = link.send(Order::ShutdownWhenIdle);
            }
        }
        Ok(())
    }

    fn publish_holdings(&self) {
        let holds = self.driver.engine().holds_machines();
        self.holds_machines.send_if_modified(|held| std::mem::replace(held, holds) != holds);
        let providers =
            BTreeSet::from_iter(self.driver.engine().open_machines().map(|it| &it.provider));
        if !self.held.borrow().iter().eq(providers.iter().copied()) {
            self.held.send_replace(providers.into_iter().cloned().collect());
        }
    }

    pub fn watch_held(&self) -> watch::Receiver<BTreeSet<String>> {
        self.held.subscribe()
    }

    pub fn held_machines(&self) -> Vec<MachineRecord> {
        self.driver.engine().open_machines().filter(|record| record.is_held()).cloned().collect()
    }

    /// Lets go of all else, which tells the links and the clients that the engine has stopped.
    pub fn into_tunnels(self) -> Tunnels {
        self.tunnels
    }

    async fn gather(&mut self) -> Option<Vec<Event>> {
        // Never longer than a second: timers stand still while a computer sleeps.
        let until_due =
            self.driver.engine().wake_at().map(|at| at.duration_since(Timestamp::now()));
        let until_due = until_due.map_or(Duration::MAX, |wait| wait.try_into().unwrap_or_default());
        let (mut inputs, mut events) = (Vec::new(), Vec::new());
        tokio::select! {
            _ = self.inputs.recv_many(&mut inputs, LARGEST_STEP) => {}
            Some(answer) = self.arms.next_answer() => events.push(answer),
            () = sleep(until_due.min(Duration::from_secs(1))) => {}
            () = self.hub.stop.cancelled() => return None,
        }
        events.extend(std::iter::from_fn(|| self.arms.ready_answer()));
        events.extend(inputs.into_iter().map(|input| self.event_of(input)));
        Some(events)
    }

    fn event_of(&mut self, input: Input) -> Event {
        match input {
            Input::Event(event) => {
                match event {
                    Event::Disconnected { link } => drop(self.links.remove(&link)),
                    Event::Tick => self.has_ticked = true,
                    _ => {}
                }
                event
            }
            Input::Policy(policy, adapters) => {
                self.arms.replace(adapters);
                Event::Policy(policy)
            }
            Input::Request(request, reply) => {
                self.last_busy = Instant::now();
                self.last_request += 1;
                self.replies.insert(RequestId(self.last_request), reply);
                Event::Request(RequestId(self.last_request), request)
            }
            Input::Hello { link, caller, greeting, is_outdated, orders } => {
                self.links.insert(link, orders);
                Event::Hello { link, caller, greeting, is_outdated }
            }
        }
    }

    /// A database that fails, as on a full disk, is waited for: nothing may happen unrecorded.
    async fn step(&mut self, events: Vec<Event>) -> Result<Vec<Effect>> {
        let mut result = self.driver.step(Timestamp::now(), uptime(), events).await;
        loop {
            self.hub.records.stalled.send_replace(result.as_ref().err().map(ToString::to_string));
            match result {
                Ok(effects) => return Ok(effects),
                Err(error @ (StoreError::Deposed | StoreError::TooNew(_))) => {
                    return Err(ApiError::broken(error));
                }
                Err(error) if self.hub.stop.is_cancelled() => return Err(ApiError::broken(error)),
                Err(error) => tracing::error!("{error}; trying again"),
            }
            self.hub.stop.run_until_cancelled(sleep(Duration::from_secs(2))).await;
            result = self.driver.commit().await;
        }
    }

    fn route(&mut self, effect: Effect) {
        match effect {
            Effect::Call(vendor, call) => {
                // The agent is packed while the machine boots.
                if matches!(call, stado_engine::Call::Launch { .. })
                    && let Some(build) = self.hub.boot.borrow().agent.clone()
                {
                    tokio::spawn(self.hub.agent_package.clone().get(build));
                }
                self.arms.call(vendor, call);
            }
            Effect::Tunnel(worker, tunnel) => self.tunnels.set(worker, tunnel, &self.arms),
            Effect::Probe(batch, dependency, spec) => {
                tokio::spawn(crate::link::probe(self.hub.clone(), batch, dependency, spec));
            }
            Effect::Reply(id, reply) => drop(self.replies.remove(&id).map(|to| to.send(reply))),
            Effect::Tell(link, order) => drop(self.links.get(&link).map(|to| to.send(order))),
        }
    }

    fn is_done(&mut self, lifetime: Lifetime) -> bool {
        let at_rest = self.has_ticked && self.replies.is_empty();
        if !(at_rest && self.driver.engine().is_idle() && self.hub.uploads.is_empty()) {
            self.last_busy = Instant::now();
        }
        let calls_are_over = at_rest && self.arms.is_idle();
        match lifetime {
            Lifetime::UntilStopped => false,
            Lifetime::UntilIdle => {
                // A vendor that hangs must not keep it for ever.
                self.last_busy.elapsed() >= if calls_are_over { LINGER } else { LINGER * 12 }
            }
            Lifetime::OneTick => calls_are_over,
        }
    }
}

/// Unlike an `Instant`, this counts the time that the host has slept.
fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}
