use serde::Deserialize;
use stado_core::settings::{CommonSettings, ProviderSettings, given};
use stado_core::{CudaVersion, container};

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
    /// The settings that every vendor has.
    pub common: CommonSettings,
}

/// The profile's section.
#[derive(Deserialize)]
struct Written {
    image: Option<String>,
    min_cuda_version: Option<String>,
}

impl Config {
    /// The required setting, and defaults for the others.
    pub fn new(image: impl Into<String>) -> Self {
        Self { image: image.into(), min_cuda_version: None, common: CommonSettings::default() }
    }

    /// Reads a profile's section, or says what is wrong with a setting that is present.
    pub(crate) fn read(settings: &ProviderSettings) -> Result<Self, String> {
        let written: Written = settings.parse(descriptor()).map_err(|error| error.to_string())?;
        let min_cuda_version = match given(written.min_cuda_version) {
            Some(bad) if !container::is_cuda_version(&bad) => {
                let fix = "write it as 12.8";
                return Err(format!("vast-rental.min_cuda_version cannot be `{bad}`; {fix}"));
            }
            version => version.and_then(|version| version.parse().ok()),
        };
        let image = written.image.unwrap_or_default();
        Self { image, min_cuda_version, common: settings.common.clone() }.tidied()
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
