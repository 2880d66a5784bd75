//! Azure's service SAS. The signer of `object_store` cannot sign a listing, and signs a blob's name
//! percent-encoded, whereas Azure checks it decoded.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use reqwest::Method;
use stado_core::credential::Credential;
use stado_model::Bucket;

use super::{BucketRequest, SignError};

/// It also selects the version of the API, and so the limits on blocks and blobs.
const VERSION: &str = "2023-11-03";

pub(super) struct AzureKey {
    secret: Box<hmac::Key>,
    /// The container's name in a signature.
    container: String,
}

impl AzureKey {
    pub fn new(bucket: &Bucket, key: &Credential) -> Result<Self, SignError> {
        let secret = BASE64_STANDARD.decode(key.expose("access_key"));
        let secret = secret.map_err(|_| SignError::MalformedKey)?;
        Ok(Self {
            secret: Box::new(hmac::Key::new(hmac::HMAC_SHA256, &secret)),
            container: format!("/blob/{}/{}", key.expose("account"), bucket.name),
        })
    }

    pub fn sign(
        &self,
        base: &str,
        request: BucketRequest,
        ttl: Duration,
    ) -> Result<String, SignError> {
        let (kind, resource) = match request.key.as_str() {
            "" => ("c", self.container.clone()),
            blob => ("b", format!("{}/{blob}", self.container)),
        };
        let permission = match (kind, &request.method) {
            ("c", &Method::GET) => "l",
            ("b", &Method::GET | &Method::HEAD) => "r",
            ("b", &Method::PUT) => "w",
            ("b", &Method::DELETE) => "d",
            _ => return Err(SignError::InvalidRequest),
        };
        let expiry = Timestamp::now().checked_add(ttl).map_err(|_| SignError::InvalidRequest)?;
        let expiry = format!("{expiry:.0}");
        // The start is left out, so that a clock that runs ahead does no harm. The other empty
        // fields are the policy, addresses, protocol, snapshot, scope and five response headers.
        let text =
            format!("{permission}\n\n{expiry}\n{resource}\n\n\n\n{VERSION}\n{kind}\n\n\n\n\n\n\n");
        let signature = BASE64_STANDARD.encode(hmac::sign(&self.secret, text.as_bytes()));
        let request = request
            .query("sv", VERSION)
            .query("sr", kind)
            .query("sp", permission)
            .query("se", expiry)
            .query("sig", signature);
        Ok(request.url(base))
    }
}
