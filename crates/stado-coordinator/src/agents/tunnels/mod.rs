//! Keeps open the SSH tunnels that the engine requests. A tunnel carries the same pinned TLS as the
//! direct route, and a job does not notice when it drops.

mod data;
mod error;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use stado_core::gpu_cloud::{Reach, SshAddress};
use stado_engine::{Event, Tunnel, secrets, startup};
use stado_model::{Enrolment, WorkerId};
use stado_tunnel::{Connection, Key, Login, SshError, Trust};
use stado_vault::{HOST_FIELDS, host_role};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::data::Destination;
use self::error::TunnelError;
use crate::providers::{Adapter, Arms};
use crate::state::AppState;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
/// A machine is billed while it boots, so it is dialled more often.
const MAX_BOOT_RETRY_DELAY: Duration = Duration::from_millis(750);
const MAX_BOOT_TIME: Duration = Duration::from_mins(30);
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
    /// What was last reported to the engine.
    reported: Option<Status>,
}

#[derive(PartialEq)]
enum Status {
    Up,
    Down { reason: String },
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
            self.report(Some(&failure)).await;
            sleep(delay).await;
            let is_booting =
                self.worker.machine().is_some() && down_since.elapsed() < MAX_BOOT_TIME;
            let max_delay =
                if is_booting { MAX_BOOT_RETRY_DELAY } else { failure.max_retry_delay() };
            delay = (delay * 2).min(max_delay);
        }
    }

    /// Opens the tunnel, and forwards its connections until it drops.
    async fn forward(&mut self, up_since: &mut Option<Instant>) -> Result<Infallible, TunnelError> {
        let destination = self.destination().await?;
        let connection = destination.open().await.map_err(|cause| self.login_error(cause))?;
        let port = connection.listen(Enrolment::TUNNEL_PORTS).await?;
        self.start_agent(&connection).await?;
        self.report(None).await;
        *up_since = Some(Instant::now());
        let carries_files = connection.has_carried(data::MIN_TRAFFIC_BYTES);
        let forward_data = async {
            carries_files.await;
            data::forward(&destination, port, &self.state.tunnel_connections).await
        };
        tokio::select! {
            failed = self.accept(connection) => failed,
            failed = forward_data => failed,
        }
    }

    async fn accept(&self, mut connection: Connection) -> Result<Infallible, TunnelError> {
        // The script starts no agent while the host's previous one is exiting, so it is repeated.
        let mut wait = self.worker.machine().is_none().then_some(FIRST_CONNECTION_TIMEOUT);
        loop {
            match timeout(wait.unwrap_or(Duration::MAX), connection.accept()).await {
                Ok(None) => return Err(TunnelError::Cut),
                Ok(Some(pipe)) => {
                    wait = None;
                    let pipes = &self.state.tunnel_connections;
                    pipes.send(pipe).await.map_err(|_| TunnelError::Stopping)?;
                }
                Err(_) => {
                    wait = wait.map(|waited| waited * 2);
                    self.start_agent(&connection).await?;
                }
            }
        }
    }

    async fn destination(&mut self) -> Result<Destination, TunnelError> {
        let machine = match &self.tunnel {
            Tunnel::Machine { machine, .. } => machine,
            Tunnel::Host { name, address } => return self.host_destination(name, address).await,
        };
        let id = self.worker.machine().ok_or(TunnelError::NotRented)?;
        let adapter = self.adapter.as_ref().ok_or(TunnelError::NoAdapter)?;
        let reach = match &mut self.reach {
            Some(reach) => reach,
            none => none.insert(adapter.provider.cloud.reach(machine).await?),
        };
        let key = Key::from_seed(&secrets::ssh_seed(&self.state.deployment.secret, id));
        let address = reach.address().clone();
        Ok(Destination { address, login: Login::NewKey(key), trust: Trust::Anyone })
    }

    async fn host_destination(
        &self,
        name: &str,
        address: &SshAddress,
    ) -> Result<Destination, TunnelError> {
        let store = self.state.agent_settings.borrow().credential_store.clone();
        let keys = store.read_item(&host_role(name), &HOST_FIELDS).await?;
        let [key, host_key] = HOST_FIELDS.map(|field| keys.expose(field));
        let missing = |_| TunnelError::MissingKeys { item: format!("{keys:?}") };
        Ok(Destination {
            address: address.clone(),
            login: Login::Key(key.parse().map_err(missing)?),
            trust: Trust::Only(vec![host_key.parse().map_err(missing)?]),
        })
    }

    /// Adds what a host's owner can do about it.
    fn login_error(&self, cause: SshError) -> TunnelError {
        let Tunnel::Host { name, .. } = &self.tunnel else { return cause.into() };
        let host = name.to_string();
        match cause {
            SshError::UnknownHostKey(_) => TunnelError::HostKeyChanged { host, cause },
            SshError::LoginRefused(_) => TunnelError::HostRefusedLogin { host, cause },
            _ => cause.into(),
        }
    }

    /// Starts a registered host's agent. This is done on each connection, which also restarts the
    /// agent after a reboot. A rented machine starts its own.
    async fn start_agent(&self, connection: &Connection) -> Result<(), TunnelError> {
        let Tunnel::Host { name, .. } = &self.tunnel else { return Ok(()) };
        let route = self.state.agent_settings.borrow().route.clone()?;
        let token = secrets::token(&self.state.deployment.secret, self.worker);
        let finished = connection.run_script(&startup::host_script(name, &token, &route)).await?;
        if finished.succeeded {
            return Ok(());
        }
        Err(TunnelError::AgentNotStarted { output: finished.output })
    }

    async fn report(&mut self, error: Option<&TunnelError>) {
        let failure = error.map(TunnelError::to_string);
        let status = Some(failure.clone().map_or(Status::Up, |reason| Status::Down { reason }));
        if self.reported != status {
            self.reported = status;
            tracing::debug!(worker = ?self.worker, ?failure, "dialled");
            self.state.send_event(Event::Dialled { worker: self.worker, failure }).await;
        }
    }
}
