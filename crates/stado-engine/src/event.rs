use std::sync::Arc;

use stado_core::gpu_cloud::{Machine, SshAddress};
use stado_core::{Descriptor, Money};
use stado_model::{
    AgentInfo, AttemptId, BatchId, BatchLimits, BudgetDeadline, Capacity, FleetRequest, HostId,
    IndexRange, JobSpec, MachineId, MachineRecord, MarketOrder, Preview, QueueState,
    ReleaseRequest, Report, Role, Target, Update, WorkerId,
};

use crate::{Answer, Call, Policy};

/// One connection of an agent. A message from a link that has been replaced is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// Pairs a client's request with its reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Debug)]
pub enum Event {
    /// Time to list each vendor's machines. One is expected every [`Policy::tick`].
    Tick,
    Policy(Box<Policy>),
    Request(RequestId, Request),
    Hello {
        link: LinkId,
        caller: Caller,
        greeting: AgentInfo,
        /// Whether the agent speaks an earlier version of the link.
        is_outdated: bool,
    },
    Capacity {
        link: LinkId,
        capacity: Capacity,
    },
    /// The attempt's log and outputs must already be stored durably.
    Finished {
        link: LinkId,
        attempt: AttemptId,
        report: Report,
    },
    /// The attempt's command has started. An agent says so only of one that lasts.
    Running {
        link: LinkId,
        attempt: AttemptId,
    },
    /// The attempt has durably stored a checkpoint that differs from its job's last.
    Checkpointed {
        link: LinkId,
        attempt: AttemptId,
    },
    /// The attempt could not be sent to its agent, because of an outage.
    NotSent {
        link: LinkId,
        attempt: AttemptId,
        dependency: Dependency,
        cause: String,
    },
    /// Every [`Effect::Probe`] gets exactly one.
    Probed {
        batch: BatchId,
        failure: Option<String>,
    },
    /// The object store has failed this link for this reason, or works again.
    ObjectStore {
        link: LinkId,
        failure: Option<String>,
    },
    /// The attempt waited in line, and was never started.
    HandedBack {
        link: LinkId,
        attempt: AttemptId,
    },
    Disconnected {
        link: LinkId,
    },
    /// A startup script has given up, and sent the end of its log.
    BootFailed {
        worker: WorkerId,
        log: String,
    },
    /// A tunnel has come up, or has failed or fallen for this reason.
    Dialled {
        worker: WorkerId,
        failure: Option<String>,
    },
    /// The stored records of a machine that its vendor still lists as ended.
    MachineHistory {
        provider: String,
        vendor_id: String,
        records: Vec<MachineRecord>,
    },
    /// Every [`Effect::Call`] gets exactly one, with the account of the adapter that made it.
    Answer {
        provider: String,
        account: String,
        answer: Answer,
    },
}

/// What must work for a job to be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    SecretStore,
    ObjectStore,
}

/// Who is at the other end of a link.
#[derive(Debug, Clone, PartialEq)]
pub enum Caller {
    ThisHost,
    Host(HostId),
    /// An agent with this machine's token, and a key with this digest.
    Machine {
        id: MachineId,
        key_digest: String,
    },
}

#[derive(Debug, Clone)]
pub enum Request {
    Submit(Submission),
    /// Says whether a submit would be refused, and queues nothing.
    Check(Arc<JobSpec>),
    /// Says what a submit would rent, once the vendors have said what they have.
    Preview(Submission),
    Update(BatchId, Update),
    Cancel(Target),
    Release(ReleaseRequest),
    /// Someone is logged in to the machine. It is repeated for as long as that lasts.
    NoteUse(MachineId),
    Fleet {
        host: String,
        order: FleetRequest,
    },
    Queue(QueueState),
    Token {
        name: String,
        order: TokenOrder,
    },
    /// It is answered once the marketplace has.
    Market {
        provider: String,
        order: MarketOrder,
    },
}

#[derive(Debug, Clone)]
pub enum TokenOrder {
    /// Refused while the name has another token that is not revoked.
    Create {
        role: Role,
        daily_budget: Option<Money>,
        token_digest: String,
    },
    Budget(Option<Money>),
    Revoke,
}

#[derive(Debug, Clone)]
pub struct Submission {
    pub request_key: String,
    pub spec: Arc<JobSpec>,
    pub range: IndexRange,
    pub steering: BatchLimits,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Submitted(BatchId),
    Releasing { machines: Vec<MachineId>, paused: Vec<BatchId> },
    Previewed(Box<Preview>),
    Done,
}

/// Why a request changed nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Rejection {
    Refused(String),
    /// A setting or file must be mended first.
    Misconfigured(String),
}

#[derive(Debug)]
pub enum Effect {
    Reply(RequestId, Result<Reply, Rejection>),
    Tell(LinkId, Order),
    /// To be made with the adapter of the latest policy.
    Call(&'static Descriptor, Call),
    /// Keep this tunnel to the worker open, in place of any other, or close it.
    Tunnel(WorkerId, Option<Tunnel>),
    /// Find out whether the outage that keeps this batch's jobs from being sent is over.
    Probe(BatchId, Dependency, Arc<JobSpec>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Tunnel {
    /// To be reached through its provider's adapter.
    Machine { provider: String, machine: Box<Machine> },
    /// Its startup script is to be run on each connection.
    Host { name: String, address: SshAddress },
}

/// What an agent is told.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// It is accepted, and these of the attempts that it holds are still wanted.
    Welcome(Vec<(AttemptId, Arc<JobSpec>)>),
    Start {
        attempt: AttemptId,
        spec: Arc<JobSpec>,
        gpus: Vec<u32>,
        /// It is to wait until fewer than so many jobs of its batch run there.
        among: Option<u32>,
    },
    Stop(AttemptId),
    AckResult(AttemptId),
    Discard(BatchId),
    /// All the `--discard` patterns of a batch.
    DiscardFiles(BatchId, Vec<String>),
    BudgetDeadline(Option<BudgetDeadline>),
    /// Its machine is released or unknown: it is to stop everything and exit.
    Shutdown(String),
    /// The coordinator stops with nothing to do.
    ShutdownWhenIdle,
    /// The connection is closed without a word, and the agent may try again.
    HangUp,
}
