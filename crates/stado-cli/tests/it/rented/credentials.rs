//! A missing or refused credential is explained, and a job waits for a good one.

use super::rig::{KEY, Rig};
use crate::support::assert_contains;

/// The message of the one provider that `instances list` cannot read.
fn list_error(rig: &Rig) -> String {
    let listed = rig.stado.run(&["--json", "instances", "list"]);
    assert_eq!(listed.code, Some(1), "{listed:?}");
    listed.json()["errors"][0]["error"].as_str().unwrap().to_owned()
}

#[test]
fn a_job_waits_for_a_missing_and_then_a_refused_key_and_launches_with_a_good_one() {
    let rig = Rig::new();
    let (title, role) = (rig.descriptor.title, rig.descriptor.credential_role());
    rig.stado.json(&["credentials", "item", "rm", "--role", &role]);
    let missing = format!(
        "{title}: no live vault item tagged stado:role:{role} carries a non-empty field api_key; \
         store the {title} credential with stado credentials item put --role {role} --type \
         api-key and the JSON object on standard input"
    );
    assert_eq!(list_error(&rig), missing);
    let batch = rig.submit("true");
    rig.waiting_for(&batch, &missing);
    assert_eq!(rig.server.exchanges().len(), 0);

    rig.store_key("a-key-that-was-revoked");
    let refused = format!("the credential in vault role {role} was refused (HTTP 401): ");
    let error = list_error(&rig);
    assert!(error.starts_with(&format!("{title}: list instances: {refused}")), "{error}");
    let waiting = rig.waiting_for(&batch, &refused);
    assert!(!(error + &waiting).contains("a-key-that-was-revoked"));

    rig.store_key(KEY);
    rig.launched(0);
}

#[test]
fn the_env_store_names_its_variable_and_says_how_a_coordinator_comes_by_it() {
    let mut rig = Rig::new();
    rig.set("credentials.store", "env");
    let variable = rig.descriptor.env_var("api_key");
    assert_contains(&list_error(&rig), &format!("{variable} is not set"));
    let batch = rig.submit("true");
    let waiting = rig.waiting_for(&batch, &format!("{variable} is not set"));
    assert_contains(&waiting, "`stado coordinator stop`");

    rig.stado.env(&variable, "wrong-key");
    assert_contains(&list_error(&rig), &format!("in {variable} was refused (HTTP 401)"));

    rig.stado.env(&variable, KEY);
    rig.stado.json(&["coordinator", "stop"]);
    let _waiting = rig.stado.spawn(&["wait", &batch]);
    rig.launched(0);
}
