//! Signs in with this host's managed identity, or as a service principal.

use base64::prelude::*;
use stado_core::client::MetadataService;
use stado_core::prelude::*;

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

    /// A 429 is classified like any other response, since it can be a refused quota request.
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
    let base = descriptor().url(LOGIN_URL)?;
    let path = [tenant, "oauth2", "v2.0", endpoint];
    Ok(Request::new(operation, Method::POST, &base, &path).anonymous())
}

/// The claims of a token. It came straight from Azure, so its signature is not checked.
#[derive(Default, Deserialize)]
pub(crate) struct Claims {
    pub(crate) oid: Option<String>,
    pub(crate) tid: Option<String>,
    pub(crate) preferred_username: Option<String>,
}

impl Claims {
    pub(crate) fn of(token: &str) -> Self {
        let payload =
            token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        payload.and_then(|payload| serde_json::from_slice(&payload).ok()).unwrap_or_default()
    }
}
