//! Azure's sign-in, as this host's managed identity or as a service principal, and the errors of
//! its calls and operations.

use base64::prelude::*;
use stado_core::client::{IdentityError, MetadataService};
use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const READ: &str = "read virtual machine";
pub(crate) const DELETE: &str = "delete resource";
pub(crate) const POLL: &str = "read operation";

/// Our code for a refusal of the security type. Some subscriptions may not name `Standard`, and
/// some images demand another.
pub(crate) const SECURITY_TYPE: &str = "SecurityTypeRefused";

/// The error codes that a setting causes, with that setting.
const SETTINGS: [(&str, &str); 8] = [
    ("SubscriptionNotFound", "azure.subscription_id"),
    ("InvalidSubscriptionId", "azure.subscription_id"),
    ("ResourceGroupNotFound", "azure.resource_group"),
    ("LocationNotAvailableForResourceType", "azure.locations"),
    ("InvalidResourceReference", "azure.vnet, azure.subnet and azure.nsg"),
    ("PlatformImageNotFound", "azure.image_urn"),
    ("ImageNotFound", "azure.image_urn"),
    ("FailedIdentityOperation", "azure.vm_identity_id"),
];

/// The fields of a launch that a setting fills, as an `InvalidParameter` names them.
const TARGETS: [(&str, &str); 3] = [
    ("adminUsername", "azure.vm_username"),
    ("keyData", "azure.ssh_public_key"),
    ("imageReference", "azure.image_urn"),
];

#[derive(Deserialize)]
pub(crate) struct Problem {
    code: String,
    message: Lenient<String>,
    target: Lenient<String>,
    details: Lenient<Vec<Problem>>,
}

impl Problem {
    /// The error kind, if a code shows it, and Azure's message with the setting to check.
    pub(crate) fn meaning(&self) -> (Option<ErrorKind>, String) {
        let all = self.with_details();
        let summary = all.iter().map(|problem| format!("{} ({})", problem.message, problem.code));
        let summary = summary.collect::<Vec<_>>().join("; ");
        if all.iter().any(|problem| problem.code == "MissingSubscriptionRegistration") {
            let fix = "run `stado azure repair-rbac`, which registers the resource provider";
            return (Some(ErrorKind::InvalidConfig), format!("{fix}: {summary}"));
        }
        if all.iter().any(|problem| problem.message.contains("cannot boot")) {
            let cause = "the image of azure.image_urn does not suit this size";
            return (Some(ErrorKind::OfferUnusable), format!("{cause}: {summary}"));
        }
        match all.iter().find_map(|problem| problem.setting()) {
            Some(setting) => {
                (Some(ErrorKind::InvalidConfig), format!("check {setting}: {summary}"))
            }
            None => (all.iter().find_map(|problem| problem.kind()), summary),
        }
    }

    /// The real cause is sometimes nested.
    fn with_details(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.details.iter().flat_map(Self::with_details)).collect()
    }

    fn setting(&self) -> Option<&'static str> {
        let by_code = SETTINGS.iter().find(|(code, _)| *code == self.code);
        let by_target = || TARGETS.iter().find(|(target, _)| self.target.ends_with(target));
        by_code.or_else(by_target).map(|(_, setting)| *setting)
    }

    fn kind(&self) -> Option<ErrorKind> {
        Some(match self.code.as_str() {
            code if is_no_capacity(code) => ErrorKind::NoCapacity,
            // A Spot machine was evicted before it ran.
            "OperationPreempted" => ErrorKind::NoCapacity,
            // The size is not sold in this location.
            "InvalidParameter" if self.target == "vmSize" => ErrorKind::NoCapacity,
            "OperationNotAllowed" if self.message.contains("exceeding approved") => {
                ErrorKind::QuotaExceeded
            }
            "QuotaExceeded" | "PublicIPCountLimitReached" => ErrorKind::QuotaExceeded,
            "ReadOnlyDisabledSubscription" | "DisabledSubscription" => ErrorKind::NoCredit,
            _ => return None,
        })
    }
}

pub(crate) fn is_no_capacity(code: &str) -> bool {
    const CODES: [&str; 5] = [
        "SkuNotAvailable",
        "AllocationFailed",
        "ZonalAllocationFailed",
        "OverconstrainedAllocationRequest",
        "OverconstrainedZonalAllocationRequest",
    ];
    CODES.iter().any(|known| known.eq_ignore_ascii_case(code))
}

pub(crate) const LOGIN_URL: &str = "https://login.microsoftonline.com";
pub(crate) const SCOPE: &str = "https://management.azure.com/.default";

pub(crate) struct AzureApi;

#[async_trait]
impl VendorApi for AzureApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose(Grant::TOKEN))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Failure {
            ResourceManager { error: Problem },
            SignIn { error: String, error_description: Option<String> },
        }
        let status = response.status();
        let (code, (kind, summary)) = match response.json() {
            Some(Failure::ResourceManager { error }) => (error.code.clone(), error.meaning()),
            Some(Failure::SignIn { error, error_description }) => {
                let summary = format!("{} ({error})", error_description.unwrap_or_default());
                let kind = matches!(status, 400 | 401).then_some(ErrorKind::CredentialRefused);
                (error, (kind, summary))
            }
            None if status == 429 => {
                return Refusal::new(ErrorKind::RateLimited, "too many requests");
            }
            None => return Refusal::foreign(response),
        };
        let is_about_its_own_url = matches!(request.operation(), READ | DELETE | POLL)
            && matches!(code.as_str(), "ResourceNotFound" | "NotFound");
        if status == 400 && summary.to_lowercase().replace(' ', "").contains("securitytype") {
            return Refusal::new(ErrorKind::InvalidConfig, summary).with_code(SECURITY_TYPE);
        }
        let refusal = match (status, kind) {
            (429, _) => Refusal::new(ErrorKind::RateLimited, summary),
            (_, Some(kind)) => Refusal::new(kind, summary),
            (404, None) if is_about_its_own_url => Refusal::new(ErrorKind::NotFound, summary),
            _ => Refusal::by_status(response, summary),
        };
        refusal.with_code(&code)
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

    async fn platform_identity(&self, service: &MetadataService) -> Result<Grant, IdentityError> {
        let request = service
            .request(Method::GET, &["metadata", "identity", "oauth2", "token"])
            .query("api-version", "2018-02-01")
            .query("resource", "https://management.azure.com")
            .with_header(descriptor(), "metadata", "true")?;
        Grant::of_token(&service.send(request).await?).ok_or(IdentityError::NoToken)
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
    pub(crate) fn parse(token: &str) -> Self {
        let payload =
            token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        payload.and_then(|payload| serde_json::from_slice(&payload).ok()).unwrap_or_default()
    }
}
