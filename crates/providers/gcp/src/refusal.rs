//! What Google's direct refusals mean. A 403 alone can be any of five things.

use serde::Deserialize;
use stado_core::ErrorKind;
use stado_core::client::{Refusal, Request, Response};
use stado_core::wire::lenient;

use crate::wire::{self, DELETE, INSERT, READ, READ_OPERATION, START};

#[derive(Deserialize)]
struct Failure {
    error: Problem,
}

#[derive(Deserialize)]
struct Problem {
    message: String,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    errors: Vec<Reason>,
    #[serde(default, deserialize_with = "lenient")]
    details: Vec<Reason>,
}

#[derive(Deserialize)]
struct Reason {
    reason: Option<String>,
}

#[derive(Deserialize)]
struct TokenFailure {
    error: String,
    #[serde(default)]
    error_description: String,
}

impl Problem {
    fn reasons(&self) -> impl Iterator<Item = &str> {
        self.errors.iter().chain(&self.details).filter_map(|entry| entry.reason.as_deref())
    }

    fn is(&self, any_of: &[&str]) -> bool {
        self.reasons().any(|reason| any_of.contains(&reason))
    }
}

pub(crate) fn is_rate_limit(response: &Response) -> bool {
    const REASONS: [&str; 3] =
        ["rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"];
    response.status() == 429 || response.json().is_some_and(|Failure { error }| error.is(&REASONS))
}

pub(crate) fn classify(request: &Request, response: &Response) -> Refusal {
    if let Some(TokenFailure { error, error_description }) = response.json()
        && matches!(response.status(), 400 | 401)
    {
        return Refusal::new(
            ErrorKind::CredentialRefused,
            format!("{error_description} ({error})"),
        );
    }
    let Some(Failure { error: problem }) = response.json() else {
        return Refusal::foreign(response);
    };
    let code = problem.reasons().next().unwrap_or(&problem.status);
    let words = wire::in_words(&problem.message, code);
    let refusal = if problem.is(&["billingNotEnabled", "BILLING_DISABLED"]) {
        Refusal::new(ErrorKind::NoCredit, words)
    } else if problem.is(&["accessNotConfigured", "SERVICE_DISABLED"]) {
        Refusal::new(ErrorKind::InvalidConfig, words)
    } else if problem.is(&["quotaExceeded"]) {
        Refusal::new(ErrorKind::QuotaExceeded, words)
    } else if wire::is_stock_out(request.operation(), code) {
        Refusal::new(ErrorKind::NoCapacity, words)
    } else if request.operation() == START && problem.is(&["resourceNotReady"]) {
        // It is still stopping.
        Refusal::vendor_fault(words)
    } else if response.status() == 404 && is_about_what_was_asked(request, &problem) {
        Refusal::new(ErrorKind::NotFound, words)
    } else if let (400 | 404, Some(key)) = (response.status(), suspect(request, &problem.message)) {
        Refusal::new(ErrorKind::InvalidConfig, format!("check gcp.{key}: {words}"))
    } else {
        Refusal::by_status(response, words)
    };
    refusal.with_code(code)
}

/// The same 404 comes for a missing project, zone or image. Only the path in its message differs.
fn is_about_what_was_asked(request: &Request, problem: &Problem) -> bool {
    let quoted = |(_, rest)| problem.message.contains(&format!("/zones/{rest}'"));
    [READ, DELETE, READ_OPERATION].contains(&request.operation())
        && problem.is(&["notFound"])
        && request.url().path().split_once("/zones/").is_some_and(quoted)
}

/// The setting that a refusal's prose points at.
fn suspect(request: &Request, message: &str) -> Option<&'static str> {
    const OF_A_LAUNCH: [(&str, &str); 3] =
        [("/images/", "image"), ("networks/", "subnetwork"), ("serviceAccount", "service_account")];
    if request.operation() == INSERT
        && let Some((_, key)) = OF_A_LAUNCH.iter().find(|(word, _)| message.contains(word))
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
