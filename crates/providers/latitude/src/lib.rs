#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod attachments;
mod guide;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::provider::Latitude;

/// Latitude.sh's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut latitude = Descriptor::new("latitude", "Latitude.sh");
        latitude.aliases = &["latitude-sh"];
        latitude.settings = vec![
            Setting::required("project", "The id or slug of an on-demand project.").scoping(),
            Setting::required("site", "The site to rent in, such as DAL."),
            Setting::optional(
                "operating_system",
                "The slug of the system to boot, in place of ubuntu24_ml_in_a_box.",
            ),
            Setting::optional("ssh_key", "The id of an SSH key to install, for an operator.")
                .holding(SshKey::Registered),
        ];
        latitude.offers = offers::declared();
        latitude.ssh_user = "ubuntu";
        latitude.guide = Some(|settings, credentials| {
            let config =
                Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
            Ok(Box::new(guide::SetupGuide(Latitude::unvalidated(config, credentials)?)))
        });
        latitude.checked_against =
            "the vendor's SDK and examples, and recorded answers about user data only";
        latitude
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Latitude::new(config, credentials)?))
}

/// The settings of the Latitude.sh adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// The id or slug of the project to rent in. Only its machines are listed.
    pub project: String,
    /// The site to rent in, such as `DAL`. Machines of all sites are listed.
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
        Self { project: project.into(), site: site.into(), ..Self::default() }
    }

    /// The default account of the cloud image of `operating_system`.
    fn ssh_user(&self) -> &'static str {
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

    fn validated(self) -> Result<Self> {
        Ok(Self {
            project: descriptor().required("project", &self.project)?,
            site: descriptor().required("site", &self.site)?.to_uppercase(),
            operating_system: non_blank(self.operating_system),
            ssh_key: non_blank(self.ssh_key),
            common: self.common,
        })
    }
}
