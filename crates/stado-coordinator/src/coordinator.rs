//! Starts a coordinator's parts, and stops them in order.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use stado_api::{ApiError, ErrorCode};
use stado_config::{Environment, Home, Profile};
use stado_core::registry::Registry;
use stado_engine::{Engine, Event};
use stado_store::{Objects, Store};
use stado_vault::JobSecrets;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::arms::Arms;
use crate::awake::keep_awake;
use crate::doors::Doors;
use crate::hub::{BootSettings, Hub, Input, Records};
use crate::runtime::Runtime;
use crate::settings::Settings;
use crate::{Result, content, http, identity, this_host};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    UntilStopped,
    /// Until it holds no job, no machine and no name in its grace period.
    UntilIdle,
    OneTick,
}

pub struct Coordinator {
    home: Home,
    lock: File,
    listener: UnixListener,
    hub: Arc<Hub>,
    settings: Settings,
    runtime: Runtime,
}

impl Coordinator {
    /// Takes over the home and its database. Clients can connect once this returns, and are
    /// answered once it [runs](Self::run).
    pub async fn start(home: Home, environment: Environment, registry: Registry) -> Result<Self> {
        let profile =
            Profile::load(&home, &environment, &registry).map_err(ApiError::misconfigured)?;
        prepare_home(&home)?;
        let lock = lock(&home).await?;
        let store = Store::open(&home.database()).await.map_err(ApiError::broken)?;
        let fresh = identity::fresh(profile.deployment_id.as_ref())?;
        let lease = store.take_lease(&fresh).await.map_err(ApiError::broken)?;
        let deployment = &lease.deployment;
        let (inputs, received) = mpsc::channel(4096);
        let (tunnelled, from_tunnels) = mpsc::channel(64);
        let credential_store = stado_vault::Store::selected(&profile, &home);
        let job_secrets = JobSecrets::new(credential_store.clone(), &profile, &home, &registry);
        let hub = Arc::new(Hub {
            records: Records {
                store: store.clone(),
                objects: Objects::in_folder(profile.storage.clone()),
                namespace: deployment.namespace.as_str().into(),
                activities: Default::default(),
            },
            secret: deployment.secret.clone(),
            home: home.clone(),
            boot: watch::Sender::new(BootSettings {
                route: Err("the coordinator is starting".to_owned()),
                agent: None,
                credential_store,
                job_secrets: Arc::new(job_secrets),
            }),
            tunnelled,
            inputs,
            // Random, so that a client that outlives a coordinator sees a change.
            revision: watch::Sender::new(u32::from_le_bytes(identity::random()?).into()),
            this_host_links: watch::Sender::new(0),
            links: TaskTracker::new(),
            uploads: TaskTracker::new(),
            stop: CancellationToken::new(),
            last_link: AtomicU64::new(0),
        });
        let doors = Doors::new(hub.clone(), deployment, from_tunnels)?;
        let mut settings =
            Settings::new(environment, registry, profile, deployment, hub.clone(), doors)?;
        let (policy, adapters) = settings.policy().await;
        let mut arms = Arms::default();
        arms.replace(adapters);
        tracing::info!(mark = deployment.mark, "coordinating {}", home.root().display());
        let engine = Engine::start(store, lease, policy, Timestamp::now())
            .await
            .map_err(ApiError::broken)?;

        // Whatever is there was left by a coordinator that no longer holds the lock.
        let _ = fs::remove_file(home.socket());
        let listener =
            UnixListener::bind(home.socket()).map_err(|error| no_socket(&home, error))?;
        let runtime = Runtime::new(engine, arms, hub.clone(), received);
        Ok(Self { home, lock, listener, hub, settings, runtime })
    }

