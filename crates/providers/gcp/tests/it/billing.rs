//! Tests of billing figures.

use stado_core::account::{Billing, Reading, Subject};

use super::*;

const QUERIES: &str = "/bigquery/v2/projects/lab/queries";

async fn readings(google: &Google, subject: Subject) -> Vec<Reading> {
    let figures = google.gcp.figures().await.into_iter();
    figures.filter(|it| it.subject == subject).map(|it| it.reading).collect()
}

async fn unknown(google: &Google, subject: Subject) -> String {
    match readings(google, subject).await.remove(0) {
        Reading::Unknown { reason } => reason,
        reading => unreachable!("{reading:?}"),
    }
}

async fn exporting(table: &str, response: ResponseTemplate) -> Google {
    let google = Google::with(|it| it.billing_table = Some(table.into())).await;
    google.on("POST", QUERIES, [response]).await;
    google
}

#[tokio::test]
async fn the_export_is_asked_in_standard_sql_with_the_project_as_a_parameter() {
    let cells = [json!("EUR"), json!("1.25E2"), Value::Null].map(|value| json!({"v": value}));
    let done = ok(json!({"jobComplete": true, "rows": [{"f": cells}]}));
    let google = exporting("finance.costs.all_of_it", done).await;
    let euros = Reading::Amount { amount: 125.0, currency: "EUR".into() };
    assert_eq!(readings(&google, Subject::Usage).await, [euros.clone(), euros]);
    insta::assert_snapshot!(google.bodies("POST").await[0], @r#"{"maximumBytesBilled":"53687091200","parameterMode":"NAMED","query":"SELECT currency, SUM(cost), SUM((SELECT SUM(amount) FROM UNNEST(credits))) FROM `finance.costs.all_of_it` WHERE project.id = @project AND usage_start_time >= TIMESTAMP_TRUNC(CURRENT_TIMESTAMP(), MONTH) GROUP BY currency","queryParameters":[{"name":"project","parameterType":{"type":"STRING"},"parameterValue":{"value":"lab"}}],"timeoutMs":10000,"useLegacySql":false}"#);
}

#[tokio::test]
async fn a_table_or_dataset_that_could_end_its_quotes_reaches_no_query() {
    for name in ["t`; SELECT 1; --", "t\\", "t\nx", "t*", "a b"] {
        let by_table = exporting(name, denied()).await;
        let by_dataset = Google::with(|it| it.billing_dataset = Some(name.into())).await;
        for (google, setting) in
            [(by_table, "gcp.billing_table"), (by_dataset, "gcp.billing_dataset")]
        {
            assert_says(unknown(&google, Subject::Usage).await, setting);
            assert!(google.calls("POST").await.is_empty());
        }
    }
}

#[tokio::test]
async fn a_denied_missing_unfinished_or_empty_export_is_not_a_cost_of_zero() {
    for (response, reason) in [
        (denied(), "bigquery.jobs.create"),
        (refusal(404, "notFound", "Not found: Table"), "check gcp.billing_dataset"),
        (ok(json!({"jobComplete": false})), "did not finish"),
    ] {
        assert_says(unknown(&exporting("t", response).await, Subject::Credits).await, reason);
    }
    let empty = exporting("t", ok(json!({"jobComplete": true}))).await;
    assert!(matches!(readings(&empty, Subject::Usage).await[..], [Reading::Text { .. }]));
}

#[tokio::test]
async fn a_permission_on_the_project_does_not_cover_its_billing_account() {
    let google = Google::start().await;
    let info =
        json!({"name": "n", "billingAccountName": "billingAccounts/A-1", "billingEnabled": true});
    google.on("GET", "/v1/projects/lab/billingInfo", [ok(info)]).await;
    for route in ["/v1/billingAccounts/A-1", "/v1/billingAccounts/A-1/budgets"] {
        google.on("GET", route, [denied()]).await;
    }
    let health = format!("{:?}", readings(&google, Subject::Health).await);
    assert_says(&health, "billing is enabled");
    assert_says(&health, "billing.accounts.get");
    assert_says(unknown(&google, Subject::Budget).await, "billing.budgets.list");
}

#[tokio::test]
async fn a_project_without_an_account_has_its_billing_disabled() {
    let google = Google::start().await;
    google.on("GET", "/v1/projects/lab/billingInfo", [ok(json!({"name": "n"}))]).await;
    let health = readings(&google, Subject::Health).await;
    assert_eq!(health[0], Reading::Text { text: "billing is disabled".into() });
    assert_says(unknown(&google, Subject::Budget).await, "no billing account");
}
