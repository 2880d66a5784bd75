use serde::Deserialize;
use stado_core::descriptor::{Setting, SettingKind};
use stado_core::settings::{CommonSettings, ProviderSettings, given};
use stado_core::{CudaVersion, Money, container};

use crate::descriptor;

const USUAL_CUDA_VERSION: &str = "12.4";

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
    /// The settings that every vendor has.
    pub common: CommonSettings,
}

/// Limits on a host's download speed and on the prices that it sets for traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkFilter {
    /// The least download speed, in megabits a second.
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
        of(Count, "min_download_mbps", "A host's least download speed, in megabits a second.")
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

/// The profile's section.
#[derive(Deserialize)]
struct Written {
    image: Option<String>,
    min_cuda_version: Option<String>,
    min_download_mbps: Option<u32>,
    max_download_price: Option<f64>,
    max_upload_price: Option<f64>,
    network_filter: Option<String>,
}

impl Written {
    fn network(&self) -> Result<Option<NetworkFilter>, String> {
        match self.network_filter.as_deref() {
            None | Some("on") => {}
            Some("off") => return Ok(None),
            Some(other) => {
                return Err(format!(
                    "vast-rental.network_filter cannot be `{other}`; write on or off"
                ));
            }
        }
        let price = |key: &str, written: Option<f64>, default: Money| match written {
            None => Ok(default),
            Some(dollars) => Money::dollars(dollars).ok_or_else(|| {
                format!("vast-rental.{key} cannot be `{dollars}`; write dollars, such as 0.02")
            }),
        };
        let default = NetworkFilter::default();
        Ok(Some(NetworkFilter {
            min_download_mbps: self.min_download_mbps.unwrap_or(default.min_download_mbps),
            max_download_price: price(
                "max_download_price",
                self.max_download_price,
                default.max_download_price,
            )?,
            max_upload_price: price(
                "max_upload_price",
                self.max_upload_price,
                default.max_upload_price,
            )?,
        }))
    }
}

impl Config {
    /// The required setting, and defaults for the others.
    pub fn new(image: impl Into<String>) -> Self {
        Self {
            image: image.into(),
            min_cuda_version: None,
            network: Some(NetworkFilter::default()),
            common: CommonSettings::default(),
        }
    }

    /// Reads a profile's section, or says what is wrong with a setting that is present.
    pub(crate) fn read(settings: &ProviderSettings) -> Result<Self, String> {
        let written: Written = settings.parse(descriptor()).map_err(|error| error.to_string())?;
        let network = written.network()?;
        let min_cuda_version = match given(written.min_cuda_version) {
            Some(bad) if !container::is_cuda_version(&bad) => {
                let fix = "write it as 12.8";
                return Err(format!("vast-rental.min_cuda_version cannot be `{bad}`; {fix}"));
            }
            version => version.and_then(|version| version.parse().ok()),
        };
        let image = written.image.unwrap_or_default();
        Self { image, min_cuda_version, network, common: settings.common.clone() }.tidied()
    }

    /// The settings without stray white space, or what is wrong with the image's name.
    fn tidied(self) -> Result<Self, String> {
        let image = self.image.trim().to_owned();
        if image.contains(char::is_whitespace) {
            let fix = "write one name, such as ubuntu:22.04";
            return Err(format!("vast-rental.image cannot be `{image}`; {fix}"));
        }
        Ok(Self { image, ..self })
    }

    /// As [`tidied`](Self::tidied), and the image must be present.
    pub(crate) fn checked(self) -> Result<Self, String> {
        let complete = Some(self.tidied()?).filter(|config| !config.image.is_empty());
        complete.ok_or_else(|| descriptor().missing_setting("image"))
    }

    /// The stricter of the setting and what a job has `asked` for.
    pub(crate) fn least_cuda(&self, asked: Option<CudaVersion>) -> Option<CudaVersion> {
        self.min_cuda_version.or_else(|| USUAL_CUDA_VERSION.parse().ok()).max(asked)
    }
}
