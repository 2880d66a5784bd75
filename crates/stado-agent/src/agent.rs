//! The agent's one loop: orders in, and capacity, logs and results out.

mod activity;
mod discard;
mod ending;
mod line;
mod spares;

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use stado_model::{Activity, AgentInfo, AttemptId, Capacity, Outcome, Report};
use stado_protocol::link::{self as wire, Chunk, Stream, ToAgent, ToCoordinator};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use self::discard::Repack;
use self::ending::Leaving;
pub use self::ending::run;
use self::line::{Line, Start};
use self::spares::Spares;
use crate::absence::Absence;
use crate::boot::{Kind, PythonInstall};
use crate::checkpoint::Checkpoint;
use crate::delivery::Deliveries;
use crate::download::{Download, Downloads};
use crate::folder::{Folder, Note, random_hex};
use crate::funding::Funds;
use crate::host::{self, Gpus, Host};
use crate::job::{Ended, Job, Log, Order, Progress, Remains};
use crate::kept::Kept;
use crate::link::{self, Endpoint, Event, Outlet};
use crate::process::Children;
use crate::scratch::Scratch;
use crate::temp_dirs::TempDirs;
use crate::workdir::{Workdir, Workdirs};
use crate::{AgentError, linux, recovery};

const TICK: Duration = Duration::from_secs(1);
const LOGIN_INTERVAL: Duration = Duration::from_secs(3);

struct Agent<'a> {
    folder: &'a Folder,
    endpoint: Endpoint,
    run: String,
    children: Children,
    python: PythonInstall,
    host: Host,
    measured_at: Instant,
    logins_read_at: Instant,
    scratch: Scratch,
    temp_dirs: TempDirs,
    downloads: Downloads,
    workdirs: Workdirs,
    deliveries: Deliveries,
    running: HashMap<AttemptId, Running>,
    line: Line,
    spares: Spares,
    kept: Kept,
    /// Whether it stays only for what it keeps.
    is_adjourned: bool,
    tasks: JoinSet<Ended>,
    repacks: JoinSet<Option<Repack>>,
    /// Told when there is more of a log or a checkpoint to send, or something to fetch.
    written: Arc<Notify>,
    events: mpsc::Receiver<Event>,
    connection: Option<Connection>,
    heard_at: Instant,
    absence: Option<Absence>,
    funds: Funds,
    /// When it last tried to stop or delete its machine.
    released_at: Option<Instant>,
    leaving: Option<Leaving>,
}

/// An attempt whose task has yet to end.
struct Running {
    task: task::Id,
    order: watch::Sender<Order>,
    workdir: Workdir,
    checkpoint: Weak<Download>,
    /// Why the agent itself stops it.
    interruption: Option<&'static str>,
    began: Instant,
    gpus: Vec<u32>,
    progress: watch::Receiver<Progress>,
    discard: watch::Sender<Vec<String>>,
    /// On this connection.
    told: Option<Activity>,
    keep_on_failure: Option<Duration>,
    /// Whether its id was given to a new attempt while it was being abandoned.
    is_in_the_way: bool,
}

impl Running {
    fn awaits_download(&self) -> bool {
        self.workdir.awaits_download()
            || self.checkpoint.upgrade().is_some_and(|download| download.is_under_way())
    }
}

struct Connection {
    transfers_told_at: Instant,
    outlet: Outlet,
    is_welcomed: bool,
    told: Capacity,
    /// None once fresh figures are owed, however little they have changed.
    told_at: Option<Instant>,
}

