//! `cost`, and the budgets beside it, against the simulated vendor's own bill.

use serde_json::{Value, json};
use stado_core::Money;

use super::fixture::Fixture;
use crate::support::{Stado, assert_contains};

#[track_caller]
fn assert_close(amount: f64, expected: f64) {
    assert!((amount - expected).abs() < 1e-5, "{amount} is not {expected}");
}

fn sum(rows: &Value) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row["cost_usd"].as_f64().unwrap()).sum()
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_ledger_agrees_with_the_vendors_bill_however_it_is_grouped() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.vendor.set_billing_increment(fixture.descriptor.metering.increment);
    fixture.vendor.set_price(&fixture.rungs()[0].instance_type, Money::cents(600));
    fixture.stado.json(&[
        "quota",
        "set",
        fixture.descriptor.id,
        fixture.accelerator(),
        "--total",
        "1",
    ]);
    fixture.set("budget.monthly", "50");
    let flags = ["run", "--vram", "24", "--rm", "--array", "1-2", "--budget", "20", "--"];
    let run = fixture.stado.spawn(&[&flags[..], &["test $STADO_INDEX = 1"]].concat()).finish();
    assert_eq!((run.code, fixture.billed()), (Some(1), vec![]), "{run:?}");
    fixture.stado.json(&["coordinator", "stop"]);

    let ledger = fixture.stado.json(&["cost"]);
    let total = ledger["cost_usd"].as_f64().unwrap();
    let bill = fixture.vendor.bill().as_dollars();
    // On a slow host, the confirmation of the release can fall in the next minute.
    assert!([0.0, 0.1].iter().any(|more| (total - bill - more).abs() < 1e-5), "{bill}: {ledger}");
    let parts =
        ["work", "boot", "idle", "failed"].map(|part| ledger["usd"][part].as_f64().unwrap());
    assert!(parts.iter().all(|usd| *usd > 0.0), "{ledger}");
    assert_close(parts.iter().sum(), total);

    let machine = &fixture.vendor.history()[0];
    for (by, first) in [
        ("provider", fixture.descriptor.id),
        ("batch", "b1"),
        ("job", "b1.1"),
        ("machine", &machine.name),
        ("day", &machine.launched_at.strftime("%F").to_string()),
    ] {
        let rows = &fixture.stado.json(&["cost", "--by", by, "--since", "7d"])["rows"];
        assert_eq!(rows[0]["key"], first);
        assert_close(sum(rows), total);
    }
    let jobs = &fixture.stado.json(&["status", "b1"])["jobs"];
    assert_close(sum(jobs), total);
    let second = fixture.stado.json(&["cost", "b1.2"]);
    assert_eq!((&second["cost_usd"], &second["usd"]["work"]), (&jobs[1]["cost_usd"], &json!(0.0)));
    assert_eq!(fixture.stado.json(&["cost", "--since", "2999-01-01"])["rows"], json!([]));

    let of_budget = format!("b1 has cost ${total:.2} of its budget of $20.00.");
    assert_contains(&fixture.stado.run(&["cost", "b1"]).success().stdout, &of_budget);
    assert_eq!(fixture.stado.json(&["cost", "--by", "batch"])["rows"][0]["budget_usd"], 20.0);
    assert_close(ledger["spend"]["daily"]["usd"].as_f64().unwrap(), total);
    assert_eq!(ledger["spend"]["hourly"]["usd"], 0.0);
    assert_contains(&fixture.stado.run(&["cost"]).success().stdout, "$50.00 (budget.monthly)");
    assert_eq!(fixture.stado.coordinator_pid(), None);
}

#[test]
fn a_daily_budget_that_is_too_small_rents_nothing_until_it_is_raised() {
    let fixture = Fixture::new();
    fixture.set("budget.daily", "0.05");
    let batch = fixture.submit("true");
    let reason = fixture.waiting_for(&batch, "budget.daily ($0.05)");
    assert_contains(&reason, "stado config set budget.daily");
    assert_eq!(fixture.vendor.history(), []);

    fixture.set("budget.daily", "5");
    fixture.launched(0);
    for command in ["cost", "overview"] {
        let spend = &fixture.stado.json(&[command])["spend"];
        assert_eq!(spend["hourly"], json!({"usd": 1.29, "budget_usd": null, "incomplete": false}));
        assert!(spend["daily"]["usd"].as_f64().unwrap() >= 1.29 / 60.0 - 1e-6, "{spend}");
        assert_contains(&fixture.stado.run(&[command]).success().stdout, "$5.00 (budget.daily)");
    }
    fixture.kill_coordinator();
    assert_contains(
        &fixture.stado.run(&["cost"]).success().stderr,
        "$1.29 an hour whatever the budget",
    );
}

#[test]
fn a_machine_without_a_price_is_not_shown_as_free() {
    let fixture = Fixture::of(&conformance::oracle::DIALECT, None);
    fixture.stado.json(&["quota", "set", "oracle", "nvidia-l40s", "--total", "1"]);
    let plan = fixture.stado.run(&["submit", "--dry-run", "--gpu", "l40s", "--", "true"]).success();
    assert_contains(&plan.stdout, "1 machine at an unknown price");
    fixture.stado.json(&["submit", "--gpu", "l40s", "--", "true"]);
    fixture.launched(0);
    let ledger = fixture.stado.json(&["cost"]);
    assert_eq!([&ledger["incomplete"], &ledger["spend"]["daily"]["incomplete"]], [true, true]);
    for command in ["cost", "overview"] {
        assert_contains(&fixture.stado.run(&[command]).success().stdout, "price was not known");
    }
}

#[test]
fn an_empty_ledger_creates_nothing_and_bad_input_names_the_fix() {
    let stado = Stado::new();
    assert_eq!(stado.run(&["cost"]).success().stdout, "No rented machine is billed.\n");
    assert_contains(&stado.refusal(&["cost", "b9"], ""), "there is no batch b9");
    assert_contains(&stado.run(&["cost", "--since", "May"]).stderr, "7d or 2026-12-01");
    assert!(!stado.home().exists());
}
