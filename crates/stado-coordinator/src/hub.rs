//! What the handlers, the links and the engine's task share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use stado_config::agent_build::AgentBuild;
use stado_config::{Home, Profile};
use stado_engine::startup::Route;
use stado_engine::{Caller, Event, LinkId, Order, Policy, Rejection, Reply, Request};
use stado_model::{AgentInfo, Budgets};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::{Deployment, Holder, Objects, Standby, Store};
use stado_tunnel::Pipe;
use stado_vault::JobSecrets;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Result;
use crate::activities::Activities;
use crate::arms::Adapters;

/// All that a read needs, with or without a coordinator.
#[derive(Clone)]
pub(crate) struct Records {
    pub store: Store,
    pub objects: Objects,
    pub namespace: Arc<str>,
    /// Empty where no coordinator runs.
    pub activities: Activities,
    pub budgets: watch::Sender<Budgets>,
    /// Why the last commit failed, until one succeeds.
    pub stalled: watch::Sender<Option<String>>,
}

impl Records {
    /// There is no `deployment` until a coordinator has run.
    pub fn new(
        store: Store,
        objects: Objects,
        deployment: Option<&Deployment>,
        profile: &Profile,
    ) -> Self {
        let namespace = deployment.map_or("", |deployment| &deployment.namespace).into();
        let budgets = watch::Sender::new(profile.budgets);
        Self {
            store,
            objects,
            namespace,
            activities: Activities::default(),
            stalled: Default::default(),
            budgets,
        }
    }
}

pub(crate) struct Hub {
    pub records: Records,
    pub deployment: Deployment,
    pub home: Home,
    pub boot: watch::Sender<BootSettings>,
    pub agent_package: Arc<crate::agent_package::PackageCache>,
    /// The last that loaded.
    pub profile: watch::Sender<Arc<Profile>>,
    /// What the lease says of this coordinator.
    pub holder: watch::Sender<Holder>,
    /// Of the token of a standby's owner. It is never set on SQLite.
    pub owners_digest: OnceLock<String>,
    pub standbys: watch::Sender<Vec<Standby>>,
    /// Where tunnels hand on the connections that they bring.
    pub tunnelled: mpsc::Sender<Box<dyn Pipe>>,
    pub inputs: mpsc::Sender<Input>,
    /// Rises with each commit and each piece of a log.
    pub revision: watch::Sender<u64>,
    pub this_host_links: watch::Sender<HostLinks>,
    pub links: TaskTracker,
    /// A submit is about to follow each of these, so the coordinator is not idle.
    pub uploads: TaskTracker,
    /// Of this term.
    pub stop: CancellationToken,
    /// Of the coordinator.
    pub exit: CancellationToken,
    pub last_link: AtomicU64,
}

/// The links of the agents of coordinators' hosts.
#[derive(Default)]
pub(crate) struct HostLinks {
    pub own: u32,
    pub visitors: u32,
    /// Whether the agent of an earlier coordinator's host may be on its way, with jobs.
    pub awaits_visitor: bool,
}

impl HostLinks {
    pub fn any(&self) -> bool {
        self.own + self.visitors > 0
    }
}

/// What starting an agent or a job takes from the latest profile.
pub(crate) struct BootSettings {
    pub route: Result<Route, String>,
    pub agent: Option<AgentBuild>,
    pub credential_store: stado_vault::Store,
    pub job_secrets: Arc<JobSecrets>,
}

/// What the engine's task is sent.
pub(crate) enum Input {
    Event(Event),
    Policy(Box<Policy>, Adapters),
    Request(Request, oneshot::Sender<Result<Reply, Rejection>>),
    Hello {
        link: LinkId,
        caller: Caller,
        greeting: AgentInfo,
        is_outdated: bool,
        orders: mpsc::UnboundedSender<Order>,
    },
}

impl Hub {
    /// An input sent while the coordinator stops is dropped, as a crash would drop it.
    pub async fn send(&self, input: Input) {
        let _ = self.inputs.send(input).await;
    }

    /// Returns once the request is committed.
    pub async fn request(&self, request: Request) -> Result<Reply> {
        let (reply, replied) = oneshot::channel();
        self.send(Input::Request(request, reply)).await;
        match replied.await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(it)) if it.is_misconfiguration() => Err(ApiError::misconfigured(it.to_string())),
            Ok(Err(it)) => Err(ApiError::refused(it.to_string())),
            Err(_) => Err(ApiError::new(ErrorCode::InfraDown, "the coordinator is stopping")),
        }
    }

    /// The public addresses of the other coordinators.
    pub fn other_addresses(&self) -> Vec<String> {
        let own = self.profile.borrow().coordinator.public_address.clone();
        let standbys = self.standbys.borrow();
        standbys.iter().map(|it| it.address.clone()).filter(|it| Some(it) != own.as_ref()).collect()
    }

    pub fn next_link(&self) -> LinkId {
        LinkId(self.last_link.fetch_add(1, Ordering::Relaxed))
    }

    pub fn note_change(&self) {
        self.revision.send_modify(|revision| *revision = revision.wrapping_add(1));
    }
}
