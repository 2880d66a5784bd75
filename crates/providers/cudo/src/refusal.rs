//! Cudo's authentication, and the meaning of its errors.

use stado_core::prelude::*;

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
    status: Lenient<String>,
    message: Lenient<String>,
    details: Lenient<Vec<Detail>>,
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
        mentions(&self.message, phrases)
    }
}

pub(crate) const API: KeyApi = KeyApi { is_rate_limit, ..KeyApi::new(descriptor, classify) };

/// Cudo's own 429 may also be a stock-out or a quota.
fn is_rate_limit(response: &Response) -> bool {
    response.status() == 429 && response.json::<Problem>().is_none()
}

fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
    let summary = format!("{} (code {})", problem.message, problem.code);
    let kind = match (request.operation(), response.status()) {
        (_, 401..=403) => return Refusal::by_status(response, summary),
        (LAUNCH, _) => return refused_launch(&problem, response, summary),
        (_, 429) => ErrorKind::RateLimited,
        (READ, 404) if problem.is(GRPC_NOT_FOUND, "NOT_FOUND") => ErrorKind::NotFound,
        // Only a read may prove that a machine is gone.
        (READ | TERMINATE, _) => ErrorKind::Unexpected,
        (_, 400 | 404) => return Refusal::check_settings("cudo.project_id", &summary),
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}

fn refused_launch(problem: &Problem, response: &Response, summary: String) -> Refusal {
    let precondition = problem.is(GRPC_FAILED_PRECONDITION, "FAILED_PRECONDITION");
    let asks_for_a_pause = response.header("retry-after").is_some()
        || problem.has_detail("RetryInfo")
        || problem.mentions(&["rate limit", "too many requests"]);
    let kind = match response.status() {
        // A machine has this name and may come from this launch, so the caller must look for it.
        409 => return Refusal::vendor_fault(summary),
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
            return Refusal::check_settings(settings, &summary);
        }
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}
