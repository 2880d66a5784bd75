//! A command's way to the job API. In its own home, a command that changes or waits for jobs starts
//! a background coordinator if none runs, and one that only reads serves itself with the same
//! handlers. With `STADO_SERVER` it asks the coordinators there.

mod dashboard;
mod home;
mod servers;
mod upload;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stado_client::{Client, ClientError};
use stado_config::{Environment, Home, Profile};
use stado_model::QueueState;
use stado_protocol::{ApiError, Page};
use tokio::time::{Instant, sleep, sleep_until};

pub use self::dashboard::Dashboard;
use self::home::AtHome;
pub(crate) use self::home::open_log;
use self::servers::Servers;
pub use self::upload::Watcher;
use crate::{Result, identity};

/// How long a failover, or a restart of the database, is waited for.
const PATIENCE: Duration = Duration::from_mins(1);
const MOST_STARTS: u32 = 3;

pub struct Session {
    way: Way,
    /// The coordinator that last answered, if it is not the first to try.
    acting: Mutex<Option<Client>>,
    /// Until something has, silence means a wrong address and is not waited out.
    has_been_answered: AtomicBool,
}

enum Way {
    Home(Box<AtHome>),
    Servers(Servers),
}

/// Paces a loop that looks at the jobs each time they change.
#[derive(Default)]
pub struct Changes {
    seen: Option<(u64, Instant)>,
}

type Answer<T> = Result<T, ClientError>;

impl Session {
    /// A running coordinator can be reached also if the profile does not load.
    pub fn new(home: &Home, profile: Result<&Profile, impl ToString>) -> Result<Self> {
        let profile = profile.cloned().map_err(ApiError::misconfigured);
        Ok(Self::by(Way::Home(Box::new(AtHome::new(home, profile)?))))
    }

    /// None unless `STADO_SERVER` is set.
    pub fn remote(environment: &Environment) -> Result<Option<Self>> {
        Ok(Servers::of(environment)?.map(|servers| Self::by(Way::Servers(servers))))
    }

    fn by(way: Way) -> Self {
        Self { way, acting: Mutex::default(), has_been_answered: AtomicBool::new(false) }
    }

    /// A new key for a submit, or secret for a token.
    pub fn random_key() -> Result<String> {
        identity::random_hex()
    }

    /// Whether one runs for this home, acting or not.
    pub async fn has_coordinator(&self) -> bool {
        matches!(&self.way, Way::Home(home) if home.has_coordinator().await)
    }

    /// Whether any coordinator looks after the jobs and machines.
    pub async fn is_attended(&self) -> bool {
        let Way::Home(home) = &self.way else { return true };
        home.has_coordinator().await || home.is_attended_from_elsewhere().await
    }

    /// Makes a call that only reads. This never starts a coordinator, and creates nothing.
    pub async fn read<T>(&self, call: impl AsyncFn(&Client) -> Answer<T>) -> Result<T> {
        let mut retries = Retries::default();
        loop {
            let mut answer = self.ask(&call).await;
            if let (Way::Home(home), true) = (&self.way, is_unanswered(&answer)) {
                answer = home.read_alone(&call).await;
                self.has_been_answered.fetch_or(answer.is_ok(), Ordering::Relaxed);
            }
            if !(is_unanswered(&answer) && self.is_worth_waiting() && retries.pause().await) {
                return answer.map_err(|error| self.explain(error));
            }
        }
    }

    /// Makes a call that needs a coordinator, again with a new one if that one goes away.
    pub async fn write<T>(&self, call: impl AsyncFn(&Client) -> Answer<T>) -> Result<T> {
        let (mut retries, mut starts) = (Retries::default(), 0);
        loop {
            let answer = self.ask(&call).await;
            let goes_on = is_unanswered(&answer)
                && match &self.way {
                    Way::Home(home) if !home.has_coordinator().await => {
                        starts += 1;
                        starts <= MOST_STARTS && home.start_coordinator().await.map(|()| true)?
                    }
                    Way::Home(_) => retries.pause().await,
                    Way::Servers(_) => self.is_worth_waiting() && retries.pause().await,
                };
            if !goes_on {
                return answer.map_err(|error| self.explain(error));
            }
        }
    }

