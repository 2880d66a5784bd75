//! The adapter's settings and their validation.

use stado_core::CudaVersion;
use stado_core::container::{cuda_setting, image_setting};
use stado_core::prelude::*;

use crate::descriptor;
const IMAGE_KEY: &str = "runpod.image";
const CUDA_KEY: &str = "runpod.min_cuda_version";

/// The settings of the RunPod adapter.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The container image of a request that names none.
    pub image: String,
    /// Whose hosts to rent.
    pub cloud_type: CloudType,
    /// The oldest CUDA version that a host's driver may support, such as `12.8`.
    pub min_cuda_version: Option<CudaVersion>,
    /// The settings common to all vendors.
    pub common: CommonSettings,
}

/// RunPod's two kinds of host, each with its own stock and prices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloudType {
    /// In data centres.
    Secure,
    /// Run by third parties.
    Community,
}

impl CloudType {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Secure => "SECURE",
            Self::Community => "COMMUNITY",
        }
    }

    fn parse(text: &str) -> Result<Self, SettingError> {
        let named = |kind: &Self| kind.as_str().eq_ignore_ascii_case(text.trim());
        let found = [Self::Secure, Self::Community].into_iter().find(named);
        found.ok_or_else(|| {
            SettingError::value("runpod.cloud_type", text, "write SECURE or COMMUNITY")
        })
    }
}

/// The profile's section, before validation.
#[derive(Deserialize)]
struct RawConfig {
    image: Option<String>,
    cloud_type: Option<String>,
    min_cuda_version: Option<String>,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(image: impl Into<String>, cloud_type: CloudType) -> Self {
        let image = image.into();
        let common = CommonSettings::default();
        Self { image, cloud_type, min_cuda_version: None, common }
    }

    pub(crate) fn read(settings: &ProviderSettings) -> Result<Self> {
        let raw: RawConfig = settings.parse(descriptor())?;
        let cloud_type =
            raw.cloud_type.ok_or_else(|| invalid(descriptor().missing_setting("cloud_type")))?;
        Ok(Self {
            image: raw.image.unwrap_or_default(),
            cloud_type: CloudType::parse(&cloud_type).map_err(invalid)?,
            min_cuda_version: cuda_setting(CUDA_KEY, raw.min_cuda_version).map_err(invalid)?,
            common: settings.common.clone(),
        })
    }

    /// Trims the image's name. Fails if it is missing or invalid.
    pub(crate) fn validated(self) -> Result<Self> {
        let image = image_setting(IMAGE_KEY, &self.image).map_err(invalid)?;
        Ok(Self { image: descriptor().required("image", &image)?, ..self })
    }

    /// The stricter of the setting and what a job has `asked` for.
    pub(crate) fn min_cuda(&self, asked: Option<CudaVersion>) -> Option<CudaVersion> {
        self.min_cuda_version.max(asked)
    }
}

/// Validates the settings that are present.
pub(crate) fn check(settings: &ProviderSettings) -> Result<(), SettingError> {
    let raw: RawConfig = settings.parse(descriptor())?;
    raw.cloud_type.as_deref().map(CloudType::parse).transpose()?;
    image_setting(IMAGE_KEY, &raw.image.unwrap_or_default())?;
    cuda_setting(CUDA_KEY, raw.min_cuda_version)?;
    Ok(())
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    descriptor().invalid_config(problem)
}
