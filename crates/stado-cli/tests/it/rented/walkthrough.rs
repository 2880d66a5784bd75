//! Vendors that are set up and used with exactly the documented commands and variables.

use std::fs;

use serde_json::json;

use super::fixture::{Fixture, KEY};
use crate::support::{Stado, assert_contains};

#[test]
fn vast_rental_is_set_up_from_nothing_in_five_commands() {
    let fixture = Fixture::of(&conformance::vast_rental::DIALECT, None);
    let mut stado = Stado::new();
    stado.env("VAST_RENTAL_ENDPOINT", fixture.server.endpoint());
    fixture.add_orphan();
    stado.run(&["config", "set", "vast-rental.image", "pytorch/pytorch:latest"]).success();
    let put = ["credentials", "item", "put", "--role", "cloud-vast-rental", "--type", "api-key"];
    stado.run_with_input(&put, &json!({"api_key": KEY}).to_string()).success();
    stado.run(&["config", "set", "providers", r#"["local", "vast-rental"]"#]).success();
    let valid = stado.run(&["config", "validate"]).success();
    assert_contains(&valid.stdout, "Active providers: local, vast-rental.");
    let listed = stado.run(&["instances", "list", "--provider", "vast-rental"]).success().stdout;
    assert_contains(&listed, &format!("{}  running", fixture.vendor.machines()[0].name));
}

#[test]
fn a_clouds_instances_are_listed_by_its_name() {
    let fixture = Fixture::of(&conformance::gcp::DIALECT, None);
    fixture.add_orphan();
    let listed = fixture.stado.run(&["instances", "list", "--provider", "gcp", "--json"]).success();
    let instance = listed.json()["instances"][0].take();
    let name = &fixture.vendor.machines()[0].name;
    assert_eq!(json!([instance["name"], instance["orphan"]]), json!([name, true]));
}

#[test]
fn a_settings_variable_is_named_after_its_provider_and_key_except_at_oracle() {
    let mut stado = Stado::new();
    for (variable, setting) in [
        ("LAMBDA_REGION", "lambda.region"),
        ("VOLTAGE_PARK_LOCATION", "voltage-park.location"),
        ("OCI_COMPARTMENT_ID", "oracle.compartment_id"),
    ] {
        stado.env(variable, "chosen");
        assert_eq!(stado.run(&["config", "get", setting]).success().stdout, "chosen\n");
    }
    stado.env("WC_PROVIDERS", "oci");
    let needs = "oracle provider needs oracle.region (environment override OCI_REGION)";
    assert_contains(&stado.refusal(&["config", "validate"], ""), needs);
}

#[test]
fn a_launch_at_arkane_is_refused_with_the_reason() {
    let fixture = Fixture::of(&conformance::arkane::DIALECT, None);
    assert_eq!(
        fixture
            .stado
            .refusal(&["run", "--provider", "arkane-cloud", "--vram", "24", "--", "true"], ""),
        "error: Arkane Cloud: the vendor's deploy API takes no startup script, so Stado cannot \
         boot an agent on a machine it rents there; arkane machines are listed, read and released \
         but never dispatched\n"
    );
}

#[test]
fn profiles_and_overlays_accept_editor_variations_and_locate_errors() {
    let stado = Stado::new();
    let profile = stado.home().join("config.json");
    let overlay = stado.home().join("store/config/quotas.json");
    fs::create_dir_all(overlay.parent().unwrap()).unwrap();
    let clean = [
        (&profile, "{\n\"providers\": [\"local\"],\n\"salad\": {\"vcpus\": 4}\n}\n", "config show"),
        (&overlay, "{\n\"lambda\": {\"nvidia-a10\":\n{\"total\": 4}}\n}\n", "quota show"),
    ];
    for (file, text, command) in clean {
        let read = |text: &str| {
            fs::write(file, text).unwrap();
            stado.run(&Vec::from_iter(command.split(' ')))
        };
        let expected = read(text).success().stdout;
        for same in [
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
            text.to_uppercase(),
            text.replace('4', "\"4\""),
            text.replace('4', "4.0"),
        ] {
            assert_eq!(read(&same).success().stdout, expected, "{same}");
        }
        for (broken, cause) in [
            (text.replace('4', "4,"), "trailing comma at line 3"),
            (text.replace('4', "4, \"a\": 1, \"a\": 2"), "`a` appears twice at line 3"),
        ] {
            let refused = read(&broken);
            assert_eq!(refused.code, Some(1));
            assert_contains(&refused.stderr, &format!("{}: it is not valid JSON", file.display()));
            assert_contains(&refused.stderr, cause);
        }
        assert_contains(&read("\u{feff}\r\n").stderr, "it is empty; restore it");
        read("{}").success();
    }
}
