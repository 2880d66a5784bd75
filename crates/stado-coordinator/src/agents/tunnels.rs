//! Keeps open the tunnels that the engine asks for. A tunnel is only a pipe: what passes through
//! it is the same pinned TLS as on the direct route, and a job never notices that it fell.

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

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A machine that boots or reboots is billed while it waits for us, so it is dialled more often.
const BOOT_PAUSE: Duration = Duration::from_millis(750);
const MAX_BOOT_TIME: Duration = Duration::from_mins(30);
/// Servers ban an address that fails to log in too often.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// A tunnel that was up for so long is dialled again at once.
const STEADY: Duration = Duration::from_secs(1);
/// For a dismissal to get through before its tunnel closes.
const LAST_WORDS: Duration = Duration::from_secs(2);
const FIRST_CALL: Duration = Duration::from_secs(3);

pub(crate) struct Tunnels {
    state: Arc<AppState>,
    open: HashMap<WorkerId, AbortOnDropHandle<()>>,
}

impl Tunnels {
    pub fn new(state: Arc<AppState>) -> Self {
        Self { state, open: HashMap::new() }
    }

    /// Closes them all, after a moment for what was last written.
    pub async fn close(self) {
        if !self.open.is_empty() {
            sleep(FIRST_PAUSE).await;
        }
    }

    pub fn set(&mut self, worker: WorkerId, tunnel: Option<Tunnel>, arms: &Arms) {
        if let Some(earlier) = self.open.remove(&worker) {
            tokio::spawn(timeout(LAST_WORDS, earlier));
        }
        let far_end = match tunnel {
            None => return,
            Some(Tunnel::Host { name, address }) => FarEnd::Host { name, address },
            Some(Tunnel::Machine { provider, machine }) => {
                FarEnd::Machine { adapter: arms.adapter(&provider), machine, reach: None }
            }
        };
        let keeper =
            Keeper { state: self.state.clone(), worker, far_end, told: None, up_since: None };
        self.open.insert(worker, AbortOnDropHandle::new(self.state.workers.spawn(keeper.run())));
    }
}

enum FarEnd {
    Machine { adapter: Option<Arc<Adapter>>, machine: Box<Machine>, reach: Option<Reach> },
    Host { name: String, address: SshAddress },
}

struct Keeper {
    state: Arc<AppState>,
    worker: WorkerId,
    far_end: FarEnd,
    /// What the engine last heard of it.
    told: Option<Option<String>>,
    up_since: Option<Instant>,
}

struct Fall {
    reason: String,
    longest_pause: Duration,
}

impl<T: ToString> From<T> for Fall {
    fn from(reason: T) -> Self {
        Self { reason: reason.to_string(), longest_pause: LONGEST_PAUSE }
    }
}

impl Keeper {
    async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        let mut down_since = Instant::now();
        loop {
            let Err(fall) = self.carry().await;
            if self.up_since.take().is_some_and(|since| since.elapsed() >= STEADY) {
                pause = FIRST_PAUSE;
                down_since = Instant::now();
                // Not worth a word unless the next dial fails too.
                continue;
            }
            self.tell(Some(fall.reason)).await;
            sleep(pause).await;
            let is_booting =
                self.worker.machine().is_some() && down_since.elapsed() < MAX_BOOT_TIME;
            pause = (pause * 2).min(if is_booting { BOOT_PAUSE } else { fall.longest_pause });
        }
    }

    /// Opens the tunnel and hands on its connections until it falls.
    async fn carry(&mut self) -> Result<Infallible, Fall> {
        let mut connection = self.connect().await?;
        connection.listen(TUNNEL_PORTS).await?;
        self.start_agent(&connection).await?;
        self.tell(None).await;
        self.up_since = Some(Instant::now());
        // A host's agent that was on its way out has made the script think that one runs.
        let mut patience = Some(FIRST_CALL).filter(|_| matches!(self.far_end, FarEnd::Host { .. }));
        loop {
            match timeout(patience.unwrap_or(Duration::MAX), connection.accept()).await {
                Ok(None) => return Err("its SSH connection was cut".into()),
                Ok(Some(pipe)) => {
                    patience = None;
                    self.state.tunnel_connections.send(pipe).await?;
                }
                Err(_) => {
                    patience = patience.map(|waited| waited * 2);
                    self.start_agent(&connection).await?;
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<Connection, Fall> {
        match &mut self.far_end {
            FarEnd::Machine { adapter, machine, reach } => {
                let id = self.worker.machine().ok_or("it is no rented machine")?;
                let adapter = adapter.as_ref().ok_or("its provider cannot be called")?;
                let reach = match reach {
                    Some(reach) => reach,
                    None => reach.insert(adapter.provider.cloud.reach(machine).await?),
                };
                let key = Key::from_seed(&secrets::ssh_seed(&self.state.deployment.secret, id));
                Ok(Connection::open(reach.address(), &Login::NewKey(key), Trust::Anyone).await?)
            }
            FarEnd::Host { name, address } => {
                let store = self.state.agent_settings.borrow().credential_store.clone();
                let keys = store.read_item(&host_role(name), &HOST_FIELDS).await?;
                let [key, host_key] = HOST_FIELDS.map(|field| keys.expose(field));
                let lost = |_| {
                    format!("{keys:?} lacks its keys; add the host again with `stado fleet add`")
                };
                let (key, host_key) = (key.parse().map_err(lost)?, host_key.parse().map_err(lost)?);
                let opened =
                    Connection::open(address, &Login::Key(key), Trust::Only(vec![host_key])).await;
                opened.map_err(|error| match error {
                    SshError::UnknownHostKey(_) => Fall {
                        reason: format!(
                            "{error}; if the host was reinstalled, check that fingerprint on it and \
                             give it to `stado fleet add {name} USER@HOST --host-key FINGERPRINT`"
                        ),
                        longest_pause: PAUSE_AFTER_REFUSAL,
                    },
                    SshError::LoginRefused(_) => Fall {
                        reason: format!("{error}; see `stado fleet key check {name}`"),
                        longest_pause: PAUSE_AFTER_REFUSAL,
                    },
                    other => other.into(),
                })
            }
        }
    }

    /// A rented machine starts its own. A host's is started on each connection, which also brings
    /// it back after a reboot.
    async fn start_agent(&self, connection: &Connection) -> Result<(), Fall> {
        let FarEnd::Host { name, .. } = &self.far_end else { return Ok(()) };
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
        Err(Fall { reason, longest_pause: PAUSE_AFTER_REFUSAL })
    }

    async fn tell(&mut self, failure: Option<String>) {
        if self.told.as_ref() != Some(&failure) {
            tracing::debug!(worker = ?self.worker, ?failure, "dialled");
            self.told = Some(failure.clone());
            self.state.send(Input::Event(Event::Dialled { worker: self.worker, failure })).await;
        }
    }
}
