//! The billing account's figures: its health, its budgets and the prices of the offers.

use stado_core::account::{Billing, Figure, Subject};
use stado_core::prelude::*;

use crate::wire::{Amount, last_segment, region_of};
use crate::{Gcp, descriptor};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BillingInfo {
    /// The other fields are omitted when billing is off, so only this one shows a valid response.
    #[serde(rename = "name")]
    _name: String,
    #[serde(default)]
    billing_account_name: String,
    #[serde(default)]
    billing_enabled: bool,
}

#[derive(Deserialize)]
struct Account {
    name: String,
    #[serde(default)]
    open: bool,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Budget {
    name: String,
    display_name: Option<String>,
    amount: BudgetAmount,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct BudgetAmount {
    specified_amount: Option<Amount>,
}

impl BillingInfo {
    fn account(&self) -> Result<&str> {
        let problem = "the project has no billing account; link one in the console";
        let id = Some(last_segment(&self.billing_account_name)).filter(|id| !id.is_empty());
        id.ok_or_else(|| descriptor().error(ErrorKind::NoCredit, problem))
    }
}

impl Gcp {
    async fn billing_info(&self) -> Result<BillingInfo> {
        let path = ["projects", &self.config.project, "billingInfo"];
        let request = Request::get("read the project's billing", &self.api.billing, &path);
        self.api.client.json(&request.needing("resourcemanager.projects.get")).await
    }

    async fn account_health(&self, account: Result<&str>) -> Result<String> {
        let path = ["billingAccounts", account?];
        let request = Request::get("read the billing account", &self.api.billing, &path);
        let Account { name, open } =
            self.api.client.json(&request.needing("billing.accounts.get")).await?;
        Ok(format!("{} is {}", last_segment(&name), if open { "open" } else { "closed" }))
    }

    async fn budgets(&self, account: Result<&str>) -> Result<Vec<Figure>> {
        let path = ["billingAccounts", account?, "budgets"];
        let request = Request::get("list budgets", &self.api.budgets, &path)
            .query("scope", &format!("projects/{}", self.config.project))
            .needing("billing.budgets.list");
        let figure = |Budget { name, display_name, amount }| {
            let label = display_name.unwrap_or_else(|| last_segment(&name).to_owned());
            match amount.specified_amount {
                Some(it) => Figure::amount(Subject::Budget, label, it.value(), &it.currency_code),
                None => Figure::text(Subject::Budget, label, "what the last period cost"),
            }
        };
        Ok(self.api.all(&request).await?.into_iter().map(figure).collect())
    }

    /// The price of each type, in the first region that has it.
    async fn price_figures(&self) -> Result<Vec<Figure>> {
        const INCOMPLETE: &str = "the price list lacks a part of it";
        let (rates, catalogue) = tokio::try_join!(self.prices.rates(), self.catalogue())?;
        let mut figures = Vec::new();
        for offer in self.config.common.all_offers(descriptor()) {
            let Some(&(zone, machine)) = catalogue.zones(&offer).first() else { continue };
            let region = region_of(zone);
            for spot in [false, true].into_iter().filter(|spot| *spot || !offer.spot_only) {
                let class = if spot { ", Spot" } else { "" };
                let label = format!("{} in {region}{class}", offer.instance_type);
                figures.push(match rates.price(&offer, machine, region, spot) {
                    Some(price) => Figure::price(label, price),
                    None => Figure::unknown(Subject::Price, label, INCOMPLETE),
                });
            }
        }
        Ok(figures)
    }
}

#[async_trait]
impl Billing for Gcp {
    async fn figures(&self) -> Vec<Figure> {
        let info = self.billing_info().await;
        let account = || info.as_ref().map_err(Clone::clone)?.account();
        let (health, export, budgets, prices) = tokio::join!(
            self.account_health(account()),
            self.export_figures(account()),
            self.budgets(account()),
            self.price_figures(),
        );
        let enabled = |info: BillingInfo| {
            format!("billing is {}", if info.billing_enabled { "enabled" } else { "disabled" })
        };
        let health = [("project", info.map(enabled)), ("billing account", health)];
        let health = health.map(|(label, summary)| match summary {
            Ok(summary) => Figure::text(Subject::Health, label, summary),
            Err(error) => Figure::unknown(Subject::Health, label, error),
        });
        let budgets = budgets
            .unwrap_or_else(|error| vec![Figure::unknown(Subject::Budget, "budgets", error)]);
        let prices =
            prices.unwrap_or_else(|error| vec![Figure::unknown(Subject::Price, "machines", error)]);
        [health.to_vec(), export, budgets, prices].concat()
    }
}
