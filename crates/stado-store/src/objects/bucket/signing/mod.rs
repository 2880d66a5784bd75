//! Signed URLs, with which a machine reads and writes a bucket without holding its key.

#[cfg(feature = "azure-blob")]
mod azure;
mod copy_guard;
#[cfg(feature = "gcs")]
mod gcs;
#[cfg(feature = "s3")]
mod s3;
mod signer;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use stado_model::{Service, SignedRequest};

pub use self::signer::{BucketRequest, SignError, UrlSigner};
pub use super::client::http_client;
use super::{Bucket, REFUSED, UNREACHABLE};
use crate::objects::{Backend, Key, Objects};

impl Objects {
    /// A GET of one object, which need not exist yet. There is none for a folder, or for an object
    /// that is stored in segments.
    pub async fn sign_get(&self, key: &Key, ttl: Duration) -> io::Result<Option<SignedRequest>> {
        let Some(bucket) = self.bucket_with_whole(key) else { return Ok(None) };
        let request = BucketRequest::new(Method::GET, bucket.path(key));
        let signed = bucket.signer(key).await?.sign(request, ttl).await;
        signed.map(Some).map_err(|error| bucket.sign_error(key, error))
    }

    /// A PUT that creates one object of exactly `bytes`. The service answers 412 if the object
    /// exists, which includes a repeat of a PUT that succeeded. There is none where
    /// [`sign_get`](Self::sign_get) has none, on Azure, whose signatures cannot bind a size, and on
    /// a service where the PUT could be used to copy another object.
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
        let signer = bucket.signer(key).await?;
        let failed = |error| bucket.sign_error(key, error);
        let Some(request) = signer.guard_put(request).await.map_err(failed)? else {
            return Ok(None);
        };
        signer.sign(request, ttl).await.map(Some).map_err(failed)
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
    async fn signer(&self, key: &Key) -> io::Result<Arc<UrlSigner>> {
        let signer = self.current_signer().await;
        signer.map_err(|error| io::Error::new(REFUSED, format!("{}: {error}", self.location(key))))
    }

    fn sign_error(&self, key: &Key, error: SignError) -> io::Error {
        let kind = if error == SignError::Unreachable { UNREACHABLE } else { REFUSED };
        io::Error::new(kind, format!("{}: {error}", self.location(key)))
    }
}
