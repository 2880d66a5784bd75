//! Chooses the endpoint, the region and the key for a bucket.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use stado_config::DataSettings;
use stado_core::credential::Credential;
use stado_model::{Bucket, BucketUrl, DataRole, Service};
use stado_store::{Objects, SignError};
use url::{Host, Url};

use super::BucketClient;
use crate::access::Rules;
use crate::cache::Cache;
use crate::http::{self, Http};
use crate::keys::Keys;
use crate::{Problem, Result};

/// It tells the region of a bucket in any of AWS's commercial regions.
const AWS: &str = "https://s3.amazonaws.com";
/// Compatible services that have no regions accept this one.
const DEFAULT_REGION: &str = "us-east-1";
const CACHE_LIFETIME: Duration = Duration::from_mins(10);

pub(crate) struct Buckets {
    rules: Arc<Rules>,
    keys: Arc<Keys>,
    http: Arc<Http>,
    /// By service, bucket and the key's fingerprint.
    clients: Cache<(Service, String, Option<String>), Arc<BucketClient>>,
}

impl Buckets {
    pub fn new(rules: Arc<Rules>, keys: Arc<Keys>, http: Arc<Http>) -> Self {
        Self { rules, keys, http, clients: Cache::new(CACHE_LIFETIME) }
    }

    pub async fn client(&self, url: &BucketUrl) -> Result<Arc<BucketClient>> {
        if let Some(feature) = Objects::feature_missing_for(url.service) {
            return Err(SignError::MissingFeature(feature).into());
        }
        let key = self.key(url).await?;
        let name = (url.service, url.bucket.clone(), key.as_ref().map(Credential::fingerprint));
        let connect = async {
            let place = match self.store_named_by(url) {
                Some(store) => store.clone(),
                None => self.locate(url, key.as_ref()).await?,
            };
            BucketClient::new(self.http.clone(), &place, key.as_ref()).map(Arc::new)
        };
        self.clients.get(name, connect).await
    }

    /// The store's key is used for the store's bucket alone, so that storing it grants jobs nothing
    /// elsewhere.
    async fn key(&self, url: &BucketUrl) -> Result<Option<Credential>> {
        let role = DataRole::Bucket(url.service);
        let key = self.keys.get(role).await?;
        let Some(store) = self.store_named_by(url) else { return Ok(key) };
        match key {
            Some(key) if self.data_place_is(store, &key) => Ok(Some(key)),
            _ => self.keys.get_from(url.service.role(), role).await,
        }
    }

    /// Stado's own store, if `url` is in its bucket and no setting points at another server.
    fn store_named_by(&self, url: &BucketUrl) -> Option<&Bucket> {
        let store = self.rules.store.as_ref()?;
        let endpoint = data_endpoint(&self.rules.settings, url.service);
        let is_same = (store.service, &store.name) == (url.service, &url.bucket)
            && (endpoint.is_none() || endpoint == store.endpoint.as_deref().and_then(origin));
        is_same.then_some(store)
    }

    /// Whether the key for data is meant for the server that has the store.
    fn data_place_is(&self, store: &Bucket, key: &Credential) -> bool {
        self.endpoint(store.service, Some(key)) == store.endpoint
    }

    async fn locate(&self, url: &BucketUrl, key: Option<&Credential>) -> Result<Bucket> {
        let endpoint = self.endpoint(url.service, key);
        let region = match (url.service, &endpoint, &self.rules.settings.s3_region) {
            (Service::S3, Some(_), Some(region)) => region.clone(),
            (Service::S3, ..) => self.find_region(endpoint.as_deref(), &url.bucket).await?,
            _ => String::new(),
        };
        let name = url.bucket.clone();
        Ok(Bucket { service: url.service, endpoint, name, prefix: String::new(), region })
    }

    fn endpoint(&self, service: Service, key: Option<&Credential>) -> Option<String> {
        let endpoint = data_endpoint(&self.rules.settings, service)?;
        match key {
            // An Azure URL without a domain name has the account in its path.
            Some(key) if service == Service::Azure && !has_domain(&endpoint) => {
                Some(format!("{endpoint}/{}", key.expose("account")))
            }
            _ => Some(endpoint),
        }
    }

    /// S3 names a bucket's region even when it refuses or redirects the request.
    async fn find_region(&self, endpoint: Option<&str>, bucket: &str) -> Result<String> {
        let url = format!("{}/{bucket}", endpoint.unwrap_or(AWS));
        let response = http::send(self.http.request(Method::HEAD, &url).await?).await?;
        // The region becomes part of a host's name.
        let is_name = |region: &&str| {
            !region.is_empty() && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        match http::header(&response, "x-amz-bucket-region").filter(is_name) {
            Some(region) => Ok(region.to_owned()),
            None if endpoint.is_some() => Ok(DEFAULT_REGION.to_owned()),
            None if response.status() == StatusCode::NOT_FOUND => Err(Problem::NoSuchBucket),
            None => Err(Problem::InvalidAnswer("no region for the bucket")),
        }
    }
}

/// The origin that the profile gives for jobs' addresses at `service`.
pub(crate) fn data_endpoint(settings: &DataSettings, service: Service) -> Option<String> {
    let endpoint = match service {
        Service::S3 => &settings.s3_endpoint,
        Service::Gcs => &settings.gcs_endpoint,
        Service::Azure => &settings.azure_endpoint,
    };
    endpoint.as_ref().map(ToString::to_string)
}

fn origin(url: &str) -> Option<String> {
    Some(Url::parse(url).ok()?.origin().ascii_serialization())
}

fn has_domain(url: &str) -> bool {
    Url::parse(url)
        .is_ok_and(|url| matches!(url.host(), Some(Host::Domain(it)) if it != "localhost"))
}
