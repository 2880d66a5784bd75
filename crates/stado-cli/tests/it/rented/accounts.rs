//! What the clouds report about an account: its quota, quota requests, billing and assets.

use conformance::{Dialect, aws, azure, gcp};
use serde_json::{Value, json};

use super::clouds::CLOUDS;
use super::fixture::Fixture;
use crate::support::assert_contains;

/// Each cloud, with the permission that is needed to read its quota.
static FEW_RIGHTS: [(Dialect, &str); 3] = [
    (Dialect { serve: gcp::serve_with_few_rights, ..gcp::DIALECT }, "compute.projects.get"),
    (Dialect { serve: azure::serve_with_few_rights, ..azure::DIALECT }, "usages/read"),
    (
        Dialect { serve: aws::serve_with_few_rights, ..aws::DIALECT },
        "servicequotas:GetServiceQuota",
    ),
];

fn quota_row(fixture: &Fixture) -> Value {
    let report = fixture.stado.json(&["quota", "show", "--provider", fixture.descriptor.id]);
    let mut rows = report["quotas"].as_array().unwrap().iter();
    rows.find(|row| row["accel"] == fixture.accelerator()).unwrap().clone()
}

#[test]
fn at_gcp_the_live_quota_is_the_total_and_the_overlay_reserves_and_lowers() {
    let fixture = Fixture::of(&gcp::DIALECT, None);
    std::fs::remove_file(fixture.overlay()).unwrap();
    assert_eq!(quota_row(&fixture)["total"], 8);
    fixture.stado.json(&["quota", "set", "gcp", "l4", "--reserved", "6"]);
    fixture.stado.json(&["submit", "--gpu", "l4", "--array", "1-5", "--", "true"]);
    fixture.launched(1);
    fixture.waiting_for("b1", "no nvidia-l4 quota is left");
    let figures =
        |row: Value| ["total", "reserved", "used", "available"].map(|key| row[key].clone());
    assert_eq!(figures(quota_row(&fixture)), [8, 6, 2, 0].map(Value::from));
    assert_eq!(fixture.vendor.history().len(), 2);

    for (declared, total) in [("7", 7), ("20", 8)] {
        fixture.stado.json(&["quota", "set", "gcp", "l4", "--total", declared]);
        assert_eq!(quota_row(&fixture)["total"], total);
    }
}

