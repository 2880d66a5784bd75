//! AWS's request signing (Signature Version 4), instance role keys and errors. An error is
//! classified by its code: no stock is a 500, throttling a 503, and a missing instance a 400.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::header::HeaderName;
use stado_core::client::{IdentityError, MetadataService};
use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const LAUNCH: &str = "launch instance";
pub(crate) const READ_INSTANCE: &str = "read instance";
pub(crate) const TERMINATE: &str = "terminate instance";
pub(crate) const START: &str = "start instance";
pub(crate) const STOP: &str = "stop instance";
pub(crate) const READ_VOLUME: &str = "read volume";
pub(crate) const DELETE_VOLUME: &str = "delete volume";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    errors: Problems,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Problems {
    error: Vec<Problem>,
}

/// EC2's XML and the other services' JSON spell the same two fields differently.
#[derive(Deserialize)]
struct Problem {
    #[serde(rename = "Code", alias = "__type")]
    code: String,
    #[serde(rename = "Message", alias = "message")]
    message: Option<String>,
}

fn problem(response: &Response) -> Option<Problem> {
    let from_xml = || quick_xml::de::from_str::<Envelope>(&response.text()).ok();
    let problem = response.json().or_else(|| from_xml()?.errors.error.into_iter().next())?;
    Some(Problem { code: problem.code.rsplit('#').next()?.to_owned(), ..problem })
}

fn kind(code: &str, operation: &str, status: u16) -> Option<ErrorKind> {
    let is = |operations: [&str; 2]| operations.contains(&operation);
    Some(match code {
        // A one-time Spot instance can only be terminated.
        "UnsupportedOperation" if operation == STOP => ErrorKind::Unsupported,
        "InvalidInstanceID.NotFound" if status == 400 && is([READ_INSTANCE, TERMINATE]) => {
            ErrorKind::NotFound
        }
        "InvalidVolume.NotFound" if status == 400 && is([READ_VOLUME, DELETE_VOLUME]) => {
            ErrorKind::NotFound
        }
        "InsufficientInstanceCapacity"
        | "InsufficientFreeAddressesInSubnet"
        | "SpotMaxPriceTooLow"
        | "UnfulfillableCapacity"
        | "Unsupported"
            if is([LAUNCH, START]) =>
        {
            ErrorKind::NoCapacity
        }
        "VcpuLimitExceeded"
        | "MaxSpotInstanceCountExceeded"
        | "InstanceLimitExceeded"
        | "VolumeLimitExceeded"
        | "QuotaExceededException" => ErrorKind::QuotaExceeded,
        "Blocked" | "PendingVerification" => ErrorKind::NoCredit,
        "AuthFailure"
        | "RequestExpired"
        | "InvalidClientTokenId"
        | "UnrecognizedClientException"
        | "InvalidSignatureException"
        | "ExpiredTokenException"
        | "UnauthorizedOperation"
        | "AccessDeniedException" => ErrorKind::CredentialRefused,
        "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => ErrorKind::InvalidConfig,
        _ => return None,
    })
}

fn fix(code: &str) -> Option<&'static str> {
    Some(match code.split_once('.').unwrap_or((code, "")) {
        ("AuthFailure", "ServiceLinkedRoleCreationNotPermitted") => {
            "have an administrator create the role AWSServiceRoleForEC2Spot"
        }
        ("AuthFailure" | "RequestExpired" | "InvalidSignatureException", "") => {
            "check the key and this host's clock"
        }
        ("InvalidGroup" | "InvalidGroupId", _) => "check aws.security_group and aws.region",
        ("InvalidSubnetID" | "InvalidSubnetId", _) => "check aws.subnet_ids and aws.region",
        ("InvalidAMIID", _) => "check aws.ami_id and aws.region",
        ("VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded", _) => {
            "ask for more with `stado quota request`"
        }
        _ => return None,
    })
}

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
        let Some(Problem { code, message }) = problem(response) else {
            return Refusal::foreign(response);
        };
        // The fix comes first, since AWS's messages can be long enough to be cut.
        let fix = fix(&code).map(|fix| format!("{fix}: ")).unwrap_or_default();
        let summary = format!("{fix}{code}: {}", message.unwrap_or_default());
        let operation = request.operation();
        match kind(&code, operation, response.status()) {
            // It is still stopping.
            None if code == "IncorrectInstanceState" && operation == START => {
                Refusal::vendor_fault(summary)
            }
            None if operation == LAUNCH && summary.contains("The architecture '") => {
                Refusal::new(ErrorKind::OfferUnusable, format!("check aws.ami_id: {summary}"))
            }
            Some(kind) => Refusal::new(kind, summary),
            None => Refusal::by_status(response, summary),
        }
        .with_code(&code)
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        const CODES: [&str; 3] =
            ["RequestLimitExceeded", "ThrottlingException", "TooManyRequestsException"];
        response.status() == 429 || problem(response).is_some_and(|it| CODES.contains(&&*it.code))
    }

    async fn platform_identity(&self, service: &MetadataService) -> Result<Grant, IdentityError> {
        use IdentityError::Unavailable;
        let send = async |method, path: &[&str], (name, value): (&'static str, &str)| {
            let request = service.request(method, path).with_header(descriptor(), name, value);
            let bad_token = |_| Unavailable("its metadata service gave no usable token");
            service.send(request.map_err(bad_token)?).await
        };
        let ttl = ("x-aws-ec2-metadata-token-ttl-seconds", "60");
        let token = send(Method::PUT, &["latest", "api", "token"], ttl).await?.text();
        let read = async |role: &str| {
            let path = ["latest", "meta-data", "iam", "security-credentials", role];
            send(Method::GET, &path, ("x-aws-ec2-metadata-token", token.trim())).await
        };
        let roles = read("").await?.text();
        let role =
            roles.split_whitespace().next().ok_or(Unavailable("the instance has no role"))?;
        let keys = read(role).await?.json::<RoleKeys>();
        let keys =
            keys.ok_or(Unavailable("its metadata service gave no keys for the instance's role"))?;
        let lifetime = Duration::try_from(keys.expiration.duration_since(Timestamp::now()))
            .map_err(|_| {
                Unavailable("the keys of the instance's role have expired; check the clock")
            })?;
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
