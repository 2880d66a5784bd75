//! Metrics, the log in JSON, the webhook, and retention.

use std::fs;
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::{Json, Router};
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::{coordinate, get, token};
use crate::rented::rig::Rig;
use crate::support::{Stado, assert_contains, wait_until};

/// Keeps what it is sent, but fails the first call.
struct Hook {
    url: String,
    calls: Arc<Mutex<Vec<Value>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Hook {
    fn new() -> Self {
        let (runtime, calls) =
            (tokio::runtime::Runtime::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, kept) =
            (format!("http://{}/hook/s3cret", listener.local_addr().unwrap()), calls.clone());
        let keep = async move |Json(notice): Json<Value>| {
            let mut kept = kept.lock().unwrap();
            kept.push(notice);
            if kept.len() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
        };
        let routes = Router::new().route("/hook/s3cret", axum::routing::post(keep));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { url, calls, _runtime: runtime }
    }

    fn told(&self) -> Vec<Value> {
        self.calls.lock().unwrap().iter().skip(1).cloned().collect()
    }
}

#[test]
fn a_stuck_release_shows_in_the_metrics_the_log_and_the_webhook_which_hears_each_thing_once() {
    let (rig, hook) = (Rig::new(), Hook::new());
    for (setting, value) in [
        ("webhook.url", hook.url.as_str()),
        ("webhook.stuck_after", "1s"),
        ("coordinator.log_format", "json"),
        ("machines.idle_timeout", "0s"),
        ("budget.daily", "50"),
    ] {
        rig.set(setting, value);
    }
    let first = coordinate(&rig.stado, rig.address, "acting");
    let reader = token(&rig.stado, "prometheus", "read");
    rig.submit("true");
    let machine = rig.launched(0);
    rig.vendor.inject_until_lifted(&[Operation::Release], Fault::Refuse(ErrorKind::Unexpected));
    rig.stado.json(&["cancel", "b1"]);
    wait_until("both are told", || hook.told().len() == 2);

    let metrics = get(rig.address, "/metrics", Some(&reader)).text;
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
    let _second = coordinate(&rig.stado, rig.address, "acting");
    rig.stado.json(&["submit", "--vram", "24", "--budget", "0.01", "--", "true"]);
    wait_until("the budget is told", || hook.told().len() >= 3);
    rig.stado.json(&["cancel", "b2"]);
    wait_until("its end is told", || hook.told().len() >= 4);
    let told = hook.told();
    let events = Vec::from_iter(told.iter().map(|notice| notice["event"].clone()));
    assert_eq!(events, ["batch_ended", "release_stuck", "budget_reached", "batch_ended"]);
    assert_eq!(
        (&told[0]["text"], &told[0]["deployment"]),
        (&json!("b1 has ended: 1 cancelled"), &json!("k7x2"))
    );
    assert_eq!(told[0]["content"], told[0]["text"]);
    assert_eq!(told[0]["allowed_mentions"], json!({"parse": []}));
    assert_eq!(told[1]["machine"], machine.name);
    assert_eq!(told[2]["budget"], "the budget of b2 ($0.01)");
}

#[test]
fn each_kind_of_object_goes_at_its_own_time_and_its_absence_is_explained() {
    let mut stado = Stado::new();
    stado.write_profile(r#"{"providers": ["local"], "coordinator": {"tick": "100ms"}}"#);
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    let _coordinator = stado.spawn(&["coordinator"]);
    wait_until("it runs", || stado.home().join("stado.sock").exists());
    fs::write(stado.working_folder().join("code"), "x").unwrap();
    stado.run(&["run", "--", "echo old; touch $STADO_OUTPUT_DIR/out"]).success();
    stado.json(&["submit", "--no-workdir", "--", "echo under way; sleep 600"]);
    wait_until("it prints", || stado.run(&["logs", "b2"]).stdout == "under way\n");
    let bundles = || fs::read_dir(stado.home().join("store/bundles")).unwrap().count();

    stado.json(&["config", "set", "retention.logs", "1ms"]);
    wait_until("the log goes", || stado.run(&["logs", "b1"]).stderr.contains("see retention.logs"));
    stado.run(&["results", "b1", "kept"]).success();
    stado.json(&["config", "set", "retention.outputs", "1ms"]);
    wait_until("the outputs go", || {
        stado.run(&["results", "b1", "late"]).stderr.contains("see retention.outputs")
    });
    assert_eq!(bundles(), 1);
    stado.json(&["config", "set", "retention.inputs", "1ms"]);
    wait_until("the working folder goes", || bundles() == 0);
    assert_eq!(stado.run(&["logs", "b2"]).stdout, "under way\n");
}
