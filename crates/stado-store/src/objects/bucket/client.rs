//! The client of one bucket. Given no key, each cloud's builder would look for one in files and at
//! the metadata service, so none is built without ours.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use object_store::ObjectStore;
use object_store::multipart::MultipartStore;
use stado_core::credential::Credential;
use stado_model::{Bucket, Service};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// How soon a key that was replaced in the credential store is taken up.
const KEY_MEMORY: Duration = Duration::from_secs(10);

/// Reads a bucket's key from the credential store, or says why it cannot.
pub trait KeySource: Send + Sync + 'static {
    fn key(&self, service: Service) -> BoxFuture<'static, Result<Credential, String>>;
}

impl<F, R> KeySource for F
where
    F: Fn(Service) -> R + Send + Sync + 'static,
    R: Future<Output = Result<Credential, String>> + Send + 'static,
{
    fn key(&self, service: Service) -> BoxFuture<'static, Result<Credential, String>> {
        self(service).boxed()
    }
}

pub(super) trait Client: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Client for T {}

pub(super) struct Clients {
    keys: Box<dyn KeySource>,
    latest: Mutex<Option<Built>>,
}

struct Built {
    client: Arc<dyn Client>,
    fingerprint: String,
    checked_at: Instant,
}

impl Clients {
    pub fn new(keys: impl KeySource) -> Self {
        Self { keys: Box::new(keys), latest: Mutex::default() }
    }

    /// Results must be stored also while the credential store is down, so its last key stays in use.
    pub async fn get(&self, bucket: &Bucket) -> Result<Arc<dyn Client>, String> {
        if let Some(feature) = feature_missing_for(bucket.service) {
            return Err(format!("this build cannot use it; build with the feature `{feature}`"));
        }
        if let Some(built) = &mut *self.latest.lock().await {
            if built.checked_at.elapsed() < KEY_MEMORY {
                return Ok(built.client.clone());
            }
            // Others go on with this client while one caller asks.
            built.checked_at = Instant::now();
        }
        let key = self.keys.key(bucket.service).await;
        let mut latest = self.latest.lock().await;
        match (key, &*latest) {
            (Err(problem), None) => Err(problem),
            (Err(_), Some(built)) => Ok(built.client.clone()),
            (Ok(key), Some(built)) if key.fingerprint() == built.fingerprint => {
                Ok(built.client.clone())
            }
            (Ok(key), _) => {
                let (client, fingerprint) = (build(bucket, &key)?, key.fingerprint());
                *latest =
                    Some(Built { client: client.clone(), fingerprint, checked_at: Instant::now() });
                Ok(client)
            }
        }
    }
}

pub(in crate::objects) fn feature_missing_for(service: Service) -> Option<&'static str> {
    let (feature, is_built) = match service {
        Service::S3 => ("s3", cfg!(feature = "s3")),
        Service::Gcs => ("gcs", cfg!(feature = "gcs")),
        Service::Azure => ("azure-blob", cfg!(feature = "azure-blob")),
    };
    (!is_built).then_some(feature)
}

#[cfg(not(any(feature = "s3", feature = "gcs", feature = "azure-blob")))]
fn build(_: &Bucket, _: &Credential) -> Result<Arc<dyn Client>, String> {
    Err("this build has no cloud object store".to_owned())
}

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure-blob"))]
fn build(bucket: &Bucket, key: &Credential) -> Result<Arc<dyn Client>, String> {
    use object_store::RetryConfig;

    use super::transport::Transport;

    fn shared(built: object_store::Result<impl Client>) -> Result<Arc<dyn Client>, String> {
        // The cause may quote the key.
        let unusable = |_| "its key is malformed; store it again".to_owned();
        Ok(Arc::new(built.map_err(unusable)?))
    }

    let is_plain = bucket.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
    let http = Transport::new(is_plain).map_err(|error| error.to_string())?;
    // Whoever asks tries again later, and is better told soon.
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
            let fields = Service::Gcs.fields().iter().map(|field| (*field, key.expose(field)));
            let mut gcs = object_store::gcp::GoogleCloudStorageBuilder::new()
                .with_bucket_name(&bucket.name)
                // So that only the XML API is used.
                .with_disable_bulk_delete(true)
                .with_service_account_key(serde_json::Value::from_iter(fields).to_string());
            if let Some(endpoint) = &bucket.endpoint {
                gcs = gcs.with_base_url(endpoint);
            }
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
        _ => Err("this build cannot use it".to_owned()),
    }
}
