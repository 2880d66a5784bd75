//! The provider-neutral part of Stado: what a GPU vendor must do, and how one is chosen.
//!
//! An adapter implements [`GpuCloud`] and describes itself in a [`Descriptor`]. A program that
//! embeds adapters rents with [`gpu_cloud::rent`], which walks the offer [`ladder`], and gives the
//! machine back with [`gpu_cloud::release_confirmed`]. This crate knows no vendor, database or
//! server.

pub mod account;
pub mod cache;
pub mod client;
pub mod container;
pub mod credential;
pub mod descriptor;
pub mod gpu_cloud;
pub mod gpus;
pub mod guide;
pub mod ladder;
pub mod marketplace;
pub mod names;
pub mod quota;
pub mod registry;
pub mod settings;
pub mod signing;
pub mod wire;

#[doc(hidden)]
pub mod text;

mod accelerator;
mod cuda;
mod error;
mod metering;
mod offer;
mod units;

pub use accelerator::{Accelerator, GpuName};
pub use cuda::CudaVersion;
pub use descriptor::Descriptor;
pub use error::{Error, ErrorKind, Result, Retry};
pub use gpu_cloud::GpuCloud;
pub use metering::Metering;
pub use offer::{Arch, GpuNeed, Need, Offer, Stock};
pub use units::{Invalid, Money, Size, format_duration, parse_duration};
