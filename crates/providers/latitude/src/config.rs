//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Latitude.sh adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The id or slug of the project to rent in. Only its machines are listed.
    #[serde(default)]
    pub project: String,
    /// The site to rent in, such as `DAL`. Machines of all sites are listed.
    #[serde(default)]
    pub site: String,
    /// The slug of the system to boot. Without one a GPU plan boots `ubuntu24_ml_in_a_box`.
    pub operating_system: Option<String>,
    /// The id of an SSH key to install.
    pub ssh_key: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(project: impl Into<String>, site: impl Into<String>) -> Self {
        let project = project.into();
        let site = site.into();
        let common = CommonSettings::default();
        Self { project, site, operating_system: None, ssh_key: None, common }
    }

    /// The default account of the cloud image of `operating_system`.
    pub(crate) fn ssh_user(&self) -> &'static str {
        const USERS: [(&str, &str); 6] = [
            ("debian", "debian"),
            ("rocky", "rocky"),
            ("alma", "almalinux"),
            ("centos", "centos"),
            ("fedora", "fedora"),
            ("rhel", "cloud-user"),
        ];
        let system = self.operating_system.as_deref().unwrap_or_default().to_lowercase();
        let known = USERS.into_iter().find(|(family, _)| system.starts_with(family));
        known.map_or(descriptor().ssh_user, |(_, user)| user)
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        Ok(Self {
            project: descriptor().required("project", &self.project)?,
            site: descriptor().required("site", &self.site)?.to_uppercase(),
            operating_system: non_blank(self.operating_system),
            ssh_key: non_blank(self.ssh_key),
            common: self.common,
        })
    }
}
