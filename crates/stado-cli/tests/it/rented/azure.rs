//! `stado azure`, against Azure's dialect.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use conformance::azure::{AGENT_PRINCIPAL, DIALECT, OPERATOR_EMAIL, PRINCIPAL, TENANT};
use reqwest::Url;
use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::support::{Finished, Running, assert_contains, wait_until};

/// A fixture whose browser only writes its address to the returned file.
fn fixture() -> (Fixture, PathBuf) {
    let mut fixture = Fixture::of(&DIALECT, None);
    let browser = fixture.stado.working_folder().join("browser");
    let script = "#!/bin/sh\nprintf '%s\\n' \"$1\" >\"$0.opened\"\n";
    std::fs::write(&browser, script).unwrap();
    std::fs::set_permissions(&browser, std::fs::Permissions::from_mode(0o755)).unwrap();
    fixture.stado.env("BROWSER", &browser);
    (fixture, browser.with_extension("opened"))
}

fn signed_in() -> Fixture {
    let (fixture, opened) = fixture();
    let login = without_tokens(fixture.stado.run(&["azure", "login", "--device-code"]).success());
    assert_contains(
        &login.stderr,
        "https://microsoft.com/devicelogin and enter the code WDJB-MJHT",
    );
    assert!(!opened.exists());
    fixture
}

/// The command, and the address that it has printed.
fn start_login(fixture: &Fixture) -> (Running, Url) {
    let login = fixture.stado.spawn(&["--json", "azure", "login"]);
    wait_until("the address is printed", || login.stderr().contains("select_account\n"));
    let address = login.stderr().lines().nth(1).unwrap().parse().unwrap();
    (login, address)
}

fn parameter(address: &Url, name: &str) -> String {
    address.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned()
}

/// The status of the last page that a browser would be led to.
#[tokio::main(flavor = "current_thread")]
async fn visit(address: &str) -> u16 {
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let browser = browser.resolve("localhost", ([127, 0, 0, 1], 0).into()).build().unwrap();
    browser.get(address).send().await.unwrap().status().as_u16()
}

/// Every code and token of the dialect contains this word.
#[track_caller]
fn without_tokens(finished: Finished) -> Finished {
    assert!(!format!("{finished:?}").contains("secret-"), "{finished:?}");
    finished
}

