use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, SshAddress};
use stado_core::{Money, Need, Offer};

use crate::{BatchId, CapacityRecord, MachineId, MarketplaceState, Meter};

/// Our record of a machine, from the intent to rent it until its release is confirmed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MachineRecord {
    pub id: MachineId,
    pub name: String,
    pub provider: String,
    pub phase: Phase,
    /// What it is counted under in the quota overlay, if its type is known.
    pub quota_key: Option<String>,
    /// None for an orphan or a twin, which is recorded only to be released.
    pub rental: Option<Rental>,
    /// For an hour: the vendor's own figure once it gives one, until then the offer's.
    pub price: Option<Money>,
    /// None where nothing is billed.
    pub meter: Option<Meter>,
    pub launch: LaunchProgress,
    pub reference: Option<MachineRef>,
    /// A digest of the credential and scope whose "not found" counts for this machine.
    pub account: String,
    /// Whether the vendor has shown it. Until then a "not found" may be a lagging read.
    pub seen: bool,
    /// Whether a coordinator that started has begun its launch grace again, which only one does.
    pub grace_renewed: bool,
    pub ssh: Option<SshAddress>,
    /// Of its SSH server, as its agent gave them.
    pub host_keys: Vec<String>,
    /// A digest of the key that its agent made.
    pub agent_key: Option<String>,
    pub reported: Option<CapacityRecord>,
    /// When its agent was last heard, while that agent is away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Timestamp>,
    /// When its agent said that it was shutting down, until an agent is back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shutdown_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// When its vendor was first told to stop it, in place of a release that would lose a result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_ordered_at: Option<Timestamp>,
    pub intended_at: Timestamp,
    pub ready_at: Option<Timestamp>,
    pub idle_since: Option<Timestamp>,
    /// Until then it is not released for being idle, so that a failed job can be looked into.
    pub kept_until: Option<Timestamp>,
    pub releasing_since: Option<Timestamp>,
    pub released_at: Option<Timestamp>,
    /// Why it is being released.
    pub release_reason: Option<String>,
    /// What stands in the way of deciding its state or releasing it.
    pub trouble: Option<String>,
    /// Until then it could still turn up at the vendor, so a coordinator must keep looking.
    pub watch_until: Option<Timestamp>,
}

/// A machine has stopped with results on its disk, and is started again to collect them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    pub stage: RecoveryStage,
    /// When it entered that stage, or for one that is starting, when the start was accepted.
    pub since: Timestamp,
    /// How many times it has run and stopped again without delivering, while we were waiting.
    pub failed_starts: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryStage {
    /// Only its disk is billed.
    Stopped,
    /// The vendor has accepted a start, and still shows it as stopped.
    StartAccepted,
    Starting,
    Running,
    /// Its agent has called in.
    Delivering,
}

/// Why a machine was rented.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rental {
    pub offer: Offer,
    pub need: Need,
    /// The image that the job named. It takes only jobs that name the same, or likewise none.
    pub image: Option<String>,
    /// Whether its agent expects the coordinator to come to it, through a tunnel.
    pub tunnelled: bool,
    /// The batch that it was rented for or, once it has run a job, the one it last served.
    pub batch: BatchId,
    /// That batch's wish that it not be kept warm.
    pub release_when_idle: bool,
    /// When its lifetime is over.
    pub expires_at: Timestamp,
    /// Whether it was rented under the default lifetime, and so may stay longer for a running job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_overrun: bool,
    /// Once that batch has ended, until when its budget pays for the machine.
    pub budget_ends: Option<Timestamp>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Intended,
    Booting,
    Ready,
    Releasing,
    Released,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Intended => "intended",
            Self::Booting => "booting",
            Self::Ready => "ready",
            Self::Releasing => "releasing",
            Self::Released => "released",
        }
    }
}

/// What is known of the launch call. It runs apart from [`Phase`]: an agent can call in, or a
/// release be ordered, before the vendor has answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchProgress {
    /// The first call is under way.
    Sent,
    /// The adapter has steps left to take.
    Pending,
    /// The vendor accepted at this time, or from this time on the outcome was unknown. The grace
    /// period starts here.
    Ended(Timestamp),
}

impl MachineRecord {
    /// The reason for releasing one that nothing was wrong with.
    pub const IDLE: &str = "idle";

    /// A machine that is intended, and of which nothing else is known.
    pub fn new(id: MachineId, name: String, provider: &str, account: &str, now: Timestamp) -> Self {
        Self {
            id,
            name,
            provider: provider.to_owned(),
            phase: Phase::Intended,
            quota_key: None,
            rental: None,
            price: None,
            meter: None,
            launch: LaunchProgress::Sent,
            reference: None,
            account: account.to_owned(),
            seen: false,
            grace_renewed: false,
            ssh: None,
            host_keys: Vec::new(),
            agent_key: None,
            reported: None,
            silent_since: None,
            shutdown_at: None,
            recovery: None,
            stop_ordered_at: None,
            intended_at: now,
            ready_at: None,
            idle_since: None,
            kept_until: None,
            releasing_since: None,
            released_at: None,
            release_reason: None,
            trouble: None,
            watch_until: None,
        }
    }

    /// Whether it counts against quota and may be billing.
    pub fn is_held(&self) -> bool {
        self.phase != Phase::Released
    }

    /// Whether a coordinator still has work to do on it.
    pub fn is_open(&self) -> bool {
        self.is_held() || self.watch_until.is_some()
    }

    /// Whether it runs jobs, or is expected to.
    pub fn is_in_service(&self) -> bool {
        self.phase <= Phase::Ready
    }

    /// Whether it has stopped with results, and is not running again yet.
    pub fn is_stopped(&self) -> bool {
        self.recovery.is_some_and(|recovery| recovery.stage < RecoveryStage::Starting)
    }

    /// What an adapter needs to [reach](stado_core::GpuCloud::reach) it, once that is known.
    pub fn reachable(&self) -> Option<Machine> {
        let mut machine =
            Machine::new(self.reference.clone()?, &self.name, MachineState::Running, "");
        machine.ssh = Some(self.ssh.clone()?);
        Some(machine)
    }

    /// The key of its provider's [failed boots](ProviderRecord::failed_boots) that it counts under.
    pub fn image_key(&self) -> &str {
        self.rental.as_ref().and_then(|rental| rental.image.as_deref()).unwrap_or_default()
    }

    pub fn vendor_id(&self) -> Option<&str> {
        self.reference.as_ref().map(|reference| reference.id.as_str())
    }
}

/// What must be remembered of a provider across a restart, and shown while no coordinator runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProviderRecord {
    pub id: String,
    /// Why it is not working as it should.
    pub error: Option<String>,
    /// By the image that the jobs named, or the empty text for the provider's own.
    pub failed_boots: BTreeMap<String, FailedBoots>,
    /// A digest of the settings that those boots failed under.
    pub boot_settings: String,
    /// Empty unless it is a marketplace for a host of ours.
    #[serde(default)]
    pub selling: MarketplaceState,
}

/// The boots that have failed since the last one that did not.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedBoots {
    pub count: u32,
    pub last_reason: String,
    pub paused_until: Option<Timestamp>,
}
