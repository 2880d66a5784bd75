//! Keeps a signed PUT from being turned into a copy of any object that the key can read.
//!
//! AWS refuses an `x-amz-copy-source` header that was not signed, but SeaweedFS obeys it. Signing
//! the header as empty prevents that, but another service may refuse an empty one. So a compatible
//! service is asked how it behaves.

use std::time::Duration;

use reqwest::{Client, Method, StatusCode};
use stado_model::SignedRequest;
use tokio::sync::OnceCell;

use super::{BucketRequest, SignError, UrlSigner, http_client};

const COPY_SOURCE: &str = "x-amz-copy-source";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TTL: Duration = Duration::from_mins(15);

/// What is known of one bucket at an S3-compatible service.
pub(super) struct CopyGuard {
    bucket: String,
    behaviour: OnceCell<Behaviour>,
}

#[derive(Clone, Copy)]
enum Behaviour {
    RefusesUnsignedHeader,
    IgnoresEmptyHeader,
    Unguardable,
}

/// The answer to a probe.
#[derive(PartialEq, Eq)]
enum Outcome {
    Denied,
    Status(StatusCode),
}

impl CopyGuard {
    pub fn new(bucket: &str) -> Self {
        Self { bucket: bucket.to_owned(), behaviour: OnceCell::new() }
    }

    /// `put` with what makes it safe to hand out, or none if nothing does.
    pub async fn apply(
        &self,
        signer: &UrlSigner,
        put: BucketRequest,
    ) -> Result<Option<BucketRequest>, SignError> {
        Ok(match self.behaviour.get_or_try_init(|| self.probe(signer, &put.key)).await? {
            Behaviour::RefusesUnsignedHeader => Some(put),
            Behaviour::IgnoresEmptyHeader => Some(put.header(COPY_SOURCE, "")),
            Behaviour::Unguardable => None,
        })
    }

    /// Each probe is a part of an upload that does not exist, so it changes nothing. Its name is
    /// beside `key`, since the bucket's key may be limited to that folder.
    async fn probe(&self, signer: &UrlSigner, key: &str) -> Result<Behaviour, SignError> {
        let folder = key.rfind('/').map_or("", |slash| &key[..=slash]);
        let part = BucketRequest::new(Method::PUT, format!("{folder}.stado-probe"))
            .query("partNumber", 1)
            .query("uploadId", "stado-probe")
            .header("content-length", 1);
        let plain = signer.sign(part.clone(), PROBE_TTL).await?;
        let client = http_client(plain.url.starts_with("http:")).timeout(PROBE_TIMEOUT).build();
        let client = client.map_err(|_| SignError::Unreachable)?;
        let usual = send(&client, &plain).await?;
        if usual == Outcome::Denied {
            return Err(SignError::Denied);
        }
        let mut copy = plain;
        let source = BucketRequest::new(Method::GET, &part.key).url(&format!("/{}", self.bucket));
        copy.headers.insert(COPY_SOURCE.to_owned(), source);
        if send(&client, &copy).await? == Outcome::Denied {
            return Ok(Behaviour::RefusesUnsignedHeader);
        }
        let guarded = signer.sign(part.header(COPY_SOURCE, ""), PROBE_TTL).await?;
        let is_ignored = send(&client, &guarded).await? == usual;
        Ok(if is_ignored { Behaviour::IgnoresEmptyHeader } else { Behaviour::Unguardable })
    }
}

async fn send(client: &Client, signed: &SignedRequest) -> Result<Outcome, SignError> {
    let mut request = client.put(&signed.url).body("0");
    for (name, value) in &signed.headers {
        request = request.header(name, value);
    }
    let mut response = request.send().await.map_err(|_| SignError::Unreachable)?;
    let status = response.status();
    let start = response.chunk().await.map_err(|_| SignError::Unreachable)?.unwrap_or_default();
    match status.as_u16() {
        408 | 429 | 500 | 502..=504 => Err(SignError::Unreachable),
        401 | 403 => Ok(Outcome::Denied),
        _ if String::from_utf8_lossy(&start).contains(">AccessDenied<") => Ok(Outcome::Denied),
        _ => Ok(Outcome::Status(status)),
    }
}