    /// Running jobs and machines outlast it, and the next coordinator picks them up.
    pub async fn run(self, lifetime: Lifetime, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { home, lock, listener, hub, settings, mut runtime } = self;
        let wants_agent = settings.wants_agent();
        let awake = (lifetime == Lifetime::UntilIdle).then(|| {
            let reasons = [&settings.may_keep_awake, &runtime.holds_machines];
            AbortOnDropHandle::new(tokio::spawn(keep_awake(reasons.map(watch::Sender::subscribe))))
        });
        let settings = Arc::new(Mutex::new(settings));
        let server = http::serve(listener, http::for_owner(&hub, &settings, home.socket()));
        let helpers = [
            tokio::spawn(content::keep_expiring(hub.records.clone())),
            tokio::spawn(this_host::keep_agent(home.clone(), hub.clone(), wants_agent.clone())),
            tokio::spawn(tick(hub.clone(), settings.clone(), lifetime, wants_agent)),
        ]
        .map(AbortOnDropHandle::new);

        let stop = async {
            stop.await;
            hub.stop.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = runtime.run(lifetime) => result,
            never = stop => never,
        };

        hub.stop.cancel();
        drop((server, helpers, awake));
        let _ = fs::remove_file(home.socket());
        // The last orders are on their way to the agents.
        let tunnels = runtime.into_tunnels();
        hub.links.close();
        let _ = timeout(Duration::from_secs(2), hub.links.wait()).await;
        tunnels.close().await;
        let _ = settings.lock().await.doors.set_public(None).await;
        let _ = timeout(Duration::from_secs(2), hub.records.store.close()).await;
        tracing::info!("stopped");
        drop(lock);
        result
    }
}

/// Makes the home, unless no coordinator could listen in it.
pub fn prepare_home(home: &Home) -> Result<()> {
    SocketAddr::from_pathname(home.socket())
        .map_err(|_| no_socket(home, "the path is too long for a socket"))?;
    home.create().map_err(ApiError::misconfigured)
}

fn no_socket(home: &Home, cause: impl Display) -> ApiError {
    ApiError::misconfigured(format!(
        "cannot listen on {}: {cause}; set STADO_HOME to a short path on a local disk",
        home.socket().display()
    ))
}

async fn tick(
    hub: Arc<Hub>,
    settings: Arc<Mutex<Settings>>,
    lifetime: Lifetime,
    wants_agent: watch::Receiver<bool>,
) {
    if lifetime == Lifetime::OneTick {
        Settings::reload_with_credentials(&settings).await;
        if *wants_agent.borrow() {
            let mut links = hub.this_host_links.subscribe();
            let _ = timeout(Duration::from_secs(10), links.wait_for(|links| *links > 0)).await;
            let _ = timeout(Duration::from_secs(5), until_quiet(&hub)).await;
        }
        return hub.send(Input::Event(Event::Tick)).await;
    }
    let late_credential = settings.lock().await.credentials.changed.clone();
    loop {
        hub.send(Input::Event(Event::Tick)).await;
        let period = settings.lock().await.profile.coordinator.tick;
        let _ = timeout(period, late_credential.notified()).await;
        settings.lock().await.reload().await;
    }
}

/// Gives an agent that has just connected the time to deliver its logs and results.
async fn until_quiet(hub: &Hub) {
    let mut revisions = hub.revision.subscribe();
    while let Ok(Ok(())) = timeout(Duration::from_millis(300), revisions.changed()).await {}
}

/// Waits for a coordinator that is starting or stopping, and refuses if one is running.
async fn lock(home: &Home) -> Result<File> {
    let path = home.coordinator_lock();
    let cannot = |error| ApiError::broken(format!("cannot lock {}: {error}", path.display()));
    let mut file = File::options().create(true).append(true).open(&path).map_err(cannot)?;
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(cannot(error)),
            Err(TryLockError::WouldBlock) => {}
        }
        if UnixStream::connect(home.socket()).await.is_ok() || Instant::now() > deadline {
            let problem = format!(
                "a coordinator is already running for {}; stop it with `stado coordinator stop`",
                home.root().display()
            );
            return Err(ApiError::new(ErrorCode::Refused, problem));
        }
        sleep(Duration::from_millis(10)).await;
    }
    // For whoever must end one that hangs. A full disk is no reason not to start.
    let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
    Ok(file)
}
