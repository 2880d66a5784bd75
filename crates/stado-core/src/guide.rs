//! Lists the valid values of a vendor's settings, for interactive setup and for validation.

use async_trait::async_trait;

use crate::credential::SharedCredentials;
use crate::settings::ProviderSettings;
use crate::{Descriptor, Result};

/// Builds a vendor's [`Guide`] from settings that may be incomplete. This makes no call.
pub type GuideFactory = fn(&ProviderSettings, SharedCredentials) -> Result<Box<dyn Guide>>;

/// The part of a vendor's API that works before its settings are complete.
#[async_trait]
pub trait Guide: Send + Sync {
    /// The vendor's names, settings and abilities.
    fn descriptor(&self) -> &'static Descriptor;

    /// What the setting `key` can be, given the settings that come before it in the descriptor.
    /// `None` if the vendor does not list that, or if one of those settings is still missing.
    async fn choices(&self, key: &str) -> Result<Option<Choices>>;

    /// Adds a line of `authorized_keys` to the account under `name`, and returns the value for the
    /// setting that is a [registered key](SshKey::Registered).
    async fn register_ssh_key(&self, _name: &str, _public_key: &str) -> Result<String> {
        Err(self.descriptor().unsupported("it keeps no SSH keys for Stado"))
    }
}

/// The values that a vendor lists for one setting.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choices {
    /// The most useful first.
    pub values: Vec<Choice>,
    /// Whether a value that is not among them is certain to fail.
    pub is_complete: bool,
}

/// One value of a setting.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// As it is written in the profile.
    pub value: String,
    /// A label for people; empty if the value needs none.
    pub label: String,
    /// Other ways to write it that the adapter accepts, such as a name for an id.
    pub also: Vec<String>,
}

/// How a setting gives the vendor an SSH key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SshKey {
    /// As the name or id of one that is [registered](Guide::register_ssh_key) in the account.
    Registered,
    /// As a line of `authorized_keys`.
    Line,
}

/// Whether two lines of `authorized_keys` have the same key, whatever their comments.
#[doc(hidden)]
pub fn is_same_ssh_key(a: &str, b: &str) -> bool {
    a.split_whitespace().nth(1) == b.split_whitespace().nth(1)
}

impl Choices {
    /// A complete list of the valid values.
    pub fn all(values: impl IntoIterator<Item = Choice>) -> Self {
        Self { values: values.into_iter().collect(), is_complete: true }
    }

    /// A partial list of the valid values.
    pub fn some(values: impl IntoIterator<Item = Choice>) -> Self {
        Self { is_complete: false, ..Self::all(values) }
    }

    /// Whether `value` is one of them, in any letter case.
    pub fn lists(&self, value: &str) -> bool {
        let mut spellings = self.values.iter().flat_map(|it| it.also.iter().chain([&it.value]));
        spellings.any(|spelling| spelling.eq_ignore_ascii_case(value.trim()))
    }
}

impl Choice {
    /// A value with no other spelling.
    pub fn new(value: impl Into<String>, label: impl Into<String>) -> Self {
        Self { value: value.into(), label: label.into(), also: Vec::new() }
    }

    /// Adds another way to write it.
    #[must_use]
    pub fn also(mut self, spelling: impl Into<String>) -> Self {
        self.also.push(spelling.into());
        self
    }
}
