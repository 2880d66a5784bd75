//! Agents: who may connect, what they hold, and whose result counts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stado_model::{
    AgentInfo, AttemptId, BatchId, Capacity, CapacityRecord, JobSpec, JobState, Login, MachineId,
    Phase, RecoveryStage, Report, Target, Update, WorkdirSource, WorkerId,
};

use crate::failure::Failure;
use crate::lines::Pace;
use crate::planner::Room;
use crate::state::State;
use crate::upgrades::OUTDATED;
use crate::{Caller, Effect, LinkId, Order, Rejection};

const MOST_HOST_KEYS: usize = 8;
const LONGEST_HOST_KEY: usize = 2048;
/// A write for each heartbeat of each machine would swamp the store.
const CAPACITY_RENEWAL: Duration = Duration::from_mins(2);

/// What is known of an agent. None of it is stored: each greeting says it anew.
#[derive(Default)]
pub(crate) struct Worker {
    pub link: Option<LinkId>,
    pub name: String,
    pub run: String,
    pub login: Option<Login>,
    pub capacity: Option<Capacity>,
    pub attempts: BTreeSet<AttemptId>,
    /// The batches whose working folder it keeps.
    pub batches: BTreeSet<BatchId>,
    pub pace: Pace,
    disconnected_at: Option<Timestamp>,
    pub heard_at: Option<Timestamp>,
    /// When someone was last known to be logged in to its machine.
    pub used_at: Option<Timestamp>,
    /// How long it has been away while its vendor answered that the machine runs.
    pub silence: Duration,
    pub has_tunnel: bool,
    /// How much of its absence passed before its tunnel came back.
    pub excused: Duration,
    pub dial_failure: Option<String>,
    /// The end of what was printed where its agent has yet to start.
    pub boot_log: Option<String>,
    /// What its agent waits for before it takes a first job, as a sentence.
    pub boot_wait: Option<String>,
    /// When it was last told that its machine's budget ends.
    pub paid_until: Option<Timestamp>,
    /// Since when all that it holds has been cancelled. A new greeting does not start this afresh.
    pub told_to_stop_at: Option<Timestamp>,
    /// Since when its jobs have been told to stop for its machine's lifetime.
    pub retiring_since: Option<Timestamp>,
    /// Whether it speaks an earlier version of the link.
    pub is_outdated: bool,
    /// The run of the outdated agent that this one replaces.
    pub replaced_run: Option<String>,
    /// When its host is to be dialled again, to start that replacement.
    pub redial_at: Option<Timestamp>,
}

impl Worker {
    pub fn give_fresh_allowance(&mut self) {
        self.disconnected_at = None;
        (self.silence, self.excused) = (Duration::ZERO, Duration::ZERO);
    }

    pub fn holds_a_job_of(&self, batch: BatchId) -> bool {
        self.attempts.iter().any(|attempt| attempt.job.batch == batch)
    }

    pub fn absent_from(&mut self, moment: Timestamp) {
        self.disconnected_at = Some(moment);
    }
}

