use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use stado_core::Offer;

/// What a customer asks the vendor to launch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Order {
    /// The machine's name, which need not be unique; empty for none.
    pub name: String,
    /// Its type in the catalogue.
    pub instance_type: String,
    /// Whether it is preemptible.
    pub spot: bool,
    /// What it is to run when it boots.
    pub script: Option<String>,
    /// Whatever else a vendor's API stores with a machine and shows again.
    pub labels: BTreeMap<String, String>,
}

impl Order {
    /// An on-demand machine with no script.
    pub fn new(name: impl Into<String>, instance_type: impl Into<String>) -> Self {
        let (name, instance_type) = (name.into(), instance_type.into());
        Self { name, instance_type, spot: false, script: None, labels: BTreeMap::new() }
    }
}

/// A machine in the vendor's own books, as it was when it was read.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// The vendor's id for it.
    pub id: String,
    /// The account that pays for it.
    pub account: String,
    /// Its name; empty if it has none.
    pub name: String,
    /// Its type, with the price that it is billed at.
    pub offer: Offer,
    /// Whether it is preemptible.
    pub spot: bool,
    /// The script that was sent for it.
    pub script: Option<String>,
    /// The labels of its order.
    pub labels: BTreeMap<String, String>,
    /// Whether it was [planted](crate::Vendor::plant) and not launched by a call.
    pub planted: bool,
    /// Its true state.
    pub status: Status,
    /// An [undocumented word](crate::Vendor::set_word) that answers show in place of its state.
    pub word: Option<String>,
    /// Its address, once it has been [given one](crate::Vendor::set_address).
    pub address: Option<IpAddr>,
    /// Whether a [separate disk](crate::Vendor::set_separate_disks) of its own exists.
    pub has_disk: bool,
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

/// The state of an [`Instance`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The first step of its launch has made a disk, and no machine yet.
    DiskOnly,
    /// Waiting out the boot delay.
    Booting,
    /// Powered on.
    Running,
    /// Powered off, and still billed.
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
    /// It has booted, and would now run its script.
    PoweredOn(Instance),
    /// It was released, stopped, preempted or lost after it had powered on.
    PoweredOff(Instance),
}
