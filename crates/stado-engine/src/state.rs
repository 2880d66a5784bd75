//! The engine's memory, and the order in which a step works on it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::names::{Mark, Naming};
use stado_model::{BatchId, Controls, WorkerId};
use stado_model::{Changes, Live};

use crate::agents::Worker;
use crate::budget::PastBills;
use crate::clock::Clock;
use crate::health::Health;
use crate::hosts::Hosts;
use crate::machines::Machines;
use crate::notices::Notices;
use crate::outages::Outages;
use crate::queue::Queue;
use crate::users::Users;
use crate::vendors::Vendors;
use crate::{
    Answer, Call, Effect, Event, LinkId, Policy, Rejection, Reply, Request, RequestId, Submission,
    Tunnel,
};

pub(crate) struct State {
    pub clock: Clock,
    pub policy: Policy,
    pub mark: Mark,
    pub secret: String,
    pub queue: Queue,
    pub health: Health,
    pub outages: Outages,
    pub machines: Machines,
    pub past_bills: PastBills,
    pub users: Users,
    pub notices: Notices,
    pub vendors: Vendors,
    pub hosts: Hosts,
    pub controls: Controls,
    stored_controls: Controls,
    pub tunnels: BTreeMap<WorkerId, Tunnel>,
    pub workers: BTreeMap<WorkerId, Worker>,
    pub links: BTreeMap<LinkId, WorkerId>,
    /// In order of arrival. They wait only for this host's agent, or for vendors, to say what they
    /// have.
    requests: Vec<(RequestId, Request)>,
    settled_at: Timestamp,
    pub effects: Vec<Effect>,
}

impl State {
    pub fn new(live: Live, mark: Mark, secret: &str, policy: Policy, now: Timestamp) -> Self {
        let mut workers: BTreeMap<WorkerId, Worker> = BTreeMap::new();
        for attempt in &live.attempts {
            workers.entry(attempt.worker).or_default().attempts.insert(attempt.id);
        }
        let last_written = live.machines.iter().flat_map(|record| {
            record
                .reported
                .as_ref()
                .map(|reported| reported.at)
                .into_iter()
                .chain([record.intended_at])
        });
        let last_written = last_written.fold(now, Timestamp::max);
        let machines = Machines::new(live.machines, live.last_machine, now);
        let mut state = Self {
            clock: Clock::new(now),
            policy,
            mark,
            secret: secret.to_owned(),
            queue: Queue::new(live.batches, live.jobs, live.attempts, live.last_batch),
            health: Health::default(),
            outages: Outages::default(),
            machines,
            past_bills: PastBills::default(),
            users: Users::new(live.users),
            notices: Notices::default(),
            vendors: Vendors::new(live.providers),
            hosts: Hosts::new(live.hosts),
            controls: live.controls,
            stored_controls: live.controls,
            tunnels: BTreeMap::new(),
            workers,
            links: BTreeMap::new(),
            requests: Vec::new(),
            settled_at: now,
            effects: Vec::new(),
        };
        // The last coordinator's clock may have been ahead of ours.
        state.follow_clock_back(last_written, now);
        state
    }

    pub fn apply(&mut self, now: Timestamp, uptime: Duration, events: Vec<Event>) {
        let hidden = self.clock.hidden_time(now, uptime);
        if let Some(time) = hidden {
            self.set_meters_back(time);
        }
        self.set_time(now);
        let mut changed =
            hidden.is_some() || self.clock.wake_at().is_some_and(|moment| moment <= now);
        for event in events {
            let is_routine = matches!(event, Event::Capacity { .. } | Event::Running { .. });
            changed |= !is_routine || self.heartbeat_calls_for_plan();
            self.handle(event);
        }
        if changed {
            self.settle();
        }
    }

    /// A heartbeat matters only to jobs that wait. A large fleet sends many, and takes long to plan
    /// for, so there they share a plan.
    fn heartbeat_calls_for_plan(&self) -> bool {
        let hundreds = u32::try_from(self.links.len() / 100).unwrap_or(u32::MAX);
        let due = self.settled_at.min(self.clock.now) + Duration::from_millis(30) * hundreds;
        self.queue.has_queued() && self.clock.reached(due)
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        self.queue.collect_changes(changes, self.clock.now);
        self.users.collect_changes(changes);
        self.notices.collect_changes(changes);
        self.machines.collect_changes(changes);
        self.vendors.collect_changes(changes);
        self.hosts.collect_changes(changes);
        if self.controls != std::mem::replace(&mut self.stored_controls, self.controls) {
            changes.controls = Some(self.controls);
        }
    }

    pub fn naming(&self) -> Naming {
        Naming { prefix: self.policy.prefix.clone(), mark: self.mark.clone() }
    }

    /// Asks for a call, unless the provider is fenced or has no adapter.
    pub fn call(&mut self, provider: &str, call: Call) -> Result<(), String> {
        let (vendor, _) = self.policy.account(provider)?;
        self.effects.push(Effect::Call(vendor, call));
        Ok(())
    }

    /// A gap between steps, or a clock set back, is our own absence and says nothing of agents.
    fn set_time(&mut self, now: Timestamp) {
        let went_back = now < self.clock.now;
        let went_on = now > self.clock.now + self.policy.tick * 2 + Duration::from_secs(5);
        if went_on {
            self.machines.skip(self.clock.now, now, self.policy.limits.launch_grace);
        }
        if went_back || went_on {
            self.clock.awake_since = now;
            for worker in self.workers.values_mut() {
                worker.give_fresh_allowance();
            }
        }
        if went_back {
            self.follow_clock_back(self.clock.now, now);
            self.vendors.forget_waits();
        }
        self.clock.now = now;
    }

