//! Shortcuts for the common kind of vendor: one base URL, and a static API key.

use std::ops::Deref;
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderName, Method};
use url::Url;

use super::{Client, Refusal, Request, Response, VendorApi};
use crate::credential::{Credential, SharedCredentials};
use crate::settings::CommonSettings;
use crate::{Descriptor, Result};

/// A [`Client`] that builds requests relative to a base URL.
#[derive(Debug)]
pub struct RestClient {
    client: Client,
    base: Url,
}

impl RestClient {
    /// Builds a client. This makes no call and reads no credential.
    pub fn new(
        vendor: &'static Descriptor,
        base_url: &str,
        settings: &CommonSettings,
        credentials: SharedCredentials,
        api: impl VendorApi + 'static,
    ) -> Result<Self> {
        let client = Client::new(vendor, settings, credentials, api)?;
        Ok(Self { client, base: vendor.url(base_url)? })
    }

    /// Builds a request, as [`Request::new`] does.
    pub fn request(&self, operation: &'static str, method: Method, path: &[&str]) -> Request {
        Request::new(operation, method, &self.base, path)
    }

    /// Builds a `GET` request.
    pub fn get(&self, operation: &'static str, path: &[&str]) -> Request {
        self.request(operation, Method::GET, path)
    }

    /// Builds a `POST` request.
    pub fn post(&self, operation: &'static str, path: &[&str]) -> Request {
        self.request(operation, Method::POST, path)
    }

    /// Builds a `DELETE` request.
    pub fn delete(&self, operation: &'static str, path: &[&str]) -> Request {
        self.request(operation, Method::DELETE, path)
    }
}

impl Deref for RestClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// The [`VendorApi`] of a vendor whose credential is one static key.
pub struct KeyApi {
    /// The vendor's descriptor, whose first credential field is the key.
    pub vendor: fn() -> &'static Descriptor,
    /// The lower-case name of the header for the key; `None` sends it as a bearer token.
    pub header: Option<&'static str>,
    /// See [`VendorApi::classify`].
    pub classify: fn(&Request, &Response) -> Refusal,
    /// See [`VendorApi::is_rate_limit`].
    pub is_rate_limit: fn(&Response) -> bool,
    /// See [`VendorApi::allowance_renewed_in`].
    pub allowance_renewed_in: fn(&Response) -> Option<Duration>,
}

impl KeyApi {
    /// Sends the key as a bearer token, and treats every 429 as a rate limit.
    pub const fn new(
        vendor: fn() -> &'static Descriptor,
        classify: fn(&Request, &Response) -> Refusal,
    ) -> Self {
        Self {
            vendor,
            header: None,
            classify,
            is_rate_limit: |response| response.status() == 429,
            allowance_renewed_in: |_| None,
        }
    }

    /// Sends the key in the header `name` instead.
    pub const fn in_header(self, name: &'static str) -> Self {
        Self { header: Some(name), ..self }
    }
}

#[async_trait]
impl VendorApi for KeyApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let vendor = (self.vendor)();
        let key = vendor.credential_fields.first().map_or("", |field| credential.expose(field));
        match self.header {
            Some(name) => request.set_secret_header(vendor, HeaderName::from_static(name), key),
            None => request.set_bearer(vendor, key),
        }
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        (self.classify)(request, response)
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        (self.is_rate_limit)(response)
    }

    fn allowance_renewed_in(&self, response: &Response) -> Option<Duration> {
        (self.allowance_renewed_in)(response)
    }
}
