//! `doctor --launch` rents one machine at most, leaves none, and reports nothing private.

use conformance::isolation::Network;
use rustix::process::Signal;
use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_core::descriptor::Boots;
use stado_sim::{Fault, Operation};

use super::rig::{KEY, Rig};
use crate::support::{Finished, Running, assert_contains, wait_until};
use crate::terminal::at_a_terminal;

fn start(rig: &Rig) -> Running {
    rig.stado.spawn(&["doctor", "--launch", "--provider", rig.descriptor.id, "--yes", "--json"])
}

/// Each stage with its status, as in `boot:fail`.
fn stages(report: &Value) -> String {
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let stage = |check: &Value| format!("{}:{}", word(&check["id"]), word(&check["status"]));
    Vec::from_iter(report["checks"].as_array().unwrap().iter().map(stage)).join(" ")
}

/// What the failed stage says. Nothing may be left, at the vendor or in the queue.
#[track_caller]
fn failure(rig: &Rig, finished: &Finished, code: i32, expected: &str) -> String {
    let report = finished.json();
    assert_eq!((finished.code, &*stages(&report)), (Some(code), expected), "{finished:?}");
    assert_eq!((&report["status"], &report["machines_left"]), (&json!("fail"), &json!(0)));
    assert_eq!(rig.billed(), [""; 0]);
    assert_eq!(rig.stado.json(&["status"])["counts"]["queued"], 0);
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["status"] == "fail").unwrap()["detail"].as_str().unwrap().to_owned()
}