impl State {
    pub fn greet(&mut self, link: LinkId, caller: &Caller, greeting: AgentInfo, is_outdated: bool) {
        let accepted = match caller {
            Caller::ThisHost => Ok(WorkerId::ThisHost),
            Caller::Host(id) if self.hosts.get(*id).is_some() => {
                self.hosts.update(*id, |host| host.capacity = Some(greeting.capacity.clone()));
                Ok(WorkerId::Host(*id))
            }
            Caller::Host(_) => Err(Order::Shutdown("this host is not registered".to_owned())),
            // Its replacements would download the same agent, so their renting must pause.
            Caller::Machine { id, .. } if is_outdated && self.is_booting(*id) => {
                let cause = format!("{OUTDATED}; set agent.binary to a build of this release");
                self.fail_boot(*id, &cause);
                Err(Order::Shutdown(cause))
            }
            Caller::Machine { id, key_digest } => self.enrol(*id, key_digest, &greeting),
        };
        let id = match accepted {
            Ok(id) => id,
            Err(order) => return self.effects.push(Effect::Tell(link, order)),
        };
        self.unlink(id, Order::HangUp);
        self.links.insert(link, id);
        let worker = self.workers.entry(id).or_default();
        let assigned = worker.attempts.clone();
        let (kept, ended): (BTreeSet<_>, _) =
            greeting.batches.into_iter().partition(|batch| self.queue.is_unfinished(*batch));
        *worker = Worker {
            link: Some(link),
            name: greeting.name,
            run: greeting.run.clone(),
            login: greeting.login,
            capacity: Some(greeting.capacity),
            attempts: assigned.clone(),
            batches: assigned.iter().map(|attempt| attempt.job.batch).chain(kept).collect(),
            has_tunnel: worker.has_tunnel,
            used_at: worker.used_at,
            told_to_stop_at: worker.told_to_stop_at,
            retiring_since: worker.retiring_since,
            is_outdated,
            replaced_run: worker.replaced_run.take().filter(|_| is_outdated),
            ..Worker::default()
        };
        self.record_capacity(id);
        self.note_heard(id);
        if let Some(machine) = id.machine() {
            self.advance_recovery(machine, RecoveryStage::Delivering);
        }

        let held = BTreeSet::from_iter(greeting.attempts);
        let wanted =
            held.intersection(&assigned).filter_map(|a| Some((*a, self.spec_for(id, *a)?)));
        self.tell(id, Order::Welcome(wanted.collect()));
        for attempt in held.difference(&assigned) {
            self.tell(id, Order::AckResult(*attempt));
        }
        for batch in BTreeSet::from_iter(held.intersection(&assigned).map(|it| it.job.batch)) {
            self.send_discard_patterns(id, batch);
        }
        for batch in ended {
            self.tell(id, Order::Discard(batch));
        }
        for attempt in assigned {
            let Some(record) = self.queue.attempt(attempt) else { continue };
            match (
                held.contains(&attempt),
                record.is_told_to_stop(),
                record.agent_run == greeting.run,
            ) {
                (true, false, _) => {}
                (true, true, _) => self.tell(id, Order::Stop(attempt)),
                (false, false, true) if is_outdated => self.withdraw(id, attempt, OUTDATED),
                (false, false, true) => self.send_start(attempt),
                (false, true, true) => self.lose(attempt, "it had not started"),
                (false, _, false) => self.lose(attempt, "its agent restarted"),
            }
        }
    }

    /// Binds a machine's token to its agent's key on first use, and checks it from then on.
    fn enrol(&mut self, id: MachineId, key: &str, greeting: &AgentInfo) -> Result<WorkerId, Order> {
        let released = || Order::Shutdown("this machine has been released".to_owned());
        let record = self.machines.get(id).filter(|m| m.is_in_service()).ok_or_else(released)?;
        let rental = record.rental.as_ref().ok_or_else(released)?;
        let worker = WorkerId::Machine(id);
        match &record.agent_key {
            Some(bound) if bound == key => {}
            // A twin, or someone who read the script, must not cost a working machine its jobs.
            Some(_) if !self.allowance_is_spent(worker) => return Err(Order::HangUp),
            Some(_) => {
                self.order_release(id, "the machine came back without its disk");
                return Err(released());
            }
            None => {
                if let Some(awaited) = &greeting.capacity.waiting_for {
                    self.note_boot_wait(id, awaited);
                    return Err(Order::HangUp);
                }
                let room = Room::of_host(&greeting.capacity, Some(&rental.offer));
                if !room.can_take_first(&rental.need) {
                    self.reject_misfit(id, &room, &greeting.capacity);
                    return Err(released());
                }
                self.vendors.of(&record.provider).boot_succeeded(record.image_key());
                let now = self.clock.now;
                self.machines.update(id, |record| {
                    record.phase = Phase::Ready;
                    record.trouble = None;
                    record.ready_at = Some(now);
                    record.agent_key = Some(key.to_owned());
                });
            }
        }
        let keys = greeting.host_keys.iter().filter(|key| key.len() <= LONGEST_HOST_KEY);
        self.machines
            .update(id, |record| record.host_keys = keys.take(MOST_HOST_KEYS).cloned().collect());
        Ok(worker)
    }

    pub fn note_capacity(&mut self, link: LinkId, capacity: Capacity) {
        if let Some(worker) = self.links.get(&link).and_then(|id| self.workers.get_mut(id)) {
            worker.capacity = Some(capacity);
        }
        if let Some(&id) = self.links.get(&link) {
            self.note_heard(id);
        }
    }

