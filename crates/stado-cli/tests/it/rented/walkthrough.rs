//! Vendors set up and used with the very commands and variables that people are told of.

use std::fs;

use serde_json::json;

use super::rig::{KEY, Rig};
use crate::support::{Stado, assert_contains};

#[test]
fn vast_rental_is_set_up_from_nothing_in_five_commands() {
    let (rig, mut stado) = (Rig::of(&conformance::vast_rental::DIALECT, None), Stado::new());
    stado.env("VAST_RENTAL_ENDPOINT", rig.server.endpoint());
    rig.plant_orphan();
    stado.run(&["config", "set", "vast-rental.image", "pytorch/pytorch:latest"]).success();
    let put = ["credentials", "item", "put", "--role", "cloud-vast-rental", "--type", "api-key"];
    stado.run_with_input(&put, &json!({"api_key": KEY}).to_string()).success();
    stado.run(&["config", "set", "providers", r#"["local", "vast-rental"]"#]).success();
    let valid = stado.run(&["config", "validate"]).success();
    assert_contains(&valid.stdout, "Active providers: local, vast-rental.");
    let listed = stado.run(&["instances", "list", "--provider", "vast-rental"]).success().stdout;
    assert_contains(&listed, &format!("{}  running", rig.vendor.machines()[0].name));
}

#[test]
fn a_cloud_s_instances_are_listed_by_its_name() {
    let rig = Rig::of(&conformance::gcp::DIALECT, None);
    rig.plant_orphan();
    let listed = rig.stado.run(&["instances", "list", "--provider", "gcp", "--json"]).success();
    let instance = listed.json()["instances"][0].take();
    let name = &rig.vendor.machines()[0].name;
    assert_eq!(json!([instance["name"], instance["orphan"]]), json!([name, true]));
}

#[test]
fn a_setting_s_variable_is_its_provider_and_key_except_at_oracle() {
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
    let rig = Rig::of(&conformance::arkane::DIALECT, None);
    assert_eq!(
        rig.stado.refusal(&["run", "--provider", "arkane-cloud", "--vram", "24", "--", "true"], ""),
        "error: Arkane Cloud: the vendor's deploy API takes no startup script, so Stado cannot \
         boot an agent on a machine it rents there; arkane machines are listed, read and released \
         but never dispatched\n"
    );
}

#[test]
fn a_profile_and_an_overlay_read_as_people_save_them_or_are_refused_with_the_place() {
    let stado = Stado::new();
    let (profile, overlay) =
        (stado.home().join("config.json"), stado.home().join("store/config/quotas.json"));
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
