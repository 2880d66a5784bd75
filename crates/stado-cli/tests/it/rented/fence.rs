//! A provider that is fenced or not enabled gets no request.

use serde_json::json;

use super::rig::Rig;
use crate::support::{assert_contains, wait_until};

/// Every way to name the provider is refused, and nothing else that Stado does calls it.
fn check_shut_out(rig: &Rig, word: &str, setting: &str) {
    let id = rig.descriptor.id;
    let orphan = rig.plant("wisent-agent-old");
    let shouted = id.to_uppercase();
    for name in [id, &shouted].into_iter().chain(rig.descriptor.aliases.iter().copied()) {
        for command in [
            &["--json", "instances", "list", "--provider", name][..],
            &["--json", "billing", "--provider", name],
            &["--json", "quota", "request", name, "l4", "--to", "9", "--yes"],
            &["--json", "submit", "--provider", name, "--vram", "24", "--", "true"],
            &["--json", "run", "--provider", name, "--vram", "24", "--", "true"],
        ] {
            let refused = rig.stado.run(command);
            let mut envelope = refused.json();
            let message = envelope.as_object_mut().unwrap().remove("message").unwrap();
            let expected = json!({"status": "error", "error_code": "refused", "retryable": false});
            assert_eq!((refused.code, envelope), (Some(1), expected), "{command:?}");
            let message = message.as_str().unwrap();
            assert!(message.starts_with(&format!("{word}: {id} ")), "{message}");
            assert_contains(message, setting);
        }
    }
    rig.stado.run(&["run", "--", "true"]).success();
    for command in [
        &["status"][..],
        &["quota"],
        &["quota", "requests"],
        &["billing"],
        &["resources", "show"],
        &["config", "validate"],
        &["instances", "list"],
        &["instances", "release", "--all", "--yes"],
    ] {
        rig.stado.run(command).success();
    }
    for command in
        [&["instances", "show", &orphan][..], &["instances", "release", &orphan, "--yes"]]
    {
        assert_eq!(rig.stado.run(command).code, Some(1), "{command:?}");
    }
    // Whether this host can take it depends on the host.
    rig.stado.run(&["submit", "--vram", "24", "--", "true"]);
    rig.stado.json(&["coordinator", "stop"]);
    rig.stado.run(&["coordinator", "--once"]).success();
    assert_eq!(rig.server.exchanges().len(), 0);
}

#[test]
fn a_fenced_provider_gets_no_request() {
    for dialect in conformance::dialects() {
        let rig = Rig::of(dialect, None);
        rig.set("providers", &format!("{},local", rig.descriptor.id));
        rig.set("providers_disabled", rig.descriptor.aliases.first().unwrap_or(&rig.descriptor.id));
        rig.set("machines.launch_grace", "0");
        check_shut_out(&rig, "PROVIDER_DISABLED", "providers_disabled");
    }
}

#[test]
fn a_provider_that_the_environment_does_not_enable_gets_no_request() {
    let mut rig = Rig::new();
    rig.stado.env("WC_PROVIDERS", "local");
    check_shut_out(&rig, "PROVIDER_NOT_ENABLED", "WC_PROVIDERS");
}

#[test]
fn fencing_a_provider_that_holds_a_machine_warns_and_holds_back_its_release() {
    let rig = Rig::new();
    rig.set("machines.idle_timeout", "0");
    let batch = rig.submit("true");
    let machine = rig.launched(0);
    let fenced = rig.stado.run(&["config", "set", "providers_disabled", rig.descriptor.id]);
    assert_contains(&fenced.success().stderr, &format!("stado instances release {}", machine.name));

    let trouble = || rig.stado.json(&["status"])["machines"][0]["trouble"].to_string();
    wait_until("the fence holds back the release", || trouble().contains("PROVIDER_DISABLED"));
    rig.stado.json(&["coordinator", "stop"]);
    let requests = rig.server.exchanges().len();
    rig.stado.run(&["coordinator", "--once"]).success();
    rig.stado.run(&["cancel", &batch]).success();
    for command in [
        &["instances", "list"][..],
        &["instances", "release", &machine.name, "--yes"],
        &["instances", "release", "--all", "--yes"],
    ] {
        let refused = rig.stado.run(command);
        assert_eq!(refused.code, Some(1), "{refused:?}");
        assert_contains(&refused.stderr, "PROVIDER_DISABLED");
    }
    assert_eq!((rig.server.exchanges().len(), rig.billed()), (requests, vec![machine.id]));

    rig.stado.json(&["config", "unset", "providers_disabled"]);
    rig.wait_until_nothing_is_billed();
}
