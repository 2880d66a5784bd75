//! Nebius's sign-in, which exchanges a signed JWT for an access token, and its errors. Both a
//! refusal and a failed operation are a gRPC status.

use stado_core::prelude::*;
use stado_core::signing;

use crate::descriptor;

const SIGN_IN: &str = "sign in";
pub(crate) const CREATE: &str = "create instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const LIST: &str = "list instances";
pub(crate) const START: &str = "start instance";
pub(crate) const STOP: &str = "stop instance";
pub(crate) const DELETE: &str = "delete instance";
pub(crate) const READ_OPERATION: &str = "read operation";

/// The [code](stado_core::Error::code) for a machine that is in the middle of another operation.
pub(crate) const BUSY: &str = "ABORTED";

const INVALID_ARGUMENT: u32 = 3;
const NOT_FOUND: u32 = 5;
const ALREADY_EXISTS: u32 = 6;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const ABORTED: u32 = 10;
const UNAUTHENTICATED: u32 = 16;

/// Zero values are left out, so success is `{}`.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Status {
    pub(crate) code: u32,
    message: String,
    details: Lenient<Vec<Value>>,
}

impl Status {
    /// Which of its three meanings `RESOURCE_EXHAUSTED` has. The details may be missing.
    fn exhaustion(&self) -> Option<ErrorKind> {
        let has = |code: &str, field| {
            self.details.iter().any(|detail| detail["code"] == code || detail.get(field).is_some())
        };
        if has("TooManyRequests", "tooManyRequests") {
            Some(ErrorKind::RateLimited)
        } else if has("QuotaFailure", "quotaFailure") {
            Some(ErrorKind::QuotaExceeded)
        } else if has("NotEnoughResources", "notEnoughResources")
            || mentions(&self.message, &["vm schedule timeout", "not enough resources"])
        {
            Some(ErrorKind::NoCapacity)
        } else {
            mentions(&self.message, &["quota limit", "quota exceeded"])
                .then_some(ErrorKind::QuotaExceeded)
        }
    }

    /// The error kind of an operation that ended with this status.
    pub(crate) fn kind(&self) -> ErrorKind {
        match self.code {
            RESOURCE_EXHAUSTED => self.exhaustion().unwrap_or(ErrorKind::NoCapacity),
            INVALID_ARGUMENT | NOT_FOUND => ErrorKind::InvalidConfig,
            PERMISSION_DENIED | UNAUTHENTICATED => ErrorKind::CredentialRefused,
            _ => ErrorKind::Unexpected,
        }
    }

    /// The message and code, and the quotas to raise.
    pub(crate) fn summary(&self) -> String {
        let lists =
            self.details.iter().filter_map(|it| it["quotaFailure"]["violations"].as_array());
        let quotas = lists.flatten().filter_map(|violation| violation["quota"].as_str());
        let quotas: String = quotas.map(|quota| format!("; raise the quota {quota}")).collect();
        format!("{} (code {}){quotas}", self.message, self.code)
    }

    /// Whether this is a gRPC gateway's response to an unknown path.
    fn is_unknown_path(&self) -> bool {
        self.details.is_empty() && self.message.eq_ignore_ascii_case("not found")
    }
}

const TOKEN_URL: &str = "https://auth.eu.nebius.com/oauth2/token/exchange";
const AUDIENCE: &str = "token-service.iam.new.nebiuscloud.net";

pub(crate) struct NebiusApi {
    pub(crate) jwt_lifetime_seconds: u32,
}

#[async_trait]
impl VendorApi for NebiusApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose(Grant::TOKEN))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let is_denial = matches!(response.status(), 400 | 401 | 403);
        if request.operation() == SIGN_IN && is_denial && response.json::<Value>().is_some() {
            let summary = format!("check the key, and this host's clock: {}", response.text());
            return Refusal::new(ErrorKind::CredentialRefused, summary);
        }
        let Some(status) = response.json::<Status>().filter(|status| status.code != 0) else {
            return Refusal::foreign(response);
        };
        let summary = status.summary();
        let check = |settings| Refusal::check_settings(settings, &summary);
        let refusal = |kind| Refusal::new(kind, &summary);
        match (status.code, request.operation()) {
            (RESOURCE_EXHAUSTED, _) => refusal(status.kind()),
            (NOT_FOUND, _) if status.is_unknown_path() => refusal(ErrorKind::Unexpected),
            (NOT_FOUND, READ | READ_OPERATION | DELETE) => refusal(ErrorKind::NotFound),
            (NOT_FOUND | INVALID_ARGUMENT, LIST) => check("nebius.project_id"),
            (NOT_FOUND | INVALID_ARGUMENT, CREATE) => check(
                "nebius.project_id, nebius.subnet_id, nebius.image_family, and that the project's \
                 region has the type",
            ),
            // No name is used twice, so an earlier try created this machine.
            (ALREADY_EXISTS, CREATE) => Refusal::vendor_fault(summary),
            (ALREADY_EXISTS, _) => refusal(ErrorKind::Unexpected),
            (ABORTED, _) => refusal(ErrorKind::Unexpected).with_code(BUSY),
            _ => Refusal::by_status(response, summary),
        }
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        let meaning = || response.json::<Status>().and_then(|status| status.exhaustion());
        response.status() == 429 && meaning().is_none_or(|kind| kind == ErrorKind::RateLimited)
    }

    async fn sign_in(&self, client: &Client, stored: &Credential) -> Result<Option<Grant>> {
        let account = stored.expose("service_account_id");
        let now = Timestamp::now().as_second();
        let claims = json!({
            "iss": account,
            "sub": account,
            "aud": AUDIENCE,
            "iat": now,
            "exp": now + i64::from(self.jwt_lifetime_seconds),
        });
        let private_key = stored.expose("private_key");
        let key_id = stored.expose("key_id");
        let jwt = signing::jwt(descriptor(), private_key, key_id, &claims)?;
        let url = descriptor().url(TOKEN_URL)?;
        let request = Request::new(SIGN_IN, Method::POST, &url, &[]).form(&[
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", &jwt),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
        ]);
        client.request_token(request, &stored.clone().with_field("jwt", &jwt)).await.map(Some)
    }
}
