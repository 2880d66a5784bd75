//! A rented machine: its reference, state and SSH address.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Descriptor, Money};

/// What an adapter needs to find a machine again. Store all of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct MachineRef {
    /// The vendor's id, the same in every response about this machine.
    pub id: String,
    /// The adapter's own notes: a zone, an operation in progress, disks still to delete.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
}

impl MachineRef {
    /// The note that a caller adds before releasing a machine that did not come up. An adapter
    /// that chooses among hosts then avoids that one.
    pub const FAILED_BOOT: &str = "failed_boot";

    /// A reference without notes.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), notes: BTreeMap::new() }
    }

    /// Adds or replaces a note.
    #[must_use]
    pub fn with_note(mut self, key: &str, value: impl Into<String>) -> Self {
        self.notes.insert(key.to_owned(), value.into());
        self
    }

    /// The note under `key`.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str)
    }
}

/// A machine as its vendor reports it.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Machine {
    /// How to find it again.
    pub reference: MachineRef,
    /// The name; empty if it has none.
    pub name: String,
    /// The state, in terms common to all vendors.
    pub state: MachineState,
    /// The vendor's own name for the state; empty if the response had none.
    pub word: String,
    /// The vendor's name for its type.
    pub instance_type: Option<String>,
    /// What the vendor bills for it an hour.
    pub price: Option<Money>,
    /// What the vendor has metered for its network traffic so far.
    pub traffic_cost: Option<Money>,
    /// When it was launched.
    pub created_at: Option<Timestamp>,
    /// The SSH address, once known. Connect to the address that [`reach`](super::GpuCloud::reach)
    /// returns for it.
    pub ssh: Option<SshAddress>,
    /// Whether this is a [leftover](Self::leftover).
    pub is_leftover: bool,
}

impl Machine {
    /// A machine of which only its name and state are known.
    pub fn new(reference: MachineRef, name: &str, state: MachineState, word: &str) -> Self {
        Self { reference, name: name.to_owned(), state, word: word.to_owned(), ..Self::default() }
    }

    /// A disk, address or script that remains after the machine `name` is gone. Unlike a machine
    /// that is only still listed as ended, it is released even if a release was confirmed before.
    pub fn leftover(reference: MachineRef, name: &str, word: &str) -> Self {
        Self { is_leftover: true, ..Self::new(reference, name, MachineState::Ended, word) }
    }

    /// A message that the machine's existence cannot be decided, if its state is unknown.
    #[doc(hidden)]
    pub fn undecidable(&self, vendor: &Descriptor) -> Option<String> {
        let word = if self.word.is_empty() { "<none>" } else { &self.word };
        (self.state == MachineState::Unknown).then(|| {
            format!(
                "{} instance {} returned unknown state {word}; existence cannot be decided",
                vendor.service.unwrap_or(vendor.title),
                self.reference.id
            )
        })
    }
}

/// A machine's state, in terms common to all vendors.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MachineState {
    /// Being created or booted.
    Starting,
    /// Running, which does not prove that its script ran.
    Running,
    /// Halted, but it exists and may bill.
    Stopped,
    /// It will not start or recover, and must still be released.
    Failed(Failure),
    /// Being deleted.
    Ending,
    /// Deleted, though its disks may not be.
    Ended,
    /// The state is undocumented or missing. A guess could requeue a job that still runs, and an
    /// error would hide the other machines.
    #[default]
    Unknown,
}

/// Why a machine failed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// The vendor took the order and then found no stock.
    NoCapacity,
    /// Any other cause, with the vendor's message.
    Other(String),
}

/// Where to reach a machine by SSH.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SshAddress {
    /// A name or an address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// The account to log in as.
    pub user: String,
}

impl SshAddress {
    /// The account `user` at this host and port.
    pub fn new(host: impl Into<String>, port: u16, user: impl Into<String>) -> Self {
        Self { host: host.into(), port, user: user.into() }
    }

    /// Port 22 of `host`. Returns `None` for an empty host, which some vendors report until an
    /// address is assigned.
    pub fn of(host: &str, user: &str) -> Option<Self> {
        Self::on_port(host, 22, user)
    }

    /// Like [`of`](Self::of), for another port.
    #[doc(hidden)]
    pub fn on_port(host: &str, port: u16, user: &str) -> Option<Self> {
        (!host.is_empty()).then(|| Self::new(host, port, user))
    }
}

/// A route to a machine's SSH server. Dropping it closes any local listener that it opened.
pub struct Reach {
    address: SshAddress,
    _kept_open: Box<dyn Send + Sync>,
}

impl Reach {
    /// A route that connects to `address` directly.
    pub fn direct(address: SshAddress) -> Self {
        Self::through(address, ())
    }

    /// An address that is served for as long as `kept_open` lives, such as a loopback listener.
    pub fn through(address: SshAddress, kept_open: impl Send + Sync + 'static) -> Self {
        Self { address, _kept_open: Box::new(kept_open) }
    }

    /// The address to connect to.
    pub fn address(&self) -> &SshAddress {
        &self.address
    }
}

impl std::fmt::Debug for Reach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reach").field(&self.address).finish()
    }
}
