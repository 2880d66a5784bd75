//! `stado config`, run as a user runs it.

use std::fs;

use serde_json::json;

use crate::support::{Stado, assert_contains};

#[test]
fn a_vendor_is_enabled_one_setting_at_a_time() {
    let stado = Stado::new();
    let needs = "lambda provider needs lambda.region (environment override LAMBDA_REGION)";
    let enabled = stado.run(&["config", "set", "providers", r#"["local", "Lambda-Labs"]"#]);
    assert_contains(&enabled.success().stderr, needs);
    assert_eq!(stado.refusal(&["config", "validate"], ""), format!("error: {needs}\n"));

    stado.run(&["config", "set", "lambda-labs.region", "us-east-1"]).success();
    assert_eq!(stado.run(&["config", "set", "lambda.ssh_key_name", "2024"]).success().stderr, "");
    assert_eq!(stado.json(&["config", "validate"])["providers"], json!(["local", "lambda"]));
    assert_eq!(stado.run(&["config", "get", "lambda.region"]).success().stdout, "us-east-1\n");
    assert_eq!(stado.json(&["config", "get", "lambda.ssh_key_name"])["value"], "2024");

    assert_eq!(stado.json(&["config", "unset", "lambda.region"])["removed"], true);
    assert_eq!(stado.run(&["config", "get", "lambda.region"]).success().stdout, "");
}

#[test]
fn show_gives_each_value_and_where_it_came_from() {
    let mut stado = Stado::new();
    stado.write_profile(r#"{"providers": ["lambda"], "machines": {"idle_timeout": 90}}"#);
    stado.env("WC_PROVIDERS", "local");
    let shown = stado.json(&["config", "show"]);
    assert_eq!(shown["file"], json!(stado.home().join("config.json")));
    for expected in [
        json!({"setting": "providers", "value": ["local"], "source": "environment", "variable": "WC_PROVIDERS"}),
        json!({"setting": "machines.idle_timeout", "value": "1m30s", "source": "file"}),
        json!({"setting": "local.this_host", "value": true, "source": "default"}),
        json!({"setting": "lambda.region", "value": null, "source": "default"}),
    ] {
        assert!(shown["settings"].as_array().unwrap().contains(&expected), "{expected}\n{shown:#}");
    }
}

#[test]
fn set_warns_when_a_variable_overrides_what_it_saved() {
    let mut stado = Stado::new();
    stado.env("STADO_COORDINATOR_TICK", "1s");
    let finished = stado.run(&["config", "set", "coordinator.tick", "30s", "--json"]).success();
    assert_eq!(finished.json()["value"], "30s");
    assert_contains(&finished.stderr, "warning: STADO_COORDINATOR_TICK overrides coordinator.tick");
}

#[test]
fn reading_creates_nothing_and_ignores_the_working_folder() {
    let stado = Stado::new();
    fs::write(stado.working_folder().join("config.json"), r#"{"providers": ["local"]}"#).unwrap();
    let before = stado.files();
    assert_eq!(stado.json(&["config", "validate"])["providers"], json!([]));
    stado.run(&["config", "show"]).success();
    assert_eq!(stado.json(&["credentials", "item", "ls"]), json!({"items": []}));
    assert_eq!(stado.files(), before);
}

#[test]
fn a_named_profile_must_exist_to_be_read_and_init_creates_it_once() {
    let mut stado = Stado::new();
    stado.env("STADO_CONFIG", "profiles/team.json");
    assert_contains(&stado.refusal(&["config", "show"], ""), "stado config init");
    assert_eq!(stado.json(&["config", "init"])["created"], true);
    stado.run(&["config", "set", "storage.url", "objects"]).success();
    let objects = stado.working_folder().canonicalize().unwrap().join("objects");
    assert_eq!(stado.json(&["config", "get", "storage.url"])["value"], json!(objects));

    let before = stado.files();
    assert_eq!(stado.json(&["config", "init"])["created"], false);
    assert_eq!(stado.files(), before);
}

#[test]
fn a_refused_value_changes_nothing() {
    let stado = Stado::new();
    stado.write_profile("{ \"providers\":[\"local\"] }\r\n");
    for (setting, value, expected) in [
        ("providers", "lamda", "did you mean `lambda`?"),
        ("lambda.regoin", "us-east-1", "did you mean `lambda.region`?"),
        ("machines.idle_timeout", "-5", "machines.idle_timeout: `-5` is not a duration"),
        ("storage.backend", "ftp", "`ftp` is not supported"),
        ("lambda.api_key", "s3cret", "stado credentials item put --role cloud-lambda"),
        ("lambda.endpoint", "https://me:s3cret@example.test", "a scheme, host and port alone"),
    ] {
        let message = stado.refusal(&["config", "set", setting, value], "");
        assert_contains(&message, expected);
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_file_that_is_not_json_is_never_overwritten() {
    let stado = Stado::new();
    stado.write_profile("{\n  \"providers\": [\"local\"],\n}\n");
    for args in [&["set", "providers", "local"][..], &["unset", "providers"], &["init"]] {
        let message = stado.refusal(&[&["config"], args].concat(), "");
        assert_contains(&message, "config.json: it is not valid JSON: trailing comma at line 3");
    }
}

#[test]
fn a_newer_profile_version_is_refused_before_its_keys_are_checked() {
    let stado = Stado::new();
    stado.write_profile(r#"{"a_new_section": {"key": 1}, "providers": ["local"], "version": 2}"#);
    for command in [
        "config show",
        "config validate",
        "config init",
        "config get a_new_section.key",
        "config set a_new_section.key 2",
        "config set providers []",
        "config unset a_new_section",
        "config unset version",
        "setup local",
        "setup lambda --credential-stdin",
        "credentials item put --role cloud-lambda --type api-key",
        "credentials item rm --role cloud-lambda",
    ] {
        let message = stado.refusal(&Vec::from_iter(command.split(' ')), r#"{"api_key": "k"}"#);
        let expected = "config.json: it has format version 2, which a later Stado wrote; upgrade";
        assert_contains(&message, expected);
    }
}

#[test]
fn a_newer_vault_version_is_refused_before_setup_asks_questions() {
    let stado = Stado::new();
    let put = "credentials item put --role cloud-lambda --type api-key";
    let key = r#"{"api_key": "k"}"#;
    let words = |command: &'static str| Vec::from_iter(command.split(' '));
    stado.run_with_input(&words(put), key).success();
    let identity = fs::read_to_string(stado.home().join("vault.key")).unwrap();
    let identity: age::pq::Identity = identity.trim().parse().unwrap();
    let later = age::encrypt(&identity.to_public(), br#"{"version": 2, "shelves": []}"#).unwrap();
    fs::write(stado.home().join("vault.age"), later).unwrap();
    for command in [
        put,
        "credentials item ls",
        "credentials item rm --role cloud-lambda",
        "setup lambda",
        "setup lambda --credential-stdin",
    ] {
        let expected = "vault.age: it has format version 2, which a later Stado wrote; upgrade";
        assert_contains(&stado.refusal(&words(command), key), expected);
    }
}
