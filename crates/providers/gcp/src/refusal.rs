//! The meaning of Google's error responses. A 403 alone can mean five different things.

use stado_core::prelude::*;

use crate::wire::{self, DELETE, INSERT, READ, READ_OPERATION, START};

#[derive(Deserialize)]
struct Failure {
    error: Problem,
}

#[derive(Deserialize)]
struct Problem {
    message: String,
    status: Lenient<String>,
    errors: Lenient<Vec<Reason>>,
    details: Lenient<Vec<Reason>>,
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
        self.errors.iter().chain(&*self.details).filter_map(|entry| entry.reason.as_deref())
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
        let summary = format!("{error_description} ({error})");
        return Refusal::new(ErrorKind::CredentialRefused, summary);
    }
    let Some(Failure { error: problem }) = response.json() else {
        return Refusal::foreign(response);
    };
    let code = problem.reasons().next().unwrap_or(&problem.status);
    let summary = wire::describe(&problem.message, code);
    let refusal = if problem.is(&["billingNotEnabled", "BILLING_DISABLED"]) {
        Refusal::new(ErrorKind::NoCredit, summary)
    } else if problem.is(&["accessNotConfigured", "SERVICE_DISABLED"]) {
        Refusal::new(ErrorKind::InvalidConfig, summary)
    } else if problem.is(&["quotaExceeded"]) {
        Refusal::new(ErrorKind::QuotaExceeded, summary)
    } else if wire::is_stock_out(request.operation(), code) {
        Refusal::new(ErrorKind::NoCapacity, summary)
    } else if request.operation() == START && problem.is(&["resourceNotReady"]) {
        // It is still stopping.
        Refusal::vendor_fault(summary)
    } else if response.status() == 404 && is_about_what_was_asked(request, &problem) {
        Refusal::new(ErrorKind::NotFound, summary)
    } else if let (400 | 404, Some(key)) =
        (response.status(), suspect_setting(request, &problem.message))
    {
        Refusal::new(ErrorKind::InvalidConfig, format!("check gcp.{key}: {summary}"))
    } else {
        Refusal::by_status(response, summary)
    };
    refusal.with_code(code)
}

/// Whether a 404 is about the requested resource. A missing project, zone or image returns the same
/// error, with another path in its message.
fn is_about_what_was_asked(request: &Request, problem: &Problem) -> bool {
    let quoted = |(_, rest)| problem.message.contains(&format!("/zones/{rest}'"));
    [READ, DELETE, READ_OPERATION].contains(&request.operation())
        && problem.is(&["notFound"])
        && request.url().path().split_once("/zones/").is_some_and(quoted)
}

/// The setting that an error's message points at.
fn suspect_setting(request: &Request, message: &str) -> Option<&'static str> {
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
