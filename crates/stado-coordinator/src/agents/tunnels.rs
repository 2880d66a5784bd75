//! Keeps open the SSH tunnels that the engine requests. A tunnel carries the same pinned TLS as the
//! direct route, and a job does not notice when it drops.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use stado_core::gpu_cloud::{Reach, SshAddress};
use stado_engine::startup::{self, TUNNEL_PORTS};
use stado_engine::{Event, Tunnel, secrets};
use stado_model::WorkerId;
use stado_tunnel::{Connection, Key, Login, SshError, Trust};
use stado_vault::{HOST_FIELDS, host_role};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::providers::{Adapter, Arms};
use crate::state::AppState;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// A machine is billed while it boots, so it is dialled more often.
const MAX_BOOT_RETRY_DELAY: Duration = Duration::from_millis(750);
const MAX_BOOT_TIME: Duration = Duration::from_mins(30);
/// Servers ban an address that fails to log in too often.
const MAX_DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// A tunnel that was up for this long is dialled again immediately.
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
        let Some(tunnel) = tunnel else { return };
        let adapter = match &tunnel {
            Tunnel::Machine { provider, .. } => arms.adapter(provider),
            Tunnel::Host { .. } => None,
        };
        let state = self.state.clone();
        let task = TunnelTask { state, worker, tunnel, adapter, reach: None, reported: None };
        self.open.insert(worker, AbortOnDropHandle::new(self.state.workers.spawn(task.run())));
    }
}

struct TunnelTask {
    state: Arc<AppState>,
    worker: WorkerId,
    tunnel: Tunnel,
    /// For a rented machine, its provider's adapter, and the route that the adapter has given.
    adapter: Option<Arc<Adapter>>,
    reach: Option<Reach>,
    /// The outcome that was last reported to the engine.
    reported: Option<Result<(), String>>,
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
            let mut up_since = None;
            let Err(failure) = self.forward(&mut up_since).await;
            if up_since.is_some_and(|since| since.elapsed() >= MIN_STABLE_TIME) {
                delay = MIN_RETRY_DELAY;
                down_since = Instant::now();
                // The drop is reported only if the next dial fails too.
                continue;
            }
            self.report(Err(failure.reason)).await;
            sleep(delay).await;
            let is_booting =
                self.worker.machine().is_some() && down_since.elapsed() < MAX_BOOT_TIME;
            delay =
                (delay * 2).min(if is_booting { MAX_BOOT_RETRY_DELAY } else { failure.max_delay });
        }
    }

    /// Opens the tunnel, and forwards its connections until it drops.
    async fn forward(
        &mut self,
        up_since: &mut Option<Instant>,
    ) -> Result<Infallible, TunnelFailure> {
        let mut connection = self.connect().await?;
        connection.listen(TUNNEL_PORTS).await?;
        self.start_agent(&connection).await?;
        self.report(Ok(())).await;
        *up_since = Some(Instant::now());
        // The script starts no agent while the host's previous one is exiting, so it is repeated.
        let mut wait = self.worker.machine().is_none().then_some(FIRST_CONNECTION_TIMEOUT);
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
        let machine = match &self.tunnel {
            Tunnel::Machine { machine, .. } => machine,
            Tunnel::Host { name, address } => return self.connect_host(name, address).await,
        };
        let id = self.worker.machine().ok_or("it is no rented machine")?;
        let adapter = self.adapter.as_ref().ok_or("its provider cannot be called")?;
        let reach = match &mut self.reach {
            Some(reach) => reach,
            none => none.insert(adapter.provider.cloud.reach(machine).await?),
        };
        let key = Key::from_seed(&secrets::ssh_seed(&self.state.deployment.secret, id));
        Ok(Connection::open(reach.address(), &Login::NewKey(key), Trust::Anyone).await?)
    }

    async fn connect_host(&self, name: &str, at: &SshAddress) -> Result<Connection, TunnelFailure> {
        let store = self.state.agent_settings.borrow().credential_store.clone();
        let keys = store.read_item(&host_role(name), &HOST_FIELDS).await?;
        let [key, host_key] = HOST_FIELDS.map(|field| keys.expose(field));
        let missing =
            |_| format!("{keys:?} lacks its keys; add the host again with `stado fleet add`");
        let login = Login::Key(key.parse().map_err(missing)?);
        let trust = Trust::Only(vec![host_key.parse().map_err(missing)?]);
        let reason = match Connection::open(at, &login, trust).await {
            Err(error @ SshError::UnknownHostKey(_)) => format!(
                "{error}; if the host was reinstalled, check that fingerprint on it and give it \
                 to `stado fleet add {name} USER@HOST --host-key FINGERPRINT`"
            ),
            Err(error @ SshError::LoginRefused(_)) => {
                format!("{error}; see `stado fleet key check {name}`")
            }
            opened => return Ok(opened?),
        };
        Err(TunnelFailure { reason, max_delay: MAX_DELAY_AFTER_REFUSAL })
    }

    /// Starts a registered host's agent. This is done on each connection, which also restarts the
    /// agent after a reboot. A rented machine starts its own.
    async fn start_agent(&self, connection: &Connection) -> Result<(), TunnelFailure> {
        let Tunnel::Host { name, .. } = &self.tunnel else { return Ok(()) };
        let route = self.state.agent_settings.borrow().route.clone()?;
        let token = secrets::token(&self.state.deployment.secret, self.worker);
        let finished = connection.run_script(&startup::host_script(name, &token, &route)).await?;
        if finished.succeeded {
            return Ok(());
        }
        let reason = format!("its agent cannot be started: {}", finished.output);
        Err(TunnelFailure { reason, max_delay: MAX_DELAY_AFTER_REFUSAL })
    }

    async fn report(&mut self, outcome: Result<(), String>) {
        if self.reported.replace(outcome.clone()).as_ref() != Some(&outcome) {
            let failure = outcome.err();
            tracing::debug!(worker = ?self.worker, ?failure, "dialled");
            self.state.send_event(Event::Dialled { worker: self.worker, failure }).await;
        }
    }
}
