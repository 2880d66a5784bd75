use serde::Deserialize;
use stado_core::settings::{CommonSettings, given};
use stado_core::{ErrorKind, Result};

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
    /// The project's region, such as `eu-north1`. It serves only to read stock.
    pub region: Option<String>,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// These settings, a JWT that lasts five minutes, and no reading of stock.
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

    /// The settings as Nebius spells them, or an error if one that is needed is blank.
    pub(crate) fn checked(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        let given = |value| given(value).map(|value| value.to_lowercase());
        let invalid = |problem: &str| Err(descriptor().error(ErrorKind::InvalidConfig, problem));
        let checked = Self {
            project_id: required("project_id", &self.project_id)?,
            subnet_id: required("subnet_id", &self.subnet_id)?,
            image_family: required("image_family", &self.image_family)?,
            jwt_lifetime_seconds: self.jwt_lifetime_seconds,
            tenant_id: given(self.tenant_id),
            region: given(self.region),
            common: self.common,
        };
        if checked.jwt_lifetime_seconds == 0 {
            return invalid(&descriptor().missing_setting("jwt_lifetime_seconds"));
        }
        if checked.tenant_id.is_some() != checked.region.is_some() {
            return invalid("to read stock, set both nebius.tenant_id and nebius.region");
        }
        Ok(checked)
    }
}
