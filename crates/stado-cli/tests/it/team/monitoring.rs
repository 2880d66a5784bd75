//! Metrics, the log in JSON, the webhook, and retention.

use std::fs;
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::{Json, Router};
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::{get, start_coordinator, token};
use crate::rented::fixture::Fixture;
use crate::support::{Stado, assert_contains, wait_until};

/// A webhook that records what it receives, but fails the first call.
struct Webhook {
    url: String,
    calls: Arc<Mutex<Vec<Value>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Webhook {
    fn new() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let calls = Arc::new(Mutex::new(Vec::new()));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/hook/s3cret", listener.local_addr().unwrap());
        let kept = calls.clone();
        let keep = async move |Json(notice): Json<Value>| {
            let mut kept = kept.lock().unwrap();
            kept.push(notice);
            if kept.len() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
        };
        let routes = Router::new().route("/hook/s3cret", axum::routing::post(keep));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { url, calls, _runtime: runtime }
    }

    fn received(&self) -> Vec<Value> {
        self.calls.lock().unwrap().iter().skip(1).cloned().collect()
    }
}

#[test]
fn a_stuck_release_appears_in_metrics_and_the_log_and_once_in_the_webhook() {
    let fixture = Fixture::new();
    let webhook = Webhook::new();
    for (setting, value) in [
        ("webhook.url", webhook.url.as_str()),
        ("webhook.stuck_after", "1s"),
        ("coordinator.log_format", "json"),
        ("machines.idle_timeout", "0s"),
        ("budget.daily", "50"),
    ] {
        fixture.set(setting, value);
    }
    let first = start_coordinator(&fixture.stado, fixture.address, "acting");
    let reader = token(&fixture.stado, "prometheus", "read");
    fixture.submit("true");
    let machine = fixture.launched(0);
    fixture.vendor.inject_until_lifted(&[Operation::Release], Fault::Refuse(ErrorKind::Unexpected));
    fixture.stado.json(&["cancel", "b1"]);
    wait_until("both are told", || webhook.received().len() == 2);

    let metrics = get(fixture.address, "/metrics", Some(&reader)).text;
    for line in [
        "stado_jobs{state=\"cancelled\"} 1.0\n",
        "stado_machines{provider=\"lambda\",state=\"releasing\"} 1.0\n",
        "stado_budget_usd{period=\"daily\"} 50.0\n",
    ] {
        assert_contains(&metrics, line);
    }
    let wait = metrics.lines().find_map(|line| line.strip_prefix("stado_release_wait_seconds "));
    assert!(wait.unwrap().parse::<f64>().unwrap() >= 1.0, "{metrics}");
    let log = first.stderr();
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.iter().any(|it| it["machine"] == machine.name && it["level"] == "INFO"), "{log}");
    assert!(log.contains("cannot call webhook.url") && !log.contains("s3cret"), "{log}");

    drop(first);
    let _second = start_coordinator(&fixture.stado, fixture.address, "acting");
    fixture.stado.json(&["submit", "--vram", "24", "--budget", "0.01", "--", "true"]);
    wait_until("the budget is told", || webhook.received().len() >= 3);
    fixture.stado.json(&["cancel", "b2"]);
    wait_until("its end is told", || webhook.received().len() >= 4);
    let received = webhook.received();
    let events = Vec::from_iter(received.iter().map(|notice| notice["event"].clone()));
    assert_eq!(events, ["batch_ended", "release_stuck", "budget_reached", "batch_ended"]);
    assert_eq!(
        (&received[0]["text"], &received[0]["deployment"]),
        (&json!("b1 has ended: 1 cancelled"), &json!("k7x2"))
    );
    assert_eq!(received[0]["content"], received[0]["text"]);
    assert_eq!(received[0]["allowed_mentions"], json!({"parse": []}));
    assert_eq!(received[1]["machine"], machine.name);
    assert_eq!(received[2]["budget"], "the budget of b2 ($0.01)");
}

#[test]
fn each_kind_of_object_expires_on_its_own_schedule_and_its_absence_is_explained() {
    let mut stado = Stado::new();
    stado.write_profile(r#"{"providers": ["local"], "coordinator": {"tick": "100ms"}}"#);
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    let _coordinator = stado.spawn(&["coordinator"]);
    wait_until("it runs", || stado.home().join("stado.sock").exists());
    fs::write(stado.working_folder().join("code"), "x").unwrap();
    stado.run(&["run", "--", "echo old; touch $STADO_OUTPUT_DIR/out"]).success();
    stado.json(&["submit", "--no-workdir", "--", "echo under way; sleep 600"]);
    wait_until("it prints", || stado.run(&["logs", "b2"]).stdout == "under way\n");
    let manifests = || stado.stored("manifests").len();

    stado.json(&["config", "set", "retention.logs", "1ms"]);
    wait_until("the log goes", || stado.run(&["logs", "b1"]).stderr.contains("see retention.logs"));
    stado.run(&["results", "b1", "kept"]).success();
    stado.json(&["config", "set", "retention.outputs", "1ms"]);
    wait_until("the outputs go", || {
        stado.run(&["results", "b1", "late"]).stderr.contains("see retention.outputs")
    });
    assert_eq!(manifests(), 1);
    stado.json(&["config", "set", "retention.inputs", "1ms"]);
    wait_until("the working folder goes", || manifests() == 0);
    assert_eq!(stado.run(&["logs", "b2"]).stdout, "under way\n");
}
