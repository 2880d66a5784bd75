#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod guide;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::gpus::{H100, H200};
use stado_core::prelude::*;

pub use crate::provider::VoltagePark;

/// Voltage Park's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut park = Descriptor::new("voltage-park", "Voltage Park");
        park.aliases = &["voltagepark"];
        park.settings =
            vec![Setting::optional("location", "The UUID of the one location to rent at.")];
        park.offers = declared_offers();
        park.ssh_user = "user";
        park.guide = Some(|settings, credentials| {
            let config = Config { common: settings.common.clone(), location: None };
            Ok(Box::new(guide::SetupGuide(VoltagePark::new(config, credentials)?)))
        });
        park.checked_against = "second-hand notes only";
        park
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(VoltagePark::new(config, credentials)?))
}

const PRICE_DATE: &str = "2026-08-25";
const CENTS_PER_H100: u64 = 199;

fn declared_offers() -> Vec<Offer> {
    let h100 = |gpus| {
        let price = Money::cents(CENTS_PER_H100 * u64::from(gpus));
        H100.offer(&instance_type("h100-sxm5-80gb", gpus), gpus).with_estimate(price, PRICE_DATE)
    };
    let mut one = h100(1).with_host(26, 116);
    one.disk = Some(Size::gib(2400));
    vec![one, H200.offer("h200-sxm5-141gb", 1), h100(2), h100(4), h100(8)]
}

/// Voltage Park names only the GPU. We use that name for one GPU, and add `.4x` for four.
fn instance_type(gpu_key: &str, gpus: u32) -> String {
    if gpus == 1 { gpu_key.to_owned() } else { format!("{gpu_key}.{gpus}x") }
}

fn gpu_key(offer: &Offer) -> &str {
    let name = offer.instance_type.as_str();
    name.strip_suffix(&format!(".{}x", offer.gpus)).unwrap_or(name)
}

/// The settings of the Voltage Park adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The UUID of the one location to rent at. Machines of all locations are listed.
    pub location: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Returns the defaults, since no setting is required.
    pub fn new() -> Self {
        Self::default()
    }

    /// Normalises the location. Fails if it is not a UUID, since a name would look sold out.
    fn validated(self) -> Result<Self> {
        let location = non_blank(self.location).map(|it| it.to_lowercase());
        if let Some(other) = location.as_deref().filter(|it| !is_uuid(it)) {
            let fix = "write a location's UUID, or unset it";
            return Err(descriptor().invalid_setting("location", other, fix));
        }
        Ok(Self { location, common: self.common })
    }
}
