//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const DEFAULT_REGION: &str = "us-east-1";

/// The settings of the Amazon EC2 adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default = "Config::blank")]
#[non_exhaustive]
pub struct Config {
    /// The region to rent in, and the only one that is listed.
    pub region: String,
    /// The id of the security group that machines join.
    pub security_group: String,
    /// The subnets to try, in order and one to a zone. Without any, those of the group's VPC.
    pub subnet_ids: Vec<String>,
    /// The image to boot. Without one, the newest Deep Learning Base image on Ubuntu 22.04.
    pub ami_id: Option<String>,
    /// The name of an instance profile for machines.
    pub iam_profile: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(security_group: impl Into<String>) -> Self {
        Self {
            region: DEFAULT_REGION.to_owned(),
            security_group: security_group.into(),
            subnet_ids: Vec::new(),
            ami_id: None,
            iam_profile: None,
            common: CommonSettings::default(),
        }
    }

    /// The defaults for serde. Validation rejects a required setting that stays blank.
    fn blank() -> Self {
        Self::new("")
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        Ok(Self {
            region: descriptor().host_label("region", &self.region)?,
            security_group: descriptor().required("security_group", &self.security_group)?,
            subnet_ids: self.subnet_ids.into_iter().filter_map(|id| non_blank(Some(id))).collect(),
            ami_id: non_blank(self.ami_id),
            iam_profile: non_blank(self.iam_profile),
            common: self.common,
        })
    }
}