    /// As [`write`](Self::write), for a question. It refuses to start a coordinator that would
    /// begin to run queued jobs, and to rent for them.
    pub async fn consult<T>(&self, call: impl AsyncFn(&Client) -> Answer<T>) -> Result<T> {
        if !self.is_attended().await {
            let status = self.read(async |api| api.progress(None, Page::default()).await).await?;
            if status.counts.queued > 0 && status.queue == QueueState::Open {
                return Err(ApiError::refused(
                    "prices come from a coordinator, and starting one would also start the queued \
                     jobs that `stado status` lists; run `stado coordinator` to let them go on, or \
                     `stado cancel` them, and ask again",
                ));
            }
        }
        self.write(call).await
    }

    /// Returns once something may have changed, which on the first call is at once.
    pub async fn next_change(&self, changes: &mut Changes) -> Result<()> {
        // Watching must not slow a sweep that changes a thousand times a second.
        if let Some((_, at)) = changes.seen {
            let is_near = self.acting().is_none();
            let shortest = Duration::from_millis(if is_near { 20 } else { 200 });
            sleep_until(at + (at.elapsed() * 10).clamp(shortest, Duration::from_millis(200))).await;
        }
        let seen = changes.seen.map(|(revision, _)| revision);
        let revision = self.write(async |client| client.next_revision(seen).await).await?;
        changes.seen = Some((revision, Instant::now()));
        Ok(())
    }

    /// Returns, once it has gone, whether a coordinator was running for this home.
    pub async fn stop_coordinator(&self) -> Result<bool> {
        if let Way::Home(home) = &self.way { home.stop_coordinator().await } else { Ok(false) }
    }

    /// Tries each coordinator once, and goes where a standby points.
    async fn ask<T>(&self, call: &impl AsyncFn(&Client) -> Answer<T>) -> Answer<T> {
        let known = match &self.way {
            Way::Home(home) => std::slice::from_ref(&home.client),
            Way::Servers(servers) => &servers.clients,
        };
        let (last, mut trouble) = (self.acting().clone(), ClientError::Unreachable);
        for (index, client) in last.iter().chain(known).enumerate() {
            let mut answer = call(client).await;
            let is_socket =
                matches!(self.way, Way::Home(_)) && index == usize::from(last.is_some());
            let mut asked = (!is_socket).then(|| client.clone());
            self.has_been_answered
                .fetch_or(!matches!(answer, Err(ClientError::Unreachable)), Ordering::Relaxed);
            if let Err(ClientError::Moved { address, token }) = answer {
                let other = Client::over_tls(&address, token).map_err(ClientError::Api)?;
                answer = call(&other).await;
                asked = Some(other);
            }
            match answer {
                Err(ClientError::Unreachable) => {}
                Err(error @ (ClientError::Unavailable(_) | ClientError::Moved { .. })) => {
                    trouble = error
                }
                answer => {
                    *self.acting() = asked;
                    return answer;
                }
            }
        }
        *self.acting() = None;
        Err(trouble)
    }

    fn is_worth_waiting(&self) -> bool {
        self.has_been_answered.load(Ordering::Relaxed)
    }

    fn acting(&self) -> MutexGuard<'_, Option<Client>> {
        self.acting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn explain(&self, error: ClientError) -> ApiError {
        match (error, &self.way) {
            (ClientError::Api(error) | ClientError::Unavailable(error), _) => error,
            (_, Way::Home(home)) => home.silence(),
            (_, Way::Servers(servers)) => servers.silence(),
        }
    }
}

fn is_unanswered<T>(answer: &Answer<T>) -> bool {
    !matches!(answer, Ok(_) | Err(ClientError::Api(_)))
}

#[derive(Default)]
struct Retries {
    since: Option<Instant>,
}

impl Retries {
    /// False once patience has run out.
    async fn pause(&mut self) -> bool {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        sleep((waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(500))).await;
        waited < PATIENCE
    }
}
