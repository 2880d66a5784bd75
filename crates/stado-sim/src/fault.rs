//! The calls that the vendor takes, and the faults that can be injected into them.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use stado_core::ErrorKind;
use tokio::sync::watch;

/// A kind of call to the vendor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// Reading the catalogue.
    Offers,
    /// A launch, or its first step.
    Launch,
    /// A later step of a launch.
    Resume,
    /// Reading one machine.
    Get,
    /// Listing machines.
    List,
    /// A step of a release.
    Release,
    /// Starting a stopped machine.
    Start,
    /// Stopping a machine.
    Stop,
}

impl Operation {
    /// Every operation, for an outage.
    pub const ALL: &[Self] = &[
        Self::Offers,
        Self::Launch,
        Self::Resume,
        Self::Get,
        Self::List,
        Self::Release,
        Self::Start,
        Self::Stop,
    ];
}

/// A logged call to the vendor, whatever its result.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// When it was made.
    pub at: Timestamp,
    /// The kind of call.
    pub operation: Operation,
    /// The name to launch, or the id of the machine concerned; otherwise empty.
    pub subject: String,
}

/// How a call failed. A mock server must handle each variant, so none will be added.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rejection {
    /// A refusal, with the vendor's message. To test redaction, the message repeats the key after a
    /// bad key or a server error, and the registry password after a launch.
    Refused(ErrorKind, String),
    /// The connection failed.
    Unreachable,
    /// The connection dropped.
    Lost,
    /// The call succeeded, but the response lacks its content.
    Garbled,
}

/// A way for one call to go wrong.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// The call is refused and has no effect. [`ErrorKind::Unexpected`] is a server error, after
    /// which the caller cannot know that.
    Refuse(ErrorKind),
    /// The call never arrives.
    Unreachable,
    /// The call takes effect, and the connection drops before the response.
    LoseAnswer,
    /// The call takes effect, and returns a server error.
    FailAfterEffect,
    /// The call takes effect, and returns a success that lacks its content.
    GarbleAnswer,
    /// The call takes effect, and its response waits until the gate is opened.
    HoldAnswer(Gate),
    /// The launch is carried out twice. The response shows only the first machine.
    Twin,
    /// The launch returns an id that never exists.
    Phantom,
    /// The launch is accepted, and after the boot delay the machine fails for lack of stock.
    LateStockOut,
}

/// Delays the responses of calls under [`Fault::HoldAnswer`].
#[derive(Debug, Clone, Default)]
pub struct Gate {
    reached: watch::Sender<bool>,
    open: watch::Sender<bool>,
}

impl Gate {
    /// Waits until a call has taken effect and come to the gate.
    pub async fn reached(&self) {
        is_set(&self.reached).await;
    }

    /// Releases the delayed responses, and all later ones.
    pub fn open(&self) {
        self.open.send_replace(true);
    }

    pub(crate) async fn pass(&self) {
        self.reached.send_replace(true);
        is_set(&self.open).await;
    }
}

impl PartialEq for Gate {
    fn eq(&self, other: &Self) -> bool {
        self.open.same_channel(&other.open)
    }
}

async fn is_set(flag: &watch::Sender<bool>) {
    // The wait fails only without a sender, and `flag` is one.
    let _ = flag.subscribe().wait_for(|is_set| *is_set).await;
}

/// The faults that are waiting for calls.
#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) scripted: BTreeMap<Operation, VecDeque<Vec<Fault>>>,
    pub(crate) persistent: Vec<(Operation, Fault)>,
}

impl Faults {
    pub(crate) fn take(&mut self, operation: Operation) -> Vec<Fault> {
        let scripted = self.scripted.get_mut(&operation).and_then(VecDeque::pop_front);
        let persistent = self.persistent.iter().filter(|(on, _)| *on == operation);
        scripted.into_iter().flatten().chain(persistent.map(|(_, fault)| fault.clone())).collect()
    }
}
