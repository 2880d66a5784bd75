//! Launch orders, and the simulated machines that they create.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use stado_core::{Money, Offer};

/// A customer's launch request.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Order {
    /// The machine's name, which need not be unique; empty for none.
    pub name: String,
    /// The type in the catalogue.
    pub instance_type: String,
    /// Whether it is preemptible.
    pub spot: bool,
    /// What it is to run when it boots. For a container, the shell text that its command carries.
    pub script: Option<String>,
    /// The user data that its cloud-init is given, as it was sent. `script` is what that runs.
    pub user_data: Option<String>,
    /// What it runs instead of an operating system.
    pub container: Option<Container>,
    /// The SSH access to it.
    pub access: Access,
    /// Whatever else a vendor's API stores with a machine and shows again.
    pub labels: BTreeMap<String, String>,
}

impl Order {
    /// An on-demand machine with no script.
    pub fn new(name: impl Into<String>, instance_type: impl Into<String>) -> Self {
        Self { name: name.into(), instance_type: instance_type.into(), ..Self::default() }
    }
}

/// The SSH access to a machine.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// Whether it has no public address, or a firewall keeps SSH out.
    pub blocked: bool,
    /// An account that it has besides `root` and `ubuntu`.
    pub user: Option<String>,
}

/// A machine that is a container.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Container {
    /// The name of its image.
    pub image: String,
    /// The user name and password that the image is pulled with.
    pub login: Option<(String, String)>,
    /// The program and arguments of its main process.
    pub command: Vec<String>,
    /// The variables of its main process.
    pub environment: BTreeMap<String, String>,
}

impl Container {
    /// In the value of a variable of an order, stands for the id that the machine will get.
    pub const ID: &str = "<machine id>";

    /// A public image, with no variables.
    pub fn new(image: impl Into<String>, command: Vec<String>) -> Self {
        Self { image: image.into(), login: None, command, environment: BTreeMap::new() }
    }

    pub(crate) fn with_id(mut self, id: &str) -> Self {
        for value in self.environment.values_mut() {
            *value = value.replace(Self::ID, id);
        }
        self
    }
}

/// A snapshot of a simulated machine.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// The vendor's id for it.
    pub id: String,
    /// The account that pays for it.
    pub account: String,
    /// The name; empty if it has none.
    pub name: String,
    /// The type, with the price that it is billed at.
    pub offer: Offer,
    /// Whether it is preemptible.
    pub spot: bool,
    /// The script that was sent for it.
    pub script: Option<String>,
    /// The user data that was sent for its cloud-init.
    pub user_data: Option<String>,
    /// The container of its order.
    pub container: Option<Container>,
    /// The access of its order.
    pub access: Access,
    /// What its main process has printed.
    pub log: String,
    /// The labels of its order.
    pub labels: BTreeMap<String, String>,
    /// Whether it was [planted](crate::Vendor::plant) and not launched by a call.
    pub planted: bool,
    /// The true state.
    pub status: Status,
    /// An [undocumented state name](crate::Vendor::set_word) that responses show instead of its
    /// state.
    pub word: Option<String>,
    /// The address, once it has been [given one](crate::Vendor::set_address).
    pub address: Option<IpAddr>,
    /// Whether a [separate disk](crate::Vendor::set_separate_disks) of its own exists.
    pub has_disk: bool,
    /// Whether it was [halted](crate::Vendor::halt) and not started since, so that only its disk
    /// is billed.
    pub is_halted: bool,
    /// How many times it has been [started](crate::Api::start) again.
    pub restarts: u32,
    /// What its [traffic](crate::Vendor::add_traffic) has cost, if any was metered.
    pub traffic_cost: Option<Money>,
    /// When it was launched.
    pub launched_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
}

impl Instance {
    /// Whether the machine or its disk is still there to be paid for.
    pub fn exists(&self) -> bool {
        self.ended_at.is_none() || self.has_disk
    }
}

/// The state of an [`Instance`]. A mock server must name each variant, so none will be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The first step of its launch has made a disk, and no machine yet.
    DiskOnly,
    /// Waiting out the boot delay.
    Booting,
    /// Powered on.
    Running,
    /// Powered off. It is still billed in full, unless it was [halted](Instance::is_halted).
    Stopped,
    /// Accepted, and then found to have no stock. It stays until it is released.
    OutOfStock,
    /// Ended by the vendor. It is shown until it is released.
    Preempted,
    /// Powered off and waiting out the release delay, still billed.
    Ending,
    /// Deleted, though its disk may not be.
    Ended,
}

/// A change that whatever runs on a machine would notice.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// It has booted. It would now run its script, unless it was [started
    /// again](Instance::restarts).
    PoweredOn(Instance),
    /// It was released, stopped, preempted or lost after it had powered on.
    PoweredOff(Instance),
}
