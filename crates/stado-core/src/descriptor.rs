//! What an adapter says about its vendor. Validation, environment overrides, the docs and the
//! behaviour suite all read this, so nothing above an adapter tests for a vendor by name.

use std::time::Duration;

use crate::Offer;
use crate::settings::ProviderSettings;

/// A vendor's names, settings, offers, limits and abilities.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Descriptor {
    /// The provider id, such as `lambda`.
    pub id: &'static str,
    /// The vendor's name in messages, such as `Lambda Cloud`.
    pub title: &'static str,
    /// Other names that the id may be written as.
    pub aliases: &'static [&'static str],
    /// What the vendor's environment overrides start with, before an underscore.
    pub env_prefix: String,
    /// The vendor's own settings.
    pub settings: Vec<Setting>,
    /// The fields of its credential, all required.
    pub credential_fields: &'static [&'static str],
    /// The declared offers, in order of preference.
    pub offers: Vec<Offer>,
    /// The offers under these settings, for a vendor that sizes or prices machines by them. The
    /// error names a setting that is wrong, and the fix. By default, the declared offers.
    pub offers_under: fn(&Descriptor, &ProviderSettings) -> Result<Vec<Offer>, String>,
    /// Whether its live catalogue has GPUs beyond the declared ones. Their accelerator ids end in
    /// their memory, as `nvidia-rtx-3060-12gb` does, and declaring quota for one makes it a rung.
    pub open_catalogue: bool,
    /// The least time between two launches.
    pub launch_interval: Duration,
    /// The least time between any two calls.
    pub request_interval: Duration,
    /// How long a machine may take from its launch to its agent's greeting.
    pub boot_timeout: Duration,
    /// Where the startup script runs.
    pub boots: Boots,
    /// The account that its machines are logged in to by SSH.
    pub ssh_user: &'static str,
    /// The variable in a container that names its worker, where the machine's name does not.
    pub worker_name_variable: Option<&'static str>,
    /// The variables that the vendor sets on a machine and that no job may see.
    pub secret_variables: &'static [&'static str],
    /// Whether it refuses a second machine of one name, so that a repeated launch cannot rent twice.
    pub unique_names: bool,
    /// Whether it rents preemptible machines to Stado.
    pub spot: bool,
    /// A shell line by which a machine ends its own billing without an account key.
    pub self_release: Option<&'static str>,
    /// What the adapter was checked against, in place of a live account.
    pub checked_against: &'static str,
}

/// Where a vendor runs the startup script.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boots {
    /// As root on a virtual or bare-metal machine.
    Machine,
    /// In a container, by way of [`container::script`](crate::container::script). The image is the
    /// request's, or else the vendor's `image` setting.
    Container,
    /// Nowhere: its machines are listed, read and released, but never dispatched.
    Never,
}

/// One of a vendor's own settings, `<provider>.<key>` in the profile.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Setting {
    /// Its name within the vendor's section.
    pub key: &'static str,
    /// What it means, as one sentence.
    pub meaning: &'static str,
    /// Whether the vendor cannot be enabled without it.
    pub required: bool,
    /// Whether it decides which machines a list shows, as a project does. After a change to such
    /// a setting, a machine that is not found may still exist.
    pub scopes_list: bool,
    /// What its value may be.
    pub kind: SettingKind,
    /// Its value when it is not set, written as a user would.
    pub default: Option<&'static str>,
    /// The key of the setting that this is another way to write. Where this one is set, that
    /// one's default does not apply.
    pub stands_for: Option<&'static str>,
}

/// What a [`Setting`] may be, and the JSON that [`ProviderSettings::values`] holds for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingKind {
    /// Any line of text: a string.
    Text,
    /// A whole number from 1: a number.
    Count,
    /// An amount of dollars: a number.
    Dollars,
    /// One of these words: a string.
    Choice(&'static [&'static str]),
    /// Any number of words: an array of strings.
    List,
    /// A length of time: a string that [`parse_duration`](crate::parse_duration) reads.
    Duration,
}

impl Descriptor {
    /// A vendor of on-demand virtual machines, with an `api_key` and no settings or offers yet.
    pub fn new(id: &'static str, title: &'static str) -> Self {
        Self {
            id,
            title,
            aliases: &[],
            env_prefix: id.to_uppercase().replace('-', "_"),
            settings: Vec::new(),
            credential_fields: &["api_key"],
            offers: Vec::new(),
            offers_under: |vendor, _| Ok(vendor.offers.clone()),
            open_catalogue: false,
            launch_interval: Duration::ZERO,
            request_interval: Duration::ZERO,
            boot_timeout: Duration::from_mins(15),
            boots: Boots::Machine,
            ssh_user: "root",
            worker_name_variable: None,
            secret_variables: &[],
            unique_names: false,
            spot: false,
            self_release: None,
            checked_against: "nothing",
        }
    }

    /// The environment variable for the setting or credential field `key`.
    pub fn env_var(&self, key: &str) -> String {
        format!("{}_{}", self.env_prefix, key.to_uppercase())
    }

    /// The role that its credential is stored under.
    pub fn credential_role(&self) -> String {
        format!("cloud-{}", self.id)
    }
}

impl Setting {
    /// A setting that the vendor cannot be enabled without.
    pub fn required(key: &'static str, meaning: &'static str) -> Self {
        let (kind, default, stands_for) = (SettingKind::Text, None, None);
        Self { key, meaning, required: true, scopes_list: false, kind, default, stands_for }
    }

    /// A setting that may be left out.
    pub fn optional(key: &'static str, meaning: &'static str) -> Self {
        Self { required: false, ..Self::required(key, meaning) }
    }

    /// Sets what its value may be, in place of text.
    #[must_use]
    pub fn of_kind(self, kind: SettingKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets its value for when it is not set.
    #[must_use]
    pub fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Makes it another way to write the setting `key`.
    #[must_use]
    pub fn standing_for(self, key: &'static str) -> Self {
        Self { stands_for: Some(key), ..self }
    }
}
