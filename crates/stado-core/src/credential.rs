//! Where an adapter gets its vendor's credential.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};

use crate::{Descriptor, Error, ErrorKind, Result, text};

/// A [`CredentialSource`] as adapters take it.
pub type SharedCredentials = Arc<dyn CredentialSource>;

/// A store of vendors' credentials. It is queried before each call, so a credential can be
/// replaced under a running adapter.
#[async_trait]
pub trait CredentialSource: Send + Sync {
    /// The vendor's credential with every field that its descriptor names, or a
    /// [`CredentialRefused`](ErrorKind::CredentialRefused) error that says how to store one: a
    /// [`missing_credential`](Error::missing_credential) if the source has none at all.
    async fn credential(&self, vendor: &Descriptor) -> Result<Credential>;
}

/// The secret fields of one account. It is also a [`CredentialSource`] of itself.
#[derive(Clone)]
pub struct Credential {
    origin: String,
    fields: BTreeMap<String, SecretString>,
}

impl Credential {
    /// A credential without fields. `origin` is where it is stored, and completes the phrase "the
    /// credential in".
    pub fn new(origin: impl Into<String>) -> Self {
        Self { origin: origin.into(), fields: BTreeMap::new() }
    }

    /// A credential of the one field `api_key`.
    pub fn api_key(key: &str) -> Self {
        Self::new("the calling program").with_field("api_key", key)
    }

    /// Adds a field, trimming white space from the value.
    #[must_use]
    pub fn with_field(mut self, name: &str, value: &str) -> Self {
        self.fields.insert(name.to_owned(), value.trim().into());
        self
    }

    /// The value of a field, or an empty string. Send it to the vendor and nowhere else.
    pub fn expose(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", |value| value.expose_secret())
    }

    /// The first field that `vendor` needs and this credential lacks.
    pub fn missing_field(&self, vendor: &Descriptor) -> Option<&'static str> {
        vendor.credential_fields.iter().copied().find(|field| self.expose(field).is_empty())
    }

    /// Whether it has no field at all.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(crate) fn with_origin(self, origin: &str) -> Self {
        Self { origin: origin.to_owned(), ..self }
    }

    /// Where the credential is kept.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// A digest that identifies the credential and is safe to store.
    pub fn fingerprint(&self) -> String {
        let fields: Vec<_> = self.fields.keys().flat_map(|key| [key, self.expose(key)]).collect();
        text::sha256_hex(fields.join("\0").as_bytes()).chars().take(16).collect()
    }

    pub(crate) fn redact(&self, summary: &str) -> String {
        let secrets = self.fields.values().map(ExposeSecret::expose_secret);
        secrets.fold(summary.to_owned(), |summary, secret| text::redact(&summary, secret))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the credential in {}", self.origin)
    }
}

#[async_trait]
impl CredentialSource for Credential {
    async fn credential(&self, vendor: &Descriptor) -> Result<Credential> {
        match self.missing_field(vendor) {
            None => Ok(self.clone()),
            Some(field) => {
                let problem = format!("{self:?} has no field {field}; add it");
                Err(Error::new(vendor, ErrorKind::CredentialRefused, problem))
            }
        }
    }
}

/// A source that always returns the same result.
#[async_trait]
impl CredentialSource for Result<Credential> {
    async fn credential(&self, _: &Descriptor) -> Result<Credential> {
        self.clone()
    }
}

/// Has no credential, so that a cloud is called with its
/// [platform identity](Descriptor::platform_identity) alone.
#[derive(Debug, Clone, Copy, Default)]
pub struct NoCredentials;

#[async_trait]
impl CredentialSource for NoCredentials {
    async fn credential(&self, vendor: &Descriptor) -> Result<Credential> {
        Err(Error::missing_credential(vendor, "the calling program gave no credential"))
    }
}

/// Reads each field from the environment variable `<PROVIDER>_<FIELD>`, such as `LAMBDA_API_KEY`.
/// It refuses clouds that have a platform identity, since other programs use their variables too.
#[derive(Debug, Clone, Copy, Default)]
pub struct EnvCredentials;

#[async_trait]
impl CredentialSource for EnvCredentials {
    async fn credential(&self, vendor: &Descriptor) -> Result<Credential> {
        if vendor.platform_identity.is_some() {
            let problem = "its credential is never read from the environment; set \
                           credentials.store to builtin, and store it there";
            return Err(Error::missing_credential(vendor, problem));
        }
        let variables: Vec<_> =
            vendor.credential_fields.iter().map(|f| vendor.env_var(f)).collect();
        let mut credential = Credential::new(variables.join(" and "));
        for (field, variable) in vendor.credential_fields.iter().zip(&variables) {
            credential = credential.with_field(field, &std::env::var(variable).unwrap_or_default());
        }
        match credential.missing_field(vendor) {
            None => Ok(credential),
            Some(field) => {
                let problem = format!(
                    "{} is not set; set it to the account's {field} in the environment that Stado \
                     starts in",
                    vendor.env_var(field)
                );
                Err(Error::new(vendor, ErrorKind::CredentialRefused, problem))
            }
        }
    }
}
