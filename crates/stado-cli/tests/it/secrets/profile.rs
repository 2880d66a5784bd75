//! The settings that say where Skarbiec is, and what jobs may have.

use serde_json::{Value, json};

use crate::support::{Stado, assert_contains};

const VALIDATE: [&str; 2] = ["config", "validate"];
const RESERVED: &str = "it is a provider's credential or one of Stado's own";

fn allowing(roles: Value, fields: Value) -> Stado {
    let stado = Stado::new();
    let lists = json!({"roles": roles, "secret_fields": fields});
    stado.write_profile(&json!({"agent": {"skarbiec": lists}}).to_string());
    stado
}

#[test]
fn no_providers_role_or_item_can_be_allowed_for_jobs() {
    let of_vendors =
        conformance::dialects().into_iter().map(|it| (it.descriptor)().credential_role());
    let others = "Cloud-Lambda-Labs CLOUD_OCI cloud-vast stado:role:cloud-gcp stado-gcp Stado-Azure \
                  stado-aws stado-box VAST stado-azure-operator host-gpu-1 registry-ghcr.io";
    for role in of_vendors.chain(others.split(' ').map(str::to_owned)) {
        let message = allowing(json!(["wandb", role]), json!([])).refusal(&VALIDATE, "");
        assert_contains(
            &message,
            &format!("config.json: agent.skarbiec.roles: `{role}`: {RESERVED}"),
        );
        let message =
            allowing(json!([]), json!([format!("{role}#api_key")])).refusal(&VALIDATE, "");
        assert_contains(&message, &format!("secret_fields: `{role}#api_key`: {RESERVED}"));
    }
    let roles = json!(["cloudflare", "aws-datasets", "stado-wandb"]);
    allowing(roles, json!(["Cloudflare#token"])).json(&VALIDATE);
}

#[test]
fn a_malformed_entry_is_refused_by_name() {
    for entry in ["wandb", "wandb#", "#key", "wandb#a#b", "wandb#a/b"] {
        let message = allowing(json!(["wandb"]), json!([entry])).refusal(&VALIDATE, "");
        assert_contains(&message, &format!("`{entry}`: write a role and a field with one #"));
    }
    let unlisted = allowing(json!(["wandb"]), json!(["hf#token"])).refusal(&VALIDATE, "");
    assert_contains(&unlisted, "its role is not in agent.skarbiec.roles");
    let misplaced = allowing(json!(["wandb#key"]), json!([])).refusal(&VALIDATE, "");
    assert_contains(&misplaced, "write a role alone");
}

#[test]
fn the_environment_adds_to_the_lists_and_is_checked_as_well() {
    let mut stado = allowing(json!(["wandb"]), json!(["wandb#key"]));
    stado.env("WC_AGENT_SKARBIEC_ROLES", "hf,wandb");
    stado.env("WC_AGENT_SKARBIEC_SECRET_FIELDS", "hf#token");
    stado.json(&VALIDATE);
    let value = |stado: &Stado, setting| stado.json(&["config", "get", setting])["value"].take();
    assert_eq!(value(&stado, "agent.skarbiec.roles"), json!(["wandb", "hf"]));
    assert_eq!(value(&stado, "agent.skarbiec.secret_fields"), json!(["wandb#key", "hf#token"]));

    stado.env("WC_AGENT_SKARBIEC_ROLES", "hf,cloud-vultr");
    let message = stado.refusal(&VALIDATE, "");
    assert_contains(&message, "WC_AGENT_SKARBIEC_ROLES: agent.skarbiec.roles: `cloud-vultr`");

    let mut stado = allowing(json!(["stado-aws"]), json!([]));
    stado.env("WC_AGENT_SKARBIEC_ROLES", "hf");
    assert_contains(
        &stado.refusal(&VALIDATE, ""),
        "config.json: agent.skarbiec.roles: `stado-aws`",
    );
}

#[test]
fn with_the_env_store_no_entry_may_name_a_vendors_variable() {
    let mut stado = allowing(json!(["lambda-api"]), json!(["lambda-api#key"]));
    stado.json(&VALIDATE);
    stado.env("STADO_CREDENTIALS_STORE", "env");
    assert_contains(&stado.refusal(&VALIDATE, ""), RESERVED);
}

#[test]
fn skarbiec_needs_a_url_that_keeps_the_token_private() {
    let mut stado = Stado::new();
    stado.env("STADO_CREDENTIALS_STORE", "skarbiec");
    let unset = "needs secrets.skarbiec.url (environment override WC_SKARBIEC_URL)";
    assert_contains(&stado.refusal(&VALIDATE, ""), unset);
    for (url, part) in [("http://vault.test", "use https"), ("https://vault.test/v1", "port alone")]
    {
        stado.env("WC_SKARBIEC_URL", url);
        assert_contains(&stado.refusal(&VALIDATE, ""), part);
    }
    stado.env("WC_SKARBIEC_URL", "https://vault.test:8787");
    stado.json(&VALIDATE);
}
