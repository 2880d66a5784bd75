//! A request that its holder can make without a key.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One short-lived request to a bucket or a web server. The URL's query is a secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignedRequest {
    pub url: String,
    /// Each must be sent unchanged. The names are in lower case. A download may add `Range`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

impl SignedRequest {
    /// The URL without its query, for messages.
    pub fn location(&self) -> &str {
        self.url.split_once('?').map_or(&self.url, |(location, _)| location)
    }
}

impl fmt::Debug for SignedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignedRequest")
            .field("location", &self.location())
            .field("headers", &self.headers.keys())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_output_hides_the_signature() {
        let url = "https://host/file?sig=secret".to_owned();
        let shown = format!("{:?}", SignedRequest { url, headers: BTreeMap::new() });
        assert!(shown.contains("https://host/file") && !shown.contains("secret"), "{shown}");
    }
}
