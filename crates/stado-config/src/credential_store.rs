//! Where credentials are kept.

use std::path::PathBuf;
use std::str::FromStr;

use stado_core::settings::Endpoint;

use crate::{ConfigError, Settings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CredentialStore {
    Builtin,
    Env,
    Skarbiec,
}

/// `secrets.skarbiec`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SkarbiecSettings {
    pub url: Option<Endpoint>,
    pub consumer: String,
    pub token_file: PathBuf,
    /// The start of a shell line on the vault host.
    pub command: String,
}

impl FromStr for CredentialStore {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "builtin" => Ok(Self::Builtin),
            "env" => Ok(Self::Env),
            "skarbiec" => Ok(Self::Skarbiec),
            _ => Err(format!("`{name}` is not a credential store")),
        }
    }
}

impl SkarbiecSettings {
    pub(crate) fn of(settings: &Settings) -> Result<Self, ConfigError> {
        let header = |name: &str| match name.chars().all(|c| c.is_ascii_graphic()) {
            true => Ok(name.to_owned()),
            false => Err("write the name of the grant's consumer, in ASCII and without spaces"),
        };
        Ok(Self {
            url: settings.optional("secrets.skarbiec.url", Endpoint::from_str)?,
            consumer: settings.required("secrets.skarbiec.consumer", header)?,
            token_file: settings.required("secrets.skarbiec.token_file", PathBuf::from_str)?,
            command: settings.required("secrets.skarbiec.command", String::from_str)?,
        })
    }

    pub fn endpoint(&self) -> Result<&Endpoint, &'static str> {
        self.url.as_ref().ok_or(
            "the skarbiec credential store needs secrets.skarbiec.url (environment override \
             WC_SKARBIEC_URL)",
        )
    }
}
