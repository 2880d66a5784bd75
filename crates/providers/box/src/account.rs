//! The account's limits and wallet, which one call returns.

use stado_core::account::{Billing, Figure, Limit, Limits, Subject};
use stado_core::prelude::*;

use crate::BoxCloud;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Account {
    can_start: bool,
    active_sandboxes: u32,
    max_active_sandboxes: u32,
    start_blocked_reason: Lenient<Option<String>>,
    blocked_reason: Lenient<Option<String>>,
    starts: Lenient<Starts>,
    machine_types: Lenient<Vec<MachineType>>,
    billing_status: Lenient<Option<String>>,
    wallet: Lenient<Option<Wallet>>,
}

#[derive(Deserialize, Default)]
struct Starts {
    minute: Option<Window>,
    hour: Option<Window>,
    day: Option<Window>,
}

#[derive(Deserialize)]
struct Window {
    remaining: Option<u32>,
}

#[derive(Deserialize)]
struct MachineType {
    #[serde(rename = "type")]
    name: String,
    available: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wallet {
    balance_dollars: f64,
}

impl Account {
    /// The types that the account's plan does not allow.
    pub(crate) fn disallowed_types(self) -> Vec<String> {
        let types = self.machine_types.into_inner().into_iter();
        types.filter(|it| !it.available).map(|it| it.name).collect()
    }

    fn availability(&self) -> String {
        let active = self.active_sandboxes;
        let max = self.max_active_sandboxes;
        let Starts { minute, hour, day } = &*self.starts;
        let starts =
            [minute, hour, day].into_iter().flatten().filter_map(|window| window.remaining);
        let reason = self.start_blocked_reason.as_ref().or(self.blocked_reason.as_ref());
        let now = match (self.can_start, reason) {
            (true, _) => {
                format!("{} available now", starts.fold(max.saturating_sub(active), u32::min))
            }
            (false, Some(reason)) => format!("none available now: {reason}"),
            (false, None) => "none available now".to_owned(),
        };
        format!("{active} of {max} boxes active, {now}")
    }
}

impl BoxCloud {
    pub(crate) async fn account(&self) -> Result<Account> {
        self.client.json(&self.wallet_request("read limits", Method::GET, "limits")).await
    }
}

#[async_trait]
impl Limits for BoxCloud {
    async fn limits(&self) -> Vec<Limit> {
        let key = Offer::CPU_QUOTA_KEY;
        let limit = self.account().await.map(|account| {
            let detail = self.client.quote(&account.availability());
            Limit::known(key, false, account.max_active_sandboxes, detail)
        });
        vec![limit.unwrap_or_else(|error| Limit::unknown(key, false, error))]
    }
}

#[async_trait]
impl Billing for BoxCloud {
    async fn figures(&self) -> Vec<Figure> {
        const MISSING: &str = "Box's answer does not have it";
        let (status, wallet, reason) = match self.account().await {
            Ok(account) => (
                account.billing_status.into_inner(),
                account.wallet.into_inner(),
                MISSING.to_owned(),
            ),
            Err(error) => (None, None, error.to_string()),
        };
        let status = status.map(|state_name| Figure::text(Subject::Health, "account", state_name));
        let balance =
            wallet.map(|it| Figure::amount(Subject::Balance, "wallet", it.balance_dollars, "USD"));
        vec![
            status.unwrap_or_else(|| Figure::unknown(Subject::Health, "account", &reason)),
            balance.unwrap_or_else(|| Figure::unknown(Subject::Balance, "wallet", &reason)),
        ]
    }
}
