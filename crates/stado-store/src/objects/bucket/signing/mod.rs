//! Signed URLs, with which a machine reads and writes a bucket without holding its key.

#[cfg(feature = "azure-blob")]
mod azure;
#[cfg(feature = "gcs")]
mod gcs;
#[cfg(feature = "s3")]
mod s3;
mod signer;

use std::io;
use std::time::Duration;

use reqwest::Method;
use stado_model::{Service, SignedRequest};

pub use self::signer::{BucketRequest, SignError, UrlSigner};
use super::client::ClientError;
pub use super::client::http_client;
use super::{Bucket, REFUSED};
use crate::objects::{Backend, Key, Objects};

impl Objects {
    /// A GET of one object, which need not exist yet. There is none for a folder, or for an object
    /// that is stored in segments.
    pub async fn sign_get(&self, key: &Key, ttl: Duration) -> io::Result<Option<SignedRequest>> {
        let Some(bucket) = self.bucket_with_whole(key) else { return Ok(None) };
        let request = BucketRequest::new(Method::GET, bucket.path(key));
        bucket.sign(key, request, ttl).await.map(Some)
    }

    /// A PUT that creates one object of exactly `bytes`. The service answers 412 if the object
    /// exists, which includes a repeat of a PUT that succeeded. There is none where
    /// [`sign_get`](Self::sign_get) has none, or on Azure, whose signatures cannot bind a size.
    pub async fn sign_put(
        &self,
        key: &Key,
        bytes: u64,
        ttl: Duration,
    ) -> io::Result<Option<SignedRequest>> {
        let Some(bucket) = self.bucket_with_whole(key) else { return Ok(None) };
        let service = bucket.place.service;
        let request = BucketRequest::put(service, bucket.path(key), bytes);
        let request = match service {
            Service::S3 => request.header("if-none-match", "*"),
            Service::Gcs => request.header("x-goog-if-generation-match", "0"),
            Service::Azure => return Ok(None),
        };
        bucket.sign(key, request, ttl).await.map(Some)
    }

    /// The bucket that stores `key` as a single object, if one does.
    fn bucket_with_whole(&self, key: &Key) -> Option<&Bucket> {
        match &self.0 {
            Backend::Bucket(bucket) if !key.is_appendable() => Some(bucket),
            _ => None,
        }
    }
}

impl Bucket {
    async fn sign(
        &self,
        key: &Key,
        request: BucketRequest,
        ttl: Duration,
    ) -> io::Result<SignedRequest> {
        let refusal = |error: ClientError| {
            io::Error::new(REFUSED, format!("{}: {error}", self.location(key)))
        };
        let signer = self.current_signer().await.map_err(refusal)?;
        signer.sign(request, ttl).await.map_err(|error| refusal(error.into()))
    }
}
