//! `stado capabilities`.

use serde_json::{Value, json};

use crate::support::{Stado, assert_contains};

fn rows(stado: &Stado, family: &str) -> Vec<Value> {
    let catalog = stado.json(&["capabilities", family]);
    let [family] = &catalog["capabilities"].as_array().unwrap()[..] else {
        unreachable!("one family was asked for: {catalog}")
    };
    family["providers"].as_array().unwrap().clone()
}

fn providers_with(stado: &Stado, family: &str, support: &str) -> Value {
    let rows = rows(stado, family).into_iter().filter(|row| row["support"] == support);
    rows.map(|mut row| row["provider"].take()).collect()
}

#[test]
fn the_catalog_has_every_family_and_the_active_selections_and_creates_nothing() {
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "OCI,lambda,local");
    stado.env("WC_DISABLED_PROVIDERS", "lambda-labs");
    stado.env("WC_STORAGE_BACKEND", "local");
    stado.env("STADO_CREDENTIALS_STORE", "env");
    let catalog = stado.run(&["capabilities", "--json"]).success().json();
    let ids = catalog["capabilities"].as_array().unwrap().iter().map(|it| it["id"].clone());
    let families = json!([
        "compute",
        "workload-execution",
        "object-storage",
        "quota-capacity",
        "billing",
        "inventory",
        "observability",
        "secrets",
        "marketplace",
    ]);
    assert_eq!(Value::from_iter(ids), families);
    let active = json!({
        "providers": ["oracle", "local"], "providers_disabled": ["lambda"],
        "storage_backend": "local", "credential_store": "env",
    });
    assert_eq!(catalog["active"], active);
    let text = stado.run(&["capabilities"]).success().stdout;
    assert_contains(&text, "lambda, latitude, nebius, oblivus, oracle*");
    assert_contains(&text, "builtin, skarbiec, env*");
    assert!(!stado.home().exists());
}

#[test]
fn capabilities_match_what_this_build_supports() {
    let stado = Stado::new();
    for (family, support, providers) in [
        ("compute", "partial", json!(["arkane"])),
        ("compute", "unsupported", json!(["vast"])),
        ("Workload execution", "unsupported", json!(["arkane", "vast"])),
        ("storage", "implemented", json!(["local", "s3", "gcs", "azure"])),
        ("quota and capacity", "implemented", json!(["local", "aws", "azure", "box", "gcp"])),
        ("BILLING", "implemented", json!(["aws", "azure", "box", "gcp"])),
        ("secrets", "implemented", json!(["builtin", "skarbiec", "env"])),
        ("marketplace", "implemented", json!(["vast"])),
    ] {
        assert_eq!(providers_with(&stado, family, support), providers, "{family}");
    }
    let text = stado.run(&["capabilities", "compute"]).success().stdout;
    for dialect in conformance::dialects() {
        assert_contains(
            &text,
            &format!("checked against {}", (dialect.descriptor)().checked_against),
        );
    }
    assert_contains(&stado.refusal(&["capabilities", "biling"], ""), "did you mean `billing`?");
    assert_contains(&stado.refusal(&["capabilities", ""], ""), "the families are compute");
}

#[test]
fn each_adapter_has_the_abilities_that_its_descriptor_claims() {
    for dialect in conformance::dialects() {
        let (vendor, (model, _)) = ((dialect.descriptor)(), dialect.vendor());
        let server = (dialect.serve)(&model).unwrap();
        let built = dialect.connect(&server, "any", json!({})).unwrap();
        assert_eq!(
            [built.billing.is_some(), built.assets.is_some(), built.quota_requests.is_some()],
            [vendor.billing.is_some(), vendor.assets.is_some(), vendor.quota_requests],
            "{}",
            vendor.id
        );
    }
}
