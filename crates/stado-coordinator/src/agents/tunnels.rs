//! Keeps open the SSH tunnels that the engine asks for. A tunnel carries the same pinned TLS as the
//! direct route, and a job does not notice when it drops.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use stado_core::gpu_cloud::{Machine, Reach, SshAddress};
use stado_engine::startup::{self, TUNNEL_PORTS};
use stado_engine::{Event, Tunnel, secrets};
use stado_model::WorkerId;
use stado_tunnel::{Connection, Key, Login, SshError, Trust};
use stado_vault::{HOST_FIELDS, host_role};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::providers::{Adapter, Arms};
use crate::state::{AppState, Input};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// A machine is billed while it boots, so it is dialled more often.
const MAX_BOOT_RETRY_DELAY: Duration = Duration::from_millis(750);
const MAX_BOOT_TIME: Duration = Duration::from_mins(30);
/// Servers ban an address that fails to log in too often.
const MAX_DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// A tunnel that was up for this long is dialled again at once.
const MIN_STABLE_TIME: Duration = Duration::from_secs(1);
/// The time for a shutdown message to get through before its tunnel closes.
const CLOSE_DELAY: Duration = Duration::from_secs(2);
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Tunnels {
    state: Arc<AppState>,
    open: HashMap<WorkerId, AbortOnDropHandle<()>>,
}

impl Tunnels {
    pub fn new(state: Arc<AppState>) -> Self {
        Self { state, open: HashMap::new() }
    }

    /// Closes every tunnel, after a moment for the last writes to get through.
    pub async fn close(self) {
        if !self.open.is_empty() {
            sleep(MIN_RETRY_DELAY).await;
        }
    }

    pub fn set(&mut self, worker: WorkerId, tunnel: Option<Tunnel>, arms: &Arms) {
        if let Some(earlier) = self.open.remove(&worker) {
            tokio::spawn(timeout(CLOSE_DELAY, earlier));
        }
        let peer = match tunnel {
            None => return,
            Some(Tunnel::Host { name, address }) => Peer::Host { name, address },
            Some(Tunnel::Machine { provider, machine }) => {
                Peer::Machine { adapter: arms.adapter(&provider), machine, reach: None }
            }
        };
        let task = TunnelTask {
            state: self.state.clone(),
            worker,
            peer,
            last_report: None,
            up_since: None,
        };
        self.open.insert(worker, AbortOnDropHandle::new(self.state.workers.spawn(task.run())));
    }
}

enum Peer {
    Machine { adapter: Option<Arc<Adapter>>, machine: Box<Machine>, reach: Option<Reach> },
    Host { name: String, address: SshAddress },
}

/// The outcome of a dial, as the engine is told it.
#[derive(Clone, PartialEq)]
enum Report {
    Connected,
    Failed(String),
}

struct TunnelTask {
    state: Arc<AppState>,
    worker: WorkerId,
    peer: Peer,
    /// The state that was last reported to the engine.
    last_report: Option<Report>,
    up_since: Option<Instant>,
}

struct TunnelFailure {
    reason: String,
    max_delay: Duration,
}

impl<T: ToString> From<T> for TunnelFailure {
    fn from(reason: T) -> Self {
        Self { reason: reason.to_string(), max_delay: MAX_RETRY_DELAY }
    }
}

impl TunnelTask {
    async fn run(mut self) {
        let mut delay = MIN_RETRY_DELAY;
        let mut down_since = Instant::now();
        loop {
            let Err(failure) = self.forward().await;
            if self.up_since.take().is_some_and(|since| since.elapsed() >= MIN_STABLE_TIME) {
                delay = MIN_RETRY_DELAY;
                down_since = Instant::now();
                // The drop is reported only if the next dial fails too.
                continue;
            }
            self.report(Report::Failed(failure.reason)).await;
            sleep(delay).await;
            let is_booting =
                self.worker.machine().is_some() && down_since.elapsed() < MAX_BOOT_TIME;
            delay =
                (delay * 2).min(if is_booting { MAX_BOOT_RETRY_DELAY } else { failure.max_delay });
        }
    }

