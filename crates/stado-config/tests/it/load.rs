//! Loading the profile from the file and the environment.

use std::time::Duration;

use stado_config::CredentialStore;
use stado_core::{Accelerator, Money, Size};

use crate::support::{Fixture, assert_refused};

#[test]
fn no_file_is_a_profile_of_defaults_and_reading_creates_nothing() {
    let fixture = Fixture::new();
    let profile = fixture.load().unwrap();
    assert_eq!(profile.selection.active().count(), 0);
    assert!(profile.this_host);
    assert_eq!(profile.storage.folder(), Some(&fixture.home.root().join("store")));
    assert_eq!(profile.credential_store, CredentialStore::Builtin);
    assert_eq!(profile.coordinator.listen.to_string(), "127.0.0.1:0");
    assert_eq!(profile.machines.agent_timeout, Duration::from_mins(5));
    assert_eq!(profile.machines.boot_timeout, None);
    assert_eq!(profile.values["acme.request_timeout"], "30s");
    assert!(!fixture.home.root().exists());
}

#[test]
fn a_missing_named_file_is_an_error() {
    let fixture = Fixture::new();
    let path = fixture.folder.path().join("typo.json").display().to_string();
    assert_refused(fixture.env(&[("STADO_CONFIG", &path)]).load(), &[&path, "STADO_CONFIG"]);
}

#[test]
fn the_environment_overrides_the_file_which_overrides_the_default() {
    let file = r#"{"providers": ["local"], "providers_disabled": ["absent"],
        "coordinator": {"tick": "1m"}, "machines": {"idle_timeout": 0}, "acme": {"region": "eu"}}"#;
    let fixture = Fixture::with_file(file).env(&[
        ("WC_PROVIDERS", "Acme-Cloud, acme"),
        ("WC_DISABLED_PROVIDERS", ""),
        ("STADO_COORDINATOR_TICK", "50ms"),
        ("ACME_REGION", "007"),
    ]);
    let profile = fixture.load().unwrap();
    assert_eq!(profile.selection.enabled, ["acme"]);
    assert_eq!(profile.selection.disabled, ["absent"]);
    assert_eq!(profile.coordinator.tick, Duration::from_millis(50));
    assert_eq!(profile.machines.idle_timeout, Duration::ZERO);
    assert_eq!(profile.vendors["acme"].as_ref().unwrap().values["region"], "007");
    let overridden: Vec<_> = profile.overrides.keys().collect();
    assert_eq!(overridden, ["acme.region", "coordinator.tick", "providers"]);
    assert_eq!(profile.overrides["providers"], "WC_PROVIDERS");
    assert_eq!(profile.values["providers"], "acme");
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let values = |file: &str| {
        let mut values = Fixture::with_file(file).load().unwrap().values;
        values.remove("storage.url");
        values.remove("secrets.skarbiec.token_file");
        values
    };
    let clean = values(
        r#"{"providers": ["local", "acme"], "local": {"this_host": false},
            "machines": {"idle_timeout": "1m30s"}, "acme": {"region": "12"}}"#,
    );
    for file in [
        "\u{feff}{\r\n\"Providers\": \"LOCAL, acme-cloud\", \"local.this_host\": \"False\",\r\n\
         \"machines.idle_timeout\": 90, \"Acme_Cloud\": {\"REGION\": 12}}\r\n",
        r#"{"providers": [" local", "acme"], "local": {"thisHost": "no"}, "deployment": null,
            "machines": {"idle-timeout": "90", "boot_timeout": null}, "acme-cloud.region": " 12 ",
            "acme": {"image": ""}, "absent-cloud": {"anything": [1]}}"#,
    ] {
        assert_eq!(values(file), clean, "{file}");
    }
    assert_eq!(values("\u{feff}{}\r\n"), values("{}"));
}