/// The first machine's. A container's script is quoted, and so holds no line that is JSON.
fn token(rig: &Rig) -> String {
    let script = rig.vendor.history().remove(0).script.unwrap();
    script.split_once(r#""token":""#).unwrap().1.split('"').next().unwrap().to_owned()
}

#[track_caller]
fn assert_nothing_private(rig: &Rig, Finished { stdout, stderr, .. }: &Finished) {
    let (token, home) = (token(rig), rig.stado.home());
    for private in [KEY, &token, home.to_str().unwrap(), &rig.address.ip().to_string()] {
        assert!(!format!("{stdout}{stderr}").contains(private), "{private}:\n{stdout}{stderr}");
    }
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_cheapest_machine_runs_a_job_and_is_gone_before_the_report() {
    let Some(rig) = Rig::booting() else { return };
    let offers = rig.descriptor.offers.iter().filter(|offer| offer.arch == rig.rungs()[0].arch);
    offers.clone().for_each(|offer| rig.allow(offer));
    let cheapest = offers.min_by_key(|offer| offer.price).unwrap();
    let finished = start(&rig).finish().success();
    let report = finished.json();
    assert_eq!(stages(&report), "offer:pass launch:pass boot:pass job:pass release:pass");
    assert_eq!((rig.billed(), rig.vendor.history().len()), (vec![], 1));
    assert_eq!(rig.vendor.history()[0].offer.instance_type, cheapest.instance_type);
    assert_eq!(report["instance_type"], cheapest.instance_type);
    assert_eq!(report["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!((&report["location"], &report["machines_left"]), (&json!("us-east-1"), &json!(0)));
    assert!(report["cost_usd"].as_f64().unwrap() > 0.0, "{report}");
    assert!(report["checks"][2]["seconds"].as_f64().unwrap() > 0.0, "{report}");
    for part in ["Linux", "GPU 0: NVIDIA", "Driver Version: 570.86.15"] {
        assert_contains(report["checks"][3]["detail"].as_str().unwrap(), part);
    }
    assert_nothing_private(&rig, &finished);

    let text = rig.stado.spawn(&["doctor", "--launch", "--provider", "Lambda-Labs", "-y"]).finish();
    assert_contains(&text.success().stdout, "nothing is left rented\n\n0 failures");
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_container_without_a_gpu_is_checked_through_a_tunnel() {
    let Some(network) = Network::enter().unwrap() else { return };
    let rig = Rig::of(&conformance::salad::DIALECT, Some(&network)).behind_nat();
    rig.stado.json(&["quota", "set", "salad", "cpu", "--total", "1"]);
    let report = start(&rig).finish().success().json();
    assert_eq!((&report["route"], &report["accel"]), (&json!("tunnel"), &json!("cpu")));
    assert_contains(report["checks"][3]["detail"].as_str().unwrap(), "CPUs: ");
    assert_eq!((rig.billed(), rig.server.leftovers()), (vec![], vec![]));
}

#[test]
fn without_a_terminal_it_names_the_offer_and_the_flag_and_rents_nothing() {
    let rig = Rig::new();
    let refused = rig.stado.run(&["doctor", "--launch", "--provider", "lambda"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    for part in ["gpu_1x_a10", "$1.29 an hour", "add --yes"] {
        assert_contains(&refused.stderr, part);
    }
    assert_eq!(rig.stado.json(&["status"])["batches"], json!([]));
    assert_eq!(rig.vendor.call_count(Operation::Launch), 0);
    assert_eq!(rig.stado.run(&["doctor", "--launch", "--yes"]).code, Some(2));
}

#[test]
#[ignore = "needs util-linux's script, for a terminal"]
fn a_terminal_is_asked_and_only_a_yes_rents() {
    let (rig, line) = (Rig::new(), "doctor --launch --provider lambda");
    for answer in ["\n", "no\n", "\x04"] {
        assert_contains(&at_a_terminal(&rig.stado, line, &[("[y/N] ", answer)]), "$1.29 an hour");
        assert_eq!(rig.stado.json(&["status"])["batches"], json!([]));
    }
    let shown = at_a_terminal(&rig.stado, line, &[("[y/N] ", "Y\n"), (": booting", "\x03")]);
    assert_contains(&shown, "nothing is left rented");
    assert_eq!((rig.vendor.history().len(), rig.billed()), (1, vec![]));
}

#[test]
fn a_provider_that_could_not_be_given_a_new_machine_is_refused_with_the_fix() {
    type Case = (fn(&Rig), &'static str, &'static str);
    let cases: [Case; 7] = [
        (|rig| rig.set("providers_disabled", "lambda"), "lambda", "PROVIDER_DISABLED"),
        (|_| {}, "runpod", "PROVIDER_NOT_ENABLED"),
        (|_| {}, "local", "local rents no machine"),
        (|rig| rig.set("providers", "arkane"), "arkane", "startup script"),
        (|rig| std::fs::remove_file(rig.overlay()).unwrap(), "lambda", "stado quota set lambda"),
        (|rig| drop(rig.stado.json(&["queue", "pause"])), "lambda", "stado queue resume"),
        (|rig| drop((rig.submit("true"), rig.launched(0))), "lambda", "stado instances release"),
    ];
    for (arrange, provider, fix) in cases {
        let rig = Rig::new();
        arrange(&rig);
        let launches = rig.vendor.call_count(Operation::Launch);
        let refused = rig.stado.run(&["doctor", "--launch", "--provider", provider, "--yes"]);
        assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""), "{refused:?}");
        assert_contains(&refused.stderr, fix);
        assert_eq!(rig.vendor.call_count(Operation::Launch), launches);
    }
}

#[test]
fn no_stock_is_reported_whether_the_list_or_the_launch_says_so() {
    let rig = Rig::new();
    rig.vendor.set_stock("gpu_1x_a10", 0);
    let detail = failure(&rig, &start(&rig).finish(), 1, "offer:fail release:pass");
    assert_contains(&detail, "gpu_1x_a10 is out of stock");

    let rig = Rig::new();
    rig.vendor.inject_until_lifted(&[Operation::Launch], Fault::Refuse(ErrorKind::NoCapacity));
    let detail = failure(&rig, &start(&rig).finish(), 1, "offer:pass launch:fail release:pass");
    assert_contains(&detail, "the type is out of stock");
    assert_eq!(rig.vendor.history(), []);
}

#[test]
fn a_failed_boot_shows_its_log_without_secrets_and_rents_no_second_machine() {
    let rig = Rig::of(&conformance::runpod::DIALECT, None);
    // The first budget lasts for less than this boot, so it has to be raised on the way.
    for (setting, value) in [
        ("machines.launch_grace", "10s"),
        ("budget.wind_down", "2s"),
        ("machines.boot_timeout", "15s"),
    ] {
        rig.set(setting, value);
    }
    let (check, machine) = (start(&rig), rig.launched(0));
    let (token, home) = (token(&rig), rig.stado.home());
    let log = format!("no route to {}: {KEY} {token} {}\n", rig.address, home.display());
    rig.vendor.append_log(&machine.id, &log);
    let finished = check.finish();
    let detail = failure(&rig, &finished, 1, "offer:pass launch:pass boot:fail release:pass");
    assert_contains(&detail, "no agent called in within 15s");
    assert_contains(&detail, "no route to [coordinator]");
    assert_nothing_private(&rig, &finished);
    assert_eq!(rig.vendor.history().len(), 1);
}

#[test]
fn at_every_vendor_a_signal_ends_it_with_a_report_once_nothing_is_rented() {
    let dialects = conformance::dialects().into_iter();
    let dialects = dialects.filter(|dialect| (dialect.descriptor)().boots != Boots::Never);
    let signals = [(Signal::INT, 130), (Signal::TERM, 143)].into_iter().cycle();
    for (dialect, (signal, code)) in dialects.zip(signals) {
        let rig = Rig::of(dialect, None);
        println!("at {}", rig.descriptor.id);
        let check = start(&rig);
        wait_until("it boots", || check.stderr().contains(": booting"));
        check.signal(signal);
        let expected = "offer:pass launch:pass boot:fail release:pass";
        assert_contains(&failure(&rig, &check.finish(), code, expected), "interrupted");
        assert_eq!((rig.vendor.history().len(), rig.server.leftovers()), (1, vec![]));
    }
}

#[test]
fn a_release_that_is_not_confirmed_is_a_failure_that_names_the_machine() {
    let rig = Rig::new();
    let (check, machine) = (start(&rig), rig.launched(0));
    rig.vendor.inject_until_lifted(&[Operation::Release], Fault::Refuse(ErrorKind::Unexpected));
    check.signal(Signal::INT);
    wait_until("the release is ordered", || check.stderr().contains(": releasing"));
    check.signal(Signal::INT);
    let report = check.finish().json();
    assert_eq!(stages(&report), "offer:pass launch:pass boot:fail release:fail");
    assert_eq!(report["checks"][3]["remedy"], format!("stado instances release {}", machine.name));
    assert_eq!(report["machines_left"], 1);
}

#[test]
fn once_it_is_killed_the_coordinator_rents_no_second_machine() {
    let rig = Rig::new();
    rig.set("machines.boot_timeout", "5s");
    let check = start(&rig);
    rig.launched(0);
    drop(check);
    rig.wait_until_nothing_is_held();
    rig.waiting_for("b1", "budget");
    assert_eq!(rig.vendor.history().len(), 1);
}
