#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

// These serve `stado azure`, and are not public API.
#[doc(hidden)]
pub mod login;
#[doc(hidden)]
pub mod rbac;
#[doc(hidden)]
pub mod registration;

mod arm;
mod auth;
mod billing;
mod config;
mod offers;
mod order;
mod power;
mod prices;
mod provider;
mod quota;
mod refusal;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::descriptor::PlatformIdentity;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Azure;

/// The first request turns Scheduled Events on, and can take two minutes.
const PREEMPTION_NOTICE: &str = concat!(
    "curl -fsm150 --noproxy '*' -H 'Metadata: true' ",
    r#""$metadata/metadata/scheduledevents?api-version=2020-07-01" | grep -q '"Preempt"'"#,
);

/// Azure's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut azure = Descriptor::new("azure", "Azure");
        azure.settings = config::settings();
        azure.credential_fields = &["tenant_id", "client_id", "client_secret"];
        azure.optional_credential_fields = &["billing_account", "billing_profile"];
        azure.credential_item = Some("stado-azure");
        azure.platform_identity = Some(PlatformIdentity::preferred("http://169.254.169.254"));
        azure.ceiling = Ceiling::OverlayBesideLimits;
        azure.offers = offers::declared();
        azure.boot_timeout = Duration::from_mins(20);
        azure.ssh_user = config::VM_USERNAME;
        azure.ssh_user_setting = Some("vm_username");
        azure.ssh_remedy =
            Some("allow inbound TCP port 22 in the network security group that azure.nsg names");
        azure.unique_names = true;
        azure.spot = true;
        azure.preemption_notice = Some(PREEMPTION_NOTICE);
        azure.self_stop = Some(order::DEALLOCATE_PATH);
        azure.restarts = true;
        azure.billing = Some("machine prices, balance, usage and billing health");
        azure.assets = Some("the resource group's VMs, disks, interfaces and addresses");
        azure.quota_requests = true;
        // A disk is billed as the next of a few sizes, which can be nearly twice its own.
        azure.metering = Metering::by(Duration::from_mins(1));
        azure.metering.disk_gib_month = Money::cents(20);
        azure.metering.address_hour = Money::micros(5000);
        azure.checked_against =
            "the routes and models of the vendor's SDK, and recorded answers; no live account";
        azure
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    Ok(Provider::with_account(Azure::new(Config::of(settings)?, credentials)?))
}
