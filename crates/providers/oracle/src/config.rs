//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Oracle Cloud Infrastructure adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default = "Config::blank")]
#[non_exhaustive]
pub struct Config {
    /// The region to rent in and to list, such as `us-phoenix-1`.
    pub region: String,
    /// The OCID of the compartment to rent in and to list.
    pub compartment_id: String,
    /// The availability domain with its tenancy's prefix, such as `Uocm:PHX-AD-1`.
    pub availability_domain: String,
    /// The OCID of the subnet.
    pub subnet_id: String,
    /// The OCID of the image.
    pub image_id: String,
    /// A public key for the image's account, as a line of `authorized_keys`.
    pub ssh_public_key: Option<String>,
    /// The image's account. Without one it is `opc` on Oracle Linux, and else `ubuntu`.
    pub ssh_user: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(
        region: impl Into<String>,
        compartment_id: impl Into<String>,
        availability_domain: impl Into<String>,
        subnet_id: impl Into<String>,
        image_id: impl Into<String>,
    ) -> Self {
        Self {
            region: region.into(),
            compartment_id: compartment_id.into(),
            availability_domain: availability_domain.into(),
            subnet_id: subnet_id.into(),
            image_id: image_id.into(),
            ssh_public_key: None,
            ssh_user: None,
            common: CommonSettings::default(),
        }
    }

    /// The defaults for serde. Validation rejects a required setting that stays blank.
    fn blank() -> Self {
        Self::new("", "", "", "", "")
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        Ok(Self {
            region: descriptor().host_label("region", &self.region)?,
            compartment_id: required("compartment_id", &self.compartment_id)?,
            availability_domain: required("availability_domain", &self.availability_domain)?,
            subnet_id: required("subnet_id", &self.subnet_id)?,
            image_id: required("image_id", &self.image_id)?,
            ssh_public_key: non_blank(self.ssh_public_key),
            ssh_user: non_blank(self.ssh_user),
            common: self.common,
        })
    }

    /// The host is signed, so an HTTPS endpoint, such as another realm's, is addressed by its own
    /// name. A plain one is on loopback, where the client sends the vendor's name as the host.
    pub(crate) fn base_url(&self) -> String {
        let endpoint = self.common.endpoint.as_ref().map(ToString::to_string);
        let origin = endpoint.filter(|origin| origin.starts_with("https:"));
        let origin = origin.unwrap_or(format!("https://iaas.{}.oraclecloud.com", self.region));
        format!("{origin}/20160918")
    }
}
