#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod guide;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::gpus::{A100_80, Gpu, H100, L40, RTX_4090, RTX_A6000};
use stado_core::prelude::*;

pub use crate::provider::Oblivus;

/// Oblivus Cloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut oblivus = Descriptor::new("oblivus", "Oblivus Cloud");
        oblivus.ssh_user = "ubuntu";
        oblivus.settings = vec![
            Setting::required("location", "The site to rent at, such as MON1 or OSL1."),
            Setting::required("os_label", "The image's family, such as UBUNTU.")
                .proposing("UBUNTU"),
            Setting::required("os_name", "The image within that family, such as ubuntu2204.")
                .proposing("ubuntu2204"),
            Setting::required("ssh_public_key", "A public key, as a line of authorized_keys.")
                .holding(SshKey::Line),
            Setting::optional("ssh_user", "The image's account.").with_default(oblivus.ssh_user),
        ];
        oblivus.offers = declared_offers();
        oblivus.boot_timeout = Duration::from_mins(20);
        oblivus.ssh_user_setting = Some("ssh_user");
        oblivus.ssh_remedy = Some("set oblivus.ssh_user to the image's account");
        oblivus.metering = Metering::by(Duration::from_mins(1));
        oblivus.guide = Some(|settings, credentials| {
            let config =
                Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
            Ok(Box::new(guide::SetupGuide(Oblivus::unvalidated(config, credentials)?)))
        });
        oblivus.checked_against = "second-hand notes only";
        oblivus
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Oblivus::new(config, credentials)?))
}

const PRICE_DATE: &str = "2026-11-03";
const ROOT_DISK: Size = Size::gib(100);

/// Flavor, the kind of its one GPU, and cents an hour.
const FLAVORS: &[(&str, Gpu, u64)] = &[
    ("RTX_4090_x1", RTX_4090, 64),
    ("RTX_A6000_x1", RTX_A6000, 55),
    ("L40_x1", L40, 105),
    ("A100_PCIE_80GB_x1", A100_80, 147),
    ("H100_PCIE_80GB_x1", H100, 350),
];

fn declared_offers() -> Vec<Offer> {
    let offers = FLAVORS.iter().map(|&(name, gpu, cents)| {
        let mut offer = gpu.offer(name, 1);
        offer.disk = Some(ROOT_DISK);
        offer.with_estimate(Money::cents(cents), PRICE_DATE)
    });
    offers.collect()
}

/// The flavor without its `_xN`, which is the key for stock and prices.
fn flavor_family(offer: &Offer) -> &str {
    let flavor = offer.instance_type.as_str();
    flavor.rsplit_once("_x").map_or(flavor, |(family, _)| family)
}

/// The settings of the Oblivus Cloud adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// The site to rent at, such as `MON1`. Machines of all sites are listed.
    pub location: String,
    /// The image's family, such as `UBUNTU`.
    pub os_label: String,
    /// The image within that family, such as `ubuntu2204`.
    pub os_name: String,
    /// A public key, as a line of `authorized_keys`.
    pub ssh_public_key: String,
    /// The image's account, if it is not `ubuntu`.
    pub ssh_user: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(
        location: impl Into<String>,
        os_label: impl Into<String>,
        os_name: impl Into<String>,
        ssh_public_key: impl Into<String>,
    ) -> Self {
        Self {
            location: location.into(),
            os_label: os_label.into(),
            os_name: os_name.into(),
            ssh_public_key: ssh_public_key.into(),
            ..Self::default()
        }
    }

    fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        Ok(Self {
            location: required("location", &self.location)?.to_uppercase(),
            os_label: required("os_label", &self.os_label)?,
            os_name: required("os_name", &self.os_name)?,
            ssh_public_key: required("ssh_public_key", &self.ssh_public_key)?,
            ssh_user: non_blank(self.ssh_user),
            common: self.common,
        })
    }
}
