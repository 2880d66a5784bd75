//! `credentials item put --host`, and what else is done by hand under Skarbiec.

use conformance::isolation::{Machine, Network};
use conformance::skarbiec::PROGRAM;
use serde_json::{Value, json};
use stado_tunnel::Key;

use super::{assert_lacks, skarbiec_for, words};
use crate::rented::fixture::{Fixture, KEY};
use crate::support::{Finished, Stado, assert_contains};

fn put(stado: &Stado, host: &str, role: &str, fields: &Value) -> Finished {
    let line = format!("--json credentials item put --host {host} --role {role} --type api-key");
    stado.run_with_input(&words(&line), &fields.to_string())
}

fn payload(kind: &str, fields: &Value) -> Value {
    json!({"schema": "skarbiec.item.v2", "kind": kind, "fields": fields, "context": {}})
}

#[test]
fn vast_rental_is_set_up_command_by_command() {
    let fixture = Fixture::of(&conformance::vast_rental::DIALECT, None);
    let (stado, skarbiec) = (&fixture.stado, skarbiec_for(&fixture.stado));
    for setting in ["providers", "vast-rental.image"] {
        stado.json(&["config", "unset", setting]);
    }
    skarbiec.grant("role:cloud-vast-rental#api_key");
    let planted = "wisent-agent-l4-1700000000-1-k7x2";
    fixture.add_machine(planted);

    stado.run(&words("config set vast-rental.image pytorch/pytorch:latest")).success();
    let put =
        words("credentials item put --host localhost --role cloud-vast-rental --type api-key");
    let stored = stado.run_with_input(&put, &format!(r#"{{"api_key": "{KEY}"}}"#)).success();
    assert_eq!(stored.stdout, "Stored cloud-vast-rental (api_key).\n");
    assert_contains(&stored.stderr, "add read:role:cloud-vast-rental#api_key to the grant");
    stado.run(&["config", "set", "providers", r#"["local", "vast-rental"]"#]).success();
    let valid = stado.run(&words("config validate")).success().stdout;
    assert_eq!(valid, "The profile is valid. Active providers: local, vast-rental.\n");
    let listed = stado.run(&words("instances list --provider vast-rental")).success().stdout;
    assert_contains(&listed, planted);
}

#[test]
fn put_wraps_the_object_sends_it_on_standard_input_and_reuses_the_roles_item() {
    let stado = Stado::new();
    let skarbiec = skarbiec_for(&stado);
    let first = json!({"api_key": "it's $(a) \"marker\""});
    let stored = put(&stado, "localhost", "cloud-lambda-labs", &first).success().json();
    let id = stored["id"].as_str().unwrap();
    assert_eq!(skarbiec.payload(id), Some(payload("api-key", &first)));

    let second = json!({"api_key": "second-marker"});
    let replaced = put(&stado, "localhost", "cloud-lambda", &second).success().json();
    assert_eq!((&replaced["id"], &replaced["replaced"]), (&json!(id), &json!(true)));
    assert_eq!(skarbiec.payload(id), Some(payload("api-key", &second)));
    let set = format!("list\nset-json {id} --type api-key");
    assert_eq!(
        skarbiec.calls(),
        format!("{set} --tags stado:role:cloud-lambda\nlist\n{set}\nlist\n")
    );

    skarbiec.make_read_only().unwrap();
    let failed = put(&stado, "localhost", "cloud-lambda", &first);
    assert_contains(&failed.stdout, "failed on the vault host: cannot store");
    assert_lacks("the failure", failed.stdout.as_bytes(), "marker");
    assert_eq!((failed.code, skarbiec.requests()), (Some(1), 0));
}

#[test]
fn fields_that_the_type_cannot_hold_become_a_bundle_and_a_named_item_is_replaced_in_place() {
    let stado = Stado::new();
    let skarbiec = skarbiec_for(&stado);
    skarbiec.store("stado-aws", &[], &json!({"access_key_id": "old"})).unwrap();
    let fields = json!({"access_key_id": "id", "secret_access_key": "key"});
    let stored = put(&stado, "localhost", "stado-aws", &fields).success();
    assert_contains(&stored.stderr, "Its type is bundle, since api-key cannot hold these fields");
    assert_eq!(skarbiec.payload("stado-aws"), Some(payload("bundle", &fields)));
}

#[test]
fn unsupported_skarbiec_operations_are_refused_with_instructions() {
    let stado = Stado::new();
    let skarbiec = skarbiec_for(&stado);
    for id in ["one", "two"] {
        skarbiec.store(id, &["cloud-vultr"], &json!({"api_key": id})).unwrap();
    }
    let put = "credentials item put --type api-key --role";
    for (line, part) in [
        (&*format!("{put} cloud-lambda"), "--host <vault host> --role cloud-lambda"),
        (&format!("{put} cloud-lambda --host vault"), "no host is registered as `vault`"),
        (&format!("{put} cloud-vultr --host localhost"), "(one, two); leave the tag on one"),
        ("credentials item rm --role cloud-vultr", "move the item tagged stado:role:cloud-vultr"),
        ("fleet key generate gpu-1", "put --host <vault host> --role host-gpu-1 --type bundle"),
        ("fleet key rm gpu-1", "move the item tagged stado:role:host-gpu-1"),
    ] {
        assert_contains(&stado.refusal(&words(line), r#"{"api_key": "k"}"#), part);
    }
    assert_eq!(skarbiec.calls(), "list\n");
}

#[test]
#[ignore = "needs root, unshare, ip and sshd"]
fn a_host_whose_keys_are_in_skarbiec_runs_jobs_and_can_be_the_vault_host() {
    let Some(network) = Network::enter().unwrap() else { return };
    let host = Machine::standalone(&network, &stado_lambda::descriptor().offers[0]).unwrap();
    let stado = Stado::new();
    let key = Key::from_seed(&[3; 32]);
    stado.write_profile(r#"{"providers": ["local"], "local": {"this_host": false}}"#);
    let skarbiec = skarbiec_for(&stado);
    let public = key.public();
    let program = shlex::try_quote(PROGRAM).unwrap();
    host.run(&format!(
        "cd ~owner; mkdir .ssh vault; echo '{public}' >.ssh/authorized_keys
         printf %s {program} >skarbiec; chown -R owner ."
    ))
    .unwrap();
    let host_key = host.read("/etc/ssh/ssh_host_ed25519_key.pub").unwrap();
    let keys = json!({"private_key": key.expose().unwrap(), "host_key": host_key});
    put(&stado, "localhost", "host-vault", &keys).success();
    skarbiec.grant("role:host-vault#private_key");
    skarbiec.grant("role:host-vault#host_key");
    stado.json(&["fleet", "add", "vault", &format!("{}@{}", Machine::OWNER, host.address())]);
    assert_eq!(stado.run(&["run", "--", "id -un"]).success().stdout, "owner\n");

    let command = "SKARBIEC_VAULT_FILE=~/vault sh ~/skarbiec";
    stado.json(&["config", "set", "secrets.skarbiec.command", command]);
    let fields = json!({"api_key": KEY});
    let stored = put(&stado, "vault", "cloud-lambda", &fields).success().json();
    let id = stored["id"].as_str().unwrap();
    let saved = host.read(&format!("/home/owner/vault/{id}/payload")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&saved).unwrap(), payload("api-key", &fields));
    assert_lacks("a command line", host.read("/home/owner/vault/.calls").unwrap().as_bytes(), KEY);
}
