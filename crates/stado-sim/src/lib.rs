#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

pub mod suite;

mod api;
mod clock;
mod fault;
mod instance;
mod provider;
mod state;
mod vendor;

pub use api::Api;
pub use clock::{Clock, SystemClock, VirtualClock};
pub use fault::{Call, Fault, Gate, Operation, Rejection};
#[doc(hidden)]
pub use instance::Event;
pub use instance::{Access, Container, Instance, Order, Status};
pub use provider::SimProvider;
pub use vendor::Vendor;
