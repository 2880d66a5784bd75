//! How a call is authorized, and what Cudo's refusals mean.

use async_trait::async_trait;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::wire::lenient;
use stado_core::{ErrorKind, Result};

use crate::descriptor;

pub(crate) const LAUNCH: &str = "create machine";
pub(crate) const READ: &str = "read machine";
pub(crate) const TERMINATE: &str = "terminate machine";

const GRPC_NOT_FOUND: u16 = 5;
const GRPC_FAILED_PRECONDITION: u16 = 9;

#[derive(Deserialize)]
struct Problem {
    /// A gRPC number, or the HTTP status with the gRPC name in `status`.
    code: u16,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    message: String,
    #[serde(default, deserialize_with = "lenient")]
    details: Vec<Detail>,
}

#[derive(Deserialize)]
struct Detail {
    #[serde(rename = "@type", default)]
    kind: String,
}

impl Problem {
    fn is(&self, number: u16, name: &str) -> bool {
        self.code == number || self.status == name
    }

    fn has_detail(&self, kind: &str) -> bool {
        self.details.iter().any(|detail| detail.kind.ends_with(kind))
    }

    fn mentions(&self, phrases: &[&str]) -> bool {
        let message = self.message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }
}

pub(crate) struct CudoApi;

#[async_trait]
impl VendorApi for CudoApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    /// Cudo's own 429 may also be a stock-out or a quota.
    fn is_rate_limit(&self, response: &Response) -> bool {
        response.status() == 429 && response.json::<Problem>().is_none()
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
        let words = format!("{} (code {})", problem.message, problem.code);
        let kind = match (request.operation(), response.status()) {
            (_, 401..=403) => return Refusal::by_status(response, words),
            (LAUNCH, _) => return refused_launch(&problem, response, words),
            (_, 429) => ErrorKind::RateLimited,
            (READ, 404) if problem.is(GRPC_NOT_FOUND, "NOT_FOUND") => ErrorKind::NotFound,
            // A release takes only a read's word for it that the machine is gone.
            (READ | TERMINATE, _) => ErrorKind::Unexpected,
            (_, 400 | 404) => {
                let words = format!("check cudo.project_id: {words}");
                return Refusal::new(ErrorKind::InvalidConfig, words);
            }
            _ => ErrorKind::Unexpected,
        };
        Refusal::new(kind, words)
    }
}

fn refused_launch(problem: &Problem, response: &Response, words: String) -> Refusal {
    let precondition = problem.is(GRPC_FAILED_PRECONDITION, "FAILED_PRECONDITION");
    let asks_for_a_pause = response.header("retry-after").is_some()
        || problem.has_detail("RetryInfo")
        || problem.mentions(&["rate limit", "too many requests"]);
    let kind = match response.status() {
        // A machine has the name, and it may be of this launch: the caller is to look.
        409 => return Refusal::vendor_fault(words),
        400 | 429 if problem.mentions(&["no hosts available"]) => ErrorKind::NoCapacity,
        429 if asks_for_a_pause => ErrorKind::RateLimited,
        429 if problem.has_detail("QuotaFailure") || problem.mentions(&["quota"]) => {
            ErrorKind::QuotaExceeded
        }
        429 => ErrorKind::NoCapacity,
        400 if precondition && problem.mentions(&["credit", "funds", "payment", "billing"]) => {
            ErrorKind::NoCredit
        }
        400 if precondition && problem.mentions(&["network", "address"]) => ErrorKind::NoCapacity,
        400 | 404 => {
            let settings = "cudo.project_id, data_center, image_id, vcpus and memory_gib";
            return Refusal::new(ErrorKind::InvalidConfig, format!("check {settings}: {words}"));
        }
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, words)
}
