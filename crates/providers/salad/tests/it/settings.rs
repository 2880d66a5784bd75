//! Tests of the settings.

use serde_json::{Value, json};
use stado_core::credential::Credential;
use stado_core::descriptor::SettingKind;
use stado_core::settings::ProviderSettings;
use stado_core::{Offer, Size};
use stado_salad::{build, descriptor};

fn settings(values: Value) -> ProviderSettings {
    let mut settings = ProviderSettings::default();
    settings.values = serde_json::from_value(values).unwrap();
    settings
}

fn offers(values: Value) -> Result<Vec<Offer>, String> {
    settings(values).offers(descriptor()).map_err(|error| error.to_string())
}

#[test]
fn both_spellings_load_and_must_agree() {
    for values in [
        json!({"cpus": 8, "memory_gb": 30}),
        json!({"vcpus": 8, "memory_mb": 30720}),
        json!({"cpus": 8, "vcpus": 8, "memory_gb": 30, "memory_mb": 30720}),
    ] {
        let first = offers(values).unwrap().remove(0);
        assert_eq!((first.cpus, first.memory), (Some(8), Some(Size::gib(30))));
    }
}

#[test]
fn a_wrong_setting_is_named() {
    for (values, words) in [
        (json!({"cpus": 4, "vcpus": 8}), "salad.cpus says 4 and salad.vcpus says 8"),
        (json!({"memory_gb": 16, "memory_mb": 16000}), "salad.memory_mb says"),
        (json!({"memory_mb": 16}), "1024 or more"),
        (json!({"storage_gb": 0}), "salad.storage_gb"),
        (json!({"country_codes": ["us", "UK"]}), "salad.country_codes: `uk`"),
        (json!({"project": "My Project"}), "salad.project"),
    ] {
        let error = offers(values).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    let credential = std::sync::Arc::new(Credential::api_key("key"));
    let error = build(&settings(json!({"organization": "my-org"})), credential).err().unwrap();
    assert!(error.to_string().ends_with("salad.project (environment override SALAD_PROJECT)"));
}

#[test]
fn the_documented_defaults_give_the_offers_that_no_settings_give() {
    let defaults = descriptor().settings.iter().filter_map(|setting| {
        let value = match setting.kind {
            SettingKind::Count | SettingKind::Dollars => setting.default?.parse().unwrap(),
            _ => json!(setting.default?),
        };
        Some((setting.key, value))
    });
    assert_eq!(offers(defaults.collect()).unwrap(), offers(json!({})).unwrap());
}

#[test]
fn an_unreadable_section_names_the_vendor_once() {
    let credential = std::sync::Arc::new(Credential::api_key("key"));
    let error = build(&settings(json!({"cpus": "many"})), credential).err().unwrap().to_string();
    assert!(error.starts_with("SaladCloud: the salad settings are not usable"), "{error}");
}
