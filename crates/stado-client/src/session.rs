//! Chooses who answers a command's request, and retries across restarts and failovers.
//!
//! With `STADO_SERVER`, every request goes to the coordinators there. Otherwise it goes to this
//! home's coordinator, or to the same handlers in this process if it needs no engine.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use stado_config::{Environment, Home};
use stado_model::QueueState;
use stado_protocol::{ApiError, CoordinatorRole, Page};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Result;
use crate::local::LocalDeployment;
use crate::remote::RemoteDeployment;
use crate::transport::{CallResult, Client, ClientError};

/// How long a failover, or a restart of the database, is waited for.
const RETRY_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_COORDINATOR_STARTS: u32 = 3;
const MIN_LOCAL_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Session {
    deployment: Deployment,
    /// The coordinator that last answered over the network. It is tried first.
    leader: Mutex<Option<Client>>,
    /// Until something has answered, silence means a wrong address and is not retried.
    has_been_answered: AtomicBool,
}

enum Deployment {
    Local(Box<LocalDeployment>),
    Remote(RemoteDeployment),
}

/// The state of a loop that calls [`Session::next_change`].
#[derive(Default)]
pub struct ChangeWatcher {
    /// The last revision, and when it was seen.
    seen: Option<(u64, Instant)>,
}

impl Session {
    /// `api` serves the routes that need no engine.
    pub fn local(home: &Home, profile_error: Option<ApiError>, api: Router) -> Result<Self> {
        Ok(Self::new(Deployment::Local(LocalDeployment::new(home, profile_error, api)?.into())))
    }

    /// None unless `STADO_SERVER` is set.
    pub fn remote(environment: &Environment) -> Result<Option<Self>> {
        let remote = RemoteDeployment::from_environment(environment)?;
        Ok(remote.map(|remote| Self::new(Deployment::Remote(remote))))
    }

    fn new(deployment: Deployment) -> Self {
        Self { deployment, leader: Mutex::default(), has_been_answered: AtomicBool::new(false) }
    }

    /// Whether a coordinator runs for this home, as leader or standby.
    pub async fn has_coordinator(&self) -> bool {
        matches!(&self.deployment, Deployment::Local(local) if local.has_coordinator().await)
    }

    /// Whether any coordinator, on any host, manages the jobs and machines.
    pub async fn has_leader(&self) -> bool {
        let Deployment::Local(local) = &self.deployment else { return true };
        local.has_coordinator().await
            || local.in_process.health().await.is_ok_and(|it| it.role == CoordinatorRole::Leader)
    }

    /// Makes a call that only reads. This never starts a coordinator, and creates nothing.
    pub async fn read<T>(&self, call: impl AsyncFn(&Client) -> CallResult<T>) -> Result<T> {
        let mut retry = Retry::default();
        loop {
            let mut result = self.try_coordinators(&call).await;
            if let Deployment::Local(local) = &self.deployment
                && is_unanswered(&result)
            {
                result = call(&local.in_process).await;
                self.has_been_answered.fetch_or(result.is_ok(), Ordering::Relaxed);
            }
            if !(is_unanswered(&result) && self.has_been_answered() && retry.wait().await) {
                return result.map_err(|error| self.explain(error));
            }
        }
    }

    /// Makes an operator's call. On this host it is served in this process even while a
    /// coordinator runs, so it obeys this command's own fence and works when the coordinator hangs.
    pub async fn operate<T>(&self, call: impl AsyncFn(&Client) -> CallResult<T>) -> Result<T> {
        match &self.deployment {
            Deployment::Local(local) => {
                call(&local.in_process).await.map_err(|error| self.explain(error))
            }
            Deployment::Remote(_) => self.read(call).await,
        }
    }

    /// Makes a call that needs the engine. It starts a background coordinator if none runs.
    pub async fn write<T>(&self, call: impl AsyncFn(&Client) -> CallResult<T>) -> Result<T> {
        let mut retry = Retry::default();
        let mut starts = 0;
        loop {
            let result = self.try_coordinators(&call).await;
            let tries_again = is_unanswered(&result)
                && match &self.deployment {
                    Deployment::Local(local) if !local.has_coordinator().await => {
                        starts += 1;
                        if starts <= MAX_COORDINATOR_STARTS {
                            local.start_coordinator().await?;
                        }
                        starts <= MAX_COORDINATOR_STARTS
                    }
                    Deployment::Local(_) => retry.wait().await,
                    Deployment::Remote(_) => self.has_been_answered() && retry.wait().await,
                };
            if !tries_again {
                return result.map_err(|error| self.explain(error));
            }
        }
    }

