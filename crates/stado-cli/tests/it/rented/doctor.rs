//! What `doctor` finds, and that its remedies work as they are printed.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use conformance::vast::Host;
use conformance::{Dialect, gcp};
use serde_json::{Value, json};
use stado_sim::Operation;

use super::fixture::{Fixture, KEY};
use crate::support::{Stado, assert_contains, wait_until};

/// The report, whose status and exit code must be those of its worst check.
#[track_caller]
fn doctor(stado: &Stado) -> Value {
    let finished = stado.run(&["doctor", "--json"]);
    let report = finished.json();
    let checks = report["checks"].as_array().unwrap();
    let has = |status: &&str| checks.iter().any(|check| check["status"] == *status);
    let worst = ["fail", "warn", "pass"].into_iter().find(has).unwrap();
    assert_eq!((&report["status"], finished.code), (&json!(worst), Some((worst == "fail").into())));
    for check in checks {
        assert_eq!(check["remedy"].is_null(), check["status"] == "pass", "{check}");
    }
    report
}

/// The remedy of the check `id`, which must have this status and say `part`.
#[track_caller]
fn finding(stado: &Stado, id: &str, status: &str, part: &str) -> String {
    let report = doctor(stado);
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["id"] == id);
    let check = check.unwrap_or(&Value::Null);
    assert_eq!(check["status"], status, "{id}: {report:#}");
    assert_contains(check["detail"].as_str().unwrap(), part);
    check["remedy"].as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn assert_no_failure(stado: &Stado) {
    let report = doctor(stado);
    assert_ne!(report["status"], "fail", "{report:#}");
}

