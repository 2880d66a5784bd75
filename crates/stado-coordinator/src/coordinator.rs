//! A coordinator's life: it takes its home, acts or stands by in turns, and stops.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use stado_config::{Environment, Home, Profile, ProfileSource};
use stado_core::registry::Registry;
use stado_protocol::ApiError;
use stado_store::{Deployment, Store};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::doors::Doors;
use crate::standby::{Candidate, Office};
use crate::tenure::Tenure;
use crate::term::{Ending, Term};
use crate::{Result, http, identity, stores};

const CONNECTIONS: u32 = 8;
/// One is used. Those that fall silent hold their place until TCP gives up.
const LEASE_CONNECTIONS: u32 = 4;
/// How long a background coordinator stands by. A command that still needs one starts another.
const BACKGROUND_STANDBY: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    UntilStopped,
    /// Until it holds no job, no machine and no name in its grace period.
    UntilIdle,
    OneTick,
}

pub struct Coordinator {
    premises: Premises,
    profile: Profile,
    lock: File,
    /// None on SQLite.
    candidate: Option<Candidate>,
    /// None while it stands by.
    term: Option<Term>,
}

/// What lasts from one term to the next.
pub(crate) struct Premises {
    pub home: Home,
    pub environment: Environment,
    pub registry: Registry,
    pub store: Store,
    pub deployment: Deployment,
    pub doors: Arc<Doors>,
    pub exit: CancellationToken,
}

impl Coordinator {
    /// Takes over the home, and its database unless another coordinator acts on that. Clients can
    /// connect once this returns, and are answered once it [runs](Self::run). With `force` it takes
    /// over work that it lacks the object store or a credential for.
    pub async fn start(
        home: Home,
        environment: Environment,
        registry: Registry,
        force: bool,
    ) -> Result<Self> {
        let source = ProfileSource { home: &home, environment: &environment, registry: &registry };
        let profile = source.load_or_restore().map_err(ApiError::misconfigured)?;
        prepare_home(&home)?;
        let lock = lock(&home).await?;
        let (store, candidate, office) =
            stand_for_office(&home, &profile, &registry, force).await?;
        let deployment = store.deployment().await.map_err(stores::failure)?;
        let deployment = deployment.ok_or_else(|| ApiError::broken("the database was emptied"))?;
        let doors = Arc::new(Doors::new(&deployment, home.socket())?);
        let exit = CancellationToken::new();
        let premises = Premises { home, environment, registry, store, deployment, doors, exit };
        let term = match office {
            Some(office) => Some(Term::begin(&premises, profile.clone(), office).await?),
            None => {
                let listening = premises.doors.listen(profile.coordinator.listen).await;
                listening.map(|()| None).map_err(ApiError::misconfigured)?
            }
        };
        premises.doors.open_socket().map_err(|error| no_socket(&premises.home, error))?;
        Ok(Self { premises, profile, lock, candidate, term })
    }

    /// Running jobs and machines outlast it, and the next coordinator picks them up.
    pub async fn run(mut self, lifetime: Lifetime, stop: impl Future<Output = ()>) -> Result<()> {
        let exit = self.premises.exit.clone();
        let stop = async {
            stop.await;
            exit.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = self.take_turns(lifetime) => result,
            never = stop => never,
        };
        self.premises.doors.close().await;
        let _ = timeout(Duration::from_secs(2), self.premises.store.close()).await;
        tracing::info!("stopped");
        drop(self.lock);
        result
    }

    async fn take_turns(&mut self, lifetime: Lifetime) -> Result<()> {
        let (premises, mut has_acted) = (&self.premises, false);
        loop {
            if let Some(term) = self.term.take() {
                match term.run(premises, lifetime).await {
                    Ending::Stopped(result) => return result,
                    Ending::Deposed(profile) => (self.profile, has_acted) = (*profile, true),
                }
            }
            let (Some(candidate), false) = (&mut self.candidate, lifetime == Lifetime::OneTick)
            else {
                let problem = "another coordinator acts on this database";
                return Err(ApiError::refused(problem));
            };
            let acting = watch::Sender::new(None);
            premises.doors.lead_to(http::standing_by(premises, &self.profile, acting.subscribe())?);
            // One that has lost its database may be all that its machines have.
            let is_needless = async {
                if lifetime != Lifetime::UntilIdle {
                    std::future::pending::<()>().await;
                }
                loop {
                    sleep(BACKGROUND_STANDBY).await;
                    if !has_acted || acting.borrow().is_some() {
                        break;
                    }
                }
            };
            let office = tokio::select! {
                office = candidate.wait(premises, &acting) => office,
                () = is_needless => return Ok(()),
                () = premises.exit.cancelled() => return Ok(()),
            };
            premises.doors.lead_to(http::nowhere());
            match Term::begin(premises, self.profile.clone(), office).await {
                Ok(term) => self.term = Some(term),
                Err(error) if error.retryable => tracing::warn!("cannot take over: {error}"),
                Err(error) => return Err(error),
            }
        }
    }
}

async fn stand_for_office(
    home: &Home,
    profile: &Profile,
    registry: &Registry,
    force: bool,
) -> Result<(Store, Option<Candidate>, Option<Office>)> {
    let Some(url) = &profile.database else {
        let store = Store::open(&home.database()).await.map_err(stores::failure)?;
        let fresh = identity::fresh(profile.deployment_id.as_ref())?;
        let lease = store.take_lease(&fresh).await.map_err(stores::failure)?;
        let (tenure, holder) = (Tenure::default(), Default::default());
        return Ok((store, None, Some(Office { lease, tenure, holder, renewer: None })));
    };
    stores::refuse_to_leave_machines_behind(home).await?;
    let open = async |connections| {
        Store::open_server(url.expose(), url, connections).await.map_err(stores::failure)
    };
    let (store, mut candidate) =
        (open(CONNECTIONS).await?, Candidate::new(open(LEASE_CONNECTIONS).await?, home, profile)?);
    let office = candidate.begin(profile, registry, force).await?;
    Ok((store, Some(candidate), office))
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
            return Err(ApiError::refused(problem));
        }
        sleep(Duration::from_millis(10)).await;
    }
    // For whoever must end one that hangs. A full disk is no reason not to start.
    let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
    Ok(file)
}