    fn follow_clock_back(&mut self, from: Timestamp, now: Timestamp) {
        self.set_meters_back(from.duration_since(now));
        self.machines.rewind_to(now, self.policy.limits.launch_grace);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => {
                self.want_lists();
                self.note_silences();
                self.vendors.tick();
                self.renew_capacity_records();
                self.past_bills.forget_old(self.clock.now);
                self.notices.forget_old(self.clock.now);
            }
            Event::Policy(policy) => self.adopt_policy(*policy),
            Event::Request(id, request) => self.requests.push((id, request)),
            Event::Hello { link, caller, greeting, is_outdated } => {
                self.greet(link, &caller, greeting, is_outdated);
            }
            Event::Capacity { link, capacity } => self.note_capacity(link, capacity),
            Event::Finished { link, attempt, report } => self.accept_result(link, attempt, report),
            Event::Running { link, attempt } => self.note_running(link, attempt),
            Event::Checkpointed { link, attempt } => self.note_checkpoint(link, attempt),
            Event::NotSent { link, attempt, dependency, cause } => {
                self.block(link, attempt, dependency, cause);
            }
            Event::Probed { batch, failure } => self.probed(batch, failure),
            Event::ObjectStore { link, failure } => self.note_store(link, failure),
            Event::HandedBack { link, attempt } => self.take_back(link, attempt),
            Event::Disconnected { link } => self.disconnect(link),
            Event::BootFailed { worker, log } => self.boot_script_failed(worker, &log),
            Event::Dialled { worker, failure } => self.dialled(worker, failure),
            Event::MachineHistory { provider, vendor_id, records } => {
                if records.iter().any(|m| m.provider == provider && m.seen && !m.is_held()) {
                    self.vendors.of(&provider).lingering.insert(vendor_id);
                }
            }
            Event::Answer { provider, account, answer } => self.hear(&provider, &account, answer),
        }
    }

    fn hear(&mut self, provider: &str, account: &str, mut answer: Answer) {
        answer.redact_tokens();
        match answer {
            Answer::Listed(result) => self.listed(provider, account, result),
            Answer::Offered(need, result) => self.offered(provider, account, need, result),
            Answer::Launched(id, result) => self.launched(id, account, result),
            Answer::Found(id, result) => self.found(id, account, result),
            Answer::Got(id, result) => self.got(id, account, result),
            Answer::BootLog(id, result) => self.boot_log_read(id, result),
            Answer::Released(id, result) => self.released(id, account, result),
            Answer::Started(id, result) => self.started(id, result),
            Answer::Stopped(id, result) => self.stop_answered(id, result),
            Answer::Stood(result) => self.stood(provider, account, result),
            Answer::Traded(result) => self.traded(provider, result),
        }
    }

    /// Reaping comes before scheduling, so that the jobs of a lost machine are placed in the
    /// same step; idleness comes after, so that a warm machine takes the next job first.
    fn settle(&mut self) {
        self.clock.clear_timer();
        self.settled_at = self.clock.now;
        self.refresh_vendors();
        self.make_due_lists();
        self.replace_outdated_agents();
        self.answer_requests();
        self.watch_outages();
        self.enforce_deadlines();
        self.give_up_on_hosts();
        self.tend_stalls();
        self.enforce_prices();
        let mut awaited = self.schedule();
        self.queue.enforce_timeouts(&self.clock);
        awaited.retain(|_| self.queue.has_queued());
        self.enforce_budgets();
        self.release_idle(&awaited);
        self.make_due_calls();
        self.discard_ended_batches();
        self.notify_of_ended_batches();
        self.notify_of_stuck_releases();
        self.sync_tunnels();
        self.publish_vendor_errors();
        self.publish_hosts();
        self.publish_outages();
    }

    fn answer_requests(&mut self) {
        for (id, request) in std::mem::take(&mut self.requests) {
            let reply = match request {
                Request::Submit(_) | Request::Check(_) | Request::Preview(_)
                    if self.policy.uses_this_host() && self.is_awaited(WorkerId::ThisHost) =>
                {
                    self.requests.push((id, request));
                    continue;
                }
                Request::Submit(submission) => self.submit(submission).map(Reply::Submitted),
                Request::Check(spec) => self.admit(&spec).map(|()| Reply::Done),
                Request::Preview(ref submission) => match self.preview(submission) {
                    Some(preview) => Ok(Reply::Previewed(Box::new(preview))),
                    None => {
                        self.requests.push((id, request));
                        continue;
                    }
                },
                Request::Update(batch, update) => self.update(batch, update).map(|()| Reply::Done),
                Request::Cancel(target) => {
                    self.cancel(target);
                    Ok(Reply::Done)
                }
                Request::Fleet { host, order } => {
                    self.change_fleet(&host, order).map(|()| Reply::Done)
                }
                Request::Release(order) => self.release_on_order(order),
                Request::NoteUse(machine) => {
                    self.note_use(machine);
                    Ok(Reply::Done)
                }
                Request::Queue(state) => {
                    self.controls.queue = state;
                    Ok(Reply::Done)
                }
                Request::Token { name, order } => {
                    self.change_token(&name, order).map(|()| Reply::Done)
                }
                Request::Market { provider, order } => {
                    self.take_market_order(id, &provider, order);
                    continue;
                }
            };
            self.effects.push(Effect::Reply(id, reply));
        }
    }

    /// A submit can be sent again before the first is in the store, where its sender would look.
    fn submit(&mut self, submission: Submission) -> Result<BatchId, Rejection> {
        if let Some(batch) = self.queue.batch_of_request(&submission.request_key) {
            return Ok(batch);
        }
        self.admit(&submission.spec)?;
        Ok(self.queue.submit(submission, self.clock.now))
    }
}
