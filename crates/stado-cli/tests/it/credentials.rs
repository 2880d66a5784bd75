//! `stado credentials`, with the built-in store and the env store.

use serde_json::json;

use crate::support::{Stado, assert_contains};

const SECRET: &str = "s3cret";
const KEY: &str = r#"{"api_key": "s3cret"}"#;
const LS: [&str; 3] = ["credentials", "item", "ls"];

fn put(role: &str) -> Vec<&str> {
    vec!["credentials", "item", "put", "--role", role, "--type", "api-key"]
}

fn rm(role: &str) -> [&str; 5] {
    ["credentials", "item", "rm", "--role", role]
}

#[test]
fn an_item_is_stored_listed_and_removed_without_its_value_showing() {
    let stado = Stado::new();
    let stored = stado.run_with_input(&put("cloud-lambda-labs"), KEY).success();
    assert_eq!((&*stored.stdout, &*stored.stderr), ("Stored cloud-lambda (api_key).\n", ""));
    let item = json!({"role": "cloud-lambda", "type": "api-key", "fields": ["api_key"]});
    assert_eq!(stado.json(&LS), json!({"items": [item]}));
    let table = "ROLE          TYPE     FIELDS\ncloud-lambda  api-key  api_key\n";
    assert_eq!(stado.run(&LS).success().stdout, table);

    assert_contains(&stado.refusal(&rm("cloud-lamda"), ""), "did you mean `cloud-lambda`?");
    stado.run(&rm("cloud-lambda-labs")).success();
    assert_eq!(stado.json(&LS), json!({"items": []}));
    let again = stado.run(&[&rm("cloud-lambda")[..], &["--json"]].concat());
    assert_eq!(again.json()["error_code"], "not_found");
}

#[test]
fn a_refused_put_changes_nothing_and_prints_no_value() {
    let fresh = Stado::new();
    let used = Stado::new();
    used.run_with_input(&put("cloud-lambda"), KEY).success();
    let lambda = |more: &[&'static str]| [&put("cloud-lambda"), more].concat();
    let huge = " ".repeat(2 << 20);
    for (args, input, expected) in [
        (lambda(&[]), "", r#"empty; give {"api_key": "..."} on standard input"#),
        (lambda(&[]), SECRET, "not valid JSON"),
        (lambda(&[]), r#""s3cret""#, "not an object"),
        (lambda(&[]), r#"{"s3cret": "s3cret"}"#, "no field api_key"),
        (lambda(&[]), r#"{"api_key": " "}"#, "api_key is empty"),
        (lambda(&[]), r#"{"api_key": ["s3cret"]}"#, "api_key is not text"),
        (lambda(&[]), r#"{"api_key": "s3cret", "API_KEY": "b"}"#, "given twice"),
        (lambda(&[]), &huge, "over 1 MB"),
        (lambda(&[KEY]), "", "on standard input"),
        (lambda(&["--host", "vault.test"]), KEY, "--host does not apply"),
        (put("cloud-lamda"), KEY, "did you mean `lambda`?"),
    ] {
        for stado in [&fresh, &used] {
            let message = stado.refusal(&args, input);
            assert_contains(&message, expected);
            assert!(!message.contains(SECRET), "{message}");
        }
    }
}

#[test]
fn a_vault_without_its_key_is_not_modified() {
    let stado = Stado::new();
    stado.run_with_input(&put("cloud-lambda"), KEY).success();
    std::fs::remove_file(stado.home().join("vault.key")).unwrap();
    for args in [&put("other")[..], &rm("cloud-lambda"), &LS] {
        assert_contains(&stado.refusal(args, KEY), "vault.key: the vault's key is missing");
    }
}

#[test]
fn the_env_store_can_be_listed_but_not_changed() {
    let mut stado = Stado::new();
    stado.run_with_input(&put("cloud-lambda"), KEY).success();
    stado.env("STADO_CREDENTIALS_STORE", "env");
    assert_contains(&stado.refusal(&put("cloud-lambda"), KEY), "; set LAMBDA_API_KEY in");
    assert_contains(&stado.refusal(&rm("cloud-lambda"), ""), "; unset LAMBDA_API_KEY in");
    assert_eq!(stado.json(&LS), json!({"items": []}));

    stado.env("LAMBDA_API_KEY", SECRET);
    let item = json!({"role": "cloud-lambda", "type": "environment", "fields": ["api_key"]});
    assert_eq!(stado.json(&LS), json!({"items": [item]}));
}

#[test]
fn credential_json_accepts_editor_variations_and_locates_errors() {
    let mut stado = Stado::new();
    let lists = json!({"roles": ["hf"], "secret_fields": ["hf#token"]});
    stado.write_profile(&json!({"providers": "local", "agent": {"skarbiec": lists}}).to_string());
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    for json in [
        "\u{feff}{\"token\": \"90417\"}",
        "{\r\n  \"token\": \"90417\"\r\n}\r\n",
        r#"{"TOKEN": "90417"}"#,
        r#"{"token": 90417}"#,
    ] {
        stado.run_with_input(&put("hf"), json).success();
        stado.run(&["run", "--secret", "T=hf#token", "--", r#"[ "$T" = 90417 ]"#]).success();
        stado.json(&rm("hf"));
    }

    let utf16 = "\u{feff}{\"token\": \"90417\"}".encode_utf16().flat_map(u16::to_le_bytes);
    let file = stado.working_folder().join("key.json");
    for (bytes, cause) in [
        (utf16.take(9).collect(), "it is not UTF-16LE text; save it as UTF-8"),
        (b"{\"token\": \"90417\",\n}".to_vec(), "trailing comma at line 2 column 1"),
        (b"{\"token\": \"90417\",\n\"token\": \"2\"}".to_vec(), "`token` appears twice at line 2"),
        (br#"{"token": "90417", "Token": "2"}"#.to_vec(), "is given twice"),
        (br#"{"token": 90417.10}"#.to_vec(), "the field token is not text in quotes"),
        (br#"{"token": 090417}"#.to_vec(), "invalid number at line 1 column 12"),
    ] {
        std::fs::write(&file, bytes).unwrap();
        let input = std::fs::File::open(&file).unwrap();
        let refused = stado.command(&put("hf")).stdin(input).output().unwrap();
        let message = String::from_utf8(refused.stderr).unwrap();
        assert_contains(&message, cause);
        assert!(refused.status.code() == Some(1) && !message.contains("90417"), "{message}");
    }
    assert_eq!(stado.json(&LS), json!({"items": []}));
}
