use serde::Deserialize;
use stado_core::Result;
use stado_core::settings::{CommonSettings, given};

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
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// The required setting, and defaults for the others.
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

    /// What a profile's section is laid over. The adapter refuses what stays blank, by its name.
    fn blank() -> Self {
        Self::new("")
    }

    /// The settings as AWS spells them, or an error that names one which cannot be used.
    pub(crate) fn checked(self) -> Result<Self> {
        Ok(Self {
            region: descriptor().host_label("region", &self.region)?,
            security_group: descriptor().required("security_group", &self.security_group)?,
            subnet_ids: self.subnet_ids.into_iter().filter_map(|id| given(Some(id))).collect(),
            ami_id: given(self.ami_id),
            iam_profile: given(self.iam_profile),
            common: self.common,
        })
    }
}
