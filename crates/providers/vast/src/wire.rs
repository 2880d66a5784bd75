//! The fields of Vast.ai's answers that we use, and its refusals.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::marketplace::{Earnings, Standing};
use stado_core::wire::{Number, lenient};
use stado_core::{ErrorKind, Money, Result};

use crate::descriptor;

pub(crate) const MACHINES: &str = "read machines";
pub(crate) const LIST: &str = "list machine";
pub(crate) const UNLIST: &str = "unlist machine";
pub(crate) const EARNINGS: &str = "read earnings";

/// The code of a refusal that is a redirect.
pub(crate) const MOVED: &str = "moved";

const TWO_FACTOR_ADVICE: &str = "make an API key in a console session that passed two-factor \
                                 login, and never store the CLI's session key, which expires";

/// The answer to a write, and any refusal. Each field can be missing.
#[derive(Deserialize, Default)]
pub(crate) struct Outcome {
    pub(crate) success: Option<bool>,
    error: Option<String>,
    msg: Option<String>,
}

impl Outcome {
    /// A key that lacks the second factor gets a 401, and a session key that has expired a 404.
    fn is_about_two_factor_login(&self) -> bool {
        let words = self.words().unwrap_or_default().to_lowercase().replace('-', " ");
        ["two factor", "2fa", "session expired", "session has expired"]
            .iter()
            .any(|it| words.contains(it))
    }

    pub(crate) fn words(&self) -> Option<String> {
        match (&self.msg, &self.error) {
            (Some(message), Some(code)) => Some(format!("{message} ({code})")),
            (message, code) => message.clone().or_else(|| code.clone()),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Machines {
    pub(crate) machines: Vec<Machine>,
}

#[derive(Deserialize)]
pub(crate) struct Machine {
    id: Number,
    #[serde(default, deserialize_with = "lenient")]
    hostname: String,
    #[serde(default, deserialize_with = "lenient")]
    gpu_name: String,
    #[serde(default, deserialize_with = "lenient")]
    num_gpus: u32,
    #[serde(default, deserialize_with = "lenient")]
    listed: Option<bool>,
    /// The outer `None` is a field that is absent, and the inner one a null.
    #[serde(default, deserialize_with = "present")]
    current_rentals_running: Option<Option<Number>>,
    current_rentals_running_on_demand: Option<Number>,
    current_rentals_resident: Option<Number>,
    #[serde(default, deserialize_with = "lenient")]
    timeout: Number,
    #[serde(default, deserialize_with = "lenient")]
    listed_gpu_cost: Option<Number>,
    #[serde(default, deserialize_with = "lenient")]
    end_date: Option<Number>,
}

fn present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<Option<Number>>, D::Error> {
    Option::deserialize(field).map(Some)
}

impl Machine {
    pub(crate) fn id(&self) -> u64 {
        self.id.0 as u64
    }

    pub(crate) fn label(&self) -> String {
        let gpus = (self.num_gpus > 0).then(|| format!("{}x {}", self.num_gpus, self.gpu_name));
        let parts = [Some(self.hostname.clone()).filter(|name| !name.is_empty()), gpus];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    /// The error is the field that the answer lacks.
    pub(crate) fn standing(&self) -> Result<Standing, &'static str> {
        let count = |number: Option<Number>| number.map_or(0, |number| number.0.ceil() as u32);
        let resident = count(self.current_rentals_resident);
        let running = self.current_rentals_running.ok_or("current_rentals_running")?;
        let mut standing = Standing::default();
        standing.machine = self.label();
        standing.listed = self.listed.ok_or("listed")?;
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

/// The rest of this answer is the account holder's name, address and tax data.
#[derive(Deserialize)]
pub(crate) struct Statement {
    #[serde(deserialize_with = "Option::deserialize")]
    per_machine: Option<Vec<Earned>>,
    #[serde(default, deserialize_with = "lenient")]
    current: Current,
}

#[derive(Deserialize, Default)]
struct Current {
    balance: Option<Number>,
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
    /// From the machine's own rows, since nothing says that the summary heeds the filter.
    pub(crate) fn earnings_of(&self, machine: u64) -> Earnings {
        let dollars = |amount: Option<Number>| amount.unwrap_or_default().0;
        let mut earnings = Earnings::default();
        for row in self.per_machine.iter().flatten().filter(|it| it.machine_id.0 as u64 == machine)
        {
            earnings.gpu_usd += dollars(row.gpu_earn);
            earnings.storage_usd += dollars(row.sto_earn);
            earnings.bandwidth_usd += dollars(row.bwu_earn) + dollars(row.bwd_earn);
        }
        earnings.balance_usd = self.current.balance.map(|balance| balance.0);
        earnings
    }
}

pub(crate) struct HostApi;

#[async_trait]
impl VendorApi for HostApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let outcome: Outcome = response.json().unwrap_or_default();
        let words = match request.operation() {
            EARNINGS => "its words are withheld, as they can hold personal data".to_owned(),
            _ => outcome.words().unwrap_or_else(|| response.text()),
        };
        let kind = match (response.status(), outcome.error.as_deref()) {
            (301 | 302 | 307 | 308, _) => {
                return Refusal::new(ErrorKind::Unexpected, "a redirect").with_code(MOVED);
            }
            (500.., _) => ErrorKind::Unexpected,
            _ if outcome.is_about_two_factor_login() => {
                let words = format!("{TWO_FACTOR_ADVICE}: {words}");
                return Refusal::new(ErrorKind::CredentialRefused, words);
            }
            // A bad key can also get a 404.
            (401, _) | (_, Some("auth_error")) => ErrorKind::CredentialRefused,
            (403, Some("not_authorized")) if request.operation() != EARNINGS => {
                let fix = "vast.machine_id must name a machine of the key's account";
                return Refusal::new(ErrorKind::InvalidConfig, format!("{fix}: {words}"));
            }
            (403, Some(_)) => ErrorKind::CredentialRefused,
            (404, _) if request.operation() == UNLIST => ErrorKind::NotFound,
            (400, Some(_)) if request.operation() == LIST => ErrorKind::InvalidConfig,
            _ => ErrorKind::Unexpected,
        };
        Refusal::new(kind, words)
    }
}