/// Runs a line in a shell that has the variables of `stado`.
#[track_caller]
fn run_in_shell(stado: &Stado, line: &str) {
    let model = stado.command(&[]);
    let mut shell = Command::new("/bin/sh");
    let programs = Path::new(model.get_program()).parent().unwrap();
    shell.env_clear().envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    let output = shell.current_dir(stado.working_folder()).args(["-c", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

#[test]
fn a_vendor_that_is_set_up_passes_and_nothing_is_changed() {
    for dialect in conformance::dialects() {
        let fixture = Fixture::of(dialect, None).behind_nat();
        let before = fixture.stado.files();
        assert_no_failure(&fixture.stado);
        assert_eq!(fixture.stado.files(), before);
        assert!(fixture.vendor.call_count(Operation::List) > 0, "{}", fixture.descriptor.id);
        assert_eq!(fixture.vendor.history(), []);
    }
}

#[test]
fn a_profile_that_is_empty_or_broken_is_a_failed_check() {
    let mut stado = Stado::new();
    assert_eq!(finding(&stado, "profile", "fail", "no provider is active"), "stado setup");
    assert!(!stado.home().exists());
    stado.env("WC_PROVIDERS", "lamda");
    assert_eq!(finding(&stado, "profile", "fail", "did you mean"), "unset WC_PROVIDERS");
    stado.env("WC_PROVIDERS", "lambda");
    finding(&stado, "provider:lambda", "fail", "needs lambda.region");

    stado.env("WC_PROVIDERS", "local");
    stado.env("STADO_CONFIG", "it's mine.json");
    run_in_shell(&stado, &finding(&stado, "profile", "fail", "does not exist"));
    fs::write(stado.working_folder().join("it's mine.json"), "{,}").unwrap();
    let remedy = finding(&stado, "profile", "fail", "at line 1 column 2");
    run_in_shell(&stado, &format!("EDITOR='truncate -s 0'; {remedy}"));
    finding(&stado, "profile", "fail", "it is empty");
    stado.run(&["config", "init"]).success();
    assert_eq!(doctor(&stado)["status"], "pass");
}

#[test]
fn an_unusable_store_fails_the_check_until_its_remedy_is_run() {
    let mut fixture = Fixture::new();
    fixture.stado.force_sqlite();
    let (stado, home) = (&fixture.stado, fixture.stado.home());
    fs::write(home.join("stado.db"), "my notes").unwrap();
    run_in_shell(stado, &finding(stado, "database", "fail", "not a database"));
    fs::write(stado.working_folder().join("taken"), "").unwrap();
    fixture.set("storage.url", "taken/objects");
    run_in_shell(stado, &finding(stado, "object-store", "fail", "taken/objects"));
    fs::write(home.join("vault.age"), "cut short").unwrap();
    run_in_shell(stado, &finding(stado, "credential-store", "fail", "vault.age"));
    let remedy = finding(stado, "provider:lambda", "fail", "no live vault item");
    run_in_shell(stado, &format!(r#"echo '{{"api_key": "{KEY}"}}' | {remedy}"#));
    assert_no_failure(stado);
}

#[test]
fn a_refused_key_and_a_setting_that_the_vendor_lacks_are_named() {
    let fixture = Fixture::new();
    fixture.set("lambda.region", "us-esat-1");
    let remedy =
        finding(&fixture.stado, "settings:lambda", "fail", "`us-esat-1`, which Lambda Cloud");
    assert_eq!(remedy, "stado config set lambda.region us-east-1");
    assert_contains(&fixture.stado.run(&["doctor"]).stdout, &format!("\n      {remedy}\n"));
    run_in_shell(&fixture.stado, &remedy);
    finding(&fixture.stado, "settings:lambda", "pass", "lambda.region, lambda.ssh_key_name");
    fixture.vendor.revoke_key(KEY);
    finding(&fixture.stado, "provider:lambda", "fail", "was refused (HTTP 401)");
    finding(&fixture.stado, "machines", "warn", "perhaps more at lambda");
}

#[test]
fn a_vendor_without_a_section_in_the_overlay_fails_and_so_does_a_broken_overlay() {
    let fixture = Fixture::new();
    fs::write(fixture.overlay(), r#"{"lambda": {"nvidia-a10": {"total": 1},}}"#).unwrap();
    finding(&fixture.stado, "quota", "fail", "quotas.json: it is not valid JSON: trailing comma");
    fs::write(fixture.overlay(), r#"{"lambda": {"nvidia-a01": {"total": 1}}}"#).unwrap();
    finding(&fixture.stado, "quota:lambda", "warn", "no offer carries nvidia-a01");
    fs::remove_file(fixture.overlay()).unwrap();
    let sentence = "lambda: has no quota API, and config/quotas.json in the queue store declares no \
                    lambda section, so no lambda machine is ever dispatched";
    assert_contains(&fixture.stado.run(&["doctor"]).stdout, sentence);
    let remedy = finding(&fixture.stado, "quota:lambda", "fail", sentence);
    // Lambda's smallest card, the V100, comes only eight to a machine.
    assert_contains(&remedy, "quota set lambda nvidia-a10 ");
    run_in_shell(&fixture.stado, &remedy);
    finding(&fixture.stado, "quota:lambda", "pass", "allowed at once: 1");
}

#[test]
fn an_account_limit_must_be_readable_unless_a_total_is_declared() {
    static FEW_RIGHTS: Dialect = Dialect { serve: gcp::serve_with_few_rights, ..gcp::DIALECT };
    let [readable, unreadable] = [&gcp::DIALECT, &FEW_RIGHTS].map(|dialect| {
        let fixture = Fixture::of(dialect, None);
        fs::remove_file(fixture.overlay()).unwrap();
        fixture
    });
    finding(&readable.stado, "quota:gcp", "pass", "own limit is the ceiling");
    let stado = &unreadable.stado;
    run_in_shell(stado, &finding(stado, "quota:gcp", "fail", "compute.projects.get"));
    finding(stado, "quota:gcp", "pass", "allowed at once: 1");
}

#[test]
fn the_route_and_the_agent_build_are_checked() {
    let fixture = Fixture::new();
    finding(&fixture.stado, "route", "warn", "on a rented machine is itself");
    fixture.set("coordinator.listen", &fixture.server.endpoint().replace("http://", ""));
    run_in_shell(&fixture.stado, &finding(&fixture.stado, "route", "fail", "cannot listen on"));
    finding(&fixture.stado, "route", "pass", "dials each machine by SSH");

    fixture.set("agent.binary", "agent");
    let build =
        |bytes: &[u8]| fs::write(fixture.stado.working_folder().join("agent"), bytes).unwrap();
    build(b"#!/bin/sh\n");
    finding(&fixture.stado, "agent", "fail", "not built for 64-bit Linux");
    // The header of a static build for x86-64.
    let mut header = b"\x7fELF\x02\x01".to_vec();
    header.resize(0x40, 0);
    header[0x12] = 62;
    build(&header);
    finding(&fixture.stado, "agent", "pass", "a static Linux build");
}

#[test]
fn a_machine_at_a_fenced_or_removed_provider_fails_until_it_is_released() {
    for (setting, value, code) in [
        ("providers_disabled", "lambda", "PROVIDER_DISABLED"),
        ("providers", "local", "PROVIDER_NOT_ENABLED"),
    ] {
        let fixture = Fixture::new();
        let batch = fixture.submit("true");
        let machine = fixture.launched(0);
        fixture.stado.json(&["cancel", &batch]);
        fixture.stado.json(&["coordinator", "stop"]);
        assert_eq!(
            finding(&fixture.stado, "machines", "warn", "no coordinator"),
            "stado coordinator"
        );
        fixture.set(setting, value);
        let requests = fixture.server.exchanges().len();
        let remedy =
            finding(&fixture.stado, "fenced:lambda", "fail", &format!("{}; {code}", machine.name));
        assert_eq!(fixture.server.exchanges().len(), requests);
        run_in_shell(&fixture.stado, &format!("{remedy} --yes"));
        assert_eq!(fixture.billed(), [""; 0]);
        assert_no_failure(&fixture.stado);
    }
}

#[test]
fn a_machine_with_another_mark_is_a_warning() {
    let fixture = Fixture::new();
    fixture.add_machine("wisent-agent-a10-1700000000-1-z9z9");
    let notebook = fixture.add_machine("notebook");
    let remedy = finding(&fixture.stado, "foreign:lambda:z9z9", "warn", "1700000000-1-z9z9");
    run_in_shell(&fixture.stado, &format!("{remedy} --yes"));
    assert_eq!(fixture.billed(), [notebook]);
}

#[test]
fn vendors_are_checked_concurrently_and_a_hanging_one_times_out() {
    let fixture = Fixture::new();
    // Each accepts connections and never answers.
    let hanging = [&conformance::runpod::DIALECT, &conformance::vultr::DIALECT].map(|dialect| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        fixture.add(dialect, &format!("http://{}", listener.local_addr().unwrap()));
        fixture.set(&format!("{}.request_timeout", (dialect.descriptor)().id), "1h");
        listener
    });
    fixture.set("providers", "runpod,vultr,lambda");
    let running = fixture.stado.spawn(&["doctor"]);
    let mut calls = Vec::new();
    for listener in &hanging {
        wait_until("it is called", || listener.accept().map(|call| calls.push(call)).is_ok());
    }
    wait_until("the last is called", || fixture.vendor.call_count(Operation::List) > 0);
    drop(running);

    fixture.set("providers", "runpod,lambda");
    fixture.set("runpod.request_timeout", "100ms");
    finding(&fixture.stado, "provider:runpod", "fail", "no answer within 200ms");
}

#[test]
fn a_named_provider_is_the_only_one_that_is_checked() {
    let fixture = Fixture::new();
    fixture.set("providers", "lambda,vultr");
    finding(&fixture.stado, "provider:vultr", "fail", "vultr");
    let report = fixture.stado.json(&["doctor", "--provider", "Lambda-Labs"]);
    let checks = report["checks"].as_array().unwrap().iter();
    let ids = checks.map(|check| check["id"].as_str().unwrap()).filter(|id| id.contains(':'));
    assert_eq!(Vec::from_iter(ids), ["provider:lambda", "settings:lambda", "quota:lambda"]);
    let refusal = fixture.stado.refusal(&["doctor", "--provider", "runpod"], "");
    assert_contains(&refusal, "PROVIDER_NOT_ENABLED");
}

#[test]
fn a_marketplace_is_checked_for_its_host_and_not_as_a_rental_vendor() {
    let stado = Stado::new();
    let host = Host::start(KEY).unwrap();
    let section = json!({"machine_id": 1, "endpoint": host.endpoint(), "request_interval": 0});
    stado.write_profile(&json!({"providers": ["vast"], "vast": section}).to_string());
    let put = ["credentials", "item", "put", "--role", "vast", "--type", "api-key"];
    stado.run_with_input(&put, &json!({"api_key": KEY}).to_string()).success();
    run_in_shell(&stado, &finding(&stado, "settings:vast", "fail", "it has 4242"));
    finding(&stado, "provider:vast", "pass", "attic, 1x RTX 4090");
    assert_eq!(doctor(&stado)["status"], "pass");

    let calls = host.calls().len();
    for command in ["instances list", "resources show", "quota show", "quota requests", "billing"] {
        let words = Vec::from_iter(command.split(' '));
        assert!(!stado.json(&words).to_string().contains("vast"), "{command}");
        let named = stado.run(&[&words[..], &["--provider", "vast"]].concat());
        assert_contains(&named.stderr, "rents none; see `stado market");
    }
    for command in ["quota set vast l4 --total 1", "submit --provider vast -- true"] {
        assert_contains(&stado.run(&Vec::from_iter(command.split(' '))).stderr, "rents none");
    }
    assert_eq!(host.calls().len(), calls);
}
