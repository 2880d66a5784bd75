//! Request signing with Signature Version 4, and the keys of this host's instance role.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::header::HeaderName;
use stado_core::client::MetadataService;
use stado_core::prelude::*;

use crate::{descriptor, refusal};

pub(crate) const KEY_ID: &str = "access_key_id";
pub(crate) const SECRET: &str = "secret_access_key";
pub(crate) const SESSION_TOKEN: &str = "session_token";

pub(crate) struct AwsApi;

#[async_trait]
impl VendorApi for AwsApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let headers = signature(request, credential).ok_or_else(|| {
            let problem = format!("{credential:?} cannot sign a request; store it again");
            descriptor().error(ErrorKind::CredentialRefused, problem)
        })?;
        for (name, value) in headers {
            request.set_secret_header(descriptor(), name, &value)?;
        }
        Ok(())
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        refusal::classify(request, response)
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        refusal::is_throttling(response)
    }

    async fn platform_identity(&self, service: &MetadataService) -> Result<Grant, String> {
        let ask = async |method, path: &[&str], (name, value): (&'static str, &str)| {
            let request = service.request(method, path).with_header(descriptor(), name, value);
            service.send(request.map_err(|_| "its metadata service gave no usable token")?).await
        };
        let ttl = ("x-aws-ec2-metadata-token-ttl-seconds", "60");
        let token = ask(Method::PUT, &["latest", "api", "token"], ttl).await?.text();
        let read = async |role: &str| {
            let path = ["latest", "meta-data", "iam", "security-credentials", role];
            ask(Method::GET, &path, ("x-aws-ec2-metadata-token", token.trim())).await
        };
        let roles = read("").await?.text();
        let role = roles.split_whitespace().next().ok_or("the instance has no role")?;
        let keys = read(role).await?.json::<RoleKeys>();
        let keys = keys.ok_or("its metadata service gave no keys for the instance's role")?;
        let lifetime = Duration::try_from(keys.expiration.duration_since(Timestamp::now()))
            .map_err(|_| "the keys of the instance's role have expired; check the clock")?;
        let credential = Credential::new("")
            .with_field(KEY_ID, &keys.access_key_id)
            .with_field(SECRET, &keys.secret_access_key)
            .with_field(SESSION_TOKEN, &keys.token);
        Ok(Grant::new(credential, lifetime))
    }
}

/// The headers that sign `request`.
fn signature(request: &Request, credential: &Credential) -> Option<Vec<(HeaderName, String)>> {
    // Every host ends in `<signing name>.<region>.amazonaws.com`.
    let mut labels = request.url().host_str()?.rsplit('.').skip(2);
    let region = labels.next()?;
    let service = labels.next()?;
    let token = Some(credential.expose(SESSION_TOKEN).to_owned()).filter(|it| !it.is_empty());
    let id = credential.expose(KEY_ID);
    let secret = credential.expose(SECRET);
    let identity = Credentials::new(id, secret, token, None, "stado").into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(SystemTime::now())
        .settings(SigningSettings::default());
    let headers = request.headers().iter();
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.url().as_str(),
        headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
        SignableBody::Bytes(request.body()),
    );
    let signed = sign(signable.ok()?, &parameters.build().ok()?.into()).ok()?;
    let added = signed.output().headers();
    added.map(|(name, value)| Some((name.parse().ok()?, value.to_owned()))).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RoleKeys {
    access_key_id: String,
    secret_access_key: String,
    token: String,
    expiration: Timestamp,
}
