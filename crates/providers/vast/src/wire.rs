//! Vast.ai's hosting response types and errors.

use stado_core::marketplace::{Earnings, Standing};
use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const MACHINES: &str = "read machines";
pub(crate) const LIST: &str = "list machine";
pub(crate) const UNLIST: &str = "unlist machine";
pub(crate) const EARNINGS: &str = "read earnings";

/// Our own error code for a redirect.
pub(crate) const MOVED: &str = "moved";

const TWO_FACTOR_ADVICE: &str = "make an API key in a console session that passed two-factor \
                                 login, and never store the CLI's session key, which expires";

/// The response to a write, and any refusal. Each field can be missing.
#[derive(Deserialize, Default)]
pub(crate) struct Outcome {
    pub(crate) success: Option<bool>,
    error: Option<String>,
    msg: Option<String>,
}

impl Outcome {
    /// A key that lacks the second factor gets a 401, and a session key that has expired a 404.
    fn is_about_two_factor_login(&self) -> bool {
        let summary = self.summary().unwrap_or_default().replace('-', " ");
        mentions(&summary, &["two factor", "2fa", "session expired", "session has expired"])
    }

    pub(crate) fn summary(&self) -> Option<String> {
        match (&self.msg, &self.error) {
            (Some(message), Some(code)) => Some(format!("{message} ({code})")),
            (message, code) => message.clone().or_else(|| code.clone()),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Machine {
    id: Number,
    hostname: Lenient<String>,
    gpu_name: Lenient<String>,
    num_gpus: Lenient<u32>,
    listed: Lenient<Option<bool>>,
    #[serde(default)]
    current_rentals_running: RunningCount,
    current_rentals_running_on_demand: Option<Number>,
    current_rentals_resident: Option<Number>,
    timeout: Lenient<Number>,
    listed_gpu_cost: Lenient<Option<Number>>,
    end_date: Lenient<Option<Number>>,
}

/// The number of running rentals. An absent field and a null mean different things.
#[derive(Deserialize, Default)]
#[serde(untagged)]
enum RunningCount {
    Reported(Option<Number>),
    #[default]
    #[serde(skip)]
    Absent,
}

impl Machine {
    pub(crate) fn id(&self) -> u64 {
        self.id.0 as u64
    }

    pub(crate) fn label(&self) -> String {
        let gpus = (*self.num_gpus > 0).then(|| format!("{}x {}", self.num_gpus, self.gpu_name));
        let parts = [Some(self.hostname.to_string()).filter(|name| !name.is_empty()), gpus];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    /// Fails if the response lacks a field that shows whether the machine is free.
    pub(crate) fn standing(&self) -> Result<Standing> {
        let missing = |field| {
            descriptor().unexpected(format!(
                "{MACHINES}: the answer has no `{field}` for machine {}, so it is not known \
                 to be free",
                self.id()
            ))
        };
        let count = |number: Option<Number>| number.map_or(0, |number| number.0.ceil() as u32);
        let resident = count(self.current_rentals_resident);
        let RunningCount::Reported(running) = self.current_rentals_running else {
            return Err(missing("current_rentals_running"));
        };
        let mut standing = Standing::default();
        standing.machine = self.label();
        standing.listed = self.listed.ok_or_else(|| missing("listed"))?;
        // Where the count is null, any rental that is on the disk may be running.
        standing.rentals = count(running.or(self.current_rentals_resident))
            .max(count(self.current_rentals_running_on_demand));
        standing.stopped_rentals = resident.saturating_sub(standing.rentals);
        standing.offline = self.timeout.0 > 0.0;
        if standing.listed {
            standing.price = self.listed_gpu_cost.and_then(|price| Money::dollars(price.0));
            standing.until = self.end_date.and_then(|at| Timestamp::from_second(at.0 as i64).ok());
        }
        Ok(standing)
    }
}

/// The rest of this response is the account holder's name, address and tax data.
#[derive(Deserialize)]
pub(crate) struct Statement {
    #[serde(deserialize_with = "Option::deserialize")]
    per_machine: Option<Vec<Earned>>,
    current: Nested,
}

#[derive(Deserialize)]
struct Earned {
    machine_id: Number,
    gpu_earn: Option<Number>,
    sto_earn: Option<Number>,
    bwu_earn: Option<Number>,
    bwd_earn: Option<Number>,
}

impl Statement {
    /// Sums the machine's own rows, since the totals are not documented to follow the filter.
    pub(crate) fn earnings_of(&self, machine: u64) -> Earnings {
        let dollars = |amount: Option<Number>| amount.unwrap_or_default().0;
        let mut earnings = Earnings::default();
        for row in self.per_machine.iter().flatten().filter(|it| it.machine_id.0 as u64 == machine)
        {
            earnings.gpu_usd += dollars(row.gpu_earn);
            earnings.storage_usd += dollars(row.sto_earn);
            earnings.bandwidth_usd += dollars(row.bwu_earn) + dollars(row.bwd_earn);
        }
        earnings.balance_usd = self.current.at("balance").map(|Number(balance)| balance);
        earnings
    }
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify);

fn classify(request: &Request, response: &Response) -> Refusal {
    let outcome: Outcome = response.json().unwrap_or_default();
    let summary = match request.operation() {
        EARNINGS => "its message is withheld, since it can contain personal data".to_owned(),
        _ => outcome.summary().unwrap_or_else(|| response.text()),
    };
    let kind = match (response.status(), outcome.error.as_deref()) {
        (301 | 302 | 307 | 308, _) => {
            return Refusal::new(ErrorKind::Unexpected, "a redirect").with_code(MOVED);
        }
        (500.., _) => ErrorKind::Unexpected,
        _ if outcome.is_about_two_factor_login() => {
            let summary = format!("{TWO_FACTOR_ADVICE}: {summary}");
            return Refusal::new(ErrorKind::CredentialRefused, summary);
        }
        // A bad key can also get a 404.
        (401, _) | (_, Some("auth_error")) => ErrorKind::CredentialRefused,
        (403, Some("not_authorized")) if request.operation() != EARNINGS => {
            let fix = "vast.machine_id must name a machine of the key's account";
            return Refusal::new(ErrorKind::InvalidConfig, format!("{fix}: {summary}"));
        }
        (403, Some(_)) => ErrorKind::CredentialRefused,
        (404, _) if request.operation() == UNLIST => ErrorKind::NotFound,
        (400, Some(_)) if request.operation() == LIST => ErrorKind::InvalidConfig,
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}
