//! Signs in by exchanging a JWT, signed with a service account's key, for an access token.

use stado_core::prelude::*;
use stado_core::signing;

use crate::{descriptor, refusal};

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
        refusal::classify(request, response)
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        refusal::is_rate_limit(response)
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
        let request = Request::new(refusal::SIGN_IN, Method::POST, &url, &[]).form(&[
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", &jwt),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
        ]);
        client.request_token(request, &stored.clone().with_field("jwt", &jwt)).await.map(Some)
    }
}
