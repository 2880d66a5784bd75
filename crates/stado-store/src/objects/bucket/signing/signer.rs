//! Turns a request to any bucket into a URL that carries its own authorization.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use stado_core::credential::Credential;
use stado_model::{Bucket, Service, SignedRequest};

use super::copy_guard::CopyGuard;
use crate::objects::bucket::feature_of;

/// The longest lifetime that S3 and Google accept.
const MAX_TTL: Duration = Duration::from_hours(7 * 24);
/// Signatures are computed over text in which only unreserved characters are left as they are.
const ESCAPED_IN_QUERY: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_QUERY.remove(b'/');

/// Signs requests to one bucket.
pub struct UrlSigner {
    /// The URL of the bucket, without a slash at the end.
    base: String,
    key: SigningKey,
    /// Only an S3-compatible service needs one.
    copy_guard: Option<CopyGuard>,
}

enum SigningKey {
    Anonymous,
    #[cfg(feature = "s3")]
    S3(super::s3::S3Key),
    #[cfg(feature = "gcs")]
    Gcs(super::gcs::GcsKey),
    #[cfg(feature = "azure-blob")]
    Azure(super::azure::AzureKey),
}

/// A request before it is signed. Nothing in it is percent-encoded.
#[derive(Debug, Clone)]
pub struct BucketRequest {
    pub method: Method,
    /// The object's whole key, or nothing for a request about the bucket.
    pub key: String,
    pub query: Vec<(String, String)>,
    /// S3 binds these to the signature, Google all but `content-length`, and Azure none.
    pub headers: BTreeMap<String, String>,
}

/// No cause is kept, since it may quote the key or a signature.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SignError {
    #[error("this build cannot use it; build with the feature `{0}`")]
    MissingFeature(&'static str),
    #[error("its key is malformed; store it again")]
    MalformedKey,
    #[error("its storage account is unknown; store the account's key")]
    NoAccount,
    #[error("the request cannot be signed; check the object's name and the endpoint")]
    InvalidRequest,
    #[error("the service refused its key; allow the key to write there, or store another")]
    Denied,
    #[error("the service did not answer, or failed; check its endpoint, or try again later")]
    Unreachable,
}

impl BucketRequest {
    pub fn new(method: Method, key: impl Into<String>) -> Self {
        Self { method, key: key.into(), query: Vec::new(), headers: BTreeMap::new() }
    }

    /// The upload of a whole object. S3 and Google refuse a body of any other size.
    pub fn put(service: Service, key: impl Into<String>, bytes: u64) -> Self {
        // HTTP clients leave the length out for a stream or an empty body, and the services need it.
        let request = Self::new(Method::PUT, key).header("content-length", bytes);
        match service {
            Service::S3 => request,
            Service::Gcs => {
                request.header("x-goog-content-length-range", format!("{bytes},{bytes}"))
            }
            Service::Azure => request.header("x-ms-blob-type", "BlockBlob"),
        }
    }

    #[must_use]
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push((name.to_owned(), value.to_string()));
        self
    }

    /// `name` is in lower case.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.to_owned(), value.to_string());
        self
    }

    pub(super) fn url(&self, base: &str) -> String {
        let mut url = base.to_owned();
        if !self.key.is_empty() {
            url.push('/');
            url.extend(utf8_percent_encode(&self.key, ESCAPED_IN_PATH));
        }
        for (index, (name, value)) in self.query.iter().enumerate() {
            url.push(if index == 0 { '?' } else { '&' });
            url.extend(utf8_percent_encode(name, ESCAPED_IN_QUERY));
            url.push('=');
            url.extend(utf8_percent_encode(value, ESCAPED_IN_QUERY));
        }
        url
    }
}

impl UrlSigner {
    /// Without a key, requests are left unsigned, as a public bucket takes them. The bucket's
    /// prefix is not used.
    pub fn new(bucket: &Bucket, key: Option<&Credential>) -> Result<Self, SignError> {
        if let (feature, false) = feature_of(bucket.service) {
            return Err(SignError::MissingFeature(feature));
        }
        let endpoint = match (&bucket.endpoint, bucket.service) {
            (Some(endpoint), _) => endpoint.clone(),
            (None, Service::S3) => format!("https://s3.{}.amazonaws.com", bucket.region),
            (None, Service::Gcs) => "https://storage.googleapis.com".to_owned(),
            (None, Service::Azure) => {
                let account = key.ok_or(SignError::NoAccount)?.expose("account");
                if !account.chars().all(|c| c.is_ascii_alphanumeric()) {
                    return Err(SignError::MalformedKey);
                }
                format!("https://{account}.blob.core.windows.net")
            }
        };
        let key = match (bucket.service, key) {
            #[cfg(feature = "s3")]
            (Service::S3, Some(key)) => SigningKey::S3(super::s3::S3Key::new(bucket, key)),
            #[cfg(feature = "gcs")]
            (Service::Gcs, Some(key)) => SigningKey::Gcs(super::gcs::GcsKey::new(bucket, key)?),
            #[cfg(feature = "azure-blob")]
            (Service::Azure, Some(key)) => {
                SigningKey::Azure(super::azure::AzureKey::new(bucket, key)?)
            }
            _ => SigningKey::Anonymous,
        };
        let is_compatible = bucket.service == Service::S3 && bucket.endpoint.is_some();
        let copy_guard = is_compatible.then(|| CopyGuard::new(&bucket.name));
        Ok(Self { base: format!("{endpoint}/{}", bucket.name), key, copy_guard })
    }

    /// A signer for the same bucket that leaves requests unsigned.
    pub fn anonymous(&self) -> Self {
        Self { base: self.base.clone(), key: SigningKey::Anonymous, copy_guard: None }
    }

    /// Prepares a PUT that a machine will be given, so that it cannot be used to copy another
    /// object. Returns none if the service cannot prevent that. The first call for an S3-compatible
    /// service makes requests to it.
    pub async fn guard_put(&self, put: BucketRequest) -> Result<Option<BucketRequest>, SignError> {
        match &self.copy_guard {
            Some(guard) => guard.apply(self, put).await,
            None => Ok(Some(put)),
        }
    }

    /// `ttl` is rounded up to whole seconds, and limited to seven days.
    pub async fn sign(
        &self,
        request: BucketRequest,
        ttl: Duration,
    ) -> Result<SignedRequest, SignError> {
        // An HTTP client would resolve these, and so reach another object.
        if request.key.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(SignError::InvalidRequest);
        }
        let ttl = ttl.clamp(Duration::from_secs(1), MAX_TTL);
        #[allow(unused_variables, reason = "a build without cloud storage signs nothing")]
        let ttl = Duration::from_secs(ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0));
        let url = match &self.key {
            SigningKey::Anonymous => request.url(&self.base),
            #[cfg(feature = "s3")]
            SigningKey::S3(key) => key.sign(&self.base, request.clone(), ttl)?,
            #[cfg(feature = "gcs")]
            SigningKey::Gcs(key) => key.sign(&request, ttl).await?,
            #[cfg(feature = "azure-blob")]
            SigningKey::Azure(key) => key.sign(&self.base, request.clone(), ttl)?,
        };
        Ok(SignedRequest { url, headers: request.headers })
    }
}
