//! A missing or refused credential is explained, and a job waits for a good one.

use super::fixture::{Fixture, KEY};
use crate::support::assert_contains;

/// The message of the one provider that `instances list` cannot read.
fn list_error(fixture: &Fixture) -> String {
    let listed = fixture.stado.run(&["--json", "instances", "list"]);
    assert_eq!(listed.code, Some(1), "{listed:?}");
    listed.json()["errors"][0]["error"].as_str().unwrap().to_owned()
}

#[test]
fn a_job_waits_for_a_missing_and_then_a_refused_key_and_launches_with_a_good_one() {
    let fixture = Fixture::new();
    let title = fixture.descriptor.title;
    let role = fixture.descriptor.credential_role();
    fixture.stado.json(&["credentials", "item", "rm", "--role", &role]);
    let missing = format!(
        "{title}: no live vault item tagged stado:role:{role} carries a non-empty field api_key; \
         store the {title} credential with stado credentials item put --role {role} --type \
         api-key and the JSON object on standard input"
    );
    assert_eq!(list_error(&fixture), missing);
    let batch = fixture.submit("true");
    fixture.waiting_for(&batch, &missing);
    assert_eq!(fixture.server.exchanges().len(), 0);

    fixture.store_key("a-key-that-was-revoked");
    let refused = format!("the credential in vault role {role} was refused (HTTP 401): ");
    let error = list_error(&fixture);
    assert!(error.starts_with(&format!("{title}: list instances: {refused}")), "{error}");
    let waiting = fixture.waiting_for(&batch, &refused);
    assert!(!(error + &waiting).contains("a-key-that-was-revoked"));

    fixture.store_key(KEY);
    fixture.launched(0);
}

#[test]
fn the_env_store_names_its_variable_and_how_to_pass_it_to_the_coordinator() {
    let mut fixture = Fixture::new();
    fixture.set("credentials.store", "env");
    let variable = fixture.descriptor.env_var("api_key");
    assert_contains(&list_error(&fixture), &format!("{variable} is not set"));
    let batch = fixture.submit("true");
    let waiting = fixture.waiting_for(&batch, &format!("{variable} is not set"));
    assert_contains(&waiting, "`stado coordinator stop`");

    fixture.stado.env(&variable, "wrong-key");
    assert_contains(&list_error(&fixture), &format!("in {variable} was refused (HTTP 401)"));

    fixture.stado.env(&variable, KEY);
    fixture.stado.json(&["coordinator", "stop"]);
    let _waiting = fixture.stado.spawn(&["wait", &batch]);
    fixture.launched(0);
}
