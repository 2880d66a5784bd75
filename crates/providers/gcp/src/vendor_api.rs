//! Google's access tokens, from the metadata service or for a service account's key, and its
//! errors. A 403 alone can mean five different things.

use stado_core::client::{IdentityError, MetadataService};
use stado_core::prelude::*;
use stado_core::signing;

use crate::descriptor;
use crate::wire::{self, DELETE, INSERT, READ, READ_OPERATION, START};

#[derive(Deserialize)]
struct Problem {
    message: String,
    status: Lenient<String>,
    errors: Nested,
    details: Nested,
}

#[derive(Deserialize)]
struct TokenFailure {
    error: String,
    #[serde(default)]
    error_description: String,
}

impl Problem {
    fn reasons(&self) -> impl Iterator<Item = &str> {
        self.errors.all("reason").into_iter().chain(self.details.all("reason"))
    }

    fn has_reason(&self, any_of: &[&str]) -> bool {
        self.reasons().any(|reason| any_of.contains(&reason))
    }
}

/// Whether a 404 is about the requested resource. A missing project, zone or image returns the same
/// error, with another path in its message.
fn is_about_requested_resource(request: &Request, problem: &Problem) -> bool {
    let quoted = |(_, rest)| problem.message.contains(&format!("/zones/{rest}'"));
    [READ, DELETE, READ_OPERATION].contains(&request.operation())
        && problem.has_reason(&["notFound"])
        && request.url().path().split_once("/zones/").is_some_and(quoted)
}

/// The setting that an error's message points at.
fn suspect_setting(request: &Request, message: &str) -> Option<&'static str> {
    const LAUNCH_SETTINGS: [(&str, &str); 3] =
        [("/images/", "image"), ("networks/", "subnetwork"), ("serviceAccount", "service_account")];
    if request.operation() == INSERT
        && let Some((_, key)) = LAUNCH_SETTINGS.iter().find(|(word, _)| message.contains(word))
    {
        return Some(key);
    }
    let quoted = message.split('\'').nth(1)?;
    match quoted.split('/').collect::<Vec<_>>()[..] {
        ["projects", _] => Some("project"),
        ["projects", _, "regions", _] | ["region"] => Some("regions"),
        _ => None,
    }
}

/// The credential's one field.
pub(crate) const KEY_FILE: &str = "service_account_json";
pub(crate) const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// A key file names a token URL too, but using it would let the file redirect calls.
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const FLAVOR: &str = "metadata-flavor";

#[derive(Deserialize)]
struct KeyFile {
    client_email: String,
    private_key: String,
    private_key_id: String,
}

pub(crate) struct GoogleApi;

#[async_trait]
impl VendorApi for GoogleApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose(Grant::TOKEN))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        if let Some(TokenFailure { error, error_description }) = response.json()
            && matches!(response.status(), 400 | 401)
        {
            let summary = format!("{error_description} ({error})");
            return Refusal::new(ErrorKind::CredentialRefused, summary);
        }
        let Some(problem) = response.json_at::<Problem>("error") else {
            return Refusal::foreign(response);
        };
        let code = problem.reasons().next().unwrap_or(&problem.status);
        let summary = wire::describe(&problem.message, code);
        let refusal = if problem.has_reason(&["billingNotEnabled", "BILLING_DISABLED"]) {
            Refusal::new(ErrorKind::NoCredit, summary)
        } else if problem.has_reason(&["accessNotConfigured", "SERVICE_DISABLED"]) {
            Refusal::new(ErrorKind::InvalidConfig, summary)
        } else if problem.has_reason(&["quotaExceeded"]) {
            Refusal::new(ErrorKind::QuotaExceeded, summary)
        } else if wire::is_stock_out(request.operation(), code) {
            Refusal::new(ErrorKind::NoCapacity, summary)
        } else if request.operation() == START && problem.has_reason(&["resourceNotReady"]) {
            // It is still stopping.
            Refusal::vendor_fault(summary)
        } else if response.status() == 404 && is_about_requested_resource(request, &problem) {
            Refusal::new(ErrorKind::NotFound, summary)
        } else if let (400 | 404, Some(key)) =
            (response.status(), suspect_setting(request, &problem.message))
        {
            Refusal::new(ErrorKind::InvalidConfig, format!("check gcp.{key}: {summary}"))
        } else {
            Refusal::by_status(response, summary)
        };
        refusal.with_code(code)
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        const REASONS: [&str; 3] =
            ["rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"];
        response.status() == 429
            || response.json_at("error").is_some_and(|it: Problem| it.has_reason(&REASONS))
    }

    async fn sign_in(&self, client: &Client, stored: &Credential) -> Result<Option<Grant>> {
        // The parser's own message can quote the file.
        let key: KeyFile = serde_json::from_str(stored.expose(KEY_FILE)).map_err(|_| {
            let problem = format!(
                "the {KEY_FILE} of {stored:?} is not a service account's key; store the whole \
                 JSON key file, with its client_email, private_key and private_key_id"
            );
            descriptor().error(ErrorKind::CredentialRefused, problem)
        })?;
        let now = Timestamp::now().as_second();
        let claims = json!({
            "iss": key.client_email,
            "scope": SCOPE,
            "aud": TOKEN_URL,
            "iat": now,
            "exp": now + 3600,
        });
        let assertion = signing::jwt(descriptor(), &key.private_key, &key.private_key_id, &claims)?;
        let grant_type = "urn:ietf:params:oauth:grant-type:jwt-bearer";
        let request = Request::new("sign in", Method::POST, &descriptor().url(TOKEN_URL)?, &[])
            .form(&[("grant_type", grant_type), ("assertion", &assertion)]);
        let secrets = Credential::new(stored.origin())
            .with_field("assertion", &assertion)
            .with_field("private_key_id", &key.private_key_id);
        client.request_token(request, &secrets).await.map(Some)
    }

    async fn platform_identity(&self, service: &MetadataService) -> Result<Grant, IdentityError> {
        let path = ["computeMetadata", "v1", "instance", "service-accounts", "default", "token"];
        let request =
            service.request(Method::GET, &path).with_header(descriptor(), FLAVOR, "Google");
        let response = service.send(request?).await?;
        if response.header(FLAVOR) != Some("Google") {
            return Err(IdentityError::Unavailable(
                "what answered is not Google's metadata service",
            ));
        }
        Grant::of_token(&response).ok_or(IdentityError::NoToken)
    }
}
