use serde::Deserialize;
use stado_core::settings::{CommonSettings, ProviderSettings};
use stado_core::{CudaVersion, Error, ErrorKind, Result, container};

use crate::descriptor;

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
    /// The settings that every vendor has.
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
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Secure => "SECURE",
            Self::Community => "COMMUNITY",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let named = |kind: &Self| kind.word().eq_ignore_ascii_case(text.trim());
        [Self::Secure, Self::Community].into_iter().find(named).ok_or_else(|| {
            format!("runpod.cloud_type cannot be `{text}`; write SECURE or COMMUNITY")
        })
    }
}

#[derive(Deserialize)]
struct Written {
    image: Option<String>,
    cloud_type: Option<String>,
    min_cuda_version: Option<String>,
}

impl Config {
    /// The required settings, and defaults for the others.
    pub fn new(image: impl Into<String>, cloud_type: CloudType) -> Self {
        let (image, common) = (image.into(), CommonSettings::default());
        Self { image, cloud_type, min_cuda_version: None, common }
    }

    pub(crate) fn read(settings: &ProviderSettings) -> Result<Self> {
        let written: Written = settings.parse(descriptor())?;
        let cloud_type = written.cloud_type.ok_or_else(|| missing("cloud_type"))?;
        Ok(Self {
            image: written.image.unwrap_or_default(),
            cloud_type: CloudType::parse(&cloud_type).map_err(invalid)?,
            min_cuda_version: cuda_version(written.min_cuda_version.as_deref()).map_err(invalid)?,
            common: settings.common.clone(),
        })
    }

    /// The settings without stray white space, or an error that names a wrong one.
    pub(crate) fn checked(self) -> Result<Self> {
        let image = image(&self.image).map_err(invalid)?.ok_or_else(|| missing("image"))?;
        Ok(Self { image, ..self })
    }

    /// The stricter of the setting and what a job has `asked` for.
    pub(crate) fn least_cuda(&self, asked: Option<CudaVersion>) -> Option<CudaVersion> {
        self.min_cuda_version.max(asked)
    }
}

/// Refuses a setting that is present and wrong.
pub(crate) fn check(settings: &ProviderSettings) -> Result<(), String> {
    let written: Written = settings.parse(descriptor()).map_err(|error| error.to_string())?;
    written.cloud_type.as_deref().map(CloudType::parse).transpose()?;
    image(&written.image.unwrap_or_default())?;
    cuda_version(written.min_cuda_version.as_deref()).map(drop)
}

fn image(text: &str) -> Result<Option<String>, String> {
    match text.trim() {
        "" => Ok(None),
        name if name.contains(char::is_whitespace) => {
            Err(format!("runpod.image cannot be `{name}`; write one name, such as ubuntu:22.04"))
        }
        name => Ok(Some(name.to_owned())),
    }
}

fn cuda_version(text: Option<&str>) -> Result<Option<CudaVersion>, String> {
    match text.unwrap_or_default().trim() {
        "" => Ok(None),
        version if container::is_cuda_version(version) => Ok(version.parse().ok()),
        other => Err(format!("runpod.min_cuda_version cannot be `{other}`; write it as 12.8")),
    }
}

fn missing(key: &str) -> Error {
    invalid(descriptor().missing_setting(key))
}

fn invalid(problem: String) -> Error {
    descriptor().error(ErrorKind::InvalidConfig, problem)
}