    /// Only the worker that an attempt is assigned to can end it, and only once.
    pub fn accept_result(&mut self, link: LinkId, attempt: AttemptId, report: Report) {
        let Some(&id) = self.links.get(&link) else { return };
        if let Some(worker) = self.workers.get_mut(&id)
            && worker.attempts.remove(&attempt)
        {
            if report.outcome.state() == JobState::Succeeded {
                worker.pace.note(attempt.job.batch, self.clock.now);
            }
            let batch = attempt.job.batch;
            let is_proven = self.health.is_proven(batch, id);
            let is_own = matches!(Failure::of(&report.outcome), Some(Failure::Job { .. }));
            self.note_outcome(id, attempt, &report.outcome);
            let state = self.queue.finish(attempt, report, is_proven, self.clock.now);
            if is_own || state == Some(JobState::Failed) {
                self.keep_for_debugging(id, batch);
            }
        }
        self.tell(id, Order::AckResult(attempt));
    }

    /// `--keep-on-failure`.
    pub fn keep_for_debugging(&mut self, id: WorkerId, batch: BatchId) {
        let keep = self.queue.spec(batch).and_then(|spec| spec.keep_on_failure);
        if let Some((machine, keep)) = id.machine().zip(keep) {
            let until = Some(self.clock.now + keep);
            self.machines
                .update(machine, |record| record.kept_until = record.kept_until.max(until));
        }
    }

    pub fn note_checkpoint(&mut self, link: LinkId, attempt: AttemptId) {
        if self.holder(link, attempt).is_some() {
            self.queue.change_attempt(attempt, |attempt| attempt.has_progressed = true);
        }
    }

    /// The worker at the other end of `link`, if `attempt` is assigned to it.
    pub fn holder(&self, link: LinkId, attempt: AttemptId) -> Option<WorkerId> {
        let id = *self.links.get(&link)?;
        self.workers.get(&id)?.attempts.contains(&attempt).then_some(id)
    }

