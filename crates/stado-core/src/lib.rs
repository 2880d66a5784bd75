#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

pub mod account;
pub mod client;
pub mod cloud_config;
pub mod container;
pub mod credential;
pub mod descriptor;
pub mod gpu_cloud;
pub mod gpus;
pub mod guide;
pub mod ladder;
pub mod marketplace;
pub mod quota;
pub mod registry;
pub mod settings;

// Hidden items, here or in a module, are for Stado's own crates, which pin this crate's version.
#[doc(hidden)]
pub mod cache;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod prelude;
#[doc(hidden)]
pub mod signing;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod wire;

mod accelerator;
mod cuda;
mod error;
mod gpu_name;
mod metering;
mod offer;
mod units;

pub use accelerator::Accelerator;
/// The attribute that an implementation of this crate's traits needs.
pub use async_trait::async_trait;
pub use cuda::CudaVersion;
pub use descriptor::Descriptor;
pub use error::{Error, ErrorKind, Result, Retry};
pub use gpu_cloud::GpuCloud;
pub use gpu_name::GpuName;
pub use metering::Metering;
pub use offer::{Arch, GpuNeed, Need, Offer, Stock, TrafficPrice};
#[doc(hidden)]
pub use units::format_duration;
pub use units::{Invalid, Money, Size, parse_duration};
