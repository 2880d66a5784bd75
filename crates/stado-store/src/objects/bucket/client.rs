//! The client of one bucket. Given no key, each cloud's builder would look for one in files and at
//! the metadata service, so none is built without a key from the credential store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use object_store::ObjectStore;
#[cfg(feature = "gcs")]
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use stado_core::credential::Credential;
use stado_model::{Bucket, Service};
use tokio::time::Instant;

use super::signing::{SignError, UrlSigner};

/// How soon a key that was replaced in the credential store takes effect.
const KEY_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub type KeyError = Box<dyn std::error::Error + Send + Sync>;

/// Reads a bucket's key from the credential store.
pub(in crate::objects) type KeySource =
    Box<dyn Fn(Service) -> BoxFuture<'static, Result<Credential, KeyError>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[allow(dead_code, reason = "a build without cloud storage never builds a client")]
pub(super) enum ClientError {
    #[error("this build cannot use it; build with the feature `{0}`")]
    MissingFeature(&'static str),
    #[error(transparent)]
    Key(KeyError),
    /// The cause is dropped, since it may quote the key.
    #[error("its key is malformed; store it again")]
    MalformedKey,
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Sign(#[from] SignError),
}

pub(super) trait Client: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Client for T {}

/// What is built from one key.
#[derive(Clone)]
struct Access {
    client: Arc<dyn Client>,
    signer: Arc<UrlSigner>,
}

pub(super) struct CachedClient {
    access: Access,
    fingerprint: String,
    checked_at: Instant,
}

impl super::Bucket {
    pub(super) async fn current_client(&self) -> Result<Arc<dyn Client>, ClientError> {
        Ok(self.current_access().await?.client)
    }

    pub(super) async fn current_signer(&self) -> Result<Arc<UrlSigner>, ClientError> {
        Ok(self.current_access().await?.signer)
    }

    /// The last key stays in use while the credential store is down, since results must be stored.
    async fn current_access(&self) -> Result<Access, ClientError> {
        if let (feature, false) = feature_of(self.place.service) {
            return Err(ClientError::MissingFeature(feature));
        }
        if let Some(cached) = &mut *self.cached_client.lock().await {
            if cached.checked_at.elapsed() < KEY_REFRESH_INTERVAL {
                return Ok(cached.access.clone());
            }
            // Other callers keep using this client while this one refreshes the key.
            cached.checked_at = Instant::now();
        }
        let key = (self.keys)(self.place.service).await;
        let mut latest = self.cached_client.lock().await;
        match (key, &*latest) {
            (Err(error), None) => Err(ClientError::Key(error)),
            (Err(_), Some(cached)) => Ok(cached.access.clone()),
            (Ok(key), Some(cached)) if key.fingerprint() == cached.fingerprint => {
                Ok(cached.access.clone())
            }
            (Ok(key), _) => {
                let client = build(&self.place, &key)?;
                let signer = Arc::new(UrlSigner::new(&self.place, Some(&key))?);
                let access = Access { client, signer };
                let fingerprint = key.fingerprint();
                let cached = CachedClient { access, fingerprint, checked_at: Instant::now() };
                Ok(latest.insert(cached).access.clone())
            }
        }
    }
}

/// The cargo feature for a service, and whether this build has it.
pub(in crate::objects) fn feature_of(service: Service) -> (&'static str, bool) {
    match service {
        Service::S3 => ("s3", cfg!(feature = "s3")),
        Service::Gcs => ("gcs", cfg!(feature = "gcs")),
        Service::Azure => ("azure-blob", cfg!(feature = "azure-blob")),
    }
}

#[cfg(not(any(feature = "s3", feature = "gcs", feature = "azure-blob")))]
fn build(bucket: &Bucket, _: &Credential) -> Result<Arc<dyn Client>, ClientError> {
    Err(ClientError::MissingFeature(feature_of(bucket.service).0))
}

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure-blob"))]
fn build(bucket: &Bucket, key: &Credential) -> Result<Arc<dyn Client>, ClientError> {
    use object_store::RetryConfig;

    use super::transport::Transport;

    fn shared(client: object_store::Result<impl Client>) -> Result<Arc<dyn Client>, ClientError> {
        Ok(Arc::new(client.map_err(|_| ClientError::MalformedKey)?))
    }

    let is_plain_http =
        bucket.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
    let http = Transport::new(is_plain_http)?;
    // Callers retry later themselves, so fail quickly.
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(10),
        ..Default::default()
    };
    match bucket.service {
        #[cfg(feature = "s3")]
        Service::S3 => {
            let mut s3 = object_store::aws::AmazonS3Builder::new()
                .with_bucket_name(&bucket.name)
                .with_region(&bucket.region)
                .with_access_key_id(key.expose("access_key_id"))
                .with_secret_access_key(key.expose("secret_access_key"));
            if let Some(endpoint) = &bucket.endpoint {
                s3 = s3.with_endpoint(endpoint);
            }
            if !key.expose("session_token").is_empty() {
                s3 = s3.with_token(key.expose("session_token"));
            }
            shared(s3.with_retry(retry).with_http_connector(http).build())
        }
        #[cfg(feature = "gcs")]
        Service::Gcs => {
            let gcs = gcs_builder(bucket, key);
            shared(gcs.with_retry(retry).with_http_connector(http).build())
        }
        #[cfg(feature = "azure-blob")]
        Service::Azure => {
            let mut azure = object_store::azure::MicrosoftAzureBuilder::new()
                .with_container_name(&bucket.name)
                .with_account(key.expose("account"))
                .with_access_key(key.expose("access_key"));
            if let Some(endpoint) = &bucket.endpoint {
                azure = azure.with_endpoint(endpoint.clone());
            }
            shared(azure.with_retry(retry).with_http_connector(http).build())
        }
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        other => Err(ClientError::MissingFeature(feature_of(other).0)),
    }
}

#[cfg(feature = "gcs")]
pub(super) fn gcs_builder(bucket: &Bucket, key: &Credential) -> GoogleCloudStorageBuilder {
    let fields = Service::Gcs.fields().iter().map(|field| (*field, key.expose(field)));
    let gcs = GoogleCloudStorageBuilder::new()
        .with_bucket_name(&bucket.name)
        // This keeps the client to the XML API.
        .with_disable_bulk_delete(true)
        .with_service_account_key(serde_json::Value::from_iter(fields).to_string());
    match &bucket.endpoint {
        Some(endpoint) => gcs.with_base_url(endpoint),
        None => gcs,
    }
}

/// An HTTP client that follows no redirect. Plain HTTP goes to loopback, so it needs neither a
/// proxy nor root certificates.
pub fn http_client(is_plain_http: bool) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5));
    if is_plain_http { builder.no_proxy().tls_certs_only([]) } else { builder }
}
