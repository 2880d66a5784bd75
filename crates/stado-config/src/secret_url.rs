use std::fmt;

use stado_core::settings::Endpoint;
use url::Url;

/// A URL that holds a secret, and is shown without it. No error quotes it.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretUrl(Url);

impl SecretUrl {
    pub(crate) fn of_database(text: &str) -> Result<Self, &'static str> {
        let url = Url::parse(text).ok().filter(|url| {
            matches!(url.scheme(), "postgres" | "postgresql") && !url.cannot_be_a_base()
        });
        url.map(Self).ok_or(
            "write a URL such as postgres://stado@db.example.com/stado, with any @, / or # of a \
             password percent-encoded; unset, SQLite is used",
        )
    }

    pub(crate) fn of_webhook(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("write a URL such as https://hooks.example.com/stado")?;
        encrypted_origin(&url)?;
        Ok(Self(url))
    }

    pub fn expose(&self) -> &str {
        self.0.as_str()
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

pub(crate) fn encrypted_origin(url: &Url) -> Result<(), String> {
    let origin = url.origin().ascii_serialization().parse::<Endpoint>();
    origin.map(drop).map_err(|_| "plain HTTP is accepted on loopback only; use https".to_owned())
}
