//! A provider that is fenced or not enabled gets no request.

use serde_json::json;

use super::fixture::{BLOCKED_JOB, Fixture};
use crate::support::{Stado, assert_contains, wait_until};

/// Every command that names a provider which it would call.
const NAMING_A_PROVIDER: &[&str] = &[
    "instances list --provider P",
    "instances release --all --provider P --yes",
    "instances release --all --provider P --mark z9z9 --yes",
    "instances release some-machine --provider P --yes",
    "resources show --provider P",
    "billing --provider P",
    "quota show --provider P",
    "quota request P l4 --to 9 --yes",
    "quota requests --provider P",
    "submit --provider P --vram 24 -- true",
    "run --provider P --vram 24 -- true",
    "submit --dry-run --provider P --vram 24 -- true",
    "offers --provider P",
    "market --provider P status",
    "market --provider P list --price 1 --yes",
    "market --provider P unlist",
    "market --provider P auto-list --price 1",
];

/// The command, with `--json`, must get the fence's refusal of `id` and change no file.
#[track_caller]
fn check_refusal(stado: &Stado, command: &str, code: &str, id: &str) {
    let before = stado.files();
    let words = ["--json"].into_iter().chain(command.split(' '));
    let refused = stado.run(&Vec::from_iter(words));
    let envelope = refused.json();
    assert_eq!(
        json!([refused.code, envelope["status"], envelope["error_code"], envelope["retryable"]]),
        json!([1, "error", "refused", false]),
        "{command}: {refused:?}"
    );
    let governed = match code {
        "PROVIDER_DISABLED" => "is fenced by providers_disabled",
        _ => "is not in providers",
    };
    let message = envelope["message"].as_str().unwrap();
    assert!(message.starts_with(&format!("{code}: {id} {governed} ")), "{command}: {message}");
    assert!(stado.files() == before, "{command} changed a file");
}

#[test]
fn every_command_that_names_a_provider_is_refused_before_the_queue_or_a_credential_is_read() {
    let nobody = conformance::Server::start(axum::Router::new()).unwrap();
    let spellings = [("lambda", "lambda"), ("lambda", "Lambda_Labs"), ("vast", "VAST")];
    for (code, enabled, fenced) in [
        ("PROVIDER_DISABLED", "local,lambda,vast", "LAMBDA-labs,Vast"),
        ("PROVIDER_NOT_ENABLED", "local", ""),
    ] {
        let stado = Stado::new();
        let section = json!({"endpoint": nobody.endpoint()});
        let profile = json!({
            "providers": enabled, "providers_disabled": fenced, "lambda": section, "vast": section,
        });
        stado.write_profile(&profile.to_string());
        // Reading any of these would cause a different error.
        for file in ["stado.db", "vault.age", "vault.key", "store"] {
            std::fs::write(stado.home().join(file), "not what it should be").unwrap();
        }
        for (id, name) in spellings {
            for command in NAMING_A_PROVIDER {
                check_refusal(&stado, &command.replace('P', name), code, id);
            }
            // `setup` can enable a provider, but it must not lift a fence.
            if !fenced.is_empty() {
                check_refusal(&stado, &format!("setup {name} --keep-credential --yes"), code, id);
            }
        }
    }
    assert_eq!(nobody.exchanges().len(), 0);
}

/// Every way to name the provider is refused, and nothing else that Stado does calls it.
fn check_provider_is_refused(fixture: &Fixture, code: &str) {
    let id = fixture.descriptor.id;
    let orphan = fixture.add_orphan();
    let shouted = id.to_uppercase();
    for name in [id, &shouted].into_iter().chain(fixture.descriptor.aliases.iter().copied()) {
        check_refusal(&fixture.stado, &format!("instances list --provider {name}"), code, id);
    }
    fixture.stado.run(&["run", "--", "true"]).success();
    for command in [
        &["status"][..],
        &["doctor"],
        &["overview"],
        &["quota"],
        &["quota", "requests"],
        &["billing"],
        &["resources", "show"],
        &["config", "validate"],
        &["instances", "list"],
        &["instances", "release", "--all", "--yes"],
    ] {
        fixture.stado.run(command).success();
    }
    for command in
        [&["instances", "show", &orphan][..], &["instances", "release", &orphan, "--yes"]]
    {
        assert_eq!(fixture.stado.run(command).code, Some(1), "{command:?}");
    }
    // Whether this host can take it depends on the host.
    fixture.stado.run(&["submit", "--vram", "24", "--", "true"]);
    fixture.stado.json(&["coordinator", "stop"]);
    fixture.stado.run(&["coordinator", "--once"]).success();
    assert_eq!(fixture.server.exchanges().len(), 0);
}

