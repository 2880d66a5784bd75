//! Access tokens, from the metadata service or for a service account's key.

use stado_core::client::MetadataService;
use stado_core::prelude::*;
use stado_core::signing;

use crate::{descriptor, refusal};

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
        refusal::classify(request, response)
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        refusal::is_rate_limit(response)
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

    async fn platform_identity(&self, service: &MetadataService) -> Result<Grant, String> {
        let path = ["computeMetadata", "v1", "instance", "service-accounts", "default", "token"];
        let request =
            service.request(Method::GET, &path).with_header(descriptor(), FLAVOR, "Google");
        let answer = service.send(request.map_err(|error| error.to_string())?).await?;
        if answer.header(FLAVOR) != Some("Google") {
            return Err("what answered is not Google's metadata service".to_owned());
        }
        Grant::of_token(&answer).ok_or_else(|| "its metadata service gave no token".to_owned())
    }
}
