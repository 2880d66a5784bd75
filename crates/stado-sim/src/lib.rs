//! A simulated GPU vendor, and the behaviour suite for Stado's adapters.
//!
//! A [`Vendor`] keeps a catalogue, machines, accounts and its own bill, and breaks on demand. A
//! customer calls it through an [`Api`]: [`SimProvider`] does so in memory, and a server can put
//! it behind a real vendor's HTTP to run the [`suite`] against that vendor's adapter.
//!
//! Under a [`VirtualClock`] it is deterministic: it never sleeps and draws no random number.
//!
//! ```
//! use std::time::Duration;
//!
//! use stado_core::{Money, Offer};
//! use stado_sim::{Event, Fault, Operation, Order, Vendor, VirtualClock};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let mut offer = Offer::cpu("small");
//! offer.price = Some(Money::cents(60));
//! let clock = VirtualClock::default();
//! let vendor = Vendor::new(vec![offer], clock.clone());
//! vendor.add_key("key", "account");
//!
//! vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
//! assert!(vendor.api("key").launch(Order::new("worker", "small")).await.is_err());
//!
//! clock.advance(Duration::from_mins(30));
//! assert!(matches!(&vendor.drain_events()[..], [Event::PoweredOn(on)] if on.name == "worker"));
//! assert_eq!(vendor.bill(), Money::cents(30));
//! # }
//! ```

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
pub use instance::{Access, Container, Event, Instance, Order, Status};
pub use provider::SimProvider;
pub use vendor::Vendor;
