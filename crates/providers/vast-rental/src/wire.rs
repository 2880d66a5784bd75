//! Vast.ai's response types and errors.

use stado_core::TrafficPrice;
use stado_core::prelude::*;

use crate::descriptor;
use crate::instance::Instance;

pub(crate) const SEARCH: &str = "search offers";
pub(crate) const LAUNCH: &str = "accept offer";
pub(crate) const READ: &str = "read instance";
pub(crate) const START: &str = "start instance";
pub(crate) const STOP: &str = "stop instance";
pub(crate) const DESTROY: &str = "destroy instance";
pub(crate) const REQUEST_LOG: &str = "request log";
pub(crate) const FETCH_LOG: &str = "fetch log";

pub(crate) const ASK_TAKEN: &str = "no_such_ask";
/// Another renter has the GPUs of a stopped instance. Its start is queued.
pub(crate) const GPUS_TAKEN: &str = "resources_unavailable";

const TWO_FACTOR_ADVICE: &str = "make an API key in a console session that passed two-factor \
                                 login, and never store the CLI's session key, which expires";

#[derive(Deserialize)]
pub(crate) struct AskRow {
    id: u64,
    machine_id: Option<u64>,
    dph_total: Option<f64>,
    inet_down_cost: Lenient<Option<f64>>,
    inet_up_cost: Lenient<Option<f64>>,
}

impl AskRow {
    /// Returns `None` if the row has no price.
    pub(crate) fn to_ask(&self) -> Option<Ask> {
        let price = Money::dollars(self.dph_total?)?;
        Some(Ask { id: self.id, host: self.machine_id, price, traffic: self.traffic() })
    }

    fn traffic(&self) -> Option<TrafficPrice> {
        Some(TrafficPrice {
            inbound_per_gib: Money::dollars(self.inet_down_cost.into_inner()?)?,
            outbound_per_gib: Money::dollars(self.inet_up_cost.into_inner()?)?,
        })
    }
}

/// One host's offer of one machine.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) id: u64,
    pub(crate) host: Option<u64>,
    pub(crate) price: Money,
    pub(crate) traffic: Option<TrafficPrice>,
}

/// The response to a launch, a start or a release, and any refusal. Each field can be missing.
#[derive(Deserialize, Default)]
pub(crate) struct Outcome {
    pub(crate) success: Option<bool>,
    pub(crate) new_contract: Option<u64>,
    error: Option<String>,
    msg: Option<String>,
    retry_after: Option<f64>,
}

impl Outcome {
    /// A code can be in either field.
    pub(crate) fn has_code(&self, code: &str) -> bool {
        [&self.error, &self.msg].into_iter().flatten().any(|text| text.contains(code))
    }
}

#[derive(Deserialize)]
pub(crate) struct OneInstance {
    /// Null means that there is no instance. A response without the field is invalid.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) instances: Option<Instance>,
}

/// A key that lacks the second factor gets a 401, and a session key that has expired a 404.
fn is_about_two_factor_login(summary: &str) -> bool {
    let summary = summary.replace('-', " ");
    mentions(&summary, &["two factor", "2fa", "session expired", "session has expired"])
}

pub(crate) const API: KeyApi = KeyApi { allowance_renewed_in, ..KeyApi::new(descriptor, classify) };

fn classify(request: &Request, response: &Response) -> Refusal {
    let outcome: Outcome = response.json().unwrap_or_default();
    let summary = match (&outcome.msg, &outcome.error) {
        (Some(message), Some(code)) => format!("{message} ({code})"),
        (Some(summary), None) | (None, Some(summary)) => summary.clone(),
        (None, None) => response.text(),
    };
    let no_instance = outcome.has_code("no_such_instance") || outcome.has_code("not_found");
    let kind = match (response.status(), request.operation()) {
        // The file store returns either status until the host has uploaded the log.
        (403 | 404, FETCH_LOG) => ErrorKind::NotFound,
        (_, FETCH_LOG) => ErrorKind::Unexpected,
        (_, LAUNCH) if outcome.has_code(ASK_TAKEN) => ErrorKind::NoCapacity,
        (_, START) if outcome.has_code(GPUS_TAKEN) => ErrorKind::NoCapacity,
        (500.., _) => ErrorKind::Unexpected,
        _ if is_about_two_factor_login(&summary) => {
            let summary = format!("{TWO_FACTOR_ADVICE}: {summary}");
            return Refusal::new(ErrorKind::CredentialRefused, summary);
        }
        // A bad key can also get a 404.
        (status, _) if status == 401 || outcome.has_code("auth_error") => {
            ErrorKind::CredentialRefused
        }
        _ if outcome.has_code("insufficient_credit") => ErrorKind::NoCredit,
        _ if outcome.has_code("spend_rate_limit") => ErrorKind::QuotaExceeded,
        (404, READ | START | STOP | DESTROY | REQUEST_LOG) if no_instance => ErrorKind::NotFound,
        (403, LAUNCH) => {
            let advice = "use a key that may rent, of an account that hosts no machines";
            return Refusal::new(ErrorKind::CredentialRefused, format!("{advice}: {summary}"));
        }
        (403, _) if outcome.error.is_some() => ErrorKind::CredentialRefused,
        (400, LAUNCH) => ErrorKind::InvalidConfig,
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}

fn allowance_renewed_in(response: &Response) -> Option<Duration> {
    // The allowance is renewed daily.
    const MAX_WAIT: Duration = Duration::from_hours(24);
    const DEFAULT_WAIT: Duration = Duration::from_hours(1);
    let outcome = response.json::<Outcome>().filter(|it| it.has_code("search_quota_exceeded"))?;
    let wait = outcome.retry_after.map(|seconds| Duration::from_secs(seconds as u64));
    Some(wait.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT))
}
