//! The subscription's billing status, credit and spending, and the prices of its sizes.

use std::collections::BTreeMap;

use stado_core::account::{Billing, Figure, Subject};
use stado_core::prelude::*;

use crate::arm::{Id, last_segment};
use crate::{Azure, descriptor};

const STATUS: &str = "billing status";
const CREDIT: &str = "credit";
const THIS_MONTH: &str = "this month";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BillingStatus {
    subscription_billing_status: Option<String>,
    billing_profile_status: Option<String>,
    billing_profile_status_reason_code: Option<String>,
    billing_profile_spending_limit: Option<String>,
    billing_account_id: Option<String>,
    billing_profile_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BalanceSummary {
    estimated_balance: Option<Amount>,
    current_balance: Option<Amount>,
}

#[derive(Deserialize)]
struct Amount {
    value: f64,
    currency: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Costs {
    columns: Vec<Named>,
    rows: Vec<Vec<Value>>,
    next_link: Option<String>,
}

#[async_trait]
impl Billing for Azure {
    async fn figures(&self) -> Vec<Figure> {
        let (billing_status, usage, prices) =
            tokio::join!(self.billing_status(), self.usage(), self.price_figures());
        let health = billing_status.as_ref().map(BillingStatus::figures).map_err(Clone::clone);
        let groups = [
            (Subject::Health, STATUS, health),
            (Subject::Balance, CREDIT, self.balance(&billing_status).await),
            (Subject::Usage, THIS_MONTH, usage),
        ];
        let figures = groups.into_iter().flat_map(|(subject, label, read)| match read {
            Ok(figures) if figures.is_empty() => {
                vec![Figure::unknown(subject, label, "Azure reports none for this subscription")]
            }
            Ok(figures) => figures,
            Err(error) => vec![Figure::unknown(subject, label, error)],
        });
        figures.chain(prices).collect()
    }
}

impl BillingStatus {
    fn figures(&self) -> Vec<Figure> {
        let profile = self.billing_profile_status.as_ref().map(|status| {
            let reason = self.billing_profile_status_reason_code.as_ref();
            reason.map_or_else(|| status.clone(), |reason| format!("{status} ({reason})"))
        });
        let statuses = [
            (STATUS, &self.subscription_billing_status),
            ("billing profile", &profile),
            ("spending limit", &self.billing_profile_spending_limit),
        ];
        let figure = |(label, status): (&str, &Option<String>)| {
            Some(Figure::text(Subject::Health, label, status.as_ref()?))
        };
        statuses.into_iter().filter_map(figure).collect()
    }
}

impl Azure {
    async fn billing_status(&self) -> Result<BillingStatus> {
        let path = ["billingProperty", "default"];
        let id = self.config.subscription().with_provider("Microsoft.Billing", &path);
        let request = self.arm.get("read billing status", &id, "2024-04-01");
        let request = request.needing("Microsoft.Billing/billingProperty/read");
        self.arm.client.json(&request.select("properties")).await
    }

    async fn balance(&self, billing_status: &Result<BillingStatus>) -> Result<Vec<Figure>> {
        // With a managed identity there may be no stored credential.
        let stored = self.arm.client.stored_credential().await.ok();
        let name = |field, discovered: fn(&BillingStatus) -> &Option<String>| {
            let id = match stored.as_ref().map(|it| it.expose(field)).filter(|id| !id.is_empty()) {
                Some(id) => Some(id),
                None => discovered(billing_status.as_ref().map_err(Clone::clone)?).as_deref(),
            };
            id.map(last_segment).ok_or_else(|| {
                let problem = format!(
                    "the subscription names no {field}, and only a Microsoft Customer Agreement \
                     has a credit balance; if it has one, store the field with the credential"
                );
                descriptor().unsupported(problem)
            })
        };
        let account = name("billing_account", |it| &it.billing_account_id)?;
        let profile = name("billing_profile", |it| &it.billing_profile_id)?;
        let path = ["billingAccounts", account, "billingProfiles", profile];
        let id = Id::new(&[]).with_provider("Microsoft.Billing", &path);
        let id = id.with_provider("Microsoft.Consumption", &["credits", "balanceSummary"]);
        let request = self.arm.get("read credit balance", &id, "2024-08-01");
        let request = request.needing("Microsoft.Consumption/credits/read on the billing profile");
        let response = self.arm.client.send(&request).await?;
        if response.status() == 204 {
            return Ok(Vec::new());
        }
        let BalanceSummary { estimated_balance, current_balance } =
            self.arm.client.decode_at(&request, &response, "properties.balanceSummary")?;
        let balances =
            [(CREDIT, estimated_balance), ("credit at the last invoice", current_balance)];
        let figure = |(label, amount): (&str, Option<Amount>)| {
            amount.map(|it| Figure::amount(Subject::Balance, label, it.value, &it.currency))
        };
        Ok(balances.into_iter().filter_map(figure).collect())
    }

    async fn usage(&self) -> Result<Vec<Figure>> {
        const QUERY: &str = "query costs";
        let id = &self.config.subscription().with_provider("Microsoft.CostManagement", &["query"]);
        let page = |link: Option<String>| async move {
            let request = match link {
                Some(link) => {
                    Request::new(QUERY, Method::POST, self.arm.following(QUERY, &link)?.url(), &[])
                }
                None => self.arm.request(QUERY, Method::POST, id, "2025-03-01"),
            };
            let request = request.needing("Microsoft.CostManagement/query/read").json(&json!({
                "type": "ActualCost",
                "timeframe": "MonthToDate",
                "dataset": {"aggregation": {"totalCost": {"name": "Cost", "function": "Sum"}}},
            }));
            let client = &self.arm.client;
            let response = self.arm.client.send(&request).await?;
            if response.status() == 204 {
                return Ok((Vec::new(), None));
            }
            let costs: Costs = client.decode_at(&request, &response, "properties")?;
            let unreadable = || client.unreadable(&request, &response, "a row has no cost");
            Ok((costs.amounts().ok_or_else(unreadable)?, costs.next_link))
        };
        let mut totals = BTreeMap::<String, f64>::new();
        for Amount { value, currency } in self.arm.client.pages(QUERY, page).await? {
            *totals.entry(currency).or_default() += value;
        }
        let figure = |(currency, total): (String, f64)| {
            Figure::amount(Subject::Usage, THIS_MONTH, total, &currency)
        };
        Ok(totals.into_iter().map(figure).collect())
    }

    /// The on-demand price of each size, in the first location that sells it.
    async fn price_figures(&self) -> Vec<Figure> {
        let list = self.prices.read().await;
        let figure = |size: String| {
            for location in &self.config.locations {
                let label = format!("{size} in {location}");
                match list.price(&size, location, false) {
                    Ok(Some(price)) => return Figure::price(label, price),
                    Ok(None) => {}
                    Err(error) => return Figure::unknown(Subject::Price, size, error),
                }
            }
            Figure::unknown(Subject::Price, size, "the price list has none in azure.locations")
        };
        let offers = self.config.common.all_offers(descriptor());
        offers.into_iter().map(|offer| figure(offer.instance_type)).collect()
    }
}

impl Costs {
    /// The name of the cost's column depends on the kind of account.
    fn amounts(&self) -> Option<Vec<Amount>> {
        let amount = |row: &Vec<Value>| {
            let cell = |names: &[&str]| {
                row.get(self.columns.iter().position(|column| names.contains(&&*column.name))?)
            };
            let value = cell(&["Cost", "PreTaxCost", "totalCost"])?.as_f64()?;
            Some(Amount { value, currency: cell(&["Currency"])?.as_str()?.to_owned() })
        };
        self.rows.iter().map(amount).collect()
    }
}
