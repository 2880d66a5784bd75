//! The billing account's health and budgets, this month's cost from the BigQuery export, and the
//! prices of the offers.

use stado_core::account::{Billing, Figure, Subject};
use stado_core::prelude::*;

use crate::wire::{Amount, last_segment, region_of};
use crate::{DEFAULT_DATASET, Gcp, descriptor, is_name};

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

const LABEL: &str = "this month";
const NET_LABEL: &str = "this month, after credits";
const WAIT_MS: u32 = 10_000;
const MAX_POLLS: usize = 5;
/// BigQuery bills for what a query reads, and fails one that would read more than this.
const MAX_QUERY_BYTES: u64 = 50 << 30;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryResult {
    job_complete: bool,
    job_reference: Option<Job>,
    #[serde(default)]
    rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    job_id: String,
    #[serde(default)]
    location: String,
}

/// The currency, the cost, and the credits, which are negative or null.
#[derive(Deserialize)]
struct Row {
    f: (Cell<String>, Cell<Number>, Cell<Option<Number>>),
}

#[derive(Deserialize)]
struct Cell<T> {
    v: T,
}

impl Gcp {
    pub(crate) async fn export_figures(&self, account: Result<&str>) -> Vec<Figure> {
        let both = [Subject::Usage, Subject::Credits];
        let figures = |Row { f: (currency, cost, credits) }| {
            let cost = cost.v.0;
            let credits = credits.v.unwrap_or_default().0;
            [
                Figure::amount(Subject::Usage, LABEL, cost, &currency.v),
                Figure::amount(Subject::Usage, NET_LABEL, cost + credits, &currency.v),
                Figure::amount(Subject::Credits, LABEL, credits, &currency.v),
            ]
        };
        match self.export_rows(account).await {
            // A disabled export looks the same, so this is not reported as a cost of zero.
            Ok(rows) if rows.is_empty() => {
                both.map(|it| Figure::text(it, LABEL, "the export has no rows yet")).to_vec()
            }
            Ok(rows) => rows.into_iter().flat_map(figures).collect(),
            Err(error) => both.map(|it| Figure::unknown(it, LABEL, &error)).to_vec(),
        }
    }

    async fn export_rows(&self, account: Result<&str>) -> Result<Vec<Row>> {
        const QUERY: &str = "query the billing export";
        const NEEDED: &str = "bigquery.jobs.create, and bigquery.tables.getData on the export";
        let client = &self.api.client;
        let base = &self.api.bigquery;
        let project = &*self.config.project;
        let body = query(&self.export_table(account)?, project);
        let request = Request::new(QUERY, Method::POST, base, &[project, "queries"]).json(&body);
        let mut response: QueryResult =
            client.json(&request.needing(NEEDED)).await.map_err(|error| match error.code() {
                Some("notFound") => error.adding(
                    "export the billing data to BigQuery, and check gcp.billing_dataset and \
                     gcp.billing_table",
                ),
                _ => error,
            })?;
        for _ in 0..MAX_POLLS {
            let QueryResult { job_complete: false, job_reference: Some(job), .. } = &response
            else {
                break;
            };
            let request = Request::get(QUERY, base, &[project, "queries", &job.job_id])
                .query("location", &job.location)
                .query("timeoutMs", &WAIT_MS.to_string());
            response = client.json(&request.needing(NEEDED)).await?;
        }
        if !response.job_complete {
            let problem = format!("{QUERY}: it did not finish in time; try again");
            return Err(descriptor().unexpected(problem));
        }
        Ok(response.rows)
    }

    /// Validates the table's name, since SQL takes no parameter for it. This is done here and not
    /// with the other settings, so that an invalid name cannot block releases.
    fn export_table(&self, account: Result<&str>) -> Result<String> {
        const FIX: &str = "write letters, digits, underscores and hyphens";
        let project = &self.config.project;
        let dataset = &self.config.billing_dataset;
        let dataset = dataset.as_deref().unwrap_or(DEFAULT_DATASET);
        if !is_name(dataset, "_-") {
            return Err(descriptor().invalid_setting("billing_dataset", dataset, FIX));
        }
        let table = match &self.config.billing_table {
            Some(table) => table.clone(),
            None => format!("gcp_billing_export_v1_{}", account?.replace('-', "_")),
        };
        if !is_name(&table, "_-.:") {
            return Err(descriptor().invalid_setting("billing_table", &table, FIX));
        }
        Ok(match table.matches(['.', ':']).count() {
            0 => format!("{project}.{dataset}.{table}"),
            1 => format!("{project}.{table}"),
            _ => table,
        })
    }
}

fn query(table: &str, project: &str) -> Value {
    let sql = format!(
        "SELECT currency, SUM(cost), SUM((SELECT SUM(amount) FROM UNNEST(credits))) FROM `{table}` \
         WHERE project.id = @project \
         AND usage_start_time >= TIMESTAMP_TRUNC(CURRENT_TIMESTAMP(), MONTH) GROUP BY currency"
    );
    json!({
        "query": sql,
        "useLegacySql": false,
        "parameterMode": "NAMED",
        "queryParameters": [{
            "name": "project",
            "parameterType": {"type": "STRING"},
            "parameterValue": {"value": project},
        }],
        "timeoutMs": WAIT_MS,
        "maximumBytesBilled": MAX_QUERY_BYTES.to_string(),
    })
}