impl<'a> Agent<'a> {
    async fn new(folder: &'a Folder, endpoint: Endpoint) -> Result<Self, AgentError> {
        let children = Children::watch().map_err(AgentError::System)?;
        let python = PythonInstall::start(&children);
        let scratch = Scratch::new(folder.work()).map_err(AgentError::System)?;
        let mut deliveries = Deliveries::default();
        for (id, report) in recovery::recover(folder, &scratch).await? {
            deliveries.restore(id, folder.attempt(id), report);
        }
        let has_run_jobs = !deliveries.ids().is_empty();
        let gpus = Gpus::watch(children.clone(), endpoint.enrolment(), has_run_jobs).await;
        let written = Arc::<Notify>::default();
        let downloads = Downloads::new(scratch.clone(), written.clone());
        Ok(Self {
            folder,
            events: link::open(endpoint.clone()),
            endpoint,
            run: random_hex::<16>().map_err(AgentError::System)?,
            host: Host::new(folder.root().to_owned(), gpus).map_err(AgentError::System)?,
            measured_at: Instant::now(),
            logins_read_at: Instant::now(),
            children,
            python,
            workdirs: Workdirs::new(folder, scratch.clone(), downloads.clone()),
            temp_dirs: TempDirs::new(folder.tmp(), scratch.clone()),
            downloads,
            scratch,
            deliveries,
            running: HashMap::new(),
            line: Line::default(),
            spares: Spares::default(),
            kept: Kept::default(),
            is_adjourned: false,
            tasks: JoinSet::new(),
            repacks: JoinSet::new(),
            written,
            connection: None,
            heard_at: Instant::now(),
            absence: Some(Absence::new()),
            funds: Funds::load(folder.funding()),
            released_at: None,
            leaving: None,
        })
    }

