//! Authentication with a stored credential, a token obtained for it, or this host's platform
//! identity.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use url::Url;

use super::decode::Body;
use super::{Client, Request, Response, error_chain};
use crate::credential::Credential;
use crate::settings::CommonSettings;
use crate::{Descriptor, Result, wire};

/// A temporary credential, such as an access token.
pub struct Grant {
    credential: Credential,
    lifetime: Duration,
}

impl Grant {
    /// The credential field in which [`authorize`](super::VendorApi::authorize) finds an OAuth
    /// token.
    pub const TOKEN: &str = "access_token";

    /// The fields of `credential` are what `authorize` will be given.
    pub fn new(credential: Credential, lifetime: Duration) -> Self {
        Self { credential, lifetime }
    }

    /// The token in an OAuth response, if it has one.
    pub fn of_token(response: &Response) -> Option<Self> {
        let token = response.json_at::<String>("access_token").filter(|token| !token.is_empty())?;
        let wire::Number(seconds) = response.json_at("expires_in")?;
        let credential = Credential::new("").with_field(Self::TOKEN, &token);
        Some(Self::new(credential, Duration::try_from_secs_f64(seconds).ok()?))
    }
}

/// A grant in use. It expires by the wall clock, which keeps running while a laptop sleeps.
pub(super) struct Session {
    /// The fingerprint of the stored credential when the session began.
    stored: Option<String>,
    credential: Credential,
    renew_at: Timestamp,
    ends_at: Timestamp,
}

impl Session {
    fn new(stored: Option<String>, grant: Grant, origin: &str) -> Self {
        let now = Timestamp::now();
        let lifetime = grant.lifetime.min(Duration::from_hours(24));
        let early = (lifetime / 2).min(Duration::from_mins(5));
        let credential = grant.credential.with_origin(origin);
        Self { stored, credential, renew_at: now + (lifetime - early), ends_at: now + lifetime }
    }
}

impl Client {
    /// The credential that calls are authorised with: the stored one, or a grant.
    pub async fn identity(&self) -> Result<Credential> {
        let stored = self.credentials.credential(self.vendor).await;
        let fingerprint = stored.as_ref().ok().map(Credential::fingerprint);
        let mut session = self.session.lock().await;
        session.take_if(|session| session.stored != fingerprint);
        if session.as_ref().is_none_or(|session| Timestamp::now() >= session.renew_at) {
            match self.grant(&stored).await {
                Ok(Some((grant, origin))) => {
                    *session = Some(Session::new(fingerprint, grant, &origin));
                }
                Ok(None) => *session = None,
                Err(_) if session.as_ref().is_some_and(|old| Timestamp::now() < old.ends_at) => {}
                Err(error) => return Err(error),
            }
        }
        let granted = session.as_ref().map(|session| session.credential.clone());
        *self.secrets.lock() = stored.iter().cloned().chain(granted.clone()).collect();
        granted.map_or(stored, Ok)
    }

    /// The stored credential, for reading a field that is not used to sign in.
    pub async fn stored_credential(&self) -> Result<Credential> {
        self.credentials.credential(self.vendor).await
    }

    /// Sends a request for an OAuth token, which carries the fields of `secrets` in its body.
    pub async fn request_token(&self, request: Request, secrets: &Credential) -> Result<Grant> {
        let request = request.anonymous().carrying(Some(secrets));
        let response = self.send(&request).await?;
        Grant::of_token(&response)
            .ok_or_else(|| self.unreadable(&request, &response, "it has no access token"))
    }

    /// Discards the current grant, and returns whether there was one.
    pub(super) async fn end_session(&self) -> bool {
        self.session.lock().await.take().is_some()
    }

    /// Obtains a grant and a description of its origin. Returns `None` if the stored credential is
    /// used directly.
    async fn grant(&self, stored: &Result<Credential>) -> Result<Option<(Grant, String)>> {
        let is_missing = stored.as_ref().is_err_and(|error| error.is_missing_credential());
        let mut no_identity = None;
        if let Some(service) = self.metadata.as_ref().filter(|it| it.comes_first || is_missing) {
            let setting = format!("{}.identity_endpoint", self.vendor.id);
            match self.api.platform_identity(service).await {
                Ok(grant) => {
                    return Ok(Some((grant, format!("this host's metadata service ({setting})"))));
                }
                Err(cause) => no_identity = Some(self.quote(&cause.to_string())),
            }
        }
        let stored = stored.as_ref().map_err(|error| match no_identity {
            Some(cause) => {
                error.clone().adding(format!("this host has no platform identity: {cause}"))
            }
            None => error.clone(),
        })?;
        let grant = self.api.sign_in(self, stored).await?;
        Ok(grant.map(|grant| (grant, stored.origin().to_owned())))
    }
}

/// Why this host has no [platform identity](Descriptor::platform_identity).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The request to the metadata service could not be built.
    #[error(transparent)]
    Request(#[from] crate::Error),
    /// The metadata service could not be reached.
    #[error("{}", error_chain(.0.as_ref()))]
    Unreachable(Box<dyn std::error::Error + Send + Sync>),
    /// The metadata service returned this HTTP status.
    #[error("its metadata service answered HTTP {0}")]
    Status(u16),
    /// The response contains no token.
    #[error("its metadata service gave no token")]
    NoToken,
    /// Any other reason, such as an instance without a role.
    #[error("{0}")]
    Unavailable(&'static str),
}

/// A cloud's metadata service. Each request is sent once, with a short timeout and no proxy.
pub struct MetadataService {
    base: Url,
    http: reqwest::Client,
    comes_first: bool,
}

impl MetadataService {
    /// Returns `None` if the vendor has no metadata service or it is switched off.
    pub(super) fn new(vendor: &Descriptor, settings: &CommonSettings) -> Result<Option<Self>> {
        let address = settings.identity_endpoint.address(vendor);
        let Some((identity, address)) = vendor.platform_identity.zip(address) else {
            return Ok(None);
        };
        let base = vendor.url(&address)?;
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(Duration::from_secs(1))
            .timeout(Duration::from_secs(10));
        if base.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let http = super::transport::build_client(vendor, builder)?;
        Ok(Some(Self { base, http, comes_first: identity.comes_first }))
    }

    /// Builds a request to the service. Each of `segments` is escaped.
    pub fn request(&self, method: Method, segments: &[&str]) -> Request {
        Request::new("ask the metadata service", method, &self.base, segments)
    }

    /// Sends a request. Returns the 2xx response, or the reason for the failure.
    pub async fn send(&self, request: Request) -> Result<Response, IdentityError> {
        let failed = |error: reqwest::Error| IdentityError::Unreachable(error.without_url().into());
        let sent = self.http.request(request.method, request.url).headers(request.headers);
        let response = sent.body(request.body).send().await.map_err(failed)?;
        let status = response.status();
        let headers = response.headers().clone();
        if !status.is_success() {
            return Err(IdentityError::Status(status.as_u16()));
        }
        let body = Body::new(response.bytes().await.map_err(failed)?.into());
        Ok(Response { status, headers, body })
    }
}