fn assignments(plan: &Value, field: &str) -> Vec<Value> {
    plan["assignments"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

fn writes(fixture: &Fixture) -> usize {
    fixture.server.exchanges().iter().filter(|exchange| exchange.method == "PUT").count()
}

#[test]
fn a_browser_sign_in_works_and_rejects_a_wrong_state() {
    let (fixture, opened) = fixture();
    let (login, address) = start_login(&fixture);
    wait_until("the browser is given the address", || {
        std::fs::read_to_string(&opened).is_ok_and(|text| text == format!("{address}\n"))
    });
    let redirect = parameter(&address, "redirect_uri");
    assert_eq!(visit(&format!("{redirect}/?code=stray&state=other")), 400);
    assert_eq!(visit(&format!("{redirect}/?code=stray")), 400);
    assert_eq!(visit(address.as_str()), 200);
    let expected =
        json!({"item": "stado-azure-operator", "login_email": OPERATOR_EMAIL, "tenant_id": TENANT});
    assert_eq!(without_tokens(login.finish().success()).json(), expected);
    let stored = &fixture.stado.json(&["credentials", "item", "ls"])["items"][1];
    assert_eq!(stored["fields"], json!(["client_id", "login_email", "refresh_token", "tenant_id"]));
}

#[test]
fn a_declined_sign_in_stores_nothing_even_if_no_browser_starts() {
    let (mut fixture, opened) = fixture();
    fixture.stado.env("BROWSER", opened.with_extension("missing"));
    let before = fixture.stado.files();
    let (login, address) = start_login(&fixture);
    let [redirect, state] = ["redirect_uri", "state"].map(|name| parameter(&address, name));
    visit(&format!("{redirect}/?state={state}&error=access_denied&error_description=Not+today"));
    let refused = login.finish();
    assert_contains(&refused.stderr, "open the address yourself");
    assert_eq!(refused.json()["message"], "Azure: the sign-in was refused: Not today");
    assert_eq!((refused.code, fixture.stado.files()), (Some(1), before));
}

/// The dialect accepts only the latest refresh token, so each run proves that the previous one
/// stored its token.
#[test]
fn roles_are_granted_only_after_the_plan_and_a_yes_and_only_once() {
    let fixture = signed_in();
    let plan = fixture.stado.json(&["azure", "repair-rbac", "--dry-run"]);
    let roles = [
        "Contributor",
        "Quota Request Operator",
        "Support Request Contributor",
        "Role Based Access Control Administrator",
    ];
    assert_eq!(assignments(&plan, "role"), roles);
    assert_eq!(assignments(&plan, "principal_id"), [PRINCIPAL; 4]);
    assert_eq!(assignments(&plan, "state"), ["missing"; 4]);
    assert_eq!(plan["deny_assignments"][0]["is_system_protected"], true);

    let unasked = without_tokens(fixture.stado.run(&["azure", "repair-rbac"]));
    assert_contains(&unasked.stderr, "missing  Quota Request Operator");
    assert_contains(&unasked.stderr, "only Microsoft support can remove it");
    assert_contains(&unasked.stderr, "this would grant 4 roles; add --yes");
    assert_eq!((unasked.code, writes(&fixture)), (Some(1), 0));

    for state in ["granted", "present"] {
        let done = fixture.stado.run(&["--json", "azure", "repair-rbac", "--yes"]).success();
        assert_eq!(assignments(&without_tokens(done).json(), "state"), [state; 4]);
        assert_eq!(writes(&fixture), 4);
    }
}

#[test]
fn the_machines_get_a_role_only_if_they_have_an_identity() {
    let fixture = signed_in();
    let identity = format!(
        "/subscriptions/{}/resourceGroups/wisent-compute/providers/Microsoft.ManagedIdentity/\
         userAssignedIdentities/agent",
        conformance::azure::SUBSCRIPTION
    );
    fixture.set("azure.vm_identity_id", &identity);
    let plan = fixture.stado.run(&["azure", "repair-rbac", "--dry-run"]).success().stdout;
    assert_contains(&plan, "Virtual Machine Contributor");
    assert_contains(&plan, &format!("agent {AGENT_PRINCIPAL}"));
    assert_contains(&plan, "any job may then delete any machine");
}

#[test]
fn a_coordinator_on_another_host_is_named_by_its_object_id() {
    let fixture = signed_in();
    fixture.stado.json(&["credentials", "item", "rm", "--role", "stado-azure"]);
    assert_contains(&fixture.stado.run(&["azure", "repair-rbac", "--yes"]).stderr, "--principal");
    fixture.stado.json(&["azure", "repair-rbac", "--yes", "--principal", PRINCIPAL]);
    assert_eq!(writes(&fixture), 4);
}

#[test]
fn nothing_is_called_without_a_sign_in_or_a_store_for_it_or_behind_the_fence() {
    let (mut fixture, opened) = fixture();
    assert_contains(
        &fixture.stado.refusal(&["azure", "repair-rbac"], ""),
        "run `stado azure login`",
    );
    fixture.stado.env("STADO_CREDENTIALS_STORE", "env");
    assert_contains(
        &fixture.stado.refusal(&["azure", "login"], ""),
        "credentials.store to builtin",
    );
    fixture.stado.env("STADO_CREDENTIALS_STORE", "builtin");
    // A command that read the vault first would fail on this.
    std::fs::write(stado_config::Home::at(fixture.stado.home()).vault(), "damaged").unwrap();
    for (variable, providers, word) in [
        ("WC_PROVIDERS", "local", "PROVIDER_NOT_ENABLED"),
        ("WC_DISABLED_PROVIDERS", "azure", "PROVIDER_DISABLED"),
    ] {
        fixture.stado.env(variable, providers);
        for command in ["login", "repair-rbac"] {
            assert_contains(
                &fixture.stado.refusal(&["azure", command], ""),
                &format!("{word}: azure"),
            );
        }
    }
    assert_eq!((fixture.server.exchanges().len(), opened.exists()), (0, false));
}