#[test]
fn a_fenced_provider_gets_no_request() {
    for dialect in conformance::dialects() {
        let fixture = Fixture::of(dialect, None);
        fixture.set("providers", &format!("{},local", fixture.descriptor.id));
        fixture.set(
            "providers_disabled",
            fixture.descriptor.aliases.first().unwrap_or(&fixture.descriptor.id),
        );
        fixture.set("machines.launch_grace", "0");
        check_provider_is_refused(&fixture, "PROVIDER_DISABLED");
    }
}

#[test]
fn a_provider_that_the_environment_does_not_enable_gets_no_request() {
    let mut fixture = Fixture::new();
    fixture.stado.env("WC_PROVIDERS", "local");
    check_provider_is_refused(&fixture, "PROVIDER_NOT_ENABLED");
}

#[test]
fn fencing_a_provider_that_holds_a_machine_warns_and_blocks_its_release() {
    let fixture = Fixture::new();
    fixture.set("machines.idle_timeout", "0");
    let batch = fixture.submit("true");
    let machine = fixture.launched(0);
    let fenced = fixture.stado.run(&["config", "set", "providers_disabled", fixture.descriptor.id]);
    assert_contains(&fenced.success().stderr, &format!("stado instances release {}", machine.name));

    let status_note = || fixture.stado.json(&["status"])["machines"][0]["trouble"].to_string();
    wait_until("the fence holds back the release", || status_note().contains("PROVIDER_DISABLED"));
    fixture.stado.json(&["coordinator", "stop"]);
    let requests = fixture.server.exchanges().len();
    fixture.stado.run(&["coordinator", "--once"]).success();
    for target in [&batch, &format!("{batch}.0")] {
        let cancel = fixture.stado.run(&["cancel", target, "--json"]);
        let envelope = cancel.json();
        assert_eq!((cancel.code, &envelope["error_code"]), (Some(1), &json!("refused")));
        let message = envelope["message"].as_str().unwrap();
        assert!(message.starts_with("PROVIDER_DISABLED: lambda "), "{message}");
        assert_contains(message, &format!("not released and keeps billing: {}", machine.name));
        assert_eq!(fixture.job(&batch)["state"], "cancelled");
    }
    for command in [
        &["instances", "list"][..],
        &["instances", "release", &machine.name, "--yes"],
        &["instances", "release", "--all", "--yes"],
    ] {
        let refused = fixture.stado.run(command);
        assert_eq!(refused.code, Some(1), "{refused:?}");
        assert_contains(&refused.stderr, "PROVIDER_DISABLED");
    }
    assert_eq!((fixture.server.exchanges().len(), fixture.billed()), (requests, vec![machine.id]));

    fixture.stado.json(&["config", "unset", "providers_disabled"]);
    fixture.wait_until_nothing_is_billed();
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_cancel_stops_a_job_at_a_fenced_provider_and_still_reports_the_fence() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.stado.json(&["submit", "--vram", "24", "--array", "0-2", "--", BLOCKED_JOB]);
    wait_until("the job runs", || fixture.job("b1")["state"] == "running");
    fixture.set("providers_disabled", fixture.descriptor.id);
    // This job has no machine.
    fixture.stado.run(&["cancel", "b1.2"]).success();
    let cancel = fixture.stado.run(&["cancel", "b1.0"]);
    assert_eq!((cancel.code, &*cancel.stdout), (Some(1), ""));
    assert_contains(&cancel.stderr, "error: PROVIDER_DISABLED");
    assert_contains(&cancel.stderr, fixture.job("b1")["machine"].as_str().unwrap());
    wait_until("the job is stopped", || fixture.job("b1")["state"] == "cancelled");
    assert_eq!(fixture.billed().len(), fixture.vendor.history().len());
}
