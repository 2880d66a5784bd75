//! Tokens: this host's managed identity, or one for a service principal.

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use serde::Deserialize;
use stado_core::Result;
use stado_core::client::{Client, Grant, MetadataService, Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;

use crate::{descriptor, refusal};

pub(crate) const LOGIN_URL: &str = "https://login.microsoftonline.com";
pub(crate) const SCOPE: &str = "https://management.azure.com/.default";

pub(crate) struct AzureApi;

#[async_trait]
impl VendorApi for AzureApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose(Grant::TOKEN))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        refusal::classify(request, response)
    }

    /// A 429 is classified like any other answer, since its words can be a quota request's refusal.
    fn is_rate_limit(&self, _: &Response) -> bool {
        false
    }

    async fn sign_in(&self, client: &Client, stored: &Credential) -> Result<Option<Grant>> {
        // An operator's credential is a token already.
        if !stored.expose(Grant::TOKEN).is_empty() {
            return Ok(None);
        }
        let request = oauth("sign in", stored.expose("tenant_id"), "token")?.form(&[
            ("grant_type", "client_credentials"),
            ("client_id", stored.expose("client_id")),
            ("client_secret", stored.expose("client_secret")),
            ("scope", SCOPE),
        ]);
        client.request_token(request, stored).await.map(Some)
    }

    async fn platform_identity(&self, service: &MetadataService) -> Result<Grant, String> {
        let request = service
            .request(Method::GET, &["metadata", "identity", "oauth2", "token"])
            .query("api-version", "2018-02-01")
            .query("resource", "https://management.azure.com")
            .with_header(descriptor(), "metadata", "true")
            .map_err(|error| error.to_string())?;
        let answer = service.send(request).await?;
        Grant::of_token(&answer).ok_or_else(|| "its metadata service gave no token".to_owned())
    }
}

/// A call to one of a tenant's OAuth endpoints.
pub(crate) fn oauth(operation: &'static str, tenant: &str, endpoint: &str) -> Result<Request> {
    let (base, path) = (descriptor().url(LOGIN_URL)?, [tenant, "oauth2", "v2.0", endpoint]);
    Ok(Request::new(operation, Method::POST, &base, &path).anonymous())
}

/// What a token says of its holder. It came straight from Azure, so its signature is not checked.
#[derive(Default, Deserialize)]
pub(crate) struct Claims {
    pub(crate) oid: Option<String>,
    pub(crate) tid: Option<String>,
    pub(crate) preferred_username: Option<String>,
}

impl Claims {
    pub(crate) fn of(token: &str) -> Self {
        let payload = token.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
        payload.and_then(|payload| serde_json::from_slice(&payload).ok()).unwrap_or_default()
    }
}
