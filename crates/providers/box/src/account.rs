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
    starts: Nested,
    machine_types: Lenient<Vec<MachineType>>,
    billing_status: Lenient<Option<String>>,
    wallet: Nested,
}

#[derive(Deserialize)]
struct MachineType {
    #[serde(rename = "type")]
    name: String,
    available: bool,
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
        let windows = ["minute.remaining", "hour.remaining", "day.remaining"];
        let starts = windows.into_iter().filter_map(|window| self.starts.at(window));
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
        let account = self.account().await;
        let reason = match &account {
            Ok(_) => "Box's answer does not have it".to_owned(),
            Err(error) => error.to_string(),
        };
        let account = account.ok();
        let status = match account.as_ref().and_then(|it| it.billing_status.as_ref()) {
            Some(status) => Figure::text(Subject::Health, "account", status),
            None => Figure::unknown(Subject::Health, "account", &reason),
        };
        let balance = match account.and_then(|it| it.wallet.at("balanceDollars")) {
            Some(dollars) => Figure::amount(Subject::Balance, "wallet", dollars, "USD"),
            None => Figure::unknown(Subject::Balance, "wallet", &reason),
        };
        vec![status, balance]
    }
}
