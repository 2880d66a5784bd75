use serde::Deserialize;
use stado_core::settings::CommonSettings;
use stado_core::{CudaVersion, container};

use crate::descriptor;

const USUAL_CUDA_VERSION: &str = "12.4";

/// The settings of the adapter that rents from Vast.ai.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The container image of a request that names none.
    #[serde(default)]
    pub image: String,
    /// The oldest CUDA version that a host's driver may support; `12.4` if unset.
    pub min_cuda_version: Option<String>,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// The required setting, and defaults for the others.
    pub fn new(image: impl Into<String>) -> Self {
        Self { image: image.into(), min_cuda_version: None, common: CommonSettings::default() }
    }

    /// The settings without stray white space, or what is wrong with one that is present.
    pub(crate) fn tidied(self) -> Result<Self, String> {
        let image = self.image.trim().to_owned();
        if image.contains(char::is_whitespace) {
            let fix = "write one name, such as ubuntu:22.04";
            return Err(format!("vast-rental.image cannot be `{image}`; {fix}"));
        }
        let version = self.min_cuda_version.as_deref().map(str::trim).filter(|it| !it.is_empty());
        if let Some(bad) = version.filter(|version| !container::is_cuda_version(version)) {
            return Err(format!(
                "vast-rental.min_cuda_version cannot be `{bad}`; write it as 12.8"
            ));
        }
        Ok(Self { image, min_cuda_version: version.map(str::to_owned), common: self.common })
    }

    /// As [`tidied`](Self::tidied), and the image must be present.
    pub(crate) fn checked(self) -> Result<Self, String> {
        let complete = Some(self.tidied()?).filter(|config| !config.image.is_empty());
        complete.ok_or_else(|| descriptor().missing_setting("image"))
    }

    /// The stricter of the setting and what a job has `asked` for.
    pub(crate) fn least_cuda(&self, asked: Option<CudaVersion>) -> Option<CudaVersion> {
        self.min_cuda_version.as_deref().unwrap_or(USUAL_CUDA_VERSION).parse().ok().max(asked)
    }
}
