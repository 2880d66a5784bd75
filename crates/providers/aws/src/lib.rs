#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod auth;
mod config;
mod offers;
mod provider;
mod refusal;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::descriptor::PlatformIdentity;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Aws;

/// Succeeds once a Spot notice exists, about two minutes before the instance is reclaimed.
const PREEMPTION_NOTICE: &str = concat!(
    r#"get() { curl -fsm5 --noproxy '*' -H "X-aws-ec2-metadata-token$1" -X$2 "$metadata/latest/$3"; }; "#,
    r#"get ": $(get '-ttl-seconds: 60' PUT api/token)" GET meta-data/spot/instance-action"#,
);

/// Amazon EC2's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut aws = Descriptor::new("aws", "AWS");
        aws.service = Some("EC2");
        aws.settings = vec![
            Setting::optional("region", "The region to rent in.")
                .proposing(config::DEFAULT_REGION)
                .with_default(config::DEFAULT_REGION)
                .scoping(),
            Setting::required(
                "security_group",
                "The id of the security group that machines join, which also fixes their VPC.",
            ),
            Setting::optional(
                "subnet_ids",
                "The subnets to try, in order and one to a zone, in place of those of the VPC.",
            )
            .of_kind(SettingKind::List),
            Setting::optional(
                "ami_id",
                "The image to boot, in place of the newest Deep Learning Base image on Ubuntu.",
            ),
            Setting::optional(
                "iam_profile",
                "The name of an instance profile for machines, whose role every job can use.",
            ),
        ];
        aws.credential_fields = &[auth::KEY_ID, auth::SECRET];
        aws.optional_credential_fields = &[auth::SESSION_TOKEN];
        aws.credential_item = Some("stado-aws");
        aws.platform_identity = Some(PlatformIdentity::fallback("http://169.254.169.254"));
        aws.ceiling = Ceiling::OverlayBesideLimits;
        aws.offers = offers::declared();
        aws.launch_interval = Duration::from_millis(500);
        aws.ssh_user = "ubuntu";
        aws.ssh_remedy = Some(
            "allow TCP port 22 from this host in the group that aws.security_group names, and use \
             subnets that route to an internet gateway",
        );
        aws.spot = true;
        aws.preemption_notice = Some(PREEMPTION_NOTICE);
        aws.self_stop = Some("poweroff");
        aws.stopping_deletes_spot = true;
        aws.restarts = true;
        aws.billing = Some("estimated machine prices");
        aws.assets = Some("the region's instances and volumes");
        aws.quota_requests = true;
        aws.enforces_lifetime = true;
        aws.metering = Metering::by(Duration::from_mins(1));
        // The disk is counted at a rate that is meant to cover the most expensive region.
        aws.metering.disk_gib_month = Money::cents(16);
        aws.metering.address_hour = Money::micros(5000);
        aws.checked_against =
            "the vendor's API description, recorded answers, its SDK's signatures and an emulator";
        aws
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::with_account(Aws::new(config, credentials)?))
}