    /// Requeues the job of an attempt that its agent never had, and holds nothing against it.
    pub fn withdraw(&mut self, id: WorkerId, attempt: AttemptId, cause: &str) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.attempts.remove(&attempt);
        }
        self.queue.withdraw(attempt, cause, self.clock.now);
    }

    pub fn disconnect(&mut self, link: LinkId) {
        let Some(id) = self.links.remove(&link) else { return };
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.link = None;
            worker.absent_from(self.clock.now);
        }
        self.note_link_lost(id);
        self.record_capacity(id);
    }

    pub fn renew_capacity_records(&mut self) {
        let horizon = self.clock.now + self.policy.tick * 2;
        let is_due = |id: &WorkerId| {
            let record = id.machine().and_then(|id| self.machines.get(id)?.reported.as_ref());
            record.is_some_and(|record| record.expires_at <= horizon)
        };
        for id in Vec::from_iter(self.links.values().copied().filter(is_due)) {
            self.record_capacity(id);
        }
    }

    fn record_capacity(&mut self, id: WorkerId) {
        let Some((machine, capacity)) = id.machine().zip(self.capacity_of(id).cloned()) else {
            return;
        };
        let at = self.clock.now;
        let expires_at =
            self.absent_since(id).unwrap_or(at + CAPACITY_RENEWAL + self.policy.tick * 2);
        let reported = Some(CapacityRecord { capacity, at, expires_at });
        self.machines.update(machine, |record| record.reported = reported);
    }

    pub fn update(&mut self, batch: BatchId, update: Update) -> Result<(), Rejection> {
        let adds_patterns = !update.discard.is_empty();
        let resumes = update.resume;
        self.queue.update(batch, update)?;
        if resumes {
            self.health.forget(batch);
            self.outages.forget(batch);
        }
        if adds_patterns {
            let holders = self.workers.iter().filter(|(_, worker)| worker.holds_a_job_of(batch));
            for id in Vec::from_iter(holders.map(|(id, _)| *id)) {
                self.send_discard_patterns(id, batch);
            }
        }
        Ok(())
    }

    fn send_discard_patterns(&mut self, id: WorkerId, batch: BatchId) {
        if let Some(record) = self.queue.batch(batch).filter(|it| !it.course.discard.is_empty()) {
            self.tell(id, Order::DiscardFiles(batch, record.discard_patterns()));
        }
    }

    pub fn cancel(&mut self, target: Target) {
        for attempt in self.queue.cancel(target) {
            if let Some(record) = self.queue.attempt(attempt) {
                self.tell(record.worker, Order::Stop(attempt));
            }
        }
    }

    /// Sends the agent away and puts its jobs back.
    pub fn dismiss(&mut self, id: WorkerId, cause: &str) {
        self.unlink(id, Order::Shutdown(cause.to_owned()));
        self.put_back_jobs(id, cause);
        self.workers.remove(&id);
    }

    /// An agent that returns is told to forget them.
    pub fn put_back_jobs(&mut self, id: WorkerId, cause: &str) {
        let attempts = self.workers.get_mut(&id).map(|worker| std::mem::take(&mut worker.attempts));
        for attempt in attempts.unwrap_or_default() {
            self.queue.lose(attempt, cause, self.clock.now);
        }
    }

    pub fn discard_ended_batches(&mut self) {
        for batch in self.queue.just_ended() {
            self.health.forget(batch);
            self.outages.forget(batch);
            for worker in self.workers.values_mut() {
                if let (true, Some(link)) = (worker.batches.remove(&batch), worker.link) {
                    self.effects.push(Effect::Tell(link, Order::Discard(batch)));
                }
            }
        }
    }

    pub fn send_start(&mut self, attempt: AttemptId) {
        if let Some(record) = self.queue.attempt(attempt)
            && let Some(spec) = self.spec_for(record.worker, attempt)
        {
            let at_once = || self.runs_at_once(record.worker, attempt.job.batch).max(1);
            let among = record.is_in_line.then(at_once).and_then(|it| it.try_into().ok());
            let gpus = record.gpus.clone();
            self.tell(record.worker, Order::Start { attempt, spec, gpus, among });
        }
    }

    /// Its agent's latest figures or, for a registered host, those from an earlier run.
    pub fn capacity_of(&self, id: WorkerId) -> Option<&Capacity> {
        let live = self.workers.get(&id).and_then(|worker| worker.capacity.as_ref());
        let WorkerId::Host(host) = id else { return live };
        live.or(self.hosts.get(host)?.capacity.as_ref())
    }

    /// None while it is connected. Our own absence is left out.
    pub fn absent_since(&self, id: WorkerId) -> Option<Timestamp> {
        match self.workers.get(&id) {
            Some(Worker { link: Some(_), .. }) => None,
            Some(Worker { disconnected_at: Some(moment), .. }) => Some(*moment),
            _ => Some(self.clock.awake_since),
        }
    }

    pub fn allowance_is_spent(&self, id: WorkerId) -> bool {
        let allowance = self.policy.reconnect_allowance();
        self.absent_since(id).is_some_and(|since| self.clock.reached(since + allowance))
    }

    fn spec_for(&self, worker: WorkerId, attempt: AttemptId) -> Option<Arc<JobSpec>> {
        let batch = self.queue.batch(attempt.job.batch)?;
        let mut spec = Arc::clone(&batch.spec);
        if worker != WorkerId::ThisHost || spec.user.is_some() {
            let spec = Arc::make_mut(&mut spec);
            spec.host_env.clear();
            spec.source = spec.source.as_ref().map(WorkdirSource::name_only);
        }
        if !batch.course.discard.is_empty() {
            Arc::make_mut(&mut spec).discard = batch.discard_patterns();
        }
        Some(spec)
    }

    fn lose(&mut self, attempt: AttemptId, cause: &str) {
        if let Some(worker) =
            self.queue.attempt(attempt).and_then(|a| self.workers.get_mut(&a.worker))
        {
            worker.attempts.remove(&attempt);
        }
        self.queue.lose(attempt, cause, self.clock.now);
    }

    /// An order to an agent that is away is dropped: its next greeting brings it up to date.
    pub fn tell(&mut self, id: WorkerId, order: Order) {
        if let Some(link) = self.workers.get(&id).and_then(|worker| worker.link) {
            self.effects.push(Effect::Tell(link, order));
        }
    }

    fn unlink(&mut self, id: WorkerId, last_word: Order) {
        if let Some(link) = self.workers.get_mut(&id).and_then(|worker| worker.link.take()) {
            self.links.remove(&link);
            self.effects.push(Effect::Tell(link, last_word));
        }
    }
}
