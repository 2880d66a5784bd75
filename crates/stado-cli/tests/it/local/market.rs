//! This host, with two simulated GPUs, offered at a simulated Vast.ai.

use conformance::vast::Host;
use serde_json::{Value, json};

use super::gpus::with_two_l4s;
use super::{gate, job, open_gate, wait_for_log};
use crate::support::{Stado, assert_contains, wait_until};

const KEY: &str = "the-hosts-key";

fn host_on_market() -> (Stado, Host) {
    let mut stado = with_two_l4s();
    let vast = Host::start(KEY).unwrap();
    stado.env("WC_PROVIDERS", "local,vast");
    let section =
        json!({"machine_id": Host::MACHINE_ID, "endpoint": vast.endpoint(), "request_interval": 0});
    stado.write_profile(&json!({"vast": section, "coordinator": {"tick": "100ms"}}).to_string());
    let put = ["credentials", "item", "put", "--role", "cloud-vast", "--type", "api-key"];
    stado.run_with_input(&put, &json!({"api_key": KEY}).to_string()).success();
    (stado, vast)
}

#[track_caller]
fn market(stado: &Stado, args: &[&str]) -> Value {
    stado.json(&[&["market", "--provider", "vast"], args].concat())
}

/// Queues a GPU job, and returns once it waits for a reason that contains `part`.
#[track_caller]
fn submit_blocked_job(stado: &Stado, part: &str) {
    stado.json(&["submit", "--vram", "24", "--", "true"]);
    wait_for_reason(stado, part);
}

#[track_caller]
fn wait_for_reason(stado: &Stado, part: &str) {
    wait_until(part, || {
        let job = job(stado, "b1");
        assert_eq!(job["attempts"], 0, "{job}");
        job["waiting"].as_str().is_some_and(|reason| reason.contains(part))
    });
}

/// Returns once the coordinator has read the machine a few more times.
fn wait_for_ticks(vast: &Host) {
    let before = vast.calls().len();
    wait_until("it reads again", || vast.calls().len() > before + 4);
}

#[test]
fn a_listing_has_safe_terms_and_status_shows_only_the_sums_earned() {
    let (stado, vast) = host_on_market();
    let before = jiff::Timestamp::now().as_second();
    market(&stado, &["list", "--price", "$0.40", "--for", "2h"]);
    let terms = vast.listing().unwrap();
    let safe = ["price_gpu", "vol_size", "credit_discount_max"].map(|term| terms[term].as_f64());
    assert_eq!(safe, [Some(0.4), Some(0.0), Some(0.0)]);
    let ends_in = terms["end_date"].as_f64().unwrap() - before as f64;
    assert!((7199.0..7800.0).contains(&ends_in), "{terms}");

    let status = market(&stado, &["status"]);
    assert_eq!((&status["listed"], &status["usd_per_gpu_hour"]), (&json!(true), &json!(0.4)));
    assert!(status["earnings"]["gpu_usd"].as_f64().unwrap() > 0.0, "{status}");
    let text = stado.run(&["market", "--provider", "vast", "status"]).success().stdout;
    assert_contains(&text, "listed at $0.40 a GPU-hour until");
    assert!(!format!("{text}{status}").contains("Private"));

    vast.set_rentals(1);
    let again = stado.run(&["market", "list", "--price", "0.40"]);
    assert_contains(&again.stderr, "would let 1 rental run for longer; add --yes");
    assert_eq!(vast.listing().unwrap(), terms);
    market(&stado, &["unlist"]);
    assert_eq!(vast.listing(), None);
}

#[test]
fn a_gpu_job_unlists_the_host_and_one_without_a_gpu_does_not() {
    let (stado, vast) = host_on_market();
    market(&stado, &["list", "--price", "0.40"]);
    stado.run(&["run", "--", "true"]).success();
    assert!(vast.listing().is_some());

    let line = format!("echo started; {}", gate(&stado));
    stado.json(&["submit", "--vram", "24", "--", &line]);
    wait_for_log(&stado, "b2", "started");
    assert_eq!(vast.listing(), None);
    let refused = stado.run(&["market", "list", "--price", "0.40"]);
    assert_contains(&refused.stderr, "GPU jobs are running on the host");
    open_gate(&stado);
    stado.run(&["wait", "b2"]).success();
}

#[test]
fn a_renter_who_arrives_during_unlisting_keeps_the_gpus() {
    let (stado, vast) = host_on_market();
    market(&stado, &["list", "--price", "0.40"]);
    vast.rent_on_unlist();
    submit_blocked_job(&stado, "local: this host is rented out at vast");
    assert_eq!(vast.listing(), None);
    vast.set_rentals(0);
    stado.run(&["wait", "b1"]).success();
}

#[test]
fn a_marketplace_that_cannot_be_read_or_is_fenced_frees_no_gpu() {
    let (stado, vast) = host_on_market();
    vast.set_rentals(1);
    vast.set_failing(true);
    submit_blocked_job(&stado, "this host may be listed at vast (Vast.ai hosting");
    vast.set_failing(false);
    wait_for_reason(&stado, "is rented out");
    stado.json(&["config", "set", "providers_disabled", "vast"]);
    wait_for_reason(&stado, "enable vast, so that Stado can see it is free");
    vast.set_rentals(0);
    stado.json(&["config", "unset", "providers_disabled"]);
    stado.run(&["wait", "b1"]).success();
}

#[test]
fn auto_listing_follows_idleness_survives_a_restart_and_never_extends_a_rental() {
    let (stado, vast) = host_on_market();
    market(&stado, &["auto-list", "--price", "0.30", "--idle", "1h"]);
    wait_for_ticks(&vast);
    assert_eq!(vast.listing(), None, "it has not been idle for an hour");

    market(&stado, &["auto-list", "--price", "0.30", "--idle", "200ms"]);
    wait_until("it is listed", || vast.listing().is_some());
    stado.run(&["coordinator", "stop"]).success();
    stado.run(&["run", "--vram", "24", "--", "true"]).success();
    let is_unlisting = |call: &conformance::Exchange| call.method == "DELETE";
    assert!(vast.calls().iter().any(is_unlisting));
    wait_until("it is listed again", || vast.listing().is_some());

    vast.rent_on_unlist();
    stado.json(&["submit", "--vram", "24", "--", "true"]);
    wait_until("it is unlisted", || vast.listing().is_none());
    stado.json(&["cancel", "b2"]);
    wait_for_ticks(&vast);
    assert_eq!(vast.listing(), None, "it is rented");
    vast.set_rentals(0);
    wait_until("it is listed once the renter has left", || vast.listing().is_some());

    market(&stado, &["unlist"]);
    assert_eq!(market(&stado, &["status"])["auto_list"], Value::Null);
}
