//! Validation of the settings that are URLs, and the hiding of secrets in them.

use std::fmt;
use std::str::FromStr;

use stado_core::settings::Endpoint;
use stado_model::Service;
use url::{Host, Url};

use crate::Problem;

/// A URL that contains a secret, and is displayed without it.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretUrl(Url);

impl SecretUrl {
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for SecretUrl {
    type Err = url::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The path of a chat service's webhook is its secret.
        if self.0.origin().is_tuple() {
            return write!(f, "{}/***", self.0.origin().ascii_serialization());
        }
        let mut url = self.0.clone();
        let _ = url.set_password(self.0.password().map(|_| "***"));
        if self.0.query_pairs().any(|(name, _)| name == "password") {
            url.set_query(Some("***"));
        }
        url.fmt(f)
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn database(text: &str) -> Result<Url, Problem> {
    let url = Url::parse(text).ok().filter(|url| !url.cannot_be_a_base());
    url.filter(|url| matches!(url.scheme(), "postgres" | "postgresql")).ok_or(Problem::Expected(
        "a URL such as postgres://stado@db.example.com/stado, with any @, / or # of a password \
         percent-encoded; unset, SQLite is used",
    ))
}

pub(crate) fn webhook(text: &str) -> Result<Url, Problem> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(Problem::Expected("a URL such as https://hooks.example.com/stado"))?;
    require_tls(&url)?;
    Ok(url)
}

/// Returns the canonical form of a URL that could name a bucket at some service.
pub(crate) fn bucket(text: &str) -> Result<String, Problem> {
    const NOT_A_BUCKET: Problem = Problem::Expected(
        "a folder's path, or a bucket's URL such as s3://bucket/folder, gs://bucket/folder, \
         az://container/folder or https://host/bucket/folder",
    );
    let url = Url::parse(text).map_err(|_| NOT_A_BUCKET)?;
    if url.password().is_some() || !url.username().is_empty() || url.query().is_some() {
        return Err(Problem::CredentialInUrl);
    }
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if matches!(url.scheme(), "http" | "https") {
        require_tls(&url)?;
    } else if !Service::ALL.iter().any(|service| service.scheme() == url.scheme())
        || url.port().is_some()
        || !url.host_str().is_some_and(|name| name.chars().all(is_allowed))
    {
        return Err(NOT_A_BUCKET);
    }
    if !url.path().chars().all(is_allowed) || url.fragment().is_some() {
        let expected = "the bucket and its folder in letters, digits, `-`, `_` and `.`";
        return Err(Problem::Expected(expected));
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Returns the host and port of an `https` URL.
pub fn public_address(text: &str) -> Result<String, Problem> {
    // A URL's host may hold characters that a shell or a certificate would not take as a name.
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let address = |url: Url| {
        let host =
            url.host().filter(|host| !matches!(host, Host::Domain(name) if !is_name(name)))?;
        let port = url.port_or_known_default().filter(|port| *port != 0)?;
        let is_origin = url.as_str() == format!("{}/", url.origin().ascii_serialization());
        (url.scheme() == "https" && is_origin).then(|| format!("{host}:{port}"))
    };
    let expected = "https, a host and a port alone, such as https://stado.example.com:8443";
    Url::parse(text).ok().and_then(address).ok_or(Problem::Expected(expected))
}

/// Accepts plain HTTP on loopback only.
fn require_tls(url: &Url) -> Result<Endpoint, Problem> {
    url.origin().ascii_serialization().parse().map_err(|_| Problem::PlainHttp)
}
