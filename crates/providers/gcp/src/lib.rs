#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod api;
mod assets;
mod auth;
mod billing;
mod config;
mod export;
mod guide;
mod offers;
mod order;
mod provider;
mod quota_requests;
mod refusal;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::descriptor::PlatformIdentity;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Gcp;

const PREEMPTION_NOTICE: &str = concat!(
    "curl -fsm5 --noproxy '*' -H 'Metadata-Flavor: Google' ",
    r#""$metadata/computeMetadata/v1/instance/preempted" | grep -q TRUE"#,
);

/// Google Cloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut gcp = Descriptor::new("gcp", "Google Cloud");
        gcp.service = Some("GCE");
        gcp.settings = vec![
            Setting::required("project", "The id of the project to rent in.").scoping(),
            Setting::optional("regions", "The regions to rent in, in order of preference.")
                .proposing(config::DEFAULT_REGION)
                .of_kind(SettingKind::List)
                .with_default(config::DEFAULT_REGION),
            Setting::optional(
                "image",
                "The path of an image or family, or the name of a Deep Learning VM family.",
            )
            .with_default(config::DEFAULT_IMAGE),
            Setting::optional(
                "subnetwork",
                "The name or path of the subnet to join, in place of the default network.",
            ),
            Setting::optional(
                "service_account",
                "The address of a service account for the machines, which every job can then use.",
            ),
            Setting::optional("billing_dataset", "The BigQuery dataset of the billing export.")
                .with_default(config::DEFAULT_DATASET),
            Setting::optional(
                "billing_table",
                "The export's table, or project.dataset.table, in place of the standard one.",
            ),
        ];
        gcp.credential_fields = &[auth::KEY_FILE];
        gcp.credential_item = Some("stado-gcp");
        gcp.platform_identity =
            Some(PlatformIdentity::preferred("http://metadata.google.internal"));
        gcp.ceiling = Ceiling::Limits;
        gcp.offers = offers::declared();
        gcp.ssh_user = "ubuntu";
        gcp.ssh_remedy = Some(
            "add a firewall rule to the machines' network that allows TCP port 22 to the tag \
             stado-agent",
        );
        gcp.unique_names = true;
        gcp.spot = true;
        gcp.preemption_notice = Some(PREEMPTION_NOTICE);
        gcp.billing = Some("machine prices, the BigQuery billing export, credits and budgets");
        gcp.assets = Some("the project's assets");
        gcp.quota_requests = true;
        gcp.enforces_lifetime = true;
        gcp.self_stop = Some("poweroff");
        gcp.restarts = true;
        gcp.metering = Metering::by(Duration::from_mins(1));
        // The disk is counted at a rate that is meant to cover the most expensive region.
        gcp.metering.disk_gib_month = Money::cents(16);
        gcp.metering.address_hour = Money::micros(5000);
        gcp.guide = Some(guide::build);
        gcp.checked_against = "the vendor's API description and recorded answers";
        gcp
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::with_account(Gcp::new(config, credentials)?))
}