    /// Opens the tunnel, and forwards its connections until it drops.
    async fn forward(&mut self) -> Result<Infallible, TunnelFailure> {
        let mut connection = self.connect().await?;
        connection.listen(TUNNEL_PORTS).await?;
        self.start_agent(&connection).await?;
        self.report(Report::Connected).await;
        self.up_since = Some(Instant::now());
        // If the host's previous agent was still exiting, the script started none, so it is run
        // again.
        let mut wait =
            Some(FIRST_CONNECTION_TIMEOUT).filter(|_| matches!(self.peer, Peer::Host { .. }));
        loop {
            match timeout(wait.unwrap_or(Duration::MAX), connection.accept()).await {
                Ok(None) => return Err("its SSH connection was cut".into()),
                Ok(Some(pipe)) => {
                    wait = None;
                    self.state.tunnel_connections.send(pipe).await?;
                }
                Err(_) => {
                    wait = wait.map(|waited| waited * 2);
                    self.start_agent(&connection).await?;
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<Connection, TunnelFailure> {
        match &mut self.peer {
            Peer::Machine { adapter, machine, reach } => {
                let id = self.worker.machine().ok_or("it is no rented machine")?;
                let adapter = adapter.as_ref().ok_or("its provider cannot be called")?;
                let reach = match reach {
                    Some(reach) => reach,
                    None => reach.insert(adapter.provider.cloud.reach(machine).await?),
                };
                let key = Key::from_seed(&secrets::ssh_seed(&self.state.deployment.secret, id));
                Ok(Connection::open(reach.address(), &Login::NewKey(key), Trust::Anyone).await?)
            }
            Peer::Host { name, address } => {
                let store = self.state.agent_settings.borrow().credential_store.clone();
                let keys = store.read_item(&host_role(name), &HOST_FIELDS).await?;
                let [key, host_key] = HOST_FIELDS.map(|field| keys.expose(field));
                let missing = |_| {
                    format!("{keys:?} lacks its keys; add the host again with `stado fleet add`")
                };
                let (key, host_key) =
                    (key.parse().map_err(missing)?, host_key.parse().map_err(missing)?);
                let opened =
                    Connection::open(address, &Login::Key(key), Trust::Only(vec![host_key])).await;
                opened.map_err(|error| match error {
                    SshError::UnknownHostKey(_) => TunnelFailure {
                        reason: format!(
                            "{error}; if the host was reinstalled, check that fingerprint on it and \
                             give it to `stado fleet add {name} USER@HOST --host-key FINGERPRINT`"
                        ),
                        max_delay: MAX_DELAY_AFTER_REFUSAL,
                    },
                    SshError::LoginRefused(_) => TunnelFailure {
                        reason: format!("{error}; see `stado fleet key check {name}`"),
                        max_delay: MAX_DELAY_AFTER_REFUSAL,
                    },
                    other => other.into(),
                })
            }
        }
    }

    /// Starts a registered host's agent. This is done on each connection, which also restarts the
    /// agent after a reboot. A rented machine starts its own.
    async fn start_agent(&self, connection: &Connection) -> Result<(), TunnelFailure> {
        let Peer::Host { name, .. } = &self.peer else { return Ok(()) };
        let route = self.state.agent_settings.borrow().route.clone()?;
        let script = startup::host_script(
            name,
            &secrets::token(&self.state.deployment.secret, self.worker),
            &route,
        );
        let finished = connection.run_script(&script).await?;
        if finished.succeeded {
            return Ok(());
        }
        let reason = format!("its agent cannot be started: {}", finished.output);
        Err(TunnelFailure { reason, max_delay: MAX_DELAY_AFTER_REFUSAL })
    }

    async fn report(&mut self, report: Report) {
        if self.last_report.replace(report.clone()).as_ref() != Some(&report) {
            let failure = match report {
                Report::Connected => None,
                Report::Failed(reason) => Some(reason),
            };
            tracing::debug!(worker = ?self.worker, ?failure, "dialled");
            self.state.send(Input::Event(Event::Dialled { worker: self.worker, failure })).await;
        }
    }
}
