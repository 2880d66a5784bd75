//! The adapter's settings and their validation.

use stado_core::CudaVersion;
use stado_core::container::{cuda_setting, image_setting};
use stado_core::prelude::*;

use crate::descriptor;

const DEFAULT_CUDA_VERSION: &str = "12.4";

/// The settings of the adapter that rents from Vast.ai.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The container image of a request that names none.
    pub image: String,
    /// The oldest CUDA version that a host's driver may support; `12.4` if unset.
    pub min_cuda_version: Option<CudaVersion>,
    /// What a host's network must offer; `None` accepts any.
    pub network: Option<NetworkFilter>,
    /// The settings common to all vendors.
    pub common: CommonSettings,
}

/// Limits on a host's download speed and on the prices that it sets for traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkFilter {
    /// The minimum download speed, in megabits a second.
    pub min_download_mbps: u32,
    /// The highest price of one GB that an instance downloads.
    pub max_download_price: Money,
    /// The highest price of one GB that an instance uploads.
    pub max_upload_price: Money,
}

impl Default for NetworkFilter {
    fn default() -> Self {
        Self {
            min_download_mbps: 128,
            max_download_price: Money::cents(2),
            max_upload_price: Money::cents(2),
        }
    }
}

pub(crate) fn settings() -> Vec<Setting> {
    use SettingKind::{Choice, Count, Dollars};
    let of = |kind, key, meaning| Setting::optional(key, meaning).of_kind(kind);
    vec![
        Setting::required("image", "The container image of a job that names none.")
            .proposing("pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"),
        Setting::optional(
            "min_cuda_version",
            "The oldest CUDA version that a host's driver may support; 12.4 if unset.",
        )
        .proposing("12.8"),
        of(Count, "min_download_mbps", "A host's minimum download speed, in megabits a second.")
            .with_default("128"),
        of(Dollars, "max_download_price", "The most that a host may charge for a GB downloaded.")
            .with_default("0.02"),
        of(Dollars, "max_upload_price", "The most that a host may charge for a GB uploaded.")
            .with_default("0.02"),
        of(
            Choice(&["on", "off"]),
            "network_filter",
            "Whether hosts are filtered by download speed and the price of traffic.",
        )
        .with_default("on"),
    ]
}

/// The profile's section, before validation.
#[derive(Deserialize)]
struct RawConfig {
    image: Option<String>,
    min_cuda_version: Option<String>,
    min_download_mbps: Option<u32>,
    max_download_price: Option<f64>,
    max_upload_price: Option<f64>,
    network_filter: Option<String>,
}

impl RawConfig {
    fn network(&self) -> Result<Option<NetworkFilter>, SettingError> {
        match self.network_filter.as_deref() {
            None | Some("on") => {}
            Some("off") => return Ok(None),
            Some(other) => {
                let key = "vast-rental.network_filter";
                return Err(SettingError::value(key, other, "write on or off"));
            }
        }
        let price = |key, dollars| {
            Money::dollars(dollars)
                .ok_or_else(|| SettingError::value(key, dollars, "write dollars, such as 0.02"))
        };
        let mut filter = NetworkFilter::default();
        filter.min_download_mbps = self.min_download_mbps.unwrap_or(filter.min_download_mbps);
        if let Some(dollars) = self.max_download_price {
            filter.max_download_price = price("vast-rental.max_download_price", dollars)?;
        }
        if let Some(dollars) = self.max_upload_price {
            filter.max_upload_price = price("vast-rental.max_upload_price", dollars)?;
        }
        Ok(Some(filter))
    }
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(image: impl Into<String>) -> Self {
        Self {
            image: image.into(),
            min_cuda_version: None,
            network: Some(NetworkFilter::default()),
            common: CommonSettings::default(),
        }
    }

    /// Reads a profile's section, and validates the settings that are present.
    pub(crate) fn read(settings: &ProviderSettings) -> Result<Self, SettingError> {
        let raw: RawConfig = settings.parse(descriptor())?;
        Ok(Self {
            network: raw.network()?,
            min_cuda_version: cuda_setting("vast-rental.min_cuda_version", raw.min_cuda_version)?,
            image: image_setting(descriptor(), &raw.image.unwrap_or_default())?,
            common: settings.common.clone(),
        })
    }

    /// The stricter of the setting and the version that a job has `requested`.
    pub(crate) fn min_cuda(&self, requested: Option<CudaVersion>) -> Option<CudaVersion> {
        self.min_cuda_version.or_else(|| DEFAULT_CUDA_VERSION.parse().ok()).max(requested)
    }
}
