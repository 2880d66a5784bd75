//! The names that most adapters use, to import with `use stado_core::prelude::*`.

pub use std::sync::Arc;
pub use std::time::Duration;

pub use http::Method;
pub use jiff::Timestamp;
pub use parking_lot::Mutex;
pub use serde::Deserialize;
pub use serde::de::DeserializeOwned;
pub use serde_json::{Value, json};
pub use url::Url;

pub use crate::cache::{Cached, best_effort};
pub use crate::client::{Client, Grant, KeyApi, Refusal, Request, Response, RestClient, VendorApi};
pub use crate::cloud_config::CloudConfig;
pub use crate::credential::{Credential, SharedCredentials};
pub use crate::descriptor::{Boots, Ceiling, Setting, SettingKind};
pub use crate::gpu_cloud::{
    Failure, Launch, LaunchRequest, Machine, MachineRef, MachineState, Release, SshAddress,
    release_by, start_by, stop_by,
};
pub use crate::guide::{Choice, Choices, Guide, SshKey, is_same_ssh_key};
pub use crate::registry::Provider;
pub use crate::settings::{CommonSettings, ProviderSettings, SettingError, non_blank};
pub use crate::wire::{
    Lenient, Named, Nested, Number, is_uuid, mentions, nonzero_price, set_opt, utc_time,
};
pub use crate::{
    Descriptor, Error, ErrorKind, GpuCloud, Metering, Money, Need, Offer, Result, Retry, Size,
    Stock, async_trait,
};
