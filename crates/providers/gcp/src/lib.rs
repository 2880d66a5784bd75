#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod api;
mod assets;
mod billing;
mod export;
mod guide;
mod offers;
mod order;
mod provider;
mod quota_requests;
mod vendor_api;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::descriptor::PlatformIdentity;
use stado_core::prelude::*;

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
                .proposing(DEFAULT_REGION)
                .of_kind(SettingKind::List)
                .with_default(DEFAULT_REGION),
            Setting::optional(
                "image",
                "The path of an image or family, or the name of a Deep Learning VM family.",
            )
            .with_default(DEFAULT_IMAGE),
            Setting::optional(
                "subnetwork",
                "The name or path of the subnet to join, in place of the default network.",
            ),
            Setting::optional(
                "service_account",
                "The address of a service account for the machines, which every job can then use.",
            ),
            Setting::optional("billing_dataset", "The BigQuery dataset of the billing export.")
                .with_default(DEFAULT_DATASET),
            Setting::optional(
                "billing_table",
                "The export's table, or project.dataset.table, in place of the standard one.",
            ),
        ];
        gcp.credential_fields = &[vendor_api::KEY_FILE];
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

const DEFAULT_REGION: &str = "us-central1";
const DEFAULT_IMAGE: &str = "common-cu129-ubuntu-2404-nvidia-580";
const DEFAULT_DATASET: &str = "billing_export";

/// The settings of the Google Cloud adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// The id of the project to rent in.
    pub project: String,
    /// The regions to rent in, in order of preference; `us-central1` if empty. Machines of all
    /// regions are listed.
    pub regions: Vec<String>,
    /// The path of the image or family to boot, or the name of a Deep Learning VM family.
    pub image: Option<String>,
    /// The name that the subnet has in each region, or its path. Without one, machines join the
    /// network `default`.
    pub subnetwork: Option<String>,
    /// The address of the machines' service account. Without one they have no identity.
    pub service_account: Option<String>,
    /// The BigQuery dataset of the billing export; `billing_export` if unset.
    pub billing_dataset: Option<String>,
    /// The export's table, perhaps after its project and dataset. Without one, the standard
    /// export of the project's billing account is read.
    pub billing_table: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(project: impl Into<String>) -> Self {
        Self {
            project: project.into(),
            regions: vec![DEFAULT_REGION.to_owned()],
            ..Self::default()
        }
    }

    fn validated(self) -> Result<Self> {
        let project = descriptor().required("project", &self.project)?.to_lowercase();
        // An older project's id starts with its domain and a colon.
        if !is_name(&project, "-.:") {
            let fix = "write the project's id, not its name";
            return Err(descriptor().invalid_setting("project", &project, fix));
        }
        let mut regions = Vec::new();
        for region in &self.regions {
            let region = descriptor().host_label("regions", region)?;
            if !regions.contains(&region) {
                regions.push(region);
            }
        }
        if regions.is_empty() {
            regions.push(DEFAULT_REGION.to_owned());
        }
        Ok(Self {
            project,
            regions,
            image: non_blank(self.image),
            subnetwork: non_blank(self.subnetwork),
            service_account: non_blank(self.service_account),
            billing_dataset: non_blank(self.billing_dataset),
            billing_table: non_blank(self.billing_table),
            common: self.common,
        })
    }
}

/// Whether `text` starts with a letter or digit, and has only those and `marks`.
fn is_name(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}
