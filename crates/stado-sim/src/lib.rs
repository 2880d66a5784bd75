#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

pub mod suite;

mod api;
mod books;
mod clock;
mod fault;
mod instance;
mod provider;
mod vendor;

pub use api::{Api, Call, Rejection};
pub use clock::{Clock, SystemClock, VirtualClock};
pub use fault::{Fault, Gate, Operation};
#[doc(hidden)]
pub use instance::Event;
pub use instance::{Access, Container, Instance, Order, Status};
pub use provider::SimProvider;
pub use vendor::Vendor;
