//! This month's cost and credits, from the billing export in BigQuery.

use stado_core::account::{Figure, Subject};
use stado_core::prelude::*;

use crate::{DEFAULT_DATASET, Gcp, descriptor, is_name};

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
