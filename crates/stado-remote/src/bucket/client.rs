//! Signs and sends requests to one bucket, and classifies its refusals.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, Response, StatusCode};
use stado_core::credential::Credential;
use stado_model::{Bucket, DataRole, RemotePath, Service, SignedRequest};
use stado_store::{BucketRequest, SignError, UrlSigner};

use super::wire;
use crate::cache::Cache;
use crate::error::Answer;
use crate::http::{self, Http};
use crate::{Problem, Result};

/// The lifetime of the coordinator's own requests, which allows for a clock that is slow.
const OWN_URL_LIFETIME: Duration = Duration::from_mins(15);
/// Without it, Azure answers a request that has no signature with its API of 2009.
const AZURE_VERSION: &str = "2023-11-03";
const CACHE_LIFETIME: Duration = Duration::from_mins(1);

pub(crate) struct BucketClient {
    pub(super) service: Service,
    http: Arc<Http>,
    anonymous: UrlSigner,
    key: Option<Key>,
    /// Who can read the files at each path.
    pub(super) readers: Cache<RemotePath, Identity>,
}

struct Key {
    signer: UrlSigner,
    origin: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    /// The stored key. Without one, this is the same as `Anonymous`.
    Key,
    Anonymous,
}

/// How a PUT for a machine is signed.
#[derive(Clone, Copy)]
pub(crate) struct UploadTerms {
    pub ttl: Duration,
    pub is_owner: bool,
}

impl BucketClient {
    pub(super) fn new(http: Arc<Http>, place: &Bucket, key: Option<&Credential>) -> Result<Self> {
        let signer = UrlSigner::new(place, key).map_err(|error| match error {
            SignError::NoAccount => Problem::NeedsKey(DataRole::Bucket(place.service)),
            other => other.into(),
        })?;
        Ok(Self {
            service: place.service,
            http,
            anonymous: signer.anonymous(),
            key: key.map(|key| Key { signer, origin: key.origin().to_owned() }),
            readers: Cache::new(CACHE_LIFETIME),
        })
    }

    pub(super) async fn sign(
        &self,
        identity: Identity,
        request: BucketRequest,
        ttl: Duration,
    ) -> Result<SignedRequest> {
        let is_read = matches!(request.method, Method::GET | Method::HEAD);
        let is_download = is_read && !request.key.is_empty();
        let key = self.key_of(identity);
        let signer = match key {
            Some(key) => &key.signer,
            None if is_read => &self.anonymous,
            None => return Err(Problem::NeedsKey(DataRole::Bucket(self.service))),
        };
        let mut signed = signer.sign(request, ttl).await?;
        let (name, value) = match self.service {
            // Otherwise Google unpacks an object that is stored gzipped, and ignores `Range`.
            Service::Gcs if is_download => ("accept-encoding", "gzip"),
            Service::Azure if key.is_none() => ("x-ms-version", AZURE_VERSION),
            _ => return Ok(signed),
        };
        signed.headers.insert(name.to_owned(), value.to_owned());
        Ok(signed)
    }

    /// Signs a PUT for a machine. Where it could be used to copy other objects, only the owner,
    /// who may read them anyway, is given one.
    pub(super) async fn sign_put(
        &self,
        put: BucketRequest,
        terms: UploadTerms,
    ) -> Result<SignedRequest> {
        let role = DataRole::Bucket(self.service);
        let key = self.key.as_ref().ok_or(Problem::NeedsKey(role))?;
        let put = match key.signer.guard_put(put.clone()).await {
            Ok(Some(guarded)) => guarded,
            Ok(None) if terms.is_owner => put,
            Ok(None) => return Err(Problem::UnsafeService),
            Err(SignError::Denied) => {
                return Err(self.classify(Identity::Key, Answer::new(StatusCode::FORBIDDEN, "")));
            }
            Err(error) => return Err(error.into()),
        };
        self.sign(Identity::Key, put, terms.ttl).await
    }

    /// Sends a request that has no body, and returns the answer if it is a success.
    pub(super) async fn send(
        &self,
        identity: Identity,
        request: BucketRequest,
    ) -> Result<Response> {
        self.send_body(identity, request, String::new()).await
    }

    pub(super) async fn send_body(
        &self,
        identity: Identity,
        request: BucketRequest,
        body: String,
    ) -> Result<Response> {
        let method = request.method.clone();
        let mut signed = self.sign(identity, request, OWN_URL_LIFETIME).await?;
        let mut request = self.http.request(method.clone(), &signed.url).await?;
        if matches!(method, Method::POST | Method::PUT) {
            // The services want the length of an empty body too.
            signed.headers.insert("content-length".to_owned(), body.len().to_string());
            request = request.body(body);
        }
        for (name, value) in signed.headers {
            request = request.header(name, value);
        }
        let response = http::send(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // The answer to a HEAD has no body, and only Azure repeats the code in a header.
        let code = match http::header(&response, "x-ms-error-code") {
            Some(code) => code.to_owned(),
            None => wire::error_code(&http::body(response).await?).unwrap_or_default(),
        };
        Err(self.classify(identity, Answer::new(status, &code)))
    }

    pub(super) fn classify(&self, identity: Identity, answer: Answer) -> Problem {
        let role = DataRole::Bucket(self.service);
        match (answer.status, answer.code.as_str(), self.key_of(identity)) {
            (_, "NoSuchBucket" | "ContainerNotFound", _) => Problem::NoSuchBucket,
            (_, "NoSuchUpload" | "InvalidPart" | "InvalidBlockList", _) => Problem::UploadLost,
            (_, "InternalError" | "SlowDown" | "RequestTimeout", _) => Problem::Unavailable(answer),
            // Azure hides a private container from those who have no key.
            (401 | 403, _, None) | (_, "ResourceNotFound" | "PublicAccessNotPermitted", None) => {
                Problem::NeedsKey(role)
            }
            (401 | 403, _, Some(key)) | (_, "ExpiredToken" | "InvalidToken", Some(key)) => {
                Problem::KeyRefused { role, origin: key.origin.clone(), answer }
            }
            (404, ..) => Problem::NotFound,
            _ => Problem::Rejected(answer),
        }
    }

    fn key_of(&self, identity: Identity) -> Option<&Key> {
        self.key.as_ref().filter(|_| identity == Identity::Key)
    }
}
