//! Google's V4 signature, made with a service account's private key.

use std::collections::HashMap;
use std::time::Duration;

use object_store::gcp::GoogleCloudStorage;
use object_store::path::Path;
use object_store::signer::{SignedUrlOptions, Signer};
use stado_core::credential::Credential;
use stado_model::Bucket;

use super::{BucketRequest, SignError};
use crate::objects::bucket::client::gcs_builder;
use crate::objects::bucket::transport::Transport;

pub(super) struct GcsKey(GoogleCloudStorage);

impl GcsKey {
    pub fn new(bucket: &Bucket, key: &Credential) -> Result<Self, SignError> {
        // Signing sends nothing, so the client needs no root certificates, which are slow to load.
        let unused = Transport::new(true).map_err(|_| SignError::InvalidRequest)?;
        let client = gcs_builder(bucket, key).with_http_connector(unused).build();
        client.map(Self).map_err(|_| SignError::MalformedKey)
    }

    pub async fn sign(&self, request: &BucketRequest, ttl: Duration) -> Result<String, SignError> {
        let path = Path::parse(&request.key).map_err(|_| SignError::InvalidRequest)?;
        let mut options = SignedUrlOptions::new().with_query(request.query.clone());
        let mut headers = HashMap::<_, _>::from_iter(request.headers.clone());
        // The signer refuses it. `x-goog-content-length-range` binds the size instead.
        headers.remove("content-length");
        options.signed_headers = (&headers).try_into().map_err(|_| SignError::InvalidRequest)?;
        let url = self.0.signed_url_opts(request.method.clone(), &path, ttl, &options).await;
        url.map(String::from).map_err(|_| SignError::InvalidRequest)
    }
}