#[test]
fn a_file_with_a_byte_order_mark_is_decoded_and_malformed_text_is_refused() {
    let text = "\u{feff}{\"acme\": {\"region\": \"zürich\"}}\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let fixture = Fixture::with_file(bytes);
        assert_eq!(fixture.load().unwrap().values["acme.region"], "zürich");
        fixture.editor().set("acme.image", "x").unwrap();
        assert_eq!(fixture.saved()["acme"]["region"], "zürich");
    }
    let latin1 = b"{\"acme.region\": \"z\xfcrich\"}";
    assert_refused(Fixture::with_file(latin1).load(), &["config.json: it is not UTF-8 text"]);
    let truncated = &utf16(u16::to_le_bytes)[..9];
    assert_refused(Fixture::with_file(truncated).load(), &["it is not UTF-16LE text"]);
}

#[test]
fn the_environment_adds_to_the_roles_that_the_file_allows() {
    let fixture = Fixture::with_file(r#"{"agent.skarbiec.roles": ["hub", "wandb"]}"#);
    let profile = fixture.env(&[("WC_AGENT_SKARBIEC_ROLES", "pypi,hub")]).load().unwrap();
    assert_eq!(profile.values["agent.skarbiec.roles"], "hub,wandb,pypi");
}

#[test]
fn a_bad_file_is_refused_with_its_name_the_setting_and_the_fix() {
    for (file, expected) in [
        ("{\n\"providers\": [],\n}", "trailing comma at line 3"),
        ("{\"providers\": [],\n\"providers\": []}", "`providers` appears twice at line 2"),
        ("// team\n{}", "line 1 column 1; edit it into plain JSON, without comments"),
        (r#"{"acme.region": "eu\u0000"}"#, "acme.region: it contains a line break or a control"),
        ("[]", "write one JSON object"),
        (r#"{"acme.region": "a", "acme-cloud": {"region": "b"}}"#, "acme.region is set twice"),
        (
            r#"{"providers": ["acne"]}"#,
            "providers: `acne` is not a provider (did you mean `acme`?)",
        ),
        (r#"{"machines": {"idle_timout": 1}}"#, "did you mean `machines.idle_timeout`?"),
        (r#"{"tick": 1}"#, "did you mean `coordinator.tick`?"),
        (r#"{"acne": {"region": "a"}}"#, "did you mean `acme.region`?"),
        (r#"{"acme": {"api_key": "k"}}"#, "stado credentials item put --role cloud-acme"),
        (r#"{"acme": {"image": 24.10}}"#, "write it in quotes"),
        (r#"{"acme": {"endpoint": "http://example.com"}}"#, "acme.endpoint: plain HTTP"),
        (r#"{"coordinator": {"tick": "100us"}}"#, "coordinator.tick: it cannot be zero"),
        (r#"{"coordinator": {"tick": {"s": 1}}}"#, "coordinator.tick: write a single value"),
        (r#"{"coordinator": {"listen": 8443}}"#, "write it as 0.0.0.0:8443"),
        (r#"{"coordinator": {"public_url": "http://a.test"}}"#, "write https"),
        (r#"{"coordinator": {"public_url": "https://$(id).test"}}"#, "write https"),
        (r#"{"coordinator": {"public_url": "https://a.test"}}"#, "port in coordinator.listen"),
        (r#"{"storage": {"backend": "ftp"}}"#, "`ftp` is not supported; write local"),
        (r#"{"storage": {"url": "s3://bucket"}}"#, "storage.url: it names a bucket"),
    ] {
        assert_refused(Fixture::with_file(file).load(), &["config.json: ", expected]);
    }
}

#[test]
fn a_bad_override_is_refused_with_its_variable() {
    let load = |variables| Fixture::new().env(variables).load();
    let zero = load(&[("STADO_MACHINES_MAX_LIFETIME", "0")]);
    assert_refused(zero, &["STADO_MACHINES_MAX_LIFETIME", "machines.max_lifetime", "zero"]);
    let both = load(&[("WC_PROVIDERS", "local"), ("STADO_PROVIDERS", "acme")]);
    assert_refused(both, &["STADO_PROVIDERS", "WC_PROVIDERS disagrees"]);
}

#[test]
fn an_unusable_vendor_loads_with_its_reason_and_fails_validation_unless_fenced() {
    let fixture = Fixture::with_file(r#"{"providers": ["local", "acme", "absent"]}"#);
    let profile = fixture.load().unwrap();
    let reason = "acme provider needs acme.region (environment override ACME_REGION)";
    let problem = |id| profile.vendors[id].as_ref().unwrap_err().to_string();
    assert_eq!(problem("acme"), reason);
    assert!(problem("absent").contains("cargo feature `absent`"));
    assert_eq!(profile.validate().unwrap_err().to_string(), reason);

    let fenced = fixture.env(&[("WC_DISABLED_PROVIDERS", "acme-cloud,absent")]).load().unwrap();
    assert!(fenced.vendors.is_empty());
    assert_eq!(fenced.validate(), Ok(()));
}

#[test]
fn a_relative_path_starts_at_the_file_or_else_at_the_working_folder() {
    let fixture = Fixture::new();
    let file = fixture.folder.path().join("team.json");
    std::fs::write(&file, r#"{"storage": {"url": "./objects"}}"#).unwrap();
    let fixture =
        fixture.env(&[("STADO_CONFIG", file.to_str().unwrap()), ("STADO_AGENT_BINARY", "stado")]);
    let profile = fixture.load().unwrap();
    assert_eq!(profile.storage.folder(), Some(&fixture.folder.path().join("objects")));
    assert_eq!(profile.agent_binary, Some(std::env::current_dir().unwrap().join("stado")));
}

#[test]
fn a_public_url_has_port_443_unless_it_names_another() {
    for (url, address) in [("https://A.test/", "a.test:443"), ("https://[::1]:8443", "[::1]:8443")]
    {
        let variables =
            [("STADO_COORDINATOR_PUBLIC_URL", url), ("STADO_COORDINATOR_LISTEN", "localhost:1")];
        let profile = Fixture::new().env(&variables).load().unwrap();
        assert_eq!(profile.coordinator.public_address.as_deref(), Some(address));
    }
}

#[test]
fn a_duration_keeps_all_its_units() {
    let fixture = Fixture::with_file(r#"{"machines.max_lifetime": "1d30m5s"}"#);
    assert_eq!(fixture.load().unwrap().machines.max_lifetime, Duration::from_secs(88_205));
}

#[test]
fn added_offers_are_read_exactly_or_refused_by_number() {
    let load = |offers: &str| {
        let variables = [("WC_PROVIDERS", "acme"), ("ACME_REGION", "eu"), ("ACME_OFFERS", offers)];
        Fixture::new().env(&variables).load()
    };
    let profile = load(
        r#"[{"instance_type": "Big", "accelerator": "NVIDIA-B200", "vram": 180, "gpus": 8.0,
             "memory": "1100MB", "price": "$39.92"}]"#,
    );
    let offer = profile.unwrap().vendors["acme"].clone().unwrap().common.offers.remove(0);
    assert_eq!((offer.instance_type.as_str(), offer.gpus, offer.cpus), ("Big", 8, None));
    assert_eq!(offer.accelerator, Some(Accelerator::new("nvidia-b200", Size::gib(180))));
    assert_eq!((offer.memory, offer.price), (Some(Size::mib(1100)), Some(Money::cents(3992))));

    for (rest, expected) in [
        ("", "offer 1: vram is missing"),
        (r#", "vram": 0"#, "offer 1: vram cannot be zero"),
        (r#", "vram": 1, "gpus": 0"#, "offer 1: gpus: write a whole number"),
        (r#", "vram": 1, "gpu": 2"#, "did you mean `gpus`?"),
    ] {
        let offers = format!(r#"[{{"instance_type": "t", "accelerator": "a10"{rest}}}]"#);
        assert_refused(load(&offers), &["ACME_OFFERS", expected]);
    }
}