    async fn serve(&mut self) -> ControlFlow<()> {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.advance_line();
            self.tell_activities();
            self.tell_transfers();
            let held_until = self.line.holds_results_until();
            self.send_what_is_due(held_until.is_none());
            if self.has_left() {
                return Break(());
            }
            let outlet = self.connection.as_ref().map(|connection| &connection.outlet);
            let crowded = outlet.filter(|outlet| !outlet.has_room_for_chunk());
            let room = OptionFuture::from(crowded.map(Outlet::room));
            tokio::select! {
                _ = ticks.tick() => self.tick()?,
                Some(event) = self.events.recv() => self.handle(event)?,
                Some(ended) = self.tasks.join_next_with_id() => self.ended(ended),
                Some(repack) = self.repacks.join_next() => {
                    if let Ok(Some(repack)) = repack {
                        self.finish_repack(repack);
                    }
                }
                () = self.scratch.freed() => self.host.measure_space(),
                () = self.written.notified() => {}
                Some(()) = room => {}
                Some(()) = OptionFuture::from(held_until.map(sleep_until)) => {}
            }
        }
    }

    fn tick(&mut self) -> ControlFlow<()> {
        self.children.sweep();
        self.workdirs.tidy();
        if self.line.is_empty() {
            self.spares = Spares::default();
        }
        self.host.measure_cpus();
        self.host.measure_space();
        self.look_for_logins();
        self.measured_at = Instant::now();
        self.release_kept(|_| false);
        self.keep_to_budget();
        self.mind_absence()
    }

    /// It matters only on a rented machine, and reading every process takes milliseconds.
    fn look_for_logins(&mut self) {
        let is_rented = matches!(Kind::current(), Some(Kind::Machine | Kind::Container));
        if is_rented && self.logins_read_at.elapsed() >= LOGIN_INTERVAL {
            self.host.capacity.has_login = linux::has_ssh_session();
            self.logins_read_at = Instant::now();
        }
    }

    fn handle(&mut self, event: Event) -> ControlFlow<()> {
        self.heard_at = Instant::now();
        match event {
            Event::Opened(outlet) => self.greet(outlet),
            Event::Closed => self.hang_up(),
            // What was on its way when the agent hung up is said again after the next greeting.
            _ if self.connection.is_none() => {}
            Event::Message(message) => return self.obey(message),
            Event::Chunk(Chunk { stream: Stream::Bundle(bundle), offset, bytes }) => {
                if self.downloads.receive(&bundle, offset, &bytes).is_err() {
                    self.hang_up();
                }
            }
            Event::Chunk(_) => {}
        }
        Continue(())
    }

    fn greet(&mut self, outlet: Outlet) {
        let told = self.host.capacity.clone();
        let greeting = AgentInfo {
            name: host::name(),
            run: self.run.clone(),
            capacity: told.clone(),
            attempts: self.deliveries.ids(),
            batches: self.workdirs.batches(),
            host_keys: host::ssh_keys(self.folder.root()),
            login: wire::own_login(),
        };
        let identity = self.endpoint.identity();
        outlet.send(&ToCoordinator::Hello { version: wire::VERSION, identity, greeting });
        let told_at = Some(Instant::now());
        self.connection = Some(Connection {
            outlet,
            is_welcomed: false,
            told,
            told_at,
            transfers_told_at: Instant::now(),
        });
    }

    fn hang_up(&mut self) {
        (self.connection, self.line) = (None, Line::default());
        self.running.values_mut().for_each(|running| running.told = None);
        self.downloads.disconnected();
    }

    fn obey(&mut self, message: ToAgent) -> ControlFlow<()> {
        match message {
            ToAgent::Welcome { received, .. } => {
                if let Some(connection) = &mut self.connection {
                    connection.is_welcomed = true;
                }
                (self.absence, self.released_at, self.is_adjourned) = (None, None, false);
                self.funds.set(None);
                self.deliveries.resume(&received);
            }
            ToAgent::Start {
                attempt,
                spec,
                gpus,
                secrets,
                checkpoint,
                among,
                max_result_bytes,
            } => {
                let start =
                    Start { id: attempt, spec, gpus, secrets, saved: checkpoint, max_result_bytes };
                match among.filter(|_| !self.deliveries.holds(attempt)) {
                    Some(among) => self.line.join(start, among),
                    None => self.start(start),
                }
            }
            ToAgent::Stop { attempt } => {
                self.line.hand_back(attempt);
                if let Some(Running { order, .. }) = self.running.get(&attempt) {
                    order.send_modify(|order| *order = Order::Stop.max(*order));
                }
            }
            ToAgent::AckResult { attempt } => self.forget(attempt),
            ToAgent::Discard { batch } => self.workdirs.discard(batch),
            ToAgent::NoBundle { bundle, reason } => self.downloads.refused(&bundle, &reason),
            ToAgent::Shutdown { reason } => {
                tracing::info!("dismissed: {reason}");
                self.workdirs.discard_prepared();
                return Break(());
            }
            ToAgent::ShutdownWhenIdle => {
                tracing::info!("dismissed: the coordinator stops with nothing to do");
                self.workdirs.discard_prepared();
                self.is_adjourned = true;
            }
            ToAgent::Coordinators { coordinators } => self.endpoint.learn(coordinators),
            ToAgent::BudgetDeadline { funding } => self.funds.set(funding),
            ToAgent::DiscardFiles { batch, patterns } => self.discard_files(batch, &patterns),
            ToAgent::Heartbeat | ToAgent::Refuse { .. } | ToAgent::Unknown => {}
        }
        Continue(())
    }

    fn start(&mut self, Start { id, spec, gpus, secrets, saved, max_result_bytes }: Start) {
        if self.deliveries.holds(id) {
            return;
        }
        if let Some(abandoned) = self.running.get_mut(&id) {
            abandoned.is_in_the_way = true;
            return;
        }
        // A coordinator with a new database counts from 1 again.
        self.release_kept(|kept| kept == id);
        let files = self.folder.attempt(id);
        let workdir = self.workdirs.get(id.job.batch, &spec);
        let (log_bytes, outbox) = self.deliveries.begin(id, files.clone());
        let log = Log::new(files.log(), log_bytes, self.written.clone());
        let mut checkpoint = Checkpoint::new(
            files.clone(),
            self.scratch.clone(),
            outbox,
            self.written.clone(),
            max_result_bytes,
        );
        let download = saved.map(|archive| checkpoint.start_from(archive, &self.downloads));
        let interruption = self.leaving.as_ref().map(|leaving| leaving.reason);
        let (order, orders) = watch::channel(interruption.map_or(Order::Run, |_| Order::Interrupt));
        let (own_gpus, keep_on_failure) = (gpus.clone(), spec.keep_on_failure);
        let progress = log.progress();
        let discard = watch::Sender::new(spec.discard.clone());
        let hidden = self.endpoint.enrolment().map(|it| it.secret_variables.clone());
        let job = Job {
            id,
            spec,
            visible_devices: self.host.gpus.visible_devices(&gpus),
            gpus,
            secrets,
            hidden_variables: hidden.unwrap_or_default(),
            max_result_bytes,
            files,
            order: orders,
            discard: discard.subscribe(),
            children: self.children.clone(),
            python: self.python.clone(),
            scratch: self.scratch.clone(),
            temp_dirs: self.temp_dirs.clone(),
            entrance: Default::default(),
        };
        let job = job.run(workdir.clone(), checkpoint, log, self.host.gpus.clone());
        let (task, began) = (self.tasks.spawn(job).id(), Instant::now());
        let running = Running {
            task,
            order,
            workdir,
            checkpoint: download.unwrap_or_default(),
            interruption,
            began,
            gpus: own_gpus,
            progress,
            discard,
            told: None,
            keep_on_failure,
            is_in_the_way: false,
        };
        self.running.insert(id, running);
    }

    fn ended(&mut self, ended: Result<(task::Id, Ended), JoinError>) {
        let (task, Ended { mut report, remains, patterns }) = ended.unwrap_or_else(|error| {
            let outcome = Outcome::InfrastructureError(format!("the agent failed: {error}"));
            (
                error.id(),
                Ended {
                    report: Report::new(outcome),
                    remains: Remains::default(),
                    patterns: Vec::new(),
                },
            )
        });
        let Some((id, running)) = self.running.extract_if(|_, job| job.task == task).next() else {
            return;
        };
        if let (Some(reason), Outcome::Cancelled) = (running.interruption, &report.outcome) {
            report.outcome = Outcome::Interrupted(reason.to_owned());
        }
        let files = self.folder.attempt(id);
        if *running.order.borrow() == Order::Abandon {
            self.scratch.throw_away(files.root());
        } else {
            if files.root().exists() {
                files.note(&Note::Ended(report.clone()));
            }
            if let Some(time) = running.keep_on_failure.filter(|_| report.outcome.is_failure()) {
                self.kept.add(id, running.workdir, remains, time);
            }
            self.deliveries.end(id, report);
            let latest = running.discard.borrow().clone();
            if latest != patterns {
                self.repack(id, latest);
            }
        }
        // The last figures may count what this job used, and the next job is placed by them.
        if !running.gpus.is_empty() || running.began <= self.measured_at {
            self.host.measure_space();
            if let Some(connection) = &mut self.connection {
                connection.told_at = None;
            }
        }
        if running.is_in_the_way {
            // The next greeting shows that the new attempt is not held, and it is sent again.
            self.hang_up();
        }
    }

    fn forget(&mut self, id: AttemptId) {
        self.line.remove(id);
        let was_held = self.deliveries.remove(id);
        if let Some(running) = self.running.get(&id) {
            running.order.send_replace(Order::Abandon);
        } else if was_held && !self.kept.holds(id) {
            let files = self.folder.attempt(id);
            if self.line.is_empty()
                || self.spares.keep(id.job.batch, &files, &self.scratch).is_err()
            {
                self.scratch.throw_away(files.root());
            }
        }
    }

    fn send_what_is_due(&mut self, with_results: bool) {
        let Some(connection) = self.connection.as_mut().filter(|link| link.is_welcomed) else {
            return;
        };
        let Connection { outlet, told, told_at, .. } = connection;
        let capacity = &self.host.capacity;
        let is_due = told_at.is_none_or(|at| at.elapsed() >= wire::HEARTBEAT / 2);
        if outlet.has_room_for_message() && (is_due || host::differs(told, capacity)) {
            (*told, *told_at) = (capacity.clone(), Some(Instant::now()));
            outlet.send(&ToCoordinator::Capacity { capacity: capacity.clone() });
        }
        let mut has_sent_result = false;
        while outlet.has_room_for_message() {
            if let Some(message) = self
                .downloads
                .next_fetch()
                .or_else(|| self.line.next_hand_back())
                .or_else(|| self.deliveries.next_restart())
            {
                outlet.send(&message);
            } else if with_results && let Some(result) = self.deliveries.next_finished() {
                outlet.send(&result);
                has_sent_result = true;
            } else if outlet.has_room_for_chunk()
                && let Some(chunk) = self.deliveries.next_chunk()
            {
                outlet.send_chunk(&chunk);
            } else {
                if has_sent_result {
                    self.line.note_results_sent();
                }
                break;
            }
        }
    }
}
