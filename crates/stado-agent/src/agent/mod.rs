//! The agent's main loop: it receives the coordinator's orders, and sends capacity, logs and results.

mod attempts;
mod budget;
mod connection;
mod offline;
mod prefetch;
mod shutdown;

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use stado_model::{AttemptId, Capacity};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use self::attempts::{RetainedJob, RunningAttempt, recover};
use self::budget::BudgetTimer;
use self::prefetch::PrefetchQueue;
pub use self::shutdown::run;
use crate::boot::{HostKind, PythonInstall};
use crate::data::cache::Cache;
use crate::data::mounts::MountPoints;
use crate::data::transfer::{Client, Downloads};
use crate::data::workdir::Workdirs;
use crate::data::{AgentDir, DirPool, Scratch, TempDirs};
use crate::error::AgentError;
use crate::gpu::Gpus;
use crate::host::Host;
use crate::job::Ended;
use crate::link::{self, Endpoint, Event, PendingUploads, Sender};
use crate::os::process;
use crate::runtime::{self, Children, Runtime};
use crate::util::random_hex;

const TICK_INTERVAL: Duration = Duration::from_secs(1);
const LOGIN_CHECK_INTERVAL: Duration = Duration::from_secs(3);

struct Agent<'a> {
    dir: &'a AgentDir,
    endpoint: Arc<Endpoint>,
    /// A random id, by which the coordinator distinguishes a restart from a reconnection.
    run_id: String,
    children: Children,
    runtime: Arc<dyn Runtime>,
    python: PythonInstall,
    host: Host,
    measured_at: Instant,
    logins_read_at: Instant,
    scratch: Scratch,
    temp_dirs: TempDirs,
    client: Client,
    downloads: Downloads,
    cache: Cache,
    workdirs: Workdirs,
    mount_points: MountPoints,
    /// The logs and results that the coordinator has not acknowledged yet.
    pending_uploads: PendingUploads,
    running: HashMap<AttemptId, RunningAttempt>,
    prefetch_queue: PrefetchQueue,
    dir_pool: DirPool,
    /// Oldest first.
    retained: Vec<RetainedJob>,
    /// Whether the agent is to exit once it retains no failed job.
    exits_when_idle: bool,
    tasks: JoinSet<Ended>,
    /// Notified when there is more of a log to send, or an activity to report.
    wake: Arc<Notify>,
    events: mpsc::Receiver<Event>,
    connection: Option<Connection>,
    last_event_at: Instant,
    /// Since when the agent has had neither a coordinator nor a running job.
    offline_since: Option<Instant>,
    budget: BudgetTimer,
    /// When the agent last tried to stop or delete its machine.
    ended_machine_at: Option<Instant>,
    /// Why the agent is shutting down, once it is.
    shutdown_reason: Option<&'static str>,
}

struct Connection {
    transfers_reported_at: Instant,
    sender: Sender,
    /// Whether the coordinator has answered the `Hello`.
    is_welcomed: bool,
    reported: Capacity,
    /// When the capacity was last reported, or `None` if a report is due even without a change.
    reported_at: Option<Instant>,
}

impl<'a> Agent<'a> {
    async fn new(dir: &'a AgentDir, endpoint: Arc<Endpoint>) -> Result<Self, AgentError> {
        let children = Children::watch()?;
        let python = PythonInstall::start(&children);
        let scratch = Scratch::new(dir.work.clone())?;
        let runtime = runtime::select(children.clone());
        let client = Client::default();
        let downloads = Downloads::new(client.clone());
        let cache = Cache::new(dir, scratch.clone(), downloads.clone());
        let pending_uploads = PendingUploads::new(client.clone(), cache.clone());
        let pending_uploads = recover(dir, &scratch, &*runtime, pending_uploads).await?;
        let has_run_jobs = pending_uploads.has_results();
        let gpus = Gpus::watch(children.clone(), endpoint.enrolment.as_ref(), has_run_jobs).await;
        let wake = Arc::<Notify>::default();
        Ok(Self {
            dir,
            events: link::open(endpoint.clone()),
            endpoint,
            run_id: random_hex::<16>()?,
            host: Host::new(dir.root.clone(), gpus)?,
            measured_at: Instant::now(),
            logins_read_at: Instant::now(),
            children,
            runtime,
            python,
            workdirs: Workdirs::new(dir, scratch.clone(), cache.clone()),
            mount_points: MountPoints::new(
                dir.root.join("mount-points.json"),
                HostKind::is_rented(),
            ),
            temp_dirs: TempDirs::new(dir.root.join("tmp"), scratch.clone()),
            client,
            downloads,
            cache,
            scratch,
            pending_uploads,
            running: HashMap::new(),
            prefetch_queue: PrefetchQueue::default(),
            dir_pool: DirPool::default(),
            retained: Vec::new(),
            exits_when_idle: false,
            tasks: JoinSet::new(),
            wake,
            connection: None,
            last_event_at: Instant::now(),
            offline_since: Some(Instant::now()),
            budget: BudgetTimer::load(dir.root.join("funding.json")),
            ended_machine_at: None,
            shutdown_reason: None,
        })
    }

    async fn serve(&mut self) -> ControlFlow<()> {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK_INTERVAL, TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.start_prefetched();
            self.report_activities();
            self.report_transfers();
            let results_due_at = self.prefetch_queue.delay_results_until();
            self.send_pending(results_due_at.is_none());
            if self.is_done() {
                return Break(());
            }
            let sender = self.connection.as_ref().map(|connection| &connection.sender);
            let full = sender.filter(|sender| !sender.has_room_for_segment());
            let room = OptionFuture::from(full.map(Sender::room));
            tokio::select! {
                _ = ticks.tick() => self.tick()?,
                Some(event) = self.events.recv() => self.handle_event(event)?,
                Some(ended) = self.tasks.join_next_with_id() => self.finish_attempt(ended),
                Some(ended) = self.pending_uploads.deliveries.join_next_with_id() => {
                    self.pending_uploads.on_delivered(ended);
                }
                () = self.scratch.freed.notified() => self.host.measure_memory_and_disk(),
                () = self.wake.notified() => {}
                Some(()) = room => {}
                Some(()) = OptionFuture::from(results_due_at.map(sleep_until)) => {}
            }
        }
    }

    fn tick(&mut self) -> ControlFlow<()> {
        self.children.reap_and_adopt();
        self.workdirs.evict_if_needed();
        if self.prefetch_queue.is_empty() {
            self.dir_pool = DirPool::default();
        }
        self.host.measure_cpus();
        self.host.measure_memory_and_disk();
        self.check_logins();
        self.measured_at = Instant::now();
        self.release_retained(|_| false);
        self.enforce_budget();
        self.check_offline()
    }

    /// Logins matter only on a rented machine, and reading every process takes milliseconds.
    fn check_logins(&mut self) {
        if HostKind::is_rented() && self.logins_read_at.elapsed() >= LOGIN_CHECK_INTERVAL {
            self.host.capacity.has_login = process::has_ssh_session();
            self.logins_read_at = Instant::now();
        }
    }
}