    /// Like [`write`](Self::write), for a question such as a price. It refuses to start a
    /// coordinator that would begin to rent machines for queued jobs.
    pub async fn query<T>(&self, call: impl AsyncFn(&Client) -> CallResult<T>) -> Result<T> {
        if !self.has_leader().await {
            let status = self.read(async |api| api.progress(None, Page::default()).await).await?;
            if status.counts.queued > 0 && status.queue == QueueState::Open {
                return Err(ApiError::refused(
                    "prices come from a coordinator, and starting one would also start the queued \
                     jobs that `stado status` lists; run `stado coordinator` to let them continue, \
                     or `stado cancel` them, and ask again",
                ));
            }
        }
        self.write(call).await
    }

    /// Returns once something may have changed. The first call returns at once.
    pub async fn next_change(&self, watcher: &mut ChangeWatcher) -> Result<()> {
        // Watching must not slow a sweep that changes a thousand times a second.
        if let Some((_, at)) = watcher.seen {
            let is_local = self.leader.lock().is_none();
            let min = if is_local { MIN_LOCAL_POLL_INTERVAL } else { MAX_POLL_INTERVAL };
            sleep_until(at + (at.elapsed() * 10).clamp(min, MAX_POLL_INTERVAL)).await;
        }
        let seen = watcher.seen.map(|(revision, _)| revision);
        let revision = self.write(async |api| api.next_revision(seen).await).await?;
        watcher.seen = Some((revision, Instant::now()));
        Ok(())
    }

    /// Waits until this home's coordinator has stopped, and returns whether one was running.
    pub async fn stop_coordinator(&self) -> Result<bool> {
        match &self.deployment {
            Deployment::Local(local) => local.stop_coordinator().await,
            Deployment::Remote(_) => Ok(false),
        }
    }

    /// Tries each coordinator once, and follows a standby's redirect.
    async fn try_coordinators<T>(
        &self,
        call: &impl AsyncFn(&Client) -> CallResult<T>,
    ) -> CallResult<T> {
        let known = match &self.deployment {
            Deployment::Local(local) => std::slice::from_ref(&local.socket),
            Deployment::Remote(remote) => &remote.clients,
        };
        let last_leader = self.leader.lock().clone();
        let mut failure = ClientError::Unreachable;
        for client in last_leader.iter().chain(known) {
            let mut client = client.clone();
            let mut result = call(&client).await;
            let has_answered = !matches!(result, Err(ClientError::Unreachable));
            self.has_been_answered.fetch_or(has_answered, Ordering::Relaxed);
            if let Err(ClientError::Moved { address, token }) = result {
                client = Client::over_tls(&address, token).map_err(ClientError::Api)?;
                result = call(&client).await;
            }
            match result {
                Err(ClientError::Unreachable) => {}
                Err(error @ (ClientError::Unavailable(_) | ClientError::Moved { .. })) => {
                    failure = error;
                }
                result => {
                    *self.leader.lock() = Some(client).filter(Client::is_remote);
                    return result;
                }
            }
        }
        *self.leader.lock() = None;
        Err(failure)
    }

    fn has_been_answered(&self) -> bool {
        self.has_been_answered.load(Ordering::Relaxed)
    }

    fn explain(&self, error: ClientError) -> ApiError {
        match (error, &self.deployment) {
            (ClientError::Api(error) | ClientError::Unavailable(error), _) => error,
            (_, Deployment::Local(local)) => local.unreachable_error(),
            (_, Deployment::Remote(remote)) => remote.unreachable_error(),
        }
    }
}

fn is_unanswered<T>(result: &CallResult<T>) -> bool {
    !matches!(result, Ok(_) | Err(ClientError::Api(_)))
}

/// The delays between tries, and the deadline that the first failure starts.
#[derive(Default)]
struct Retry(Option<(backon::ExponentialBackoff, Instant)>);

impl Retry {
    /// Sleeps before the next try, and returns false once the deadline has passed.
    async fn wait(&mut self) -> bool {
        let (delays, deadline) = self.0.get_or_insert_with(|| {
            let delays = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(5))
                .with_max_delay(Duration::from_millis(300))
                .with_factor(1.3)
                .with_jitter()
                .without_max_times();
            (delays.build(), Instant::now() + RETRY_TIMEOUT)
        });
        let has_time = Instant::now() < *deadline;
        sleep(delays.next().unwrap_or_default()).await;
        has_time
    }
}