#[test]
fn at_gcp_a_misspelt_limit_stops_renting() {
    let fixture = Fixture::of(&gcp::DIALECT, None);
    std::fs::write(fixture.overlay(), r#"{"gcp": {"l4": {"total": 0}}}"#).unwrap();
    fixture.waiting_for(&fixture.submit("true"), "no offer carries l4");
    assert_eq!(fixture.vendor.history(), []);
}

#[test]
fn at_azure_and_aws_the_overlay_is_the_ceiling_and_the_live_figure_is_beside_it() {
    for dialect in [&azure::DIALECT, &aws::DIALECT] {
        let fixture = Fixture::of(dialect, None);
        let row = quota_row(&fixture);
        assert_eq!(row["total"], 2);
        assert!(row["vendor_limits"][0]["machines"].as_u64() > Some(2), "{row}");
        std::fs::remove_file(fixture.overlay()).unwrap();
        fixture.waiting_for(&fixture.submit("true"), "declares no");
    }
}

#[test]
fn unreadable_account_data_is_unknown_and_names_the_permission() {
    for (dialect, permission) in &FEW_RIGHTS {
        let fixture = Fixture::of(dialect, None);
        let limit = quota_row(&fixture)["vendor_limits"][0].take();
        assert_eq!(limit["machines"], Value::Null);
        assert_contains(limit["detail"].as_str().unwrap(), permission);
        assert_contains(&fixture.stado.run(&["quota"]).success().stdout, permission);

        let figures = fixture.stado.json(&["billing"])["providers"][0]["figures"].take();
        for figure in figures.as_array().unwrap() {
            assert_eq!((&figure["reading"], &figure["amount"]), (&json!("unknown"), &Value::Null));
        }
        assert_contains(&figures.to_string(), "needs the permission");
        let refused = fixture.stado.run(&["quota", "requests"]);
        assert_eq!((refused.code, &*refused.stdout), (Some(1), ""));

        // The declared total still holds, and an estimate replaces the price.
        fixture.submit("true");
        fixture.launched(0);
    }
}

#[test]
fn with_neither_a_live_nor_a_declared_total_nothing_is_rented() {
    let fixture = Fixture::of(&FEW_RIGHTS[0].0, None);
    std::fs::remove_file(fixture.overlay()).unwrap();
    assert_eq!(["total", "available"].map(|key| quota_row(&fixture)[key].is_null()), [true; 2]);
    assert_contains(
        &fixture.waiting_for(&fixture.submit("true"), "quota is unknown"),
        "compute.projects.get",
    );
    assert_eq!(fixture.vendor.history(), []);
}

#[test]
fn a_quota_request_is_filed_only_on_a_yes_and_never_lowers_a_limit() {
    for dialect in CLOUDS {
        let fixture = Fixture::of(dialect, None);
        let id = fixture.descriptor.id;
        let accel = fixture.accelerator();
        let ask = |to, more: &[&str]| {
            let request = ["quota", "request", id, accel, "--to", to, "--email", "ops@example.com"];
            fixture.stado.run(&[&request, more].concat())
        };
        let filed = || fixture.stado.json(&["quota", "requests"])["requests"].take();
        assert_contains(&ask("40", &[]).stderr, "add --yes");
        assert_eq!(ask("1", &["--yes"]).code, Some(1));
        assert_eq!(filed(), json!([]));

        let request = ask("40", &["--yes", "--json"]).success().json();
        assert_eq!((&request["provider"], &request["state"]), (&json!(id), &json!("pending")));
        assert!(filed().as_array().unwrap().iter().any(|listed| listed["id"] == request["id"]));
    }
}

#[test]
fn a_refused_quota_request_fails_with_the_clouds_message() {
    let fixture = Fixture::of(&aws::DIALECT, None);
    let ask = ["quota", "request", "aws", "l4", "--to", "40", "--yes"];
    fixture.stado.run(&ask).success();
    let refused = fixture.stado.run(&ask);
    assert_eq!(refused.code, Some(1));
    assert_contains(&refused.stderr, "ResourceAlreadyExistsException");

    let refused =
        Fixture::new().stado.run(&["quota", "request", "lambda", "a10", "--to", "4", "--yes"]);
    assert_contains(&refused.stderr, "takes no quota request");
}

#[test]
fn billing_shows_each_figure_that_the_cloud_has() {
    let subjects: [&[&str]; 3] = [
        &["health", "usage", "credits", "budget", "price"],
        &["health", "balance", "usage", "price"],
        &["price"],
    ];
    for (dialect, subjects) in CLOUDS.into_iter().zip(subjects) {
        let fixture = Fixture::of(dialect, None);
        let figures = fixture.stado.json(&["billing"])["providers"][0]["figures"].take();
        for subject in subjects {
            let is_read = |it: &Value| it["subject"] == *subject && it["reading"] != "unknown";
            assert!(figures.as_array().unwrap().iter().any(is_read), "{subject}: {figures}");
        }
    }
}

#[test]
fn resources_counts_orphans_and_never_shows_an_unreadable_provider_as_empty() {
    for dialect in CLOUDS {
        let fixture = Fixture::of(dialect, None);
        let id = fixture.descriptor.id;
        fixture.add_orphan();
        fixture.add_machine("database");
        let census = |code| {
            let shown = fixture.stado.run(&["resources", "show", "--provider", id, "--json"]);
            assert_eq!(shown.code, Some(code), "{shown:?}");
            let row = shown.json()["compute"]["providers"][0].take();
            (json!([row["state"], row["instance_count"], row["orphan_count"]]), shown.json())
        };
        let (row, document) = census(0);
        assert_eq!(row, json!(["ok", 1, 1]));
        assert_contains(&document["assets"].to_string(), "database");

        fixture.store_key("a-key-that-was-revoked");
        assert_eq!(census(1).0, json!(["error", null, null]));
        fixture.set("providers_disabled", id);
        let (row, document) = census(1);
        assert_eq!(
            (row, &document["error_code"]),
            (json!(["blocked", null, null]), &json!("refused"))
        );
    }
}

#[test]
fn at_box_the_accounts_limit_is_the_total_and_no_gpu_job_is_taken() {
    let fixture = Fixture::of(&conformance::r#box::DIALECT, None);
    std::fs::remove_file(fixture.overlay()).unwrap();
    let shown = || fixture.stado.run(&["quota", "show", "--provider", "box"]).success().stdout;
    assert_contains(&shown(), "0 of 3 boxes active, 3 available now");
    assert_contains(&fixture.stado.run(&["billing"]).stdout, "12.50 USD");
    assert_contains(&fixture.stado.run(&["submit", "--vram", "1", "--", "true"]).stderr, "box: ");

    fixture.set("machines.max_lifetime", "3h");
    fixture.stado.json(&["submit", "--cpus", "2", "--array", "1-9", "--", "true"]);
    fixture.launched(2);
    fixture.waiting_for("b1", "no cpu quota is left");
    let launches = fixture
        .server
        .exchanges()
        .into_iter()
        .filter(|it| it.method == "POST" && it.path.ends_with("sandboxes"));
    let lease = |it: conformance::Exchange| {
        serde_json::from_slice::<Value>(&it.request).unwrap()["ttlSeconds"].take()
    };
    assert_eq!(Value::from_iter(launches.map(lease)), json!([10800, 10800, 10800]));
}
