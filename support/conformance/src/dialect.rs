use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use stado_core::Descriptor;
use stado_core::credential::{Credential, CredentialSource};
use stado_core::registry::Provider;
use stado_core::settings::ProviderSettings;
use stado_sim::{Vendor, VirtualClock, suite};

use crate::Server;

type Build = fn(&ProviderSettings, Arc<dyn CredentialSource>) -> stado_core::Result<Provider>;

/// All that the tests which cover every vendor know of one.
pub struct Dialect {
    pub descriptor: fn() -> &'static Descriptor,
    pub build: Build,
    pub serve: fn(&Vendor) -> Result<Server>,
    /// Its section of a profile: the required settings, with values that the dialect accepts.
    pub settings: fn() -> Value,
    /// The fields of the credential that stands for this key of the vendor's model.
    pub credential: fn(&str) -> Value,
    /// Whether the vendor documents that it leaves out a list that is empty.
    pub omits_empty_lists: bool,
}

impl Dialect {
    /// The key of the account `ours` at a [`vendor`](Self::vendor).
    pub const KEY: &str = "test-key-3f9a";

    /// For a vendor whose `api_key` is its whole credential, and that needs no setting.
    pub const fn new(
        descriptor: fn() -> &'static Descriptor,
        build: Build,
        serve: fn(&Vendor) -> Result<Server>,
    ) -> Self {
        Self {
            descriptor,
            build,
            serve,
            settings: || json!({}),
            credential: |key| json!({"api_key": key}),
            omits_empty_lists: false,
        }
    }

    /// A vendor that sells the declared offers, under a clock that the test moves.
    pub fn vendor(&self) -> (Vendor, VirtualClock) {
        let clock = VirtualClock::default();
        let vendor = Vendor::new((self.descriptor)().offers.clone(), clock.clone());
        vendor.add_key(Self::KEY, "ours");
        (vendor, clock)
    }

    /// The adapter, calling `server` unpaced, with `more` over the dialect's own settings.
    pub fn connect(&self, server: &Server, key: &str, more: Value) -> Result<Provider> {
        let mut settings = ProviderSettings::default();
        settings.common = testkit::settings(&server.endpoint());
        for section in [(self.settings)(), more] {
            settings.values.extend(section.as_object().context("settings are an object")?.clone());
        }
        Ok((self.build)(&settings, Arc::new(self.credential_of(key)?))?)
    }

    pub fn credential_of(&self, key: &str) -> Result<Credential> {
        let mut credential = Credential::new("the test");
        for (name, value) in (self.credential)(key).as_object().context("fields are an object")? {
            credential = credential.with_field(name, value.as_str().context("a field is text")?);
        }
        Ok(credential)
    }

    /// Runs the behaviour suite, and returns the servers that its cases used.
    #[expect(clippy::unwrap_used, reason = "the suite's `connect` has no way to fail")]
    pub async fn run_suite(&self, more: Value) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        suite::run((self.descriptor)(), |vendor, key| {
            let server = (self.serve)(vendor).unwrap();
            let provider = self.connect(&server, key, more.clone()).unwrap();
            servers.push(server);
            provider
        })
        .await?;
        Ok(servers)
    }
}
