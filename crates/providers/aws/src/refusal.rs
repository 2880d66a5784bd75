//! What AWS's refusals mean. The code decides: no stock is a 500, throttling a 503, and a missing
//! instance a 400.

use stado_core::prelude::*;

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

pub(crate) fn is_throttling(response: &Response) -> bool {
    const CODES: [&str; 3] =
        ["RequestLimitExceeded", "ThrottlingException", "TooManyRequestsException"];
    response.status() == 429 || problem(response).is_some_and(|it| CODES.contains(&&*it.code))
}

pub(crate) fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(Problem { code, message }) = problem(response) else {
        return Refusal::foreign(response);
    };
    // The remedy comes first, since AWS's messages can be long enough to be cut.
    let remedy = remedy(&code).map(|remedy| format!("{remedy}: ")).unwrap_or_default();
    let summary = format!("{remedy}{code}: {}", message.unwrap_or_default());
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

fn remedy(code: &str) -> Option<&'static str> {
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
