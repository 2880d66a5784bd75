//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Nebius AI Cloud adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The project to rent in and to list, which decides the region.
    #[serde(default)]
    pub project_id: String,
    /// A subnet of that project.
    #[serde(default)]
    pub subnet_id: String,
    /// The image family to boot, such as `ubuntu24.04-cuda13.0`.
    #[serde(default)]
    pub image_family: String,
    /// How long the JWT is valid. Nebius decides how long the access token for it lasts.
    #[serde(default)]
    pub jwt_lifetime_seconds: u32,
    /// The project's tenant. With it and `region`, stock is read before a launch.
    pub tenant_id: Option<String>,
    /// The project's region, such as `eu-north1`. It is used only to read stock.
    pub region: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings. The JWT lasts five minutes, and stock is not read.
    pub fn new(
        project_id: impl Into<String>,
        subnet_id: impl Into<String>,
        image_family: impl Into<String>,
    ) -> Self {
        Self {
            project_id: project_id.into(),
            subnet_id: subnet_id.into(),
            image_family: image_family.into(),
            jwt_lifetime_seconds: 300,
            tenant_id: None,
            region: None,
            common: CommonSettings::default(),
        }
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        let non_blank = |value| non_blank(value).map(|value| value.to_lowercase());
        let invalid = |problem: &str| Err(descriptor().invalid_config(problem));
        let validated = Self {
            project_id: required("project_id", &self.project_id)?,
            subnet_id: required("subnet_id", &self.subnet_id)?,
            image_family: required("image_family", &self.image_family)?,
            jwt_lifetime_seconds: self.jwt_lifetime_seconds,
            tenant_id: non_blank(self.tenant_id),
            region: non_blank(self.region),
            common: self.common,
        };
        if validated.jwt_lifetime_seconds == 0 {
            return invalid(&descriptor().missing_setting("jwt_lifetime_seconds"));
        }
        if validated.tenant_id.is_some() != validated.region.is_some() {
            return invalid("to read stock, set both nebius.tenant_id and nebius.region");
        }
        Ok(validated)
    }
}
